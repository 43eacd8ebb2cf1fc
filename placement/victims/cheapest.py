"""The cheapest pods to evict from one node, so that a pod of higher priority fits there."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger, State
from protocol.booking import Booking
from protocol.refusals import Refusal

MAX_TRIED_SETS = 256


class Cost(NamedTuple):
    """In the order in which they count."""

    highest_priority: float
    pods: int
    priorities: int
    memory_mib: int


class Eviction(NamedTuple):
    cost: Cost
    node: str
    victims: tuple[str, ...]
    leaving: tuple[str, ...]
    """Those of lower priority that are on their way out already."""


class Search(NamedTuple):
    uid: str
    fitter: Fitter
    priority: int
    protected: Collection[str]
    doomed: Collection[str]
    """The victims of others."""


def cheapest_eviction(ledger: Ledger, search: Search, name: str) -> Eviction | None:
    """No victim of the set can be spared. It is the cheapest unless that takes more than MAX_TRIED_SETS to find."""
    bookings = ledger.nodes[name].bookings
    lower = {u: b for u, b in bookings.items() if b.priority < search.priority and ledger.state(u) is State.BOUND}
    leaving = tuple(uid for uid, each in lower.items() if each.is_leaving or uid in search.doomed)
    # The dearest first, and the largest last, since one large victim spares several small ones.
    candidates = sorted(
        (uid for uid in lower if uid not in leaving and uid not in search.protected),
        key=lambda uid: (-lower[uid].priority, _memory_mib(lower[uid]), uid),
    )

    def fits(victims: Sequence[str]) -> bool:
        return not isinstance(ledger.place(search.fitter, name, without={search.uid, *leaving, *victims}), Refusal)

    def cost(victims: Sequence[str]) -> Cost:
        priorities = [lower[uid].priority for uid in victims]
        memory_mib = sum(_memory_mib(lower[uid]) for uid in victims)
        return Cost(max(priorities, default=float("-inf")), len(victims), sum(priorities), memory_mib)

    if not lower or not fits(candidates):
        return None
    by_device = ([uid for uid in candidates if each in lower[uid].loads] for each in ledger.nodes[name].inventory.rows)
    best = candidates
    for group in (candidates, *(each for each in by_device if each and each != candidates and fits(each))):
        needed = list(group)
        for uid in group:
            if fits(rest := [each for each in needed if each != uid]):
                needed = rest
        best = min(best, needed, key=cost)
    cheaper = _sets([uid for uid in candidates if lower[uid].priority <= cost(best).highest_priority], len(best))
    tries = sorted((each for each in islice(cheaper, MAX_TRIED_SETS) if cost(each) < cost(best)), key=cost)
    chosen = next(filter(fits, tries), tuple(best))
    return Eviction(cost(chosen), name, chosen, leaving)


def _sets(uids: Sequence[str], most: int) -> Iterator[tuple[str, ...]]:
    for size in range(1, most + 1):
        yield from combinations(uids, size)


def _memory_mib(booking: Booking) -> int:
    return sum(load.memory_mib for load in booking.loads.values())
