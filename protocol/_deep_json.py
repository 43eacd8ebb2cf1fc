"""The API server accepts JSON nested 10,000 deep, as in a pod's `managedFields`. Our decoder stops near 1,000."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_DEEPEST_READ = 100
_DEEPEST_SENT = 10_100  # With room for the list or the event around an object.
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{}]', re.DOTALL)


def decode_at_any_depth(decode: Callable[[Any], T], data: Any) -> T:
    """What lies deeper than anything that we read becomes null. Raises RecursionError if no API server sent it."""
    try:
        return decode(data)
    except RecursionError:
        return decode(_flattened(data.encode() if isinstance(data, str) else bytes(data)))


def _flattened(data: bytes) -> bytes:
    pieces, depth, kept_from = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        first_byte = data[token.start()]
        if first_byte in b"[{":
            depth += 1
            if depth == _DEEPEST_READ:
                pieces += [data[kept_from : token.start()], b"null"]
            elif depth > _DEEPEST_SENT:
                raise RecursionError
        elif first_byte in b"]}":
            if depth == _DEEPEST_READ:
                kept_from = token.end()
            depth -= 1
    if depth:
        raise RecursionError
    return b"".join([*pieces, data[kept_from:]])
