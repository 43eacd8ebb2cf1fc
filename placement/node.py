"""One node: what it has, and who holds what."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from protocol.booking import Booking
from protocol.devices import NOTHING, Amount, Device
from protocol.partitions import Partition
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
    instances: tuple[Partition, ...] = ()
    """The partitions that exist, whether or not a pod still holds them."""

    @cached_property
    def taken(self) -> Mapping[str, int]:
        masks: dict[str, int] = {}
        for each in self.instances:
            masks[each.device_id] = masks.get(each.device_id, 0) | each.mask
        return masks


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
        if self.inventory.instances and (mask := self.inventory.taken.get(device_id)):
            return self.booked(device_id).plus(Amount(mask=mask))
        if self.inventory.subtracts_foreign and (foreign_mib := self.inventory.foreign_mib.get(device_id)):
            return self.booked(device_id).plus(Amount(memory_mib=foreign_mib))
        return self.booked(device_id)

    def partitions(self) -> list[tuple[Partition, str]]:
        """Each with the pod that holds it; or else as the node lists it, with none."""
        holders = {each.place: (each, "") for each in self.inventory.instances}
        holders |= {each.place: (each, held.pod) for held in self.bookings.values() for each in held.partitions}
        return list(holders.values())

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
        theirs = {each.place for uid in uids if uid in self.bookings for each in self.bookings[uid].partitions}
        instances = tuple(each for each in self.inventory.instances if each.place not in theirs)
        rest = NodeState(self.name, replace(self.inventory, instances=instances))
        for uid, booking in self.bookings.items():
            if uid not in uids:
                rest.add(uid, booking)
        return rest
