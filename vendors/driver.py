"""The node's half of a device family. Its methods may block, so the agent calls `poll` from a thread."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from protocol.devices import Device, Grant
from protocol.family import Names


class DriverError(Exception):
    """The hardware cannot be reached. The message names the cause and the cure."""


class Handover(NamedTuple):
    """What a container is given."""

    env: Mapping[str, str]


class Driver(Protocol):
    @property
    def names(self) -> Names: ...

    @property
    def socket_name(self) -> str: ...

    def poll(self) -> Sequence[Device]:
        """The devices and their health now, opening the driver if need be. Raises DriverError.

        Lists failed devices too: leaving one out would hide the pods that are still on it.
        """

    def hand_over(self, grants: Sequence[Grant]) -> Handover: ...

    def close(self) -> None: ...
