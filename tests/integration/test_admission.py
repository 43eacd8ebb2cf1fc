"""The chart's webhook entries and admission policy, on the real API server."""

import base64
import http.client
import json
import ssl
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import pytest

from lab.client import Client
from lab.processes import free_ports
from lab.release import NAME, NAMESPACE, wait_for_webhook
from protocol.family import system_annotations
from tests.builders import ALLOCATED, container, node, pod, share, slices, unique
from tests.cluster import BY_HAND, eventually
from tests.integration.injector import injecting_webhook, write_certificate
from tests.unit.placement.test_mig_placement import mig_cards
from vendors.catalog import all_families
from webhook.certificates import make_ca

CONFIGURATION = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}-webhook"
SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/{NAME}-webhook"
PRIVILEGED = {"privileged": True}
OPT_OUT = {"hami.io/webhook": "ignore"}


def bundles(plane):
    return [webhook["clientConfig"].get("caBundle") for webhook in plane.client.get(CONFIGURATION)["webhooks"]]


def test_a_completed_pod_passes_the_api_server_s_validation(space):
    spec = space.create(pod(container(mem="4Gi", priority=1), container("plain"), nodeName="n1"))["spec"]
    expected = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "4096", "nvidia.com/priority": "1"}
    assert spec["containers"][0]["resources"] == {"limits": expected, "requests": expected}
    assert [each["env"] for each in spec["containers"]] == [
        [{"name": "CUDA_TASK_PRIORITY", "value": "1"}],
        [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
    ]
    assert (spec["schedulerName"], "nodeName" in spec) == ("hami-scheduler", False)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (share("4096m"), "so write 4096"),
        (
            pod(container(percent=101)),
            "gpumem-percentage value 101 in container main: must be an integer between 0 and 100",
        ),
        (pod(container(mem=2000, securityContext=PRIVILEGED)), "container main is privileged, so it sees every card"),
        (pod(container(mem=2000), container("other", securityContext=PRIVILEGED)), "container other is privileged"),
    ],
    ids=["fraction", "percentage", "privileged", "privileged sibling"],
)
def test_a_refusal_reaches_the_user(space, raw, cause):
    assert cause in space.refusal(lambda: space.create(raw))


def test_privileged_pods_pass_without_a_gpu_or_if_the_operator_allows_them(rig, space):
    assert space.refusal(lambda: space.create(pod(container(securityContext=PRIVILEGED), name="plain"))) == ""
    name, raw = rig.add_node(), pod(container(gpu=1, mem=2000, securityContext=PRIVILEGED))
    rig.start_scheduler("--allow-privileged")
    assert rig.extender.post("/webhook", {"request": {"uid": "u", "object": raw}})["response"]["allowed"]
    rig.place(raw, name)
    assert rig.used_mib(name) == 2000


def test_a_container_that_a_later_webhook_injects_is_completed_or_the_pod_is_refused(plane, space, tmp_path):
    with injecting_webhook(plane, space.name, container("injected", mem=1000, priority=0), tmp_path):

        def admitted(raw):
            return space.api.post(f"{space.pods}?dryRun=All", raw)["spec"]["containers"]

        own, injected = eventually(lambda: len(both := admitted(pod(container(mem="1Gi", priority=1)))) == 2 and both)
        assert (own["env"], injected["env"]) == tuple(
            [{"name": "CUDA_TASK_PRIORITY", "value": value}] for value in "10"
        )
        assert (own["resources"]["limits"]["nvidia.com/gpumem"], injected["resources"]["limits"]["nvidia.com/gpu"]) == (
            "1024",
            "1",
        )
        assert "container injected asks for GPU memory" in space.refusal(
            lambda: admitted(pod(container(), labels=OPT_OUT))
        )


def test_cards_are_hidden_from_other_pods_outside_exempt_namespaces(space):
    def env_in(namespace):
        created = space.api.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod(container()))
        return created["spec"]["containers"][0].get("env")

    assert (env_in(space.name), env_in("kube-system")) == ([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}], None)


