"""The annotation by which a waiting pod holds room: what its victims are leaving, or its part of a gang's."""

from typing import Literal

import msgspec

from protocol import keys
from protocol.devices import Amount
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.text import decode_json

PREEMPTING = "Preempting"
RECLAIMING = "Reclaiming"
EVICTING_IDLE = "EvictingIdle"
GANG_STARTING = "GangStarting"


class Victim(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    uid: str

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


class GangStart(msgspec.Struct, frozen=True):
    """One try to start members of a gang together. It stays on them once they are bound."""

    id: str
    members: int
    """How many start in it."""
    size: int
    """The gang's minimum."""


class Nomination(msgspec.Struct, frozen=True, omit_defaults=True):
    """The first release writes only the first four fields, and skips the others."""

    version: Literal[1]
    node: str
    loads: dict[str, Amount]
    victims: tuple[Victim, ...]
    """To be evicted."""
    leaving: tuple[Victim, ...] = ()
    """On their way out already, and waited for too."""
    usage: dict[str, int] | None = None
    """What the hold counts against quotas."""
    reason: str = PREEMPTING
    gang: GangStart | None = None

    @property
    def awaited(self) -> tuple[Victim, ...]:
        return self.victims + self.leaving


def encode_nomination(nomination: Nomination) -> str:
    return msgspec.json.encode(nomination).decode()


def read_nomination(pod: Pod) -> Nomination | None:
    """An unreadable one holds nothing."""
    try:
        value = pod.metadata.annotations.get(keys.NOMINATION)
        return decode_json(value, Nomination, what="it") if value else None
    except InputError:
        return None
