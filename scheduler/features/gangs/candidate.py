"""A gang in the waiting line, as it was when it last changed."""

from collections.abc import Collection, Hashable, Sequence
from typing import Protocol

from msgspec import structs

from placement.gangs.crew import Crew, likeness_of
from placement.gangs.fitting import Fit, GangFit, Miss
from placement.ledger.draft import Draft
from placement.ledger.ledger import Ledger
from placement.state.gangs import GangKey
from placement.state.occupants import seconds_since_1970
from placement.steps import Steps
from placement.victims.job import Job, Member
from protocol.codecs.nomination import GANG_STARTING
from scheduler.features.gangs.vacancies import Vacancies
from scheduler.line.features import Remedy, Round


class Starter(Protocol):
    def may_start(self) -> bool: ...

    def begin(self, crew: Crew, fit: Fit, *, reason: str) -> bool:
        """False if the crew or the fit is out of date."""


def job_key(key: GangKey) -> str:
    return f"gang/{key}"


def job_of(key: GangKey, members: Sequence[Member], *, mends: bool) -> Job:
    """It has the priority of its lowest member, and the age of its oldest."""
    priority = min(member.pod.spec.priority for member in members)
    created = min(member.pod.metadata.creation_timestamp or "" for member in members)
    return Job(job_key(key), tuple(members), key.namespace, priority, seconds_since_1970(created) or 0.0, mends)


class Candidate:
    """With no members in its crew it is still gathering, and takes no room."""

    def __init__(
        self, job: Job, crew: Crew, ledger: Ledger, vacancies: Vacancies, starter: Starter, *, is_surveyed: bool
    ) -> None:
        self.job = job
        self.crew = crew
        self.is_due = True
        """It is to be fitted in the next round, whatever the news."""
        self.has_missed = False
        self.was_close = False
        """There were enough devices when it last missed."""
        self._ledger = ledger
        self._vacancies = vacancies
        self._starter = starter
        self._is_surveyed = is_surveyed
        self._proposal: Fit | None = None
        needs = tuple((likeness_of(member.pod, member.fitter), id(member.nodes)) for member in crew.members)
        is_plain = not crew.started and not any(member.pod.spec.affinity for member in crew.members)
        self._case: Hashable = hash((needs, crew.wishes)) if is_plain else job.key

    def take_free_room(self, this_round: Round) -> Steps[None]:
        crew, glance = self.crew, this_round.glance
        if not crew.members or not self._starter.may_start():
            return
        is_due, self.is_due = self.is_due, False
        if not self._vacancies:  # A glance counts them as taken.
            if not glance.may_fit(crew):
                self.has_missed = True
                return
            if not (is_due or self.job.queue in this_round.namespaces or glance.has_new_room(crew)):
                return
        fit = None if self._case in this_round.hopeless else (yield from self._fitting(crew).on_free_room())
        if fit:
            self.is_due = not self._starter.begin(crew, fit, reason=GANG_STARTING)
        else:
            this_round.hopeless.add(self._case)
            self.has_missed = self.was_close = True

    def fits(self) -> Steps[bool]:
        return (yield from self._fitting(self.crew).on_free_room()) is not None

    def fits_nodes_not_offered(self) -> Steps[bool]:
        """Such as one that has joined since kube-scheduler last asked."""
        surveys = {id(member.nodes): member.nodes for member in self.crew.members}.values()
        if all(nodes is None or self._ledger.all_node_names() <= set(nodes) for nodes in surveys):
            return False
        return (yield from self._fitting(self.crew.on_any_nodes()).on_free_room()) is not None

    def miss(self) -> Steps[Miss]:
        return self._fitting(self.crew).miss()

    def propose(self, remedy: Remedy, *, spared: Collection[str]) -> Steps[Draft | None]:
        """Nobody is evicted before kube-scheduler has named nodes for every member."""
        members = self.crew.members
        may_evict = self._is_surveyed and all(member.pod.spec.preemption_policy != "Never" for member in members)
        if not members or not may_evict or not self._starter.may_start():
            return None

        def make_way(member: Member, draft: Draft) -> Steps[Draft | None]:
            return remedy.propose(structs.replace(self.job, members=(member,)), draft, spared=spared)

        self._proposal = yield from self._fitting(self.crew).with_victims(make_way, self.job.priority)
        return self._proposal.draft if self._proposal else None

    def take_proposed_room(self, remedy: Remedy) -> bool:
        proposal, self._proposal = self._proposal, None
        return proposal is not None and self._starter.begin(self.crew, proposal, reason=remedy.words.started)

    def _fitting(self, crew: Crew) -> GangFit:
        draft = self._ledger.draft()
        self._vacancies.set_aside(draft)
        return GangFit(crew, draft)
