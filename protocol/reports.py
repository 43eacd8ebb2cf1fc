"""Node annotations that refine placement. No booking depends on them, so an unreadable one counts as absent."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from protocol.errors import InputError
from protocol.text import INT32_MAX, decode_json

Links = Mapping[str, Mapping[str, int]]
"""How strongly each device is linked to each other one."""

FOREIGN_FORMAT_VERSION = 1


class _Scores(msgspec.Struct):
    uuid: str
    score: dict[str, int] | None = None


class _Foreign(msgspec.Struct):
    version: int
    memory_mib: dict[str, Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]]


def decode_links(value: str | None) -> Links:
    try:
        return {each.uuid: each.score or {} for each in decode_json(value, list[_Scores], what="it")} if value else {}
    except InputError:
        return {}


def encode_foreign(memory_mib: Mapping[str, int]) -> str:
    return msgspec.json.encode(_Foreign(FOREIGN_FORMAT_VERSION, dict(memory_mib))).decode()


def decode_foreign(value: str | None) -> Mapping[str, int]:
    """Per device, the memory that is held by processes of no pod that was given the device."""
    try:
        return decode_json(value, _Foreign, what="it").memory_mib if value else {}
    except InputError:
        return {}
