"""Pods come in replicas, so what follows from a pod's requests alone is worked out once for each distinct set."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_ENTRIES = 4096
_LONGEST_KEY = 4096


class Memo(Generic[T]):
    def __init__(self) -> None:
        self._values: dict[bytes, T] = {}

    def get(self, key: bytes, work_out: Callable[[], T]) -> T:
        if key in self._values:
            return self._values[key]
        value = work_out()
        if len(key) <= _LONGEST_KEY:
            if len(self._values) >= _MOST_ENTRIES:
                self._values.clear()
            self._values[key] = value
        return value
