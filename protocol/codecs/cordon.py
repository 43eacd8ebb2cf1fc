"""Cards that are out of service. HAMi's annotation lists them, and ours says why and since when."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from protocol.devices import Device
from protocol.errors import InputError
from protocol.text import comma_list, decode_json

CORDON_NOTES = "slicewise.io/node-cordon-notes"
LONGEST_REASON = 256

_SHORTEST_PREFIX = 8


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    since: str
    reason: str = ""


class _Notes(msgspec.Struct):
    version: Literal[1]
    cards: dict[str, Note]


def encode_notes(notes: Mapping[str, Note]) -> str | None:
    return msgspec.json.encode(_Notes(1, dict(notes)), order="deterministic").decode() if notes else None


def decode_notes(value: str | None) -> dict[str, Note]:
    """By card id. No booking depends on them, so unreadable ones count as absent."""
    try:
        return decode_json(value, _Notes, what="it").cards if value else {}
    except InputError:
        return {}


def cards_named(name: str, devices: Sequence[Device]) -> list[Device]:
    """By its id in any case, by its index, or by the start of its id. An index never means a NIC."""
    wanted = name.lower()
    if same := [device for device in devices if device.id.lower() == wanted]:
        return same
    if name.isdecimal() and len(name) < _SHORTEST_PREFIX:
        return [device for device in devices if device.index == int(name) and device.kind.capacity.memory_mib]
    start = wanted.rstrip(".…")
    return [device for device in devices if len(start) >= _SHORTEST_PREFIX and device.id.lower().startswith(start)]


def cordoned_ids(value: str, devices: Sequence[Device]) -> frozenset[str]:
    """An entry that could mean several cards cordons them all, which is the safe reading."""
    return frozenset(device.id for entry in comma_list(value) for device in cards_named(entry, devices))
