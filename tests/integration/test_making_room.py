"""No eviction is in vain, and room goes to the pod whose turn it is. kube-scheduler takes part in each of these."""

import json

import pytest

from lab._priorities import add_priority_class
from tests.builders import card, container, pod, share
from tests.cluster import eventually
from tests.integration.test_preemption import NOMINATION, evicted

URGENT = {"priorityClassName": "urgent"}


@pytest.fixture(scope="module", autouse=True)
def urgent_class(plane):
    add_priority_class(plane.client, "urgent", 9)


def run_low(rig, name, node, mib, *, cpus=0, grace_s=30):
    """With no kubelet, an evicted pod stays until the test removes it."""
    space, before = rig.space, rig.used_mib(node)
    raw = pod(container(gpu=1, mem=mib, limits={"cpu": str(cpus)}), name=name, terminationGracePeriodSeconds=grace_s)
    space.bind_by_hand(raw, node, f"GPU-a,NVIDIA,{mib},0:;")
    space.set_phase(name, "Running")
    eventually(lambda: rig.used_mib(node) == before + mib)


def set_quota(space, mib):
    quotas, body = f"/api/v1/namespaces/{space.name}/resourcequotas", {"limits.nvidia.com/gpumem": str(mib)}
    if space.api.get(quotas)["items"]:
        space.api.patch(f"{quotas}/q", {"spec": {"hard": body}})
    else:
        space.api.post(quotas, {"metadata": {"name": "q"}, "spec": {"hard": body}})
        eventually(lambda: space.api.get(f"{quotas}/q")["status"].get("used"))


def nomination(space, name="p"):
    return json.loads(space.get(name)["metadata"].get("annotations", {}).get(NOMINATION, "null"))


def test_a_sibling_cannot_take_the_quota_that_victims_were_evicted_for(rig, space):
    large, _ = rig.add_node(), rig.add_node(card(devmem=8000))
    run_low(rig, "low", large, 5000)
    set_quota(space, 25000)
    rig.submit(share(20000, **URGENT))
    eventually(lambda: evicted(space) == {"low"})
    rig.submit(share(8000, name="sibling"))
    space.waiting_event("sibling", "ResourceQuotaNotFit")
    space.delete("low")
    assert space.bound("p")["spec"]["nodeName"] == large
    assert "nodeName" not in space.get("sibling")["spec"]


def test_victims_go_for_the_cpu_and_the_card_together(rig, space):
    node = rig.add_node()
    for name in "abcd":
        run_low(rig, name, node, 6000, cpus=2)
    rig.submit(pod(container(gpu=1, mem=24000, limits={"cpu": "4"}), **URGENT))
    eventually(lambda: evicted(space) == set("abcd"))
    for name in "abcd":
        space.delete(name)
    assert space.bound("p")["spec"]["nodeName"] == node


def test_a_raised_quota_goes_to_the_urgent_pods(rig, space):
    nodes = rig.start_nodes("4xT4")
    gate = {"schedulingGates": [{"name": "example.com/wait"}]}
    low, urgent = [f"low-{number}" for number in range(30)], ["u1", "u2", "u3"]
    for name in low + urgent:  # Admission would refuse them under the quota.
        rig.submit(share(1000, name=name, **gate, **(URGENT if name in urgent else {})))
    set_quota(space, 1)
    for name in low + urgent:
        space.api.patch(f"{space.pods}/{name}", {"spec": {"schedulingGates": None}})
    for name in (low[-1], *urgent):
        space.waiting_event(name, "ResourceQuotaNotFit")
    set_quota(space, 3000)

    def bound():
        return {raw["metadata"]["name"] for raw in space.api.get(space.pods)["items"] if "nodeName" in raw["spec"]}

    eventually(lambda: len(bound()) == 3)
    assert (bound(), rig.used_mib(nodes[0])) == (set(urgent), 3000)


def test_a_long_wait_is_weighed_and_the_awaited_pod_is_named(rig, space):
    slow_node, quick_node = rig.add_node(), rig.add_node()
    run_low(rig, "slow", slow_node, 20000, grace_s=3600)
    run_low(rig, "quick", quick_node, 20000)
    space.delete("slow", grace_s=3600)
    rig.submit(share(20000, **URGENT))
    eventually(lambda: evicted(space) == {"slow", "quick"})
    assert nomination(space)["node"] == quick_node

    rig.submit(share(20000, name="patient", **URGENT))
    space.waiting_event(
        "patient", f"room is held for it on {slow_node}, until its victims have gone: {space.name}/slow"
    )
    assert f"waits for {space.name}/slow to stop" in rig.tool("explain", "patient")


def test_explain_counts_held_room_as_the_filter_does(rig, space):
    node = rig.add_node()
    run_low(rig, "low", node, 10000)
    rig.submit(share(20000, **URGENT))
    eventually(lambda: evicted(space) == {"low"})
    rig.submit(share(10000, name="other"))
    cause = f"CardInsufficientMemory: needs 10000 MiB, the best card has 0 MiB free ({node})"
    space.waiting_event("other", cause)
    told = rig.tool("explain", "other")
    assert (cause in told, f"room on {node} is held for {space.name}/p" in told) == (True, True)


