"""The one search for victims. A feature says who may be evicted and what that costs, and this finds who must be."""

import heapq
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from placement.ledger.draft import Draft
from placement.state.occupants import Occupant
from placement.steps import Steps, run_to_end
from placement.victims.gangs import stalled, with_their_gangs
from placement.victims.job import Job, Member
from placement.victims.on_node import Pods, Price, Trial, cheapest_victims, without_spare_ones
from protocol.refusals import Refusal

MAX_COMPARED_NODES = 100

_FORBIDDEN: Price = (float("inf"),)


class VictimRule(Protocol):
    def may_evict(self, job: Job, victim: Occupant) -> bool:
        """Or wait for, if it is leaving already."""

    def cost(self, victims: Pods) -> Price:
        """Lower is better. The first figure is of the gravest victim, and no set costs less than a part of it."""

    def accepts(self, draft: Draft) -> bool:
        """The last word on a draft in which those victims are removed, and the pod is placed."""


class _Way(NamedTuple):
    """To make room on one node."""

    cost: Price
    node: str
    victims: Pods
    leaving: Pods
    """On their way out already, and needed too."""


def make_room(draft: Draft, job: Job, rule: VictimRule, *, spared: Collection[str] = ()) -> Steps[Draft | None]:
    """A fork of the draft in which the whole job is placed, or None. Members take the cheapest room in turn.

    Victims are chosen for devices, CPU, memory and quota together. None has a UID that is `spared`. A gang that
    would fall below its minimum goes whole.
    """
    search = _Search(job, rule, spared, doomed=draft.books.doomed())
    draft = draft.fork()
    for member in job.members:
        if isinstance((yield from draft.placing(member.pod, member.fitter, member.nodes or ())), Refusal):
            with_room = yield from search.room_for(member, draft)
            if with_room is None:
                return None
            draft = with_room
        yield
    return draft


class _Search:
    def __init__(self, job: Job, rule: VictimRule, spared: Collection[str], *, doomed: Collection[str]) -> None:
        self._job = job
        self._rule = rule
        self._spared = spared
        self._doomed = doomed

    def room_for(self, member: Member, draft: Draft) -> Steps[Draft | None]:
        best: Draft | None = None
        best_cost = _FORBIDDEN
        compared = 0
        for least_cost, name in (yield from self._by_least_cost(member, draft)):
            if compared >= MAX_COMPARED_NODES or best_cost <= least_cost:
                break
            way = yield from self._cheapest_on(name, member, draft)
            if way:
                compared += 1
            if way and way.cost < best_cost and (accepted := (yield from self._taken(way, member, draft))):
                best, best_cost = accepted, way.cost
            yield
        return best

    def _by_least_cost(self, member: Member, draft: Draft) -> Steps[Iterator[tuple[Price, str]]]:
        """The nodes that have somebody to evict, each with a cost that no way there can beat."""
        bounds = []
        for name in member.nodes or ():
            if evictable := self._evictable(name, draft):
                costs = (self._least_cost(pod, draft) for pod in evictable)
                bounds.append((min(costs), name))
            yield
        heapq.heapify(bounds)  # Sorting thousands would be one long step, and only the first few may be needed.
        return (heapq.heappop(bounds) for _ in range(len(bounds)))

    def _cheapest_on(self, name: str, member: Member, draft: Draft) -> Steps[_Way | None]:
        evictable = self._evictable(name, draft)
        if not draft.host_refusal(member.fitter.demand.host, name):
            evictable = [pod for pod in evictable if pod.booking]  # The others free nothing that it lacks.
        leaving = [pod for pod in evictable if self._is_leaving(pod)]
        candidates = [pod for pod in evictable if not self._is_leaving(pod) and self._in_all([pod], draft) is not None]

        def fits_without(gone: Pods) -> bool:
            outcome = draft.try_on(member.pod, member.fitter, name, without=[pod.uid for pod in gone])
            return not isinstance(outcome, Refusal)

        def cost(chosen: Pods) -> Price:
            going = self._in_all(chosen, draft)
            return _FORBIDDEN if going is None else self._rule.cost(going)

        trial = Trial(lambda chosen: fits_without([*leaving, *(self._in_all(chosen, draft) or chosen)]), cost)
        chosen = yield from cheapest_victims(trial, candidates)
        if chosen and len(chosen) > 1:
            # Room may have come free between those steps, so that fewer will do.
            chosen = run_to_end(without_spare_ones(trial.fits_without, chosen))
        victims = None if chosen is None else self._in_all(chosen, draft)
        if victims is None:
            return None
        slowest_first = sorted(leaving, key=lambda pod: pod.gone_by_s or float("inf"), reverse=True)
        needed = yield from without_spare_ones(lambda awaited: fits_without([*awaited, *victims]), slowest_first)
        return _Way(self._rule.cost(victims), name, victims, needed)

    def _least_cost(self, pod: Occupant, draft: Draft) -> Price:
        if self._is_leaving(pod):
            return self._rule.cost([])
        gang = draft.books.gangs.of(pod.uid)
        return self._rule.cost([stalled(pod) if gang and gang.is_stalled else pod])

    def _in_all(self, chosen: Pods, draft: Draft) -> Pods | None:
        """With those who must go with them. None if any of these may not."""
        going = with_their_gangs(chosen, draft, doomed=self._doomed)
        if going is not chosen and not all(self._rule.may_evict(self._job, pod) for pod in going):
            return None
        return None if any(pod.uid in self._spared for pod in going) else going

    def _taken(self, way: _Way, member: Member, draft: Draft) -> Steps[Draft | None]:
        taken = draft.fork()
        for occupant in (*way.victims, *way.leaving):
            taken.remove(occupant.uid)
        if isinstance((yield from taken.placing(member.pod, member.fitter, [way.node])), Refusal):
            return None
        return taken if self._rule.accepts(taken) else None

    def _evictable(self, name: str, draft: Draft) -> list[Occupant]:
        return [occupant for occupant in draft.occupants_on(name) if self._rule.may_evict(self._job, occupant)]

    def _is_leaving(self, occupant: Occupant) -> bool:
        return occupant.is_leaving or occupant.uid in self._doomed
