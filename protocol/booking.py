"""From a pod to what it asks for, and to what it is charged."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple

from protocol.assignment import Segment, decode_segments
from protocol.devices import NOTHING, Amount, Grant
from protocol.errors import InputError, quoted
from protocol.family import Families, Names
from protocol.objects import Container, Pod, Role
from protocol.partitions import Partition, State, decode_partitions, plan_partitions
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
    partitions: tuple[Partition, ...] = ()


class Holder(NamedTuple):
    """A container and its devices. The name is empty when the annotation does not tell whose they are."""

    container: str
    role: Role
    grants: Segment
    partitions: tuple[Partition, ...] = ()


def with_grants(loads: Mapping[str, Amount], grants: Iterable[Grant]) -> dict[str, Amount]:
    total = dict(loads)
    for grant in grants:
        total[grant.device_id] = total.get(grant.device_id, NOTHING).plus(grant.cost)
    return total


def peak_loads(containers: Iterable[tuple[Role, Iterable[Grant]]]) -> dict[str, Amount]:
    """The most that a pod ever uses of each device, given its containers in start order.

    An init container's peak never lapses: it runs again whenever the pod's sandbox is rebuilt. Partitions all exist
    at once, so each counts, once.
    """
    running: dict[str, Amount] = {}
    peak: dict[str, Amount] = {}
    partitions: set[Grant] = set()
    for role, grants in containers:
        moment = dict(running)
        for grant in grants:
            if grant.cost.mask:
                partitions.add(grant)
            else:
                moment[grant.device_id] = moment.get(grant.device_id, NOTHING).plus(grant.cost)
        for device_id, load in moment.items():
            peak[device_id] = peak.get(device_id, NOTHING).peak(load)
        if role is not Role.INIT:
            running = moment
    return with_grants(peak, partitions) if partitions else peak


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
    usage, partitions = usage_of(demand, assignment, families), plan_partitions(assignment, State.STAGED)
    return Booking(node, pod.full_name, loads, demand.counts, account_of(pod), usage, partitions=partitions)


def holder_loads(holders: Iterable[Holder], *, without_init: bool = False) -> dict[str, Amount]:
    return peak_loads(
        (each.role, each.grants) for each in holders if each.partitions or not (without_init and each.role is Role.INIT)
    )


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
    holders = [Holder(name, role, grants) for (name, role), grants in zip(asking, segments, strict=True)]
    if partitions := decode_partitions(pod.metadata.annotations.get(names.partitions)):
        holders = [_with_partitions(holder, partitions) for holder in holders]
        if partitions:
            raise InputError(f"{names.partitions} names {quoted(partitions[0].device_id)}, which it does not")
    return holders


def _with_partitions(holder: Holder, unpaired: list[Partition]) -> Holder:
    """Takes the holder's own from the front of the list. A device that is partitioned has no other kind of grant."""
    grants, own = [], []
    for grant in holder.grants:
        if unpaired and unpaired[0].device_id == grant.device_id:
            own.append(unpaired.pop(0))
            grant = Grant(grant.device_id, grant.cost._replace(mask=own[-1].mask), own[-1].profile)
        grants.append(grant)
    return holder._replace(grants=tuple(grants), partitions=tuple(own))


def read_booking(pod: Pod, families: Families, *, release_init_early: bool = False) -> Booking | None:
    """The charge for a bound pod, or None if it asks for nothing that we count."""
    counts = _read_counts(pod, families)
    if not counts:
        return None
    loads: dict[str, Amount] = {}
    usage: dict[str, int] = {}
    problem = ""
    partitions: list[Partition] = []
    for family in families.values():
        names = family.names
        try:
            holders = read_holders(pod, names)
        except InputError as error:
            problem = f"pod {pod.full_name} has a corrupt {names.allocated}: {error}; delete the pod"
            continue
        family_loads = holder_loads(holders, without_init=release_init_early and pod.initialized)
        loads |= family_loads
        partitions += [each for holder in holders for each in holder.partitions]
        usage |= _usage(family_loads, names)
        if not holders and pod.started and {names.count_resource, names.fraction_resource} & dict(counts).keys():
            problem = f"pod {pod.full_name} runs on a card that another plugin gave it; delete the pod or let it end"
    return Booking(pod.spec.node_name, pod.full_name, loads, counts, account_of(pod), usage, problem, tuple(partitions))


def is_counted(resource: str, families: Families) -> bool:
    """kube-scheduler ignores a family's whole resource group, so every real resource in it is ours to count."""
    group, slash, _ = resource.partition("/")
    return bool(slash) and any(
        resource == family.names.fraction_resource
        or (
            family.names.count_resource.startswith(group + "/")
            and resource not in family.names.share_resources
            and not resource.startswith(family.names.profile_prefixes)
        )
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
