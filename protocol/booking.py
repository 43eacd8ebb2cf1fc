"""From a pod to what it asks for, and to what it is charged."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from msgspec import Struct

from protocol.codecs.assignment import Segment, decode_segments
from protocol.codecs.partitions import Partition, State, decode_partitions, plan_partitions
from protocol.devices import MILLI_PER_CORE, NOTHING, Amount, Grant
from protocol.errors import InputError, quoted
from protocol.family import Families, Names
from protocol.objects import Container, Pod, Role
from protocol.quota import Account, account_of, is_sized
from protocol.requests import Assignment, Claim, Counts, Demand, Host
from protocol.resources import aliased_count, asks_for_devices, device_count, pod_host, uncounted_profiles

MAX_CLAIMS = 128


class Booking(Struct, frozen=True, gc=False):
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
    priority: int = 0
    is_leaving: bool = False


class Ask(NamedTuple):
    """What a pod's requests say, whatever its annotations."""

    counts: Counts
    containers: tuple[tuple[Names, Sequence[tuple[str, Role]]], ...]
    """For each family that is asked, by whom."""
    host: Host
    is_sized: bool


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


def peak_loads(containers: Iterable[tuple[Role, Sequence[Grant]]]) -> dict[str, Amount]:
    """The most that a pod ever uses of each device, given its containers in start order.

    An init container's peak never lapses: it runs again whenever the pod's sandbox is rebuilt. Partitions all exist
    at once, so each counts, once.
    """
    if len(containers := list(containers)) == 1 and len(only := containers[0][1]) == 1:
        return {only[0].device_id: only[0].cost}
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


def read_demand(pod: Pod, families: Families) -> Demand:
    """Raises InputError."""
    claims = tuple(claim for container, role in pod.containers() for claim in _claims(pod, container, role, families))
    if len(claims) > MAX_CLAIMS:
        raise InputError(f"{len(claims)} containers ask for devices, and the limit is {MAX_CLAIMS}; split the pod")
    return Demand(claims, _read_counts(pod, families), pod_host(pod))


def _claims(pod: Pod, container: Container, role: Role, families: Families) -> list[Claim]:
    requests = []
    for family in families.values():
        names = family.names
        if (count := aliased_count(container, names)) and not asks_for_devices(container, names):
            cure = f"add {names.count_resource}: {count}, as the webhook would have"
            raise InputError(f"container {quoted(container.name)} uses an alias, but missed the webhook; {cure}")
        if request := family.request(container, pod.metadata.annotations):
            requests.append(request)
    if not requests:
        return []
    requests.sort(key=lambda request: request.follows)
    if requests[0].in_proportion:
        resource = families[requests[0].family].names.fraction_resource
        raise InputError(f"container {quoted(container.name)} asks for {resource}, but for no card; ask by count")
    ours = {name for family in families.values() for name in family.names.resources | family.names.aliases}
    others = (name for name in container.resources.limits if "/" in name and name not in ours)
    associated = tuple((name, count) for name in sorted(others) if (count := device_count(container, name)))
    return [Claim(container.name, role, request, associated) for request in requests]


def usage_of(demand: Demand, assignment: Assignment, families: Families) -> Mapping[str, int]:
    if len(demand.claims) == 1 and (family := families.get(demand.claims[0].request.family)):
        return usage_of_loads(peak_loads([(Role.APP, assignment[0])]), family.names)
    served = list(zip(demand.claims, assignment, strict=True))
    return _merged(
        usage_of_loads(
            peak_loads((c.role, grants) for c, grants in served if c.request.family == name), families[name].names
        )
        for name in {claim.request.family for claim in demand.claims} & families.keys()
    )


def least_usage(demand: Demand, families: Families) -> Mapping[str, int]:
    """What the pod will count against quotas wherever it lands. A percentage counts as nothing until then."""
    requests = (claim.request for claim in demand.claims)
    lumps = (Amount(0, each.count * each.memory_mib, each.count * each.compute_milli) for each in requests)
    return usage_of(demand, tuple((Grant("", lump),) for lump in lumps), families)


def plan_booking(
    pod: Pod, node: str, demand: Demand, assignment: Assignment, families: Families, account: Account | None = None
) -> Booking:
    loads = peak_loads((claim.role, grants) for claim, grants in zip(demand.claims, assignment, strict=True))
    usage, partitions = usage_of(demand, assignment, families), plan_partitions(assignment, State.STAGED)
    return Booking(
        node, pod.full_name, loads, demand.counts, account or account_of(pod), usage, "", partitions, pod.spec.priority
    )


def holder_loads(holders: Iterable[Holder], *, without_init: bool = False) -> dict[str, Amount]:
    return peak_loads(
        (each.role, each.grants) for each in holders if each.partitions or not (without_init and each.role is Role.INIT)
    )


