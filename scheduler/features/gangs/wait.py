"""A gang's time in the waiting line: when it is looked at again, and what it is told."""

import math

from placement.gangs.crew import Crew
from placement.gangs.standing import Standing
from placement.steps import Steps
from placement.victims.job import gang_job_key, job_of_gang
from protocol.refusals import Reason
from scheduler.features.gangs.candidate import Candidate, Starter
from scheduler.features.gangs.roster import Roster
from scheduler.features.gangs.telling import Teller
from scheduler.features.gangs.vacancies import Vacancies
from scheduler.line.features import Parts

_SOON = 5  # Times `retry_s`.


class Wait:
    def __init__(self, parts: Parts, roster: Roster, vacancies: Vacancies, teller: Teller, starter: Starter) -> None:
        self.job_key = gang_job_key(roster.key)
        self.stalled_since_s: float | None = None
        self._parts = parts
        self._timings = parts.settings.timings
        self._roster = roster
        self._vacancies = vacancies
        self._teller = teller
        self._starter = starter
        self._candidate: Candidate | None = None
        self._could_start = False
        self._look_again_s = self._explain_s = self._resurvey_s = self._resurvey_pause_s = 0.0

    @property
    def has_missed(self) -> bool:
        return self._candidate is not None and self._candidate.has_missed

    def update(self, standing: Standing) -> None:
        roster, line, now_s = self._roster, self._parts.line, self._parts.ledger.clock()
        waiting = [] if standing.is_whole else [member.pod for member in roster.waiting()]
        members = roster.as_members(standing.chosen or waiting)
        for pod in waiting:
            line.discard(pod.metadata.uid)  # It may have waited as a spare member.
        if not standing.chosen:
            self._set_stalled(is_stalled=False)
        if standing.why_not_yet and waiting:
            self._teller.set_reason(standing.why_not_yet, now_s=now_s)
        if not members:
            self._candidate = None
            line.discard(self.job_key)
            return
        crew = Crew(members if standing.chosen else (), standing, self._parts.settings.gang_levels)
        mends = bool(standing.started and roster.gang.bound)
        job = job_of_gang(roster.key, members, mends=mends, wishes=crew.wishes if crew.members else None)
        is_surveyed = all(map(roster.is_surveyed, members))
        self._candidate = Candidate(
            job, crew, self._parts.ledger, self._vacancies, self._starter, is_surveyed=is_surveyed
        )
        self._explain_s = min(self._explain_s, now_s + self._timings.retry_s)
        line.join_as_group(job, self._candidate, cause=Reason.GANG.label)
        if standing.chosen:
            line.offer_room_again()

    def end(self, *, last_failure: str = "") -> None:
        """It keeps its place in the line, in case it comes back."""
        self._candidate, self._could_start = None, False
        self._set_stalled(is_stalled=False)
        if last_failure:
            self._teller.set_reason(f"will try again: {last_failure}", now_s=self._parts.ledger.clock())

    def tend(self) -> Steps[list[str]]:
        """Returns the members that kube-scheduler should be made to ask about again."""
        candidate, now_s = self._candidate, self._parts.ledger.clock()
        could_start, self._could_start = self._could_start, self._starter.may_start()
        if candidate is None or not candidate.crew.members or not self._could_start:
            return []
        if not could_start or candidate.is_due or now_s >= self._look_again_s:
            self._look_again(candidate, now_s, with_remedies=not could_start)
        if not candidate.has_missed:
            return []
        self._set_stalled(is_stalled=candidate.job.mends)
        if now_s >= self._explain_s:
            self._explain_s = now_s + self._timings.look_again_s
            miss = yield from candidate.miss()
            if self._candidate:
                self._teller.set_reason(f"{miss.headline(candidate.crew)}; {miss.why}", now_s=now_s)
        if not candidate.was_close or now_s < self._resurvey_s:
            return []
        candidate.was_close = False
        would_fit = yield from candidate.fits_nodes_not_offered()
        soon_s = _SOON * self._timings.retry_s
        self._resurvey_pause_s = min(2 * self._resurvey_pause_s or soon_s, self._timings.gang_finish_s) * would_fit
        self._resurvey_s = now_s + (self._resurvey_pause_s or soon_s)
        return list(candidate.job.uids()) if would_fit else []

    def _look_again(self, candidate: Candidate, now_s: float, *, with_remedies: bool) -> None:
        """CPU that comes free makes no news. All gangs look at the same moments, so that they share a round."""
        period_s = _SOON * self._timings.retry_s if candidate.crew.without_devices else self._timings.look_again_s
        self._look_again_s = (math.floor(now_s / period_s) + 1) * period_s
        candidate.is_due = True
        if with_remedies:
            self._parts.line.join_as_group(candidate.job, candidate, cause=Reason.GANG.label)
        self._parts.line.offer_room_again()

    def _set_stalled(self, *, is_stalled: bool) -> None:
        self._roster.gang.is_stalled = is_stalled
        if not is_stalled:
            self.stalled_since_s = None
        elif self.stalled_since_s is None:
            self.stalled_since_s = self._parts.ledger.clock()
