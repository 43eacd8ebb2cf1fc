"""A job as the queues see it: whose it is, and how much it needs of each pool that could serve it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from cachetools import LRUCache

from placement.fit.fitter import Fitter
from placement.state.queues import QueueBook, Team
from placement.victims.job import Job
from protocol.devices import Amount, Kind, Offer
from protocol.objects import Role
from protocol.queues.cards import charge_on, is_card
from protocol.queues.tickets import Ticket, read_ticket
from protocol.refusals import Refusal
from protocol.requests import Claim, Request

_KEPT_DEMANDS = 4096


class Needs(NamedTuple):
    """The least that it is charged, in thousandths of a card."""

    by_kind: Mapping[Kind, int]
    by_pool: Mapping[str, int]


class Bid(NamedTuple):
    job: Job
    team: Team
    ticket: Ticket
    """A gang is protected if any member is, and backfill only if all are."""
    needs: Needs

    @property
    def order(self) -> tuple[float, float]:
        """Within its queue."""
        return -self.job.urgency, self.job.created_s

    def is_entitled(self, pool: str, *, credit: int = 0) -> bool:
        """Whether it fits the guarantee of its queue, or of one above. `credit` is what it holds already."""
        asked = self.needs.by_pool.get(pool)
        if asked is None:
            return False
        if self.team.fits_its_guarantee(pool, asked - credit):
            return True
        return bool(self.team.above) and any(team.fits_its_guarantee(pool, asked - credit) for team in self.team.above)


class Appraiser:
    """For as long as the queues and the kinds of card stay the same."""

    def __init__(self, queues: QueueBook, kinds: Collection[Kind]) -> None:
        self.kinds = frozenset(kinds)
        self._queues = queues
        self._known: LRUCache[tuple[Claim, ...], Needs] = LRUCache(_KEPT_DEMANDS)

    def bid_of(self, job: Job) -> Bid:
        first = job.members[0]
        ticket = read_ticket(first.pod)
        team = self._queues.team_of(first.pod.metadata.namespace, ticket)
        if len(job.members) == 1:
            return Bid(job, team, ticket, self.needs_of(first.fitter))
        tickets = [read_ticket(member.pod) for member in job.members]
        deadlines = [each.deadline_s for each in tickets]
        ticket = Ticket(
            is_protected=any(each.is_protected for each in tickets),
            is_backfill=all(each.is_backfill for each in tickets),
            deadline_s=max(deadlines) if all(deadlines) else 0,
        )
        return Bid(job, team, ticket, self._needs_of_gang(job))

    def needs_of(self, fitter: Fitter) -> Needs:
        try:
            return self._known[fitter.demand.claims]
        except KeyError:
            charges = {kind: least_charge(fitter, kind) for kind in self.kinds if is_card(kind)}
            needs = self._known[fitter.demand.claims] = self._with_pools({k: c for k, c in charges.items() if c})
            return needs

    def _needs_of_gang(self, job: Job) -> Needs:
        """Of each kind, what those members need that it can serve."""
        by_kind: dict[Kind, int] = {}
        for member in job.members:
            for kind, amount in self.needs_of(member.fitter).by_kind.items():
                by_kind[kind] = by_kind.get(kind, 0) + amount
        return self._with_pools(by_kind)

    def _with_pools(self, by_kind: Mapping[Kind, int]) -> Needs:
        by_pool: dict[str, int] = {}
        for kind, amount in by_kind.items():
            pool = self._queues.pool_of(kind)
            by_pool[pool] = min(amount, by_pool.get(pool, amount))
        return Needs(by_kind, dict(sorted(by_pool.items())))


def least_charge(fitter: Fitter, kind: Kind) -> int:
    """On cards of this kind, were its containers to share them. 0 if the kind serves none of them."""
    largest = by_memory = by_compute = 0
    for claim in fitter.demand.claims:
        offer = cheapest_offer(fitter, kind, claim.request)
        if offer is None:
            continue
        count, cost = claim.request.count, offer.cost
        largest = max(largest, count * charge_on(kind, cost))
        if claim.role is not Role.INIT:
            by_memory += count * charge_on(kind, Amount(memory_mib=cost.memory_mib))
            by_compute += count * charge_on(kind, Amount(compute_milli=cost.compute_milli, mask=cost.mask))
    return max(largest, by_memory, by_compute)


def cheapest_offer(fitter: Fitter, kind: Kind, request: Request) -> Offer | None:
    offers = fitter.offers(kind, request) if request.family == kind.family else ()
    if isinstance(offers, Refusal):
        return None
    fitting = (offer for offer in offers if offer.cost.within(kind.capacity))
    return min(fitting, key=lambda offer: charge_on(kind, offer.cost), default=None)
