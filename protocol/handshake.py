"""The handshake annotation. Its times are for people: no decision reads them."""

from datetime import datetime
from enum import Enum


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
