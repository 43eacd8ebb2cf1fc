"""What the ledger keeps of one pod."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from placement.fit.fitter import Fitter
from protocol.booking import Booking
from protocol.codecs.nomination import Victim
from protocol.objects import Pod
from protocol.requests import NO_HOST, Assignment, Host


class State(Enum):
    RESERVED = "reserved"
    BINDING = "binding"
    BOUND = "bound"


class Plan(NamedTuple):
    """A placement that only this process knows of so far."""

    pod: Pod
    fitter: Fitter
    node: str
    assignment: Assignment


class Entry(Struct, frozen=True, gc=False):
    state: State
    booking: Booking
    plan: Plan | None = None


class Hold(Struct, frozen=True):
    """Room that is kept for a pod. It is a whole booking: devices, quota, CPU and memory."""

    booking: Booking
    reason: str
    """One word, by which the part that made the hold knows it again."""
    host: Host = NO_HOST
    deadline_s: float | None = None
    """On the ledger's clock. Without one, it lasts until its maker or the pod's annotation ends it."""
    awaited: tuple[Victim, ...] = ()
    """The pods that must go before the room is free."""
    left_by: str = ""
    """The UID of the pod whose room this was, if the hold only outlasts that pod for a moment."""

    @property
    def node(self) -> str:
        return self.booking.node


def hold_key(uid: str) -> str:
    """Under which a node lists the pod's hold among its bookings."""
    return f"{uid}/hold"


def uid_of_key(key: str) -> str:
    return key.removesuffix("/hold")
