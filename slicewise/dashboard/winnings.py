"""What could be won back, and allocation and use over time. Amounts are in cards."""

from collections.abc import Iterable

from protocol.codecs.usage import NO_FIGURES, Totals
from protocol.moments import in_utc
from slicewise.billing.stored import Stored
from slicewise.cluster.holdings import Json
from slicewise.cluster.view import Cluster
from slicewise.winnings.idle import describe_idle, stranded_cards

_MOST_PODS = 200


def describe_winnings(cluster: Cluster, *, now_s: float) -> Json:
    report = describe_idle(cluster, now_s=now_s)
    cards = {kind: round(sum(row["cards"] for row in report[kind]), 3) for kind in ("idle", "oversized")}
    lists = {kind: report[kind][:_MOST_PODS] for kind in cards}
    return {"cards": {**cards, "stranded": stranded_cards(cluster)}, **lists}


def describe_history(stored: Stored) -> Json:
    """The means of each day that is still kept by itself."""
    days = sorted(period for period in stored.periods if period != period[:7])
    return {"days": list(_means(stored, days)), "through": in_utc(stored.through_s), "problems": stored.problems}


def _means(stored: Stored, days: list[str]) -> Iterable[Json]:
    for day in days:
        start_s, end_s = stored.recorded_span(day)
        if end_s > start_s:
            yield {
                "day": day,
                **{name: round(total / (end_s - start_s), 3) for name, total in _sums(stored.periods[day])},
            }


def _sums(totals: Totals) -> Iterable[tuple[str, float]]:
    cards, held = 0.0, NO_FIGURES
    for payer, figures in totals.items():
        if payer.namespace:
            held = held.plus(figures)
        else:
            cards += figures.billed
    return ("cards", cards), ("booked", held.billed), ("used", held.used)
