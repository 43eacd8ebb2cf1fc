"""Gangs through the real kube-scheduler and Job controller."""

import json

from tests.builders import container, gang_of, member, pod, share
from tests.cluster import eventually, samples
from tests.integration.test_making_room import set_quota

HOST = "kubernetes.io/hostname"


def test_two_interleaved_jobs_run_one_after_the_other_and_every_tool_says_why(rig, space, gangs):
    nodes = rig.start_nodes("3xT4", "4xT4")
    for name in ("a", "b"):
        gangs.job(name, 4)
    first = min(eventually(gangs.nodes))[0]
    second = "b" if first == "a" else "a"
    assert set(gangs.running(first, 4).values()) == {nodes[1]}
    message = gangs.waits(second, f"gang {second} waits: 3 of 4 fit; none started")
    assert "needs 15360 MiB, the best card has 0 MiB free" in message
    space.waiting_event(min(gangs.pods(second)), "3 of 4 fit; none started")

    told = rig.tool("explain", f"job/{second}")
    assert f"is in gang {second}, which waits: 3 of 4 fit; none started." in told
    assert "Missing: room for 1 more pod." in told
    listed = {each["name"][-1]: each for each in json.loads(rig.tool("top", "--json"))["gangs"]}
    assert [listed[first][key] for key in ("state", "size", "bound", "nodes")] == ["running", 4, 4, [nodes[1]]]
    assert [listed[second][key] for key in ("state", "size", "waiting")] == ["waiting", 4, 4]
    assert f"{space.name}/{second} waiting 4 0 4" in " ".join(rig.tool("top").split())
    for state in ("running", "waiting"):
        assert samples(rig.metrics, "slicewise_gangs", namespace=space.name, state=state) == [1]
    assert samples(rig.metrics, "slicewise_pending_pods", namespace=space.name, reason="GangWaiting") == [4]

    for name in gangs.pods(first):
        space.set_phase(name, "Succeeded")
    gangs.running(second, 4, within_s=15)
    gangs.told(f"gang {second} has started 4 pods", reason="GangStarted")


def test_others_can_use_the_room_of_a_gang_of_which_nine_in_ten_fit(rig, gangs):
    rig.start_nodes("8xT4", "1xT4")
    gangs.submit(*gang_of("g", 10))
    gangs.waits("g", "9 of 10 fit; none started")
    gangs.submit(pod(container(gpu=8), name="single"))
    gangs.running("single", 1)


def test_members_that_differ_and_share_a_node_bind_at_the_first_try_once_the_last_has_come(rig, space, gangs):
    rig.start_nodes("1xT4", "1xA30@mig")
    asks = [*[{"mem": 3000}] * 4, {"limits": {"nvidia.com/mig-1g.6gb": "1"}}, {"limits": {"cpu": "2"}}]
    members = [member("g", rank, 6, asks=each) for rank, each in enumerate(asks)]
    gangs.submit(*members[:-1])
    gangs.waits("g", "gang g has 5 of 6 pods")
    assert "which has 5 of 6 pods" in rig.tool("explain", "g-0")
    gangs.submit(members[-1])
    gangs.running("g", 6)
    assert space.get("g-5")["spec"]["schedulerName"] == "hami-scheduler"
    assert space.events("reason=BindingFailed") == space.events("reason=GangAborted") == []


def test_a_member_that_kube_scheduler_cannot_place_keeps_the_rest_waiting(rig, space, gangs):
    rig.start_nodes("2xT4")
    gangs.submit(*gang_of("g", 3)[:2], member("g", 2, 3, asks={"limits": {"cpu": "1000"}}))
    gangs.waits("g", "2 of 3 fit; none started; for pod g-2, kube-scheduler accepts no node")
    space.delete("g-2")
    gangs.submit(member("g", 2, 3, asks={"limits": {"cpu": "1"}}))
    gangs.running("g", 3)


def test_members_succeed_one_by_one_and_a_failed_index_is_replaced_alone(rig, space, gangs):
    rig.start_nodes("3xT4")
    gangs.job("j", 3)
    first, second, last = sorted(gangs.running("j", 3))
    space.set_phase(first, "Succeeded")
    gangs.submit(pod(container(gpu=1), name="single"))
    gangs.running("single", 1, within_s=15)  # No room is kept for a member that has succeeded.
    space.set_phase(second, "Succeeded")
    assert list(gangs.running("j", 1)) == [last]
    space.set_phase(last, "Failed")
    [replacement] = gangs.running("j", 1, within_s=40)
    assert replacement != last
    assert space.events("reason=GangUndone") == []


