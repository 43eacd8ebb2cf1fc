"""The seam between Cambricon's driver logic and the hardware, real or emulated. What asks it raises DriverError."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from protocol.topology import Place


@dataclass(frozen=True)
class Mlu:
    id: str
    slot: int
    model: str
    memory_mib: int
    used_mib: int = 0
    serial: int = 0
    motherboard: int = 0
    place: Place = field(default_factory=dict)
    peers: Mapping[str, int] = field(default_factory=dict)
    """The number of MLULinks that are up, to each other card."""
    pci_address: str = ""
    fault: str = ""


class SmluProfile(NamedTuple):
    id: int
    cores: int
    memory_mib: int
    room: int


class SmluInstance(NamedTuple):
    id: int
    profile_id: int
    name: str
    cores: int
    memory_mib: int
    device_node: str


class Hardware(Protocol):
    def read(self) -> Sequence[Mlu]: ...

    def switch_smlu_on(self, slot: int) -> None:
        """Does nothing if it is on."""

    def profiles(self, slot: int) -> Sequence[SmluProfile]: ...

    def create_profile(self, slot: int, cores: int, memory_mib: int) -> int: ...

    def destroy_profile(self, slot: int, profile_id: int) -> None: ...

    def instances(self, slot: int) -> Sequence[SmluInstance]: ...

    def create_instance(self, slot: int, profile_id: int, name: str) -> None: ...

    def destroy_instance(self, slot: int, instance_id: int) -> None: ...

    def close(self) -> None: ...


def instance_handle(slot: int, instance_id: int) -> int:
    return instance_id << 8 | slot
