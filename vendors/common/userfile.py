"""YAML or JSON files that people write, as their editors save them."""

import json
import re
from pathlib import Path
from typing import TypeVar

import msgspec
from charset_normalizer import from_bytes

from protocol.errors import InputError
from vendors.common._documents import section_of

T = TypeVar("T")

MAX_FILE_BYTES = 2**20

# The last has a printable character for every byte, so that a comment in any other encoding does no harm.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1256"]
_MAX_DEPTH = 16
_JSON_COMMENT = re.compile(r"^[ \t]*//.*$", re.MULTILINE)
_WHOLE_WITH_POINT = re.compile(r"([0-9]+)\.0+")


def read_text(path: Path, *, max_bytes: int = MAX_FILE_BYTES) -> str:
    """UTF-8, UTF-16 with a BOM, or else Windows' code page. Lines come back ending in LF. Raises InputError."""
    return _plain_lines(_decoded(path, max_bytes))


def _decoded(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB")
    # With no chunk to sample, it takes the first encoding that fits. Its statistics are for prose, and misjudge data.
    return str(from_bytes(data, cp_isolation=_ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False).best())


def _plain_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def read_user_file(path: Path, record: type[T]) -> T:
    """Keys come back in lower case, text is trimmed, and a key with no value is absent. Numbers may be quoted.

    Raises InputError, naming the file and the place.
    """
    return parse_user_text(_decoded(path, MAX_FILE_BYTES), record, source=str(path))


def parse_user_text(text: str, record: type[T], *, source: str) -> T:
    """The same, for text that `source` names."""
    try:
        document = _parse(_plain_lines(text))
        if document is None:
            raise ValueError("it is empty")
        return msgspec.convert(_tidied(document, _MAX_DEPTH), record, strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{source}: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InputError(f"{source} is nested more than {_MAX_DEPTH} levels deep") from None


def _parse(text: str) -> object:
    """The agent reads its node config every second, and JSON's own parser is a hundred times faster."""
    try:
        return json.loads(_JSON_COMMENT.sub("", text), object_pairs_hook=section_of, parse_float=str, parse_int=str)
    except json.JSONDecodeError:
        from vendors.common._yaml import load_yaml

        return load_yaml(text.expandtabs(2), max_depth=_MAX_DEPTH + 2)  # It counts the root, and keys with no value.


def _tidied(value: object, depth_left: int) -> object:
    if depth_left < 0:
        raise RecursionError
    if isinstance(value, dict):
        return {key: _tidied(item, depth_left - 1) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_tidied(item, depth_left - 1) for item in value]
    if isinstance(value, str):
        text = value.strip()
        whole_number = _WHOLE_WITH_POINT.fullmatch(text)
        return whole_number[1] if whole_number else text
    return value
