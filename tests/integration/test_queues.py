"""Queues through the real API server, kube-scheduler and controllers."""

import json
import time

import pytest

from tests.builders import container, gang_of, pod
from tests.cluster import eventually, samples
from tests.forks import run_slicewise


def whole(name, cards=1, *, limits=None, **fields):
    return pod(container(gpu=cards, limits=limits), name=name, **fields)


def test_one_team_borrows_and_the_other_takes_its_guarantee_back(rig, teams):
    rig.start_nodes("2xT4")
    teams.define(a={"guarantee": 1}, b={"guarantee": 1})
    teams.run(teams.a, whole("old"))
    time.sleep(1.1)  # Start times are in whole seconds.
    teams.run(teams.a, whole("young"))
    assert teams.report()["a"]["pools"]["default"].items() >= {"guarantee": 1, "held": 2, "borrowed": 1}.items()
    assert samples(rig.metrics, "slicewise_queue_borrowed_cards", queue="a") == [1]

    teams.run(teams.b, whole("owner"))
    assert teams.names(teams.a) == ["old"]
    assert "of queue b" in teams.told(teams.a, "Reclaimed", f"{teams.b.name}/owner")
    record = teams.b.get("owner")["metadata"]["annotations"]["slicewise.io/queue-record"]
    assert json.loads(record) == {"version": 1, "queue": "b"}


