"""What a device family adds, so that DRA claims can ask for its devices."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from protocol.dra.objects import Opaque
from protocol.dra.shares import Size
from protocol.errors import InputError
from protocol.family import Families, Names
from protocol.requests import Request


@runtime_checkable
class ClaimFamily(Protocol):
    names: Names
    peer_classes: Mapping[str, str]
    """The DeviceClasses of other DRA drivers for the same devices, each with its driver."""
    unserved_classes: Mapping[str, str]
    """Those of their classes that we cannot stand in for, each with "cause; cure"."""

    def claim_request(self, count: int, size: Size, *, is_partition: bool) -> Request: ...

    def warning_about(self, config: Opaque) -> str:
        """For config that names a peer's driver. Raises InputError if a claim with it cannot be served."""

    def why_never_served(self, selector: str) -> str:
        """For a CEL selector that was written for a peer's driver, and holds for no device of ours."""


def claim_family(families: Families) -> ClaimFamily:
    """Raises InputError."""
    for family in families.values():
        if isinstance(family, ClaimFamily):
            return family
    raise InputError("no device family serves DRA claims; leave out --dra")