def test_a_tenant_cannot_write_a_system_annotation_by_any_route(space):
    for number, key in enumerate(sorted(system_annotations(all_families()))):
        forged, name = {"annotations": {key: "x"}}, f"p{number}"
        cause = f"only the GPU scheduler may write annotation {key}"
        assert cause in space.refusal(partial(space.create, pod(container(), labels=OPT_OUT, **forged)))
        created = space.create(pod(container(), name=name, schedulerName=BY_HAND, **forged))
        assert key not in created["metadata"].get("annotations", {})
        for path in (name, f"{name}/status"):
            assert cause in space.refusal(partial(space.api.patch, f"{space.pods}/{path}", {"metadata": forged}))


def test_an_assignment_cannot_be_removed_but_the_rest_of_the_pod_can_be_edited(rig, space):
    rig.place(share(3000), rig.add_node())

    def annotate(annotations):
        return space.refusal(lambda: space.api.patch(f"{space.pods}/p", {"metadata": {"annotations": annotations}}))

    assert "only the GPU scheduler" in annotate({ALLOCATED: None})
    assert annotate({"mine": "x"}) == ""


@pytest.mark.parametrize(
    ("raw", "allowed"),
    [
        (share(3000), False),
        (pod(container(mem=3000), schedulerName="hami-scheduler"), False),
        (share(3000, schedulerName="hami-scheduler", nodeName="n1"), False),
        (share(3000, schedulerName="hami-scheduler"), True),
        (share(3000, schedulerName="volcano"), True),
    ],
    ids=["default scheduler", "no count", "node name", "complete", "another scheduler"],
)
def test_a_share_that_missed_the_webhook_is_refused_unless_it_needs_nothing_from_it(space, raw, allowed):
    refusal = space.refusal(lambda: space.create({**raw, "metadata": {"name": "p", "labels": OPT_OUT}}))
    assert refusal == "" if allowed else "the pod missed the GPU webhook" in refusal


def test_while_the_webhook_is_down_only_gpu_pods_are_refused(plane, release, space):
    before = bundles(plane)
    plane.processes.stop("scheduler")
    try:
        assert "vgpu.hami.io" in space.refusal(lambda: space.create(share(3000)))
        assert space.refusal(lambda: space.create(pod(container()))) == ""
    finally:
        release.start_scheduler()
        release.wait_until_ready()
    assert bundles(plane) == before


def test_applying_the_chart_again_keeps_the_certificate(plane, release):
    before = bundles(plane), plane.client.get(SECRET)["data"]
    plane.kubectl("apply", "--filename=-", stdin=release.applied)
    assert (bundles(plane), plane.client.get(SECRET)["data"]) == before


def test_a_wrong_ca_bundle_and_an_emptied_secret_are_repaired(plane, release):
    before = bundles(plane), plane.client.get(SECRET)["data"]
    wrong = base64.b64encode(make_ca(datetime.now(UTC)).certificate).decode()
    change = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": wrong}]
    plane.client.request("PATCH", CONFIGURATION, change, content_type="application/json-patch+json")
    plane.client.patch(SECRET, {"data": None})
    eventually(lambda: (bundles(plane), plane.client.get(SECRET)["data"]) == before)
    wait_for_webhook(plane)


def test_a_new_ca_is_served_without_a_restart(plane, release, tmp_path):
    before = bundles(plane)[0]
    plane.client.patch(SECRET, {"data": {"ca.key": base64.b64encode(b"junk").decode()}})
    (tmp_path / "ca.crt").write_bytes(
        base64.b64decode(eventually(lambda: (now := bundles(plane)[0]) != before and now))
    )
    assert eventually(
        lambda: Client(f"https://127.0.0.1:{release.webhook_port}", ca=tmp_path / "ca.crt").get("/readyz")
    )
    wait_for_webhook(plane)


def test_the_webhook_s_listener_has_no_extender_and_caps_its_requests(plane, release):
    context = ssl.create_default_context(cadata=base64.b64decode(bundles(plane)[0]).decode())
    connection = http.client.HTTPSConnection("127.0.0.1", release.webhook_port, context=context, timeout=10)
    connection.request("POST", "/bind", "{}")
    assert json.load(connection.getresponse()) == {"detail": "Not Found"}
    connection.request("POST", "/webhook", headers={"Content-Length": str(9 * 2**20)})
    assert "limit of 8 MiB" in json.load(connection.getresponse())["response"]["status"]["message"]
    connection.close()


