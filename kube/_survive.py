"""Keeping a mistake of ours, which one odd object may bring out, from ending the process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)


async def keep_running(loop: Callable[[], Awaitable[None]], *, pause_s: float) -> None:
    """Until it returns. A new process would meet the same object, and take the webhook down with it each time."""
    problem = ""
    while True:
        try:
            return await loop()
        except Exception as error:
            if repr(error) != problem:
                log.exception("a loop broke, and starts again")
            problem = repr(error)
        await asyncio.sleep(pause_s)
