"""Choosing the cards on which a waiting job could start soonest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.gangs.domains import Domains
from placement.ledger.books import Books
from placement.queues.outlook import Outlook
from placement.queues.suiting import Suiting
from placement.search.table import Columns, Mask
from placement.victims.job import Member
from protocol.gangs.wishes import Wishes
from protocol.queues.cards import CARD

_MOST_COMPARED_DOMAINS = 16
_HOUR_S = 3600
_LOYALTY = 0.01  # Of equal cards, those that are reserved already stay so.


class Squad(NamedTuple):
    """Members that are alike."""

    sample: Member
    size: int
    suiting: Suiting


class Site(NamedTuple):
    cells: Mask
    """By row and column of the room table."""
    cost: float
    """0 if nobody is in the way."""
    last_deadline_s: float
    """Of those who are."""
    has_open_end: bool

    def plus(self, other: "Site") -> "Site":
        last_deadline_s = max(self.last_deadline_s, other.last_deadline_s)
        has_open_end = self.has_open_end or other.has_open_end
        return Site(self.cells | other.cells, self.cost + other.cost, last_deadline_s, has_open_end)


class SiteSearch:
    """For one job, at one moment. It goes by counts alone, and the exact fit has the last word when the job starts."""

    def __init__(self, books: Books, outlook: Outlook, *, now_s: float, current: Mask | None) -> None:
        self._books = books
        self._table = books.finder.table
        self._outlook = outlook
        self._now_s = now_s
        self._current = current if current is not None and current.shape == outlook.load.shape else None
        self._goes_by_time = False

    def best(self, squads: Sequence[Squad], wishes: Wishes, allowed: Mask) -> Site | None:
        """The freest cards. But where all in the way there have deadlines, those that are sure to be free first."""
        self._goes_by_time = False
        freest = self._within_wishes(squads, wishes, allowed)
        if freest is None or freest.has_open_end or not freest.cost:
            return freest
        self._goes_by_time = True
        soonest = self._within_wishes(squads, wishes, allowed)
        return soonest if soonest and soonest.last_deadline_s <= freest.last_deadline_s else freest

    def _within_wishes(self, squads: Sequence[Squad], wishes: Wishes, allowed: Mask) -> Site | None:
        sites = []
        for domain in self._domains(wishes.within, squads, allowed):
            sites.append(self._in_segments(squads, wishes, domain))
        return self._least(sites)

    def _in_segments(self, squads: Sequence[Squad], wishes: Wishes, allowed: Mask) -> Site | None:
        site = Site(np.zeros_like(allowed), 0.0, 0.0, has_open_end=False)
        for squad in squads:
            segment = wishes.segment or squad.size
            for first in range(0, squad.size, segment):
                some = squad._replace(size=min(segment, squad.size - first))
                domains = self._domains(wishes.segment_within, [some], allowed & ~site.cells)
                more = self._least([self._for_squad(some, domain) for domain in domains])
                if more is None:
                    return None
                site = site.plus(more)
        return site

    def _least(self, sites: Sequence[Site | None]) -> Site | None:
        found = [site for site in sites if site]
        if len(found) <= 1:
            return found[0] if found else None
        return min(found, key=lambda site: (site.last_deadline_s if self._goes_by_time else 0, site.cost))

    def _domains(self, level: str, squads: Sequence[Squad], allowed: Mask) -> list[Mask]:
        """Of those that are large enough, the ones with the most room."""
        if not level:
            return [allowed]
        usable = allowed & np.logical_or.reduce([squad.suiting.part > 0 for squad in squads])
        usable &= self._outlook.protected < CARD
        sizes = usable.sum(axis=0).tolist()
        rooms = np.where(usable, np.maximum(CARD - self._outlook.load, 0), 0).sum(axis=0).tolist()
        needed = sum(squad.size * squad.suiting.cards * _least_part(squad.suiting) for squad in squads)
        ranked = []
        for value, names in Domains(self._books).split(self._table.columns, level).items():
            columns = [self._table.columns[name] for name in names]
            if value is not None and CARD * sum(sizes[column] for column in columns) >= needed:
                ranked.append((-sum(rooms[column] for column in columns), columns))
        return [_only(allowed, columns) for _, columns in sorted(ranked)[:_MOST_COMPARED_DOMAINS]]

    def _for_squad(self, squad: Squad, allowed: Mask) -> Site | None:
        """Each node's cards are sorted by cost, and cut into *sets* of as many as one pod takes."""
        outlook, (part, most_copies, cards) = self._outlook, squad.suiting
        copies = np.minimum(np.minimum(CARD // np.maximum(part, 1), squad.size), most_copies)
        may_stay = CARD - copies * part
        excess = self._excess(squad, may_stay)
        costs = self._waits_s(excess > 0) if self._goes_by_time else excess * self._stubbornness()
        if self._current is not None:
            costs -= _LOYALTY * self._current
        costs[~allowed | (part == 0) | (outlook.protected > may_stay)] = np.inf

        sets_of_a_node, width = len(costs) // cards, costs.shape[1]
        rows = costs.argsort(axis=0, kind="stable")[: sets_of_a_node * cards].reshape(sets_of_a_node, cards, width)
        every_column = np.arange(width)
        by_card = costs[rows, every_column]
        by_set = by_card.max(axis=1) if self._goes_by_time else by_card.sum(axis=1)
        served = copies[rows, every_column].min(axis=1)
        served = np.minimum(served, np.maximum(most_copies - (served.cumsum(axis=0) - served), 0))
        by_set[served == 0] = np.inf
        chosen = _cheapest(by_set if self._goes_by_time else by_set / np.maximum(served, 1), served, squad.size)
        if chosen is None:
            return None

        sets, columns = np.divmod(chosen, width)
        cells = np.zeros_like(allowed)
        cells[rows[sets, :, columns], columns[:, np.newaxis]] = True
        in_the_way = cells & (excess > 0)
        last_deadline_s = float(outlook.last_deadline_s[in_the_way].max(initial=0.0))
        return Site(cells, float(excess[cells].sum()), last_deadline_s, bool(outlook.has_open_end[in_the_way].any()))

    def _excess(self, squad: Squad, may_stay: NDArray[np.int64]) -> NDArray[np.int64]:
        """What must leave each card. Charges say too much where one pod takes memory, and another compute."""
        fitter, load = squad.sample.fitter, self._outlook.load
        excess: NDArray[np.int64] = np.maximum(load - may_stay, 0)
        if fitter.shape.request and (may_stay > 0).any():
            has_room = np.zeros(load.shape, dtype=np.bool_)
            has_room[:, : len(self._table.names)] = self._table.has_room(self._table.need(fitter, fitter.shape.request))
            is_for_one = may_stay + squad.suiting.part == CARD
            excess[has_room & is_for_one & (may_stay > 0)] = 0
        return excess

    def _stubbornness(self) -> NDArray[np.float64]:
        """A pod that has run for days is likely to run for days more. Within the first hour or so, age says little."""
        return 1 + np.maximum(self._now_s - self._outlook.first_start_s, 0) / _HOUR_S

    def _waits_s(self, is_taken: Mask) -> NDArray[np.float64]:
        outlook = self._outlook
        waits_s = np.where(outlook.has_open_end, np.inf, np.maximum(outlook.last_deadline_s - self._now_s, 1.0))
        return np.where(is_taken, waits_s, 0.0)


def _cheapest(costs: NDArray[np.float64], served: NDArray[np.int64], needed: int) -> Columns | None:
    """Places in the flattened arrays."""
    order: Columns = costs.ravel().argsort(kind="stable")
    count = int(served.ravel()[order].cumsum().searchsorted(needed)) + 1
    if count > len(order) or costs.ravel()[order[count - 1]] == np.inf:
        return None
    return order[:count]


def _least_part(suiting: Suiting) -> int:
    return int(suiting.part[suiting.part > 0].min(initial=CARD))


def _only(allowed: Mask, columns: list[int]) -> Mask:
    mask = np.zeros_like(allowed)
    mask[:, columns] = allowed[:, columns]
    return mask
