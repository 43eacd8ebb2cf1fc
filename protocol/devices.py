"""What a node has, and what a container can be given of it."""

from dataclasses import dataclass
from typing import NamedTuple

MILLI_PER_CORE = 10  # Users and annotations count compute in percent of a card, and call that "cores".


class Amount(NamedTuple):
    """A capacity, a cost or a sum of costs on one device."""

    slots: int = 0
    memory_mib: int = 0
    compute_milli: int = 0
    mask: int = 0
    """One bit per hardware partition taken. Software shares take none."""

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] | other[3])

    def peak(self, other: "Amount") -> "Amount":
        return Amount(max(self[0], other[0]), max(self[1], other[1]), max(self[2], other[2]), self[3] | other[3])

    def within(self, capacity: "Amount") -> bool:
        return self[0] <= capacity[0] and self[1] <= capacity[1] and self[2] <= capacity[2]

    @property
    def cores(self) -> int:
        return self.compute_milli // MILLI_PER_CORE


NOTHING = Amount()


class Kind(NamedTuple):
    """All that decides what a device can offer. Devices of one kind are interchangeable when idle."""

    family: str
    model: str
    mode: str
    capacity: Amount
    parts: int = 0
    """How many equal parts of it the family's fraction resource offers; 0 if none."""


@dataclass(frozen=True, slots=True)
class Device:
    id: str
    kind: Kind
    index: int = 0
    numa: int = 0
    fault: str = ""
    """Why the device takes no new work; empty when it is healthy."""

    @property
    def healthy(self) -> bool:
        return not self.fault


class Offer(NamedTuple):
    """One way for a kind of device to serve a request."""

    cost: Amount
    needs_idle: bool = False
    profile: str = ""


class Grant(NamedTuple):
    """What one container holds of one device."""

    device_id: str
    cost: Amount
    profile: str = ""
