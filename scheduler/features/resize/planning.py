"""Whether a running share may change its size, and what must be booked for that."""

from typing import NamedTuple

from placement.ledger.ledger import Ledger
from placement.state.quota import over_quota
from protocol.booking import Booking, holder_loads, read_holders, usage_of_loads
from protocol.codecs.resize import Target, Wish, encode_holders, read_status, resized
from protocol.devices import MILLI_PER_CORE, Amount
from protocol.errors import InputError, quoted
from protocol.family import Families, Names
from protocol.objects import Pod, Role
from protocol.refusals import Reason, Refusal


class Resize(NamedTuple):
    names: Names
    target: Target
    assignment: str
    """The larger of the old and the new, which stays booked until the node confirms."""
    growth: Booking


def plan_resize(ledger: Ledger, pod: Pod, wish: Wish, families: Families) -> Resize:
    """Raises InputError, with why not."""
    node = ledger.nodes.get(pod.spec.node_name)
    if not node or not pod.started or not (booking := node.bookings.get(pod.metadata.uid)):
        raise InputError("only a running pod with a share of a card can be resized")
    held = [(family, read_holders(pod, family.names)) for family in families.values()]
    running = [
        (f, all_, h) for f, all_ in held for h in all_ if h.role is not Role.INIT and h.grants[0].cost.memory_mib
    ]
    matching = [each for each in running if each[2].container and wish.container in ("", each[2].container)]
    if len(matching) != 1:
        known = ", ".join(each[2].container for each in running) or "none"
        asked = f"container {quoted(wish.container)} has no share" if wish.container else "name one container"
        raise InputError(f"{asked}; those with a share are: {known}")
    family, holders, holder = matching[0]

    inventory, now = node.inventory, holder.grants[0].cost
    if refusal := node.closed_to(family.names.family):
        raise InputError(str(refusal))
    if any(grant.device_id not in inventory.rows for grant in holder.grants):
        raise InputError("the node no longer lists its card")
    devices = {grant.device_id: inventory.devices[inventory.rows[grant.device_id]] for grant in holder.grants}
    if why_not := max(family.why_not_resizable(device.kind) for device in devices.values()):
        raise InputError(why_not)
    if not inventory.has_agent:
        raise InputError("its node runs another device plugin, which cannot change a limit")
    if (status := read_status(pod)) and status.pending:
        if status.pending.container != holder.container:
            raise InputError(f"container {status.pending.container} is still being resized")
        now = status.pending.cost

    target = Target(
        holder.container, wish.memory_mib or now.memory_mib, now.cores if wish.cores is None else wish.cores
    )
    larger = resized(holders, target, at_least_as_now=True)
    growth: dict[str, Amount] = {}
    for device_id, load in holder_loads(larger).items():
        if device := devices.get(device_id):
            before, used, capacity = booking.loads[device_id], node.used(device_id), device.kind.capacity
            more = growth[device_id] = Amount(0, max(load[1] - before[1], 0), max(load[2] - before[2], 0))
            if more.memory_mib > (free := max(capacity.memory_mib - used.memory_mib, 0)):
                raise InputError(
                    f"{Reason.CARD_MEMORY.label}: needs {more.memory_mib} MiB more, {device_id} has {free} free"
                )
            if more.compute_milli > (free := max(capacity.compute_milli - used.compute_milli, 0)):
                cores = f"{more.cores} cores more, {device_id} has {free // MILLI_PER_CORE}"
                raise InputError(f"{Reason.CARD_CORES.label}: needs {cores} free")
            if more.compute_milli and load.compute_milli == capacity.compute_milli and used.slots > before.slots:
                raise InputError(str(Refusal(Reason.CARD_NOT_IDLE)))
    usage = usage_of_loads(growth, family.names)
    if refusal := over_quota(ledger.quotas.allowances(booking.account), usage):
        raise InputError(str(refusal))
    extra = Booking(node.name, pod.full_name, growth, (), booking.account, usage)
    return Resize(family.names, target, encode_holders(pod, larger, family=family.names.family), extra)
