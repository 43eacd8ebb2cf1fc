"""The queues' figures and each waiting job's place, as events, metrics and the tools all give them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from placement.ledger.books import Books
from placement.ledger.records import hold_key
from placement.queues.bids import Bid
from placement.queues.lineup import Lane
from placement.queues.walk import forecast
from placement.state.queues import QueueBook, Team
from protocol.codecs.queue_state import StoredReservation
from protocol.queues.cards import CARD, counted_cards, in_cards

_MOST_NAMED = 3
_LATEST_TIME_S = 2.0**37


class Figures(NamedTuple):
    """Of one queue and pool, in cards."""

    guarantee: float
    limit: float | None
    held: float
    borrowed: float
    history: float

    @property
    def is_worth_showing(self) -> bool:
        return any(self) or self.limit is not None


class Place(NamedTuple):
    bid: Bid
    pool: str
    """The one of its guarantee, or else the one with the fewest ahead. Empty if no pool could serve it."""
    number: int
    """1 is next."""
    first_ahead: list[str]
    is_entitled: bool
    """Whether it fits a guarantee, once those ahead of it have started."""


def all_figures(books: Books) -> dict[str, dict[str, Figures]]:
    """By queue and pool. Room that is only held for a pod that waits is left out."""
    queues = books.queues
    of_holds: Counter[tuple[str, str]] = Counter()
    for charge in filter(None, (queues.charges.get(hold_key(uid)) for uid in books.all_holds())):
        for team in charge.team.upwards:
            of_holds.update({(team.name, pool): amount for pool, amount in charge.by_pool.items()})
    pools = queues.config.pool_names if queues.config else ()
    return {
        name: {pool: _figures(team, pool, of_holds[name, pool]) for pool in pools}
        for name, team in queues.teams.items()
    }


def _figures(team: Team, pool: str, of_holds: int) -> Figures:
    limit = team.queue.limit.get(pool)
    return Figures(
        guarantee=team.guarantee.get(pool, 0) / CARD,
        limit=None if limit is None else limit / CARD,
        held=(team.held[pool] - of_holds) / CARD,
        borrowed=team.borrowed(pool, -of_holds) / CARD,
        history=round(team.history.get(pool, 0.0)) / CARD,
    )


def shortage(queues: QueueBook, pool: str) -> str:
    has, promised = queues.capacity[pool], queues.promised[pool]
    return (
        f"pool {pool} has {counted_cards(has)} in service, and guarantees of {in_cards(promised)}; "
        f"each guarantee counts as {100 * has // promised}% of itself"
    )


def places(lanes: Iterable[Lane]) -> Iterator[Place]:
    """In the order of service."""
    ahead: dict[str, list[Bid]] = {}
    for bid, entitled_in in forecast(lanes):
        pools = list(bid.needs.by_pool) or [""]
        pool = entitled_in or min(pools, key=lambda pool: len(ahead.get(pool, ())))
        before = ahead.get(pool, [])
        yield Place(bid, pool, len(before) + 1, [each.job.title for each in before[:_MOST_NAMED]], bool(entitled_in))
        for each in pools if bid.job.is_ready else ():
            ahead.setdefault(each, []).append(bid)


def in_words(place: Place, reservation: StoredReservation | None) -> str:
    bid, pool, number = place.bid, place.pool, place.number
    waits = f"{bid.job.title} waits in queue {bid.team.name}"
    if not pool:
        return f"{waits}, and no card of any pool could serve it"
    parts = [f"{waits}, at place {number} for pool {pool}"]
    if place.first_ahead:
        parts[0] += f", behind {_some(place.first_ahead, number - 1)}"
    needs = f"it needs {counted_cards(bid.needs.by_pool[pool])}"
    parts.append(f"{needs}, within its guarantee" if place.is_entitled else f"{needs}, which it must borrow")
    if reservation:
        parts.append(f"cards are reserved for it on {_some(reservation.nodes[:_MOST_NAMED], len(reservation.nodes))}")
    if reservation and reservation.starts_by_s:
        parts.append(f"by the deadlines of the pods there, it should start by {timestamp(reservation.starts_by_s)}")
    return "; ".join(parts)


def timestamp(at_s: float) -> str:
    return f"{datetime.fromtimestamp(min(max(at_s, 0), _LATEST_TIME_S), UTC):%Y-%m-%dT%H:%M:%SZ}"


def _some(first: list[str], count: int) -> str:
    return ", ".join(first) + (f" and {count - len(first)} more" if count > len(first) else "")
