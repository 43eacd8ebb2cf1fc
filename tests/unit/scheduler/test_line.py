"""Whose turn it is, and who is evicted: a real extender, line and ledger, with no API server."""

import asyncio
from datetime import UTC, datetime

import pytest

from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.state.quota import Quota
from placement.steps import run_to_end
from placement.victims.job import Job, Member
from protocol.refusals import Reason, Refusal
from scheduler.extender.extender import Extender
from scheduler.features.preemption.feature import LowerPriority, Preemption
from scheduler.journal import Journal
from scheduler.line.node_sets import NodeSets
from scheduler.line.pacing import paced
from scheduler.line.turns import Turns
from scheduler.line.waiting import News, WaitingLine
from scheduler.service.listeners import LineListener
from scheduler.settings import Timings
from tests.builders import ALLOCATED, as_node, as_pod, card, container, node, pod, share
from tests.unit.ledgers import SETTINGS, fitter_for

NOW_S = 1_800_000_000


class Site:
    def __init__(self, *names):
        self.names, self.line, self.ledger = list(names), WaitingLine(), Ledger(clock=lambda: 0.0)
        self.extender = Extender(SETTINGS, self.ledger, self.line, Journal(EventWriter(None, component="")))
        self.feed = Feed(SETTINGS, self.ledger, lists_occupants=True)
        self.feed.subscribe(LineListener(SETTINGS, self.line))
        for name in names:
            self.feed.put_node(as_node(node(card(), name=name)))

    def run(self, name, on, mib=0, *, cpus=0, gone_in_s=None, **spec):
        main = container(limits={"cpu": str(cpus)}, **({"gpu": 1, "mem": mib} if mib else {}))
        raw = pod(main, name=name, nodeName=on, annotations={ALLOCATED: f"GPU-a,NVIDIA,{mib},0:;"}, **spec)
        if gone_in_s is not None:
            raw["metadata"]["deletionTimestamp"] = datetime.fromtimestamp(NOW_S + gone_in_s, UTC).isoformat()
        self.feed.put_pod(as_pod(raw, phase="Running"))

    def filter(self, name, mib, *, offered=None, **spec):
        raw = share(mib, name=name, schedulerName="ours", **spec)
        return self.extender.place(as_pod(raw), offered or self.names).node_names

    def hand_out(self):
        turns = Turns(self.line, self.ledger, Timings(), scheduler_name="ours")
        run_to_end(turns.hand_out(News(nodes=set(self.names))))
        return {uid.removeprefix("uid-"): hold.node for uid, hold in self.ledger.all_holds().items()}

    def victims(self, *raws):
        members = [Member(as_pod(raw), fitter_for(raw), self.names) for raw in raws]
        remedy = Preemption(LowerPriority(lambda: NOW_S, bearable_wait_s=60))
        job = Job("job", tuple(members), queue="default", priority=9, created_s=0)
        draft = run_to_end(remedy.propose(job, self.ledger.draft(), spared=()))
        return draft and {uid.removeprefix("uid-") for uid in draft.removed}


@pytest.fixture
def full():
    site = Site("n1")
    site.run("big", "n1", 24000)
    return site


def test_new_room_is_held_by_priority_and_then_by_age(full):
    for name, priority in (("old", 0), ("young", 0), ("urgent", 9)):
        assert full.filter(name, 12000, priority=priority) is None
    full.feed.drop_pod("uid-big")
    assert full.hand_out() == {"urgent": "n1", "old": "n1"}
    assert [full.filter(name, 12000) for name in ("young", "old")] == [None, ["n1"]]


def test_a_turn_gives_way_to_a_more_urgent_newcomer_and_comes_again(full):
    full.filter("low", 24000)
    full.feed.drop_pod("uid-big")
    assert full.hand_out() == {"low": "n1"}
    assert (full.filter("equal", 24000), full.filter("urgent", 24000, priority=9)) == (None, ["n1"])
    full.feed.drop_pod("uid-urgent")
    assert full.hand_out() == {"low": "n1"}


def test_room_that_kube_scheduler_will_not_use_is_held_only_once():
    site = Site("n1", "n2")
    site.run("big", "n1", 24000)
    site.filter("p", 1000, offered=["n1"])
    assert site.hand_out() == {"p": "n2"}
    assert (site.filter("p", 1000, offered=["n1"]), site.ledger.holds()) == (None, {})
    assert (site.hand_out(), site.line.asleep()) == ({}, [])


def test_a_turn_leaves_soft_preferences_their_choice():
    site = Site("n1", "n2")
    for name in site.names:
        site.run(f"on-{name}", name, 24000)
    prefers = {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}
    site.filter("p", 24000, **prefers)
    for name in site.names:
        site.feed.drop_pod(f"uid-on-{name}")
    assert site.hand_out().keys() == {"p"}
    assert sorted(site.filter("p", 24000, **prefers)) == ["n1", "n2"]


