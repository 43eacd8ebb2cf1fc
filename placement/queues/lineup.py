"""The waiting jobs, in *lanes* of jobs that differ only in age. If the first finds no room, none of the rest will."""

import itertools
from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from placement.gangs.crew import rules_key
from placement.queues.bids import Bid
from placement.state.queues import Team


class Entry(NamedTuple):
    created_s: float
    number: int
    """Jobs of the same second keep the order of their coming."""
    bid: Bid


class Lane:
    def __init__(self, key: Hashable, shape: Hashable, bid: Bid) -> None:
        self.key = key
        self.shape = shape
        """Equal for lanes that need the same devices, whatever their queue."""
        self.team = bid.team
        self.entries: list[Entry] = []
        """The oldest first."""

    def after(self, entry: Entry) -> Iterator[Entry]:
        """That one may have left."""
        start = bisect_right(self.entries, entry[:2], key=_place)
        return itertools.islice(self.entries, start, None)


class Lineup:
    def __init__(self) -> None:
        self.open_lanes: dict[Hashable, dict[Hashable, Lane]] = {}
        """By shape and key. It lacks those that are parked."""
        self._lanes: dict[Hashable, Lane] = {}
        self._places: dict[str, tuple[Lane, Entry]] = {}
        self._parked: dict[str, dict[Hashable, Lane]] = {}  # By the top of their tree.
        self._lanes_under: dict[str, int] = {}
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._places)

    @property
    def lanes(self) -> Iterable[Lane]:
        return self._lanes.values()

    def bids(self) -> list[Bid]:
        """In the order of their coming."""
        return [entry.bid for _, entry in sorted(self._places.values(), key=lambda place: place[1].number)]

    def bid(self, key: str) -> Bid | None:
        place = self._places.get(key)
        return place[1].bid if place else None

    def put(self, bid: Bid, *, is_alone: bool = False) -> None:
        """A job that `is_alone` has a lane and a shape of its own."""
        job, known = bid.job, self._places.get(bid.job.key)
        entry = Entry(job.created_s, known[1].number if known else next(self._numbers), bid)
        key, shape = (job.key, job.key) if is_alone else _lane_of(bid)
        if known and known[0].key == key and known[0].team is bid.team:
            _take_out(*known)  # The lane stays, and stays parked.
        else:
            self.drop(job.key)
        lane = self._lanes.get(key) or self._new_lane(key, shape, bid)
        insort(lane.entries, entry, key=_place)
        self._places[job.key] = lane, entry

    def drop(self, key: str) -> None:
        if (place := self._places.pop(key, None)) is None:
            return
        lane, entry = place
        _take_out(lane, entry)
        if not lane.entries:
            del self._lanes[lane.key]
            self._close(lane)
            self._parked.get(_top(lane.team), {}).pop(lane.key, None)
            self._lanes_under[_top(lane.team)] -= 1

    def park(self, lane: Lane) -> None:
        """Its queue is at its limit, so new room is of no use to it."""
        if self._lanes.get(lane.key) is lane:
            self._close(lane)
            self._parked.setdefault(_top(lane.team), {})[lane.key] = lane

    def unpark(self, beside: Team) -> bool:
        """All in that queue's tree. Returns whether any job waits there."""
        for lane in self._parked.pop(_top(beside), {}).values():
            self._open(lane)
        return bool(self._lanes_under.get(_top(beside)))

    def _new_lane(self, key: Hashable, shape: Hashable, bid: Bid) -> Lane:
        lane = self._lanes[key] = Lane(key, shape, bid)
        self._lanes_under[_top(lane.team)] = self._lanes_under.get(_top(lane.team), 0) + 1
        self._open(lane)
        return lane

    def _open(self, lane: Lane) -> None:
        self.open_lanes.setdefault(lane.shape, {})[lane.key] = lane

    def _close(self, lane: Lane) -> None:
        alike = self.open_lanes.get(lane.shape, {})
        if alike.pop(lane.key, None) and not alike:
            del self.open_lanes[lane.shape]


def _lane_of(bid: Bid) -> tuple[Hashable, Hashable]:
    job, ticket, first = bid.job, bid.ticket, bid.job.members[0]
    shape = first.fitter.demand.claims, len(job.members)
    marks = ticket.is_protected, ticket.is_backfill, bool(ticket.deadline_s), first.pod.spec.scheduler_name
    rules = rules_key(first.pod), first.pod.has_rules_we_cannot_check
    return (bid.team.name, job.urgency, job.shape, rules, marks), shape


def _take_out(lane: Lane, entry: Entry) -> None:
    del lane.entries[bisect_left(lane.entries, entry[:2], key=_place)]


def _place(entry: Entry) -> tuple[float, int]:
    return entry.created_s, entry.number


def _top(team: Team) -> str:
    return team.above[-1].name if team.above else team.name
