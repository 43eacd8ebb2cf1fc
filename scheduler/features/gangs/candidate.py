"""A gang in the waiting line, as it was when it last changed."""

from collections.abc import Collection, Hashable
from typing import Protocol

from msgspec import structs

from placement.gangs.crew import Crew, likeness_of
from placement.gangs.fitting import Fit, GangFit, Miss
from placement.ledger.draft import Draft
from placement.ledger.ledger import Ledger
from placement.queues.arbiter import Choices
from placement.state.occupants import Occupant
from placement.steps import Steps
from placement.victims.job import Job, Member
from protocol.codecs.nomination import GANG_STARTING
from protocol.queues.tickets import read_ticket
from protocol.refusals import Refusal
from scheduler.features.gangs.vacancies import Vacancies
from scheduler.line.features import Attempt, Remedy, Round


class Starter(Protocol):
    def may_start(self) -> bool: ...

    def begin(self, crew: Crew, fit: Fit, *, reason: str) -> bool:
        """False if the crew or the fit is out of date."""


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
        self._last_choice: Job | Refusal = job
        needs = tuple((likeness_of(member.pod, member.fitter), id(member.nodes)) for member in crew.members)
        is_plain = not crew.started and not any(member.pod.spec.affinity for member in crew.members)
        self._case: Hashable = hash((needs, crew.wishes)) if is_plain else job.key

    def take_free_room(self, this_round: Round, choices: Choices) -> Steps[bool]:
        crew, glance = self.crew, this_round.glance
        if not crew.members or not self._starter.may_start():
            return False
        is_due, self.is_due = self.is_due or isinstance(self._last_choice, Refusal), False
        if isinstance(choices, Refusal):
            self._last_choice, self.has_missed = choices, True
            return False
        self._last_choice = choices[-1]
        if not self._vacancies:  # A glance counts them as taken.
            if not glance.may_fit(crew):
                self.has_missed = True
                return False
            if not (is_due or self.job.queue in this_round.namespaces or glance.has_new_room(crew)):
                return False
        for job in choices:
            case = self._case, job.members[0].fitter.bars, read_ticket(job.members[0].pod)
            fit = None if case in this_round.hopeless else (yield from self._fitting(job).on_free_room())
            if fit:
                self.is_due = not self._starter.begin(crew, fit, reason=GANG_STARTING)
                return not self.is_due
            this_round.hopeless.add(case)
        self.has_missed = self.was_close = True
        return False

    def fits(self, job: Job) -> Steps[bool]:
        return (yield from self._fitting(job).on_free_room()) is not None

    def fits_nodes_not_offered(self) -> Steps[bool]:
        """Such as one that has joined since kube-scheduler last asked."""
        surveys = {id(member.nodes): member.nodes for member in self.crew.members}.values()
        if all(nodes is None or self._ledger.all_node_names() <= set(nodes) for nodes in surveys):
            return False
        if isinstance(self._last_choice, Refusal):
            return False
        on_any_nodes = tuple(Member(member.pod, member.fitter) for member in self._last_choice.members)
        return (yield from self.fits(structs.replace(self.job, members=on_any_nodes)))

    def miss(self) -> Steps[Miss]:
        if isinstance(self._last_choice, Refusal):
            return Miss(0, str(self._last_choice))
        return (yield from self._fitting(self._last_choice).miss())

    def propose(self, attempt: Attempt, *, spared: Collection[str]) -> Steps[Draft | None]:
        """Nobody is evicted before nodes have been named for every member."""
        knows_nodes = self._is_surveyed or attempt.is_beyond_offered_nodes
        if not self.crew.members or not knows_nodes or not self._starter.may_start():
            return None

        def make_way(member: Member, draft: Draft) -> Steps[Draft | None]:
            return attempt.proposer.propose(structs.replace(attempt.job, members=(member,)), draft, spared=spared)

        def may_go(occupant: Occupant) -> bool:
            return attempt.proposer.may_evict(attempt.job, occupant)

        self._proposal = yield from self._fitting(attempt.job).with_victims(make_way, may_go)
        return self._proposal.draft if self._proposal else None

    def take_proposed_room(self, remedy: Remedy) -> bool:
        proposal, self._proposal = self._proposal, None
        return proposal is not None and self._starter.begin(self.crew, proposal, reason=remedy.words.started)

    def _fitting(self, job: Job) -> GangFit:
        crew = self.crew if job is self.job else self.crew.of(job.members)
        draft = self._ledger.draft()
        self._vacancies.set_aside(draft)
        return GangFit(crew, draft)
