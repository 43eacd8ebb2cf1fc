"""Pods come in replicas, so what follows from a pod's requests alone is worked out once for each distinct set."""

from collections.abc import Callable
from typing import Generic, TypeVar

from cachetools import FIFOCache

T = TypeVar("T")

_MOST_ENTRIES = 1024  # Where pods differ, every memo fills up, and a pod costs 5 KiB in all of them together.
_LONGEST_KEY = 4096


class Memo(Generic[T]):
    """Not for use from several threads."""

    def __init__(self) -> None:
        self._values: FIFOCache[bytes, T] = FIFOCache(_MOST_ENTRIES)  # A hit costs less than in an LRUCache.

    def get(self, key: bytes, work_out: Callable[[], T]) -> T:
        try:
            return self._values[key]
        except KeyError:
            pass
        value = work_out()
        self.keep(key, value)
        return value

    def find(self, key: bytes) -> T | None:
        try:
            return self._values[key]
        except KeyError:
            return None

    def keep(self, key: bytes, value: T) -> None:
        if len(key) <= _LONGEST_KEY:
            self._values[key] = value
