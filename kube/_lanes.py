"""A limit on what runs at once for each name, so that one name's waits never use up what all share."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass


@dataclass
class _Lane:
    places: asyncio.Semaphore
    users: int = 0
    """Those inside, and those who wait."""


class Lanes:
    """First come, first served. Nothing is kept of a lane that is not in use."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._lanes: dict[str, _Lane] = {}

    async def enter(self, name: str, *, within_s: float | None = None) -> None:
        """Once this has returned, `leave` must follow. Raises TimeoutError."""
        lane = self._lanes.get(name)
        if lane is None:
            lane = self._lanes[name] = _Lane(asyncio.Semaphore(self._width))
        lane.users += 1
        try:
            # A timer costs more than all the rest, and there is hardly ever a wait.
            async with asyncio.timeout(within_s) if lane.places.locked() else nullcontext():
                await lane.places.acquire()
        except (asyncio.CancelledError, TimeoutError):
            self._count_out(name)
            raise

    def leave(self, name: str) -> None:
        self._lanes[name].places.release()
        self._count_out(name)

    def _count_out(self, name: str) -> None:
        lane = self._lanes[name]
        lane.users -= 1
        if not lane.users:
            del self._lanes[name]
