import asyncio
import time
from collections.abc import Sequence

from kube.api import Api
from kube.events import EventWriter
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.ledger.nominations import Nominations
from placement.victims.search import MAX_COMPARED_NODES
from protocol.objects import Pod
from scheduler.features.preemption.feature import LowerPriority, Preemption
from scheduler.line.evictor import Evictor
from scheduler.line.planner import Planner, log
from scheduler.line.waiting import WaitingLine
from scheduler.settings import Timings

__all__ = ["HOLD_LASTS_S", "MAX_COMPARED_NODES", "Preemptor", "log"]

HOLD_LASTS_S = Timings.hold_lasts_s


class Preemptor:
    """A line of its own, with preemption as its one remedy."""

    def __init__(self, ledger: Ledger, events: EventWriter) -> None:
        timings = Timings()
        remedies = [Preemption(LowerPriority(time.time, timings.bearable_wait_s))]
        self._ledger = ledger
        self._line = WaitingLine()
        self._nominations = Nominations(ledger, {})
        self._evictor = Evictor(self._line, ledger, self._nominations, remedies, events, timings)
        self._planner = Planner(self._line, ledger, remedies, self._evictor, events, timings)

    def observe(self, pod: Pod) -> None:
        if pod.metadata.deletion_timestamp:
            self.forget(pod.metadata.uid)
        else:
            self._nominations.put(pod)
            self._evictor.pod_waits(pod)

    def forget(self, uid: str) -> None:
        if self._line.waiter(uid):
            self._ledger.unhold(uid)
        self._line.discard(uid)
        self._nominations.drop(uid)

    def refused(self, pod: Pod, fitter: Fitter, names: Sequence[str]) -> None:
        if pod.metadata.uid not in self._nominations.nominees:  # kube-scheduler's copy may be older than the watch's.
            self.observe(pod)
        self._line.join(self._line.job_of(pod, fitter, names))

    async def run(self, api: Api) -> None:
        await asyncio.gather(self._planner.run(api), self._evictor.run(api))