def read_ask(pod: Pod, families: Families) -> Ask:
    asked = ((family.names, _asking(pod, family.names)) for family in families.values())
    return Ask(_read_counts(pod, families), tuple(each for each in asked if each[1]), pod_host(pod), is_sized(pod))


def _asking(pod: Pod, names: Names) -> list[tuple[str, Role]]:
    return [(each.name, role) for each, role in pod.containers() if asks_for_devices(each, names)]


def read_holders(pod: Pod, names: Names, asking: Sequence[tuple[str, Role]] | None = None) -> list[Holder]:
    """Pair a pod's assignment with its containers. Raises InputError."""
    value = pod.metadata.annotations.get(names.allocated)
    if value is None or not (asking := asking or _asking(pod, names)):
        return []  # No plugin is called for a pod that asks for nothing, whatever its annotations say.
    segments = decode_segments(value)
    if not segments:
        raise InputError(f"{quoted(value)} names no device")
    if len(segments) != len(asking):
        asking = [(name, role) for name, role in asking if role is Role.APP]  # Placed by HAMi before v2.9.
    if len(segments) != len(asking):
        asking = [("", Role.APP)] * len(segments)
    holders = [Holder(name, role, grants) for (name, role), grants in zip(asking, segments, strict=True)]
    if (listed := pod.metadata.annotations.get(names.partitions)) and (partitions := decode_partitions(listed)):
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


def read_booking(
    pod: Pod, families: Families, *, release_init_early: bool = False, ask: Ask | None = None
) -> Booking | None:
    """The charge for a bound pod, or None if it asks for nothing that we count. `ask` saves working that out."""
    if not (ask := ask or read_ask(pod, families)).counts:
        return None
    loads: dict[str, Amount] = {}
    usages = []
    problem = ""
    partitions: tuple[Partition, ...] = ()
    for names, asking in ask.containers:
        try:
            holders = read_holders(pod, names, asking)
        except InputError as error:
            problem = f"pod {pod.full_name} has a corrupt {names.allocated}: {error}; delete the pod"
            continue
        family_loads = holder_loads(holders, without_init=release_init_early and pod.initialized)
        loads = loads | family_loads if loads else family_loads
        for holder in holders:
            partitions += holder.partitions
        usages.append(usage_of_loads(family_loads, names))
        if not holders and pod.started:
            problem = f"pod {pod.full_name} runs on a card that another plugin gave it; delete the pod or let it end"
    is_leaving = pod.metadata.deletion_timestamp is not None
    node, account = sys.intern(pod.spec.node_name), account_of(pod, sized=ask.is_sized)
    return Booking(
        node,
        pod.full_name,
        loads,
        ask.counts,
        account,
        _merged(usages),
        problem,
        partitions,
        pod.spec.priority,
        is_leaving,
    )


def is_counted(resource: str, families: Families) -> bool:
    """kube-scheduler ignores a family's whole resource group, so every real resource in it is ours to count."""
    group, slash, _ = resource.partition("/")
    if not slash or any(resource in family.names.aliases for family in families.values()):
        return False
    return any(
        resource == family.names.fraction_resource
        or resource in family.names.mode_resources
        or resource.startswith(family.names.profile_prefixes)
        or (family.names.count_resource.startswith(group + "/") and resource not in family.names.share_resources)
        for family in families.values()
    )


def usage_of_loads(loads: Mapping[str, Amount], names: Names) -> Mapping[str, int]:
    total = reduce(Amount.plus, loads.values()) if loads else NOTHING
    return _shared_usage(names.memory_resource, names.other_memory_units, names.cores_resource, *total[1:3])


@lru_cache(maxsize=4096)
def _shared_usage(
    memory: str, others: tuple[tuple[str, int], ...], cores: str, memory_mib: int, compute_milli: int
) -> Mapping[str, int]:
    amounts = (
        (memory, memory_mib),
        *((name, memory_mib) for name, _ in others),
        (cores, compute_milli // MILLI_PER_CORE),
    )
    return {resource: amount for resource, amount in amounts if resource and amount}


def _merged(usages: Iterable[Mapping[str, int]]) -> Mapping[str, int]:
    return listed[0] if len(listed := list(usages)) == 1 else {key: n for each in listed for key, n in each.items()}


def _read_counts(pod: Pod, families: Families) -> Counts:
    def tokens(container: Container) -> list[Grant]:
        resources = container.resources.limits.keys() | container.resources.requests.keys()
        for family in families.values():
            if not uncounted_profiles(container, family.names):  # Our own plugin makes them, for the count resource.
                resources = {name for name in resources if not name.startswith(family.names.profile_prefixes)}
        return [Grant(name, Amount(device_count(container, name))) for name in resources if is_counted(name, families)]

    peak = peak_loads((role, tokens(container)) for container, role in pod.containers())
    return tuple(sorted((name, amount.slots) for name, amount in peak.items() if amount.slots))
