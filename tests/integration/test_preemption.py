"""Preemption and live resize, on the chart's scheduler and its RBAC."""

import json

import pytest

from lab._priorities import add_priority_class
from lab.errors import LabError
from tests.builders import ALLOCATED, card, share
from tests.cluster import eventually
from vendors.nvidia.limits.files import read_limits

NOMINATION = "slicewise.io/nomination"


@pytest.fixture(scope="module", autouse=True)
def classes(plane):
    for name, value, policy in (("mid", 5, None), ("high", 9, None), ("polite", 9, "Never")):
        add_priority_class(plane.client, name, value, preemptionPolicy=policy)


def fill(space, node, *pods):
    """With no kubelet, an evicted pod stays until the test removes it."""
    for name, on, mib, fields in pods:
        space.bind_by_hand(
            share(mib, name=name, terminationGracePeriodSeconds=600, **fields), node, f"GPU-{on},NVIDIA,{mib},0:;"
        )
        space.set_phase(name, "Running")


def evicted(space):
    return {
        each["metadata"]["name"]
        for each in space.api.get(space.pods)["items"]
        if "deletionTimestamp" in each["metadata"]
    }


def test_the_cheapest_victims_go_and_their_room_is_held_across_a_restart(rig, space, plane, release):
    node = rig.add_node(card("GPU-a"), card("GPU-b"))
    mid = {"priorityClassName": "mid"}
    fill(space, node, ("s1", "a", 5000, {}), ("s2", "a", 5000, {}), ("big", "a", 13000, {}), ("dear", "b", 23000, mid))
    eventually(lambda: rig.used_mib(node) == 46000)
    rig.submit(share(25000, name="hopeless", priorityClassName="high"))
    rig.submit(share(8000, name="polite", priorityClassName="polite"))
    for name in ("hopeless", "polite"):
        told = space.waiting_event(name, "CardInsufficientMemory")
        assert "expected at least one victim" not in told  # That error of kube-scheduler's makes it spin.
    rig.submit(share(8000, priorityClassName="high"))
    assert eventually(lambda: evicted(space)) == {"big"}
    events = eventually(
        lambda: [e for r in ("Preempting", "Preempted") for e in eventually(lambda r=r: space.events(f"reason={r}"))]
    )
    assert [each["involvedObject"]["name"] for each in events] == ["p", "big"]
    assert f"waits for {space.name}/big to stop" in rig.tool("explain", "p")

    # A scheduler that starts after the victim has gone finds the room free but for the annotation.
    plane.processes.stop("scheduler")
    space.delete("big")
    release.start_scheduler()
    release.wait_until_ready()
    assert rig.assignment("p") == "GPU-a,NVIDIA,8000,0:;"
    space.waiting_event("polite", "the best card has 6000 MiB free")
    assert (evicted(space), len(space.api.get(space.pods)["items"])) == (set(), 6)


def test_a_disruption_budget_is_honoured_for_the_whole_set(rig, space):
    node, guarded = rig.add_node(card("GPU-a")), {"labels": {"app": "web"}}
    fill(space, node, ("a", "a", 10000, guarded), ("b", "a", 10000, guarded))
    for name in "ab":
        space.api.patch(
            f"{space.pods}/{name}/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        )
    budgets = f"/apis/policy/v1/namespaces/{space.name}/poddisruptionbudgets"
    space.api.post(
        budgets, {"metadata": {"name": "b"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}}
    )
    eventually(lambda: space.api.get(f"{budgets}/b")["status"]["disruptionsAllowed"] == 1)
    rig.submit(share(20000, name="needs-both", priorityClassName="high"))
    eventually(lambda: space.events("reason=PreemptionFailed"))
    assert (evicted(space), NOMINATION in space.get("needs-both")["metadata"].get("annotations", {})) == (set(), False)
    rig.submit(share(12000, name="needs-one", priorityClassName="high"))
    assert len(eventually(lambda: evicted(space))) == 1


def test_a_share_grows_and_shrinks_while_it_runs(rig, space, plane):
    [node] = rig.start_nodes("1xT4")
    uid = rig.submit(share(3000, cores=10))["metadata"]["uid"]
    rig.submit(share(5000, name="other"))
    space.running("p")
    space.running("other")
    folder = plane.folder / node / f"state/containers/{uid}_main"

    def size():
        [limits] = read_limits(folder / "limits").cards
        return (
            limits.memory_bytes >> 20,
            limits.cores,
            space.get("p")["metadata"]["annotations"][ALLOCATED].split(",", 2)[2],
        )

    assert (
        rig.tool("resize", "p", "--gpumem=6000", "--gpucores=40")
        == "Resized: container main gets 6000 MiB and 40 cores\n"
    )
    assert size() == (6000, 40, "6000,40:;")
    with pytest.raises(LabError, match=r"refused: CardInsufficientMemory: needs 6000 MiB more, \S+ has 4360 free$"):
        rig.tool("resize", "p", "--gpumem=12000")
    space.api.patch(f"{space.pods}/p", {"metadata": {"annotations": {"slicewise.io/resize": "gpumem=1000"}}})
    eventually(lambda: size() == (1000, 40, "1000,40:;") and rig.used_mib(node) == 6000)
    assert json.loads(space.get("p")["metadata"]["annotations"]["slicewise.io/resize-status"])["state"] == "done"
