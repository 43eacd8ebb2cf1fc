"""A gang is bound whole or not at all, and is evicted whole. The soak's gangs have no spare members."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos.checker.disturbances import CLUSTER, cards_of, parts_of
from tests.chaos.checker.pods import gang_of, is_live, is_waiting, name_of, node_of, size_of


@dataclass
class _Gang:
    size: int = 0
    pods: dict = field(default_factory=dict)
    made: set = field(default_factory=set)
    ever_bound: set = field(default_factory=set)
    cards: set = field(default_factory=set)
    is_evicted: bool = False
    partial_since_s: float | None = None

    @property
    def live(self):
        return [pod for pod in self.pods.values() if is_live(pod)]

    @property
    def has_started(self):
        return len(self.ever_bound) >= self.size

    @property
    def is_partial(self):
        """One that has lost a member after its start may wait for the replacement as long as it takes."""
        is_broken = self.is_evicted or not self.has_started
        return is_broken and 0 < sum(bool(node_of(pod)) for pod in self.live) < self.size


class Gangs:
    def __init__(self, room, queues, disturbances, report):
        self._queues = queues
        self.patience_s = 35
        """With no fault. A bind may queue for its node for 28 s."""
        self.longest_s = 180
        """With faults. A start is undone after 120 s."""
        self.counts = Counter()
        self._room, self._disturbances, self._report = room, disturbances, report
        self._gangs = defaultdict(_Gang)

    def see_all(self, pods):
        for pod in filter(gang_of, pods):
            self._gangs[gang_of(pod)].made.add(name_of(pod))
        for pod in pods:
            self.see(pod)

    def see(self, pod):
        if not gang_of(pod):
            return
        name, gang = name_of(pod), self._gangs[gang_of(pod)]
        gang.size, gang.pods[name] = size_of(pod), pod
        gang.made.add(name)
        gang.cards |= {card_id for card_id, _ in self._room.held_by(name)}
        if node_of(pod) and name not in gang.ever_bound:
            gang.ever_bound.add(name)
            if len(gang.made) < gang.size:
                self._report(f"{name} was bound while its gang had {len(gang.made)} of {gang.size} pods")
            elif gang.has_started:
                self.counts["started whole" if len(gang.ever_bound) == gang.size else "replacements"] += 1

    def drop(self, pod):
        if gang := self._gangs.get(gang_of(pod)):
            gang.pods.pop(name_of(pod), None)
            if not gang.pods:
                del self._gangs[gang_of(pod)]

    def note_eviction(self, pod):
        """Whether it undoes a start that broke."""
        gang = self._gangs[gang_of(pod)]
        if not gang.is_evicted:
            self.counts["evicted" if gang.has_started else "undone or evicted as they started"] += 1
        gang.is_evicted = True
        return not gang.has_started

    def is_evicted(self, name):
        return name in self._gangs and self._gangs[name].is_evicted

    def has_lost_one(self, name):
        return name in self._gangs and len(self._gangs[name].live) < len(self._gangs[name].made)

    def cards_of(self, name):
        gang = self._gangs[name]
        return gang.cards | {card_id for each in gang.pods for card_id, _ in self._room.held_by(each)}

    def that_fit(self, node_names, *, since_s=float("inf")):
        """Those that wait with all their pods."""
        node_names = set(node_names) - self._queues.reserved_nodes
        for name, gang in self._gangs.items():
            waiting = list(filter(is_waiting, gang.pods.values()))
            is_quiet = not any(self._disturbances.any_since(since_s, *parts_of(pod)) for pod in waiting)
            is_all_there = waiting and len(gang.live) >= gang.size and not self._queues.hold_back(waiting)
            if is_all_there and is_quiet and self._room.copies(waiting[0], node_names) >= len(waiting):
                yield name

    def left_partial(self):
        return {f"gang {name} is partly bound" for name, gang in self._gangs.items() if gang.is_partial}

    def look(self):
        now_s = time.monotonic()
        for name, gang in self._gangs.items():
            gang.partial_since_s = (gang.partial_since_s or now_s) if gang.is_partial else None
            partial_s = now_s - (gang.partial_since_s or now_s)
            if partial_s > self.longest_s or (partial_s > self.patience_s and not self._is_excused(gang)):
                self._report(f"gang {name} was left partly bound")

    def _is_excused(self, gang):
        """Its plan may have had any node."""
        nodes = [part for name in self._room.used for part in (name, cards_of(name))]
        own = [part for pod in gang.pods.values() for part in parts_of(pod)]
        has_lost_one = len(gang.live) < len(gang.made) and not gang.is_evicted
        return has_lost_one or self._disturbances.any_since(gang.partial_since_s, CLUSTER, *nodes, *own)
