"""The scheduler's parts under queues, on a clock of the test's. It plays the watch, kube-scheduler and the evictor."""

import copy
from dataclasses import replace
from datetime import UTC, datetime

from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Change, Ledger
from placement.queues.arbiter import Arbiter
from placement.queues.report import all_figures, places
from placement.steps import run_to_end
from protocol import keys
from protocol.queues.reading import read_queues
from protocol.queues.tickets import encode_ticket
from scheduler.binder.binding import describe_plan
from scheduler.extender.extender import Extender
from scheduler.features.preemption.feature import preemption
from scheduler.features.queues.reclaiming import Reclaim
from scheduler.journal import Journal
from scheduler.line.features import Parts
from scheduler.line.turns import Turns
from scheduler.line.waiting import WaitingLine
from scheduler.service.listeners import LineListener
from tests.builders import as_node, as_pod, card, container, node, pod
from tests.unit.ledgers import SETTINGS

EPOCH_S = 1_800_000_000


def asking(name, cards=1, *, percent=0, marks=None, **spec):
    """Whole cards, or that part of each. `name` is NAMESPACE/NAME."""
    raw = pod(container(gpu=cards, **({"percent": percent} if percent else {})), labels=marks, **spec)
    raw["metadata"]["namespace"], raw["metadata"]["name"] = name.split("/")
    if not percent:
        raw["spec"]["containers"][0]["resources"]["limits"] |= {
            "nvidia.com/gpumem-percentage": "100",
            "nvidia.com/gpucores": "100",
        }
    return raw


