"""A loop's work for many objects, done so that none of them holds up another."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Container, Hashable
from dataclasses import dataclass, replace
from typing import Self

from kube._backoff import Backoff
from kube._lanes import Lanes
from kube.api import ApiError

log = logging.getLogger(__name__)

_AT_ONCE_IN_A_LANE = 4
_AT_ONCE = 64


@dataclass
class _Setback:
    backoff: Backoff
    until_s: float = 0.0
    problem: str = ""


class Errands:
    """The loop offers, round after round, whatever is still to be done. Each object's work runs in a task of its own.

    An object whose work has raised is left alone for a while. Nothing is tried again unless the loop offers it again,
    so retries end with the object. Closing cancels what is under way.
    """

    def __init__(self, backoff: Backoff | None = None, *, clock: Callable[[], float] = time.monotonic) -> None:
        """Each object gets a copy of `backoff`."""
        self._backoff = backoff or Backoff()
        self._clock = clock
        self._lanes = Lanes(_AT_ONCE_IN_A_LANE)
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._under_way: dict[Hashable, asyncio.Task[None]] = {}
        self._setbacks: dict[Hashable, _Setback] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def offer(
        self, key: Hashable, work: Callable[[], Awaitable[object]], *, lane: str, what: str
    ) -> asyncio.Task[None] | None:
        """None if the object's earlier work is still under way, or has failed too recently.

        `lane` names those that are likely to hang together, such as a namespace. `what` follows "cannot" in the log.
        """
        setback = self._setbacks.get(key)
        if key in self._under_way or (setback and self._clock() < setback.until_s):
            return None
        task = self._under_way[key] = asyncio.create_task(self._try(key, work, lane, what))
        return task

    def keep_only(self, keys: Container[Hashable]) -> None:
        """Call it each round, with the objects that still exist."""
        self._setbacks = {key: setback for key, setback in self._setbacks.items() if key in keys}

    async def close(self) -> None:
        tasks = list(self._under_way.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._under_way.clear()  # Those that had not begun could not take themselves out.

    async def _try(self, key: Hashable, work: Callable[[], Awaitable[object]], lane: str, what: str) -> None:
        await self._lanes.enter(lane)
        try:
            async with self._places:
                await work()
        except Exception as error:
            self._set_back(key, error, what)
        else:
            self._setbacks.pop(key, None)
        finally:
            self._lanes.leave(lane)
            del self._under_way[key]

    def _set_back(self, key: Hashable, error: Exception, what: str) -> None:
        setback = self._setbacks.setdefault(key, _Setback(replace(self._backoff)))
        setback.until_s = self._clock() + setback.backoff.after(error)
        if str(error) != setback.problem:
            setback.problem = str(error)
            log.warning("cannot %s: %s", what, error, exc_info=not isinstance(error, ApiError))
