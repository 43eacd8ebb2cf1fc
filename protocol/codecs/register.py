"""The register annotation, in which a node's plugin lists its devices. Text up to HAMi v2.7, JSON since."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec

from protocol.codecs.partitions import Placement
from protocol.devices import MAX_PLACES, MILLI_PER_CORE, Amount, Device, Kind, Profile
from protocol.errors import InputError, quoted
from protocol.text import INT32_MAX, decode_json, parse_bool, parse_count

MAX_DEVICES = 128
FORMAT_VERSION = 1

_Count = Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]


class _Extension(msgspec.Struct):
    """What only our plugin writes. HAMi's readers skip it."""

    version: int
    fault: str = ""
    parts: _Count | msgspec.UnsetType = msgspec.UNSET
    resources: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    withheld_mib: _Count | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="withheldMiB")
    broken: bool | msgspec.UnsetType = msgspec.UNSET


_NO_EXTENSION = _Extension(FORMAT_VERSION)


class _Profile(msgspec.Struct, rename="camel", omit_defaults=True):
    name: str
    memory_mib: _Count = msgspec.field(name="memoryMB")
    core: _Count
    slice_count: _Count
    placements: Annotated[list[Placement], msgspec.Meta(max_length=MAX_PLACES)]
    exclusive: bool = False

    @classmethod
    def of(cls, profile: Profile) -> "_Profile":
        placements = [Placement(start, size) for start, size in profile.placements]
        return cls(profile.name, profile.memory_mib, profile.cores, profile.slice_count, placements, profile.exclusive)

    def decoded(self) -> Profile:
        placements = tuple((placement.start, placement.size) for placement in self.placements)
        return Profile(self.name, self.memory_mib, self.core, self.slice_count, placements, self.exclusive)


class _Entry(msgspec.Struct):
    id: str
    index: _Count = 0
    count: _Count = 0
    devmem: _Count = 0
    devcore: _Count = 0
    type: str = ""
    numa: int = 0
    mode: str = ""
    health: bool = False
    slicewise: _Extension | None = None
    profiles: Annotated[list[_Profile], msgspec.Meta(max_length=64)] | msgspec.UnsetType | None = msgspec.field(
        default=msgspec.UNSET, name="migProfiles"
    )
    custominfo: Any = msgspec.UNSET
    """Whatever the vendor's plugin likes. Only an object is kept."""


class Register(NamedTuple):
    devices: tuple[Device, ...]
    answers_handshake: bool
    """True for plugins that write the text form, and for ours."""
    is_ours: bool = False


def encode_register(devices: Iterable[Device]) -> str:
    return msgspec.json.encode([_entry(device) for device in devices]).decode()


def encode_text_register(devices: Iterable[Device]) -> str:
    """The seven fields that every release from v2.4 to v2.7 reads. They leave no room for modes or profiles."""
    return "".join(map(_text_card, devices))


def decode_register(value: str, *, family: str, with_custom_info: bool = False) -> Register:
    """A device with no stated mode gets an empty one, which its family reads as its default."""
    value = value.strip()
    is_text = not value.startswith(("[", "{")) and value != "null"
    entries = _text_entries(value) if is_text else _json_entries(value)
    _check_ids(entries)
    if not entries:
        return Register((), answers_handshake=False)
    is_ours = entries[0].slicewise is not None
    devices = tuple(_device(entry, family, with_custom_info) for entry in entries)
    return Register(devices, answers_handshake=is_text or is_ours, is_ours=is_ours)


def checked_devices(devices: Sequence[Device]) -> tuple[Device, ...]:
    """For a register in a vendor's own format. Raises InputError."""
    _check_ids(devices)
    return tuple(replace(device, kind=_shared(device.kind)) for device in devices)


def _entry(device: Device) -> _Entry:
    kind = device.kind
    return _Entry(
        id=device.id,
        index=device.index,
        count=kind.capacity.slots,
        devmem=kind.capacity.memory_mib,
        devcore=kind.capacity.cores,
        type=kind.model,
        numa=device.numa,
        mode=kind.mode,
        health=device.healthy,
        slicewise=_Extension(
            version=FORMAT_VERSION,
            fault=device.fault,
            parts=kind.parts or msgspec.UNSET,
            resources=kind.resources or msgspec.UNSET,
            withheld_mib=device.withheld_mib or msgspec.UNSET,
            broken=device.is_broken or msgspec.UNSET,
        ),
        profiles=[_Profile.of(profile) for profile in kind.profiles] or msgspec.UNSET,
        custominfo=dict(device.custom_info) or msgspec.UNSET,
    )


def _text_card(device: Device) -> str:
    capacity = device.kind.capacity
    model = re.sub("[,:]", " ", device.kind.model)
    health = "true" if device.healthy and not device.kind.profiles else "false"
    return f"{device.id},{capacity.slots},{capacity.memory_mib},{capacity.cores},{model},{device.numa},{health}:"


def _json_entries(value: str) -> list[_Entry]:
    return [] if value == "null" else decode_json(value, list[_Entry], what="the JSON")


def _text_entries(value: str) -> list[_Entry]:
    cards = [card for card in value.split(":") if card]
    return [_text_entry(card, position) for position, card in enumerate(cards)]


def _text_entry(card: str, position: int) -> _Entry:
    fields = [field.strip() for field in card.split(",")]
    if not 7 <= len(fields) <= 9:
        raise InputError(f"card {quoted(card)} has {len(fields)} fields instead of 7 to 9")
    device_id, count, devmem, devcore, model, numa, health = fields[:7]
    return _Entry(
        id=device_id,
        count=parse_count(count),
        devmem=parse_count(devmem),
        devcore=parse_count(devcore),
        type=model,
        numa=-1 if numa == "-1" else parse_count(numa),
        health=parse_bool(health),
        index=parse_count(fields[7]) if len(fields) > 7 else position,
        mode=fields[8] if len(fields) > 8 else "",
    )


def _check_ids(entries: Sequence[_Entry | Device]) -> None:
    if len(entries) > MAX_DEVICES:
        raise InputError(f"it lists {len(entries)} devices, and the limit is {MAX_DEVICES}")
    seen: set[str] = set()
    for entry in entries:
        if entry.id in seen:
            raise InputError(f"it lists device {quoted(entry.id)} twice")
        if not entry.id or any(mark in entry.id for mark in ",:;[") or entry.id != entry.id.strip():
            raise InputError(f"{quoted(entry.id)} is not a device id")
        seen.add(entry.id)


def _device(entry: _Entry, family: str, with_custom_info: bool) -> Device:
    extension = entry.slicewise or _NO_EXTENSION
    kind = Kind(
        family=family,
        model=entry.type,
        mode=entry.mode,
        capacity=Amount(entry.count, entry.devmem, entry.devcore * MILLI_PER_CORE),
        parts=extension.parts or 0,
        profiles=tuple(profile.decoded() for profile in entry.profiles or () if profile.placements),
        resources=extension.resources or (),
    )
    return Device(
        id=sys.intern(entry.id),
        kind=_shared(kind),
        index=entry.index,
        numa=entry.numa,
        fault="" if entry.health else extension.fault or "its plugin reports it as unhealthy",
        withheld_mib=extension.withheld_mib or 0,
        custom_info=entry.custominfo if with_custom_info and isinstance(entry.custominfo, dict) else {},
        is_broken=extension.broken is True and not entry.health,
    )


@lru_cache(maxsize=1024)
def _shared(kind: Kind) -> Kind:
    """So that a large cluster holds each kind once."""
    return kind
