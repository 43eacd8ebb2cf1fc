"""The state of one call of /bind."""

import asyncio

from protocol import keys


class BindError(Exception):
    """The pod is not bound, or not known to be. kube-scheduler will try it again."""


class Attempt:
    """One bind. It can be cancelled while it only waits, but not once it has begun to write."""

    def __init__(self) -> None:
        self.is_writing = False
        self.is_abandoned = False
        """Nobody waits for the answer any longer."""
        self.awaited_lock: str | None = keys.NODE_LOCK
        """None once the bind is known to need no lock."""
        self.answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def reply(self, error: str) -> None:
        """The first reply counts. The bind may go on after it, to settle an unknown outcome."""
        if not self.answer.done():
            self.answer.set_result(error)
