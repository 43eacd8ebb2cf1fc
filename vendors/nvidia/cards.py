"""The seam between NVIDIA's driver logic and the hardware, real or emulated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Card:
    uuid: str
    index: int
    name: str
    memory_mib: int
    numa: int = 0
    fault: str = ""


class CardSource(Protocol):
    def read(self) -> Sequence[Card]:
        """The cards that can be seen now. Raises DriverError."""

    def close(self) -> None: ...
