"""The CPU and memory that pods take of each node, whether or not they have devices."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from protocol.refusals import Reason, Refusal
from protocol.requests import NO_HOST, Host


def host_plus(one: Host, other: Host) -> Host:
    return Host(one.cpu_milli + other.cpu_milli, one.memory_mib + other.memory_mib)


def host_minus(one: Host, other: Host) -> Host:
    return Host(one.cpu_milli - other.cpu_milli, one.memory_mib - other.memory_mib)


def host_total(hosts: Iterable[Host]) -> Host:
    total = NO_HOST
    for host in hosts:
        total = host_plus(total, host)
    return total


def host_shortfall(needed: Host, free: Host, *, note: str = "") -> Refusal | None:
    """As for kube-scheduler, a pod that asks for none of a resource is never short of it."""
    free_cpu, free_memory = max(free.cpu_milli, 0), max(free.memory_mib, 0)
    if needed.cpu_milli > free_cpu:
        return Refusal(Reason.NODE_RESOURCE, needed.cpu_milli, free_cpu, f"the resource is cpu, in thousandths{note}")
    if needed.memory_mib > free_memory:
        return Refusal(Reason.NODE_RESOURCE, needed.memory_mib, free_memory, f"the resource is memory, in MiB{note}")
    return None


class _Taken(Struct, frozen=True, gc=False):
    node: str
    host: Host


class HostBook:
    def __init__(self) -> None:
        self._pods: dict[str, _Taken] = {}
        self._used: dict[str, Host] = {}

    def uids(self) -> Collection[str]:
        return self._pods.keys()

    def nodes(self) -> Collection[str]:
        """Those of which something is taken."""
        return self._used.keys()

    def used(self, node: str) -> Host:
        return self._used.get(node, NO_HOST)

    def taken_by(self, uid: str, *, on: str) -> Host:
        taken = self._pods.get(uid)
        return taken.host if taken and taken.node == on else NO_HOST

    def put(self, uid: str, node: str, host: Host) -> list[str]:
        """Return the nodes whose use has changed. A pod that takes nothing is not kept."""
        taken = _Taken(node, host)
        if self._pods.get(uid) == taken:
            return []
        changed = self.drop(uid)
        if host == NO_HOST:
            return changed
        self._pods[uid] = taken
        self._set_used(node, host_plus(self.used(node), host))
        return [*changed, node]

    def drop(self, uid: str) -> list[str]:
        taken = self._pods.pop(uid, None)
        if taken is None:
            return []
        self._set_used(taken.node, host_minus(self.used(taken.node), taken.host))
        return [taken.node]

    def _set_used(self, node: str, used: Host) -> None:
        if used == NO_HOST:
            self._used.pop(node, None)
        else:
            self._used[node] = used
