"""What takes a gang too long to be tried on a cluster. The test is the watch, kube-scheduler and the clock."""

import asyncio
from dataclasses import replace

from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.steps import run_to_end
from scheduler import wire
from scheduler.extender.extender import Extender
from scheduler.features.gangs.feature import Warden
from scheduler.features.preemption.feature import LowerPriority, Preemption
from scheduler.journal import Journal
from scheduler.line.features import Parts
from scheduler.line.turns import Turns
from scheduler.line.waiting import News, WaitingLine
from tests.builders import ALLOCATED, as_node, as_pod, card, member, node, share
from tests.unit.ledgers import SETTINGS, holding

OURS = {"schedulerName": "hami-scheduler"}
NODES = ["n1", "n2", "n3"]


class Site:
    def __init__(self, clock, **settings):
        self.clock, self.settings = clock, replace(SETTINGS, **settings)
        self.line, events = WaitingLine(), EventWriter(None, component="")
        self.ledger = Ledger(clock=clock, on_room=self.line.room_on)
        journal = Journal(events)
        self.feed = Feed(self.settings, self.ledger, lists_occupants=True)
        self.warden = Warden(Parts(self.settings, self.ledger, events, clock, self.line, journal.registry))
        self.line.escorts = [self.warden]
        self.feed.subscribe(self.warden)
        self.warden._take_over()
        self.extender = Extender(self.settings, self.ledger, self.line, journal)
        for name in NODES:
            self.feed.put_node(as_node(node(card(name), name=name)))

    def run(self, raw):
        self.feed.put_pod(as_pod(raw, phase="Running"))

    def run_member(self, rank, size, on):
        self.run(member("g", rank, size, annotations={ALLOCATED: f"{on},NVIDIA,24000,100:;"}, nodeName=on, **OURS))

    def submit(self, raw):
        self.feed.put_pod(as_pod(raw))
        return self.filter(raw)

    def filter(self, raw):
        return self.extender.place(as_pod(raw), NODES).node_names

    def after(self, seconds):
        self.clock.now += seconds
        self.ledger.lapse_holds()
        turns = Turns(self.line, self.ledger, self.settings.timings, scheduler_name="hami-scheduler")
        for _ in range(2):
            for keeper in self.warden._keepers.values():
                run_to_end(keeper.tend(is_scheduler_busy=False))
            run_to_end(turns.hand_out(News(set(NODES))))

    def to_evict(self):
        return {uid for keeper in self.warden._keepers.values() for uid in keeper.to_evict()}

    def stalled_gang(self):
        """It runs on two nodes, and a single pod has the third."""
        self.run_member(0, 3, "n1")
        self.run_member(1, 3, "n2")
        self.run(holding("n3", 24000, on="n3", name="single"))
        self.submit(member("g", 2, 3, **OURS))
        self.after(1)


def test_gathering_never_expires(clock):
    site, first = Site(clock), member("g", 0, 2, **OURS)
    site.submit(first)
    for _ in range(30):
        site.after(60)
        site.warden._drop_idle_keepers()
    assert (site.filter(first), site.ledger.all_holds()) == (None, {})
    site.submit(member("g", 1, 2, **OURS))
    site.after(1)
    assert site.filter(first)


def test_the_survivors_of_a_gang_that_cannot_mend_are_the_first_victims(clock):
    site = Site(clock)
    site.stalled_gang()
    urgent = as_pod(share(24000, priority=9))
    job = site.line.job_of(urgent, SETTINGS.fitter_for(urgent), NODES)
    draft = run_to_end(Preemption(LowerPriority(clock, 60)).propose(job, site.ledger.draft(), spared=()))
    assert draft.removed.keys() == {"uid-g-0", "uid-g-1"}


def test_they_are_evicted_on_a_timer_only_if_the_operator_asks(clock):
    patient, strict = Site(clock), Site(clock, gang_mend_timeout_s=600)
    for site in (patient, strict):
        site.stalled_gang()
    strict.after(590)
    assert strict.to_evict() == set()
    strict.after(20)
    patient.after(0)
    assert (patient.to_evict(), strict.to_evict()) == (set(), {"uid-g-0", "uid-g-1"})


def test_a_lost_member_s_room_is_kept_for_a_while_but_not_from_a_higher_priority(clock):
    for priority, seconds in ((0, 31), (9, 1)):
        site = Site(clock)
        for rank, name in enumerate(NODES):
            site.run_member(rank, 3, name)
        site.feed.drop_pod("uid-g-2")
        single = share(24000, priority=priority, **OURS)
        site.after(2)
        assert site.submit(single) is None
        site.after(seconds)
        assert site.filter(single) == ["n3"]


def test_kube_scheduler_may_evict_a_spare_member_but_not_break_a_gang(clock):
    site = Site(clock)
    for rank, name in enumerate(NODES):
        site.run_member(rank, 2, name)
    victims = {name: wire.MetaVictims([wire.MetaPod(f"uid-g-{rank}")]) for rank, name in enumerate(NODES)}
    args = wire.PreemptArgs(as_pod(share(1000, priority=9)), node_name_to_meta_victims=victims)
    assert list(site.extender.preempt(args).node_name_to_meta_victims) == NODES
    site.feed.drop_pod("uid-g-2")
    del victims["n3"]
    assert site.extender.preempt(args).node_name_to_meta_victims == {}


def test_a_bind_that_was_not_planned_is_refused(clock):
    site = Site(clock)
    site.submit(member("g", 0, 2, **OURS))

    async def bind():
        never = asyncio.get_running_loop().create_future()
        return await site.extender.hold_bind(wire.BindArgs("g-0", "default", "n1", "uid-g-0"), hung_up=never)

    assert "gang g is not starting" in asyncio.run(bind())
