"""The register annotation, in which a node's plugin lists its devices. Text up to HAMi v2.7, JSON since."""

import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, NamedTuple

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


class _Profile(msgspec.Struct, rename="camel", omit_defaults=True):
    name: str
    memory_mib: _Count = msgspec.field(name="memoryMB")
    core: _Count
    slice_count: _Count
    placements: Annotated[list[Placement], msgspec.Meta(max_length=MAX_PLACES)]
    exclusive: bool = False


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


class Register(NamedTuple):
    devices: tuple[Device, ...]
    answers_handshake: bool
    """True for plugins that write the text form, and for ours."""
    is_ours: bool = False


def encode_register(devices: Iterable[Device]) -> str:
    entries = [
        _Entry(
            id=device.id,
            index=device.index,
            count=device.kind.capacity.slots,
            devmem=device.kind.capacity.memory_mib,
            devcore=device.kind.capacity.cores,
            type=device.kind.model,
            numa=device.numa,
            mode=device.kind.mode,
            health=device.healthy,
            slicewise=_Extension(
                version=FORMAT_VERSION,
                fault=device.fault,
                parts=device.kind.parts or msgspec.UNSET,
                resources=device.kind.resources or msgspec.UNSET,
                withheld_mib=device.withheld_mib or msgspec.UNSET,
            ),
            profiles=[
                _Profile(*each[:4], [Placement(*place) for place in each.placements], each.exclusive)
                for each in device.kind.profiles
            ]
            or msgspec.UNSET,
        )
        for device in devices
    ]
    return msgspec.json.encode(entries).decode()


def encode_text_register(devices: Iterable[Device]) -> str:
    """The seven fields that every release from v2.4 to v2.7 reads. They leave no room for modes or profiles."""
    return "".join(
        f"{each.id},{each.kind.capacity.slots},{each.kind.capacity.memory_mib},{each.kind.capacity.cores},"
        f"{re.sub('[,:]', ' ', each.kind.model)},{each.numa},{str(each.healthy and not each.kind.profiles).lower()}:"
        for each in devices
    )


def decode_register(value: str, *, family: str) -> Register:
    """A device with no stated mode gets an empty one, which its family reads as its default."""
    value = value.strip()
    is_text = not value.startswith(("[", "{")) and value != "null"
    if is_text:
        entries = [_text_entry(card, position) for position, card in enumerate(filter(None, value.split(":")))]
    else:
        entries = [] if value == "null" else decode_json(value, list[_Entry], what="the JSON")
    if len(entries) > MAX_DEVICES:
        raise InputError(f"it lists {len(entries)} devices, and the limit is {MAX_DEVICES}")
    seen: set[str] = set()
    for entry in entries:
        if entry.id in seen:
            raise InputError(f"it lists device {quoted(entry.id)} twice")
        if not entry.id or any(mark in entry.id for mark in ",:;[") or entry.id != entry.id.strip():
            raise InputError(f"{quoted(entry.id)} is not a device id")
        seen.add(entry.id)
    return Register(
        tuple(_device(entry, family) for entry in entries),
        answers_handshake=bool(entries) and (is_text or entries[0].slicewise is not None),
        is_ours=bool(entries) and entries[0].slicewise is not None,
    )


def _text_entry(card: str, position: int) -> _Entry:
    fields = [field.strip() for field in card.split(",")]
    if not 7 <= len(fields) <= 9:
        raise InputError(f"card {quoted(card)} has {len(fields)} fields instead of 7 to 9")
    return _Entry(
        id=fields[0],
        count=parse_count(fields[1]),
        devmem=parse_count(fields[2]),
        devcore=parse_count(fields[3]),
        type=fields[4],
        numa=-1 if fields[5] == "-1" else parse_count(fields[5]),
        health=parse_bool(fields[6]),
        index=parse_count(fields[7]) if len(fields) > 7 else position,
        mode=fields[8] if len(fields) > 8 else "",
    )


def _device(entry: _Entry, family: str) -> Device:
    capacity = Amount(entry.count, entry.devmem, entry.devcore * MILLI_PER_CORE)
    stated_fault = entry.slicewise.fault if entry.slicewise else ""
    fault = "" if entry.health else stated_fault or "its plugin reports it as unhealthy"
    parts = entry.slicewise.parts or 0 if entry.slicewise else 0
    resources = entry.slicewise.resources or () if entry.slicewise else ()
    withheld_mib = entry.slicewise.withheld_mib or 0 if entry.slicewise else 0
    profiles = tuple(
        Profile(
            p.name, p.memory_mib, p.core, p.slice_count, tuple((e.start, e.size) for e in p.placements), p.exclusive
        )
        for p in entry.profiles or ()
        if p.placements
    )
    return Device(
        sys.intern(entry.id),
        _shared(Kind(family, entry.type, entry.mode, capacity, parts, profiles, resources)),
        entry.index,
        entry.numa,
        fault,
        withheld_mib,
    )


@lru_cache(maxsize=1024)
def _shared(kind: Kind) -> Kind:
    """So that a large cluster holds each kind once."""
    return kind
