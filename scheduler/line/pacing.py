"""Running long work on the event loop, which the webhook and `/filter` share, a short turn at a time."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from placement.steps import Steps

T = TypeVar("T")

_TURN_S = 0.00025  # A webhook call waits for two or three turns of each walk that is under way.


async def paced(
    steps: Steps[T],
    *,
    turn_s: float = _TURN_S,
    clock: Callable[[], float] = time.perf_counter,
    after_pause: Callable[[], None] = lambda: None,
) -> T:
    """`after_pause` ends the work by raising."""
    turn_ends_s = clock() + turn_s
    try:
        while True:
            next(steps)
            if clock() >= turn_ends_s:
                await asyncio.sleep(0)
                after_pause()
                turn_ends_s = clock() + turn_s
    except StopIteration as end:
        result: T = end.value
        return result
