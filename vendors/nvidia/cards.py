"""The seam between NVIDIA's driver logic and the hardware, real or emulated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from vendors.driver import Process

LIBRARY_FOLDERS = ("usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "lib64", "usr/lib", "lib")


@dataclass(frozen=True)
class Card:
    uuid: str
    index: int
    name: str
    memory_mib: int
    numa: int = 0
    fault: str = ""
    minor: int | None = None
    """Of its device node, if it has one."""
    driver_version: str = ""
    processes: tuple[Process, ...] = ()


class CardSource(Protocol):
    def read(self) -> Sequence[Card]:
        """The cards that can be seen now. Raises DriverError."""

    def close(self) -> None: ...
