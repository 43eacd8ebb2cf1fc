"""The node lock annotation: `<RFC 3339 time>,<namespace>,<pod name>`, or a bare time."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from protocol.errors import InputError, quoted
from protocol.objects import Pod

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class Owner(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def of(cls, pod: Pod) -> "Owner":
        return cls(pod.metadata.namespace, pod.metadata.name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def encode_lock(owner: Owner | None, now: datetime) -> str:
    time = f"{now.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return ",".join((time, *owner)) if owner else time


def decode_lock(value: str) -> Owner | None:
    """The lock's owner, or None for a bare time."""
    time, *names = value.split(",")
    try:
        datetime.fromisoformat(time)
        readable = len(names) in (0, 2) and all(_NAME.fullmatch(name) for name in names)
    except ValueError:
        readable = False
    if not readable:
        raise InputError(f"{quoted(value)} is not of the form TIME,NAMESPACE,POD")
    return Owner(*names) if names else None


def owner_of(value: str) -> Owner | None:
    """Like `decode_lock`, but an absent or unreadable lock is nobody's."""
    try:
        return decode_lock(value)
    except InputError:
        return None
