"""One node: what it has, and who holds what."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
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
    has_other_plugin: bool = False
    """Whether any of its devices are served by a plugin that is not."""

    @cached_property
    def rows(self) -> Mapping[str, int]:
        return {device.id: row for row, device in enumerate(self.devices)}

    @cached_property
    def capacity(self) -> Amount:
        return reduce(Amount.plus, (device.kind.capacity for device in self.devices), NOTHING)

    @cached_property
    def taken(self) -> Mapping[str, int]:
        """By device, the mask of the partitions that exist."""
        masks: dict[str, int] = {}
        for instance in self.instances:
            masks[instance.device_id] = masks.get(instance.device_id, 0) | instance.mask
        return masks

    def device(self, device_id: str) -> Device | None:
        row = self.rows.get(device_id)
        return None if row is None else self.devices[row]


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
        booked, inventory = self._booked.get(device_id, NOTHING), self.inventory
        if inventory.instances:
            left_over = self._left_over(device_id)
            if left_over != NOTHING:
                return booked.plus(left_over)
            if mask := inventory.taken.get(device_id):
                return booked.plus(Amount(mask=mask))
        if inventory.subtracts_foreign:
            return booked.plus(Amount(memory_mib=inventory.foreign_mib.get(device_id, 0)))
        return booked

    def fullness(self) -> float:
        slots = memory_mib = compute_milli = 0
        for used in self._used_of_each_device():
            slots += used.slots
            memory_mib += used.memory_mib
            compute_milli += used.compute_milli
        return fullness(Amount(slots, memory_mib, compute_milli), self.inventory.capacity)

    def partitions(self) -> list[tuple[Partition, str]]:
        """Each with the pod that holds it; or else as the node lists it, with none."""
        by_place = {instance.place: (instance, "") for instance in self.inventory.instances}
        for booking in self.bookings.values():
            for partition in booking.partitions:
                by_place[partition.place] = partition, booking.pod
        return list(by_place.values())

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
        for device_id in booking.loads:
            # Summed anew, because a mask cannot be subtracted.
            loads = [other.loads[device_id] for other in self.bookings.values() if device_id in other.loads]
            if loads:
                self._booked[device_id] = reduce(Amount.plus, loads)
            else:
                del self._booked[device_id]

    def without(self, uids: Collection[str]) -> "NodeState":
        """A copy of this node, as it would be once those pods and their partitions have gone."""
        rest = NodeState(self.name, self._inventory_without(uids))
        if any(uid in self.bookings for uid in uids):
            for uid, booking in self.bookings.items():
                if uid not in uids:
                    rest.add(uid, booking)
        else:  # The quick way, for a draft that only adds.
            rest.bookings, rest.counted = self.bookings.copy(), self.counted.copy()
            rest._booked, rest._problems = self._booked.copy(), self._problems.copy()
        return rest

    def _inventory_without(self, uids: Collection[str]) -> Inventory:
        if not self.inventory.instances:
            return self.inventory
        leaving = (self.bookings[uid] for uid in uids if uid in self.bookings)
        their_places = {partition.place for booking in leaving for partition in booking.partitions}
        staying = [
            instance
            for instance in self.inventory.instances
            if instance.place not in their_places and instance.name not in uids
        ]
        return replace(self.inventory, instances=tuple(staying))

    def _used_of_each_device(self) -> Iterable[Amount]:
        inventory = self.inventory
        has_only_bookings = not inventory.instances and not inventory.subtracts_foreign
        if has_only_bookings and self._booked.keys() <= inventory.rows.keys():
            return self._booked.values()  # The quick way, which skips idle devices.
        return map(self.used, inventory.rows)

    def _left_over(self, device_id: str) -> Amount:
        """What instances without a place take, while no booking stands for them. Those bear their pod's UID."""
        total = NOTHING
        for instance in self.inventory.instances:
            if instance.name and instance.device_id == device_id and instance.name not in self.bookings:
                total = total.plus(Amount(1, instance.memory_mib, instance.cores * MILLI_PER_CORE))
        return total
