"""Starts that break. The test plays kube-scheduler, so that it can stop at any step."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builders import card, container, gang_of, pod
from tests.cluster import BY_HAND, eventually, samples
from tests.integration.gangs import NOMINATION
from tests.proxy import FaultyProxy, Lasting

QUICK = {"retry_s": 0.2, "gang_patience_s": 3, "gang_finish_s": 6}


class Start:
    """Of a gang of two, on two nodes with a card each."""

    def __init__(self, rig, gangs, proxy, pool):
        self.rig, self.gangs, self.proxy, self._pool = rig, gangs, proxy, pool
        self.nodes = [rig.add_node(), rig.add_node()]
        self.lead()
        for raw in gang_of("g", 2, asks={"gpu": 1, "limits": {"cpu": "4"}}):
            rig.unscheduled(raw)

    def lead(self):
        kubeconfig = self.proxy.kubeconfig(self.rig.release.scheduler_token)
        self.leader = self.rig.start_scheduler(f"--scheduler-name={BY_HAND}", kubeconfig=kubeconfig, timings=QUICK)

    def fail_over(self):
        self.rig.plane.processes.stop(self.leader)
        self.proxy.faults = {}
        self.lead()

    def park(self, name):
        """Returns its node, and the bind's answer to come."""
        raw = self.rig.space.get(name)
        [node] = eventually(lambda: self.rig.filter(raw, *self.nodes)["NodeNames"])
        return node, self._pool.submit(self.rig.bind, raw, node)

    def holds_nothing(self):
        pods = self.gangs.pods("g").values()
        is_erased = not any(NOMINATION in raw["metadata"]["annotations"] for raw in pods)
        return is_erased and sum(map(self.rig.used_mib, self.nodes)) == 0

    def bind_only_the_first(self):
        self.proxy.faults = Lasting({"g-1/binding": 403})
        (_, first), (_, second) = self.park("g-0"), self.park("g-1")
        assert (first.result(), "403" in second.result()) == ("", True)


@pytest.fixture
def start(rig, gangs, plane):
    with FaultyProxy(plane) as proxy, ThreadPoolExecutor(4) as pool:
        made = Start(rig, gangs, proxy, pool)
        yield made
        plane.processes.stop(made.leader)


def test_a_start_is_given_up_if_a_member_never_comes(start, gangs):
    _, bind = start.park("g-0")
    assert "kube-scheduler has not accepted a node for pod g-1" in bind.result()
    eventually(start.holds_nothing)
    gangs.waits("g", "1 of 2 fit; none started; for pod g-1, kube-scheduler accepts no node")
    assert samples(start.rig.metrics, "slicewise_gang_starts_total", result="aborted") == [1]


def test_the_parked_binds_fail_when_a_member_is_deleted(start, space):
    _, bind = start.park("g-0")
    space.delete("g-1")
    assert "pod g-1 has gone" in bind.result()
    eventually(start.holds_nothing)


def test_nothing_is_bound_if_another_scheduler_has_taken_a_parked_member_s_cpu(start, space, gangs):
    node, bind = start.park("g-0")
    space.bind_by_hand(pod(container(limits={"cpu": "6"}), name="other"), node)
    start.rig.add_node(card(devmem=1), allocatable={"cpu": "0"})  # Time for the watch to show that pod.
    _, second = start.park("g-1")
    assert "other pods have taken its CPU or memory" in bind.result()
    assert "is not started" in second.result()
    assert gangs.nodes("g") == {}


def test_a_new_leader_finishes_a_start_and_keeps_its_room_meanwhile(start, rig, gangs):
    start.bind_only_the_first()
    start.fail_over()
    assert not rig.filter(rig.unscheduled(pod(container(gpu=1), name="single")), *start.nodes)["NodeNames"]
    assert start.park("g-1")[1].result() == ""
    assert sorted(gangs.nodes("g").values()) == sorted(start.nodes)


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_start_that_cannot_be_finished_is_undone(start, gangs, fails_over):
    start.bind_only_the_first()
    if fails_over:
        start.fail_over()
    gangs.told("its start broke: some of its pods could not be bound", reason="GangUndone")
    assert list(gangs.pods("g")) == ["g-1"]


def test_a_new_leader_drops_a_plan_that_was_only_partly_recorded(start, space, gangs):
    start.proxy.faults = Lasting({"pods/g-1": 403})
    _, bind = start.park("g-0")
    first_plan = eventually(lambda: space.get("g-0")["metadata"]["annotations"][NOMINATION])
    start.fail_over()
    assert bind.exception() or bind.result()
    eventually(lambda: space.get("g-0")["metadata"]["annotations"].get(NOMINATION) != first_plan)
    assert [each.result() for _, each in (start.park("g-0"), start.park("g-1"))] == ["", ""]
