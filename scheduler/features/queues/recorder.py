"""Writing down what a successor and the tools cannot work out from the pods."""

import asyncio
import logging

from kube.api import Api, ApiError, namespaced_path
from placement.queues.arbiter import Arbiter
from protocol.codecs.queue_state import QueueState, StoredReservation, encode_state, is_of_a_later_release, state_name
from protocol.objects import ConfigMap
from scheduler.features.queues.source import Source
from scheduler.line.features import Parts

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, parts: Parts, arbiter: Arbiter, source: Source) -> None:
        self._timings = parts.settings.timings
        self._clock = parts.ledger.clock
        self._arbiter = arbiter
        self._source = source
        self._problem = ""

    async def run(self, api: Api) -> None:
        """A new file, or a reservation for another job, is written at once. The rest changes all the time."""
        due_s = self._clock() + self._timings.queue_state_s
        while True:
            await asyncio.sleep(self._timings.retry_s)
            state, stored = self._state(), self._source.state
            is_urgent = state.last_good != stored.last_good or _holders(state) != _holders(stored)
            has_changed = state.history.borrowed != stored.history.borrowed or state.reservations != stored.reservations
            if (is_urgent and not self._problem) or ((has_changed or is_urgent) and self._clock() >= due_s):
                due_s = self._clock() + self._timings.queue_state_s
                await self._write(api, state)

    def _state(self) -> QueueState:
        reservations = tuple(
            StoredReservation(key, sorted(each.ground.cards), each.starts_by_s)
            for key, each in self._arbiter.reservations.all.items()
        )
        return QueueState(self._source.in_force.text, self._arbiter.history.stored(), reservations)

    async def _write(self, api: Api, state: QueueState) -> None:
        namespace, name, stored = self._source.namespace, state_name(self._source.name), self._source.stored
        data, problem = encode_state(state), ""
        try:
            if stored is None:
                present = {key: value for key, value in data.items() if value is not None}
                await api.create(
                    namespaced_path(namespace, "configmaps"), {"metadata": {"name": name}, "data": present}
                )
            elif is_of_a_later_release(stored.data):
                problem = "a later release has written it; delete it to start the history anew"
            else:
                await api.patch(namespaced_path(namespace, "configmaps", name), {"data": data}, ConfigMap)
        except ApiError as error:
            problem = str(error)
        if problem and problem != self._problem:
            log.warning("the queues' history is not saved in ConfigMap %s/%s: %s", namespace, name, problem)
        self._problem = problem


def _holders(state: QueueState) -> set[str]:
    return {reservation.job for reservation in state.reservations}