def test_certificate_files_are_followed_and_a_bundle_that_does_not_match_is_named(rig, plane, tmp_path):
    with injecting_webhook(plane, rig.space.name, container(), tmp_path) as path:
        flags = f"--cert_file={tmp_path}/crt --key_file={tmp_path}/key --webhook-configuration={rig.space.name}"
        timings = {"certificate_check_s": 0.5, "bundle_check_s": 0.5}
        rig.start_scheduler(*flags.split(), kubeconfig=plane.kubeconfig, timings=timings)

        bundle = write_certificate(tmp_path)
        secure = Client(rig.extender.url.replace("http:", "https:"), ca=tmp_path / "ca")
        assert eventually(lambda: secure.post("/filter", {"Pod": pod(container()), "NodeNames": ["a"]}))[
            "NodeNames"
        ] == ["a"]
        cause = f"the CA bundle of webhook inject.example.com in {rig.space.name} does not match"
        eventually(lambda: cause in rig.space.refusal(lambda: rig.metrics.get("/readyz")))
        change = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}]
        plane.client.request("PATCH", path, change, content_type="application/json-patch+json")
        assert eventually(lambda: rig.metrics.get("/readyz"))


def test_slices_that_another_plugin_advertises_are_placed_beside_our_own(rig, space):
    ours = rig.add_node(*mig_cards("A100-40GB"))
    theirs = unique("theirs")
    advertising = node(name=theirs, labels=rig.selector, allocatable={"nvidia.com/mig-1g.5gb": "2"})
    space.api.post("/api/v1/nodes", advertising)
    try:
        trial = slices("1g.5gb", nodeSelector=rig.selector)
        eventually(
            lambda: space.api.post(f"{space.pods}?dryRun=All", trial)["spec"]["schedulerName"] != "hami-scheduler"
        )
        for name, scheduler in (("a", "default-scheduler"), ("b", "hami-scheduler"), ("c", "default-scheduler")):
            rig.submit(slices("1g.5gb", name=name, schedulerName=scheduler))
            space.bound(name)
        assert [space.get(name)["spec"]["nodeName"] for name in "abc"] == [theirs, theirs, ours]
    finally:
        space.api.delete(f"/api/v1/nodes/{theirs}")


def test_without_its_secret_a_replica_goes_on_and_a_new_one_names_the_cure(rig, plane, release):
    secret = plane.client.get(SECRET)
    del secret["metadata"]["resourceVersion"]
    plane.client.delete(SECRET)
    try:
        flags = f"--webhook-secret={NAMESPACE}/{NAME}-webhook", f"--webhook-configuration={NAME}-webhook"
        rig.start_scheduler(*flags, ready=False)
        eventually(lambda: "run `helm upgrade`" in rig.space.refusal(lambda: rig.metrics.get("/readyz/webhook")))
        assert release.metrics.get("/readyz/webhook") == "ok"
    finally:
        plane.client.post(SECRET.rpartition("/")[0], secret)
    assert eventually(lambda: rig.metrics.get("/readyz/webhook")) == "ok"


def test_a_replica_that_stops_lets_the_api_server_end_its_open_connections(rig, plane):
    [port] = free_ports(1)
    scheduler = plane.processes[rig.start_scheduler(f"--webhook-bind=127.0.0.1:{port}")]
    review = json.dumps({"request": {"uid": "1", "operation": "CREATE", "object": share(1000)}})
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

        def is_last_answer():
            connection.request("POST", "/webhook", review)
            answer = connection.getresponse()
            assert json.load(answer)["response"]["allowed"]
            return answer.will_close

        assert not is_last_answer()
        scheduler.terminate()
        while not is_last_answer():  # Raises if the connection is cut under it.
            time.sleep(0.3)
    assert scheduler.wait(timeout=20) == 0
