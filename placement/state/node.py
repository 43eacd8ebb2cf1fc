"""One node: what it has, and who holds what."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from placement.state.fullness import fullness
from protocol.booking import Booking
from protocol.codecs.partitions import Partition
from protocol.codecs.reports import Associated
from protocol.devices import MILLI_PER_CORE, NOTHING, Amount, Device
from protocol.refusals import Reason, Refusal
from protocol.requests import NO_HOST, Host
from protocol.topology import Topology


@dataclass(frozen=True)
class Inventory:
    """What a node's API object says about it."""

    devices: tuple[Device, ...] = ()
    allocatable: Mapping[str, int] = field(default_factory=dict)
    cordoned: frozenset[str] = frozenset()
    closed: Mapping[str, Refusal] = field(default_factory=dict)
    """Families that take no new pod here, and why."""
    topologies: Mapping[str, Topology] = field(default_factory=dict)
    """By family. Each has that family's devices, in their order."""
    foreign_mib: Mapping[str, int] = field(default_factory=dict)
    subtracts_foreign: bool = False
    instances: tuple[Partition, ...] = ()
    """The partitions that exist, whether or not a pod still holds them."""
    associated: Associated = field(default_factory=dict)
    topology_problem: str = ""
    host: Host = NO_HOST
    has_agent: bool = False
    """Whether its plugin is ours."""

    @cached_property
    def rows(self) -> Mapping[str, int]:
        return {device.id: row for row, device in enumerate(self.devices)}

    @cached_property
    def capacity(self) -> Amount:
        return reduce(Amount.plus, (device.kind.capacity for device in self.devices), NOTHING)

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
        self._problems: dict[str, str] = {}

    def booked(self, device_id: str) -> Amount:
        return self._booked.get(device_id, NOTHING)

    def used(self, device_id: str) -> Amount:
        """All that a new pod cannot have."""
        if not self.inventory.instances and not self.inventory.subtracts_foreign:
            return self._booked.get(device_id, NOTHING)
        if self.inventory.instances and (left_over := self._left_over(device_id)) != NOTHING:
            return self.booked(device_id).plus(left_over)
        if self.inventory.instances and (mask := self.inventory.taken.get(device_id)):
            return self.booked(device_id).plus(Amount(mask=mask))
        if self.inventory.subtracts_foreign and (foreign_mib := self.inventory.foreign_mib.get(device_id)):
            return self.booked(device_id).plus(Amount(memory_mib=foreign_mib))
        return self.booked(device_id)

    def fullness(self) -> float:
        slots = memory_mib = compute_milli = 0
        inventory = self.inventory
        is_plain = (
            not inventory.instances and not inventory.subtracts_foreign and self._booked.keys() <= inventory.rows.keys()
        )
        for used in self._booked.values() if is_plain else map(self.used, inventory.rows):
            slots, memory_mib, compute_milli = slots + used[0], memory_mib + used[1], compute_milli + used[2]
        return fullness((slots, memory_mib, compute_milli), inventory.capacity)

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
        for resource, count in booking.counts:
            self.counted[resource] += count
        if booking.problem:
            self._problems[uid] = booking.problem
        for device_id, load in booking.loads.items():
            self._booked[device_id] = self._booked.get(device_id, NOTHING).plus(load)

    def remove(self, uid: str) -> None:
        booking = self.bookings.pop(uid)
        for resource, count in booking.counts:
            self.counted[resource] -= count
        self._problems.pop(uid, None)
        for device_id in booking.loads:  # Summed anew, because a mask cannot be subtracted.
            if loads := [each.loads[device_id] for each in self.bookings.values() if device_id in each.loads]:
                self._booked[device_id] = reduce(Amount.plus, loads)
            else:
                del self._booked[device_id]

    def _left_over(self, device_id: str) -> Amount:
        """What instances without a place take, while no booking stands for them."""
        own = (
            e for e in self.inventory.instances if e.name and e.device_id == device_id and e.name not in self.bookings
        )
        return reduce(Amount.plus, (Amount(1, each.memory_mib, each.cores * MILLI_PER_CORE) for each in own), NOTHING)

    def without(self, uids: Collection[str]) -> "NodeState":
        """This node as it would be once those pods have gone."""
        theirs = {each.place for uid in uids if uid in self.bookings for each in self.bookings[uid].partitions}
        instances = tuple(
            each for each in self.inventory.instances if each.place not in theirs and each.name not in uids
        )
        rest = NodeState(self.name, replace(self.inventory, instances=instances))
        for uid, booking in self.bookings.items():
            if uid not in uids:
                rest.add(uid, booking)
        return rest
