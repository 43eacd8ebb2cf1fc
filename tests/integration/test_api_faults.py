"""The scheduler, when the API server is away or its answers are lost."""

import asyncio
import json
import os

import pytest

from kube.api import Api, ApiError, namespaced_path
from kube.watch import Mirror, Watcher
from lab._priorities import add_priority_class
from lab.client import HttpError
from lab.processes import free_ports
from lab.tools import kubernetes_tools
from protocol.objects import Object
from tests.builders import LOCK, share
from tests.cluster import eventually, samples
from tests.proxy import FaultyProxy


@pytest.fixture
def proxy(plane):
    with FaultyProxy(plane) as started:
        yield started


@pytest.fixture
def node(rig, proxy):
    name = rig.add_node()
    rig.start_scheduler(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token))
    return name


def test_an_unreachable_api_server_is_named_and_does_not_stop_the_process(rig, plane):
    url = f"https://127.0.0.1:{free_ports(1)[0]}"
    rig.start_scheduler(kubeconfig=plane.kubeconfig_for("nowhere", "token", url=url), ready=False)
    eventually(lambda: f"cannot reach the API server at {url}" in rig.filter(share(1000), "n1")["Error"])
    for probe in ("/readyz", "/readyz/webhook"):
        with pytest.raises(HttpError, match="503: the ledger is not complete"):
            rig.extender.get(probe)
    review = {"apiVersion": "admission.k8s.io/v1", "request": {"uid": "u", "object": share(1000)}}
    assert rig.extender.post("/webhook", review)["response"]["patchType"] == "JSONPatch"


def test_nothing_is_placed_until_the_api_server_has_been_listed(rig, proxy):
    name = rig.add_node()
    rig.place(share(20000, name="old"), name)
    proxy.down = True
    rig.start_scheduler(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token), ready=False)
    created = rig.unscheduled(share(10000))
    assert "not complete" in rig.filter(created, name)["Error"]
    assert "not complete" in rig.bind(created, name)
    proxy.down = False
    assert "4000 MiB free" in eventually(lambda: rig.filter(created, name)["FailedNodes"])[name]


def test_a_refused_binding_frees_the_lock_and_the_room_at_once(rig, space, proxy, node):
    proxy.faults["/binding"] = 403
    assert "403" in rig.bind(rig.unscheduled(share(5000)), node)
    assert (rig.used_mib(node), space.node_annotation(node, LOCK)) == (0, None)


def test_a_binding_whose_answer_was_lost_keeps_its_room_and_its_lock(rig, space, proxy, node):
    proxy.watches_broken = True
    proxy.faults["/binding"] = "lose answer"
    created = rig.unscheduled(share(20000))
    assert "504" in rig.bind(created, node)
    eventually(lambda: "is already bound" in rig.bind(created, node))
    assert (rig.used_mib(node), space.node_annotation(node, LOCK)[-2:]) == (20000, ",p")


def test_a_binding_that_is_still_on_its_way_is_fenced_before_its_room_is_freed(rig, space, proxy, node):
    proxy.faults["/binding"] = "hold"
    assert "504" in rig.bind(rig.unscheduled(share(20000)), node)
    eventually(lambda: rig.used_mib(node) == 0 and space.node_annotation(node, LOCK) is None)
    assert proxy.deliver_held() == 409


def test_a_nomination_that_arrives_late_cannot_replace_the_one_that_was_carried_out(rig, space, proxy):
    node = rig.add_node()
    add_priority_class(space.api, space.name, 9)
    space.bind_by_hand(share(20000, name="victim"), node, "GPU-a,NVIDIA,20000,0:;")
    rig.start_scheduler("--preemption", kubeconfig=proxy.kubeconfig(rig.release.scheduler_token))
    proxy.faults["/pods/p"] = "hold"
    rig.filter(rig.unscheduled(share(20000, priorityClassName=space.name)), node)
    eventually(lambda: "slicewise.io/nomination" in space.get("p")["metadata"].get("annotations", {}))
    assert proxy.deliver_held() == 409


def test_a_lock_whose_answer_was_lost_is_not_left_behind(rig, space, proxy, node):
    eventually(lambda: space.node_annotation(node, "hami.io/node-handshake"))
    created = rig.unscheduled(share(5000))
    proxy.watches_broken = True
    rig.filter(created, node)
    proxy.faults[node] = "lose answer"
    assert "504" in rig.bind(created, node)
    assert (rig.used_mib(node), space.node_annotation(node, LOCK)) == (0, None)


