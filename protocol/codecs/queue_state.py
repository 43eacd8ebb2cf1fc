"""What the leader keeps of the queues for its successor and the tools, in a ConfigMap beside the operator's."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from protocol.errors import InputError, quoted
from protocol.queues.config import FILE_KEY
from protocol.text import decode_json

_VERSION = "1"


class StoredHistory(msgspec.Struct, frozen=True, rename="camel"):
    at_s: float = 0.0
    """In seconds since 1970."""
    borrowed: dict[str, dict[str, float]] = {}
    """By queue and pool, the decayed mean in thousandths of a card."""


class StoredReservation(msgspec.Struct, frozen=True, rename="camel"):
    job: str
    """A pod's UID, or gang/NAMESPACE/NAME."""
    nodes: list[str] = []
    starts_by_s: float | None = None


class QueueState(NamedTuple):
    last_good: str | None = None
    """The last valid text of the operator's file."""
    history: StoredHistory = StoredHistory()
    reservations: tuple[StoredReservation, ...] = ()


def state_name(name: str) -> str:
    """From that of the operator's ConfigMap."""
    return f"{name}-state"


def encode_state(state: QueueState) -> dict[str, str | None]:
    """As a merge patch of the ConfigMap's data."""
    return {
        "version": _VERSION,
        FILE_KEY: state.last_good,
        "history": msgspec.json.encode(state.history).decode(),
        "reservations": msgspec.json.encode(state.reservations).decode(),
    }


def is_of_a_later_release(data: Mapping[str, str]) -> bool:
    version = data.get("version", _VERSION)
    return version.isdigit() and version != _VERSION


def decode_state(data: Mapping[str, str]) -> QueueState:
    """The chart makes the ConfigMap with no data. Raises InputError."""
    if is_of_a_later_release(data):
        raise InputError(f"its version is {quoted(data['version'])}, which only a later release reads")
    return QueueState(
        data.get(FILE_KEY),
        decode_json(data.get("history", "{}"), StoredHistory, what="its key history"),
        decode_json(data.get("reservations", "[]"), tuple[StoredReservation, ...], what="its key reservations"),
    )
