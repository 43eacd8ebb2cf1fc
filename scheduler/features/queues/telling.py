"""Telling each waiting job its place, in events on its pods."""

import asyncio
from itertools import islice
from typing import NamedTuple

from kube.api import Api
from placement.queues.arbiter import Arbiter
from placement.queues.report import Place, in_words, places
from placement.steps import Steps
from protocol.codecs.queue_state import StoredReservation
from scheduler.line.features import Parts
from scheduler.line.pacing import paced

_REST_FOR_EACH_JOB_S = 0.004  # A round looks at every job, so a long line has fewer.
_MOST_TOLD_IN_A_ROUND = 100
_MOST_TOLD_OF_A_GANG = 16
_MOST_HURRIED = 32
_NEARLY_NEXT = 3


class _Told(NamedTuple):
    queue: str
    number: int
    is_reserved_for: bool
    starts_by_minute: int

    def is_outdated_by(self, now: "_Told") -> bool:
        """Far back, a place is worth an event only once it has halved or doubled."""
        if self._replace(number=0) != now._replace(number=0):
            return True
        nearer, further = sorted((self.number, now.number))
        return nearer != further and (nearer <= _NEARLY_NEXT or further >= 2 * nearer)


class Teller:
    def __init__(self, parts: Parts, arbiter: Arbiter) -> None:
        self._parts = parts
        self._arbiter = arbiter
        self._told: dict[str, _Told] = {}

    async def run(self, api: Api) -> None:
        while True:
            await asyncio.sleep(
                self._parts.settings.timings.retell_s + len(self._arbiter.lineup) * _REST_FOR_EACH_JOB_S
            )
            await paced(self._go_through_the_line())

    def _go_through_the_line(self) -> Steps[None]:
        lineup, told, hurried = self._arbiter.lineup, 0, 0
        self._told = {key: each for key, each in self._told.items() if lineup.bid(key)}
        for place in places(list(lineup.lanes)):
            bid = place.bid
            if lineup.bid(bid.job.key) and not any(map(self._parts.ledger.hold_of, bid.job.uids())):
                if told < _MOST_TOLD_IN_A_ROUND and self._tell(place):
                    told += 1
                if hurried < _MOST_HURRIED and any(map(bid.is_entitled, bid.needs.by_pool)):
                    hurried += 1  # A borrower may have passed `minRuntime` by now.
                    self._parts.line.try_remedies_again(bid.job.key)
            yield

    def _tell(self, place: Place) -> bool:
        job, own = place.bid.job, self._arbiter.reservations.all.get(place.bid.job.key)
        stored = StoredReservation(job.key, sorted(own.ground.cards), own.starts_by_s) if own else None
        now = _Told(place.bid.team.name, place.number, own is not None, int((own and own.starts_by_s) or 0) // 60)
        if job.key in self._told and not self._told[job.key].is_outdated_by(now):
            return False
        self._told[job.key] = now
        message = in_words(place, stored)
        for member in islice(job.members, _MOST_TOLD_OF_A_GANG):
            self._parts.events.emit(member.pod.metadata, "QueueWaiting", message)
        return True
