"""No pod waits for long beside room that it fits. A fault excuses only the pods and nodes that it touches."""

import time

from tests.chaos.checker.disturbances import CLUSTER, parts_of
from tests.chaos.checker.pods import gang_of, name_of


class Waits:
    def __init__(self, cards, room, evictions, gangs, queues, disturbances, report):
        self.patience_s = 25
        """Room may be held for another pod's turn for 12 s, and kube-scheduler backs off for 4 s after each failure."""
        self.longest = 0, "none"
        """In seconds, and whose."""
        self._cards, self._room, self._evictions = cards, room, evictions
        self._gangs, self._queues = gangs, queues
        self._disturbances, self._report = disturbances, report
        self._fits_since_s = {}

    def look(self, waiting):
        now_s, before = time.monotonic(), self._fits_since_s
        self._fits_since_s = {chance: before.get(chance, now_s) for chance in self._chances(waiting, now_s)}
        for (name, node_name), since_s in self._fits_since_s.items():
            self.longest = max(self.longest, (round(now_s - since_s), f"{name} on {node_name}"))
            if now_s - since_s > self.patience_s:
                self._report(f"{name} waited although it fitted on {node_name}")

    def _chances(self, waiting, now_s):
        if self._disturbances.any_since(now_s, CLUSTER):
            return
        quiet_nodes = {name for name in self._cards.now if not self._disturbances.any_since(now_s, name)}
        quiet_nodes -= self._queues.reserved_nodes
        for name in self._gangs.that_fit(quiet_nodes - self._evictions.held_nodes(but_for=None), since_s=now_s):
            yield f"gang {name}", "the nodes"
        for pod in waiting:
            is_free_to_go = not gang_of(pod) and not self._queues.hold_back([pod])
            if is_free_to_go and not self._disturbances.any_since(now_s, *parts_of(pod)):
                for node_name in quiet_nodes - self._evictions.held_nodes(but_for=name_of(pod)):
                    if self._room.fits(pod, node_name):
                        yield name_of(pod), node_name
