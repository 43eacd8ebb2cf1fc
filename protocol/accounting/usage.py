"""What quotas count of a pod: MiB and cores over all its devices, by resource."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce

from protocol.accounting.loads import peak_loads
from protocol.devices import NOTHING, Amount, Grant
from protocol.family import Families, Family, Names
from protocol.objects import Role
from protocol.requests import Assignment, Demand, Request

Usage = Mapping[str, int]


def usage_of(demand: Demand, assignment: Assignment, families: Families) -> Usage:
    by_family: dict[str, list[tuple[Role, Sequence[Grant]]]] = {}
    for claim, grants in zip(demand.claims, assignment, strict=True):
        family = families.get(claim.request.family)
        counted: Sequence[Grant] = grants
        if isinstance(family, Family) and family.rereads_requests:
            counted = counted_grants(family, claim.request, grants)
        by_family.setdefault(claim.request.family, []).append((claim.role, counted))
    usages = []
    for name, containers in by_family.items():
        if name in families:
            usages.append(usage_of_loads(peak_loads(containers), families[name].names))
    return merged(usages)


def counted_grants(family: Family, request: Request, grants: Sequence[Grant]) -> tuple[Grant, ...]:
    """One that names no device is an estimate, and in the quota's terms already."""
    return tuple(
        grant._replace(cost=family.counted(request, grant.cost)) if grant.device_id else grant for grant in grants
    )


def least_usage(demand: Demand, families: Families) -> Usage:
    """What the pod will count against quotas wherever it lands. A percentage counts as nothing until then."""
    on_one_device = []
    for claim in demand.claims:
        request = claim.request
        memory_mib = request.count * request.memory_mib
        compute_milli = request.count * request.compute_milli
        grant = Grant(device_id="", cost=Amount(memory_mib=memory_mib, compute_milli=compute_milli))
        on_one_device.append((grant,))
    return usage_of(demand, tuple(on_one_device), families)


def usage_of_loads(loads: Mapping[str, Amount], names: Names) -> Usage:
    total = reduce(Amount.plus, loads.values()) if loads else NOTHING
    return _shared_usage(total, names.memory_resource, names.other_memory_units, names.cores_resource)


def merged(usages: Sequence[Usage]) -> Usage:
    """Of different families, which have no resource in common."""
    if len(usages) == 1:
        return usages[0]
    return {resource: amount for usage in usages for resource, amount in usage.items()}


@lru_cache(maxsize=1024)
def _shared_usage(
    total: Amount, memory_resource: str, other_memory_units: tuple[tuple[str, int], ...], cores_resource: str
) -> Usage:
    """Equal pods share one mapping. A family need not have a resource for memory, or for cores."""
    amounts = {memory_resource: total.memory_mib}
    for resource, _ in other_memory_units:
        amounts[resource] = total.memory_mib
    amounts[cores_resource] = total.cores
    return {resource: amount for resource, amount in amounts.items() if resource and amount}