def test_a_feature_can_refuse_jobs_and_reorder_the_line(full):
    class LargestFirstAndNoneCalledBad:
        def key(self, job):
            return (-job.members[0].fitter.shape.request.memory_mib,)

        def refusal(self, job):
            return Refusal(Reason.QUOTA, detail="bad") if job.key == "uid-bad" else None

    full.line.order = LargestFirstAndNoneCalledBad()
    full.line.checks = [full.line.order]
    for name, mib in (("small", 10000), ("large", 20000), ("bad", 22000)):
        full.filter(name, mib)
    full.feed.drop_pod("uid-big")
    assert (full.filter("bad", 22000), full.hand_out()) == (None, {"large": "n1"})


async def _filter_waits(line, priority):
    waiting = asyncio.create_task(line.next_news(settle_s=3600))
    must_wait = line.has_news_for_others(priority)
    await line.catch_up(at_most_s=0)
    return must_wait, (await waiting).nodes


@pytest.mark.parametrize(("priority", "must_wait"), [(0, True), (5, False)])
def test_a_filter_waits_only_for_news_that_a_higher_priority_has_not_had(full, priority, must_wait):
    full.filter("mid", 1000, priority=5)
    assert not full.line.has_news_for_others(priority)
    full.line.room_on("n1")
    assert asyncio.run(_filter_waits(full.line, priority)) == (must_wait, {"n1"})


def test_victims_are_chosen_for_cpu_and_cards_together():
    site = Site("n1")
    site.run("has-card", "n1", 20000, cpus=2)
    site.run("has-cpu", "n1", cpus=5)
    site.run("small", "n1", cpus=1)
    assert site.victims(share(20000)) == {"has-card"}
    assert site.victims(pod(container(gpu=1, mem=20000, limits={"cpu": "7"}))) == {"has-card", "has-cpu"}
    assert site.victims(pod(container(gpu=1, mem=20000, limits={"cpu": "9"}))) is None


@pytest.mark.parametrize(
    ("gone_in_s", "grace_s", "expected"),
    [
        pytest.param(3600, 1, "other", id="a quick victim beats an hour's wait"),
        pytest.param(20, 1, "leaving", id="a short wait evicts nobody"),
        pytest.param(3600, 3000, "leaving", id="a victim that is hardly quicker is spared"),
        pytest.param(-3600, 1, "other", id="a pod that hangs is not counted on"),
    ],
)
def test_the_wait_is_weighed(gone_in_s, grace_s, expected):
    site = Site("n1", "n2")
    site.run("leaving", "n1", 20000, gone_in_s=gone_in_s)
    site.run("other", "n2", 20000, terminationGracePeriodSeconds=grace_s)
    assert site.victims(share(20000)) == {expected}


def test_a_slow_victim_is_spared_for_one_of_its_own_priority_but_not_for_a_higher_one():
    site = Site("n1", "n2", "n3")
    site.run("slow", "n1", 10000, terminationGracePeriodSeconds=3600)
    site.run("quick", "n2", 20000)
    site.run("dear", "n3", 20000, priority=1)
    assert site.victims(share(20000)) == {"quick"}
    assert site.victims(share(20000, name="a"), share(20000, name="b")) == {"quick", "slow"}


def test_a_job_of_several_pods_uses_free_room_first_and_evicts_nobody_in_vain():
    site = Site("n1", "n2")
    site.run("low", "n1", 20000)
    members = [share(20000, name=name) for name in "abc"]
    assert (site.victims(*members[:2]), site.victims(*members)) == ({"low"}, None)


def test_a_victim_can_free_the_quota_too():
    site = Site("n1")
    site.run("low", "n1", 10000)
    site.ledger.quotas.set_quota(Quota("default", "q", {"nvidia.com/gpumem": 15000}))
    assert (site.victims(share(10000)), site.victims(share(16000))) == ({"low"}, None)


def test_equal_node_sets_are_one_and_an_earlier_set_never_grows():
    sets = NodeSets()
    first = sets.of(["a", "b"])
    assert sets.of(["b", "a"]) is first
    later = sets.of(["c", "a"])
    assert (list(first), "c" in first, len(first), list(later), "b" in later) == (
        ["a", "b"],
        False,
        2,
        ["a", "c"],
        False,
    )


def test_long_work_lets_other_work_in_after_each_turn():
    log, ticks = [], iter(range(100))

    def steps():
        for number in range(4):
            log.append(number)
            yield
        return "done"

    async def both():
        asyncio.get_running_loop().call_soon(log.append, "other")
        return await paced(steps(), turn_s=2, clock=lambda: next(ticks))

    assert (asyncio.run(both()), log) == ("done", [0, 1, "other", 2, 3])
