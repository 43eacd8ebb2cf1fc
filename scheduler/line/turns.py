"""Handing new room to waiting jobs, in order. kube-scheduler cannot see that moment itself.

It also picks which pod comes next, so waking pods in order is not enough: a job's room is held before it is woken.
"""

import asyncio
import logging
from collections.abc import Collection, Hashable
from functools import partial

from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api, ApiError
from kube.fence import touch
from kube.waiting import wait_for_change
from placement.gangs.glance import Glance
from placement.ledger.ledger import Change, Ledger
from placement.queues.arbiter import Arbiter, Choices, Offer
from placement.steps import Steps
from placement.victims.job import Job, Member, place_all
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler.line.features import Round
from scheduler.line.pacing import paced
from scheduler.line.waiting import News, Waiter, WaitingLine
from scheduler.settings import Timings

log = logging.getLogger(__name__)

TURN = "Turn"

_GONE_OR_REPLACED = (404, 409, 422)


class Turns:
    def __init__(self, line: WaitingLine, ledger: Ledger, timings: Timings, *, scheduler_name: str | None) -> None:
        """Room is held only for the pods of that scheduler. Nobody else is sure to come for it."""
        self._line = line
        self._ledger = ledger
        self._timings = timings
        self._scheduler_name = scheduler_name
        self._to_wake: dict[str, Pod] = {}
        self._has_pods_to_wake = asyncio.Event()

    async def run(self, api: Api) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_waking(api))
            while True:
                news = await self._line.next_news(settle_s=self._timings.settle_s)
                await paced(self.hand_out(news))

    def hand_out(self, news: News) -> Steps[None]:
        hopeless: set[Hashable] = set()
        this_round = Round(Glance(self._ledger, news.nodes), news.namespaces, hopeless)
        if self._line.arbiter and self._line.has_queues:
            yield from self._hand_out_by_queue(self._line.arbiter, news, this_round)
            return
        for waiter in self._line.asleep():
            yield
            job = waiter.job
            if waiter.group:
                if self._line.is_asleep(waiter):
                    yield from waiter.group.take_free_room(this_round, self._line.choices(job))
                continue
            has_hold = any(self._ledger.hold_of(uid) for uid in job.uids())
            if not self._line.is_asleep(waiter) or (not has_hold and job.shape in hopeless):
                continue
            is_under_new_quota = any(member.pod.metadata.namespace in news.namespaces for member in job.members)
            nodes = self._ledger.nodes if is_under_new_quota else news.nodes
            for member in job.members:
                if not (yield from self._has_devices(member, nodes)):
                    hopeless.add(job.shape)
                    break
            else:
                yield from self._give_a_turn(waiter, nodes)

    def _hand_out_by_queue(self, arbiter: Arbiter, news: News, this_round: Round) -> Steps[None]:
        ledger, line = self._ledger, self._line
        nodes = ledger.nodes if news.namespaces else news.nodes
        for uid in list(ledger.all_holds()):  # Their room is theirs already, and may have come free.
            waiter = line.waiter(uid)
            is_free = waiter and not waiter.is_woken and (yield from self._has_its_room(waiter.job, nodes))
            if waiter and is_free and line.is_asleep(waiter):
                self._wake(waiter)
        yield from arbiter.serve(nodes, partial(self._offer, this_round))

    def _has_its_room(self, job: Job, nodes: Collection[str]) -> Steps[bool]:
        choices = self._line.choices(job)
        return not isinstance(choices, Refusal) and (yield from self._has_devices(choices[-1].members[0], nodes))

    def _offer(self, this_round: Round, job: Job, choices: Choices, nodes: Collection[str]) -> Steps[Offer]:
        waiter = self._line.waiter(job.key)
        if waiter is None or waiter.is_woken or waiter.job is not job or self._line.refusal(job):
            return Offer.PASSED
        if waiter.group:
            this_round.glance.note_changed(nodes)
            return Offer.TAKEN if (yield from waiter.group.take_free_room(this_round, choices)) else Offer.PASSED
        if self._ledger.hold_of(job.key):
            return Offer.PASSED
        if isinstance(choices, Refusal):
            return Offer.NO_ROOM
        if not (yield from self._has_devices(choices[-1].members[0], nodes)):
            return Offer.NO_ROOM
        is_ours = self._may_hold_room_for(job)
        for choice in choices if is_ours else ():
            draft = self._ledger.draft()
            is_placed = yield from place_all(draft, choice, None if waiter.has_missed_a_turn else nodes)
            if not self._line.is_asleep(waiter) or not self._may_hold_room_for(job):
                return Offer.PASSED
            if is_placed and isinstance(self._ledger.commit(draft, reason=TURN, lasts_s=self._timings.turn_s), Change):
                self._wake(waiter)
                return Offer.TAKEN
        if is_ours and not waiter.has_missed_a_turn:
            return Offer.NO_ROOM  # For its CPU or its rules. It stays asleep, so that the remedies see to it.
        if self._line.is_asleep(waiter):
            self._wake(waiter)
        return Offer.PASSED

    def _has_devices(self, member: Member, nodes: Collection[str]) -> Steps[bool]:
        """That is enough to wake it. The rest is for kube-scheduler to judge."""
        uid, ledger = member.pod.metadata.uid, self._ledger
        if hold := ledger.hold_of(uid):
            if not isinstance(ledger.place(member.fitter, hold.node, without=[uid]), Refusal):
                return True
            return not isinstance((yield from ledger.draft().placing(member.pod, member.fitter, nodes)), Refusal)
        return (yield from ledger.fits_any(member.fitter, nodes))

    def _give_a_turn(self, waiter: Waiter, nodes: Collection[str]) -> Steps[None]:
        """The nodes that it was last offered leave out those whose CPU was full, so they bind it only after a miss."""
        job, draft, is_placed = waiter.job, self._ledger.draft(), False
        if self._may_hold_room_for(job):
            is_placed = yield from place_all(draft, job, None if waiter.has_missed_a_turn else nodes)
        # Time has passed, in which it may have been placed, or have been given a hold of another kind.
        if not self._line.is_asleep(waiter) or self._line.refusal(job):
            return
        if is_placed and self._may_hold_room_for(job):
            self._ledger.commit(draft, reason=TURN, lasts_s=self._timings.turn_s)
        self._wake(waiter)

    def _may_hold_room_for(self, job: Job) -> bool:
        is_ours = all(member.pod.spec.scheduler_name == self._scheduler_name for member in job.members)
        return is_ours and not any(self._ledger.hold_of(uid) for uid in job.uids())

    def _wake(self, waiter: Waiter) -> None:
        waiter.is_woken = True  # Before the patch, so that a refusal which follows it counts.
        for member in waiter.job.members:
            self._to_wake[member.pod.metadata.uid] = member.pod
        self._has_pods_to_wake.set()

    async def _keep_waking(self, api: Api) -> None:
        async with Errands(Backoff(first_s=self._timings.retry_s)) as errands:
            while True:
                await wait_for_change(self._has_pods_to_wake, at_most_s=self._timings.retry_s)
                self._to_wake = {uid: pod for uid, pod in self._to_wake.items() if self._awaits_waking(uid)}
                errands.keep_only(self._line.uids())
                for uid, pod in self._to_wake.items():
                    what = f"wake pod {pod.full_name}"
                    errands.offer(uid, partial(self._touch, api, pod), lane=pod.metadata.namespace, what=what)

    def _awaits_waking(self, uid: str) -> bool:
        """Not if it is gone, or kube-scheduler has come for it unasked."""
        waiter = self._line.waiter(uid)
        return waiter is not None and waiter.is_woken

    async def _touch(self, api: Api, pod: Pod) -> None:
        """Raises ApiError if it is to be tried again."""
        uid = pod.metadata.uid
        self._to_wake.pop(uid, None)
        try:
            if self._awaits_waking(uid):
                await touch(api, pod)
        except ApiError as error:
            if not error.is_final:
                self._to_wake.setdefault(uid, pod)
                raise
            if error.status not in _GONE_OR_REPLACED:
                log.warning("cannot wake pod %s: %s", pod.full_name, error)
            self._line.discard(uid)
            end_turn(self._ledger, uid)


def end_turn(ledger: Ledger, uid: str) -> bool:
    """Whether it had one."""
    hold = ledger.hold_of(uid)
    if hold is None or hold.reason != TURN:
        return False
    ledger.unhold(uid)
    return True


def end_turns_behind(job: Job, line: WaitingLine, ledger: Ledger) -> bool:
    """For a job that is new to the line, and would have been served before them. Whether there were any."""
    place, has_ended_any = line.key(job), False
    for uid in list(ledger.all_holds()):
        waiter = line.waiter(uid)
        if waiter and line.key(waiter.job) > place and end_turn(ledger, uid):
            waiter.is_woken, has_ended_any = False, True
    return has_ended_any
