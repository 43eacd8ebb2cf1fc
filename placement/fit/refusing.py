"""Why a device, or a node, does not serve one container."""

from placement.fit.affinity import refuse_affinity
from placement.fit.sets import Option, groups
from placement.state.node import NodeState
from protocol.devices import MILLI_PER_CORE, Amount, Device, Offer
from protocol.family import Family
from protocol.refusals import Reason, Refusal
from protocol.requests import Demand, Request


def fits_share(capacity: Amount, used: Amount, offer: Offer) -> bool:
    """Whether there is no `shortfall`, without working out which."""
    cost = offer.cost
    has_room = (
        used[1] + cost[1] <= capacity[1] and used[2] + cost[2] <= capacity[2] and used[0] + cost[0] <= capacity[0]
    )
    return has_room and not (offer.needs_idle and used[0]) and not 0 < capacity[2] == used[2]


def shortfall(capacity: Amount, used: Amount, offer: Offer) -> Refusal | None:
    cost = offer.cost
    if cost.mask:
        return Refusal(Reason.CARD_PLACEMENT, detail=f"it needs {offer.profile}") if cost.mask & used.mask else None
    if (free := capacity.slots - used.slots) < cost.slots:
        return Refusal(Reason.CARD_SLOTS, cost.slots, max(free, 0))
    if (free := capacity.memory_mib - used.memory_mib) < cost.memory_mib:
        return Refusal(Reason.CARD_MEMORY, cost.memory_mib, max(free, 0))
    if (free := capacity.compute_milli - used.compute_milli) < cost.compute_milli:
        return Refusal(Reason.CARD_CORES, cost.cores, max(free, 0) // MILLI_PER_CORE)
    if offer.needs_idle and used.slots:
        return Refusal(Reason.CARD_NOT_IDLE)
    if capacity.compute_milli and not free:
        return Refusal(Reason.CARD_COMPUTE_TAKEN)  # This is what keeps others off a card that one pod has to itself.
    return None


def naming_withheld(miss: Refusal, device: Device) -> Refusal:
    """Whoever asks for the size on the card's data sheet could not tell why it is too much."""
    offered_mib = device.kind.capacity.memory_mib
    if miss.reason is Reason.CARD_MEMORY and offered_mib < miss.needed <= offered_mib + device.withheld_mib:
        cause = f"{device.withheld_mib} MiB of the card are kept for its driver and the margin"
        return miss._replace(detail=f"{cause}, so ask for at most {offered_mib} MiB, or for a percentage")
    return miss


def refuse(
    demand: Demand,
    family: Family,
    position: int,
    request: Request,
    node: NodeState,
    options: list[Option],
    nearest_miss: Refusal | None,
) -> Refusal:
    cards = sum(device.kind.family == request.family for device in node.inventory.devices)
    fitting = len({option.device.id for option in options})
    if not cards:
        refusal = Refusal(Reason.NODE_UNREGISTERED)
        return refusal._replace(detail=family.advice(request, refusal))
    if any(option.offer.cost.mask for option in options):
        refusal = _refuse_partitions(node, request)
    elif cards < request.count and not request.profiles and not any(d.kind.profiles for d in node.inventory.devices):
        refusal = Refusal(Reason.NODE_TOO_FEW_CARDS, request.count, cards)
    elif nearest_miss and not fitting:
        refusal = nearest_miss
    elif fitting < request.count:
        refusal = Refusal(Reason.TOO_FEW_FIT, request.count, fitting, others=nearest_miss)
    elif len(largest := max(groups(options, request), key=len)) >= request.count:
        topology = node.inventory.topologies.get(request.family)
        refusal = refuse_affinity(largest, request.count, topology, node.inventory.topology_problem)
    elif request.same_numa:
        refusal = Refusal(Reason.NUMA, request.count, len(largest))
    else:
        refusal = Refusal(Reason.TOO_FEW_FIT, request.count, len(largest), "they must all be in one mode")
    whose = f"for container {demand.claims[position].container}" if len(demand.claims) > 1 else ""
    notes = (refusal.detail, whose, family.advice(request, refusal))
    return refusal._replace(detail="; ".join(filter(None, notes)))


def _refuse_partitions(node: NodeState, request: Request) -> Refusal:
    known = dict.fromkeys(profile.name for device in node.inventory.devices for profile in device.kind.profiles)
    if unknown := next((name for name in request.profiles if name not in known), None):
        return Refusal(Reason.CARD_PROFILE, detail=f"it asks for {unknown}, and they have {', '.join(known)}")
    return Refusal(Reason.CARD_PLACEMENT, detail="there are some, but not for all of the pod's slices")
