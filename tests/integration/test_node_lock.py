"""On nodes with no plugin, so that a lock stays until the test releases it."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.builders import BIND_PHASE, LOCK, card, share
from tests.cluster import eventually


@pytest.fixture
def queue(rig):
    """Start a bind, and return once it waits."""
    with ThreadPoolExecutor(8) as pool:

        def start(raw, node):
            before = rig.used_mib(node)
            future = pool.submit(rig.bind, rig.unscheduled(raw), node)
            eventually(lambda: rig.used_mib(node) > before)
            assert not wait([future], timeout=0.3).done
            return future

        yield start


def owner(space, node):
    return (space.node_annotation(node, LOCK) or "").rpartition(",")[2]


def test_binds_queue_in_order_and_other_nodes_go_on(rig, space, queue):
    node, other = rig.add_node(), rig.add_node()
    rig.place(share(1000, name="first"), node)
    waiting = {name: queue(share(1000, name=name), node) for name in ("c", "a", "b")}
    rig.place(share(1000, name="elsewhere"), other)
    for name, future in waiting.items():
        assert "nodeName" not in space.get(name)["spec"]
        space.annotate_node(node, {LOCK: None})
        assert (future.result(), owner(space, node)) == ("", name)


@pytest.mark.parametrize(
    "fate", ["deleted", "terminating", "Failed", "refused by its plugin", "served but never unlocked"]
)
def test_the_lock_of_a_pod_that_is_done_with_it_is_taken_over(rig, space, queue, fate):
    node = rig.add_node(card(slicewise={"version": 1}))
    rig.place(share(1000, name="first"), node)
    second = queue(share(1000), node)
    if fate in ("deleted", "terminating"):
        space.delete("first", grace_s=0 if fate == "deleted" else 60)
    elif fate == "Failed":
        space.set_phase("first", fate)
    else:
        phase = "failed" if "refused" in fate else "success"
        space.writer.patch(f"{space.pods}/first", {"metadata": {"annotations": {BIND_PHASE: phase}}})
    assert (second.result(), owner(space, node)) == ("", "p")


def test_hami_s_plugin_may_unlock_late_so_its_lock_stays_until_the_pod_runs(rig, space, queue):
    node = rig.add_node()
    rig.place(share(1000, name="first"), node)
    space.writer.patch(f"{space.pods}/first", {"metadata": {"annotations": {BIND_PHASE: "success"}}})
    second = queue(share(1000), node)
    assert not wait([second], timeout=5).done
    space.set_phase("first", "Running")
    assert (second.result(), owner(space, node)) == ("", "p")


def test_an_abandoned_lock_is_removed_even_if_no_bind_follows(rig, space):
    node = rig.add_node()
    rig.place(share(1000), node)
    space.delete("p")
    eventually(lambda: space.node_annotation(node, LOCK) is None)


def test_a_lock_ages_on_our_clock_whatever_time_it_states(rig, space, queue):
    node = rig.add_node()
    rig.start_scheduler("--node-lock-timeout=3s")
    space.annotate_node(node, {LOCK: "2001-01-01T00:00:00Z"})
    assert queue(share(1000, name="first"), node).result() == ""
    space.annotate_node(node, {LOCK: "2099-01-01T00:00:00Z"})
    assert queue(share(1000), node).result() == ""


def test_a_lock_left_by_a_crash_before_the_binding_is_fenced_and_taken(rig, space):
    node = rig.add_node()
    orphan = rig.unscheduled(share(1000, name="orphan"))
    space.annotate_node(node, {LOCK: f"2025-03-01T10:00:00Z,{space.name},orphan"})
    rig.start_scheduler("--node-lock-retry-timeout=5s")
    rig.place(share(1000), node)
    late = {"metadata": orphan["metadata"], "target": {"name": node}}
    assert "Precondition failed" in space.refusal(lambda: space.writer.post(f"{space.pods}/orphan/binding", late))


def test_a_queued_bind_gives_up_in_time_and_frees_its_room(rig, space):
    node = rig.add_node()
    rig.start_scheduler("--node-lock-retry-timeout=500ms")
    rig.place(share(1000, name="first"), node)
    error = rig.bind(rig.unscheduled(share(5000)), node)
    assert f"now by pod {space.name}/first: node lock contention" in error
    assert (rig.used_mib(node), owner(space, node)) == (1000, "first")


def test_a_queued_bind_ends_when_kube_scheduler_hangs_up(rig, space):
    node = rig.add_node()
    rig.place(share(1000, name="first"), node)
    connection = http.client.HTTPConnection(rig.extender.url.removeprefix("http://"))
    connection.request("POST", "/bind", json.dumps(rig.bind_args(rig.unscheduled(share(5000)), node)))
    eventually(lambda: rig.used_mib(node) == 6000)
    connection.close()
    eventually(lambda: rig.used_mib(node) == 1000, within_s=10)


def test_a_card_that_fails_while_a_bind_waits_is_not_given(rig, space, queue):
    node = rig.add_node()
    rig.place(share(1000, name="first"), node)
    second = queue(share(1000), node)
    space.annotate_node(node, {"hami.io/node-nvidia-register": json.dumps([card(health=False)]), LOCK: None})
    assert "no longer fits" in second.result()
    assert (rig.used_mib(node), owner(space, node)) == (1000, "")


def test_on_sigterm_a_queued_bind_is_finished_first(rig, space, plane, queue):
    node = rig.add_node()
    scheduler = plane.processes[rig.start_scheduler()]
    rig.place(share(1000, name="first"), node)
    second = queue(share(1000), node)
    scheduler.terminate()
    assert not wait([second], timeout=1).done
    space.annotate_node(node, {LOCK: None})
    assert (second.result(), scheduler.wait(timeout=20)) == ("", 0)
