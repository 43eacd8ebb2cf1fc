"""Which queues count, given the operator's ConfigMap and the last valid text of it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from protocol.errors import InputError
from protocol.queues.config import FILE_KEY, QueueConfig
from protocol.queues.reading import read_queues


class InForce(NamedTuple):
    config: QueueConfig | None = None
    text: str | None = None
    problem: str = ""


def in_force(data: Mapping[str, str] | None, *, last_good: str | None) -> InForce:
    """`data` is None if there is no such ConfigMap."""
    if data is None:
        return InForce()
    try:
        if FILE_KEY not in data:
            raise InputError(f"is missing; put the queues under that key, not under {', '.join(data)[:80] or 'none'}")
        return InForce(read_queues(data[FILE_KEY]), data[FILE_KEY])
    except InputError as error:
        problem = f"{FILE_KEY} {error}"
    if last_good is not None:
        with suppress(InputError):
            return InForce(read_queues(last_good), last_good, f"{problem} (the last valid queues stay in force)")
    return InForce(problem=f"{problem} (no queues are in force)")
