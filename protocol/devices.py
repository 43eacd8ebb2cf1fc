"""What a node has, and what a container can be given of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

MILLI_PER_CORE = 10  # Users and annotations count compute in percent of a card, and call that "cores".

FOREIGN_MODE = "foreign"

MAX_PLACES = 16
_EXCLUSIVE = 1 << MAX_PLACES
_ALL_PLACES = _EXCLUSIVE - 1


def mask_of(start: int, size: int, *, exclusive: bool = False) -> int:
    """A bit for each place that a partition takes, and one for what only one of a device's partitions can have."""
    places = ((1 << size) - 1) << start
    mask = places & _ALL_PLACES
    return mask | _EXCLUSIVE if exclusive else mask


def place_of(mask: int) -> tuple[int, int, bool]:
    """The start and size of one partition, and whether it is exclusive."""
    lowest_bit = mask & -mask
    start = lowest_bit.bit_length() - 1
    size = (mask & _ALL_PLACES).bit_count()
    return start, size, mask >= _EXCLUSIVE


class Amount(NamedTuple):
    """A capacity, a cost or a sum of costs on one device."""

    slots: int = 0
    memory_mib: int = 0
    compute_milli: int = 0
    mask: int = 0
    """One bit per hardware partition taken. Software shares take none."""

    def plus(self, other: "Amount") -> "Amount":
        return Amount(
            self.slots + other.slots,
            self.memory_mib + other.memory_mib,
            self.compute_milli + other.compute_milli,
            self.mask | other.mask,
        )

    def peak(self, other: "Amount") -> "Amount":
        return Amount(
            max(self.slots, other.slots),
            max(self.memory_mib, other.memory_mib),
            max(self.compute_milli, other.compute_milli),
            self.mask | other.mask,
        )

    def within(self, capacity: "Amount") -> bool:
        """Partitions fit if they do not overlap. Their cores are rounded up, and may add up to more than all."""
        if self.mask:
            return True
        return (
            self.slots <= capacity.slots
            and self.memory_mib <= capacity.memory_mib
            and self.compute_milli <= capacity.compute_milli
        )

    @property
    def cores(self) -> int:
        return self.compute_milli // MILLI_PER_CORE


NOTHING = Amount()


class Profile(NamedTuple):
    """A size of hardware partition."""

    name: str
    memory_mib: int
    cores: int
    slice_count: int
    placements: tuple[tuple[int, int], ...]
    """Each is a start and a size."""
    exclusive: bool = False

    @property
    def masks(self) -> list[int]:
        return [mask_of(start, size, exclusive=self.exclusive) for start, size in self.placements]


class Kind(NamedTuple):
    """All that decides what a device can offer. Devices of one kind are interchangeable when idle."""

    family: str
    model: str
    mode: str
    capacity: Amount
    parts: int = 0
    """How many equal parts of it the family's fraction resource offers; 0 if none."""
    profiles: tuple[Profile, ...] = ()
    resources: tuple[str, ...] = ()
    """Under which the kubelet knows it, where that depends on the device."""

    @property
    def is_foreign(self) -> bool:
        """A plugin that reads no assignment gives it out, whole. Its id is made up, and its size may be unknown."""
        return self.mode == FOREIGN_MODE


@dataclass(frozen=True, slots=True)
class Device:
    id: str
    kind: Kind
    index: int = 0
    numa: int = 0
    fault: str = ""
    """Why the device takes no new work; empty when it is healthy."""
    withheld_mib: int = 0
    """Memory that it has beyond its capacity: what its driver keeps, and the operator's margin."""
    custom_info: Mapping[str, object] = field(default_factory=dict, hash=False)
    """What its plugin says besides, for the family's own hooks."""
    is_broken: bool = False
    """Whether the fault is the hardware's, so that its pods cannot go on. Others are of the node's set-up."""

    @property
    def healthy(self) -> bool:
        return not self.fault

    def can_hold(self, load: Amount) -> bool:
        """For pods that are already bound, which may have been booked before any memory was withheld."""
        return load.within(self.kind.capacity.plus(Amount(memory_mib=self.withheld_mib)))


class Offer(NamedTuple):
    """One way for a kind of device to serve a request."""

    cost: Amount
    needs_idle: bool = False
    profile: str = ""
    least_rings: int = 0
    """How many rings the container's devices must form."""
    once_per_pod: bool = False


class Grant(NamedTuple):
    """What one container holds of one device."""

    device_id: str
    cost: Amount
    profile: str = ""
