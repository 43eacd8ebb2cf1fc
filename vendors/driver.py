"""The node's half of a device family. Its methods may block, so the agent calls `poll` from a thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from protocol.devices import Device, Grant
from protocol.family import Names


class DriverError(Exception):
    """The hardware cannot be reached. The message names the cause and the cure."""


class Mount(NamedTuple):
    container_path: str
    host_path: str
    read_only: bool = True


class DeviceNode(NamedTuple):
    container_path: str
    host_path: str


@dataclass
class Handover:
    """What a container is given."""

    env: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    device_nodes: list[DeviceNode] = field(default_factory=list)
    annotations: dict[str, str] = field(default_factory=dict)
    cdi_devices: list[str] = field(default_factory=list)


class Process(NamedTuple):
    pid: int | None
    """In the host's namespace. None stands for one that is known to be in no pod."""
    memory_mib: int


class Driver(Protocol):
    @property
    def names(self) -> Names: ...

    @property
    def socket_name(self) -> str: ...

    def poll(self) -> Sequence[Device]:
        """The devices and their health now, opening the driver if need be. Raises DriverError.

        Lists failed devices too: leaving one out would hide the pods that are still on it.
        """

    def processes(self) -> Mapping[str, Sequence[Process]]:
        """By device, as of the last poll."""

    def hand_over(self, grants: Sequence[Grant]) -> Handover: ...

    def close(self) -> None: ...
