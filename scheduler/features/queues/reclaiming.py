"""Making room for a job by taking back what was lent."""

from collections.abc import Iterator

from placement.queues.arbiter import Arbiter
from placement.state.occupants import Occupant
from placement.victims.job import Job
from protocol.codecs.nomination import RECLAIMING
from protocol.objects import Pod
from scheduler.line.features import Attempt, Parts, Words


class Reclaim:
    def __init__(self, parts: Parts, arbiter: Arbiter) -> None:
        self.words = Words(RECLAIMING, "ReclaimFailed", "Reclaimed", "borrowers", self._right_of)
        self._ledger = parts.ledger
        self._bearable_wait_s = parts.settings.timings.bearable_wait_s
        self._arbiter = arbiter

    def attempts(self, job: Job) -> Iterator[Attempt]:
        if not self._arbiter.is_on:
            return
        for aimed, claim in self._arbiter.claims(job, bearable_wait_s=self._bearable_wait_s):
            anywhere = aimed.beyond_the_offered_nodes(self._ledger.all_node_names() or self._ledger.nodes)
            yield Attempt(anywhere, claim, is_beyond_offered_nodes=all(each.nodes for each in anywhere.members))

    def may_still_evict(self, pod: Pod, victim: Occupant) -> bool:
        """The queues may have changed since the plan, or the victim's other pods have ended. A gang goes whole."""
        charge = self._ledger.queues.charges.get(victim.uid)
        if charge is None or victim.booking is None or charge.is_protected or charge.team.queue.is_kueues:
            return False
        if victim.booking.ticket.is_backfill or self._ledger.gangs.of(victim.uid):
            return True
        return any(charge.team.borrowed(pool) for pool in charge.by_pool)

    def _right_of(self, pod: Pod) -> str:
        queues = self._ledger.queues
        return f"of queue {queues.team_of_pod(pod).name}, since this room was only lent" if queues.config else "as lent"
