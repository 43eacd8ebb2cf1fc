"""Waiting for a watch to report something."""

import asyncio
from contextlib import suppress


async def wait_for_change(changed: asyncio.Event, *, at_most_s: float) -> None:
    """Return once the event is set or the time is up, and leave the event clear."""
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most_s):
            await changed.wait()
    changed.clear()
