"""Whose room one job may take in one pool, and what that would cost them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from placement.ledger.books import Books
from placement.queues.bids import Bid
from placement.queues.reservations import Ground
from placement.state.occupants import Occupant
from placement.state.queues import Charge, Team
from placement.victims.gangs import WHOLE_GANG

LEAD = 0.9
"""After a swap between borrowers, the taker's rank must be under this part of the giver's."""

_CLASS = 2.0**35  # More than all priorities span.
_IDLE, _BACKFILL, _SPARE_MEMBER, _ANY_OTHER = range(-1, 3)


class Rights:
    """It reads what queues hold when it is first asked, and is not for keeping. Times are in seconds since 1970."""

    def __init__(
        self, books: Books, bid: Bid, pool: str, *, ground: Ground | None, now_s: float, bearable_wait_s: float
    ) -> None:
        """`ground` is the job's own reservation, from which backfill must leave."""
        assert books.queues.config
        self.bid = bid
        self.pool = pool
        self.ground = ground
        self.now_s = now_s
        self.doomed = books.doomed()
        self._books = books
        self._config = books.queues.config
        self._teams = books.queues.teams
        self._charges = books.queues.charges
        self._bearable_wait_s = bearable_wait_s

    @cached_property
    def givers(self) -> frozenset[Team]:
        """The leaves that might give up anything at all."""
        if not self._config.reclaims:
            return frozenset()
        asked, parents = self.bid.needs.by_pool[self.pool], self._config.parents
        borrowers = (team for team in self._teams.values() if team.held[self.pool] > team.guarantee.get(self.pool, 0))
        leaves = (team for team in borrowers if team.name not in parents and not team.queue.is_kueues)
        return frozenset(leaf for leaf in leaves if self._may_take(leaf, asked, lost={}, last_lost={}))

    @cached_property
    def has_backfill_in_the_way(self) -> bool:
        on_its_nodes = (self._books.occupants.on(name) for name in (self.ground.cards if self.ground else ()))
        return any(self._is_backfill_in_the_way(pod) for pods in on_its_nodes for pod in pods)

    def is_going(self, occupant: Occupant) -> bool:
        return occupant.is_leaving or occupant.uid in self.doomed

    def may_evict(self, victim: Occupant) -> bool:
        """Or wait for, which harms nobody unless it hangs."""
        charge = self._charges.get(victim.uid)
        if charge is None or victim.booking is None:
            return False
        if victim.is_leaving or victim.uid in self.doomed:
            return victim.uid in self.doomed or victim.wait_s(self.now_s) <= self._bearable_wait_s
        if charge.is_protected:
            return False
        if victim.booking.ticket.is_backfill:
            return charge.team in self.givers or self._is_backfill_in_the_way(victim)
        return charge.team in self.givers and max(self.now_s - victim.started_s, 0) >= self._config.min_runtime_s

    def allow(self, victims: Iterable[Occupant], *, placed: Iterable[Charge] = ()) -> bool:
        """All of them together. What has been `placed` of the job may have come to more than its least."""
        pool = self.pool
        by_job: dict[tuple[Team, object], int] = {}
        for victim in victims:
            charge = self._charges.get(victim.uid)
            if charge is None or self.is_going(victim) or self._is_backfill_in_the_way(victim):
                continue
            if any(each != pool and amount > charge.team.borrowed(each) for each, amount in charge.by_pool.items()):
                return False
            gang = self._books.gangs.of(victim.uid)
            job = charge.team, gang.key if gang else victim.uid
            by_job[job] = by_job.get(job, 0) + charge.by_pool.get(pool, 0)
        lost: dict[Team, int] = {}
        last_lost: dict[Team, int] = {}
        for (leaf, _), amount in by_job.items():
            for team in leaf.upwards:
                lost[team] = lost.get(team, 0) + amount
                last_lost[team] = max(last_lost.get(team, 0), amount)
        asked = max(self.bid.needs.by_pool[pool], sum(each.by_pool.get(pool, 0) for each in placed))
        leaves = {leaf for leaf, _ in by_job}
        return all(self._may_take(leaf, asked, lost=lost, last_lost=last_lost) for leaf in leaves)

    def gravity(self, victim: Occupant) -> float:
        """Idle pods go first, then backfill, then a gang's extra members, then the lowest priority."""
        if self.is_going(victim):
            return -math.inf
        gang = self._books.gangs.of(victim.uid)
        if victim.activity and self._books.idleness.since_s(victim.uid, self.now_s):
            kind = _IDLE
        elif victim.booking and victim.booking.ticket.is_backfill:
            kind = _BACKFILL
        elif gang and not victim.surcharge and gang.can_spare([victim.uid]):
            kind = _SPARE_MEMBER
        else:
            kind = _ANY_OTHER
        return kind * _CLASS + victim.priority + victim.surcharge

    def lost_work(self, victim: Occupant) -> float:
        """Of two pods of one size, the younger loses less."""
        return 0.0 if self.is_going(victim) else self.size_of(victim) * (max(self.now_s - victim.started_s, 0) + 1)

    def price(self, victim: Occupant) -> tuple[float, float]:
        """Its gravity and its lost work, with a guess at those of the gang that it would take along."""
        gravity, lost_work = self.gravity(victim), self.lost_work(victim)
        gang = self._books.gangs.of(victim.uid)
        if gang and not gang.can_spare([victim.uid]):
            return gravity + WHOLE_GANG, lost_work * len(gang.bound)
        return gravity, lost_work

    def size_of(self, occupant: Occupant) -> int:
        charge = self._charges.get(occupant.uid)
        return sum(charge.by_pool.values()) if charge else 0

    def _is_backfill_in_the_way(self, victim: Occupant) -> bool:
        """A gang goes whole, also its members on other nodes."""
        if self.ground is None or victim.booking is None or not victim.booking.ticket.is_backfill:
            return False
        if (charge := self._charges.get(victim.uid)) and charge.team.queue.is_kueues:
            return False
        gang = self._books.gangs.of(victim.uid)
        nodes = [member.node for member in gang.bound.values()] if gang else [victim.node]
        return any(name in self.ground.cards for name in nodes)

    def _may_take(self, leaf: Team, asked: int, *, lost: Mapping[Team, int], last_lost: Mapping[Team, int]) -> bool:
        """Each queue loses `lost` in all, of which `last_lost` with its largest job."""
        own, theirs, pool = self.bid.team.upwards, leaf.upwards, self.pool
        givers = [team for team in theirs if team not in own]
        takers = [team for team in own if team not in theirs]
        if not givers or not takers:
            return False
        for team in givers:
            if self._staying(team) - lost.get(team, 0) + last_lost.get(team, 0) <= team.guarantee.get(pool, 0):
                return False
        if any(self._staying(team) + asked <= team.guarantee.get(pool, 0) for team in takers):
            return True
        if not self._config.borrowers_reclaim:
            return False
        if any(self._staying(team) - lost.get(team, 0) < team.guarantee.get(pool, 0) for team in givers):
            return False  # It would take that back.
        return self._may_swap(takers[-1], givers[-1], asked=asked, lost=lost.get(givers[-1], 0))

    def _may_swap(self, taker: Team, giver: Team, *, asked: int, lost: int) -> bool:
        """History alone evicts nobody. Queues would else take turns at having too much, and lose work each time."""
        pool = self.pool
        gain, loss = asked - self._going.get(taker, 0), lost + self._going.get(giver, 0)
        if taker.borrowed(pool, gain) * giver.queue.weight > giver.borrowed(pool, -loss) * taker.queue.weight:
            return False
        return taker.rank(pool, gain) < LEAD * giver.rank(pool, -loss)

    def _staying(self, team: Team) -> int:
        return team.held[self.pool] - self._going.get(team, 0)

    @cached_property
    def _going(self) -> Mapping[Team, int]:
        going = Counter({team: team.leaving[self.pool] for team in self._teams.values() if team.leaving})
        for uid in self.doomed:
            if (charge := self._charges.get(uid)) and not charge.is_leaving:
                going.update(dict.fromkeys(charge.team.upwards, charge.by_pool.get(self.pool, 0)))
        return going
