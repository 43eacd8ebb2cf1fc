"""Reading the resources of containers, pods and nodes."""

import math
from collections.abc import Mapping
from functools import lru_cache

from protocol.errors import InputError, quoted
from protocol.family import Names
from protocol.objects import Container, Pod, Role
from protocol.quantity import Quantity, parse_quantity, whole_quantity
from protocol.requests import NO_HOST, Host
from protocol.text import INT32_MAX

_LONGEST_QUANTITY = 100


def device_count(container: Container, resource: str) -> int:
    return whole_quantity(container.quantity(resource) or "0") or 0


def whole_number(container: Container, resource: str, *, most: int = INT32_MAX) -> int | None:
    """None if it is absent. Raises InputError."""
    value = container.quantity(resource)
    if value is None:
        return None
    number = whole_quantity(value)
    if number is None or number > most:
        raise invalid_value(container, resource, f"must be an integer between 0 and {most}")
    return number


def invalid_value(container: Container, resource: str, rule: str) -> InputError:
    value = quoted(container.quantity(resource))[1:-1]
    return InputError(f"invalid {resource} value {value} in container {quoted(container.name)[1:-1]}: {rule}")


def asks_for_devices(container: Container, names: Names) -> bool:
    """Whether the kubelet calls the family's plugin for it."""
    resources = (*container.resources.limits, *container.resources.requests)
    return any(names.is_served(name) and device_count(container, name) for name in resources)


def uncounted_profiles(container: Container, names: Names) -> dict[str, int]:
    """The partitions that it asks for, if it asks the family for nothing else.

    Admission adds the count resource to those that our plugin is to make. Without that, they are another plugin's.
    """
    resources = container.resources.requests | container.resources.limits
    profiles = [name for name in resources if name.startswith(names.profile_prefixes)]
    if not profiles:
        return {}
    if any(device_count(container, name) for name in names.resources | names.aliases):
        return {}
    counts = {name: device_count(container, name) for name in profiles}
    return {name: count for name, count in counts.items() if count}


def aliased_count(container: Container, names: Names) -> int | None:
    """What the container asks for under another name. Raises InputError."""
    given = sorted(alias for alias in names.aliases if container.quantity(alias) is not None)
    if not given:
        return None
    count = whole_number(container, given[0])
    if len(given) > 1 or whole_number(container, names.count_resource) not in (None, count):
        both = " and ".join([*given, names.count_resource][:2])
        raise InputError(f"container {quoted(container.name)} asks for {both}, the same devices; leave one out")
    return count


def host_of(quantities: Mapping[str, Quantity]) -> Host:
    """What cannot be read counts as nothing, since only a preference depends on it."""
    cpu_milli = _scaled(quantities.get("cpu", 0), times=1000)
    memory_mib = _scaled(quantities.get("memory", 0), over=2**20)
    return Host(cpu_milli, memory_mib)


def pod_host(pod: Pod) -> Host:
    """As kube-scheduler counts it."""
    containers = _peak_of_containers(pod)
    pod_level = host_of(pod.spec.resources.requests) if pod.spec.resources else NO_HOST
    overhead = host_of(pod.spec.overhead or {})
    cpu_milli = pod_level.cpu_milli or containers.cpu_milli
    memory_mib = pod_level.memory_mib or containers.memory_mib
    return Host(cpu_milli + overhead.cpu_milli, memory_mib + overhead.memory_mib)


def _peak_of_containers(pod: Pod) -> Host:
    running = NO_HOST
    peak = NO_HOST
    for container, role in pod.containers():
        own = host_of(container.resources.limits | container.resources.requests)
        at_its_start = Host(running.cpu_milli + own.cpu_milli, running.memory_mib + own.memory_mib)
        peak = Host(max(peak.cpu_milli, at_its_start.cpu_milli), max(peak.memory_mib, at_its_start.memory_mib))
        if role is not Role.INIT:
            running = at_its_start
    return peak


def _scaled(value: Quantity, *, times: int = 1, over: int = 1) -> int:
    """The API server takes a quantity of any length. We cannot read a long one, and must not keep it."""
    is_too_long = isinstance(value, str) and len(value) > _LONGEST_QUANTITY
    return 0 if is_too_long else _short_scaled(value, times, over)


@lru_cache(maxsize=4096)
def _short_scaled(value: Quantity, times: int, over: int) -> int:
    try:
        scaled = math.ceil(parse_quantity(value) * times / over)
    except InputError:
        return 0
    return min(max(scaled, 0), INT32_MAX)
