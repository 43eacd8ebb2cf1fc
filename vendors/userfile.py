"""YAML or JSON files that people write, as their editors save them."""

import codecs
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from protocol.errors import InputError

T = TypeVar("T")

MAX_FILE_BYTES = 2**20

_MAX_DEPTH = 16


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
    """Keys match in any case, and numbers may be quoted. Raises InputError, naming the file and the place."""
    try:
        document = yaml.load(read_text(path).expandtabs(2), Loader=_NoAliasLoader)
        return msgspec.convert(_with_plain_keys(document, _MAX_DEPTH), record, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InputError(f"{path} is nested more than {_MAX_DEPTH} levels deep") from None


class _NoAliasLoader(yaml.SafeLoader):
    """Aliases can make a small file stand for a huge one."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported; write the value out")
        return super().compose_node(parent, index)


def _with_plain_keys(value: object, depth_left: int) -> object:
    if depth_left < 0:
        raise RecursionError
    if isinstance(value, dict):
        return {str(key).strip().lower(): _with_plain_keys(item, depth_left - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_plain_keys(item, depth_left - 1) for item in value]
    return value
