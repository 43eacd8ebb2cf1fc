"""Why a node does not serve one container."""

from collections.abc import Sequence

from placement.fit.sets import Option, groups, positions_in
from placement.fit.shortfalls import with_notes
from placement.fit.tightness import best_tightness, level_of
from placement.state.node import NodeState
from protocol.family import Family
from protocol.refusals import Reason, Refusal
from protocol.requests import Demand, Request
from protocol.topology import Topology, bits_of, groups_of


def refuse(
    demand: Demand,
    family: Family,
    position: int,
    request: Request,
    node: NodeState,
    options: list[Option],
    nearest_miss: Refusal | None,
    *,
    veto: Refusal | None = None,
) -> Refusal:
    """For the claim at `position`, which has no set to try. `veto` is why its family has ruled all of them out."""
    cards = [device for device in node.inventory.devices if device.kind.family == request.family]
    if not cards:
        refusal = Refusal(Reason.NODE_UNREGISTERED)
        return with_notes(refusal, family.advice(request, refusal))

    refusal = veto or _cause(request, node, len(cards), options, nearest_miss)
    asker = "request" if request.rule else "container"
    whose = f"for {asker} {demand.claims[position].container}" if len(demand.claims) > 1 else ""
    return with_notes(refusal, whose, family.advice(request, refusal))


def refuse_counts(demand: Demand, node: NodeState) -> Refusal | None:
    """Whether the kubelet would find too little of a resource that it counts."""
    for resource, needed in demand.counts:
        free = node.inventory.allocatable.get(resource, 0) - node.counted[resource]
        if free < needed:
            return Refusal(Reason.NODE_RESOURCE, needed, max(free, 0), f"the resource is {resource}")
    return None


def refuse_affinity(options: Sequence[Option], count: int, topology: Topology | None, why_none: str) -> Refusal:
    """For options that are enough in number, but do not lie as they must."""
    least_rings = options[0].offer.least_rings
    if topology is None:
        return Refusal(Reason.RINGS, least_rings, 0) if least_rings else Refusal(Reason.NO_TOPOLOGY, detail=why_none)

    free = bits_of(positions_in(topology, options))
    rings = best_tightness(topology.shape, count, free).rings
    if rings < least_rings:
        return Refusal(Reason.RINGS, least_rings, rings)

    level = level_of(topology.shape, count)
    if level is None:
        return Refusal(Reason.NO_TOPOLOGY, detail=why_none)

    free_by_group = {
        group.value: (group.members & free).bit_count()
        for group in groups_of(topology.shape)
        if group.dimension == level.dimension
    }
    largest = max(free_by_group, key=lambda value: free_by_group[value])
    span = "one" if level.groups == 1 else level.groups
    detail = f"they must lie in {span} of the {level.dimension} groups, and that group is {largest}"
    return Refusal(Reason.AFFINITY, count, free_by_group[largest], detail)


def _cause(
    request: Request, node: NodeState, card_count: int, options: list[Option], nearest_miss: Refusal | None
) -> Refusal:
    if options and options[0].offer.cost.mask and not options[0].offer.profile:
        needed = options[0].offer.cost.cores
        return Refusal(Reason.CARD_CORES, needed, needed - 1, "the others stay with the pod's init containers")
    if any(option.offer.cost.mask for option in options):
        return _refuse_partitions(node, request)
    if card_count < request.count and not _may_take_partitions(node, request):
        return Refusal(Reason.NODE_TOO_FEW_CARDS, request.count, card_count)
    if nearest_miss and not options:
        return nearest_miss

    fitting = len({option.device.id for option in options})
    if fitting < request.count:
        return Refusal(Reason.TOO_FEW_FIT, request.count, fitting, others=nearest_miss)

    # Enough cards fit, each by itself. So they do not go together.
    largest_group = max(groups(options, request), key=len)
    if len(largest_group) >= request.count:
        topology = node.inventory.topologies.get(request.family)
        return refuse_affinity(largest_group, request.count, topology, node.inventory.topology_problem)
    if request.same_numa:
        return Refusal(Reason.NUMA, request.count, len(largest_group))
    return Refusal(Reason.TOO_FEW_FIT, request.count, len(largest_group), "they must all be in one mode")


def _may_take_partitions(node: NodeState, request: Request) -> bool:
    """If so, one card can count for several."""
    return bool(request.profiles) or any(device.kind.profiles for device in node.inventory.devices)


def _refuse_partitions(node: NodeState, request: Request) -> Refusal:
    known = dict.fromkeys(profile.name for device in node.inventory.devices for profile in device.kind.profiles)
    for name in request.profiles:
        if name not in known:
            return Refusal(Reason.CARD_PROFILE, detail=f"it asks for {name}, and they have {', '.join(known)}")
    return Refusal(Reason.CARD_PLACEMENT, detail="there are some, but not for all of the pod's slices")
