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

_SHORTHAND = re.compile(r"(?P<count>[0-9]{1,6})\s*x\s*(?P<model>[\w-]+)", re.IGNORECASE)
_SOCKETS = 2
_SWITCHES_PER_SOCKET = 2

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
    busy_percent: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0


class _Layout(msgspec.Struct, forbid_unknown_fields=True):
    cards: Annotated[list[CardGroup], msgspec.Meta(min_length=1)]
    version: Literal[1] = 1


def read_layout(text: str, *, models: Collection[str], other_models: Collection[str] = ()) -> list[CardGroup]:
    """The groups of `models`, spelled as there, which must be in upper case. Raises InputError."""
    source, groups = _read_groups(text)
    known = dict.fromkeys([*other_models, *models])
    for group in groups:
        model = group.model.strip().upper()
        if model not in known:
            raise InputError(f"{source}: unknown model {quoted(group.model)}; use one of {', '.join(known)}")
        group.model = model
    counts = [group.count for group in groups]
    if 0 in counts or sum(counts) > MAX_DEVICES:
        raise InputError(f"{source}: a node has from 1 to {MAX_DEVICES} cards")
    own = [group for group in groups if group.model in models]
    _check_no_gaps(own, source)
    return own


def _read_groups(text: str) -> tuple[str, list[CardGroup]]:
    """With the name that errors give for where they came from."""
    matches = [_SHORTHAND.fullmatch(part.strip()) for part in text.split(",")]
    if all(matches):
        groups = [CardGroup(match["model"], int(match["count"])) for match in matches if match]
        return f"--emulate {quoted(text)}", groups
    if os.access(text, os.F_OK):
        return text, read_user_file(Path(text), _Layout).cards
    raise InputError(f"--emulate {quoted(text)} is neither a layout file nor COUNTxMODEL, such as 2xA100-40GB")


def _check_no_gaps(groups: Sequence[CardGroup], source: str) -> None:
    for dimension in ("link_group", "pcie_switch", "socket"):
        lacking = [group for group in groups if getattr(group, dimension) is None]
        if 0 < len(lacking) < len(groups):
            raise InputError(f"{source}: {dimension} has a gap at {lacking[0].model}; give it for all cards or none")


def one_by_one(groups: Sequence[CardGroup]) -> list[CardGroup]:
    return [group for group in groups for _ in range(group.count)]


def emulated_place(cards: Sequence[CardGroup], index: int, *, split_from: int = 4) -> dict[str, str]:
    """A server with so many cards or more spreads them over two sockets, each with two PCIe switches."""
    card = cards[index]
    is_split = len(cards) >= split_from
    switch_in_server = _SOCKETS * _SWITCHES_PER_SOCKET * index // len(cards) if is_split else 0
    usual_numa, switch_in_socket = divmod(switch_in_server, _SWITCHES_PER_SOCKET)
    numa = usual_numa if card.numa is None else card.numa
    return {
        PCIE: f"{numa}.{switch_in_socket}" if card.pcie_switch is None else str(card.pcie_switch),
        NUMA: str(numa),
        SOCKET: str(numa if card.socket is None else card.socket),
    }
