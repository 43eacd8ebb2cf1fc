"""The nodes that kube-scheduler has offered to each waiting pod, in one byte a node."""

from collections.abc import Collection, Iterable, Iterator
from itertools import compress

import numpy as np

_MOST_NAMES = 50_000


class NodeSet(Collection[str]):
    def __init__(self, places: dict[str, int], flags: bytes) -> None:
        self._places = places  # Shared with other sets, and so it may have grown beyond `flags`.
        self._flags = flags

    def __contains__(self, name: object) -> bool:
        place = self._places.get(name) if isinstance(name, str) else None
        return place is not None and place < len(self._flags) and bool(self._flags[place])

    def __iter__(self) -> Iterator[str]:
        return iter(list(compress(self._places, self._flags)))

    def __len__(self) -> int:
        return self._flags.count(1)

    def is_same_as(self, other: object) -> bool:
        return isinstance(other, NodeSet) and other._places is self._places and other._flags == self._flags


class NodeSets:
    """Pods come in replicas, so a set that equals the last one is that same object."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._last_flags = b""
        self._last = NodeSet(self._places, self._last_flags)

    def of(self, names: Iterable[str]) -> NodeSet:
        if len(self._places) > _MOST_NAMES:  # Autoscaled nodes come and go. Earlier sets keep the old numbering.
            self._places, self._last_flags = {}, b""
            self._last = NodeSet(self._places, self._last_flags)
        places = self._places
        listed = list(names)
        try:
            chosen = np.fromiter(map(places.__getitem__, listed), dtype=np.intp, count=len(listed))
        except KeyError:
            chosen = np.array([places.setdefault(name, len(places)) for name in listed])
        is_chosen = np.zeros(len(places), dtype=np.bool_)
        is_chosen[chosen] = True
        flags = is_chosen.tobytes()
        if flags != self._last_flags:
            self._last_flags = flags
            self._last = NodeSet(places, self._last_flags)
        return self._last
