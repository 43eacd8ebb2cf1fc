"""The `Booking` in a claim's allocation: what we have given it. The node prepares nothing else."""

from typing import Annotated, Literal

import msgspec

from protocol.codecs.partitions import Partition, Placement
from protocol.devices import MILLI_PER_CORE, Amount, Grant, mask_of
from protocol.dra.names import API_VERSION, DRIVER
from protocol.dra.objects import Config, ResourceClaim
from protocol.errors import InputError
from protocol.text import INT32_MAX

BOOKING = "Booking"

_FROM_CLASS = "FromClass"  # What a user writes arrives as FromClaim.
_Amount = Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]


class Granted(msgspec.Struct, frozen=True, omit_defaults=True):
    """One device of one request."""

    request: str
    uuid: str
    memory_mib: _Amount = msgspec.field(name="memoryMiB")
    cores: _Amount
    profile: str = ""
    placement: Placement | None = None
    exclusive: bool = False

    @classmethod
    def of(cls, request: str, grant: Grant) -> "Granted":
        share = cls(request, grant.device_id, grant.cost.memory_mib, grant.cost.cores)
        if not grant.cost.mask:
            return share
        partition = Partition.of(grant)
        return msgspec.structs.replace(
            share, profile=grant.profile, placement=partition.placement, exclusive=partition.exclusive
        )

    @property
    def grant(self) -> Grant:
        place = self.placement
        mask = mask_of(place.start, place.size, exclusive=self.exclusive) if place else 0
        return Grant(self.uuid, Amount(1, self.memory_mib, self.cores * MILLI_PER_CORE, mask), self.profile)


class _Parameters(msgspec.Struct, rename="camel"):
    api_version: Literal["slicewise.io/v1"]
    grants: tuple[Granted, ...]


def is_booking(config: Config) -> bool:
    """Genuine or not."""
    return config.opaque.driver == DRIVER and config.opaque.kind == BOOKING


def booking_config(claim_uid: str, grants: tuple[Granted, ...]) -> dict[str, object]:
    parameters = {"apiVersion": API_VERSION, "claim": claim_uid, "grants": msgspec.to_builtins(grants), "kind": BOOKING}
    return {"source": _FROM_CLASS, "opaque": {"driver": DRIVER, "parameters": parameters}}


def read_granted(claim: ResourceClaim) -> tuple[Granted, ...]:
    """In the order of our results, less those with admin access. Nothing if it has no booking. Raises InputError."""
    allocation = claim.status.allocation
    if allocation is None or not allocation.our_results():
        return ()
    for config in reversed(allocation.devices.config or ()):
        parameters = config.opaque.parameters
        if config.source == _FROM_CLASS and is_booking(config) and parameters.get("claim") == claim.metadata.uid:
            try:
                return msgspec.convert(parameters, _Parameters).grants
            except msgspec.ValidationError as error:
                raise InputError(f"the booking of claim {claim.full_name} cannot be read: {error}") from None
    return ()
