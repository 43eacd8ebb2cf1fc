"""One node: what it has, and who holds what."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce

from protocol.booking import Booking
from protocol.devices import NOTHING, Amount, Device
from protocol.refusals import Reason, Refusal
from protocol.reports import Links


@dataclass(frozen=True)
class Inventory:
    """What a node's API object says about it."""

    devices: tuple[Device, ...] = ()
    allocatable: Mapping[str, int] = field(default_factory=dict)
    cordoned: frozenset[str] = frozenset()
    closed: Mapping[str, Refusal] = field(default_factory=dict)
    """Families that take no new pod here, and why."""
    links: Links = field(default_factory=dict)
    foreign_mib: Mapping[str, int] = field(default_factory=dict)
    subtracts_foreign: bool = False


class NodeState:
    """Bookings outlive the inventory: a card that vanishes and returns still has its pods."""

    def __init__(self, name: str, inventory: Inventory | None = None) -> None:
        self.name = name
        self.inventory = inventory or Inventory()
        self.bookings: dict[str, Booking] = {}
        self.counted: Counter[str] = Counter()
        self._booked: dict[str, Amount] = {}
        self._loads_by_device: dict[str, dict[str, Amount]] = {}
        self._problems: dict[str, str] = {}

    def booked(self, device_id: str) -> Amount:
        return self._booked.get(device_id, NOTHING)

    def used(self, device_id: str) -> Amount:
        """All that a new pod cannot have."""
        if self.inventory.subtracts_foreign and (foreign_mib := self.inventory.foreign_mib.get(device_id)):
            return self.booked(device_id).plus(Amount(memory_mib=foreign_mib))
        return self.booked(device_id)

    def closed_to(self, family: str) -> Refusal | None:
        if self._problems:
            return Refusal(Reason.NODE_UNREADABLE, detail=next(iter(self._problems.values())))
        return self.inventory.closed.get(family)

    def add(self, uid: str, booking: Booking) -> None:
        self.bookings[uid] = booking
        self.counted.update(dict(booking.counts))
        if booking.problem:
            self._problems[uid] = booking.problem
        for device_id, load in booking.loads.items():
            self._loads_by_device.setdefault(device_id, {})[uid] = load
            self._booked[device_id] = self.booked(device_id).plus(load)

    def remove(self, uid: str) -> None:
        booking = self.bookings.pop(uid)
        self.counted.subtract(dict(booking.counts))
        self._problems.pop(uid, None)
        for device_id in booking.loads:
            loads = self._loads_by_device[device_id]
            del loads[uid]
            if loads:  # Summed anew, because a mask cannot be subtracted.
                self._booked[device_id] = reduce(Amount.plus, loads.values())
            else:
                del self._loads_by_device[device_id], self._booked[device_id]

    def without(self, uids: Collection[str]) -> "NodeState":
        """This node as it would be once those pods have gone."""
        rest = NodeState(self.name, self.inventory)
        for uid, booking in self.bookings.items():
            if uid not in uids:
                rest.add(uid, booking)
        return rest
