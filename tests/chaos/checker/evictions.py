"""Each eviction is for a pod that waits and has the right, and that pod gets its room."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.checker.disturbances import CLUSTER, cards_of, parts_of
from tests.chaos.checker.pods import NOMINATION, annotations_of, gang_of, is_waiting, name_of, node_of


@dataclass
class _Hold:
    """One nomination, from when it is first seen."""

    pod: dict
    text: str
    node: str
    cards: set
    parts: tuple
    """Those whose faults can spoil it."""
    start: str | None
    """Of its gang."""
    borrowers: set
    """The namespaces that it may take from, if it reclaims."""
    began_s: float = field(default_factory=time.monotonic)
    ended_s: float | None = None
    outcome: str = ""
    evicted: set = field(default_factory=set)


class Evictions:
    def __init__(self, room, gangs, queues, disturbances, report):
        self.lag_s = 5
        """An eviction may land this long after its reason has gone: the proxy delivers some writes 3 s late."""
        self.evicted = set()
        self.to_be_moved = set()
        """The names of the pods that a plan moves. `tests/chaos/moves.py` judges those."""
        self._room, self._disturbances, self._report = room, disturbances, report
        self._gangs, self._queues = gangs, queues
        self._holds = []
        self._open = {}
        self._doomed = {}

    def outcomes(self):
        """What became of the pods for which others were evicted."""
        return Counter(hold.outcome or "still waits" for hold in self._holds if hold.evicted)

    def judge(self, pod):
        """Before the room learns of this version of the pod."""
        name = name_of(pod)
        text = annotations_of(pod).get(NOMINATION) if is_waiting(pod) else None
        hold = self._open.get(name)
        if hold and hold.text != text and not (hold.start and hold.start == _start_of(text)):
            self._close(hold, _outcome(hold, pod))
        if text and name not in self._open:
            self._begin(pod, text)
        conditions = pod["status"].get("conditions", ())
        if name not in self.evicted and any(each.get("reason") == "EvictionByEvictionAPI" for each in conditions):
            self.evicted.add(name)
            self._judge_victim(pod)

    def drop(self, name):
        if hold := self._open.get(name):
            self._close(hold, "deleted")

    def held_nodes(self, *, but_for):
        return {hold.node for name, hold in self._open.items() if name != but_for}

    def _begin(self, pod, text):
        record = json.loads(text)
        victims = {each["name"] for each in record["victims"]}
        node, namespaces = record["node"], {each["namespace"] for each in record["victims"]}
        parts = node, cards_of(node), *parts_of(pod), *victims, *namespaces
        others = namespaces - {pod["metadata"]["namespace"]} if record.get("reason") == "Reclaiming" else ()
        borrowers = set(filter(self._queues.borrows, others))
        hold = self._open[name_of(pod)] = _Hold(
            pod, text, node, set(record["loads"]), parts, _start_of(text), borrowers
        )
        self._holds.append(hold)
        for name in victims:
            self._doomed.setdefault(name, []).append(hold)

    def _close(self, hold, outcome):
        del self._open[name_of(hold.pod)]
        hold.ended_s, hold.outcome = time.monotonic(), outcome
        self._judge_outcome(hold)

    def _judge_outcome(self, hold):
        """Only a fault of the node or of the pods themselves can take the room away again."""
        parts = [part for each in self._with_its_gang(hold) for part in each.parts]
        is_excused = self._disturbances.any_since(hold.began_s, *parts) or self._gangs.has_lost_one(gang_of(hold.pod))
        if hold.evicted and hold.outcome == "given up" and not is_excused:
            self._report(f"pods were evicted in vain for {name_of(hold.pod)}: its room was given up")

    def _with_its_gang(self, hold):
        return [each for each in self._holds if each.start == hold.start] if hold.start else [hold]

    def _judge_victim(self, pod):
        name, gang = name_of(pod), gang_of(pod)
        if name in self.to_be_moved or (gang and self._gangs.note_eviction(pod)):
            return
        holds = [hold for hold in self._doomed.get(name, ()) if _may_evict(hold, pod)]
        if not holds:
            self._report(f"{name} was evicted for no pod that has the right")
            return
        hold = max(holds, key=lambda each: each.ended_s or time.monotonic())
        hold.evicted.add(name)
        cards = self._gangs.cards_of(gang) if gang else {card_id for card_id, _ in self._room.held_by(name)}
        self._queues.counts["reclaimed"] += bool(hold.borrowers)
        frees_a_limit = not hold.borrowers and self._queues.has_a_limit(pod["metadata"]["namespace"])
        # The soak has no quotas, and no lack of CPU.
        if cards and not frees_a_limit and all(cards.isdisjoint(each.cards) for each in self._with_its_gang(hold)):
            self._report(f"{name} was evicted in vain: it was not in the way of {name_of(hold.pod)}")
        if hold.ended_s is None:
            return
        self._judge_outcome(hold)
        could_know = not self._disturbances.any_since(hold.ended_s, CLUSTER)
        if could_know and not gang and time.monotonic() - hold.ended_s > self.lag_s:
            self._report(f"{name} was evicted in vain: {name_of(hold.pod)} no longer waited")


def _may_evict(hold, victim):
    return (
        victim["metadata"]["namespace"] in hold.borrowers or hold.pod["spec"]["priority"] > victim["spec"]["priority"]
    )


def _start_of(text):
    return json.loads(text or "{}").get("gang", {}).get("id")


def _outcome(hold, pod):
    if node_of(pod):
        return "bound there" if node_of(pod) == hold.node else "bound elsewhere"
    return "given up" if is_waiting(pod) else "deleted"
