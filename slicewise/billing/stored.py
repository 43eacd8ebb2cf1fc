"""The totals that the scheduler has stored."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kube.api import Api, namespaced_path
from kube.usage_parts import read_parts
from protocol.codecs.usage import HEAD, Totals, add_to, decode_head
from protocol.errors import InputError
from protocol.moments import span_of
from protocol.objects import ConfigMap


class Usage(NamedTuple):
    """Times are in seconds since 1970."""

    start_s: float
    end_s: float
    totals: Totals
    gaps: list[tuple[float, float]]
    notes: list[str]


@dataclass
class Stored:
    periods: dict[str, Totals] = field(default_factory=dict)
    since_s: float = 0.0
    through_s: float = 0.0
    gaps: list[tuple[float, float]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def between(self, start_s: float, end_s: float) -> Usage:
        """With the whole of each day or month that reaches into that time."""
        totals: Totals = {}
        first_s, last_s = start_s, end_s
        for period, of_period in self.periods.items():
            from_s, to_s = self.recorded_span(period)
            if from_s < end_s and start_s < to_s:
                add_to(totals, of_period.items())
                first_s, last_s = min(first_s, from_s), max(last_s, to_s)
        notes = list(self.problems)
        if first_s < start_s or last_s > end_s:
            notes.append("The totals are by day, and after 62 days by month, so the range was widened.")
        gaps = [gap for gap in self.gaps if gap[0] < last_s and first_s < gap[1]]
        recorded_from_s = min((self.recorded_span(period)[0] for period in self.periods), default=first_s)
        if not totals:
            return Usage(start_s, end_s, totals, gaps, notes or ["Nothing has been recorded for that time."])
        return Usage(max(first_s, recorded_from_s), min(last_s, self.through_s or last_s), totals, gaps, notes)

    def recorded_span(self, period: str) -> tuple[float, float]:
        from_s, to_s = span_of(period)
        return (
            self.since_s if from_s < self.since_s < to_s else from_s,
            self.through_s if from_s <= self.through_s < to_s else to_s,
        )


async def read_stored(api: Api, namespace: str) -> Stored:
    """The head comes first: a day is in a part before it leaves the head. Raises ApiError."""
    stored = Stored()
    config_map = await api.find(namespaced_path(namespace, "configmaps", HEAD), ConfigMap)
    if config_map is None:
        cure = "give the scheduler's --usage-namespace, or see whether its --usage-interval is 0s"
        stored.problems.append(f"Nothing is being recorded in namespace {namespace}; {cure}.")
    else:
        try:
            head = decode_head(config_map.data)
            stored = Stored({head.day: dict(head.rows)}, head.since, head.through, head.gaps)
        except InputError as error:
            stored.problems.append(f"ConfigMap {namespace}/{HEAD} is left out: {error}.")
    async for part in read_parts(api, namespace):
        stored.periods = part.periods | stored.periods
        stored.problems += [f"{part.problem}."] if part.problem else []
    for day in [period for period in stored.periods if period != period[:7] and period[:7] in stored.periods]:
        del stored.periods[day]  # Its month stands for it.
    return stored
