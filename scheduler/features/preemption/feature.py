"""Making room for a pod by evicting pods of lower priority."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from placement.ledger.draft import Draft
from placement.queues.arbiter import Arbiter
from placement.state.occupants import Occupant
from placement.state.queues import QueueBook
from placement.steps import Steps
from placement.victims.job import Job
from placement.victims.on_node import Pods, Price
from placement.victims.search import make_room
from protocol.codecs.nomination import PREEMPTING
from protocol.objects import Pod
from scheduler.line.features import Attempt, Feature, Parts, Words

_SLOW = 0.5  # A victim that is slow to stop ranks between its own priority and the next.


def preemption(parts: Parts) -> Feature:
    if not parts.settings.preemption:
        return Feature()
    rule = LowerPriority(parts.wall_clock, parts.settings.timings.bearable_wait_s, queues=parts.ledger.queues)
    return Feature(remedies=[Preemption(rule, parts.arbiter)])


@dataclass(frozen=True)
class LowerPriority:
    wall_clock: Callable[[], float]
    bearable_wait_s: float
    longest_wait_s: float = math.inf
    queues: QueueBook | None = None

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        if victim.priority >= job.priority or self.wait_s(victim) > self.longest_wait_s:
            return False
        return self.queues is None or self.queues.may_preempt(job.members[0].pod, victim)

    def cost(self, victims: Pods) -> Price:
        gravest = max(map(self._gravity, victims), default=-math.inf)
        priorities = sum(victim.priority for victim in victims)
        memory_mib = sum(victim.memory_mib for victim in victims)
        return gravest, len(victims), priorities, memory_mib

    def accepts(self, draft: Draft) -> bool:
        return True

    def wait_s(self, occupant: Occupant) -> float:
        return occupant.wait_s(self.wall_clock())

    def _gravity(self, victim: Occupant) -> float:
        return victim.priority + victim.surcharge + (_SLOW if victim.grace_s > self.bearable_wait_s else 0)


class Preemption:
    words = Words(started=PREEMPTING, failed="PreemptionFailed", evicted="Preempted", victims="pods of lower priority")

    def __init__(self, rule: LowerPriority, arbiter: Arbiter | None = None) -> None:
        self.rule = rule
        self._arbiter = arbiter

    def attempts(self, job: Job) -> Iterator[Attempt]:
        """A queue at its limit makes room under it by preempting."""
        if any(member.pod.spec.preemption_policy == "Never" for member in job.members):
            return
        arbiter = self._arbiter
        if arbiter and arbiter.is_on:
            job = arbiter.terms.without_limits(arbiter.bid_of(job), now_s=arbiter.wall_clock())
        yield Attempt(job, self)

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        return self.rule.may_evict(job, victim)

    def may_still_evict(self, pod: Pod, victim: Occupant) -> bool:
        queues = self.rule.queues
        return victim.priority < pod.spec.priority and (queues is None or queues.may_preempt(pod, victim))

    def propose(self, job: Job, draft: Draft, *, spared: Collection[str]) -> Steps[Draft | None]:
        """Waiting for a pod that is leaving anyway harms nobody. It comes first, unless evicting halves a long wait."""
        if job.priority <= draft.books.lowest_priority or not _may_preempt(job):
            return None
        gentlest = yield from make_room(draft, job, self.rule, spared=spared)
        if gentlest is None:
            return None
        wait_s = max((self.rule.wait_s(pod) for pod in gentlest.removed.values() if pod.is_leaving), default=0.0)
        if wait_s <= self.rule.bearable_wait_s:
            return gentlest
        impatient = replace(self.rule, longest_wait_s=wait_s / 2)
        quicker = yield from make_room(draft, job, impatient, spared=spared)
        return quicker or gentlest


def _may_preempt(job: Job) -> bool:
    """For a pod that asks for no device, kube-scheduler's own preemption is enough."""
    is_allowed = all(member.pod.spec.preemption_policy != "Never" for member in job.members)
    return is_allowed and any(member.fitter.demand.claims for member in job.members)
