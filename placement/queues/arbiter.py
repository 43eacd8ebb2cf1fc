"""The queues' decisions in one place. The scheduler and the simulator both go by these."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from enum import Enum

import numpy as np

from placement.gangs.room import copies_by_column
from placement.ledger.books import Books
from placement.queues.bids import Appraiser, Bid
from placement.queues.history import History
from placement.queues.lineup import Lane, Lineup
from placement.queues.reclaim import Claim, Rankings
from placement.queues.reservations import Reservations
from placement.queues.rights import Rights
from placement.queues.terms import Terms
from placement.queues.walk import Walk
from placement.state.queues import Team
from placement.steps import Steps
from placement.victims.job import Job
from protocol.queues.config import QueueConfig
from protocol.queues.reading import MAX_LEVELS
from protocol.refusals import Refusal

# A move looks at every card, and `/filter` waits for it. So a large cluster has fewer.
_FEW_NODES, _REST_FOR_EACH_NODE_S = 100, 0.0001


class Offer(Enum):
    """What came of offering room to a job."""

    TAKEN = "it has its room"
    NO_ROOM = "neither it nor a job like it fits"
    PASSED = "that says nothing of jobs like it"


Choices = Sequence[Job] | Refusal
TryJob = Callable[[Job, Choices, Collection[str]], Steps[Offer]]
"""Given the job, the ways in which it may start, and the nodes that may have new room."""


class Arbiter:
    def __init__(
        self, books: Books, *, wall_clock: Callable[[], float], on_room: Callable[[], None] = lambda: None
    ) -> None:
        """`on_room` is told when `serve` has work to do although no node has gained room."""
        self.lineup = Lineup()
        self.history = History(books.queues)
        self.reservations = Reservations(books, self._pools_to_reserve_in)
        self.wall_clock = wall_clock
        self._books = books
        self._on_room = on_room
        self._alone: set[str] = set()
        self._rankings = Rankings()
        self._move_again_s = 0.0
        self._is_room_anywhere = False
        self._nodes_changed = books.nodes_changed
        self._appraiser = Appraiser(books.queues, books.kinds)
        self.terms = Terms(books, self._appraiser, self.reservations.all)
        books.queues.on_room = self._room_in

    @property
    def is_on(self) -> bool:
        return self._books.queues.config is not None

    def configure(self, config: QueueConfig | None) -> None:
        """None turns it off, and it then forgets the waiting jobs."""
        self._books.set_queues(config)
        if config is None or config.reserve_after_s == math.inf:
            self.reservations.end_all()
        self._start_over()

    # The waiting jobs

    def put(self, job: Job, *, is_alone: bool = False) -> None:
        """A job that `is_alone` is offered room in every round."""
        if self.is_on:
            self.lineup.put(self.bid_of(job), is_alone=is_alone)
            if is_alone:
                self._alone.add(job.key)

    def drop(self, key: str) -> None:
        self.lineup.drop(key)
        self._alone.discard(key)
        if key in self.reservations.all:
            self.reservations.end(key)
            self._on_room()

    def bid_of(self, job: Job) -> Bid:
        self._follow_nodes()
        return self._appraiser.bid_of(job)

    def choices(self, job: Job) -> Choices:
        bid = self.bid_of(job)
        return self.terms.choices(bid, now_s=self.wall_clock())

    def claims(self, job: Job, *, bearable_wait_s: float) -> Iterator[tuple[Job, Claim]]:
        """For each pool in which it may take room from others, the job as it would be placed there."""
        bid = self.bid_of(job)
        pools = list(bid.needs.by_pool) if job.mends else self.terms.pools_for_all_of(bid)
        if bid.team.queue.is_kueues or not job.is_ready:
            return
        for pool in sorted(pools, key=lambda pool: not bid.is_entitled(pool)):
            if not self.is_on or self._books.queues.teams.get(bid.team.name) is not bid.team:
                return  # The queues have changed since the last.
            own, now_s = self.reservations.all.get(job.key), self.wall_clock()
            ground = own.ground if own and pool in own.pools else None
            rights = Rights(self._books, bid, pool, ground=ground, now_s=now_s, bearable_wait_s=bearable_wait_s)
            if rights.givers or rights.has_backfill_in_the_way:
                claim = Claim(self._books, rights, self._appraiser, self._rankings)
                yield self.terms.in_pool(bid, pool, now_s=now_s), claim

    def key(self, job: Job) -> tuple[float, ...]:
        """For comparing two jobs without a walk. The smaller goes first."""
        bid = self.bid_of(job)
        credit, pools = self.terms.held_by(bid), bid.needs.by_pool
        ranks = [0.0] * MAX_LEVELS
        if bid.team.queue.is_kueues or any(bid.is_entitled(pool, credit=credit.get(pool, 0)) for pool in pools):
            return 0, *ranks, *bid.order
        for team in bid.team.upwards:
            ranks[len(team.above)] = sum(team.rank(pool, -credit.get(pool, 0)) for pool in pools)
        return 1, *ranks, *bid.order

    # Time and room

    @property
    def has_room_to_offer(self) -> bool:
        """Although no node has gained any."""
        return self._is_room_anywhere or self.reservations.has_changed

    def keep_time(self) -> Steps[None]:
        """Call it every second or so."""
        if self.is_on:
            self._follow_nodes()
            yield from self.reservations.move(self.lineup, now_s=self.wall_clock())
            yield from self.grant_reservations()
            if self.reservations.has_changed:
                self._on_room()

    def look_everywhere(self) -> None:
        """Has the next `serve` offer the room of all nodes."""
        if len(self.lineup):
            self._is_room_anywhere = True
            self._on_room()

    def grant_reservations(self) -> Steps[None]:
        config = self._books.queues.config
        if config and config.reserve_after_s < math.inf:
            yield from self.reservations.grant(self.lineup, now_s=self.wall_clock(), after_s=config.reserve_after_s)

    def serve(self, changed_nodes: Collection[str], try_job: TryJob) -> Steps[None]:
        """Offers the new room to the waiting jobs, in order."""
        self._follow_nodes()
        nodes = set(self._books.nodes if self._is_room_anywhere else changed_nodes)
        self._is_room_anywhere = False
        if changed_nodes and self.wall_clock() >= self._move_again_s:
            self._move_again_s = self.wall_clock() + max(len(self._books.nodes) - _FEW_NODES, 0) * _REST_FOR_EACH_NODE_S
            yield from self.reservations.move(self.lineup, now_s=self.wall_clock())
        while self.is_on:
            nodes |= self.reservations.take_changed_nodes()
            for reservation in self.reservations.all.values():  # A job may have gained the right to run there.
                nodes.update(reservation.ground.cards)
            if not (yield from self._serve_until_a_reservation_ends(nodes, try_job)):
                return
            yield from self.grant_reservations()

    def _serve_until_a_reservation_ends(self, nodes: Collection[str], try_job: TryJob) -> Steps[bool]:
        lineup, room = self.lineup, _Room(self._books, nodes)
        lanes: list[Lane] = []
        for shape, alike in list(lineup.open_lanes.items()):
            if shape in self._alone or (alike and room.may_serve(next(iter(alike.values())))):
                lanes += alike.values()
            yield
        walk = Walk(lanes, pools=room.pools() if lanes else None)
        while (stop := walk.next) and lineup is self.lineup:
            lane, bid = stop.lane, stop.entry.bid
            is_alone = lane.shape in self._alone
            if not lane.entries or not (is_alone or room.may_serve(lane)):
                walk.leave_lane()
                continue
            choices = self.terms.choices(bid, now_s=self.wall_clock())
            outcome = Offer.NO_ROOM
            if is_alone or isinstance(choices, Refusal) or room.may_serve(lane, choices[-1]):
                outcome = yield from try_job(bid.job, choices, nodes)
            if outcome is Offer.TAKEN:
                room.forget()
                if bid.job.key in self.reservations.all:
                    self.reservations.end(bid.job.key)
                if self.reservations.has_changed:
                    return True
            if outcome is not Offer.NO_ROOM:
                walk.go_on()
            elif isinstance(choices, Refusal) and not is_alone:
                lineup.park(lane)
                walk.leave_lane()
            elif gets_further := self._gets_further_than(bid):
                walk.go_on(only_if=gets_further)
            else:
                walk.leave_lane()
            yield
        return False

    def _gets_further_than(self, bid: Bid) -> Callable[[Bid], bool] | None:
        """Of its lane, a job with a shorter deadline may use reserved cards, and so may the one that they are for."""
        now_s = self.wall_clock()
        against = [each for each in self.reservations.all.values() if not each.lets_in(bid, now_s=now_s)]
        if not against:
            return None
        holders = {each.bid.job.key for each in against if each.bid.team is bid.team and each.bid.order >= bid.order}
        open_for_s = max(each.open_for_s(now_s) for each in against) if bid.ticket.deadline_s else 0
        if not holders and open_for_s <= 0:
            return None
        return lambda later: 0 < later.ticket.deadline_s <= open_for_s or later.job.key in holders

    def _pools_to_reserve_in(self, bid: Bid) -> list[str]:
        """A queue of weight 0 takes nothing from others, beyond its guarantee."""
        if bid.team.queue.is_kueues or not bid.job.is_ready or self._is_over_a_quota(bid.job):
            return []
        borrows = all(team.queue.weight for team in bid.team.upwards)
        return [pool for pool in self.terms.pools_for_all_of(bid) if borrows or bid.is_entitled(pool)]

    def _is_over_a_quota(self, job: Job) -> bool:
        allowances = self._books.quotas.allowances(job.members[0].fitter.account)
        return any(
            used + sum(member.fitter.least_usage.get(resource, 0) for member in job.members) > max(limit, used)
            for _, resource, used, limit in allowances
        )

    def _room_in(self, team: Team) -> None:
        if self.lineup.unpark(team):
            self.look_everywhere()

    def _follow_nodes(self) -> None:
        books = self._books
        if self._nodes_changed == books.nodes_changed:
            return
        self._nodes_changed = books.nodes_changed
        if self._appraiser.kinds != frozenset(books.kinds):
            self._start_over()
        elif books.queues.take_rescaling():
            for team in books.queues.teams.values():
                self._room_in(team)

    def _start_over(self) -> None:
        books, jobs = self._books, [bid.job for bid in self.lineup.bids()]
        self._appraiser = Appraiser(books.queues, books.kinds)
        self.terms = Terms(books, self._appraiser, self.reservations.all)
        self.lineup = Lineup()
        for job in jobs if self.is_on else ():
            self.lineup.put(self._appraiser.bid_of(job), is_alone=job.key in self._alone)
        for key, reservation in self.reservations.all.items():
            reservation.bid = self.lineup.bid(key) or reservation.bid
        self._is_room_anywhere = True
        self._on_room()


class _Room:
    """A look at the table alone, which is enough to pass over most lanes."""

    def __init__(self, books: Books, nodes: Collection[str]) -> None:
        self._books = books
        self._table = table = books.finder.table
        self._columns = np.array([table.columns[name] for name in nodes if name in table.columns], dtype=np.intp)
        self._known: dict[Hashable, bool] = {}

    def forget(self) -> None:
        """Room only gets less."""
        self._known = {key: False for key, may_serve in self._known.items() if not may_serve}

    def may_serve(self, lane: Lane, barred: Job | None = None) -> bool:
        """`barred` is one of its jobs, behind bars."""
        members = (barred or lane.entries[0].bid.job).members
        key = lane.shape, members[0].fitter.bars
        known = self._known.get(key)
        if known is None:
            known = bool(self._table.possible(members[0].fitter, check_hosts=False)[self._columns].any())
            if known and len(members) > 1:
                known = bool(copies_by_column(self._table, members[0].fitter).sum() >= len(members))
            self._known[key] = known
        return known

    def pools(self) -> set[str] | None:
        """Those of the nodes. None for all."""
        table = self._table
        if len(table.kinds) <= 1 or table.is_mixed[self._columns].any():
            return None
        kind_ids = np.unique(table.card_kind_ids[self._columns]).tolist()
        return {self._books.queues.pool_of(table.kinds[kind_id]) for kind_id in kind_ids} or None
