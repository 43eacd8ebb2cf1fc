"""How far apart a pod's devices lie on a node, as one number by which nodes are compared. Lower is better."""

from placement.fit.nearby import companions_from_other_plugins, leaders_of
from placement.fit.sets import DeviceSet
from placement.fit.tightness import Tightness, best_tightness
from placement.state.node import NodeState
from protocol.policy import CardRule, Policy
from protocol.requests import Assignment, Claim, Demand
from protocol.topology import NUMA, Place, Topology, bits_of

# Each outweighs those after it, and the last outweighs any link strength.
_PER_LOST_RING = 2**42
_PER_LOOSENESS = 2**33
_FAR_FROM_COMPANIONS = 2**32


def node_distance(tightness: Tightness, policy: Policy, *, is_far_from_companions: bool = False) -> int:
    distance = tightness.rings_lost * _PER_LOST_RING + tightness.looseness * _PER_LOOSENESS
    if is_far_from_companions:
        distance += _FAR_FROM_COMPANIONS
    if CardRule.TOPOLOGY in policy.card:  # Only on request: it would draw every pod to the best hardware.
        distance -= tightness.strength
    return distance


def distance_of(demand: Demand, assignment: Assignment, node: NodeState, policy: Policy) -> int:
    total = 0
    for position, (claim, grants) in enumerate(zip(demand.claims, assignment, strict=True)):
        topology = node.inventory.topologies.get(claim.request.family)
        if topology is None:
            continue
        if claim.request.follows:
            leaders = leaders_of(demand, assignment, position, node)
            is_far = _strays_from_leaders(grants, topology, leaders)
            total += node_distance(Tightness(), policy, is_far_from_companions=is_far)
        else:
            total += _distance_of_cards(claim, grants, topology, node, policy)
    return total


def _strays_from_leaders(grants: DeviceSet, topology: Topology, leaders: list[Place]) -> bool:
    """Whether any of these devices is on a NUMA node where no leader is."""
    if not leaders:
        return False
    leaders_numa = {place.get(NUMA) for place in leaders}
    return any(topology.place(grant.device_id).get(NUMA) not in leaders_numa for grant in grants)


def _distance_of_cards(claim: Claim, grants: DeviceSet, topology: Topology, node: NodeState, policy: Policy) -> int:
    members = bits_of({topology.ids.index(grant.device_id) for grant in grants})
    are_partitions = bool(grants[0].cost.mask)
    tightness = Tightness() if are_partitions else best_tightness(topology.shape, len(grants), members)
    is_far = any(
        companions.missing(topology.shape, members).get(NUMA)
        for companions in companions_from_other_plugins(claim, node)
    )
    return node_distance(tightness, policy, is_far_from_companions=is_far)
