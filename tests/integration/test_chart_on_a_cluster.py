"""What the chart does with a real API server: whom its webhook holds up, and what it finds of HAMi."""

import json

import pytest

from lab.errors import LabError
from lab.release import NAME
from tests.builders import ALLOCATED, ROOT, container, pod, share
from tests.cluster import eventually

CHART = ROOT / "charts/slicewise"
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
MIRROR = {"kubernetes.io/config.mirror": "x"}


def test_while_the_webhook_is_down_only_pods_that_it_would_change_are_refused(plane, space):
    """A copy of the chart's entry that calls a Service with no pods stands for the outage."""
    entry = plane.client.get(f"{CONFIGURATIONS}/{NAME}-webhook")["webhooks"][0]
    entry["clientConfig"] = {"service": {"namespace": space.name, "name": "absent"}}
    entry["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": space.name}}
    name = f"a-{space.name}"  # Webhooks are called in the order of these names.
    plane.client.post(CONFIGURATIONS, {"metadata": {"name": name}, "webhooks": [entry]})

    def refusal(raw):
        return space.refusal(lambda: space.api.post(f"{space.pods}?dryRun=All", raw))

    try:
        eventually(lambda: "absent" in refusal(share(3000)))
        assert "absent" in refusal(pod(container(gpu=0), container("second", gpu=1)))
        assert "absent" in refusal(pod(container(), schedulerName="volcano", annotations={ALLOCATED: "x"}))
        passing = [
            pod(container(gpu=0)),
            pod(container(gpu="0.0", mem="0Gi", cores="00")),
            share(3000, schedulerName="volcano"),
            share(3000, annotations=MIRROR, nodeName="n1"),
            pod(*(container(f"c{number}", gpu=0) for number in range(300))),
        ]
        assert [refusal(raw) for raw in passing] == [""] * len(passing)

        zeros = {"type": "Container", "default": {"nvidia.com/gpu": 0, "nvidia.com/gpumem": 0}}
        limits = {"metadata": {"name": "zeros"}, "spec": {"limits": [zeros]}}
        space.api.post(f"/api/v1/namespaces/{space.name}/limitranges", limits)
        assert eventually(
            lambda: space.api.post(f"{space.pods}?dryRun=All", pod(container()))["spec"]["containers"][0]["resources"]
        )
    finally:
        plane.client.delete(f"{CONFIGURATIONS}/{name}")


def test_helm_names_what_hami_has_in_the_cluster_and_takes_none_of_it(plane, space):
    def hami_has(kind, **fields):
        metadata = {"name": "hami-device-plugin", "labels": {"app.kubernetes.io/component": "hami-device-plugin"}}
        space.api.post(f"/api/v1/namespaces/{space.name}/{kind}", {"metadata": metadata, **fields})

    def install(*flags, **plugin):
        command = "install", "beside", CHART, f"--namespace={space.name}", "--dry-run=server", "--values=-"
        return plane.helm(*command, *flags, stdin=json.dumps({"devicePlugin": plugin})).split("\nNOTES:")

    nodes = json.dumps({"nodeconfig": [{"name": "your-node-name"}, {"name": "n7", "filterdevices": {"index": [3]}}]})
    hami_has("configmaps", data={"config.json": nodes, "device-config.yaml": "nvidia: {defaultMemory: 4096}"})
    hami_has("serviceaccounts")
    hami_has("services", spec={"type": "NodePort", "ports": [{"port": 31992, "nodePort": 31992}]})
    space.api.post("/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": space.name}, "handler": "nvidia"})
    try:
        manifest, notes = install(service={"type": "NodePort"}, runtimeClassName=space.name, createRuntimeClass=True)
        assert ("nodePort" in manifest, "kind: RuntimeClass" in manifest) == (False, False)
        for warning in (
            "node settings that our values lack, for n7.",
            "defaultMemory: 4096, and ours has 0",
            f"system:serviceaccount:{space.name}:hami-device-plugin may not write",
            "devicePlugin.service.httpPort is not our node port yet",
            "devicePlugin.createRuntimeClass made nothing",
        ):
            assert warning in notes
        _, notes = install("--set=scheduler.defaultMem=4096", nodeConfiguration={"config": nodes})
        assert "HAMi's ConfigMap" not in notes
        with pytest.raises(LabError, match="customURL leads to HAMi's Service"):
            install("--set=scheduler.customWebhook.enabled=true,scheduler.customWebhook.port=31992")
    finally:
        space.api.delete(f"/api/v1/namespaces/{space.name}/services/hami-device-plugin")
        space.api.delete(f"/apis/node.k8s.io/v1/runtimeclasses/{space.name}")
