"""The queues' parts, put together, and their clock."""

import asyncio

from kube.api import Api
from placement.ledger.feed import Listener
from placement.queues.arbiter import Arbiter
from protocol.booking import Booking
from protocol.objects import Pod
from scheduler.features.queues.gauges import QueueGauges
from scheduler.features.queues.reclaiming import Reclaim
from scheduler.features.queues.recorder import Recorder
from scheduler.features.queues.source import Source
from scheduler.features.queues.telling import Teller
from scheduler.line.features import Feature, Parts
from scheduler.line.pacing import paced
from scheduler.line.unasked import Unasked


def queues(parts: Parts) -> Feature:
    if parts.arbiter is None:
        return Feature()
    source = Source(parts, parts.arbiter)
    unasked = Unasked(parts)
    timekeeper = Timekeeper(parts, parts.arbiter, source, unasked)
    parts.registry.register(QueueGauges(parts, parts.arbiter, source, is_leading=lambda: timekeeper.is_leading))
    return Feature(
        remedies=[Reclaim(parts, parts.arbiter)],
        listeners=[unasked, timekeeper],
        duties=[timekeeper.run, Recorder(parts, parts.arbiter, source).run, Teller(parts, parts.arbiter).run],
        watches=[source.watch_queues, source.watch_state],
    )


class Timekeeper(Listener):
    def __init__(self, parts: Parts, arbiter: Arbiter, source: Source, unasked: Unasked) -> None:
        self.is_leading = False
        self._parts = parts
        self._arbiter = arbiter
        self._source = source
        self._unasked = unasked

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if booking and booking.ticket.deadline_s:
            self._arbiter.reservations.outlook.forget(booking.node)

    async def run(self, api: Api) -> None:
        arbiter, timings, clock = self._arbiter, self._parts.settings.timings, self._parts.ledger.clock
        arbiter.history.restore(self._source.state.history, now_s=arbiter.wall_clock())
        self.is_leading, look_everywhere_s = True, clock() + timings.look_again_s
        try:
            while True:
                self._source.tell_of_problems()
                if arbiter.is_on:
                    await self._tick()
                if arbiter.is_on and clock() >= look_everywhere_s:  # CPU that comes free makes no news.
                    look_everywhere_s = clock() + timings.look_again_s
                    arbiter.look_everywhere()
                await asyncio.sleep(timings.retry_s)
        finally:
            self.is_leading = False
            arbiter.reservations.end_all()

    async def _tick(self) -> None:
        arbiter = self._arbiter
        arbiter.history.advance(arbiter.wall_clock())
        await paced(self._unasked.join_the_line())
        await paced(arbiter.keep_time())
        for key, reservation in arbiter.reservations.all.items():
            if reservation.met_since_s is not None:  # Only backfill can still be in its way.
                self._parts.line.try_remedies_again(key)