def test_a_lost_member_s_replacement_goes_before_older_work_of_its_priority(rig, space, gangs):
    rig.start_nodes("2xT4")
    gangs.submit(*gang_of("g", 2))
    gangs.running("g", 2)
    gangs.submit(pod(container(gpu=1), name="single"))
    space.waiting_event("single", "CardInsufficientMemory")
    space.api.post(f"{space.pods}/g-1/eviction", {"metadata": {"name": "g-1"}})
    eventually(lambda: space.refusal(lambda: space.get("g-1")))
    gangs.submit(member("g", 1, 2))
    gangs.running("g", 2)
    assert gangs.nodes("single") == {}


def test_a_job_that_restarts_under_its_name_gathers_anew(rig, space, gangs):
    rig.start_nodes("4xT4")
    old = gang_of("g", 2)
    for raw in old:
        raw["metadata"]["finalizers"] = ["example.com/slow"]
    gangs.submit(*old)
    gangs.running("g", 2)
    try:
        for name in ("g-0", "g-1"):
            space.delete(name, grace_s=30)
        gangs.submit(member("g", 2, 2))
        gangs.waits("g", "has 1 of 2 pods")
        gangs.submit(member("g", 3, 2))
        gangs.running("g", 2)
    finally:
        for name in ("g-0", "g-1"):
            space.api.patch(f"{space.pods}/{name}", {"metadata": {"finalizers": None}})


def test_a_gang_past_its_quota_holds_nothing_and_starts_when_that_is_raised(rig, space, gangs):
    rig.start_nodes("2xT4")
    set_quota(space, 10000)
    gangs.submit(*gang_of("g", 3, asks={"mem": 4000}))
    assert "asks for 4000, and 2000 is left" in gangs.waits("g", "2 of 3 fit; none started")
    set_quota(space, 12000)
    gangs.running("g", 3, within_s=15)


def test_members_keep_their_affinity_and_anti_affinity_to_each_other(rig, gangs):
    rig.start_nodes("2xT4", "2xT4")

    def towards(kind, role):
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"role": role}}}
        return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    gangs.submit(
        member("g", 0, 3, asks={}, affinity=towards("podAffinity", "worker")),
        *(
            member("g", rank, 3, labels={"role": "worker"}, affinity=towards("podAntiAffinity", "worker"))
            for rank in (1, 2)
        ),
    )
    nodes = gangs.running("g", 3)
    assert nodes["g-1"] != nodes["g-2"]


def test_a_gang_waits_for_a_whole_rack_and_takes_a_node_that_joins(rig, space, gangs):
    def add_to_rack(rack, *layouts):
        names = rig.start_nodes(*layouts)
        for name in names:
            space.api.patch(f"/api/v1/nodes/{name}", {"metadata": {"labels": {"example.com/rack": rack}}})
        return names

    [in_first], _ = add_to_rack("r1", "3xT4"), add_to_rack("r2", "2xT4")
    gangs.submit(*gang_of("g", 4, annotations={"slicewise.io/gang-within": "rack"}))
    gangs.waits("g", "3 of 4 fit; none started; for pod g-3 within one example.com/rack")
    [joined] = add_to_rack("r1", "1xT4")
    assert set(gangs.running("g", 4, within_s=45).values()) == {in_first, joined}


def test_a_gang_takes_foreign_cards_too(rig, gangs):
    ours, foreign = rig.start_nodes("1xT4", "2xT4@foreign")
    gangs.submit(*gang_of("g", 3))
    assert sorted(gangs.running("g", 3).values()) == sorted([ours, foreign, foreign])


def test_members_beyond_the_minimum_are_ordinary_pods(rig, space, gangs):
    rig.start_nodes("3xT4")
    gangs.submit(*(member("g", rank, 2) for rank in range(4)))
    [left] = gangs.pods().keys() - gangs.running("g", 3).keys()
    space.waiting_event(left, "CardInsufficientMemory")


def test_admission_refuses_a_bad_size(space):
    for size in ("four", "4097", "0", "-1", "2.5"):
        refusal = space.refusal(lambda size=size: space.create(member("g", 0, size, asks={})))
        assert "write a whole number from 1 to 4096, or all" in refusal
    alone = share(1000, annotations={"slicewise.io/gang-size": "all"}, labels={"slicewise.io/gang": "g"})
    assert "no Job or JobSet owns the pod" in space.refusal(lambda: space.create(alone))
