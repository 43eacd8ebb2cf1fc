"""Trying the features' remedies on the jobs that wait, in the line's order."""

import asyncio
import logging
from collections.abc import Collection, Hashable, Sequence
from enum import Enum
from functools import partial

from msgspec import json

from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api, ApiError
from kube.events import EventWriter
from kube.waiting import wait_for_change
from placement.ledger.draft import Draft
from placement.ledger.ledger import Change, Ledger
from placement.steps import Steps
from placement.victims.job import Job, place_all
from protocol.queues.tickets import read_ticket
from protocol.refusals import Refusal
from scheduler.line.evictor import Evictor
from scheduler.line.features import Group, Helper, Remedy
from scheduler.line.pacing import paced
from scheduler.line.waiting import Waiter, WaitingLine
from scheduler.settings import Timings

log = logging.getLogger(__name__)

MAX_ROUNDS = 3
"""Of evictions for one job. Whatever keeps it from using its room, it must not cost others theirs for ever."""

_MOST_PROPOSALS = 64
_NAMED_BUDGETS = 3


class _Outcome(Enum):
    SETTLED = "room is being made, or is not needed any more"
    PROTECTED = "disruption budgets are in the way"
    HOPELESS = "the remedy has nothing to offer"


class Planner:
    def __init__(
        self,
        line: WaitingLine,
        ledger: Ledger,
        remedies: Sequence[Remedy],
        evictor: Evictor,
        events: EventWriter,
        timings: Timings,
        helpers: Sequence[Helper] = (),
    ) -> None:
        self._helpers = helpers
        self._line = line
        self._ledger = ledger
        self._remedies = remedies
        self._evictor = evictor
        self._events = events
        self._timings = timings
        self._slow: dict[str, asyncio.Task[None]] = {}

    async def run(self, api: Api) -> None:
        async with Errands(Backoff(first_s=self._timings.retry_s, lasting_s=self._timings.look_again_s)) as errands:
            while self._remedies or self._helpers:
                await wait_for_change(self._line.refused, at_most_s=self._timings.retry_s)
                errands.keep_only(self._line.uids())
                await self._help_those_due(api, errands)

    async def _help_those_due(self, api: Api, errands: Errands) -> None:
        """One after the other. But one that takes long goes on beside the rest, and only its own namespace waits."""
        hopeless: set[Hashable] = set()
        self._slow = {namespace: task for namespace, task in self._slow.items() if not task.done()}
        for waiter in self._line.asleep(due_by_s=self._ledger.clock()):
            await asyncio.sleep(0)
            pod = waiter.job.members[0].pod
            namespace, what = pod.metadata.namespace, f"make room for pod {pod.full_name} yet"
            if namespace in self._slow or not self._needs_room(waiter):
                continue
            work = partial(self._help, api, waiter, hopeless)
            if task := errands.offer(waiter.job.key, work, lane=namespace, what=what):
                await asyncio.wait([task], timeout=self._timings.slow_plan_s)
                if not task.done():
                    self._slow[namespace] = task

    def _needs_room(self, waiter: Waiter) -> bool:
        job, ledger = waiter.job, self._ledger
        has_a_place = any(ledger.hold_of(uid) or ledger.state(uid) for uid in job.uids())
        return self._line.is_asleep(waiter) and not has_a_place and not self._line.refusal(job)

    async def _help(self, api: Api, waiter: Waiter, hopeless: set[Hashable]) -> None:
        """Raises ApiError."""
        waiter.due_s = self._ledger.clock() + self._timings.look_again_s
        case = waiter.job.key if waiter.group else _case_of(waiter.job)
        if case in hopeless:
            return
        try:
            for helper in self._helpers:
                if await helper.takes_on(api, waiter.job):
                    return
            outcomes = []
            for remedy in self._remedies:
                outcomes.append(await self._try(api, waiter, remedy))
                if outcomes[-1] is _Outcome.SETTLED:
                    return
        except ApiError:
            waiter.due_s = 0.0  # As soon as its back-off allows.
            raise
        if _Outcome.PROTECTED not in outcomes:
            hopeless.add(case)

    async def _try(self, api: Api, waiter: Waiter, remedy: Remedy) -> _Outcome:
        """Raises ApiError."""
        job, group, spared, budgets = waiter.job, waiter.group, set[str](), set[str]()
        for _ in range(_MOST_PROPOSALS):
            draft = await paced(self._proposal(job, group, remedy, spared))
            if draft is None:
                break
            if not draft.removed:
                return _Outcome.SETTLED  # It fits as it is, and so its turn is coming.
            if waiter.rounds >= MAX_ROUNDS:
                self._report(job, remedy, f"room was made for it {MAX_ROUNDS} times in vain; create the pod again")
                return _Outcome.SETTLED
            if protected := await self._evictor.first_protected(api, draft):
                spared.add(protected.victim.uid)
                budgets.add(protected.budget)
                continue
            # Time has passed: the room must still be needed, and still be there once they have gone.
            if await paced(self._fits(job, group)) or not self._needs_room(waiter):
                return _Outcome.SETTLED
            if not all(self._ledger.occupant(uid) for uid in draft.removed):
                continue  # One has gone meanwhile, so fewer may do.
            if group.take_proposed_room(remedy) if group else await self._carry_out(api, job, draft, remedy):
                waiter.rounds += 1
                return _Outcome.SETTLED
        if not spared:
            return _Outcome.HOPELESS
        message = f"{remedy.words.victims} hold the room, but their disruption budgets protect them"
        named = ", ".join(sorted(budgets - {""})[:_NAMED_BUDGETS])
        self._report(job, remedy, f"{message}: {named}" if named else message)
        return _Outcome.PROTECTED

    def _proposal(self, job: Job, group: Group | None, remedy: Remedy, spared: Collection[str]) -> Steps[Draft | None]:
        for attempt in remedy.attempts(job):
            if group:
                draft = yield from group.propose(attempt, spared=spared)
            else:
                draft = yield from attempt.proposer.propose(attempt.job, self._ledger.draft(), spared=spared)
            if draft:
                return draft
        return None

    def _fits(self, job: Job, group: Group | None) -> Steps[bool]:
        choices = self._line.choices(job)
        if isinstance(choices, Refusal):
            return False
        if group:
            return (yield from group.fits(choices[-1]))
        return (yield from place_all(self._ledger.draft(), choices[-1]))

    async def _carry_out(self, api: Api, job: Job, draft: Draft, remedy: Remedy) -> bool:
        """False if the draft is out of date."""
        doomed = self._ledger.doomed()
        # The deadline counts only until the watch shows the record.
        change = self._ledger.commit(draft, reason=remedy.words.started, lasts_s=self._timings.stale_after_s)
        if not isinstance(change, Change):
            return False
        await self._evictor.record(api, job, change, doomed=doomed)
        return True

    def _report(self, job: Job, remedy: Remedy, message: str) -> None:
        for member in job.members:
            self._events.emit(member.pod.metadata, remedy.words.failed, message, warning=True)


def _case_of(job: Job) -> Hashable:
    """Equal for jobs that the remedies cannot tell apart, such as the replicas of one Deployment."""
    specs = [member.pod.spec for member in job.members]
    rules = json.encode(
        [(spec.node_selector, spec.tolerations, spec.affinity, spec.preemption_policy) for spec in specs]
    )
    first = job.members[0].pod
    terms = job.queue, job.urgency, read_ticket(first), first.has_rules_we_cannot_check
    return job.shape, terms, rules, *(id(member.nodes) for member in job.members)
