"""Trouble stays with the pod, the namespace or the node that has it."""

import json
import socket
import sys
from urllib.parse import urlsplit

import pytest

from lab._priorities import add_priority_class
from lab.processes import free_ports
from tests.builders import REGISTER, card, container, pod, share, unique
from tests.cluster import Space, eventually, series
from tests.forks import output_of
from tests.integration.test_making_room import run_low
from tests.integration.test_preemption import evicted
from tests.proxy import FaultyProxy
from webhook.configuration import CONFIGURATIONS


@pytest.fixture
def deep_recursion():
    """For the test's own client."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    yield
    sys.setrecursionlimit(usual)


def test_a_deeply_nested_pod_stops_no_watch_list_or_tool(deep_recursion, rig, space):
    node, fields = rig.add_node(), {}
    for _ in range(1500):
        fields = {"f:a": fields}
    entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields}
    space.create(pod(container(), name="odd", schedulerName="nobody"))
    space.api.patch(f"{space.pods}/odd", {"metadata": {"managedFields": [entry]}})
    assert json.dumps(space.get("odd")).count("f:a") >= 1500
    space.bind_by_hand(share(1000), node, "GPU-a,NVIDIA,1000,0:;")
    eventually(lambda: rig.used_mib(node) == 1000)
    rig.start_scheduler()
    assert rig.used_mib(node) == 1000
    assert node in output_of("top", f"--kubeconfig={rig.plane.kubeconfig}")


def test_pods_leave_a_node_that_never_serves_them_for_an_idle_one(rig, space):
    stuck = rig.add_node()
    rig.submit(share(1000, name="never-served"))
    space.bound("never-served")
    [idle] = rig.start_nodes("2xT4")
    names = [f"p{number}" for number in range(10)]
    for name in names:
        rig.submit(share(1000, name=name))
    assert {space.running(name)["spec"]["nodeName"] for name in names} == {idle}
    assert rig.used_mib(stuck) == 1000


def test_a_policy_webhook_that_is_down_blocks_only_its_own_namespace(rig, space, plane):
    [node] = rig.start_nodes("1xT4")
    guarded, [closed_port] = Space(plane, space.writer), free_ports(1)
    webhook = {
        "name": "policy.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{closed_port}/"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": guarded.name}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]},
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]},
        ],
    }
    guarded.create(pod(container(), name="probe", schedulerName="nobody"))
    plane.client.post(CONFIGURATIONS, {"metadata": {"name": guarded.name}, "webhooks": [webhook]})
    try:
        eventually(lambda: guarded.refusal(lambda: guarded.api.patch(f"{guarded.pods}/probe", {})))
        guarded.create(share(1000, nodeSelector=rig.selector))
        [failure, *_] = eventually(lambda: guarded.events("reason=BindingFailed"))
        assert 'failed calling webhook "policy.example.com"' in failure["message"]
        rig.submit(share(1000))
        assert space.running("p")["spec"]["nodeName"] == node
    finally:
        plane.client.delete(f"{CONFIGURATIONS}/{guarded.name}")
        guarded.clear()


@pytest.mark.parametrize(
    ("operation", "resource", "node_of_request"),
    [("UPDATE", "nodes", "object.metadata.name"), ("CREATE", "pods/binding", "object.target.name")],
)
def test_pods_leave_a_node_whose_binds_are_refused(rig, space, create, operation, resource, node_of_request):
    fuller = rig.add_node()
    [idle] = rig.start_nodes("1xT4")
    space.bind_by_hand(share(1000, name="resident"), fuller, "GPU-a,NVIDIA,1000,0:;")
    eventually(lambda: rig.used_mib(fuller) == 1000)
    refuse(create, operation, resource, when=f"{node_of_request} == '{fuller}'")
    eventually(lambda: is_refused(space, operation, fuller))
    rig.submit(share(1000))
    [failure, *_] = eventually(lambda: space.events("reason=BindingFailed"))
    assert "closed by policy" in failure["message"]
    assert space.running("p")["spec"]["nodeName"] == idle


def test_a_victim_that_a_policy_protects_is_passed_over_for_another(rig, space, create):
    for name, mib in (("kept", 10000), ("other", 20000)):
        run_low(rig, name, rig.add_node(), mib)
    refuse(create, "CREATE", "pods/eviction", when=f"request.namespace == '{space.name}' && request.name == 'kept'")
    probe = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "kept"}}
    eventually(lambda: space.refusal(lambda: space.api.post(f"{space.pods}/kept/eviction?dryRun=All", probe)))
    add_priority_class(space.api, space.name, 9)
    rig.submit(share(20000, priorityClassName=space.name))
    assert eventually(lambda: evicted(space)) == {"other"}


def test_a_lost_binding_is_settled_by_any_change_of_a_pod_that_cannot_be_fenced(rig, space, plane, create):
    node, created = rig.add_node(card(slicewise={"version": 1})), rig.unscheduled(share(20000))
    refuse(create, "UPDATE", "pods", when=f"request.namespace == '{space.name}'")
    with FaultyProxy(plane) as proxy:
        rig.start_scheduler(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token))
        eventually(lambda: space.refusal(lambda: space.api.patch(f"{space.pods}/p?dryRun=All", {})))
        proxy.faults["/binding"] = "hold"
        assert ("504" in rig.bind(created, node), rig.used_mib(node)) == (True, 20000)
        space.api.patch(f"{space.pods}/p/status", {"status": {"message": "as kube-scheduler says after a failed bind"}})
        eventually(lambda: rig.used_mib(node) == 0)
        assert proxy.deliver_held() == 409


def is_refused(space, operation, node):
    """A policy takes a moment to come into force."""
    if operation == "UPDATE":
        return space.refusal(lambda: space.annotate_node(node, {"probe": "1"}))
    binding = {"metadata": {"name": "resident"}, "target": {"name": node}}
    return "closed by policy" in space.refusal(lambda: space.api.post(f"{space.pods}/resident/binding", binding))


def refuse(create, operation, resource, *, when):
    metadata, group = {"name": unique("closed")}, "/apis/admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"!({when})", "message": "closed by policy"}],
    }
    binding = {"policyName": metadata["name"], "validationActions": ["Deny"]}
    create(f"{group}/validatingadmissionpolicies", {"metadata": metadata, "spec": policy})
    create(f"{group}/validatingadmissionpolicybindings", {"metadata": metadata, "spec": binding})


def test_no_bind_rests_on_a_stale_view_of_its_node(rig, space, plane):
    node = rig.add_node()
    with FaultyProxy(plane) as proxy:
        rig.start_scheduler(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token))
        proxy.lagging.add("/api/v1/nodes")
        space.annotate_node(node, {REGISTER: json.dumps([{"index": 0, **card(health=False)}])})
        created = rig.unscheduled(share(1000))
        assert rig.filter(created, node)["NodeNames"] == [node]
        assert "CardNotHealth" in rig.bind(created, node)
        assert "nodeName" not in space.get("p")["spec"]


def test_the_series_of_each_pod_can_be_left_out_and_a_scraper_may_hang_up(rig, space):
    node = rig.add_node()
    space.bind_by_hand(share(1000), node, "GPU-a,NVIDIA,1000,0:;")
    eventually(lambda: series(rig.metrics, prefix="hami_vgpu_memory_allocated_bytes{"))
    rig.start_scheduler("--pod-metrics=false")
    address = urlsplit(rig.metrics.url)
    for _ in range(3):
        with socket.create_connection((address.hostname, address.port)) as scraper:
            scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
    assert (rig.used_mib(node), series(rig.metrics, prefix="hami_vgpu_")) == (1000, [])
