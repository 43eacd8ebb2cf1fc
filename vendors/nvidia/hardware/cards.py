"""The seam between NVIDIA's driver logic and the hardware, real or emulated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from protocol.topology import Place
from vendors.common.driver import DeviceUse, Process
from vendors.nvidia.hardware.identity import Identity

LIBRARY_FOLDERS = (
    *("usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "lib64", "usr/lib", "lib"),
    *("usr/lib/x86_64-linux-gnu/nvidia/current", "usr/lib/aarch64-linux-gnu/nvidia/current"),  # Debian
    *("lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"),
    *("usr/local/lib", "usr/local/glibc/usr/lib"),  # Talos
    "usr/lib/nvidia/tesla",  # Bottlerocket
    *("usr/local/nvidia/lib64", "home/kubernetes/bin/nvidia/lib64"),  # GKE
)
UNREADABLE = "NVML cannot read it"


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
    use: DeviceUse = field(default_factory=DeviceUse)
    compute_capability: tuple[int, int] = (8, 0)
    is_exclusive: bool = False
    """Whether its compute mode admits only one process."""
    instance: tuple[int, int] | None = None
    """If it is a MIG device: the ids of its GPU instance and its compute instance."""
    place: Place = field(default_factory=dict)
    links: Mapping[str, int] = field(default_factory=dict)
    reserved_mib: int = 0
    """The part of `memory_mib` that the driver keeps for itself."""
    instance_faults: Mapping[tuple[int, int | None], str] = field(default_factory=dict)
    """Of single MIG instances, by their ids. None stands for all the compute instances of a GPU instance."""
    identity: Identity = field(default_factory=Identity)
    parent: str = ""
    """If it is an instance that the operator has made: its card's UUID."""

    @property
    def usable_mib(self) -> int:
        return self.memory_mib - self.reserved_mib


def is_unreadable(card: Card | None) -> bool:
    return card is None or card.fault.startswith(UNREADABLE)


class CardSource(Protocol):
    def read(self) -> Sequence[Card]:
        """The cards that can be seen now. Raises DriverError."""

    def limit_cgroup(self, uuid: str, cgroup: Path, limit_bytes: int | None) -> bool:
        """None lifts the limit. Returns False if the driver has no such limits. Raises DriverError."""

    def close(self) -> None: ...
