"""The order of service. It is worked out one job at a time, since each that is served changes its queue's rank."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from placement.queues.bids import Bid
from placement.queues.lineup import Entry, Lane
from placement.state.queues import Team

_ROOT = ""


class Stop(NamedTuple):
    """How far one lane has got."""

    lane: Lane
    entry: Entry


class _Rival(NamedTuple):
    """Among the children of one queue, or the lanes of a leaf. The least goes first."""

    standing: tuple[float, ...]
    number: int
    stop: Stop


class Walk:
    """Down the tree: a queue whose next job fits a guarantee, else the lowest rank; in a leaf, priority and age."""

    def __init__(self, lanes: Iterable[Lane], *, pools: Collection[str] | None = None) -> None:
        """With `pools`, only those count."""
        self._pools = pools
        self._supposed: Counter[tuple[str, str]] = Counter()
        self._heaps: dict[str, list[_Rival]] = {_ROOT: []}
        teams: dict[str, Team] = {}
        for lane in lanes:
            if lane.entries:
                self._heaps.setdefault(lane.team.name, []).append(_in_leaf(Stop(lane, lane.entries[0])))
                teams |= {team.name: team for team in lane.team.upwards}
        self._has_rivals = len(self._heaps) > 2  # Beside the root, and one leaf.
        for team in sorted(teams.values(), key=lambda team: -len(team.above)):
            heapq.heapify(self._heaps[team.name])
            self._heaps.setdefault(team.queue.parent, []).append(self._rival_of(team))
        heapq.heapify(self._heaps[_ROOT])

    @property
    def next(self) -> Stop | None:
        rivals = self._heaps[_ROOT]
        return rivals[0].stop if rivals else None

    def go_on(self, *, only_if: Callable[[Bid], bool] | None = None) -> None:
        """To the next of that lane, or the next that passes the test."""
        lane, entry = self._heaps[_ROOT][0].stop
        later = (each for each in lane.after(entry) if only_if is None or only_if(each.bid))
        self._replace(lane, next(later, None))

    def leave_lane(self) -> None:
        self._replace(self._heaps[_ROOT][0].stop.lane, None)

    def suppose_served(self, bid: Bid) -> str:
        """For a forecast, in which the ledger does not change. Returns the pool whose guarantee it fits, if any."""
        needs = bid.needs.by_pool
        entitled_in = next((pool for pool in needs if self._fits_a_guarantee(bid, pool, None)), "")
        pool = entitled_in or next(iter(needs), "")
        for team in bid.team.upwards if pool and bid.job.is_ready else ():
            self._supposed[team.name, pool] += needs[pool]
        return entitled_in

    def _replace(self, lane: Lane, entry: Entry | None) -> None:
        """The lane was the first of its leaf, and each queue above it the first among its siblings."""
        rival = _in_leaf(Stop(lane, entry)) if entry else None
        for team in lane.team.upwards:
            _replace_first(self._heaps[team.name], rival)
            rival = self._rival_of(team) if self._heaps[team.name] else None
        _replace_first(self._heaps[_ROOT], rival)

    def _rival_of(self, team: Team) -> _Rival:
        first = self._heaps[team.name][0]
        if not self._has_rivals:
            return first
        bid = first.stop.entry.bid
        pools = [pool for pool in bid.needs.by_pool if self._pools is None or pool in self._pools]
        if bid.team.queue.is_kueues or any(self._fits_a_guarantee(bid, pool, team) for pool in pools):
            return _Rival((0, 0, *bid.order), first.number, first.stop)
        rank = sum(team.rank(pool, self._supposed[team.name, pool]) for pool in pools)
        return _Rival((1, rank, *bid.order), first.number, first.stop)

    def _fits_a_guarantee(self, bid: Bid, pool: str, up_to: Team | None) -> bool:
        for team in bid.team.upwards:
            if team.fits_its_guarantee(pool, self._supposed[team.name, pool] + bid.needs.by_pool[pool]):
                return True
            if team is up_to:
                break
        return False


def forecast(lanes: Iterable[Lane]) -> Iterable[tuple[Bid, str]]:
    """All jobs, in the order in which they would start if each found room. Each with the pool of its guarantee."""
    walk = Walk(lanes)
    while stop := walk.next:
        yield stop.entry.bid, walk.suppose_served(stop.entry.bid)
        walk.go_on()


def _in_leaf(stop: Stop) -> _Rival:
    return _Rival(stop.entry.bid.order, stop.entry.number, stop)


def _replace_first(heap: list[_Rival], rival: _Rival | None) -> None:
    if rival:
        heapq.heapreplace(heap, rival)
    else:
        heapq.heappop(heap)
