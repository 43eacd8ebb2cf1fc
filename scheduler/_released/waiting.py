from kube.api import Api
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from protocol.objects import Pod
from scheduler.line.turns import Turns, log
from scheduler.line.waiting import WaitingLine
from scheduler.settings import Timings

__all__ = ["WaitingPods", "log"]


class WaitingPods(WaitingLine):
    """It only wakes, and holds no room: its ledger's owner knows of no holds that lapse."""

    def uids(self) -> list[str]:
        return [waiter.job.key for waiter in self._waiters.values() if not waiter.is_woken]

    def add(self, pod: Pod, fitter: Fitter) -> None:
        self.join(self.job_of(pod, fitter))

    async def run(self, api: Api, ledger: Ledger) -> None:
        await Turns(self, ledger, Timings(), scheduler_name=None).run(api)