def test_a_lagging_watch_lets_no_third_pod_onto_a_card_for_two(rig, space, proxy, node):
    proxy.lagging.add("/api/v1/pods")
    for name in "ab":
        rig.place(share(12000, name=name), node)
        space.annotate_node(node, {LOCK: None})
    third = rig.unscheduled(share(12000))
    assert "0 MiB free" in rig.filter(third, node)["FailedNodes"][node]
    assert "no longer fits" in rig.bind(third, node)


def test_what_the_watch_missed_is_made_good_by_the_next_list(rig, space, proxy, node):
    rig.place(share(20000, name="old"), node)
    proxy.watches_broken = True
    space.delete("old")
    space.bind_by_hand(share(3000), node, "GPU-a,NVIDIA,3000,0:;")
    assert rig.used_mib(node) == 20000
    eventually(lambda: samples(rig.metrics, "slicewise_ledger_age_seconds")[0] > 0)
    proxy.mend_watches()
    eventually(lambda: rig.used_mib(node) == 3000 and samples(rig.metrics, "slicewise_ledger_age_seconds") == [0])


def test_a_nodes_pods_are_listed_anew_after_their_watch_has_expired(rig, space, proxy):
    node, pods = rig.add_node(), Mirror()
    space.bind_by_hand(share(1000, name="old"), node, "GPU-a,NVIDIA,1000,0:;")

    def names():
        return [pod.metadata.name for pod in list(pods.items.values())]

    async def follow():
        async with Api.connect(str(proxy.kubeconfig(rig.release.scheduler_token))) as api:
            watcher = Watcher(api, "/api/v1/pods", Object, pods, fields=f"spec.nodeName={node}")
            await watcher.list_once()
            space.delete("old")
            space.bind_by_hand(share(1000, name="new"), node, "GPU-a,NVIDIA,1000,0:;")
            proxy.lagging.add("/api/v1/pods")  # So that only a list can show it.
            proxy.mend_watches()
            following = asyncio.create_task(watcher.follow())
            await asyncio.to_thread(eventually, lambda: names() == ["new"])
            following.cancel()

    asyncio.run(follow())


def test_a_ledger_that_has_long_been_cut_off_is_not_ready_but_admits_pods(rig, space, plane, proxy):
    node, timings = rig.add_node(), {"stale_after_s": 2}
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "1000"}}}
    plane.client.post(f"/api/v1/namespaces/{space.name}/resourcequotas", quota)
    rig.start_scheduler(kubeconfig=proxy.kubeconfig(rig.release.scheduler_token), timings=timings)
    request = {"uid": "u", "namespace": space.name, "object": share(2000)}
    request["object"]["metadata"]["namespace"] = space.name

    def is_admitted():
        review = {"apiVersion": "admission.k8s.io/v1", "request": request}
        return rig.extender.post("/webhook", review)["response"]["allowed"]

    assert not is_admitted()
    proxy.down = True
    space.annotate_node(node, {"touched": "so that the proxy breaks the watch"})
    assert "s old: the API server refused" in eventually(lambda: space.refusal(lambda: rig.metrics.get("/readyz")))
    assert (rig.metrics.get("/healthz"), rig.metrics.get("/readyz/webhook"), is_admitted()) == ("ok", "ok", True)
    proxy.down = False
    eventually(lambda: rig.metrics.get("/readyz"))


def test_through_kubectl_a_watch_streams_a_write_lands_and_the_impersonated_user_is_refused(
    plane, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", f"{kubernetes_tools()}:{os.defpath}")
    config = json.loads(plane.kubeconfig.read_text())
    maps = namespaced_path("default", "configmaps")

    def connect(**fields):
        config["users"][0]["user"] |= fields
        (tmp_path / "config").write_text(json.dumps(config))
        return Api.connect(str(tmp_path / "config"))

    async def work():
        async with connect(**{"as": "ada"}) as api:
            with pytest.raises(ApiError, match=r'403: .*User "ada" cannot list'):
                await api.get(maps, dict)
        async with connect(**{"as-groups": ["system:masters"]}) as api:
            query = {"watch": "1", "resourceVersion": "0", "fieldSelector": "metadata.name=through"}
            events = api.lines(maps, query, timeout_s=10)
            await anext(events)
            await api.create(maps, {"metadata": {"name": "through"}})
            await api.delete(f"{maps}/through", {})
            assert [json.loads(await anext(events))["type"] for _ in range(2)] == ["ADDED", "DELETED"]
            await events.aclose()

    asyncio.run(work())
