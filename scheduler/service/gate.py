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

_POLL_S = 0.5


class Gate:
    def __init__(self, config: Path, pipe: Path, why_not_ready: Callable[[], str]) -> None:
        self._pipe = pipe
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
            await asyncio.sleep(_POLL_S)

    def _feed(self) -> None:
        with os.fdopen(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as reader:
            # A new pipe for the next reader, or a slow one would be fed twice.
            successor = self._pipe.with_suffix(".next")
            successor.unlink(missing_ok=True)
            os.mkfifo(successor)
            successor.replace(self._pipe)
            reader.write(self._config)
        log.info("let kube-scheduler start")
