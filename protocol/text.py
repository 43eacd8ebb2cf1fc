"""Small values as Go programs spell them, and JSON into typed records."""

import re
from typing import TypeVar

import msgspec

from protocol._deep_json import decode_at_any_depth
from protocol.errors import InputError, quoted

T = TypeVar("T")

INT32_MAX = 2**31 - 1

_TRUE = frozenset({"1", "t", "T", "true", "True", "TRUE"})
_FALSE = frozenset({"0", "f", "F", "false", "False", "FALSE"})


def is_true(text: str) -> bool:
    return text in _TRUE


def parse_bool(text: str) -> bool:
    if text not in _TRUE and text not in _FALSE:
        raise InputError(f"{quoted(text)} is not true or false")
    return text in _TRUE


def parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > INT32_MAX:
        raise InputError(f"{quoted(text)} is not a whole number from 0 to {INT32_MAX}")
    return int(text)


def parse_duration_s(text: str) -> float:
    import durationpy  # Here, since `slicewise selftest` runs on machines that have only msgspec.

    try:
        duration = durationpy.from_str(text)
    except durationpy.DurationError:
        raise InputError(f"{quoted(text)} is not a duration; write it like 28s, 5m or 1m30s") from None
    if text.startswith("-"):
        raise InputError(f"{quoted(text)} is not a duration of 0 or more; write it like 28s, 5m or 1m30s")
    return duration.total_seconds()


def comma_list(text: str) -> tuple[str, ...]:
    items = (part.strip() for part in text.split(","))
    return tuple(item for item in items if item)


def limited_list(text: str, *, key: str, most: int, cure: str) -> tuple[str, ...]:
    """The comma list in an annotation. Raises InputError."""
    items = comma_list(text)
    if len(items) > most:
        raise InputError(f"{key} lists {len(items)} items, and the limit is {most}; {cure}")
    return items


def decode_json(data: bytes | str | msgspec.Raw, record: type[T], *, what: str) -> T:
    try:
        return decode_at_any_depth(lambda text: msgspec.json.decode(text, type=record), data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{what} cannot be decoded: {error}") from None
    except RecursionError:
        raise InputError(f"{what} cannot be decoded: it is nested too deeply") from None
