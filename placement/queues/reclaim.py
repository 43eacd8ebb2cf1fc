"""Who must give back what was lent, so that one job can start in one pool."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from msgspec import structs

from placement.ledger.books import Books
from placement.ledger.draft import Draft
from placement.queues.bids import Bid
from placement.queues.reservations import Ground
from placement.state.occupants import Occupant
from placement.state.queues import Charge, Team
from placement.steps import Steps
from placement.victims.job import Job, Member
from placement.victims.on_node import Pods, Price
from placement.victims.search import make_room
from protocol.queues.cards import CARD

LEAD = 0.9
"""After a swap between borrowers, the taker's rank must be under this part of the giver's."""

_NODES_COMPARED = 4
_MOST_NODES_TRIED = 128
_CLASS = 2.0**35  # More than all priorities span.
_BACKFILL, _SPARE_MEMBER, _ANY_OTHER = range(3)


class Claim:
    """It reads what queues hold when it is first asked, and is not for keeping. Times are in seconds since 1970."""

    def __init__(
        self, books: Books, bid: Bid, pool: str, *, ground: Ground | None, now_s: float, bearable_wait_s: float
    ) -> None:
        """`ground` is the job's own reservation, from which backfill must leave."""
        assert books.queues.config
        self._books = books
        self._config = books.queues.config
        self._charges = books.queues.charges
        self._bid = bid
        self._pool = pool
        self._ground = ground
        self._now_s = now_s
        self._bearable_wait_s = bearable_wait_s
        self._doomed = books.doomed()
        self._may_give: dict[Team, bool] = {}

    @property
    def is_worth_a_search(self) -> bool:
        """By the queues' figures alone."""
        if self._ground and any(self._is_backfill_in_the_way(pod) for pod in self._on(self._ground.cards)):
            return True
        leaves = (team for name, team in self._books.queues.teams.items() if name not in self._config.parents)
        return self._config.reclaims and any(self._gives(team) for team in leaves if team.borrowed(self._pool))

    def propose(self, job: Job, draft: Draft, *, spared: Collection[str]) -> Steps[Draft | None]:
        """`job` is the bid's, or some of its members."""
        for member in job.members:
            nodes = yield from self._most_promising(member, draft, spared)
            for first in range(0, max(len(nodes), 1), _NODES_COMPARED):
                on_these = Member(member.pod, member.fitter, nodes[first : first + _NODES_COMPARED])
                rule = _Rule(self, draft)
                found = yield from make_room(draft, structs.replace(job, members=(on_these,)), rule, spared=spared)
                if found:
                    draft = found
                    break
            else:
                return None
        return draft

    # Who may go

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        if victim.booking is None:
            return False
        if victim.uid in self._doomed or victim.is_leaving:  # Waiting for it harms nobody, unless it hangs.
            return victim.uid in self._doomed or victim.wait_s(self._now_s) <= self._bearable_wait_s
        charge = self._charges.get(victim.uid)
        if charge is None or charge.is_protected or charge.team.queue.is_kueues:
            return False
        if self._is_backfill_in_the_way(victim):
            return True
        is_young = self._now_s - victim.started_s < self._config.min_runtime_s > 0
        if is_young and not victim.booking.ticket.is_backfill:
            return False
        return self._config.reclaims and self._gives(charge.team)

    def _is_backfill_in_the_way(self, victim: Occupant) -> bool:
        """A gang goes whole, also its members on other nodes."""
        if self._ground is None or victim.booking is None or not victim.booking.ticket.is_backfill:
            return False
        gang = self._books.gangs.of(victim.uid)
        nodes = [member.node for member in gang.bound.values()] if gang else [victim.node]
        return any(name in self._ground.cards for name in nodes)

    def _gives(self, leaf: Team) -> bool:
        """Whether the queue might give up anything at all."""
        if leaf not in self._may_give:
            asked = self._bid.needs.by_pool[self._pool]
            self._may_give[leaf] = not leaf.queue.is_kueues and self._may_take(leaf, asked, lost={}, last_lost={})
        return self._may_give[leaf]

    def _may_take(self, leaf: Team, asked: int, *, lost: Mapping[Team, int], last_lost: Mapping[Team, int]) -> bool:
        """Each queue loses `lost` in all, of which `last_lost` with its largest job."""
        own, pool = self._bid.team.upwards, self._pool
        givers = [team for team in leaf.upwards if team not in own]
        takers = [team for team in own if team not in leaf.upwards]
        if not givers or not takers:
            return False
        for team in givers:
            if self._staying(team) - lost.get(team, 0) + last_lost.get(team, 0) <= team.guarantee.get(pool, 0):
                return False
        if any(self._staying(team) + asked <= team.guarantee.get(pool, 0) for team in takers):
            return True
        taker, giver = takers[-1], givers[-1]
        if any(self._staying(team) - lost.get(team, 0) < team.guarantee.get(pool, 0) for team in givers):
            return False  # It would take that back.
        takers_rank = taker.rank(pool, asked - self._going[taker])
        return takers_rank < LEAD * giver.rank(pool, -self._going[giver] - lost.get(giver, 0))

    def _staying(self, team: Team) -> int:
        return team.held[self._pool] - self._going[team]

    @cached_property
    def _going(self) -> Counter[Team]:
        going = Counter({team: team.leaving[self._pool] for team in self._books.queues.teams.values() if team.leaving})
        for uid in self._doomed:
            if (charge := self._charges.get(uid)) and not charge.is_leaving:
                going.update(dict.fromkeys(charge.team.upwards, charge.by_pool.get(self._pool, 0)))
        return going

    def allows(self, victims: Iterable[Occupant], *, placed: Iterable[Charge] = ()) -> bool:
        """All of them together. What has been `placed` of the job may have come to more than its least."""
        by_job: Counter[tuple[Team, object]] = Counter()
        for victim in victims:
            charge = self._charges.get(victim.uid)
            is_going = victim.is_leaving or victim.uid in self._doomed
            if charge is None or is_going or self._is_backfill_in_the_way(victim):
                continue
            of_other_pools = (each for each in charge.by_pool.items() if each[0] != self._pool)
            if any(amount > charge.team.borrowed(pool) for pool, amount in of_other_pools):
                return False
            gang = self._books.gangs.of(victim.uid)
            by_job[charge.team, gang.key if gang else victim.uid] += charge.by_pool.get(self._pool, 0)
        lost: dict[Team, int] = {}
        last_lost: dict[Team, int] = {}
        for (leaf, _), amount in by_job.items():
            for team in leaf.upwards:
                lost[team] = lost.get(team, 0) + amount
                last_lost[team] = max(last_lost.get(team, 0), amount)
        asked = max(self._bid.needs.by_pool[self._pool], sum(each.by_pool.get(self._pool, 0) for each in placed))
        leaves = {leaf for leaf, _ in by_job}
        return all(self._may_take(leaf, asked, lost=lost, last_lost=last_lost) for leaf in leaves)

    # What that costs

    def gravity(self, victim: Occupant) -> float:
        """Backfill, then a gang's extra members, then the lowest priority."""
        gang = self._books.gangs.of(victim.uid)
        if victim.booking and victim.booking.ticket.is_backfill:
            kind = _BACKFILL
        elif gang and not victim.surcharge and gang.can_spare([victim.uid]):
            kind = _SPARE_MEMBER
        else:
            kind = _ANY_OTHER
        return kind * _CLASS + victim.priority + victim.surcharge

    def lost_work(self, victim: Occupant) -> float:
        """Of two pods of one size, the younger loses less."""
        charge = self._charges.get(victim.uid)
        return sum(charge.by_pool.values()) * (max(self._now_s - victim.started_s, 0) + 1) if charge else 0.0

    # Where to look

    def _on(self, names: Iterable[str]) -> Iterable[Occupant]:
        return (occupant for name in names for occupant in self._books.occupants.on(name))

    def _most_promising(self, member: Member, draft: Draft, spared: Collection[str]) -> Steps[list[str]]:
        """By the charges alone, since the exact search of a node takes a thousand times as long."""
        ranked = []
        needed = self._bid.needs.by_pool[self._pool] // len(self._bid.job.members)
        placed: Counter[str] = Counter()
        for charge in draft.charges:
            placed[charge.node] += sum(charge.by_pool.values())
        for name in list(self._books.nodes):
            pods = [pod for pod in self._books.occupants.on(name) if pod.uid not in draft.removed]
            evictable = [pod for pod in pods if self.may_evict(self._bid.job, pod) and pod.uid not in spared]
            if evictable and (member.nodes is None or name in member.nodes):
                taken = placed[name] + sum(self._size(pod) for pod in pods)
                free = CARD * len(self._books.nodes[name].inventory.devices) - taken
                if estimate := self._estimate(evictable, short=needed - free):
                    ranked.append((estimate, name))
            yield
        return [name for _, name in sorted(ranked)[:_MOST_NODES_TRIED]]

    def _estimate(self, evictable: Pods, *, short: int) -> Price | None:
        """Charges can add up to more than a card. So a node that seems too small is tried last, and not left out."""
        gravest, lost_work = -math.inf, 0.0
        prices = ((self._price(pod), self._size(pod)) for pod in evictable)
        for (gravity, work), size in sorted(prices):
            gravest, lost_work, short = max(gravest, gravity), lost_work + work, short - size
            if short <= 0:
                return gravest, lost_work
        return (math.inf, short) if short < CARD else None

    def _price(self, victim: Occupant) -> tuple[float, float]:
        if victim.is_leaving or victim.uid in self._doomed:
            return -math.inf, 0.0
        gang = self._books.gangs.of(victim.uid)
        if gang and not gang.can_spare([victim.uid]):
            return self.gravity(victim) + 0.25, self.lost_work(victim) * len(gang.bound)
        return self.gravity(victim), self.lost_work(victim)

    def _size(self, occupant: Occupant) -> int:
        charge = self._charges.get(occupant.uid)
        return sum(charge.by_pool.values()) if charge else 0


class _Rule:
    """For the search of one member's room, on top of the victims that the draft has already."""

    def __init__(self, claim: Claim, draft: Draft) -> None:
        self._claim = claim
        self._earlier = list(draft.removed.values())

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        return self._claim.may_evict(job, victim)

    def cost(self, victims: Pods) -> Price:
        claim = self._claim
        if not claim.allows([*self._earlier, *victims]):
            return math.inf, len(victims)
        return max(map(claim.gravity, victims), default=-math.inf), sum(map(claim.lost_work, victims))

    def accepts(self, draft: Draft) -> bool:
        return self._claim.allows(draft.removed.values(), placed=draft.charges)
