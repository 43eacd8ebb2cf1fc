"""Hardware partitions of a device, and their two annotations: a pod's own, and the node's list of all that exist."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from protocol.devices import MAX_PLACES, Grant, mask_of, place_of
from protocol.text import INT32_MAX, decode_json

_Start = Annotated[int, msgspec.Meta(ge=0, lt=MAX_PLACES)]
_Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_PLACES)]
_Amount = Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]


class State(StrEnum):
    STAGED = "staged"
    """Reserved in the scheduler's memory."""
    CREATED = "created"
    """Its pod is bound."""
    PROCESSING = "processing"
    """The node is making it."""
    IN_USE = "inUse"
    ORPHANED = "orphaned"
    """Its pod is gone, and it could not be destroyed yet."""
    FOREIGN = "foreign"
    """Somebody else made it."""


class Placement(msgspec.Struct, frozen=True):
    start: _Start
    size: _Size


class Partition(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """HAMi's record, with `exclusive` and `state` added. The ids are known once the instance exists.

    An instance that needs no particular place has a `name`, which is its pod's UID, and a size.
    """

    device_id: str = msgspec.field(name="gpuUUID")
    profile: str
    placement: Placement = Placement(0, 0)
    container_index: int | None = None
    device_index: int | None = None
    exclusive: bool = False
    state: State | None = None
    uuid: str = msgspec.field(default="", name="migUUID")
    outer_id: int | None = msgspec.field(default=None, name="gpuInstanceID")
    inner_id: int | None = msgspec.field(default=None, name="computeInstanceID")
    name: str = ""
    memory_mib: _Amount = 0
    cores: _Amount = 0

    def __post_init__(self) -> None:
        if not self.placement.size and not self.name:
            raise ValueError("an instance needs a placement of size 1 or more")

    @classmethod
    def of(cls, grant: Grant) -> "Partition":
        start, size, exclusive = place_of(grant.cost.mask)
        return cls(grant.device_id, grant.profile, Placement(start, size), exclusive=exclusive)

    @property
    def mask(self) -> int:
        return mask_of(self.placement.start, self.placement.size, exclusive=self.exclusive)

    @property
    def place(self) -> tuple[str, str, int]:
        """No two instances have the same."""
        return self.device_id, self.profile + self.name, self.placement.start

    @property
    def shown_state(self) -> State:
        return self.state or (State.IN_USE if self.uuid else State.CREATED)

    def made_as(self, instance: "Partition") -> "Partition":
        ids = {"uuid": instance.uuid, "outer_id": instance.outer_id, "inner_id": instance.inner_id}
        return msgspec.structs.replace(self, state=State.IN_USE, **ids)

    def in_state(self, state: State) -> "Partition":
        return msgspec.structs.replace(self, state=state)


class _Existing(msgspec.Struct):
    version: Literal[1]
    instances: list[Partition]


def plan_partitions(grants_by_container: Iterable[Sequence[Grant]], state: State) -> tuple[Partition, ...]:
    return tuple(
        msgspec.structs.replace(Partition.of(grant), container_index=container, device_index=device, state=state)
        for container, grants in enumerate(grants_by_container)
        for device, grant in enumerate(grants)
        if grant.cost.mask
    )


def encode_partitions(partitions: Sequence[Partition]) -> str:
    return msgspec.json.encode(partitions).decode()


def decode_partitions(value: str | None) -> list[Partition]:
    """In the order of the pod's grants. Raises InputError."""
    partitions = decode_json(value, list[Partition], what="the list of slices") if value else []
    return sorted(partitions, key=lambda partition: (partition.container_index or 0, partition.device_index or 0))


def encode_existing(instances: Sequence[Partition]) -> str:
    return msgspec.json.encode(_Existing(1, list(instances))).decode()


def decode_existing(value: str | None) -> tuple[Partition, ...]:
    """Raises InputError."""
    return tuple(decode_json(value, _Existing, what="it").instances) if value else ()
