"""Cards that are kept for a job that has waited, one job in each pool, so that smaller ones cannot pass it for ever."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from placement.gangs.crew import alike_groups
from placement.ledger.books import Books
from placement.queues.bids import Bid
from placement.queues.lineup import Lineup
from placement.queues.outlook import Outlook
from placement.queues.sites import Site, SiteSearch, Squad
from placement.queues.suiting import Suitings
from placement.queues.walk import Walk
from placement.search.table import Mask
from placement.state.hosts import host_plus, host_shortfall, host_total
from placement.steps import Steps
from protocol.refusals import Reason, Refusal
from protocol.requests import NO_HOST, Host

LEFT_EMPTY_S = 60.0
"""A job that has not started this long after its cards came free is kept off them by something that we do not see."""
_FREE_ALL_ALONG_S = 3.0  # The same, where they were free from the start. One round of the line is then enough.
_SHUNNED_FOR_S = 600.0
_LOOK_AGAIN_S = 30.0


@dataclass(frozen=True, eq=False)
class Ground:
    """Compared by identity. A reservation that moves gets a new one."""

    cards: Mapping[str, Mapping[str, Refusal]]
    """By node and id."""
    whole_nodes: Collection[str]


@dataclass(eq=False)
class Reservation:
    bid: Bid
    pools: frozenset[str]
    site: Site
    ground: Ground
    met_since_s: float | None
    was_free_all_along: bool

    @property
    def starts_by_s(self) -> float | None:
        """In seconds since 1970, if all who are in the way have a deadline."""
        return None if self.site.has_open_end or not self.site.cost else self.site.last_deadline_s

    def lets_in(self, bid: Bid, *, now_s: float) -> bool:
        if bid.job.key == self.bid.job.key or bid.job.mends or self.yields_to(bid):
            return True
        if bid.ticket.is_backfill:
            return self.met_since_s is None
        return 0 < bid.ticket.deadline_s <= self.open_for_s(now_s)

    def open_for_s(self, now_s: float) -> float:
        """A pod that ends within this time delays nothing."""
        return self.site.last_deadline_s - now_s

    def yields_to(self, bid: Bid) -> bool:
        """Rank is left out, since it changes all the time."""
        own = self.bid
        if bid.team is own.team:
            return bid.job.priority > own.job.priority
        return any(bid.is_entitled(pool) and not own.is_entitled(pool) for pool in self.pools)


@dataclass
class _Setback:
    until_s: float
    shunned: set[str] = field(default_factory=set)
    """If it has none, the job gets no reservation at all until then."""


class Reservations:
    """Times are in seconds since 1970."""

    def __init__(self, books: Books, open_pools: Callable[[Bid], Collection[str]]) -> None:
        """`open_pools` are those in which a job may have a reservation."""
        self.all: dict[str, Reservation] = {}
        """By the job's key."""
        self.outlook = Outlook(books)
        self._books = books
        self._open_pools = open_pools
        self._suitings = Suitings(books)
        self._setbacks: dict[str, _Setback] = {}
        self._changed: set[str] = set()

    @property
    def has_changed(self) -> bool:
        return bool(self._changed)

    def take_changed_nodes(self) -> set[str]:
        """Those where a card has been given up, or kept for another job."""
        changed, self._changed = self._changed, set()
        return changed

    def end(self, key: str) -> None:
        if reservation := self.all.pop(key, None):
            self._changed.update(reservation.ground.cards)

    def end_all(self) -> None:
        for key in list(self.all):
            self.end(key)

    def move(self, lineup: Lineup, *, now_s: float) -> Steps[None]:
        """To wherever is nearest to free now."""
        for key in list(self.all):
            bid = lineup.bid(key)
            if bid is None or not (yield from self._reserve(bid, lineup, now_s)):
                self.end(key)
            elif (reservation := self.all.get(key)) and _is_left_empty(reservation, now_s):
                setback = self._setbacks.setdefault(key, _Setback(0.0))
                setback.until_s = now_s + _SHUNNED_FOR_S
                setback.shunned = (
                    set() if reservation.was_free_all_along else {*setback.shunned, *reservation.ground.cards}
                )
                self.end(key)

    def grant(self, lineup: Lineup, *, now_s: float, after_s: float) -> Steps[None]:
        """To the first job of each pool that has waited so long."""
        self._setbacks = {key: each for key, each in self._setbacks.items() if each.until_s > now_s and lineup.bid(key)}

        def is_due(bid: Bid) -> bool:
            return bid.job.created_s + after_s <= now_s and self._may_gain_a_pool(bid)

        walk = Walk([lane for lane in lineup.lanes if is_due(lane.entries[0].bid)])
        while stop := walk.next:
            bid = stop.entry.bid
            setback = self._setbacks.get(bid.job.key)
            is_resting = setback is not None and not setback.shunned
            if not is_resting and is_due(bid) and not (yield from self._reserve(bid, lineup, now_s)):
                self._setbacks.setdefault(bid.job.key, _Setback(now_s + _LOOK_AGAIN_S))
            is_a_case_of_its_own = self._is_served(bid) or bid.job.members[0].pod.has_rules_we_cannot_check
            if is_a_case_of_its_own and is_due(bid):
                walk.go_on()
            else:
                walk.leave_lane()
            yield

    def adopt(self, lineup: Lineup, key: str, nodes: Collection[str], *, now_s: float) -> Steps[None]:
        """For the tools, which know only the nodes of the leader's reservation."""
        if bid := lineup.bid(key):
            self._setbacks[key] = _Setback(now_s, self._books.nodes.keys() - set(nodes))
            yield from self._reserve(bid, lineup, now_s)

    def _is_served(self, bid: Bid) -> bool:
        return any(self._books.hold_of(uid) for uid in bid.job.uids())

    def _may_gain_a_pool(self, bid: Bid) -> bool:
        if not self.all:
            return bool(bid.needs.by_pool)
        return bid.job.key not in self.all and not self._taken_from(bid).issuperset(bid.needs.by_pool)

    def _taken_from(self, bid: Bid) -> set[str]:
        others = (each for key, each in self.all.items() if key != bid.job.key and not each.yields_to(bid))
        return {pool for reservation in others for pool in reservation.pools}

    def _pools_left_for(self, bid: Bid) -> list[str]:
        taken = self._taken_from(bid)
        pools = [pool for pool in self._open_pools(bid) if pool not in taken]
        return [] if self._is_served(bid) else pools

    def _reserve(self, bid: Bid, lineup: Lineup, now_s: float) -> Steps[bool]:
        if not self._pools_left_for(bid):
            return False
        squads = []
        for group in alike_groups([member for member in bid.job.members if member.fitter.shape.request]):
            squads.append(Squad(group[0], len(group), (yield from self._suitings.of(group[0]))))
        yield from self.outlook.catching_up(now_s)

        # Time has passed, in which the job may have gone, or the queues have changed.
        known, is_of_now = self.all.get(bid.job.key), self._books.queues.teams.get(bid.team.name) is bid.team
        pools = self._pools_left_for(bid) if is_of_now and lineup.bid(bid.job.key) else []
        if any(squad.suiting.part.shape != self.outlook.load.shape for squad in squads):
            return known is not None  # The table has grown meanwhile.

        search = SiteSearch(self._books, self.outlook, now_s=now_s, current=known.site.cells if known else None)
        found = self._best_site(search, bid, squads, pools)
        if found is None:
            return False
        site, own_pools = found
        cells, lacks_host = self._with_host_room(site.cells, squads)
        is_met = not site.cost and not lacks_host
        self._keep(bid, own_pools, site._replace(cells=cells), met_at_s=now_s if is_met else None)
        return True

    def _best_site(
        self, search: SiteSearch, bid: Bid, squads: list[Squad], pools: list[str]
    ) -> tuple[Site, frozenset[str]] | None:
        """In one pool, and across pools only if none is large enough."""
        allowed = self._allowed(bid)
        sites = []
        for pool in pools:
            if site := search.best(squads, bid.job.wishes, allowed & self._in_pools([pool])):
                sites.append((site.cost, not bid.is_entitled(pool), pool, site))
        if sites:
            *_, pool, site = min(sites)
            return site, frozenset([pool])
        site = search.best(squads, bid.job.wishes, allowed & self._in_pools(pools)) if len(pools) > 1 else None
        return (site, frozenset(pools)) if site else None

    def _in_pools(self, pools: Collection[str]) -> Mask:
        table = self._books.finder.table
        by_kind: Mask = np.array([self._books.queues.pool_of(kind) in pools for kind in table.kinds])
        return by_kind[table.kind_ids]

    def _allowed(self, bid: Bid) -> Mask:
        """By column."""
        table, setback = self._books.finder.table, self._setbacks.get(bid.job.key)
        allowed = np.ones(table.memory.shape[1], dtype=np.bool_)
        offers = {id(each.nodes): each.nodes for each in bid.job.members if each.pod.has_rules_we_cannot_check}
        if offers:
            allowed[:] = False
            allowed[self._columns(name for nodes in offers.values() for name in nodes or ())] = True
        if setback:
            allowed[self._columns(setback.shunned)] = False
        return allowed

    def _columns(self, names: Iterable[str]) -> list[int]:
        columns = self._books.finder.table.columns
        return [columns[name] for name in names if name in columns]

    def _with_host_room(self, cells: Mask, squads: list[Squad]) -> tuple[Mask, bool]:
        """Where the pods of its other cards leave too little CPU or memory, all of a node is kept."""
        books, table = self._books, self._books.finder.table
        one = max((squad.sample.fitter.demand.host for squad in squads), default=NO_HOST)
        lacks_host = False
        kept = cells.sum(axis=0)
        may_be_short = (table.host_cpu < kept * one.cpu_milli) | (table.host_memory < kept * one.memory_mib)
        for column in np.flatnonzero(may_be_short & (kept > 0)).tolist():
            node, rows = books.nodes[table.names[column]], np.flatnonzero(cells[:, column]).tolist()
            if node.inventory.host == NO_HOST:
                continue
            ids = {node.inventory.devices[row].id for row in rows}
            going = (key for key, booking in node.bookings.items() if not ids.isdisjoint(booking.loads))
            freed = host_total(books.host_of(key, on=node.name) for key in going)
            copies = max(len(rows) // squads[0].suiting.cards, 1)
            needed = Host(one.cpu_milli * copies, one.memory_mib * copies)
            if host_shortfall(needed, host_plus(books.free_host(node.name), freed)):
                cells[: len(node.inventory.devices), column] = True
                lacks_host |= bool(self.outlook.load[:, column].any())
        return cells, lacks_host

    def _has_any_going(self, cells: Mask) -> bool:
        names = self._books.finder.table.names
        nodes = (self._books.nodes[names[column]] for column in np.flatnonzero(cells.any(axis=0)).tolist())
        return any(each.ticket.is_backfill or each.is_leaving for node in nodes for each in node.bookings.values())

    def _keep(self, bid: Bid, pools: frozenset[str], site: Site, *, met_at_s: float | None) -> None:
        for key in [key for key, each in self.all.items() if key != bid.job.key and each.pools & pools]:
            self.end(key)
        known = self.all.get(bid.job.key)
        if known and np.array_equal(known.site.cells, site.cells):
            if site.last_deadline_s > known.site.last_deadline_s:
                self._changed.update(known.ground.cards)  # More can run there meanwhile.
            ground = known.ground
        else:
            self.end(bid.job.key)
            ground = self._ground(bid, site.cells)
            self._changed.update(ground.cards)
        met_since_s = known.met_since_s if known and known.met_since_s and met_at_s else met_at_s
        was_free = met_at_s is not None and (known.was_free_all_along if known else not self._has_any_going(site.cells))
        self.all[bid.job.key] = Reservation(bid, pools, site, ground, met_since_s, was_free)

    def _ground(self, bid: Bid, cells: Mask) -> Ground:
        refusal = Refusal(Reason.CARD_RESERVED, detail=f"the cards with room are kept for {bid.job.title}")
        names, cards, whole_nodes = self._books.finder.table.names, {}, []
        for column in np.flatnonzero(cells.any(axis=0)).tolist():
            devices = self._books.nodes[names[column]].inventory.devices
            kept = zip(devices, cells[:, column].tolist(), strict=False)
            cards[names[column]] = own = {device.id: refusal for device, is_kept in kept if is_kept}
            if len(own) == len(devices):
                whole_nodes.append(names[column])
        return Ground(cards, whole_nodes)


def _is_left_empty(reservation: Reservation, now_s: float) -> bool:
    patience_s = _FREE_ALL_ALONG_S if reservation.was_free_all_along else LEFT_EMPTY_S
    return reservation.met_since_s is not None and now_s - reservation.met_since_s >= patience_s
