"""What a driver adds on the node, so that DRA claims can have its devices."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from protocol.codecs.partitions import Partition
from protocol.devices import Device, Grant, Profile
from protocol.dra.names import DRIVER
from protocol.family import Names
from protocol.objects import Metadata, Pod
from vendors.common.cdi import Edits, write_spec
from vendors.common.driver import Tenant

CLAIM_CONTAINER = "claim"

_CDI_KIND = f"{DRIVER}/claim"


class Version(NamedTuple):
    major: int
    minor: int = 0
    patch: int = 0


class Traits(NamedTuple):
    """Of a published device. A name without a domain is in ours."""

    attributes: Mapping[str, str | int | Version]
    capacity: Mapping[str, str]

    def plus(self, other: "Traits") -> "Traits":
        return Traits({**self.attributes, **other.attributes}, {**self.capacity, **other.capacity})


class ClaimDriver(Protocol):
    @property
    def names(self) -> Names: ...

    @property
    def cdi_folder(self) -> Path: ...

    def why_not_serving(self) -> str:
        """As "cause; cure", as of the last poll. Such a node publishes nothing."""

    def is_shared(self, device: Device) -> bool:
        """Whether a device without profiles can be had in shares, or whole."""

    def traits_of(self, device: Device, profile: Profile | None) -> Traits:
        """What it has in other drivers' domains, so that their selectors work."""

    def edits_for(self, tenant: Tenant, given: Sequence[Grant | str]) -> tuple[list[Edits], Edits]:
        """CDI's edits for each of a claim's devices, and for any of them. Raises DriverError and OSError.

        A bare id is a card under admin access. It is harmless to repeat while the claim's containers run.
        """


def claim_tenant(uid: str, namespace: str, name: str, grants: Sequence[Grant]) -> Tenant:
    """A claim has one budget whoever uses it, so it stands as a pod of its own, with one container.

    Unlike a container it may have both shares and partitions.
    """
    partitions = [Partition.of(grant) for grant in grants if grant.cost.mask]
    return Tenant(Pod(Metadata(name, namespace, uid)), CLAIM_CONTAINER, grants, partitions=partitions)


def cdi_id(claim_uid: str, position: int) -> str:
    return f"{_CDI_KIND}={claim_uid}-{position}"


def spec_path(folder: Path, claim_uid: str) -> Path:
    return folder / f"{DRIVER}-claim-{claim_uid}.json"


def write_claim_spec(folder: Path, claim_uid: str, edits: Sequence[Edits], common: Edits) -> None:
    """Raises OSError."""
    devices = {f"{claim_uid}-{position}": each for position, each in enumerate(edits)}
    write_spec(folder, _CDI_KIND, devices, common, name=spec_path(folder, claim_uid).name)
