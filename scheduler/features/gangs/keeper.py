"""The leader's care of one gang. It decides, and never waits: the clerk reads and writes for it."""

import asyncio
import weakref
from collections.abc import Collection, Iterable
from typing import NamedTuple

from placement.fit.fitter import Fitter
from placement.gangs.crew import Crew
from placement.gangs.domains import Domains
from placement.gangs.fitting import Fit
from placement.gangs.standing import Standing
from placement.ledger.records import State
from placement.state.gangs import GangKey, Started
from placement.steps import Steps
from protocol.booking import Booking
from protocol.codecs.nomination import Nomination
from protocol.objects import Metadata, Pod
from protocol.refusals import Refusal
from scheduler.features.gangs.holding import hold_room
from scheduler.features.gangs.roster import Roster
from scheduler.features.gangs.start import Start
from scheduler.features.gangs.tally import Tally
from scheduler.features.gangs.telling import Teller
from scheduler.features.gangs.vacancies import Vacancies
from scheduler.features.gangs.wait import Wait
from scheduler.line.features import Parts, Ruling
from scheduler.line.node_sets import NodeSet

_NAMED_VICTIMS = 3


class _Undoing(NamedTuple):
    """Bound members that are evicted, unless their gang is whole in time."""

    uids: Collection[str]
    at_s: float
    why: str
    is_of_a_start: bool = True


