"""Running long work on the event loop, which the webhook and `/filter` share, a short turn at a time."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from placement.steps import Steps

T = TypeVar("T")


async def paced(steps: Steps[T], *, turn_s: float = 0.002, clock: Callable[[], float] = time.perf_counter) -> T:
    turn_ends_s = clock() + turn_s
    try:
        while True:
            next(steps)
            if clock() >= turn_ends_s:
                await asyncio.sleep(0)
                turn_ends_s = clock() + turn_s
    except StopIteration as end:
        result: T = end.value
        return result
