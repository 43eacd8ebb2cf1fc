"""The doctor on what surrounds a release: Pod Security, the GPU Operator, DeviceClasses, rights, HAMi's leftovers.

test_doctor.py shows that all these checks are quiet on a sound cluster.
"""

import json

import pytest
import yaml

from lab.release import NAME, NAMESPACE
from slicewise.cli.entry import main
from tests.builders import ALLOCATED, HANDSHAKE, REGISTER, card, container, init, node, pod, share, unique
from tests.cluster import BY_HAND, eventually
from tests.integration.test_doctor import WEBHOOK, doctor, patched

OURS = {"app.kubernetes.io/name": "slicewise"}
HAMI = {"app.kubernetes.io/name": "hami"}
COMPONENT = "app.kubernetes.io/component"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
OUR_CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps/{NAME}"


@pytest.fixture
def install(release, space, create):
    """Puts the chart's Deployment or DaemonSet in the test's namespace, with some fields of its pod changed."""

    def post(kind, *, replicas=0, edit=lambda template: None, **pod_spec):
        workload = next(found for found in yaml.safe_load_all(release.manifest) if found and found["kind"] == kind)
        workload["metadata"]["namespace"] = space.name
        if kind == "Deployment":
            workload["spec"]["replicas"] = replicas
        workload["spec"]["template"]["spec"] |= pod_spec
        edit(workload["spec"]["template"])
        return create(f"/apis/apps/v1/namespaces/{space.name}/{kind.lower()}s", workload)

    return post


def enforce(space, level):
    space.api.patch(
        f"/api/v1/namespaces/{space.name}", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}
    )
    eventually(
        lambda: "violates" in space.refusal(lambda: space.api.post(f"{space.pods}?dryRun=All", pod(container())))
    )


def our_pod(space, name, component, status):
    space.create(pod(container(), name=name, labels={**OURS, COMPONENT: component}, nodeName="n1"))
    space.api.patch(f"{space.pods}/{name}/status", {"status": status})


def apply_cures(plane, findings):
    for line in findings.splitlines():
        program, *arguments = line.partition(" cure: ")[2].split()
        assert program == "kubectl"
        plane.kubectl(*arguments)