@pytest.mark.parametrize("as_gang", [False, True])
def test_that_holds_when_the_borrowers_fill_the_cpu_too(rig, teams, as_gang):
    (name,) = rig.start_nodes("4xT4")
    half = {"cpu": str(int(rig.space.node(name)["status"]["allocatable"]["cpu"]) // 2)}
    teams.define(b={"guarantee": 2})
    teams.run(teams.a, whole("p0", limits=half), whole("p1", limits=half))
    owners = gang_of("g", 2, asks={"gpu": 1, "limits": half}) if as_gang else [whole("owner", limits=half)]
    teams.run(teams.b, *owners)
    assert len(teams.names(teams.a)) == 2 - len(owners)


def test_a_gang_gives_up_its_extra_member_first_and_then_goes_whole(rig, teams):
    rig.start_nodes("4xT4")
    teams.define(b={"guarantee": 2})
    teams.run(
        teams.a, *gang_of("g", 3), gang_of("g", 4)[3] | {"metadata": gang_of("g", 3)[0]["metadata"] | {"name": "g-3"}}
    )
    teams.run(teams.b, whole("first"))
    assert len(teams.names(teams.a)) == 3
    teams.run(teams.b, whole("second"))
    eventually(lambda: teams.names(teams.a) == [])


def test_a_disruption_budget_turns_reclaim_to_others_and_is_then_named(rig, teams, create):
    rig.start_nodes("2xT4")
    teams.define(b={"guarantee": 2})
    teams.run(teams.a, whole("free"))
    teams.run(teams.a, whole("guarded", labels={"app": "db"}))
    budget = {"metadata": {"name": "db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}}
    create(f"/apis/policy/v1/namespaces/{teams.a.name}/poddisruptionbudgets", budget)
    teams.run(teams.b, whole("first"))
    teams.submit(teams.b, whole("second"))
    teams.told(teams.b, "ReclaimFailed", f"disruption budgets protect them: {teams.a.name}/db")
    assert teams.names(teams.a) == ["guarded"]


def test_a_limit_makes_pods_and_gangs_wait_and_each_is_told_its_place(rig, teams):
    rig.start_nodes("4xT4")
    teams.define(a={"limit": 2})
    assert "could never start" in teams.a.refusal(lambda: teams.submit(teams.a, whole("huge", 3)))
    teams.run(teams.a, whole("both", 2))
    teams.submit(teams.a, *gang_of("g", 2))
    time.sleep(1.1)
    teams.submit(teams.a, whole("last"))
    teams.a.waiting_event("last", "QueueLimitReached: queue a is limited to 2 cards of pool default, holds 2")
    teams.told(
        teams.a, "QueueWaiting", f"last waits in queue a, at place 2 for pool default, behind gang {teams.a.name}/g"
    )
    teams.told(teams.a, "GangWaiting", "QueueLimitReached")
    assert teams.report()["a"]["waiting"] == [f"{teams.a.name}/{name}" for name in ("g-0", "g-1", "last")]
    assert "at its limit" in teams.tool("queue")
    for name, place in (("last", 2), ("g-1", 1)):
        explained = rig.tool("explain", name)
        assert ("is limited to 2 cards" in explained, f"at place {place}" in explained) == (True, True), explained

    teams.a.delete("both")
    for name in ("g-0", "g-1"):
        teams.a.running(name)
    assert "nodeName" not in teams.a.get("last")["spec"]


def test_room_goes_to_the_queue_that_has_borrowed_least_whatever_kube_scheduler_prefers(rig, teams):
    rig.start_nodes("2xT4")
    teams.define()
    teams.run(teams.a, whole("p0"), whole("p1"))
    teams.submit(teams.a, *(whole(f"early-{number}") for number in range(4)))
    teams.submit(teams.b, whole("late"))
    teams.b.waiting_event("late", "Card")
    teams.a.delete("p0")
    teams.b.running("late")


def test_a_gang_gets_a_reservation_that_short_and_willing_pods_use_meanwhile(rig, teams):
    rig.start_nodes("3xT4")
    teams.write("reserveAfter: 0s")
    teams.run(teams.a, whole("first", activeDeadlineSeconds=3000))
    teams.submit(teams.b, *gang_of("g", 3))
    teams.told(teams.b, "QueueWaiting", "it should start by 20")
    teams.submit(teams.a, whole("plain"), whole("long", activeDeadlineSeconds=9000))
    for name in ("plain", "long"):
        teams.a.waiting_event(name, f"CardReserved: the cards with room are kept for gang {teams.b.name}/g")
    assert "CardReserved" in rig.tool("explain", "plain")
    assert "reserved on" in teams.tool("queue")
    willing = whole("willing", annotations={"slicewise.io/backfill": "true"})
    teams.run(teams.a, whole("short", activeDeadlineSeconds=600), willing)

    teams.a.delete("short")
    teams.a.delete("first")
    for rank in range(3):
        teams.b.running(f"g-{rank}")
    assert teams.names(teams.a) == ["long", "plain"]


def test_an_invalid_file_leaves_the_last_good_one_also_for_a_successor_who_has_the_history(rig, teams):
    (name,) = rig.start_nodes("2xT4")
    teams.define(a={"limit": 1}, halfLife="20s")
    teams.run(teams.a, whole("p0"))
    teams.write("queues:\n  a:\n    limt: 9\n")
    eventually(lambda: samples(rig.metrics, "slicewise_queues_valid") == [0])
    events = "/api/v1/namespaces/kube-system/events?fieldSelector=involvedObject.kind=ConfigMap,reason=InvalidQueues"
    assert "line 3: there is no key 'limt'" in eventually(lambda: teams.api.get(events)["items"])[0]["message"]
    assert "queues.yaml line 3" in run_slicewise("doctor", f"--kubeconfig={rig.plane.kubeconfig}").stdout
    before = eventually(lambda: json.loads(teams.state()["history"])["borrowed"]["a"]["default"])

    rig.start_scheduler("--queues=kube-system/queues")
    eventually(lambda: samples(rig.metrics, "slicewise_queue_history_cards", queue="a"))
    assert 1000 * samples(rig.metrics, "slicewise_queue_history_cards", queue="a")[0] >= int(before) > 0
    assert "QueueLimitReached" in rig.filter(rig.unscheduled(whole("p1", schedulerName="")), name)["FailedNodes"][name]


def test_a_gated_pod_is_not_refused_for_quota(rig, create):
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "1000"}}}
    create(f"/api/v1/namespaces/{rig.space.name}/resourcequotas", quota)
    too_much = pod(container(gpu=1, mem=2000))
    dry_run = f"{rig.space.pods}?dryRun=All"
    eventually(lambda: "exceeding resource quota" in rig.space.refusal(lambda: rig.space.api.post(dry_run, too_much)))
    too_much["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    assert rig.space.create(too_much)


def test_shares_can_be_shown_in_allocatable_and_are_put_back(rig):
    name = rig.add_node()
    rig.start_scheduler("--advertise-shares", kubeconfig=rig.plane.kubeconfig)

    def is_shown():
        status = rig.space.node(name)["status"]
        amounts = [
            status[part][f"nvidia.com/{each}"]
            for part in ("capacity", "allocatable")
            for each in ("gpumem", "gpucores")
        ]
        return amounts == ["24k", "100"] * 2

    eventually(is_shown)
    rig.space.api.patch(f"/api/v1/nodes/{name}/status", {"status": {"capacity": {"nvidia.com/gpumem": "0"}}})
    eventually(is_shown)
