"""The CPU and memory that pods take of each node, whether or not they have devices."""

from collections.abc import Collection

from protocol.requests import NO_HOST, Host


class HostBook:
    def __init__(self) -> None:
        self._pods: dict[str, tuple[str, int, int]] = {}
        self._used: dict[str, Host] = {}

    def uids(self) -> Collection[str]:
        return self._pods.keys()

    def used(self, node: str) -> Host:
        return self._used.get(node, NO_HOST)

    def put(self, uid: str, node: str, host: Host) -> list[str]:
        """Return the nodes whose use has changed. A pod that takes nothing is not kept."""
        if self._pods.get(uid) == (entry := (node, *host)):
            return []
        changed = self.drop(uid)
        if host == NO_HOST:
            return changed
        self._pods[uid] = entry
        self._add(*entry)
        return [*changed, node]

    def drop(self, uid: str) -> list[str]:
        if (entry := self._pods.pop(uid, None)) is None:
            return []
        node, cpu_milli, memory_mib = entry
        self._add(node, -cpu_milli, -memory_mib)
        return [node]

    def _add(self, node: str, cpu_milli: int, memory_mib: int) -> None:
        before = self._used.pop(node, NO_HOST)
        if (after := Host(before[0] + cpu_milli, before[1] + memory_mib)) != NO_HOST:
            self._used[node] = after
