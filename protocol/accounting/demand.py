"""From a pod to what it asks for."""

from collections.abc import Sequence
from typing import NamedTuple

from protocol.accounting.loads import peak_loads
from protocol.devices import Amount, Grant
from protocol.errors import InputError, quoted
from protocol.family import Families, Family, Names, families_concerned
from protocol.objects import Container, Pod, Role
from protocol.quota import is_sized
from protocol.requests import Claim, Counts, Demand, Host, Request
from protocol.resources import aliased_count, asks_for_devices, device_count, pod_host, uncounted_profiles

MAX_CLAIMS = 128


class Ask(NamedTuple):
    """What a pod's requests say, whatever its annotations."""

    counts: Counts
    containers: tuple[tuple[Names, Sequence[tuple[str, Role]]], ...]
    """For each family that is asked, by whom."""
    host: Host
    is_sized: bool


def read_demand(pod: Pod, families: Families) -> Demand:
    """Raises InputError."""
    families = families_concerned(pod, families)
    claims: list[Claim] = []
    for container, role in pod.containers():
        claims += _claims(pod, container, role, families)
    if len(claims) > MAX_CLAIMS:
        raise InputError(f"{len(claims)} containers ask for devices, and the limit is {MAX_CLAIMS}; split the pod")
    return Demand(tuple(claims), _read_counts(pod, families), pod_host(pod))


def read_ask(pod: Pod, families: Families) -> Ask:
    families = families_concerned(pod, families)
    asked = []
    for family in families.values():
        if containers := asking_containers(pod, family.names):
            asked.append((family.names, containers))
    return Ask(_read_counts(pod, families), tuple(asked), pod_host(pod), is_sized(pod))


def asking_containers(pod: Pod, names: Names) -> list[tuple[str, Role]]:
    return [(container.name, role) for container, role in pod.containers() if asks_for_devices(container, names)]


def is_counted(resource: str, families: Families) -> bool:
    """kube-scheduler ignores a family's whole resource group, so every real resource in it is ours to count."""
    if "/" not in resource:
        return False
    if any(resource in each.names.aliases or resource in each.names.share_resources for each in families.values()):
        return False  # Asked of all, since several families can have one group.
    return any(_is_real_resource_of(family.names, resource) for family in families.values())


def _is_real_resource_of(names: Names, resource: str) -> bool:
    if resource == names.fraction_resource or resource in names.mode_resources:
        return True
    if resource.startswith(names.profile_prefixes):
        return True
    group, _, _ = resource.partition("/")
    return names.count_resource.startswith(f"{group}/")


def _claims(pod: Pod, container: Container, role: Role, families: Families) -> list[Claim]:
    requests = []
    for family in families.values():
        if request := _request(pod, container, family):
            requests.append(request)
    if not requests:
        return []

    requests.sort(key=lambda request: request.follows)  # Cards first.
    if requests[0].in_proportion:
        resource = families[requests[0].family].names.fraction_resource
        raise InputError(f"container {quoted(container.name)} asks for {resource}, but for no card; ask by count")
    associated = _of_other_plugins(container, families)
    return [Claim(container.name, role, request, associated) for request in requests]


def _request(pod: Pod, container: Container, family: Family) -> Request | None:
    names = family.names
    count = aliased_count(container, names)
    if count and not asks_for_devices(container, names):
        cure = f"add {names.count_resource}: {count}, as the webhook would have"
        raise InputError(f"container {quoted(container.name)} uses an alias, but missed the webhook; {cure}")
    return family.request(container, pod.metadata.annotations)


def _of_other_plugins(container: Container, families: Families) -> Counts:
    ours = {name for family in families.values() for name in family.names.resources | family.names.aliases}
    others = sorted(name for name in container.resources.limits if "/" in name and name not in ours)
    counts = {name: device_count(container, name) for name in others}
    return tuple((name, count) for name, count in counts.items() if count)


def _read_counts(pod: Pod, families: Families) -> Counts:
    """Counts peak as loads do. So each resource stands for a device here, and its count for slots."""
    containers = []
    for container, role in pod.containers():
        resources = _counted_resources(container, families)
        grants = [Grant(name, Amount(slots=device_count(container, name))) for name in resources]
        containers.append((role, grants))
    peak = peak_loads(containers)
    return tuple(sorted((name, amount.slots) for name, amount in peak.items() if amount.slots))


def _counted_resources(container: Container, families: Families) -> list[str]:
    resources = container.resources.limits.keys() | container.resources.requests.keys()
    for family in families.values():
        prefixes = family.names.profile_prefixes
        if prefixes and not uncounted_profiles(container, family.names):
            # Our own plugin makes these partitions, for the count resource.
            resources = {name for name in resources if not name.startswith(prefixes)}
    return [name for name in resources if is_counted(name, families)]
