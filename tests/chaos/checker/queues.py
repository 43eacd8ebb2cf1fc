"""No queue passes its limit, and only what was lent is taken back. Each namespace is a queue."""

import json
import math
import time
from collections import Counter

from tests.chaos.checker.disturbances import cards_of
from tests.chaos.checker.pods import asks, containers, name_of, node_of, profile_of

ROUNDING = 0.002  # Cards, for each pod.
SLICES_OF_A_CARD = 4
LAG_S = 10
DECISION_S = 4  # A nomination shows after it was decided, and a spoiled write 3 s later.


class Queues:
    def __init__(self, room, disturbances, report, *, card_mib):
        self.reserved_nodes = set()
        """By the scheduler's own word, which may be some seconds old."""
        self.counts = Counter()
        self._settings, self._since_s = {}, 0
        self._room, self._disturbances, self._report = room, disturbances, report
        self._sizes = {"count": 10, "devmem": card_mib, "devcore": 100}
        self._pods = {}
        self._borrowed_until_s = {}

    def define(self, settings):
        self._settings, self._since_s, self.reserved_nodes = settings, time.monotonic(), set()

    def see_state(self, config_map):
        if self._settings and name_of(config_map) == "queues-state":
            reservations = json.loads(config_map.get("data", {}).get("reservations", "[]"))
            self.reserved_nodes = {name for each in reservations for name in each["nodes"]}
            self.counts["writes with a reservation"] += bool(reservations)

    def judge(self, pod, growth, *, unseen_s):
        """Once the room has this version of a bound pod. A card that is under a fault may count for nothing."""
        namespace = pod["metadata"]["namespace"]
        self._pods[name_of(pod)] = namespace, node_of(pod)
        self._note_borrowing(namespace)
        limit, now_s = self._settings.get(namespace, {}).get("limit"), time.monotonic()
        if growth and limit and not unseen_s and now_s - self._since_s > LAG_S:
            charges = self._charges(namespace, not_under_a_fault_since_s=now_s - LAG_S)
            if sum(charges) > limit + ROUNDING * len(charges):
                self._report(f"queue {namespace} passed its limit with {name_of(pod)}")

    def drop(self, name):
        if name in self._pods:
            namespace, _ = self._pods.pop(name)
            self._note_borrowing(namespace)

    def has_a_limit(self, namespace):
        return "limit" in self._settings.get(namespace, {})

    def borrows(self, namespace):
        """A card that has shrunk makes its pods count for more, and one that fails makes guarantees less."""
        nodes = {node for own, node in self._pods.values() if own == namespace}
        if self._disturbances.any_since(time.monotonic() - LAG_S, *map(cards_of, nodes)):
            return True
        self._note_borrowing(namespace)
        return time.monotonic() - self._borrowed_until_s.get(namespace, -math.inf) < DECISION_S

    def _note_borrowing(self, namespace):
        if namespace in self._settings and sum(self._charges(namespace)) > self._settings[namespace]["guarantee"]:
            self._borrowed_until_s[namespace] = math.inf
        elif self._borrowed_until_s.get(namespace) == math.inf:
            self._borrowed_until_s[namespace] = time.monotonic()

    def hold_back(self, pods):
        """Whether these may be too much for their queue's limit."""
        namespace = pods[0]["metadata"]["namespace"]
        if not self.has_a_limit(namespace):
            return False
        asked = sum(self._most_charged(pod, container) for pod in pods for container in containers(pod))
        return sum(self._charges(namespace)) + asked > self._settings[namespace]["limit"] - 0.05

    def _most_charged(self, pod, container):
        count, mib, cores = asks(container)
        if profile := profile_of(pod):
            return count * int(profile[0]) / SLICES_OF_A_CARD
        return count * max(0.1, mib / self._sizes["devmem"] if mib else 1, cores / 100)

    def _charges(self, namespace, *, not_under_a_fault_since_s=float("inf")):
        charges = []
        for name, (own, node) in self._pods.items():
            if own == namespace and not self._disturbances.any_since(not_under_a_fault_since_s, cards_of(node)):
                by_card = Counter()
                for (card, measure), amount in self._room.held_by(name).items():
                    if isinstance(measure, int):
                        by_card[card] += 1 / SLICES_OF_A_CARD
                    elif measure in self._sizes:
                        by_card[card] = max(by_card[card], amount / self._sizes[measure])
                charges.append(by_card.total())
        return charges
