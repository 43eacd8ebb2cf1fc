"""The one evictor. It records a change on the waiting pods, and evicts only for records that the watch has shown.

So a new leader finishes the same evictions, and starts no others. A hold that can no longer be used is given up, by
removing its record, and the job is then planned anew.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from kube._backoff import Backoff, is_lasting
from kube._errands import Errands
from kube.api import Api, ApiError
from kube.events import EventWriter
from kube.eviction import Protected, evict, first_protected
from kube.waiting import wait_for_change
from placement.ledger.draft import Draft
from placement.ledger.feed import Listener
from placement.ledger.ledger import Change, Ledger
from placement.ledger.nominations import Nominations, Nominee
from placement.ledger.records import Hold
from placement.victims.job import Job
from protocol.codecs.nomination import GANG_STARTING, Nomination
from protocol.objects import Metadata, Pod
from scheduler.line.features import Remedy
from scheduler.line.records import erase_nomination, write_nomination
from scheduler.line.waiting import WaitingLine
from scheduler.settings import Timings

_LONGEST_EVICTION_WAIT = 8  # Times `retry_s`. A disruption budget may allow it again at any moment.


@dataclass
class _Progress:
    """Of one nomination. The times are when each state began."""

    nomination: Nomination
    backoff: Backoff
    evict_at_s: float = 0.0
    evicted: set[str] = field(default_factory=set)
    unusable_since_s: float | None = None
    blocked_since_s: float | None = None
    clear_since_s: float | None = None
    why_give_up: str = ""
    is_erased: bool = False
    is_released: bool = False
    """The record could not be erased, so the hold was ended without."""


class Evictor(Listener):
    def __init__(
        self,
        line: WaitingLine,
        ledger: Ledger,
        nominations: Nominations,
        remedies: Sequence[Remedy],
        events: EventWriter,
        timings: Timings,
    ) -> None:
        self._line = line
        self._ledger = ledger
        self._nominees = nominations.nominees
        self._remedies = {remedy.words.started: remedy for remedy in remedies}
        self._events = events
        self._timings = timings
        self._progress: dict[str, _Progress] = {}
        self._being_recorded: set[str] = set()
        self._news = asyncio.Event()

    def pod_waits(self, pod: Pod) -> None:
        if pod.metadata.uid in self._nominees:
            self._news.set()
        else:
            self._progress.pop(pod.metadata.uid, None)

    async def first_protected(self, api: Api, draft: Draft) -> Protected | None:
        """The first of the draft's victims that a disruption budget keeps from going with the rest. Raises ApiError."""
        doomed = self._ledger.doomed()
        victims = [pod.as_victim() for pod in draft.removed.values() if not pod.is_leaving and pod.uid not in doomed]
        return await first_protected(api, victims)

    async def record(self, api: Api, job: Job, change: Change, *, doomed: Collection[str]) -> None:
        """All of the change's holds, or none. Those who are `doomed` are the victims of others. Raises ApiError."""
        leaving = {pod.uid for pod in change.removed if pod.is_leaving or pod.uid in doomed}
        nominees = [
            Nominee(member.pod, _nomination_of(change.holds[member.pod.metadata.uid], leaving))
            for member in job.members
        ]
        written = []
        self._being_recorded.update(change.holds)
        try:
            for nominee in nominees:
                await write_nomination(api, nominee.pod, nominee.nomination)
                written.append(nominee)
        except ApiError:
            for uid in change.holds.keys() - self._nominees.keys():
                self._ledger.unhold(uid)  # If it was written after all, the watch brings it back.
            for nominee in written:
                await erase_nomination(api, nominee.pod, nominee.nomination)
            raise
        finally:
            self._being_recorded.difference_update(change.holds)
            self._news.set()
        for nominee in nominees:
            self._events.emit(nominee.pod.metadata, nominee.nomination.reason, _told(nominee.nomination), warning=True)

    async def run(self, api: Api) -> None:
        async with Errands(Backoff(first_s=self._timings.retry_s)) as errands:
            while True:
                await wait_for_change(self._news, at_most_s=self._timings.retry_s)
                self._progress = {uid: known for uid, known in self._progress.items() if uid in self._nominees}
                errands.keep_only(self._nominees)
                for nominee in sorted(self._nominees.values(), key=lambda nominee: nominee.pod.spec.priority):
                    metadata, what = nominee.pod.metadata, f"see to the room of pod {nominee.pod.full_name}"
                    self._keep_released(nominee)
                    errands.offer(metadata.uid, partial(self._tend, api, nominee), lane=metadata.namespace, what=what)
                    await asyncio.sleep(0)

    async def _tend(self, api: Api, nominee: Nominee) -> None:
        """Raises ApiError."""
        if not self._still_waits(nominee) or nominee.nomination.reason == GANG_STARTING:
            return
        uid = nominee.pod.metadata.uid
        progress = self._progress.get(uid)
        if progress is None or progress.nomination != nominee.nomination:
            retry_s = self._timings.retry_s
            backoff = Backoff(first_s=retry_s, longest_s=_LONGEST_EVICTION_WAIT * retry_s)
            progress = self._progress[uid] = _Progress(nominee.nomination, backoff)
        if not progress.why_give_up:
            progress.why_give_up = await self._advance(api, nominee, progress)
        if progress.why_give_up and not progress.is_erased:
            await self._give_up(api, nominee, progress)

    async def _advance(self, api: Api, nominee: Nominee, progress: _Progress) -> str:
        """Return why the hold must be given up, if it must."""
        problem = self._why_unusable(nominee, progress)
        remedy, now_s = self._remedies.get(nominee.nomination.reason), self._ledger.clock()
        if remedy is None:
            return "the feature that made the room is off"
        if problem:
            progress.unusable_since_s = progress.unusable_since_s or now_s
            return problem if now_s - progress.unusable_since_s >= self._patience_s(nominee.nomination.node) else ""
        progress.unusable_since_s = None
        start = nominee.nomination.gang
        if start and not self._ledger.gangs.is_recorded(nominee.pod.metadata.uid, start):
            return ""
        return await self._evict(api, nominee, progress, remedy) if now_s >= progress.evict_at_s else ""

    def _patience_s(self, node_name: str) -> float:
        node = self._ledger.nodes.get(node_name)
        is_closed = node is not None and bool(node.inventory.closed)
        return self._timings.closed_for_s if is_closed else self._timings.unusable_for_s

    def _still_waits(self, nominee: Nominee) -> bool:
        uid = nominee.pod.metadata.uid
        current = self._nominees.get(uid)
        is_same = current is not None and current.nomination == nominee.nomination
        return is_same and uid not in self._being_recorded and not self._ledger.state(uid)

    def _why_unusable(self, nominee: Nominee, progress: _Progress) -> str:
        """Whether the pod could have its room, once all who are to go have gone."""
        hold = self._ledger.hold_of(nominee.pod.metadata.uid)
        if hold is None:
            return "it is no longer held"
        draft = self._ledger.draft()
        for uid in self._going_in_the_way_of(hold):
            draft.remove(uid)
            for left_behind in self._ledger.holds_left_by(uid):
                draft.set_hold_aside(left_behind)
        if refusal := draft.put(nominee.pod, hold.booking, hold.host, waits_for_leftovers=True):
            return str(refusal)
        return self._why_left_empty(nominee, progress)

    def _going_in_the_way_of(self, hold: Hold) -> set[str]:
        going = {pod.uid for pod in self._ledger.occupants_on(hold.node) if pod.is_leaving}
        namespace = hold.booking.account.namespace
        has_quota = self._ledger.quotas.has_any(namespace)
        for other in self._ledger.all_holds().values():
            if other.node == hold.node:
                going.update(victim.uid for victim in other.awaited)
            elif has_quota:
                going.update(victim.uid for victim in other.awaited if victim.namespace == namespace)
        return going

    def _why_left_empty(self, nominee: Nominee, progress: _Progress) -> str:
        """kube-scheduler also checks volumes, ports and other pods, and may never come for the room."""
        if self._ledger.still_awaited(nominee.nomination.awaited):
            return ""
        now_s = self._ledger.clock()
        progress.clear_since_s = progress.clear_since_s or now_s
        empty_s = now_s - progress.clear_since_s
        if empty_s > self._timings.hold_lasts_s:
            return f"kube-scheduler has not come for it in {self._timings.hold_lasts_s:g} s"
        waiter = self._line.waiter(nominee.pod.metadata.uid)
        offered = waiter.job.members[0].nodes if waiter and not waiter.is_woken else None
        if empty_s > self._timings.turn_s and offered is not None and nominee.nomination.node not in offered:
            return "kube-scheduler no longer offers that node"
        return ""

    async def _evict(self, api: Api, nominee: Nominee, progress: _Progress, remedy: Remedy) -> str:
        """Return why the hold must be given up, if it must."""
        pod = nominee.pod
        for victim in nominee.nomination.victims:
            occupant = self._ledger.occupant(victim.uid)
            if occupant is None or occupant.is_leaving or victim.uid in progress.evicted:
                continue
            if not self._still_waits(nominee):
                break
            if not remedy.may_still_evict(pod, occupant):
                return f"{victim.full_name} may not be evicted for it"
            try:
                await evict(api, victim)
            except ApiError as error:
                message = f"cannot evict {victim.full_name} yet: {error}"
                self._events.emit(pod.metadata, remedy.words.failed, message, warning=True)
                return f"{victim.full_name} cannot be evicted" if self._is_blocked_for_good(progress, error) else ""
            progress.evicted.add(victim.uid)
            progress.blocked_since_s = None
            progress.backoff.reset()
            message = f"evicted to make room for pod {pod.full_name}, {remedy.words.right(pod)}"
            metadata = Metadata(victim.name, victim.namespace, victim.uid)
            self._events.emit(metadata, remedy.words.evicted, message, warning=True)
        return ""

    def _is_blocked_for_good(self, progress: _Progress, error: ApiError) -> bool:
        now_s = self._ledger.clock()
        progress.blocked_since_s = progress.blocked_since_s or now_s
        last_try_s = progress.blocked_since_s + self._timings.blocked_for_s
        progress.evict_at_s = min(now_s + progress.backoff.after(error), last_try_s)
        return is_lasting(error) or now_s >= last_try_s

    async def _give_up(self, api: Api, nominee: Nominee, progress: _Progress) -> None:
        """The hold ends when the watch shows that its record has gone, on every replica alike. Raises ApiError."""
        try:
            await erase_nomination(api, nominee.pod, nominee.nomination)
        except ApiError:
            progress.is_released = True
            self._keep_released(nominee)
            raise
        progress.is_erased = True
        message = f"the room on node {nominee.nomination.node} is given up: {progress.why_give_up}"
        self._events.emit(nominee.pod.metadata, "HoldGivenUp", message, warning=True)

    def _keep_released(self, nominee: Nominee) -> None:
        """A pod that cannot be written to must not keep room from others. Each new version of it holds that again."""
        uid, nomination = nominee.pod.metadata.uid, nominee.nomination
        progress = self._progress.get(uid)
        if progress and progress.is_released and progress.nomination == nomination and self._still_waits(nominee):
            hold = self._ledger.hold_of(uid)
            if hold and hold.reason == nomination.reason:
                self._ledger.unhold(uid)


def _nomination_of(hold: Hold, leaving: Collection[str]) -> Nomination:
    return Nomination(
        version=1,
        node=hold.node,
        loads=dict(hold.booking.loads),
        victims=tuple(victim for victim in hold.awaited if victim.uid not in leaving),
        leaving=tuple(victim for victim in hold.awaited if victim.uid in leaving),
        usage=dict(hold.booking.usage),
        reason=hold.reason,
    )


def _told(nomination: Nomination) -> str:
    parts = []
    if nomination.victims:
        parts.append(f"evicting {', '.join(pod.full_name for pod in nomination.victims)} from node {nomination.node}")
    if nomination.leaving:
        parts.append(f"waiting for {', '.join(pod.full_name for pod in nomination.leaving)} to stop")
    return "; ".join(parts) or f"room is held on node {nomination.node}"
