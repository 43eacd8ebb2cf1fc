"""From a pod to what it asks for, and to what it is charged."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple

from protocol.assignment import Segment, decode_segments
from protocol.devices import NOTHING, Amount, Grant
from protocol.errors import InputError, quoted
from protocol.family import Families, Names
from protocol.objects import Container, Pod, Role
from protocol.quantity import whole_quantity
from protocol.quota import Account, account_of
from protocol.requests import Assignment, Claim, Counts, Demand

MAX_CLAIMS = 128


class Booking(NamedTuple):
    """What one pod holds on one node."""

    node: str
    pod: str
    loads: Mapping[str, Amount]
    counts: Counts
    account: Account
    usage: Mapping[str, int]
    """What quotas count: MiB and cores over all devices, by resource."""
    problem: str = ""
    """Set when the pod may hold more than `loads` shows."""


class Holder(NamedTuple):
    """A container and its devices. The name is empty when the annotation does not tell whose they are."""

    container: str
    role: Role
    grants: Segment


def with_grants(loads: Mapping[str, Amount], grants: Iterable[Grant]) -> dict[str, Amount]:
    total = dict(loads)
    for grant in grants:
        total[grant.device_id] = total.get(grant.device_id, NOTHING).plus(grant.cost)
    return total


def peak_loads(containers: Iterable[tuple[Role, Iterable[Grant]]]) -> dict[str, Amount]:
    """The most that a pod ever uses of each device, given its containers in start order.

    An init container's peak never lapses: it runs again whenever the pod's sandbox is rebuilt.
    """
    running: dict[str, Amount] = {}
    peak: dict[str, Amount] = {}
    for role, grants in containers:
        moment = with_grants(running, grants)
        for device_id, load in moment.items():
            peak[device_id] = peak.get(device_id, NOTHING).peak(load)
        if role is not Role.INIT:
            running = moment
    return peak


def device_count(container: Container, resource: str) -> int:
    return whole_quantity(container.quantity(resource) or "0") or 0


def asks_for_devices(container: Container, names: Names) -> bool:
    """Whether the kubelet calls the family's plugin for it."""
    return bool(device_count(container, names.count_resource) or device_count(container, names.fraction_resource))


def read_demand(pod: Pod, families: Families) -> Demand:
    """Raises InputError."""
    claims = tuple(
        Claim(container.name, role, request)
        for container, role in pod.containers()
        for family in families.values()
        if (request := family.request(container, pod.metadata.annotations))
    )
    if len(claims) > MAX_CLAIMS:
        raise InputError(f"{len(claims)} containers ask for devices, and the limit is {MAX_CLAIMS}; split the pod")
    return Demand(claims, _read_counts(pod, families))


def usage_of(demand: Demand, assignment: Assignment, families: Families) -> dict[str, int]:
    usage: dict[str, int] = {}
    served = list(zip(demand.claims, assignment, strict=True))
    for name, family in families.items():
        usage |= _usage(peak_loads((c.role, grants) for c, grants in served if c.request.family == name), family.names)
    return usage


def least_usage(demand: Demand, families: Families) -> dict[str, int]:
    """What the pod will count against quotas wherever it lands. A percentage counts as nothing until then."""
    requests = (claim.request for claim in demand.claims)
    lumps = (Amount(0, each.count * each.memory_mib, each.count * each.compute_milli) for each in requests)
    return usage_of(demand, tuple((Grant("", lump),) for lump in lumps), families)


def plan_booking(pod: Pod, node: str, demand: Demand, assignment: Assignment, families: Families) -> Booking:
    loads = peak_loads((claim.role, grants) for claim, grants in zip(demand.claims, assignment, strict=True))
    return Booking(node, pod.full_name, loads, demand.counts, account_of(pod), usage_of(demand, assignment, families))


def holder_loads(holders: Iterable[Holder], *, without_init: bool = False) -> dict[str, Amount]:
    return peak_loads((role, grants) for _, role, grants in holders if not (without_init and role is Role.INIT))


def read_holders(pod: Pod, names: Names) -> list[Holder]:
    """Pair a pod's assignment with its containers. Raises InputError."""
    asking = [(each.name, role) for each, role in pod.containers() if asks_for_devices(each, names)]
    value = pod.metadata.annotations.get(names.allocated)
    if not asking or value is None:
        return []  # No plugin is called for a pod that asks for nothing, whatever its annotations say.
    segments = decode_segments(value)
    if not segments:
        raise InputError(f"{quoted(value)} names no device")
    if len(segments) != len(asking):
        asking = [(name, role) for name, role in asking if role is Role.APP]  # Placed by HAMi before v2.9.
    if len(segments) != len(asking):
        asking = [("", Role.APP)] * len(segments)
    return [Holder(name, role, grants) for (name, role), grants in zip(asking, segments, strict=True)]


def read_booking(pod: Pod, families: Families, *, release_init_early: bool = False) -> Booking | None:
    """The charge for a bound pod, or None if it asks for nothing that we count."""
    counts = _read_counts(pod, families)
    if not counts:
        return None
    loads: dict[str, Amount] = {}
    usage: dict[str, int] = {}
    problem = ""
    for family in families.values():
        names = family.names
        try:
            holders = read_holders(pod, names)
        except InputError as error:
            problem = f"pod {pod.full_name} has a corrupt {names.allocated}: {error}; delete the pod"
            continue
        family_loads = holder_loads(holders, without_init=release_init_early and pod.initialized)
        loads |= family_loads
        usage |= _usage(family_loads, names)
        if not holders and pod.started and {names.count_resource, names.fraction_resource} & dict(counts).keys():
            problem = f"pod {pod.full_name} runs on a card that another plugin gave it; delete the pod or let it end"
    return Booking(pod.spec.node_name, pod.full_name, loads, counts, account_of(pod), usage, problem)


def is_counted(resource: str, families: Families) -> bool:
    """kube-scheduler ignores a family's whole resource group, so every real resource in it is ours to count."""
    group, slash, _ = resource.partition("/")
    return bool(slash) and any(
        resource == family.names.fraction_resource
        or (family.names.count_resource.startswith(group + "/") and resource not in family.names.share_resources)
        for family in families.values()
    )


def _usage(loads: Mapping[str, Amount], names: Names) -> dict[str, int]:
    total = reduce(Amount.plus, loads.values(), NOTHING)
    amounts = (names.memory_resource, total.memory_mib), (names.cores_resource, total.cores)
    return {resource: amount for resource, amount in amounts if amount}


def _read_counts(pod: Pod, families: Families) -> Counts:
    def tokens(container: Container) -> list[Grant]:
        resources = container.resources.limits.keys() | container.resources.requests.keys()
        return [Grant(name, Amount(device_count(container, name))) for name in resources if is_counted(name, families)]

    peak = peak_loads((role, tokens(container)) for container, role in pod.containers())
    return tuple(sorted((name, amount.slots) for name, amount in peak.items() if amount.slots))
