"""The folder on the host through which the agent, the supervisor and the clients meet."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from vendors.common.atomic import replace_file

T = TypeVar("T")

_STALE_S = 15.0  # Longer than a probe may hang.


class Wish(msgspec.Struct):
    """Written by the agent."""

    cards: frozenset[str]
    version: Literal[1] = 1


class Status(msgspec.Struct):
    """Written by the supervisor, every second."""

    modes_before: dict[str, int] = msgspec.field(default_factory=dict)
    """The cards that it has made exclusive, with the compute mode to go back to."""
    visible: frozenset[str] = frozenset()
    """The cards with which the running daemon was started."""
    is_up: bool = False
    problem: str = ""
    at_s: float = 0.0
    """On the monotonic clock."""
    version: Literal[1] = 1

    @property
    def is_fresh(self) -> bool:
        return abs(time.monotonic() - self.at_s) < _STALE_S


@dataclass(frozen=True)
class MpsFolder:
    """Clients are given only `pipes`. A file that cannot be read counts as absent."""

    root: Path

    @property
    def pipes(self) -> Path:
        return self.root.absolute() / "pipe"

    @property
    def logs(self) -> Path:
        return self.root.absolute() / "log"

    def wish(self) -> Wish | None:
        return self._read("wish.json", Wish)

    def status(self) -> Status | None:
        return self._read("status.json", Status)

    def write(self, record: Wish | Status) -> None:
        """Raises OSError."""
        path = self.root / ("wish.json" if isinstance(record, Wish) else "status.json")
        self.root.mkdir(parents=True, exist_ok=True)
        replace_file(path, msgspec.json.encode(record, order="sorted"))

    def _read(self, name: str, record: type[T]) -> T | None:
        try:
            return msgspec.json.decode((self.root / name).read_bytes(), type=record)
        except (OSError, msgspec.MsgspecError):
            return None
