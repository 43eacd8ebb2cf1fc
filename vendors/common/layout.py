"""What `--emulate` takes: `COUNTxMODEL`, or a layout file."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from protocol.codecs.register import MAX_DEVICES
from protocol.errors import InputError, quoted
from protocol.topology import NUMA, PCIE, SOCKET
from vendors.common.userfile import read_user_file

_SHORTHAND = re.compile(r"([0-9]{1,6})\s*x\s*([\w-]+)", re.IGNORECASE)
_SWITCHES = 4

_Number = Annotated[int, msgspec.Meta(ge=0)]


class CardGroup(msgspec.Struct, forbid_unknown_fields=True):
    model: str
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_DEVICES)] = 1
    memory_mib: Annotated[int, msgspec.Meta(ge=1, lt=1_000_000)] | None = None
    numa: _Number | None = None
    fault: str = ""
    foreign_mib: Annotated[int, msgspec.Meta(ge=0, lt=1_000_000)] = 0
    link_group: _Number | None = None
    pcie_switch: _Number | None = None
    socket: _Number | None = None


class _Layout(msgspec.Struct, forbid_unknown_fields=True):
    cards: Annotated[list[CardGroup], msgspec.Meta(min_length=1)]
    version: Literal[1] = 1


def read_layout(text: str, *, models: Collection[str], other_models: Collection[str] = ()) -> list[CardGroup]:
    """The groups of `models`, spelled as there, which must be in upper case. Raises InputError."""
    matches = [_SHORTHAND.fullmatch(part.strip()) for part in text.split(",")]
    if all(matches):
        source = f"--emulate {quoted(text)}"
        groups = [CardGroup(match[2], int(match[1])) for match in matches if match]
    elif os.access(text, os.F_OK):
        source = text
        groups = read_user_file(Path(text), _Layout).cards
    else:
        raise InputError(f"--emulate {quoted(text)} is neither a layout file nor COUNTxMODEL, such as 2xA100-40GB")

    known = dict.fromkeys([*other_models, *models])
    for group in groups:
        if (model := group.model.strip().upper()) not in known:
            raise InputError(f"{source}: unknown model {quoted(group.model)}; use one of {', '.join(known)}")
        group.model = model
    if not all(group.count for group in groups) or sum(group.count for group in groups) > MAX_DEVICES:
        raise InputError(f"{source}: a node has from 1 to {MAX_DEVICES} cards")
    own = [group for group in groups if group.model in models]
    for dimension in ("link_group", "pcie_switch", "socket"):
        if 0 < len(lacking := [group for group in own if getattr(group, dimension) is None]) < len(own):
            raise InputError(f"{source}: {dimension} has a gap at {lacking[0].model}; give it for all cards or none")
    return own


def one_by_one(groups: Sequence[CardGroup]) -> list[CardGroup]:
    return [group for group in groups for _ in range(group.count)]


def emulated_place(cards: Sequence[CardGroup], index: int, *, split_from: int = 4) -> dict[str, str]:
    """A server with so many cards or more spreads them over two sockets, each with two PCIe switches."""
    card, is_split = cards[index], len(cards) >= split_from
    numa = 2 * index // len(cards) * is_split if card.numa is None else card.numa
    usual_switch = f"{numa}.{_SWITCHES * index // len(cards) % 2 * is_split}"
    return {
        PCIE: usual_switch if card.pcie_switch is None else str(card.pcie_switch),
        NUMA: str(numa),
        SOCKET: str(numa if card.socket is None else card.socket),
    }
