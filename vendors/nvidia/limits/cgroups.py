"""The driver's own memory limits, per cgroup. They also hold for programs that get past the library."""

import logging
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from vendors.common.driver import CONTAINER_ID, DriverError
from vendors.nvidia.hardware.cards import Card, CardSource

log = logging.getLogger(__name__)

_RETRY_S = 30.0

_Key = tuple[str, str]
"""A container's id and a card's UUID."""


class CgroupLimits:
    def __init__(self, root: Path, source: CardSource) -> None:
        self._root = root
        self._source = source
        self._applied: dict[_Key, int | None] = {}
        self._unsupported: set[tuple[str, str]] = set()
        self._retry_at: dict[_Key, float] = {}

    def apply(self, wanted_bytes: Mapping[_Key, int | None], cards: Mapping[str, Card], now_s: float) -> None:
        """None lifts a limit. A limit goes with its cgroup, so nothing needs undoing."""
        self._applied = {key: value for key, value in self._applied.items() if key in wanted_bytes}
        self._retry_at = {key: value for key, value in self._retry_at.items() if key in wanted_bytes}
        due = [key for key in wanted_bytes if self._is_due(key, wanted_bytes[key], cards, now_s)]
        if not due or not (self._root / "cgroup.controllers").exists():  # Only version 2 has that file.
            return
        leaves = self._find({container_id for container_id, _ in due})
        for key in due:
            container_id, uuid = key
            try:
                if container_id not in leaves:
                    raise DriverError(f"its cgroup is not under {self._root}; check --cgroup-root")
                if not self._source.limit_cgroup(uuid, leaves[container_id], wanted_bytes[key]):
                    self._unsupported.add((uuid, cards[uuid].driver_version))
                self._applied[key] = wanted_bytes[key]
            except DriverError as error:
                if key not in self._retry_at:
                    log.warning("container %.12s has only the library's limit on %s: %s", container_id, uuid, error)
                self._retry_at[key] = now_s + _RETRY_S

    def _is_due(self, key: _Key, limit_bytes: int | None, cards: Mapping[str, Card], now_s: float) -> bool:
        is_applied = key in self._applied and self._applied[key] == limit_bytes
        if is_applied or now_s < self._retry_at.get(key, now_s):
            return False
        _, uuid = key
        return (uuid, cards[uuid].driver_version) not in self._unsupported

    def _find(self, container_ids: Collection[str]) -> dict[str, Path]:
        """Never looks inside a container's cgroup, where it may have named one after a neighbour."""
        found: dict[str, Path] = {}
        pending = deque([self._root])
        while pending and len(found) < len(container_ids):
            with suppress(OSError):
                for folder in filter(Path.is_dir, pending.popleft().iterdir()):
                    match = CONTAINER_ID.search(folder.name)
                    if match is None:
                        pending.append(folder)
                    elif match[0] in container_ids and "conmon" not in folder.name:
                        inner = folder / "container"  # crun's leaf.
                        found.setdefault(match[0], inner if inner.is_dir() else folder)
        return found
