"""What the control daemon and its servers print. It goes to a file, so that they can outlive whoever reads it."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)

_LARGEST_BYTES = 2**20
_STAMP = re.compile(r"^\[[^]]*\] ")
_OUR_QUESTIONS = re.compile(r"Accepting connection\.\.\.|NEW UI|UI closed|Cmd:get_.*|[0-9.]*")
"""With their answers. A probe alone makes five such lines."""


class DaemonOutput:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        with suppress(OSError):
            self._offset = path.stat().st_size  # An earlier supervisor has dealt with that much.

    def open_anew(self) -> BinaryIO:
        """For a new daemon to write to. Raises OSError."""
        self._path.unlink(missing_ok=True)
        self._offset = 0
        return self._path.open("ab")

    def take(self) -> list[str]:
        """The messages since the last call, which are also passed on to our log."""
        messages = []
        for line in self._new_lines():
            message = _STAMP.sub("", line).strip()
            if not _OUR_QUESTIONS.fullmatch(message):
                log.info("%s", line)
                messages.append(message)
        return messages

    def _new_lines(self) -> list[str]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
            self._offset += len(whole_lines) + len(newline)
            if self._offset > _LARGEST_BYTES:
                os.truncate(self._path, 0)
                self._offset = 0
        except OSError:
            return []
        return whole_lines.decode(errors="replace").splitlines()
