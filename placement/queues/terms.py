"""On which cards a job may start now: not past a limit, not on those kept for another, and in its guarantee first."""

from collections.abc import Collection, Hashable, Mapping, Sequence

from cachetools import LRUCache
from msgspec import structs

from placement.fit.bars import Bars
from placement.fit.fitter import Fitter
from placement.ledger.books import Books
from placement.ledger.records import hold_key
from placement.queues.bids import Appraiser, Bid
from placement.queues.reservations import Ground, Reservation
from placement.state.queues import Charge
from placement.victims.job import Job, Member
from protocol.devices import Kind
from protocol.refusals import Reason, Refusal

_KEPT_BARS = 1024
_OF_ANOTHER_POOL = Refusal(Reason.QUEUE_GUARANTEE, detail="it is within its guarantee in another pool")


class Terms:
    """For as long as the queues and the kinds of card stay the same."""

    def __init__(self, books: Books, appraiser: Appraiser, reservations: Mapping[str, Reservation]) -> None:
        self._books = books
        self._queues = books.queues
        self._appraiser = appraiser
        self._reservations = reservations
        self._bars: LRUCache[Hashable, Bars] = LRUCache(_KEPT_BARS)

    def choices(self, bid: Bid, *, now_s: float) -> list[Job] | Refusal:
        """The job behind its bars, the best way first. The last allows all that the others do."""
        credit = self.held_by(bid)
        barred = self._past_a_limit(bid, credit)
        if isinstance(barred, Refusal):
            return barred
        grounds = self._grounds_against(bid, now_s)
        choices = [self._behind(bid.job, barred, grounds)]
        if len(bid.needs.by_pool) > 1:
            pools = [pool for pool in self.open_pools(bid, barred) if bid.is_entitled(pool, credit=credit.get(pool, 0))]
            if pools and (others := self._outside(bid, pools)).keys() - barred.keys():
                choices.insert(0, self._behind(bid.job, others | barred, grounds))
        return choices

    def in_pool(self, bid: Bid, pool: str, *, now_s: float) -> Job:
        return self._behind(bid.job, self._outside(bid, [pool]), self._grounds_against(bid, now_s))

    def without_limits(self, bid: Bid, *, now_s: float) -> Job:
        """For a draft, which counts the limits itself."""
        return self._behind(bid.job, {}, self._grounds_against(bid, now_s))

    def open_pools(self, bid: Bid, barred: Collection[Kind] = ()) -> list[str]:
        return sorted({self._queues.pool_of(kind) for kind in bid.needs.by_kind if kind not in barred})

    def pools_for_all_of(self, bid: Bid) -> list[str]:
        """Those in which the whole job stays within its limits."""
        team, is_protected = bid.team, bid.ticket.is_protected
        needs = bid.needs.by_pool.items()
        return [pool for pool, asked in needs if asked <= self._queues.headroom(team, pool, is_protected=is_protected)]

    def held_by(self, bid: Bid) -> dict[str, int]:
        """By pool, what its own holds count against its queue."""
        held: dict[str, int] = {}
        for uid in bid.job.uids() if self._books.all_holds() else ():
            charge = self._queues.charges.get(hold_key(uid))
            for pool, amount in charge.by_pool.items() if charge else ():
                held[pool] = held.get(pool, 0) + amount
        return held

    def _past_a_limit(self, bid: Bid, credit: Mapping[str, int]) -> dict[Kind, Refusal] | Refusal:
        """A gang that mends has room kept for it that we do not know of here. The ledger has the last word."""
        queues, team, is_protected = self._queues, bid.team, bid.ticket.is_protected
        if not queues.is_capped(team, is_protected) or bid.job.mends or not bid.needs.by_pool:
            return {}
        needs = bid.needs.by_pool
        rooms = {pool: queues.headroom(team, pool, is_protected=is_protected) + credit.get(pool, 0) for pool in needs}
        fitters = {id(member.fitter): member.fitter for member in bid.job.members}.values()
        barred = {}
        for kind in bid.needs.by_kind:
            pool = queues.pool_of(kind)
            smallest = min(filter(None, (self._appraiser.needs_of(each).by_kind.get(kind) for each in fitters)))
            if smallest > rooms[pool]:
                barred[kind] = Refusal(Reason.QUEUE_LIMIT, detail=f"queue {team.name} may hold no more of pool {pool}")
        shares = {pool: max(rooms[pool], 0) / needs[pool] for pool in needs}
        if len(barred) < len(bid.needs.by_kind) and sum(shares.values()) >= 1:
            return barred
        nearest = max(shares, key=shares.__getitem__)
        charge = Charge(team, "", {nearest: needs[nearest]}, is_protected)
        return queues.refusal(charge, without=map(hold_key, bid.job.uids())) or barred

    def _outside(self, bid: Bid, pools: Collection[str]) -> dict[Kind, Refusal]:
        return {kind: _OF_ANOTHER_POOL for kind in bid.needs.by_kind if self._queues.pool_of(kind) not in pools}

    def _grounds_against(self, bid: Bid, now_s: float) -> tuple[Ground, ...]:
        grounds = []
        for each in self._reservations.values():
            is_of_its_pool = not each.pools.isdisjoint(bid.needs.by_pool)
            if is_of_its_pool and not each.lets_in(bid, now_s=now_s) and not self._has_a_hold_on(each.ground, bid):
                grounds.append(each.ground)
        return tuple(grounds)

    def _has_a_hold_on(self, ground: Ground, bid: Bid) -> bool:
        """It was given that room before the reservation moved there, or while it still had the right."""
        holds = filter(None, map(self._books.hold_of, bid.job.uids()))
        return any(not hold.booking.loads.keys().isdisjoint(ground.cards.get(hold.node, ())) for hold in holds)

    def _behind(self, job: Job, kinds: Mapping[Kind, Refusal], grounds: Sequence[Ground]) -> Job:
        if not kinds and not grounds:
            return job
        key = frozenset(kinds.items()), grounds
        try:
            bars = self._bars[key]
        except KeyError:
            bars = self._bars[key] = _bars_of(kinds, grounds)
        twins: dict[int, Fitter] = {}  # Members that are alike must still share a fitter.
        members = []
        for member in job.members:
            if id(member.fitter) not in twins:
                twins[id(member.fitter)] = member.fitter.behind(bars)
            members.append(Member(member.pod, twins[id(member.fitter)], member.nodes))
        return structs.replace(job, members=tuple(members))


def _bars_of(kinds: Mapping[Kind, Refusal], grounds: Sequence[Ground]) -> Bars:
    if len(grounds) == 1:
        return Bars(kinds, grounds[0].cards, grounds[0].whole_nodes)
    cards: dict[str, dict[str, Refusal]] = {}
    for ground in grounds:
        for name, own in ground.cards.items():
            cards.setdefault(name, {}).update(own)
    return Bars(kinds, cards, [name for ground in grounds for name in ground.whole_nodes])