def test_pods_that_are_not_made_or_do_not_start_are_named_with_their_own_error(rig, space, plane, install, capsys):
    rig.add_node()
    for name in ("a", "b"):
        waiting = {"name": "main", "image": "slicewise:0.1.0", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        our_pod(space, name, "device-plugin", {"containerStatuses": [waiting]})
    unresolved = {"reason": "StartError", "exitCode": 128, "message": "unresolvable CDI devices"}
    crashing = {"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    our_pod(space, "c", "device-plugin", {"containerStatuses": [{**crashing, "lastState": {"terminated": unresolved}}]})
    enforce(space, "restricted")

    def too_new(template):
        template["spec"]["containers"][1]["image"] = "mirror.example.com:5000/kube-scheduler:v1.99.0"

    install("DaemonSet", nodeSelector=rig.selector)
    scheduler = install("Deployment", replicas=1, runtimeClassName="absent", edit=too_new)
    eventually(lambda: space.events("involvedObject.kind=DaemonSet,reason=FailedCreate"))
    eventually(lambda: "ReplicaFailure" in json.dumps(space.api.get(scheduler)["status"]))

    found = doctor(plane, capsys, "-n", space.name)[1]
    deployment, daemon_set, pull, start = found["workloads"].splitlines()
    assert 'RuntimeClass "absent" not found' in deployment
    assert 'violates PodSecurity "restricted' in daemon_set
    assert daemon_set.endswith(f"namespace {space.name} pod-security.kubernetes.io/enforce=privileged")
    assert "/a on node n1, like 1 more, cannot pull the image slicewise:0.1.0 cure: build and push" in pull
    assert "cannot start container main: unresolvable CDI devices cure: fit the chart" in start
    assert "kube-scheduler:v1.99.0 is newer than the API server's" in found["version"]
    assert "webhook" not in found  # The probe passes `restricted`, so it is not skipped either.


def test_a_missing_secret_class_or_release_and_a_blocked_network_are_named(rig, space, plane, create, capsys):
    labels = {**OURS, "app.kubernetes.io/instance": "gone"}
    create(f"{ADMISSION}/mutatingwebhookconfigurations", {"metadata": {"name": "gone-webhook", "labels": labels}})
    binding = {"policyName": "gone", "validationActions": ["Deny"]}
    create(
        f"{ADMISSION}/validatingadmissionpolicybindings",
        {"metadata": {"name": "gone", "labels": labels}, "spec": binding},
    )
    our_pod(space, "ready", "scheduler", {"conditions": [{"type": "Ready", "status": "True"}]})
    secrets = f"/api/v1/namespaces/{NAMESPACE}/secrets"
    secret = space.api.get(f"{secrets}/{NAME}-webhook")
    unreachable = [
        {**entry, "clientConfig": {**entry["clientConfig"], "url": "https://127.0.0.1:1/webhook"}}
        for entry in space.api.get(WEBHOOK)["webhooks"]
    ]
    with_class = {"data": {"device-config.yaml": "nvidia: {runtimeClassName: absent}"}}

    def is_gpu_pod_refused():
        return bool(space.refusal(lambda: space.api.post(f"{space.pods}?dryRun=All", share(1000))))

    space.api.delete(f"{secrets}/{NAME}-webhook")
    try:
        with (
            patched(space.api, WEBHOOK, {"webhooks": unreachable}),
            patched(space.api, f"{OUR_CONFIG_MAPS}-scheduler-device", with_class),
        ):
            eventually(is_gpu_pod_refused)
            found = doctor(plane, capsys)[1]
    finally:
        del secret["metadata"]["resourceVersion"]
        space.api.post(secrets, secret)
        eventually(lambda: not is_gpu_pod_refused())

    assert "the scheduler's pods are ready, so the network is in the way" in found["webhook"]
    assert f"Secret {NAMESPACE}/{NAME}-webhook is missing" in found["certificate"]
    assert "cure: run `helm upgrade`" in found["certificate"]
    assert "RuntimeClass absent does not exist, so the API server refuses every GPU pod" in found["runtime-classes"]
    assert found["release"].endswith(
        "delete mutatingwebhookconfiguration/gone-webhook validatingadmissionpolicybinding/gone\n"
    )
    apply_cures(plane, found["release"])


def test_the_gpu_operator_s_cdi_and_nri_modes_are_checked(rig, space, plane, create, install, capsys):
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"plural": "clusterpolicies", "kind": "ClusterPolicy"}
    definition = {"group": "nvidia.com", "scope": "Cluster", "names": names, "versions": [version]}
    create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        {"metadata": {"name": "clusterpolicies.nvidia.com"}, "spec": definition},
    )
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}}
    policy["spec"] = {"cdi": {"enabled": True, "nriPluginEnabled": True}}
    eventually(lambda: create("/apis/nvidia.com/v1/clusterpolicies", policy))
    name = rig.add_node(card(slicewise={"version": 1}))
    agents = install("DaemonSet")

    strategy, nri = doctor(plane, capsys)[1]["operator"].splitlines()
    assert f"has CDI on, but on 1 node, such as {name}, our strategy is envvar" in strategy
    assert "values-gpu-operator.yaml" in strategy
    assert "devicePlugin.nriManagementDevice=true" in nri

    by_cdi = {"version": 1, "families": {"NVIDIA": {"strategy": "cdi-annotations,cdi-cri"}}}
    space.annotate_node(name, {"slicewise.io/node-agent": json.dumps(by_cdi)})
    device = {"nvidia.cdi.k8s.io/container.device-plugin": "management.nvidia.com/gpu=all"}
    space.api.patch(agents, {"spec": {"template": {"metadata": {"annotations": device}}}})
    assert "operator" not in doctor(plane, capsys)[1]


def test_a_device_class_that_maps_our_resource_stops_pods_and_is_named(rig, space, plane, create, capsys):
    if int(space.api.get("/version")["minor"].rstrip("+")) < 36:
        pytest.skip("a DeviceClass can map a resource from Kubernetes 1.36 on")
    rig.add_node()
    mapping = {"metadata": {"name": "gpu.nvidia.com"}, "spec": {"extendedResourceName": "nvidia.com/gpu"}}
    device_class = create("/apis/resource.k8s.io/v1/deviceclasses", mapping)
    assert "DeviceClass gpu.nvidia.com maps nvidia.com/gpu" in doctor(plane, capsys)[1]["device-classes"]
    rig.submit(share(1000))
    space.waiting_event("p", "cannot fit resource")
    assert "The cure: remove extendedResourceName from DeviceClass gpu.nvidia.com" in rig.tool("explain", "p")

    space.delete("p")
    space.api.patch(device_class, {"spec": {"extendedResourceName": None}})
    assert "device-classes" not in doctor(plane, capsys)[1]
    rig.submit(share(1000, name="after"))
    space.bound("after")


