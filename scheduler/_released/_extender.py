from collections.abc import Sequence
from typing import Protocol

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.steps import Steps
from protocol.objects import Pod
from scheduler import wire
from scheduler.extender import extender
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingLine
from scheduler.settings import SchedulerSettings


class _Preemptor(Protocol):
    def refused(self, pod: Pod, fitter: Fitter, names: Sequence[str]) -> None: ...


class Extender(extender.Extender):
    def __init__(
        self,
        settings: SchedulerSettings,
        ledger: Ledger,
        waiting: WaitingLine,
        journal: Journal,
        preemptor: _Preemptor | None = None,
    ) -> None:
        super().__init__(settings, ledger, waiting, journal)
        self._preemptor = preemptor

    def placing(self, pod: Pod, names: extender.Offered | None) -> Steps[wire.FilterResult]:
        result = yield from super().placing(pod, names)
        if self._preemptor and result.failed_nodes is not None:
            self._preemptor.refused(pod, self._settings.fitter_for(pod), list(result.failed_nodes))
        return result
