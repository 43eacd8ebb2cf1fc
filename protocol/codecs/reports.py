"""Node annotations that refine placement. No booking depends on them, so an unreadable one counts as absent."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from protocol.errors import InputError
from protocol.text import INT32_MAX, decode_json
from protocol.topology import Links

Associated = Mapping[str, Mapping[str, int]]
"""For each resource of another plugin, how many of its devices are free on each NUMA node."""

FOREIGN_FORMAT_VERSION = 1


class _Scores(msgspec.Struct):
    uuid: str
    score: dict[str, int] | None = None


class _Foreign(msgspec.Struct):
    version: int
    memory_mib: dict[str, Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]]


class _Associated(msgspec.Struct):
    version: Literal[1]
    free: dict[str, dict[str, int]]


class Disagreements(msgspec.Struct, omit_defaults=True):
    """Between the pods' assignments and what the kubelet has given out, as NAMESPACE/NAME."""

    version: Literal[1]
    unbooked: list[str] = msgspec.field(default_factory=list)
    unserved: list[str] = msgspec.field(default_factory=list)


def encode_links(links: Links) -> str:
    return msgspec.json.encode([_Scores(uuid, dict(score)) for uuid, score in links.items()]).decode()


def decode_links(value: str | None) -> Links:
    try:
        devices = decode_json(value, list[_Scores], what="it") if value else []
    except InputError:
        return {}
    return {device.uuid: device.score or {} for device in devices}


def encode_memory(memory_mib: Mapping[str, int]) -> str:
    return msgspec.json.encode(_Foreign(FOREIGN_FORMAT_VERSION, dict(memory_mib))).decode()


def decode_memory(value: str | None) -> Mapping[str, int]:
    """Per device. The annotations of foreign memory and of all memory in use have this one form."""
    try:
        return decode_json(value, _Foreign, what="it").memory_mib if value else {}
    except InputError:
        return {}


def encode_associated(free: Associated) -> str:
    listed = {resource: dict(by_numa) for resource, by_numa in free.items()}
    return msgspec.json.encode(_Associated(1, listed), order="deterministic").decode()


def decode_associated(value: str | None) -> Associated:
    try:
        return decode_json(value, _Associated, what="it").free if value else {}
    except InputError:
        return {}


def encode_disagreements(disagreements: Disagreements) -> str | None:
    return msgspec.json.encode(disagreements).decode() if disagreements != Disagreements(1) else None


def decode_disagreements(value: str | None) -> Disagreements:
    try:
        return decode_json(value, Disagreements, what="it") if value else Disagreements(1)
    except InputError:
        return Disagreements(1)