def test_a_missing_right_skips_only_the_checks_that_need_it(space, plane, create, capsys):
    rbac, name = "/apis/rbac.authorization.k8s.io/v1", unique("reader")
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}
    create(f"{rbac}/clusterroles", {"metadata": {"name": name}, "rules": [rule]})
    account = {"kind": "ServiceAccount", "name": "default", "namespace": space.name}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    create(f"{rbac}/clusterrolebindings", {"metadata": {"name": name}, "roleRef": role, "subjects": [account]})
    token = plane.token_for(space.name, "default")
    eventually(lambda: plane.client_for(token).get("/api/v1/configmaps"))

    assert main(["doctor", f"--kubeconfig={plane.kubeconfig_for(name, token)}"]) == 3
    lines = capsys.readouterr().out.splitlines()
    assert "ok       extender" in lines
    assert lines[-1].startswith("skipped  leftovers: the API server refused GET /api/v1/nodes with 403")


def test_what_the_switch_from_hami_would_lose_is_named(rig, space, plane, create, capsys):
    name, maps = rig.add_node(), f"/api/v1/namespaces/{space.name}/configmaps"
    entries = [
        {"name": name, "devicesplitcount": 4, "migstrategy": "none", "filterdevices": {"uuid": ["GPU-a"], "index": []}},
        {"name": "your-node-name", "devicesplitcount": 10},
    ]
    node_config = {"config.json": json.dumps({"nodeconfig": entries})}
    device_config = {"device-config.yaml": "nvidia: {deviceSplitCount: 10, deviceMemoryScaling: 1.5}"}
    create(maps, {"metadata": {"name": "hami-device-plugin"}, "data": node_config})
    create(maps, {"metadata": {"name": "renamed", "labels": {COMPONENT: "hami-scheduler"}}, "data": device_config})
    privileged = init(securityContext={"privileged": True})
    notebook = pod(container(gpu=1, mem=2000), inits=[privileged], name="notebook", schedulerName=BY_HAND)
    space.bind_by_hand(notebook, name, ";GPU-a,NVIDIA,2000,0:;")
    assert ALLOCATED in space.get("notebook")["metadata"]["annotations"]

    _, hidden, scaled, refused = doctor(plane, capsys)[1]["switch"].splitlines()
    assert f"{space.name}/hami-device-plugin hides card GPU-a and sets devicesplitcount to 4, but our" in hidden
    assert "--set-file devicePlugin.nodeConfiguration.config=config.json" in hidden
    assert "has devicememoryscaling 1.5, not 1 cure" in scaled
    assert f"cure: add {space.name} to scheduler.allowPrivilegedNamespaces" in refused

    space.delete("notebook")
    with (
        patched(space.api, f"{OUR_CONFIG_MAPS}-device-plugin", {"data": node_config}),
        patched(space.api, f"{OUR_CONFIG_MAPS}-scheduler-device", {"data": device_config}),
    ):
        assert len(doctor(plane, capsys)[1]["switch"].splitlines()) == 1


def test_what_hami_s_uninstall_leaves_is_named_and_the_cures_clear_it(space, plane, create, capsys):
    in_space = f"namespaces/{space.name}"
    create(f"/api/v1/{in_space}/secrets", {"metadata": {"name": "hami-scheduler-tls"}})
    create(f"/apis/coordination.k8s.io/v1/{in_space}/leases", {"metadata": {"name": "hami-scheduler"}})
    create("/apis/rbac.authorization.k8s.io/v1/clusterroles", {"metadata": {"name": "hami-admission", "labels": HAMI}})
    asked = {HANDSHAKE: "Requesting_2025-03-01 10:00:00", "hami.io/node-handshake-dcu": "Deleted_2025-03-01 10:00:00"}
    create("/api/v1/nodes", node(name="cpu-only", annotations=asked))
    create("/api/v1/nodes", node(card(), name="stopped", allocatable={"nvidia.com/gpu": "0"}))

    found = doctor(plane, capsys)[1]
    assert [line.partition(" cure: ")[2] for line in found["leftovers"].splitlines()] == [
        f"kubectl annotate node cpu-only {HANDSHAKE}- hami.io/node-handshake-dcu-",
        f"kubectl annotate node stopped {HANDSHAKE}- {REGISTER}-",
        "kubectl delete clusterrole/hami-admission",
        f"kubectl delete -n {space.name} lease/hami-scheduler secret/hami-scheduler-tls",
    ]
    assert "switch" not in found
    apply_cures(plane, found["leftovers"])
    assert "leftovers" not in doctor(plane, capsys)[1]