class Site:
    def __init__(self, text, *nodes, preempts=False):
        """Each node is a count of A30s, or a list of models."""
        self.now_s = float(EPOCH_S)
        self.evicted, self.recreates = [], False
        self.messages = {}
        self.settings = replace(SETTINGS, preemption=preempts, queues="kube-system/queues")
        self.line, events = WaitingLine(), EventWriter(None, component="")
        self.ledger = Ledger(clock=self.clock, on_room=self.line.room_on)
        self.arbiter = self.line.arbiter = Arbiter(
            self.ledger, wall_clock=self.clock, on_room=self.line.offer_room_again
        )
        journal = Journal(events)
        parts = Parts(self.settings, self.ledger, events, self.clock, self.line, journal.registry, self.arbiter)
        self.remedies = [Reclaim(parts, self.arbiter), *preemption(parts).remedies]
        self.feed = Feed(self.settings, self.ledger, lists_occupants=True)
        self.feed.subscribe(LineListener(self.settings, self.line))
        self.extender = Extender(self.settings, self.ledger, self.line, journal)
        self.turns = Turns(self.line, self.ledger, self.settings.timings, scheduler_name="hami-scheduler")
        self.pods, self._made = {}, 0
        for number, models in enumerate(nodes, start=1):
            self.add_node(f"n{number}", models)
        self.configure(text)

    def clock(self):
        return self.now_s

    def add_node(self, name, models, **fields):
        models = ["NVIDIA A30"] * models if isinstance(models, int) else models
        cards = (card(f"{name}-{index}", type=model) for index, model in enumerate(models))
        self.feed.put_node(as_node(node(*cards, name=name, **fields)))

    def configure(self, text):
        self.arbiter.configure(None if text is None else read_queues(text))
        self.line.queues_changed()

    def submit(self, *raws):
        for raw in raws:
            raw = copy.deepcopy(raw)
            self._made += 1
            raw["metadata"] |= {"uid": f"uid-{self._made}", "creationTimestamp": self._timestamp()}
            raw["spec"]["schedulerName"] = "hami-scheduler"
            created = as_pod(raw)
            self.pods[created.full_name] = raw
            self.feed.put_pod(created)
            self._hand_out()
            self._schedule(created.full_name)

    def fill(self, namespace, count, *, first=0, **request):
        self.submit(*(asking(f"{namespace}/p{number}", **request) for number in range(first, first + count)))

    def end(self, *names):
        for name in names:
            self.feed.drop_pod(self.pods.pop(name)["metadata"]["uid"])
        self._hand_out()

    def after(self, seconds=1):
        """Then everything that is due happens."""
        self.arbiter.history.advance(self.now_s)
        self.now_s += seconds
        self.arbiter.history.advance(self.now_s)
        self.ledger.lapse_holds()
        run_to_end(self.arbiter.keep_time())
        self._hand_out()
        for waiter in self.line.asleep():
            if self.line.is_asleep(waiter) and not self.ledger.hold_of(waiter.job.key):
                self._make_room(waiter.job)

    def running(self, namespace=""):
        """The node, by name."""
        bound = {name: raw["spec"].get("nodeName") for name, raw in self.pods.items() if name.startswith(namespace)}
        return {name: node_name for name, node_name in bound.items() if node_name}

    def held(self, pool="default"):
        return {name: pools[pool].held for name, pools in all_figures(self.ledger).items() if pools[pool].held}

    def order(self):
        return [place.bid.job.members[0].pod.full_name for place in places(self.arbiter.lineup.lanes)]

    def reserved(self):
        return {
            each.bid.job.members[0].pod.full_name: sorted(
                card for cards in each.ground.cards.values() for card in cards
            )
            for each in self.arbiter.reservations.all.values()
        }

    def evict(self, victim):
        raw = self.pods[victim.pod]
        self.evicted.append(victim.pod)
        self.end(victim.pod)
        if self.recreates:
            del raw["spec"]["nodeName"]
            raw["metadata"]["annotations"] = {}
            self.submit(raw)

    def _make_room(self, job):
        for remedy in self.remedies:
            for attempt in remedy.attempts(job):
                draft = run_to_end(attempt.proposer.propose(attempt.job, self.ledger.draft(), spared=()))
                if draft and draft.removed:
                    change = self.ledger.commit(draft, reason=remedy.words.started)
                    assert isinstance(change, Change), change
                    self.carry_out(job, remedy, [victim for victim in change.removed if not victim.is_leaving])
                    return

    def carry_out(self, job, remedy, victims):
        assert all(remedy.may_still_evict(job.members[0].pod, victim) for victim in victims)
        for victim in victims:
            self.evict(victim)

    def _hand_out(self):
        while self.line._has_news.is_set():
            self.line._has_news.clear()
            news = self.line._news
            self.line.drop_news()
            run_to_end(self.turns.hand_out(news))
            self.line._is_served.set()
            # kube-scheduler comes in an order of its own.
            for waiter in reversed([each for each in self.line.waiters() if each.is_woken]):
                self._schedule(waiter.job.members[0].pod.full_name)

    def _schedule(self, name):
        raw = self.pods[name]
        waiting = as_pod(raw)
        answer = self.extender.place(waiting, list(self.ledger.nodes))
        self.messages[name] = " ".join(sorted(set((answer.failed_nodes or {}).values())))
        for node_name in (answer.node_names or [])[:1]:
            fitter = self.extender.fitter_on(waiting, self.settings.fitter_for(waiting), node_name)
            plan = self.ledger.start_binding(waiting, fitter, node_name)
            annotations = describe_plan(plan, self.ledger.nodes[node_name], under_quota=False).annotations
            if self.ledger.queues.config:
                annotations[keys.QUEUE_RECORD] = encode_ticket(self.ledger.queues.ticket_for(waiting))
            raw["spec"]["nodeName"] = node_name
            raw["metadata"]["annotations"] |= annotations | {keys.BIND_TIME: str(int(self.now_s))}
            self.show(name)

    def show(self, name):
        """Again, after the test has changed the pod."""
        self.feed.put_pod(as_pod(self.pods[name], phase="Running"))

    def _timestamp(self):
        return datetime.fromtimestamp(self.now_s, UTC).isoformat()
