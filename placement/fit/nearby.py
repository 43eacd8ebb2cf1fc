"""A container's devices of several types, such as cards and NICs: how many of each, and how near to each other.

The cards are chosen first, and are the *leaders*. The devices that follow them are their *companions*.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from placement.fit.sets import Option
from placement.state.node import NodeState
from protocol.devices import Device
from protocol.requests import Assignment, Claim, Demand, Request
from protocol.topology import LINK, NUMA, Place, Shape, Topology, distance, groups_of


class Companions(NamedTuple):
    """Devices of another type that a container also takes."""

    needed: int
    free: Mapping[tuple[str, str], int]
    """How many there are in each dimension and value."""

    @classmethod
    def at(cls, needed: int, places: Iterable[Place]) -> "Companions":
        free: Counter[tuple[str, str]] = Counter()
        for place in places:
            for dimension, value in place.items():
                if dimension != LINK:  # Link groups mean nothing to another family.
                    free[dimension, value] += 1
        return cls(needed, free)

    def missing(self, shape: Shape, members: int) -> dict[str, int]:
        """For each dimension, widest first: how many cannot be had in the groups that these devices are in."""
        missing = dict.fromkeys(reversed(shape.dimensions), self.needed)
        for group in groups_of(shape):
            if group.members & members:
                free_here = self.free.get((group.dimension, group.value), 0)
                missing[group.dimension] = max(missing[group.dimension] - free_here, 0)
        return missing


def sized_request(demand: Demand, position: int, node: NodeState) -> Request:
    """The claim's request, with the count that it comes to on this node."""
    claim = demand.claims[position]
    if not claim.request.in_proportion:
        return claim.request
    leader = next(other.request for other in demand.claims if other.container == claim.container)
    families = [device.kind.family for device in node.inventory.devices]
    companions_here = families.count(claim.request.family)
    leaders_here = families.count(leader.family) or 1
    count = math.ceil(leader.count * companions_here / leaders_here)
    count = min(count, companions_here)
    return structs.replace(claim.request, count=max(count, 1))


def leaders_of(demand: Demand, chosen: Assignment, position: int, node: NodeState) -> list[Place]:
    """Where the devices are that the claim's container has been given before it."""
    container = demand.claims[position].container
    places: list[Place] = []
    for claim, grants in zip(demand.claims[:position], chosen, strict=False):
        topology = node.inventory.topologies.get(claim.request.family)
        if claim.container == container and topology:
            places += [topology.place(grant.device_id) for grant in grants]
    return places


def companions_of(demand: Demand, position: int, node: NodeState) -> list[Companions]:
    """What the claim's container will take after it, from other plugins and from us."""
    claim = demand.claims[position]
    companions = companions_from_other_plugins(claim, node)
    for later_position in range(position + 1, len(demand.claims)):
        later = demand.claims[later_position]
        topology = node.inventory.topologies.get(later.request.family)
        if later.container == claim.container and later.request.follows and topology:
            needed = sized_request(demand, later_position, node).count
            devices = (device for device in node.inventory.devices if device.kind.family == later.request.family)
            places = [topology.place(device.id) for device in devices if _has_a_free_slot(node, device)]
            companions.append(Companions.at(needed, places))
    return companions


def companions_from_other_plugins(claim: Claim, node: NodeState) -> list[Companions]:
    companions = []
    for resource, needed in claim.associated:
        if free_by_numa := node.inventory.associated.get(resource):
            free = {(NUMA, numa): count for numa, count in free_by_numa.items()}
            companions.append(Companions(needed, free))
    return companions


def nearest_first(options: Sequence[Option], topology: Topology, leaders: Sequence[Place]) -> list[Option]:
    """Each next one is what brings the leaders nearest to one, so that every leader is served before any twice."""
    distances = []  # By option and leader.
    for option in options:
        place = topology.place(option.device.id)
        distances.append([distance(place, leader) for leader in leaders])
    farthest = max((max(row) for row in distances), default=0)
    gaps = [farthest] * len(leaders)  # From each leader to the nearest option so far.

    def gaps_with(index: int) -> list[int]:
        return list(map(min, gaps, distances[index]))

    ordered = []
    remaining = list(range(len(options)))
    while remaining:
        best = min(remaining, key=lambda index: (sum(gaps_with(index)), sum(distances[index])))
        remaining.remove(best)
        ordered.append(options[best])
        gaps = gaps_with(best)
    return ordered


def _has_a_free_slot(node: NodeState, device: Device) -> bool:
    is_open = device.healthy and device.id not in node.inventory.cordoned
    return is_open and node.used(device.id).slots < device.kind.capacity.slots
