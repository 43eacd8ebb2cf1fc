"""What `--emulate` takes: `COUNTxMODEL`, or a layout file."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from protocol.errors import InputError, quoted
from protocol.register import MAX_DEVICES
from vendors.userfile import read_user_file

_SHORTHAND = re.compile(r"([0-9]{1,6})\s*x\s*([\w-]+)", re.IGNORECASE)


class CardGroup(msgspec.Struct, forbid_unknown_fields=True):
    model: str
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_DEVICES)] = 1
    memory_mib: Annotated[int, msgspec.Meta(ge=1, lt=1_000_000)] | None = None
    numa: Annotated[int, msgspec.Meta(ge=0)] | None = None
    fault: str = ""
    foreign_mib: Annotated[int, msgspec.Meta(ge=0, lt=1_000_000)] = 0


class _Layout(msgspec.Struct, forbid_unknown_fields=True):
    cards: Annotated[list[CardGroup], msgspec.Meta(min_length=1)]
    version: Literal[1] = 1


def read_layout(text: str, *, models: Collection[str]) -> list[CardGroup]:
    """Each group's model comes back spelled as in `models`, which must be upper case. Raises InputError."""
    matches = [_SHORTHAND.fullmatch(part.strip()) for part in text.split(",")]
    if all(matches):
        source = f"--emulate {quoted(text)}"
        groups = [CardGroup(match[2], int(match[1])) for match in matches if match]
    elif os.access(text, os.F_OK):
        source = text
        groups = read_user_file(Path(text), _Layout).cards
    else:
        raise InputError(f"--emulate {quoted(text)} is neither a layout file nor COUNTxMODEL, such as 2xA100-40GB")

    for group in groups:
        if (model := group.model.strip().upper()) not in models:
            raise InputError(f"{source}: unknown model {quoted(group.model)}; use one of {', '.join(models)}")
        group.model = model
    if not all(group.count for group in groups) or sum(group.count for group in groups) > MAX_DEVICES:
        raise InputError(f"{source}: a node has from 1 to {MAX_DEVICES} cards")
    return groups
