"""Named lists of items, and what has changed in them since a version that a page has."""

import uuid
from collections import deque
from collections.abc import Mapping

from msgspec import Raw, json

from slicewise.cluster.holdings import Json

_VERSIONS_KEPT = 100

_Key = tuple[str, str]
"""A list's name, and an item's."""


class Changes:
    def __init__(self) -> None:
        self._run = uuid.uuid4().hex[:8]  # A page may outlive this process.
        self._count = 0
        self._items: dict[_Key, bytes] = {}
        self._history: deque[tuple[str, set[_Key]]] = deque(maxlen=_VERSIONS_KEPT)
        """Earlier versions, each with what changed next."""

    @property
    def version(self) -> str:
        return f"{self._run}-{self._count}"

    def update(self, lists: Mapping[str, Mapping[str, Json]]) -> None:
        before = self._items
        now = {(name, key): json.encode(item) for name, items in lists.items() for key, item in items.items()}
        if changed := {key for key in before.keys() | now.keys() if before.get(key) != now.get(key)}:
            self._history.append((self.version, changed))
            self._count += 1
            self._items = now

    def since(self, version: str) -> Json:
        """An item that has gone is null. For a version that is unknown, `whole` is true, and every item is there."""
        changed = self._changed_since(version)
        lists: dict[str, dict[str, Raw | None]] = {}
        for key in self._items if changed is None else changed:
            name, item = key
            lists.setdefault(name, {})[item] = Raw(self._items[key]) if key in self._items else None
        return {"version": self.version, "whole": changed is None, "lists": lists}

    def _changed_since(self, version: str) -> set[_Key] | None:
        changed: set[_Key] = set()
        if version == self.version:
            return changed
        for earlier, keys in reversed(self._history):
            changed |= keys
            if earlier == version:
                return changed
        return None
