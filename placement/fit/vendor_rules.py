"""The fit's side of a family's optional hooks: `tenant_conflict`, `device_sets`, `node_cost` and `board_of`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import structs

from placement.fit.budget import MAX_BACKTRACKS
from placement.fit.sets import DeviceSet, Option
from placement.fit.tightness import best_tightness
from placement.state.node import NodeState
from protocol.booking import Booking
from protocol.devices import Amount, Device
from protocol.family import Families, Family
from protocol.policy import Affinity, NodePolicy
from protocol.quota import Account
from protocol.refusals import Refusal
from protocol.requests import Assignment, Demand, Request
from protocol.topology import Topology, bits_of

if TYPE_CHECKING:
    from placement.fit.fitter import Fitter

_NO_FAMILIES: frozenset[str] = frozenset()  # Thousands of fitters are kept, and each empty set takes 216 bytes.


def families_with_own(hook: str, families: Families, demand: Demand) -> frozenset[str]:
    """Those of the demand's that override the method of that name. The others are never asked."""
    default = getattr(Family, hook)
    asked = {claim.request.family for claim in demand.claims}
    overriding = [name for name in asked if getattr(type(families.get(name)), hook, default) is not default]
    return frozenset(overriding) if overriding else _NO_FAMILIES


def tenants_of(node: NodeState, device_id: str) -> list[Booking]:
    """The bookings on one device, each with its load on that device alone."""
    return [
        structs.replace(booking, loads={device_id: booking.loads[device_id]})
        for booking in node.bookings.values()
        if device_id in booking.loads
    ]


def as_a_tenant(node: NodeState, loads: Mapping[str, Amount], request: Request, account: Account) -> Booking:
    """The earlier containers of the pod that is being placed, as a booking that names no pod."""
    return Booking(node.name, pod="", loads=loads, counts=(), account=account, usage={}, traits=request.traits)


class NodeScene:
    """A `protocol.family.Scene`, for the claim after those `chosen`."""

    def __init__(self, fitter: "Fitter", node: NodeState, family: str, chosen: Assignment) -> None:
        self._node = node
        self.spreads = fitter.policy.node is NodePolicy.SPREAD
        self.devices = [device for device in node.inventory.devices if device.kind.family == family]
        chosen_ids = {grant.device_id for grants in chosen for grant in grants}
        self.earlier = [device for device in self.devices if device.id in chosen_ids]

    def tenants(self, device: Device) -> Sequence[Booking]:
        return tenants_of(self._node, device.id)


def vendor_s_sets(
    fitter: "Fitter", node: NodeState, request: Request, options: Sequence[Option], chosen: Assignment
) -> Iterator[DeviceSet] | Refusal | None:
    """None if the family leaves the choice to the fit."""
    if len(options) < request.count or any(option.offer.cost.mask for option in options):
        return None
    scene = NodeScene(fitter, node, request.family, chosen)
    proposed = fitter.families[request.family].device_sets(request, [option.device for option in options], scene)
    if proposed is None or isinstance(proposed, Refusal):
        return proposed

    sets = list(islice(proposed, MAX_BACKTRACKS))  # No more could be tried.
    topology = node.inventory.topologies.get(request.family)
    if request.count > 1 and fitter.policy.affinity is Affinity.REQUIRED:
        sets = [devices for devices in sets if topology and _looseness(devices, topology) == 0]
    elif request.count > 1 and topology and fitter.uses_topology:
        sets.sort(key=lambda devices: _looseness(devices, topology))
    grants = {option.device.id: option.grant for option in options}
    return (tuple(grants[device.id] for device in devices) for devices in sets)


def vendor_s_cost(fitter: "Fitter", node: NodeState, assignment: Assignment) -> int:
    total = 0
    for name in fitter.families_that_weigh_nodes:
        request = next(claim.request for claim in fitter.demand.claims if claim.request.family == name)
        given = NodeScene(fitter, node, name, assignment).earlier
        total += fitter.families[name].node_cost(request, given, NodeScene(fitter, node, name, ()))
    return total


def has_a_busy_board(family: Family, node: NodeState, device: Device) -> bool:
    board, name = family.board_of(device), device.kind.family
    in_use = (other for other in node.inventory.devices if other.kind.family == name and node.used(other.id).slots)
    return any(family.board_of(other) == board for other in in_use)


def _looseness(devices: Sequence[Device], topology: Topology) -> int:
    members = bits_of(topology.ids.index(device.id) for device in devices)
    return best_tightness(topology.shape, len(devices), members).looseness
