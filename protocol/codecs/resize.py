"""Resizing a running share: the user's annotation, and the system's answer."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec

from protocol import keys
from protocol.accounting.holders import Holder
from protocol.codecs.assignment import encode_for_pod
from protocol.devices import MILLI_PER_CORE, Amount
from protocol.errors import InputError, quoted
from protocol.objects import Pod
from protocol.quantity import whole_quantity
from protocol.text import decode_json

_BYTES_FROM = 1_000_000
_KEYS = ("gpumem", "gpucores", "container", "id")


class Wish(NamedTuple):
    """None leaves a figure as it is."""

    memory_mib: int | None
    cores: int | None
    container: str = ""


class Target(msgspec.Struct, frozen=True):
    container: str
    memory_mib: Annotated[int, msgspec.Meta(ge=1, lt=_BYTES_FROM)]
    cores: Annotated[int, msgspec.Meta(ge=0, le=100)]

    @property
    def cost(self) -> Amount:
        return Amount(1, self.memory_mib, self.cores * MILLI_PER_CORE)


class Status(msgspec.Struct, frozen=True, omit_defaults=True):
    version: Literal[1]
    request: str
    """The value of the user's annotation that this answers."""
    state: Literal["granted", "done", "refused"]
    message: str = ""
    pending: Target | None = None
    """Booked, and for the node to apply and confirm. A refusal leaves an earlier one in place."""


def read_wish(text: str) -> Wish:
    """Such as `gpumem=6000,gpucores=30,container=main`. An `id` makes the same wish count as new. Raises InputError."""
    items = filter(None, (each.strip() for each in re.split(r"[,;\n]", text)))
    pairs = [(key.strip().lower(), value.strip()) for key, _, value in (item.partition("=") for item in items)]
    values = dict(pairs)
    if len(values) < len(pairs) or values.keys() - set(_KEYS) or not values.keys() & set(_KEYS[:2]):
        raise InputError(f"{quoted(text)} is not of the form gpumem=6000,gpucores=30,container=main")
    memory, cores = (whole_quantity(values[key]) if key in values else None for key in _KEYS[:2])
    if memory and memory >= _BYTES_FROM:
        memory = -(-memory // 2**20)
    if "gpumem" in values and not (memory and memory < _BYTES_FROM and not values["gpumem"].endswith("m")):
        raise InputError(f"gpumem {quoted(values['gpumem'])} is not a number of MiB, such as 6000")
    if "gpucores" in values and (cores is None or cores > 100):
        raise InputError(f"gpucores {quoted(values['gpucores'])} is not a whole number from 0 to 100")
    return Wish(memory, cores, values.get("container", ""))


def encode_status(status: Status) -> str:
    return msgspec.json.encode(status).decode()


def read_status(pod: Pod) -> Status | None:
    try:
        value = pod.metadata.annotations.get(keys.RESIZE_STATUS)
        return decode_json(value, Status, what="it") if value else None
    except InputError:
        return None


def resized(holders: Sequence[Holder], target: Target, *, at_least_as_now: bool = False) -> list[Holder]:
    def changed(holder: Holder) -> Holder:
        grants = (g._replace(cost=target.cost.peak(g.cost) if at_least_as_now else target.cost) for g in holder.grants)
        return holder._replace(grants=tuple(grants))

    return [changed(holder) if holder.container == target.container else holder for holder in holders]


def encode_holders(pod: Pod, holders: Sequence[Holder], *, family: str) -> str:
    return encode_for_pod(pod, {holder.container: holder.grants for holder in holders}, family=family)
