"""YAML or JSON files that people write, as their editors save them."""

import codecs
import json
import re
from collections import Counter
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from protocol.errors import InputError, quoted

T = TypeVar("T")

MAX_FILE_BYTES = 2**20

_MAX_DEPTH = 16
_JSON_COMMENT = re.compile(r"^[ \t]*//.*$", re.MULTILINE)
_WHOLE_WITH_POINT = re.compile(r"([0-9]+)\.0+")


def read_text(path: Path, *, max_bytes: int = MAX_FILE_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a BOM, or else Windows' code page. Lines come back ending in LF."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MiB")
    try:
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def read_user_file(path: Path, record: type[T]) -> T:
    """Keys come back in lower case, text is trimmed, and a key with no value is absent. Numbers may be quoted.

    Raises InputError, naming the file and the place.
    """
    text = read_text(path)
    try:
        if (document := _parse(text)) is None:
            raise ValueError("it is empty")
        return msgspec.convert(_tidied(document, _MAX_DEPTH), record, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError, ValueError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InputError(f"{path} is nested more than {_MAX_DEPTH} levels deep") from None


class _Pairs(tuple[tuple[object, object], ...]):
    """A mapping as it was written, so that a key given twice can be told."""


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):  # They can make a small file stand for a huge one.
            raise yaml.YAMLError("aliases (*name) are not supported; write the value out")
        return super().compose_node(parent, index)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        if isinstance(node, yaml.MappingNode):
            return _Pairs((self.construct_object(key), self.construct_object(value)) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.construct_object(item) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        if node.tag.endswith(":bool"):
            return self.bool_values.get(node.value.lower(), node.value)
        return str(node.value)  # YAML's own numbers surprise: it reads 010 as 8.


def _parse(text: str) -> object:
    try:
        return json.loads(_JSON_COMMENT.sub("", text), object_pairs_hook=_Pairs, parse_float=str, parse_int=str)
    except json.JSONDecodeError:
        return yaml.load(text.expandtabs(2), Loader=_Loader)


def _tidied(value: object, depth_left: int) -> object:
    if depth_left < 0:
        raise RecursionError
    if isinstance(value, _Pairs):
        names = [str(key).strip().lower() for key, _ in value]
        if repeated := [name for name, times in Counter(names).items() if times > 1]:
            raise ValueError(f"key {quoted(repeated[0])} is given twice")
        return {
            name: _tidied(item, depth_left - 1)
            for name, (_, item) in zip(names, value, strict=True)
            if item is not None
        }
    if isinstance(value, list):
        return [_tidied(item, depth_left - 1) for item in value]
    if isinstance(value, str):
        return whole[1] if (whole := _WHOLE_WITH_POINT.fullmatch(value.strip())) else value.strip()
    return value
