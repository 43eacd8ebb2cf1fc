"""The ConfigMap through which a plan of moves is asked for, followed and stopped. There is one plan at a time."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec

from protocol.codecs.nomination import Victim
from protocol.devices import Amount
from protocol.objects import ConfigMap
from protocol.requests import Host
from protocol.text import decode_json

NAME = "slicewise-moves"
STOP = "stop"
"""The key for the id of a plan that is to end after its present move."""
MOST_MOVES = 2000


class PlannedMove(msgspec.Struct, frozen=True):
    pod: Victim
    source: str
    to: str
    devices: tuple[str, ...]


class Room(msgspec.Struct, frozen=True):
    pod: Victim
    node: str
    loads: dict[str, Amount]
    usage: dict[str, int]
    host: Host
    queue: str


class MovePlan(msgspec.Struct, frozen=True):
    version: Literal[1]
    id: str
    moves: tuple[PlannedMove, ...]
    job: str = ""
    """The key of the waiting job that it is for. With none, it empties the nodes that its pods leave."""
    rooms: tuple[Room, ...] = ()
    """Those of that job's pods."""


class Flight(msgspec.Struct, frozen=True):
    """The move that is under way. It is written before the eviction."""

    room: Room
    owner: str
    shape: str
    """A digest of the pod's requests."""
    began_s: float
    neighbours: tuple[str, ...]
    """The UIDs of the pods that were on the destination before."""


class Phase(StrEnum):
    RUNNING = "running"
    DONE = "done"
    STOPPED = "stopped"


class Progress(msgspec.Struct, frozen=True):
    """Times are in seconds since 1970."""

    version: Literal[1]
    plan: str = ""
    phase: Phase = Phase.RUNNING
    moved: int = 0
    why: str = ""
    flight: Flight | None = None
    at_s: float = 0.0
    recent: tuple[tuple[str, float], ...] = ()
    """The owner and the time of each late move for a job, also of earlier plans."""


class Moves(NamedTuple):
    plan: MovePlan | None = None
    progress: Progress = Progress(1)
    is_to_stop: bool = False

    @property
    def is_running(self) -> bool:
        return self.plan is not None and self.progress.phase is Phase.RUNNING


def encode_moves(**records: MovePlan | Progress) -> Mapping[str, str]:
    return {key: msgspec.json.encode(record).decode() for key, record in records.items()}


def decode_moves(stored: ConfigMap | None) -> Moves:
    """A plan that the scheduler has not taken up has a fresh progress, with no time. Raises InputError."""
    data = stored.data if stored else {}
    plan = decode_json(data["plan"], MovePlan, what="its plan") if "plan" in data else None
    progress = decode_json(data["progress"], Progress, what="its progress") if "progress" in data else Progress(1)
    if plan and progress.plan != plan.id:
        progress = Progress(1, plan.id, recent=progress.recent)
    return Moves(plan, progress, plan is not None and data.get(STOP) == plan.id)
