"""Lets the kube-scheduler beside us start only while we are ready.

Its liveness probe stops it when we die, but the kubelet starts it again at once, and it would win back the Lease
that it has just given up. The stock image has no shell to wait in. So it reads its configuration from a named pipe,
which only a ready extender feeds.
"""

import asyncio
import errno
import logging
import os
from collections.abc import Callable
from pathlib import Path

from protocol.errors import InputError

log = logging.getLogger(__name__)


class Gate:
    def __init__(self, config: Path, pipe: Path, why_not_ready: Callable[[], str], *, poll_s: float = 0.5) -> None:
        self._pipe = pipe
        self._poll_s = poll_s
        self._why_not_ready = why_not_ready
        try:
            self._config = config.read_bytes()
            if not pipe.is_fifo():
                os.mkfifo(pipe)
        except OSError as error:
            raise InputError(f"cannot hand {config} to kube-scheduler through the named pipe {pipe}: {error}") from None

    async def run(self) -> None:
        while True:
            try:
                if not self._why_not_ready():
                    self._feed()
            except OSError as error:
                if error.errno != errno.ENXIO:  # Nobody is waiting.
                    log.warning("cannot hand kube-scheduler its configuration: %s", error)
            await asyncio.sleep(self._poll_s)

    def _feed(self) -> None:
        descriptor = os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
        with os.fdopen(descriptor, "wb") as pipe:
            self._renew_pipe()
            pipe.write(self._config)
        log.info("let kube-scheduler start")

    def _renew_pipe(self) -> None:
        """The next reader gets a new one, or a slow reader would be fed twice."""
        successor = self._pipe.with_suffix(".next")
        successor.unlink(missing_ok=True)
        os.mkfifo(successor)
        successor.replace(self._pipe)