class Keeper:
    def __init__(self, key: GangKey, parts: Parts, tally: Tally, changed: asyncio.Event) -> None:
        settings, timings = parts.settings, parts.settings.timings
        self.key = key
        self.roster = Roster(key, settings, parts.ledger)
        self.vacancies = Vacancies(parts.ledger, parts.line, last_s=timings.vacancy_s)
        self.teller = Teller(key, parts.events, settle_s=timings.retry_s)
        self.to_wake: set[str] = set()
        self.has_news = True
        self.changed_s = parts.ledger.clock()
        """When it last gained or lost a member."""
        self._settings = settings
        self._ledger = parts.ledger
        self._line = parts.line
        self._tally = tally
        self._changed = changed
        # No cycle, since the garbage collector skips old objects.
        self._wait = Wait(parts, self.roster, self.vacancies, self.teller, weakref.proxy(self))
        self._standing = Standing(why_not_yet="is being looked at")
        self._is_standing_old = True
        self._known: dict[str, str] = {}
        """By UID, the names of its unbound members."""
        self._spare: set[str] = set()
        self._start: Start | None = None
        self._undoing: _Undoing | None = None
        self._pause_s = 0.0
        self._paused_until_s = 0.0
        self._is_retired = False

    # kube-scheduler's calls

    def screen(self, pod: Pod, fitter: Fitter, offered: list[str], survey: NodeSet) -> Ruling:
        uid, start = pod.metadata.uid, self._start
        if self.roster.note_survey(uid, survey):
            self.note_change(is_of_standing=uid not in self._spare)
        if start and uid in start.nominations:
            return self._screen_starting(start, pod, fitter, offered)
        if not self._is_spare(uid):
            return Ruling(offered, self.teller.refuse(uid))
        self.teller.forget(uid)
        within = self._standing.wishes.within
        if not within or fitter.demand.empty:
            return Ruling(offered)
        settled = [member.node for uid, member in self.roster.gang.bound.items() if self._ledger.booking(uid)]
        return Ruling(Domains(self._ledger).beside(settled, offered, within) if settled else offered)

    def _screen_starting(self, start: Start, pod: Pod, fitter: Fitter, offered: list[str]) -> Ruling:
        uid = pod.metadata.uid
        if awaited := start.awaited():
            who = ", ".join(victim.full_name for victim in awaited[:_NAMED_VICTIMS])
            return Ruling(offered, self.teller.refuse(uid, f"has room held for it, until its victims have gone: {who}"))
        fitters = self._line.fitters_for(pod, fitter)
        if not isinstance(fitters, Refusal) and not self.roster.gang.bound:
            fitter = fitters[-1]  # Else it might take other cards of its node than were held for it.
        if not start.is_overdue and (node := start.place(pod, fitter, offered)):
            self.teller.forget(uid)
            return Ruling([node], is_placed=True)
        self.note_change()
        return Ruling(offered, self.teller.refuse(uid, "is starting, but the room of this pod is no longer free"))

    def makes_room_for(self, uid: str, survey: NodeSet) -> bool:
        if self._is_spare(uid):
            return False
        if self.roster.note_survey(uid, survey):
            self.note_change(is_of_standing=True)
        return True

    async def hold_bind(self, uid: str, node_name: str, hung_up: asyncio.Future[object]) -> str:
        start = self._start
        if self._is_spare(uid):
            return ""
        if start is None or uid not in start.nominations:
            if self._ledger.state(uid) is State.RESERVED:
                self._ledger.cancel(uid)
            return str(self.teller.refuse(uid, "is not starting"))
        answer = start.park(uid, node_name)
        self.note_change()
        ends: list[asyncio.Future[object] | asyncio.Future[str]] = [answer, hung_up]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not answer.done():
                start.send_back(uid, "kube-scheduler stopped waiting for the bind")
        return answer.result() and f"gang {self.key.name} is not started: {answer.result()}"

    def _is_spare(self, uid: str) -> bool:
        """Where that is likely, it does not wait for the next round to find out."""
        gang = self.roster.gang
        is_likely = self._standing.is_whole or len(gang.bound) >= gang.size > 0
        if is_likely and self._is_standing_old and self._start is None:
            self._review()
        return uid in self._spare

    # The watch's news

    def member_seen(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if uid not in self._known:
            self._known[uid] = pod.metadata.name
            self.changed_s = self._ledger.clock()
        if self._start and uid in self._start.nominations:
            self._start.member_seen(uid, self.roster.gang.unbound[uid])
        self.note_change(is_of_standing=uid not in self._spare)

    def member_bound(self, uid: str) -> None:
        if self._start and uid in self._start.nominations:
            self._start.member_bound(uid)
        if uid in self._known:
            self.note_change(is_of_standing=uid not in self._spare)
            self._forget(uid)

    def member_lost(self, uid: str) -> None:
        if self._start and uid in self._start.nominations:
            self._start.member_lost(uid, self._known.get(uid, uid))
        self._forget(uid)
        self._spare.clear()
        self.changed_s = self._ledger.clock()
        self.note_change(is_of_standing=True)

    def keep_vacancy(self, uid: str, member: Started, booking: Booking) -> None:
        if self._start is None and self._undoing is None:
            self.vacancies.keep(uid, member, booking)

    def see_eviction_through(self, uids: Collection[str]) -> None:
        """A victim gang goes whole, even if the pod that it goes for is deleted half-way."""
        if self._undoing is None:
            at_s = self._ledger.clock() + self._settings.timings.retry_s
            self._undoing = _Undoing(uids, at_s, "the others were preempted", is_of_a_start=False)

    def note_change(self, *, is_of_standing: bool = False) -> None:
        self._is_standing_old |= is_of_standing
        self.has_news = True
        self._changed.set()

    def _forget(self, uid: str) -> None:
        self._known.pop(uid, None)
        self._spare.discard(uid)
        self.to_wake.discard(uid)
        self.roster.forget(uid)
        self.teller.forget(uid)

    # The line's calls

    def may_start(self) -> bool:
        """Not before the records of the last try have gone."""
        is_paused = self._ledger.clock() < self._paused_until_s
        return not (self._start or self._is_retired or is_paused or self.roster.gang.recorded)

    def begin(self, crew: Crew, fit: Fit, *, reason: str) -> bool:
        if self._is_standing_old and self.may_start():
            self._review()
        chosen = {pod.metadata.uid for pod in self._standing.chosen}
        if not self.may_start() or chosen != {member.pod.metadata.uid for member in crew.members}:
            return False
        self.vacancies.release_all()
        timings = self._settings.timings
        nominations = hold_room(self._ledger, crew, fit, reason=reason, lasts_s=timings.gang_finish_s)
        if nominations is None:
            return False
        self._start = Start(nominations, crew.standing.chosen, crew.wishes, self._ledger, timings)
        self._wait.end()
        self.teller.set_reason("is starting", now_s=self._ledger.clock())
        if awaited := self._start.awaited():
            who = ", ".join(victim.full_name for victim in awaited)
            self.teller.emit(self._members(nominations), reason, f"takes the room of {who}", warning=True)
        self.note_change()
        return True

    # The leader's rounds

    def take_over(self) -> None:
        """The last leader may have refused any member, and may have been starting some."""
        gang = self.roster.gang
        self.to_wake.update(self._known)
        for start_id, count in gang.recorded.items():
            recorded = {uid: member.nomination for uid, member in gang.unbound.items() if member.nomination}
            nominations = {uid: each for uid, each in recorded.items() if each.gang and each.gang.id == start_id}
            pods = [gang.unbound[uid].pod for uid in nominations]
            start = Start(nominations, pods, self.roster.standing().wishes, self._ledger, self._settings.timings)
            start.bound = {uid for uid, member in gang.bound.items() if member.start == start.record}
            if start.bound or count == start.record.members:
                self._resume(start)
                break

    def _resume(self, start: Start) -> None:
        self._start = start
        for uid in start.nominations:
            start.member_seen(uid, self.roster.gang.unbound[uid])
        if start.bound:
            start.resume_binding()
        if len(start.bound) + len(start.nominations) < start.record.members:
            start.lost_member = "of its plan"

    def retire(self) -> None:
        """What has been recorded stays, for the next leader."""
        self._is_retired = True
        self._wait.end()
        self._line.discard(self._wait.job_key)
        self.vacancies.release_all()
        if self._start:
            self._start.fail_binds("this replica is no longer the leader")
            self._release(uid for uid in self._start.nominations if self.shown_nomination(uid) is None)

    def tend(self, *, is_scheduler_busy: bool) -> Steps[None]:
        self.has_news = False
        gang = self.roster.gang
        if start := self._start:
            yield from start.advance(gang, is_scheduler_busy=is_scheduler_busy)
            self._see_through(start)
        if self._start:
            return
        if gang.recorded:  # A record that cannot be erased must not keep room from others.
            self._release(uid for uid in self._known if self.shown_nomination(uid))
        if self._is_standing_old:
            self._review()
        if not gang.bound:
            self.vacancies.release_all()
        self.vacancies.give_way()
        self.to_wake.update((yield from self._wait.tend()))
        self.to_wake.update(self.teller.retell(self._waiting_pods(), now_s=self._ledger.clock()))
        self._give_up_mending_if_late()

    def _see_through(self, start: Start) -> None:
        if start.finish_by_s is not None:
            self._line.discard(self._wait.job_key)
        if not start.nominations and start.bound and not start.lost_member:
            self._finish(start)
        elif (start.problem or start.is_overdue) and not start.may_have_bound:
            self._tally.aborted.inc()
            self._end(start, start.problem or "none of its binds has succeeded")
        elif not start.nominations or (start.is_overdue and not start.is_binding):
            why = f"pod {start.lost_member} has gone" if start.lost_member else "some of its pods could not be bound"
            earlier = self._undoing.uids if self._undoing else ()
            self._undoing = _Undoing({*earlier, *start.bound}, start.finish_by_s or 0.0, f"its start broke: {why}")
            self._end(start, why)
        else:
            self.to_wake.update(start.to_nudge())

    def _finish(self, start: Start) -> None:
        self._start, self._undoing, self._pause_s, self._is_standing_old = None, None, 0.0, True
        self._tally.started.inc()
        bound = {uid: member for uid, member in self.roster.gang.bound.items() if uid in start.bound}
        pods = (Metadata(member.name, self.key.namespace, uid) for uid, member in bound.items())
        nodes = {member.node for member in bound.values()}
        self.teller.emit(pods, "GangStarted", f"has started {len(start.bound)} pods on {len(nodes)} nodes")

    def _end(self, start: Start, why: str) -> None:
        timings = self._settings.timings
        start.fail_binds(why)
        self._release(start.nominations)
        for uid in start.absentees():
            self.roster.note_absence(uid)
        self.teller.emit(self._members(start.nominations), "GangAborted", f"gives its room back: {why}", warning=True)
        self._start, self._is_standing_old = None, True
        self._pause_s = min(2 * self._pause_s or timings.retry_s, timings.gang_finish_s)
        self._paused_until_s = self._ledger.clock() + (0 if start.lost_member else self._pause_s)
        self._wait.end(last_failure=why)

    def _review(self) -> None:
        self._is_standing_old = False
        standing = self._standing = self.roster.standing()
        waiting = {member.pod.metadata.uid for member in self.roster.waiting()}
        self._spare = waiting if standing.is_whole else set()
        if standing.is_whole:
            self._undoing = None
            self.vacancies.release_all()
            self.to_wake.update(self.teller.take_refused(waiting))
        self._wait.update(standing)

    def _give_up_mending_if_late(self) -> None:
        timeout_s, now_s = self._settings.gang_mend_timeout_s, self._ledger.clock()
        since_s = self._wait.stalled_since_s
        if timeout_s and since_s is not None and now_s - since_s >= timeout_s and self._undoing is None:
            why = f"it has had no room for a replacement for {timeout_s:g} s"
            self._undoing = _Undoing(set(self.roster.gang.bound), now_s, why, is_of_a_start=False)
        if self._undoing and self.roster.gang.bound.keys().isdisjoint(self._undoing.uids):
            if self._undoing.is_of_a_start and now_s >= self._undoing.at_s:
                self._tally.undone.inc()
            self._undoing = None

    def _release(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self._ledger.unhold(uid)

    def _members(self, uids: Iterable[str]) -> Iterable[Metadata]:
        return (Metadata(self._known[uid], self.key.namespace, uid) for uid in uids if uid in self._known)

    def _waiting_pods(self) -> Iterable[Pod]:
        return (member.pod for uid, member in self.roster.gang.unbound.items() if uid not in self._spare)

    # For the clerk

    @property
    def is_idle(self) -> bool:
        return not (self._known or self._start or self._undoing or self.vacancies or self.has_news)

    @property
    def is_short(self) -> bool:
        """Members that have succeeded would change what it needs."""
        has_enough = self._standing.is_whole or (self._standing.chosen and not self._wait.has_missed)
        return self._start is None and bool(self._known or self._undoing) and not has_enough

    def wanted_nomination(self, uid: str) -> Nomination | None:
        return self._start.nominations.get(uid) if self._start else None

    def shown_nomination(self, uid: str) -> Nomination | None:
        member = self.roster.gang.unbound.get(uid)
        return member.nomination if member else None

    def to_evict(self) -> dict[str, str]:
        """Why, by UID."""
        undoing = self._undoing
        if undoing is None or self._start or self._ledger.clock() < undoing.at_s:
            return {}
        return {uid: undoing.why for uid in self.roster.gang.bound if uid in undoing.uids}
