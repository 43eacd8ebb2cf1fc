"""A container's devices of several types, such as cards and NICs: how many of each, and how near to each other."""

import math

from msgspec import structs

from placement.fit.affinity import Companions, node_distance
from placement.fit.tightness import Tightness, best_tightness
from placement.state.node import NodeState
from protocol.policy import Policy
from protocol.requests import Assignment, Claim, Demand, Request
from protocol.topology import NUMA, Place, bits_of


def sized_request(demand: Demand, position: int, node: NodeState) -> Request:
    """The claim's request, with the count that it comes to on this node."""
    claim = demand.claims[position]
    if not claim.request.in_proportion:
        return claim.request
    leader = next(each.request for each in demand.claims if each.container == claim.container)
    families = [device.kind.family for device in node.inventory.devices]
    count = math.ceil(leader.count * families.count(claim.request.family) / (families.count(leader.family) or 1))
    return structs.replace(claim.request, count=max(min(count, families.count(claim.request.family)), 1))


def leaders_of(demand: Demand, chosen: Assignment, position: int, node: NodeState) -> list[Place]:
    """Where the devices are that the claim's container has been given before it."""
    container = demand.claims[position].container
    return [
        topology.place(grant.device_id)
        for claim, grants in zip(demand.claims[:position], chosen, strict=False)
        if claim.container == container and (topology := node.inventory.topologies.get(claim.request.family))
        for grant in grants
    ]


def companions_of(demand: Demand, position: int, node: NodeState) -> list[Companions]:
    claim, inventory = demand.claims[position], node.inventory
    companions = _of_other_plugins(claim, node)
    for later in range(position + 1, len(demand.claims)):
        container, _, request, _ = demand.claims[later]
        if container == claim.container and request.follows and (topology := inventory.topologies.get(request.family)):
            free = (
                topology.place(device.id)
                for device in inventory.devices
                if device.kind.family == request.family and device.healthy and device.id not in inventory.cordoned
                if node.used(device.id).slots < device.kind.capacity.slots
            )
            companions.append(Companions.at(sized_request(demand, later, node).count, free))
    return companions


def distance_of(demand: Demand, assignment: Assignment, node: NodeState, policy: Policy) -> int:
    total = 0
    for position, (claim, grants) in enumerate(zip(demand.claims, assignment, strict=True)):
        if (topology := node.inventory.topologies.get(claim.request.family)) is None:
            continue
        members = bits_of({topology.ids.index(grant.device_id) for grant in grants})
        if claim.request.follows:
            near = {place.get(NUMA) for place in leaders_of(demand, assignment, position, node)}
            is_far = bool(near) and any(topology.place(grant.device_id).get(NUMA) not in near for grant in grants)
            total += node_distance(Tightness(), policy, is_far_from_companions=is_far)
        else:
            is_far = any(each.missing(topology.shape, members).get(NUMA) for each in _of_other_plugins(claim, node))
            tightness = Tightness() if grants[0].cost.mask else best_tightness(topology.shape, len(grants), members)
            total += node_distance(tightness, policy, is_far_from_companions=is_far)
    return total


def _of_other_plugins(claim: Claim, node: NodeState) -> list[Companions]:
    return [
        Companions(count, {(NUMA, numa): free for numa, free in by_numa.items()})
        for resource, count in claim.associated
        if (by_numa := node.inventory.associated.get(resource))
    ]
