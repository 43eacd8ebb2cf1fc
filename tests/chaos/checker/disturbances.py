"""All that the checker is told by the soak: which parts of the cluster were under a fault, and when."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

from tests.chaos.checker.pods import name_of

CLUSTER = "the whole cluster"


@dataclass
class Disturbance:
    ends_s: float = math.inf

    def end(self, *, recovery_s=0):
        self.ends_s = time.monotonic() + recovery_s


class Disturbances:
    def __init__(self):
        self._by_part = defaultdict(list)

    def begin(self, parts):
        """A part is CLUSTER, `cards_of` a node, or the name of a node, a namespace or a pod."""
        disturbance = Disturbance()
        for part in parts:
            self._by_part[part].append(disturbance)
        return disturbance

    def forget(self):
        self._by_part.clear()

    def any_since(self, since_s, *parts):
        return any(each.ends_s >= since_s for part in parts for each in self._by_part.get(part, ()))


def cards_of(node_name):
    return f"the cards of {node_name}"


def parts_of(pod):
    return name_of(pod), pod["metadata"]["namespace"]
