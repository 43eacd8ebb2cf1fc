"""No order of events over-commits a card.

The real extender, trackers and ledger run against a model of the API server whose watch lags, breaks and is listed
anew. The checker reads only the model's pods, with arithmetic of its own.
"""

import random
from collections import Counter, deque
from copy import deepcopy

import pytest

from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.ledger.records import State
from protocol.codecs.assignment import encode_for_pod
from protocol.errors import InputError
from protocol.refusals import Refusal
from scheduler.extender.extender import Extender
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingLine
from scheduler.service.listeners import LineListener
from scheduler.wire import FilterArgs
from tests.builders import ALLOCATED, as_pod, card, container, init, node, pod, sidecar
from tests.unit.ledgers import SETTINGS, inventory_of

CARDS = {"n1": ["GPU-a", "GPU-b"], "n2": ["GPU-c"]}
CAPACITY = {"slots": 3, "mib": 24000, "cores": 100}
SOFT = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.pods = {}  # The API server's truth.
        self.ever_seen = []  # kube-scheduler may act on any pod that it once saw.
        self.bindings_made = 0
        self.restart()

    def restart(self):
        self.ledger = Ledger(clock=lambda: self.now)
        waiting = WaitingLine()
        self.extender = Extender(SETTINGS, self.ledger, waiting, Journal(EventWriter(None, component="")))
        feed = Feed(SETTINGS, self.ledger)
        feed.subscribe(LineListener(SETTINGS, waiting))
        self.tracker = feed.pods
        self.queued, self.in_flight = {}, {}
        for name in CARDS:
            self.set_cards(name, healthy=True)
        self.relist()

    def relist(self):
        self.undelivered = deque()
        unseen = set(self.tracker.uids()) - self.pods.keys()
        for each in self.pods.values():
            self.tracker.put(deepcopy(each))
        for uid in unseen:
            self.tracker.drop(uid)

    def deliver(self):
        if self.undelivered:
            uid, state = self.undelivered.popleft()
            self.tracker.put(state) if state else self.tracker.drop(uid)

    def create(self):
        def asks():
            sizes = [{}, {"mem": 5000}, {"mem": 13000, "cores": 40}, {"percent": 50}, {"mem": 1000, "cores": 100}]
            return {"gpu": self.random.choice([1, 1, 1, 2]), **self.random.choice(sizes)}

        inits = [
            self.random.choice([init, sidecar])(f"i{n}", **asks()) for n in range(self.random.choice([0, 0, 1, 2]))
        ]
        apps = [container(f"c{n}", **asks()) for n in range(self.random.choice([1, 1, 2]))]
        affinity = self.random.choice([None, None, SOFT])
        made = as_pod(pod(*apps, name=f"p{len(self.ever_seen)}", inits=inits, affinity=affinity))
        self.ever_seen.append(deepcopy(made))
        self.write(made)

    def filter(self):
        if self.ever_seen:
            try:
                self.extender.filter(FilterArgs(self.recent_pod(), node_names=list(CARDS)))
            except InputError as error:
                assert "is already" in str(error)  # noqa: PT017

    def bind_arrives(self):
        if self.ever_seen and self.ledger.state((asked := self.recent_pod()).metadata.uid) in (None, State.RESERVED):
            reserved = self.ledger.plan(asked.metadata.uid)
            name = reserved.node if reserved and self.random.random() < 0.8 else self.random.choice(list(CARDS))
            if self.pods.get(asked.metadata.uid, asked).spec.node_name == "" or reserved:
                self.hold(asked, name, self.queued)

    def lock_is_taken(self):
        if plan := self.take_any(self.queued):
            self.hold(plan.pod, plan.node, self.in_flight)

    def binding_lands(self):
        if not (plan := self.take_any(self.in_flight)):
            return None
        target = self.pods.get(plan.pod.metadata.uid)
        if target is None or target.spec.node_name:
            return self.ledger.cancel(plan.pod.metadata.uid)
        grants = {claim.container: each for claim, each in zip(plan.fitter.demand.claims, plan.assignment, strict=True)}
        target.spec.node_name = plan.node
        target.metadata.annotations[ALLOCATED] = encode_for_pod(target, grants, family="NVIDIA")
        self.bindings_made += 1
        return self.write(target)

    def bind_fails(self):
        if plan := self.take_any(self.random.choice([self.queued, self.in_flight])):
            self.ledger.cancel(plan.pod.metadata.uid)

    def pod_changes(self):
        if not self.pods:
            return
        chosen = self.random.choice(list(self.pods.values()))
        change = self.random.choice(["delete", "delete", "terminate", "finish", "touch"])
        if change == "delete":
            del self.pods[chosen.metadata.uid]
            self.undelivered.append((chosen.metadata.uid, None))
            return
        if change == "terminate":
            chosen.metadata.deletion_timestamp = "now"
        elif change == "finish" and chosen.spec.node_name:
            chosen.status.phase = "Succeeded"
        self.write(chosen)

    def cards_change(self):
        self.set_cards(self.random.choice(list(CARDS)), healthy=self.random.choice([True, True, True, False, None]))

    def time_passes(self):
        self.now += 10
        self.ledger.lapse()

    def hold(self, asked, name, stage):
        if self.ledger.state(asked.metadata.uid) is not State.BOUND:
            plan = self.ledger.start_binding(asked, SETTINGS.fitter_for(asked), name)
            if not isinstance(plan, Refusal):
                stage[asked.metadata.uid] = plan

    def set_cards(self, name, *, healthy):
        cards = [] if healthy is None else [card(each, count=CAPACITY["slots"], health=healthy) for each in CARDS[name]]
        self.ledger.set_inventory(name, inventory_of(node(*cards, name=name)))

    def write(self, changed):
        self.pods[changed.metadata.uid] = changed
        self.undelivered.append((changed.metadata.uid, deepcopy(changed)))

    def recent_pod(self):
        return self.random.choice(self.ever_seen[-5:])

    def take_any(self, stage):
        return stage.pop(self.random.choice(list(stage))) if stage else None

    def true_use(self):
        """Per card and measure, the sum over live pods of the most that each has running at one time."""
        total = Counter()
        for each in self.pods.values():
            if not each.spec.node_name or each.status.phase == "Succeeded":
                continue
            lasting, peak = Counter(), Counter()
            inits = each.spec.init_containers or []
            segments = each.metadata.annotations[ALLOCATED].split(";")
            for position, segment in enumerate(segments):
                own = Counter()
                for card_id, _, mib, cores in (piece.split(",") for piece in segment.split(":") if piece):
                    assert card_id in CARDS[each.spec.node_name]
                    own += {(card_id, "slots"): 1, (card_id, "mib"): int(mib), (card_id, "cores"): int(cores)}
                peak |= lasting + own
                if position >= len(inits) or inits[position].restart_policy == "Always":
                    lasting += own
            total += peak
        return total

    def run(self, steps):
        weights = {
            self.create: 6,
            self.filter: 10,
            self.bind_arrives: 12,
            self.lock_is_taken: 8,
            self.binding_lands: 8,
            self.bind_fails: 1,
            self.deliver: 12,
            self.pod_changes: 7,
            self.cards_change: 2,
            self.time_passes: 2,
            self.relist: 1,
            self.restart: 0.5,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()
            for (card_id, measure), used in self.true_use().items():
                assert used <= CAPACITY[measure], f"{card_id} is over-committed: {used} {measure}"

    def settle(self):
        while self.queued or self.in_flight:
            self.bind_fails()
        while self.undelivered:
            self.deliver()
        self.time_passes()
        self.time_passes()

    def booked(self):
        total = Counter()
        for name, state in self.ledger.nodes.items():
            for card_id in CARDS[name]:
                used = state.used(card_id)
                total += {
                    (card_id, "slots"): used.slots,
                    (card_id, "mib"): used.memory_mib,
                    (card_id, "cores"): used.cores,
                }
        return total


def test_no_order_of_events_over_commits_a_card_or_leaks_a_share():
    bindings = 0
    for seed in range(300):
        world = World(seed)
        world.run(300)
        world.settle()
        assert world.booked() == world.true_use(), f"seed {seed}"
        bindings += world.bindings_made
    assert bindings > 1000


def test_the_checker_catches_a_ledger_that_forgets_a_bind_under_way(monkeypatch):
    start_binding = Ledger.start_binding

    def forgetful(self, asked, fitter, name):
        plan = start_binding(self, asked, fitter, name)
        self.cancel(asked.metadata.uid)
        return plan

    monkeypatch.setattr(Ledger, "start_binding", forgetful)
    with pytest.raises(AssertionError, match="over-committed"):
        [World(seed).run(300) for seed in range(300)]
