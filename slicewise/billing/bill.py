"""Totals as a bill, under OpenCost's names. docs/reference/tools.md gives the format."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from protocol.codecs.usage import NO_FIGURES, Figures, Payer
from protocol.moments import in_utc
from slicewise.billing.stored import Usage
from slicewise.cluster.holdings import Json
from slicewise.config.prices import Prices

LABEL = "label:"

_HOUR_S = 3600
_DIGITS = 9


@dataclass
class _Line:
    figures: Figures = NO_FIGURES
    cost: float = 0.0
    idle_cost: float = 0.0


def make_bill(usage: Usage, by: Sequence[str], prices: Prices, *, has_details: bool = True) -> Json:
    """The rows and the cards that nobody held add up to all the cards. Prometheus has no `details`."""
    billed: defaultdict[str, float] = defaultdict(float)
    cards: defaultdict[str, float] = defaultdict(float)
    for payer, figures in usage.totals.items():
        (billed if payer.namespace else cards)[payer.model] += figures.billed
    unheld = {model: max(cards[model] - billed[model], 0) for model in cards | billed}
    price = {model: prices.of(model) for model in unheld}

    lines: dict[tuple[str, ...], _Line] = {}
    for payer, figures in usage.totals.items():
        if payer.namespace:
            line = lines.setdefault(tuple(_value(payer, key) for key in by), _Line())
            cost = figures.billed / _HOUR_S * (price.get(payer.model) or 0)
            line.figures, line.cost = line.figures.plus(figures), line.cost + cost
            line.idle_cost += cost and cost * unheld[payer.model] / billed[payer.model]

    is_priced = bool(prices.by_pattern)
    in_order = sorted(lines.items(), key=lambda item: (-item[1].figures.billed, item[0]))
    idle_cost = sum(seconds / _HOUR_S * (price[model] or 0) for model, seconds in unheld.items())
    notes = list(usage.notes)
    if is_priced and (unpriced := sorted(model for model in price if price[model] is None)):
        notes.append(f"The costs leave out these models, which have no price: {', '.join(unpriced)}.")
    return {
        "from": in_utc(usage.start_s),
        "to": in_utc(usage.end_s),
        "rows": [dict(zip(by, names, strict=True)) | _row(line, is_priced, has_details) for names, line in in_order],
        "idle": {"gpuHours": _hours(sum(unheld.values())), **({"gpuCost": _rounded(idle_cost)} if is_priced else {})},
        "gaps": [
            {"from": in_utc(start_s), "to": in_utc(end_s), "seconds": end_s - start_s} for start_s, end_s in usage.gaps
        ],
        "notes": notes,
    }


def _value(payer: Payer, key: str) -> str:
    own = {"namespace": payer.namespace, "queue": payer.queue, "model": payer.model}
    return own[key] if key in own else dict(payer.labels).get(key.removeprefix(LABEL), "")


def _row(line: _Line, is_priced: bool, has_details: bool) -> Json:
    figures = line.figures
    row: Json = {
        "gpuHours": _hours(figures.billed),
        "gpuHoursUsed": _hours(figures.used) if figures.measured else None,
        "gpuEfficiency": round(figures.used / figures.measured, 4) if figures.measured else None,
    }
    if has_details:
        row["gpuHoursBooked"] = _hours(figures.booked)
        row["gpuHoursBorrowed"] = _hours(figures.borrowed)
        row["memoryMiBHours"] = _hours(figures.memory_mib)
    if is_priced:
        row |= {"gpuCost": _rounded(line.cost), "gpuCostIdle": _rounded(line.idle_cost)}
    return row


def _hours(seconds: float) -> float:
    return _rounded(seconds / _HOUR_S)


def _rounded(number: float) -> float:
    return round(number, _DIGITS)