@pytest.mark.parametrize("trouble", ["cordon", "cpu taken"])
def test_a_hold_that_cannot_be_used_is_given_up_and_planned_anew(rig, space, trouble):
    nodes = {name: rig.add_node() for name in "ab"}
    for name, node in nodes.items():
        run_low(rig, name, node, 20000)
    rig.submit(pod(container(gpu=1, mem=20000, limits={"cpu": "4"}), **URGENT))
    [first] = eventually(lambda: evicted(space))
    if trouble == "cordon":
        space.api.patch(f"/api/v1/nodes/{nodes[first]}", {"spec": {"unschedulable": True}})
    else:
        space.create(pod(container(limits={"cpu": "6"}), name="hog", nodeName=nodes[first], **URGENT))
    eventually(lambda: space.events("reason=HoldGivenUp"))
    eventually(lambda: evicted(space) == {"a", "b"})
    [second] = nodes.keys() - {first}
    assert rig.used_mib(nodes[first]) == 20000
    space.delete(second)
    assert space.bound("p")["spec"]["nodeName"] == nodes[second]


def given_up(space):
    return [event["message"].partition("given up: ")[2] for event in space.events("reason=HoldGivenUp")]


def preempt_by_hand(rig, space, **timings):
    """For a pod that no kube-scheduler comes for."""
    node = rig.add_node()
    run_low(rig, "low", node, 20000)
    rig.start_scheduler("--preemption", timings={"retry_s": 0.1, **timings})
    urgent = rig.unscheduled(share(20000, **URGENT))
    rig.filter(urgent, node)
    eventually(lambda: evicted(space) == {"low"})
    return node, urgent


def test_room_that_stays_empty_is_given_up_and_made_only_three_times(rig, space):
    node, urgent = preempt_by_hand(rig, space, hold_lasts_s=0.2)
    for gone, successor in (("low", "second"), ("second", "third"), ("third", "fourth")):
        space.delete(gone)
        eventually(lambda: nomination(space) is None and rig.used_mib(node) == 0)
        run_low(rig, successor, node, 20000)
        rig.filter(urgent, node)
        if successor != "fourth":
            eventually(lambda successor=successor: evicted(space) == {successor})
    [failure] = eventually(lambda: space.events("reason=PreemptionFailed"))
    assert (failure["message"], evicted(space)) == ("room was made for it 3 times in vain; create the pod again", set())
    assert set(given_up(space)) == {"kube-scheduler has not come for it in 0.2 s"}


def test_room_on_a_node_that_is_no_longer_offered_is_given_up(rig, space):
    node, urgent = preempt_by_hand(rig, space, turn_s=0.1, unusable_for_s=0.1)
    space.delete("low")
    eventually(lambda: rig.filter(urgent, "elsewhere") and given_up(space))
    assert given_up(space) == ["kube-scheduler no longer offers that node"]
    eventually(lambda: rig.used_mib(node) == 0)


def test_a_scheduler_without_preemption_gives_up_the_holds_that_it_finds(rig, space):
    preempt_by_hand(rig, space)
    rig.start_scheduler()
    assert eventually(lambda: given_up(space)) == ["the feature that made the room is off"]


def test_a_recorded_victim_that_cannot_be_evicted_ends_the_hold(rig, space):
    node = rig.add_node()
    run_low(rig, "low", node, 20000)
    budgets = f"/apis/policy/v1/namespaces/{space.name}/poddisruptionbudgets"
    space.api.post(budgets, {"metadata": {"name": "b"}, "spec": {"minAvailable": 1, "selector": {}}})
    rig.start_scheduler("--preemption", timings={"retry_s": 0.1, "blocked_for_s": 0.2})
    rig.unscheduled(share(20000, **URGENT))
    victim = {"namespace": space.name, "name": "low", "uid": space.get("low")["metadata"]["uid"]}
    as_first_released = {"version": 1, "node": node, "loads": {"GPU-a": [1, 20000, 0, 0]}, "victims": [victim]}
    space.writer.patch(f"{space.pods}/p", {"metadata": {"annotations": {NOMINATION: json.dumps(as_first_released)}}})
    assert eventually(lambda: given_up(space)) == [f"{space.name}/low cannot be evicted"]
    assert (nomination(space), evicted(space)) == (None, set())


def test_a_resize_whose_answer_does_not_fit_on_the_pod_holds_nothing(rig, space):
    node = rig.add_node(card(slicewise={"version": 1}))
    run_low(rig, "p", node, 1000)
    taken = sum(len(key + value) for key, value in space.get("p")["metadata"]["annotations"].items())
    filling = {"slicewise.io/resize": "gpumem=24000", "full": "x" * (256 * 1024 - taken - 50)}
    space.api.patch(f"{space.pods}/p", {"metadata": {"annotations": filling}})
    [refusal] = eventually(lambda: space.events("reason=ResizeRefused"))
    assert ("the answer cannot be written" in refusal["message"], rig.used_mib(node)) == (True, 1000)
