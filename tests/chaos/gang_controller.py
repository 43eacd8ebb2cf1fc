"""The soak's gangs. It has no controller manager, so this makes their members, and replaces lost ones."""

import random
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass

from lab.errors import LabError
from tests.builders import member
from tests.chaos.checker.pods import gang_of, is_live, name_of
from tests.chaos.site import MAIN, SIDE

GANG_RATE = 0.05
LOOK_S = 0.5


@dataclass
class _Gang:
    name: str
    size: int
    namespace: str
    fields: dict
    made: int = 0

    def next_member(self):
        raw = member(self.name, self.made, self.size, **self.fields)
        raw["metadata"]["namespace"] = self.namespace
        self.made += 1
        return raw


class GangController:
    def __init__(self, api, checker, *, seed, urgent_rate):
        self.is_on = True
        self._api, self._checker, self._urgent_rate = api, checker, urgent_rate
        self._shapes, self._choices = (random.Random(f"{seed}/gang {use}") for use in ("shapes", "choices"))
        self._gangs, self._to_come = {}, deque()
        self._count = 0
        self._short = set()
        self._looked_s = 0

    def next_member(self):
        """None if a single pod comes next. Members come between other pods."""
        shapes = self._shapes
        if self.is_on and shapes.random() < GANG_RATE:
            self._add_gang()
        while self._to_come and shapes.random() < 0.7:
            if (gang := self._to_come.popleft()).name in self._gangs:
                return gang.next_member()
        return None

    def maybe_end(self, pod):
        """Mostly its whole gang ends. Else it is to be lost alone. Raises LabError."""
        gang = self._gangs.get(gang_of(pod))
        if gang and self._choices.random() < 0.2:
            return False
        self._gangs.pop(gang_of(pod), None)
        query = f"labelSelector=slicewise.io/gang={gang_of(pod)}&gracePeriodSeconds={self._choices.choice([0, 30])}"
        self._api.delete(f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods?{query}")
        return True

    def replace_lost_members(self):
        """Not those of a gang that is evicted: the checker waits to see all of that go."""
        if time.monotonic() - self._looked_s < LOOK_S:
            return
        self._looked_s = time.monotonic()
        live = Counter(gang_of(pod) for pod in self._checker.pods() if is_live(pod))
        was_short, self._short = self._short, set()
        for name, gang in list(self._gangs.items()):
            if gang.made < gang.size or live[name] >= gang.size:
                continue
            if self._checker.gangs.is_evicted(name):
                del self._gangs[name]
            elif name not in was_short:  # The checker may not have seen the last member yet.
                self._short.add(name)
            elif live[name] and self._is_short(gang):
                with suppress(LabError):
                    self._api.post(f"/api/v1/namespaces/{gang.namespace}/pods", gang.next_member())
            elif not live[name] and self._count - int(name[1:]) > 50:
                del self._gangs[name]

    def forget_all(self, only_in=None):
        self._gangs = {name: gang for name, gang in self._gangs.items() if only_in not in (None, gang.namespace)}

    def _is_short(self, gang):
        with suppress(LabError):
            path = f"/api/v1/namespaces/{gang.namespace}/pods?labelSelector=slicewise.io/gang={gang.name}"
            return 0 < len({name_of(pod) for pod in self._api.get(path)["items"] if is_live(pod)}) < gang.size
        return False

    def _add_gang(self):
        shapes, name = self._shapes, f"g{self._count}"
        self._count += 1
        asks = {"gpu": 1, "mem": shapes.randrange(2000, 20000), "cores": shapes.choice([10, 30, 60])}
        fields = {"asks": asks, "annotations": {"nvidia.com/vgpu-mode": "hami-core"}}
        if shapes.random() < self._urgent_rate:
            fields["priorityClassName"] = "urgent"
        gang = self._gangs[name] = _Gang(name, shapes.choice([2, 2, 3, 4, 6]), shapes.choice([MAIN, SIDE]), fields)
        self._to_come.extend([gang] * gang.size)
