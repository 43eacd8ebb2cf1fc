"""The ledger and its drafts beside a naive model, which keeps lists and adds everything up anew for each question."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from placement.ledger.ledger import Ledger
from placement.state.quota import Quota
from protocol.devices import Amount
from protocol.refusals import Refusal
from tests.builders import as_node, as_pod, card, container, node, pod
from tests.unit.ledgers import SETTINGS, inventory_of

NODES, CARDS, CARD_MIB, CPUS = ("n0", "n1"), ("GPU-a", "GPU-b"), 10, 8
GPUMEM = "nvidia.com/gpumem"


@dataclass(frozen=True)
class Ask:
    mib: int
    cpus: int
    namespace: str
    policy: str


@dataclass(frozen=True)
class Seat:
    node: str
    card: str
    mib: int
    cpus: int
    namespace: str


@dataclass
class Sketch:
    """The model of a draft."""

    removed: set = field(default_factory=set)
    aside: set = field(default_factory=set)
    places: dict = field(default_factory=dict)
    is_stale: bool = False
    """The ledger has changed since it was begun, so only its commit can be foretold."""

    def copy(self):
        return replace(self, removed=set(self.removed), aside=set(self.aside), places=dict(self.places))


asks = st.builds(
    Ask,
    st.sampled_from([2, 4, 6, 10]),
    st.sampled_from([0, 3, 5]),
    st.sampled_from(["capped", "free"]),
    st.sampled_from(["binpack", "spread", "least-waste"]),
)
node_sets = st.sets(st.sampled_from(NODES), min_size=1).map(sorted)
picks = st.integers(0, 99)


def pick(items, number):
    return sorted(items)[number % len(items)]


class LedgerAndModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now_s, self.numbers = 0.0, count()
        self.ledger = Ledger(clock=lambda: self.now_s)
        self.asks, self.bound, self.reserved, self.holds = {}, {}, {}, {}
        self.failed, self.tainted, self.drafts = set(), set(), []
        self.set_quota(16)
        for name in NODES:
            self.register(name)

    # The model

    def seats(self, sketch=None):
        sketch = sketch or Sketch()
        taken = [seat for uid, seat in (self.bound | self.reserved).items() if uid not in sketch.removed]
        uncounted = sketch.removed | sketch.aside | self.reserved.keys()
        return taken + [seat for uid, seat in self.holds.items() if uid not in uncounted] + [*sketch.places.values()]

    def has_room(self, seat, others, *, checks_node=True):
        on_node = [other for other in others if other.node == seat.node]
        fits_card = seat.mib + sum(other.mib for other in on_node if other.card == seat.card) <= CARD_MIB
        capped_mib = seat.mib + sum(other.mib for other in others if other.namespace == "capped")
        fits_quota = seat.namespace != "capped" or capped_mib <= self.quota_mib
        fits_cpu = not seat.cpus or seat.cpus + sum(other.cpus for other in on_node) <= CPUS
        return fits_card and fits_quota and (fits_cpu or not checks_node)

    def is_open(self, seat, *, checks_node=True):
        return (seat.node, seat.card) not in self.failed and not (checks_node and seat.node in self.tainted)

    def choices(self, uid, names):
        ask = self.asks[uid]
        return [Seat(name, card_id, ask.mib, ask.cpus, ask.namespace) for name in names for card_id in CARDS]

    def seat_of(self, plan):
        [[grant]] = plan.assignment
        [seat] = [seat for seat in self.choices(plan.pod.metadata.uid, [plan.node]) if seat.card == grant.device_id]
        return seat

    def pod_and_fitter(self, uid):
        ask = self.asks[uid]
        main = container(gpu=1, mem=ask.mib, limits={"cpu": str(ask.cpus)})
        record = as_pod(pod(main, name=uid, annotations={"hami.io/node-scheduler-policy": ask.policy}))
        record.metadata.uid, record.metadata.namespace = uid, ask.namespace
        return record, SETTINGS.fitter_for(record)

    def new_or_held(self, ask, number):
        waiting = self.holds.keys() - self.bound.keys() - self.reserved.keys()
        if waiting and number % 2:
            return pick(waiting, number // 2)
        uid = f"p{next(self.numbers)}"
        self.asks[uid] = ask
        return uid

    def ledger_changed(self):
        for _, sketch in self.drafts:
            sketch.is_stale = True

    def register(self, name):
        raw = node(*(card(c, devmem=CARD_MIB, health=(name, c) not in self.failed) for c in CARDS), name=name)
        self.ledger.set_inventory(name, inventory_of(raw))
        self.ledger.set_rules(as_node({**raw, "spec": {"unschedulable": name in self.tainted}}))
        self.ledger_changed()

    # The cluster changes

    @rule(mib=st.sampled_from([8, 16, 40]))
    def set_quota(self, mib):
        self.quota_mib = mib
        self.ledger.quotas.set_quota(Quota("capped", "q", {GPUMEM: mib}))
        self.ledger_changed()

    @rule(name=st.sampled_from(NODES), what=st.sampled_from([*CARDS, "the node"]))
    def fail_or_recover(self, name, what):
        if what in CARDS:
            self.failed ^= {(name, what)}
        else:
            self.tainted ^= {name}
        self.register(name)

    @rule(ask=asks, number=picks, names=node_sets, is_bound=st.booleans())
    def filter_a_pod(self, ask, number, names, is_bound):
        uid = self.new_or_held(ask, number)
        others = self.seats(Sketch(aside={uid}))
        counted = (seat for other, seat in self.holds.items() if other != uid and other not in self.reserved)
        with_held_cpu = {seat.node for seat in counted if seat.cpus}
        fitting = [
            seat
            for seat in self.choices(uid, names)
            if self.is_open(seat, checks_node=False)
            and self.has_room(seat, others, checks_node=seat.node in with_held_cpu)
        ]
        record, fitter = self.pod_and_fitter(uid)
        plan = self.ledger.reserve(record, fitter, names)
        assert self.seat_of(plan) in fitting if plan else not fitting
        if uid in self.holds and any(seat.node == self.holds[uid].node for seat in fitting):
            assert plan.node == self.holds[uid].node
        if plan and is_bound:
            self.ledger.charge(uid, self.ledger.booking(uid), fitter.demand.host)
            self.ledger.unhold(uid)
            self.holds.pop(uid, None)
            self.bound[uid] = self.seat_of(plan)
        elif plan:
            self.reserved[uid] = self.seat_of(plan)
        self.ledger_changed()

    @precondition(lambda self: self.bound or self.holds)
    @rule(number=picks)
    def delete_a_pod(self, number):
        uid = pick(self.bound.keys() | self.holds.keys(), number)
        self.ledger.unhold(uid)
        self.ledger.release(uid)
        for seats in (self.bound, self.reserved, self.holds):
            seats.pop(uid, None)
        self.ledger_changed()

    @precondition(lambda self: self.reserved)
    @rule()
    def let_reservations_lapse(self):
        self.now_s += 100
        self.ledger.lapse()
        self.reserved.clear()
        self.ledger_changed()

    # Drafts

    @rule(number=picks, forks=st.booleans())
    def begin_a_draft(self, number, forks):
        if self.drafts and forks:
            draft, sketch = self.drafts[number % len(self.drafts)]
            self.drafts = [(draft, sketch), (draft.fork(), sketch.copy())]
        else:
            self.drafts = [*self.drafts[-1:], (self.ledger.draft(), Sketch())]

    @precondition(lambda self: self.drafts and self.bound)
    @rule(which=picks, number=picks)
    def remove_in_a_draft(self, which, number):
        (draft, sketch), uid = self.drafts[which % len(self.drafts)], pick(self.bound, number)
        draft.remove(uid)
        sketch.removed.add(uid)
        sketch.places.pop(uid, None)

    @precondition(lambda self: self.drafts)
    @rule(which=picks, members=st.lists(st.tuples(asks, picks), min_size=1, max_size=3), names=node_sets)
    def place_in_a_draft(self, which, members, names):
        draft, sketch = self.drafts[which % len(self.drafts)]
        for ask, number in members:
            uid = self.new_or_held(ask, number)
            sketch.aside.add(uid)
            sketch.places.pop(uid, None)
            others = self.seats(sketch)
            fitting = [seat for seat in self.choices(uid, names) if self.is_open(seat) and self.has_room(seat, others)]
            plan = draft.place(*self.pod_and_fitter(uid), names)
            if not sketch.is_stale:
                assert not fitting if isinstance(plan, Refusal) else self.seat_of(plan) in fitting
            if not isinstance(plan, Refusal):
                sketch.places[uid] = self.seat_of(plan)

    @precondition(lambda self: self.drafts and self.bound)
    @rule(which=picks, number=picks, mib=st.sampled_from([1, 4]))
    def grow_in_a_draft(self, which, number, mib):
        (draft, sketch), uid = self.drafts[which % len(self.drafts)], pick(self.bound, number)
        growth = replace(self.bound[uid], mib=mib, cpus=0)
        sketch.aside.add(uid)
        sketch.places.pop(uid, None)
        fits = uid not in sketch.removed and self.has_room(growth, self.seats(sketch))
        refusal = draft.grow(uid, {growth.card: Amount(memory_mib=mib)}, {GPUMEM: mib})
        assert sketch.is_stale or fits == (refusal is None)
        if refusal is None:
            sketch.places[uid] = growth

    @precondition(lambda self: any(sketch.places for _, sketch in self.drafts))
    @rule(which=picks)
    def commit(self, which):
        draft, sketch = self.drafts.pop(which % len(self.drafts))
        redone, holds = Sketch(sketch.removed & self.bound.keys(), set(sketch.places)), True
        for uid, seat in sketch.places.items():
            is_growth = draft.places[uid].pod is None
            may = uid in self.bound if is_growth else uid not in self.bound | self.reserved and self.is_open(seat)
            holds = holds and may and self.has_room(seat, self.seats(redone))
            redone.places[uid] = seat
        change = self.ledger.commit(draft, reason="Test")
        assert isinstance(change, Refusal) != holds
        if holds:
            assert {occupant.uid for occupant in change.removed} == redone.removed
            self.holds |= sketch.places
            self.ledger_changed()

    @rule(member=asks, rival=st.none() | asks, names=node_sets)
    def draft_and_commit_around_a_filter(self, member, rival, names):
        """Chance alone seldom strings these together."""
        self.begin_a_draft(0, forks=False)
        self.place_in_a_draft(-1, [(member, 0)], names)
        if rival:
            self.filter_a_pod(rival, 0, names, is_bound=True)
        self.commit(-1)

    @precondition(lambda self: self.holds)
    @rule(ask=asks, number=picks)
    def filter_a_held_pod_and_never_bind_it(self, ask, number):
        self.filter_a_pod(ask, 2 * number + 1, NODES, is_bound=False)
        self.the_ledger_adds_up()
        self.let_reservations_lapse()

    # Whatever has happened, and whatever the drafts did

    @invariant()
    def the_ledger_adds_up(self):
        seats, ledger = self.seats(), self.ledger
        mib, cpus = Counter(), Counter()
        for seat in seats:
            mib[seat.node, seat.card] += seat.mib
            mib[seat.namespace] += seat.mib
            cpus[seat.node] += seat.cpus
        for name in NODES:
            assert ledger.used_host(name).cpu_milli == 1000 * cpus[name]
            for card_id in CARDS:
                assert ledger.nodes[name].used(card_id).memory_mib == mib[name, card_id]
        assert [ledger.quotas.used(quota, GPUMEM) for quota in ledger.quotas.quotas()] == [mib["capped"]]
        assert ledger.all_holds().keys() == self.holds.keys()

    @invariant()
    def no_card_is_over_committed(self):
        """A hold may lie on top of its victims. Pods never do."""
        mib = Counter()
        for seat in (self.bound | self.reserved).values():
            mib[seat.node, seat.card] += seat.mib
        assert max(mib.values(), default=0) <= CARD_MIB


TestLedgerAndModel = LedgerAndModel.TestCase
TestLedgerAndModel.settings = settings(max_examples=120, stateful_step_count=30)
