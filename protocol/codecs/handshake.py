"""The handshake annotation. Its times are for people: no decision reads them."""

from datetime import datetime
from enum import Enum

from protocol.family import Names
from protocol.objects import Node


class Handshake(Enum):
    NONE = ""
    REQUESTING = "Requesting"
    DELETED = "Deleted"
    REPORTED = "Reported"


def decode_handshake(value: str) -> Handshake:
    return next((state for state in Handshake if state.value and state.value in value), Handshake.NONE)


def encode_handshake(state: Handshake, now: datetime) -> str:
    if state is Handshake.REPORTED:
        return f"Reported {now:%Y-%m-%d %H:%M:%S.%f %z %Z}"
    return f"{state.value}_{now:%Y-%m-%d %H:%M:%S}"


def has_signed_off(node: Node, names: Names) -> bool:
    """Or has been given up on. It means "down" only for a plugin that answers the handshake."""
    return decode_handshake(node.metadata.annotations.get(names.handshake, "")) is Handshake.DELETED
