"""Which sets of devices a container tries, and in what order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from placement.fit.affinity import tightest_first
from placement.fit.budget import Budget
from placement.fit.nearby import companions_of, leaders_of, nearest_first
from placement.fit.packing import ANY_PROFILE, partition_sets
from placement.fit.sets import DeviceSet, Option, device_sets, groups
from placement.state.node import NodeState
from protocol.devices import Grant
from protocol.objects import Role
from protocol.policy import Affinity, CardRule
from protocol.requests import Assignment, Demand, Request
from protocol.topology import Topology, bits_of

if TYPE_CHECKING:
    from placement.fit.fitter import Fitter


def choices_for(
    fitter: "Fitter", node: NodeState, request: Request, options: Sequence[Option], chosen: Assignment, budget: Budget
) -> Iterator[DeviceSet]:
    """For the claim after those `chosen`, best first. `options` are in the card policy's order."""
    for group in groups(options, request):
        if group[0].offer.cost.mask:
            yield from _partitions(fitter.demand, request, group, chosen, budget)
        elif request.follows:
            yield from _near_leaders(fitter.demand, node, request, group, chosen)
        else:
            yield from _cards(fitter, node, request, group, len(chosen))


def _partitions(
    demand: Demand, request: Request, options: Sequence[Option], chosen: Assignment, budget: Budget
) -> Iterable[DeviceSet]:
    if request.count > len(options):
        return ()
    of_init_containers: list[Grant] = []
    for claim, grants in zip(demand.claims, chosen, strict=False):
        if claim.role is Role.INIT:
            of_init_containers += grants
    wanted = request.profiles or [ANY_PROFILE] * request.count
    return partition_sets(options, wanted, of_init_containers, budget.spend_backtrack)


def _near_leaders(
    demand: Demand, node: NodeState, request: Request, options: Sequence[Option], chosen: Assignment
) -> Iterable[DeviceSet]:
    """For devices such as NICs, which follow the container's cards."""
    topology = node.inventory.topologies.get(request.family)
    leaders = leaders_of(demand, chosen, len(chosen), node)
    if topology and leaders:
        options = nearest_first(options, topology, leaders)
    return device_sets(options, request.count)


def _cards(
    fitter: "Fitter", node: NodeState, request: Request, options: Sequence[Option], position: int
) -> Iterable[DeviceSet]:
    policy = fitter.policy
    topology = node.inventory.topologies.get(request.family)

    must_be_close = request.count > 1 and policy.affinity is Affinity.REQUIRED
    if must_be_close and (topology is None or not topology.shape.dimensions):
        return ()

    if topology is None or not (fitter.uses_topology or topology.shape.by_rings):
        needs_rings = options[0].offer.least_rings > 0
        return () if needs_rings else device_sets(options, request.count)

    companions = companions_of(fitter.demand, position, node)
    topology_only_breaks_ties = request.count == 1 and not companions and CardRule.TOPOLOGY not in policy.card
    if topology_only_breaks_ties and not _is_tie(options):
        return device_sets(options, 1)

    idle = _idle_devices(node, topology)
    return tightest_first(options, request.count, topology, policy, idle=idle, companions=companions)


def _is_tie(options: Sequence[Option]) -> bool:
    """Whether the card policy likes its first two equally."""
    return len(options) >= 2 and options[0].used == options[1].used


def _idle_devices(node: NodeState, topology: Topology) -> int:
    return bits_of(position for position, device_id in enumerate(topology.ids) if not node.booked(device_id).slots)
