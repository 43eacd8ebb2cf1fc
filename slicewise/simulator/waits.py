"""How long the jobs of a run have waited, by queue and by size."""

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slicewise.simulator.traces import WHOLE_CARD
from slicewise.simulator.waiting import Fate, WaitOutcome
from slicewise.terminal import aligned, counted

_HOUR_S = 3600
_HEADINGS = ("Jobs", "Never started", "Mean wait, h", "Median", "p99", "Longest")


class Waits(NamedTuple):
    """Of one group of jobs. The hours are of those that started."""

    name: str
    jobs: int
    never_started: int
    mean_h: float
    median_h: float
    p99_h: float
    longest_h: float


def waits_of(name: str, fates: Sequence[Fate]) -> Waits:
    hours = [fate.waited_s / _HOUR_S for fate in fates if fate.started_s is not None]
    median, p99, longest = np.percentile(hours or [0.0], [50, 99, 100]).tolist()
    return Waits(name, len(fates), len(fates) - len(hours), sum(hours) / (len(hours) or 1), median, p99, longest)


def by_queue(outcome: WaitOutcome) -> list[Waits]:
    groups: dict[str, list[Fate]] = {}
    for fate in outcome.fates:
        groups.setdefault(fate.queue, []).append(fate)
    return [waits_of(name, groups[name]) for name in sorted(groups)]


def by_size(outcome: WaitOutcome) -> list[Waits]:
    """Sizes are rounded up to a power of two."""
    groups: dict[float, list[Fate]] = {}
    for fate in outcome.fates:
        groups.setdefault(_size_class(fate.row.asked_milli), []).append(fate)
    return [waits_of(_size_name(size), groups[size]) for size in sorted(groups)]


def report(policy: str, outcome: WaitOutcome) -> list[str]:
    fates = outcome.fates
    totals = [waits_of("All jobs", fates), waits_of("Gangs", [fate for fate in fates if fate.row.gang_size > 1])]
    if outcome.has_guarantees:
        totals.append(waits_of("Within their guarantee", [fate for fate in fates if fate.was_entitled]))
    rows: list[Sequence[object]] = []
    for heading, groups in ((policy, totals), ("Queue", by_queue(outcome)), ("Size", by_size(outcome))):
        rows += [(heading, *_HEADINGS), *(_row(waits) for waits in groups if waits.jobs), ("",) * (len(_HEADINGS) + 1)]
    lines = aligned(rows)
    if outcome.has_guarantees:
        lost_h = sum(fate.lost_card_s for fate in fates) / _HOUR_S
        done = (fate.row for fate in fates if fate.started_s is not None)
        useful_h = sum(row.asked_milli / WHOLE_CARD * (row.life_s or 0) for row in done) / _HOUR_S
        part = f", beside {useful_h:,.1f} that were run to their end" if useful_h else ""
        evictions = counted(sum(fate.evictions for fate in fates), "eviction")
        lines.append(f"{evictions} lost {lost_h:,.1f} GPU-hours{part}. An evicted job starts over.")
    return [*lines, f"Replayed in {outcome.seconds:.1f} s."]


def as_csv(outcome: WaitOutcome) -> str:
    """In the order of their starts."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("pod", "node", "gpus", "start_time"))
    for fate in sorted(outcome.fates, key=lambda fate: fate.started_s or 0):
        start = f"{fate.started_s or 0:.6f}".rstrip("0").rstrip(".")
        for name, (node, cards) in zip(fate.row.pod_names, fate.places, strict=False):
            writer.writerow((name, node, "|".join(map(str, cards)), start))
    return text.getvalue()


def _row(waits: Waits) -> Sequence[object]:
    hours = (waits.mean_h, waits.median_h, waits.p99_h, waits.longest_h)
    has_started = waits.jobs > waits.never_started
    return waits.name, waits.jobs, waits.never_started, *(f"{each:.2f}" if has_started else "-" for each in hours)


def _size_class(milli: int) -> float:
    if milli < WHOLE_CARD:
        return 0.5 if milli else 0
    return float(1 << (-(-milli // WHOLE_CARD) - 1).bit_length())


def _size_name(size: float) -> str:
    names = {0.0: "No GPU", 0.5: "Under 1 GPU", 1.0: "1 GPU"}
    return names.get(size, f"Up to {size:.0f} GPUs")
