"""Whether devices that were chosen earlier can still be had. Cards fail, and pods that we did not place appear."""

from placement.state.node import NodeState
from protocol.booking import Booking
from protocol.devices import MILLI_PER_CORE, Amount, Device
from protocol.refusals import Reason, Refusal


def why_unsound(node: NodeState, booking: Booking) -> Refusal | None:
    """Whether its devices take new work at all."""
    for device_id in booking.loads:
        device = node.inventory.device(device_id)
        if device is None:
            return Refusal(Reason.CARD_ID, detail=f"the node no longer lists {device_id}")
        if device.fault:
            return Refusal(Reason.CARD_UNHEALTHY, detail=device.fault)
        if device_id in node.inventory.cordoned:
            return Refusal(Reason.CARD_CORDONED)
        if refusal := node.closed_to(device.kind.family):
            return refusal
    return None


def why_no_room(node: NodeState, booking: Booking, *, waits_for_leftovers: bool = False) -> Refusal | None:
    """For a booking of devices that the node lists, and that is not on it yet.

    With `waits_for_leftovers`, partitions that no pod holds count as gone, since the node is about to destroy them.
    """
    for device_id, load in booking.loads.items():
        device = node.inventory.devices[node.inventory.rows[device_id]]
        is_being_cleared = waits_for_leftovers and bool(node.inventory.instances)
        used = node.booked(device_id) if is_being_cleared else node.used(device_id)
        if refusal := _shortfall(device, used, load):
            return refusal
    for resource, needed in booking.counts:
        free = node.inventory.allocatable.get(resource, 0) - node.counted[resource]
        if needed > free:
            return Refusal(Reason.NODE_RESOURCE, needed, max(free, 0), f"the resource is {resource}")
    return None


def _shortfall(device: Device, used: Amount, load: Amount) -> Refusal | None:
    """A refusal's detail is the device's id."""
    if load.mask & used.mask:
        return Refusal(Reason.CARD_PLACEMENT, detail=device.id)
    if load.slots and used.slots and bool(load.mask) != bool(used.mask):
        return Refusal(Reason.CARD_NOT_IDLE, detail=device.id)  # Partitions and shares do not mix.
    if load.mask:
        return None
    capacity = device.kind.capacity
    free_slots = max(capacity.slots - used.slots, 0)
    free_mib = max(capacity.memory_mib - used.memory_mib, 0)
    free_milli = max(capacity.compute_milli - used.compute_milli, 0)
    if load.slots > free_slots:
        return Refusal(Reason.CARD_SLOTS, load.slots, free_slots, device.id)
    if load.memory_mib > free_mib:
        return Refusal(Reason.CARD_MEMORY, load.memory_mib, free_mib, device.id)
    if load.compute_milli > free_milli:
        return Refusal(Reason.CARD_CORES, load.cores, free_milli // MILLI_PER_CORE, device.id)
    return None
