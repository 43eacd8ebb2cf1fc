"""Tables of rows as Prometheus metrics, under HAMi's current names and, on request, its older ones."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

Row = Mapping[str, str | float | None]

ZONE = "vGPU"


class Spelling(NamedTuple):
    """One name of a gauge, with its labels and the field of a row that each shows."""

    name: str
    labels: tuple[str, ...]
    fields: tuple[str, ...]


class Gauge(NamedTuple):
    """It shows one field of each row of one table, unless that is None. A name that ends in _total is a counter.

    Old labels stand for the current ones in the same order. Any beyond those are fields of the row.
    """

    name: str
    text: str
    table: str
    field: str
    labels: tuple[str, ...]
    old_name: str = ""
    old_labels: tuple[str, ...] = ()

    def spellings(self, *, legacy: bool) -> Iterator[Spelling]:
        if self.name:
            yield Spelling(self.name, self.labels, self.labels)
        if self.old_name and legacy:
            renamed_fields = self.labels[: len(self.old_labels)]
            extra_fields = self.old_labels[len(self.labels) :]
            yield Spelling(self.old_name, self.old_labels, renamed_fields + extra_fields)


@dataclass(eq=False)
class Scrape:
    gauges: Sequence[Gauge]
    tables: Mapping[str, Sequence[Row]]
    legacy: bool

    def collect(self) -> Iterator[Metric]:
        for gauge in self.gauges:
            for spelling in gauge.spellings(legacy=self.legacy):
                yield self._family(gauge, spelling)

    def _family(self, gauge: Gauge, spelling: Spelling) -> Metric:
        name, labels, fields = spelling
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(name, gauge.text, labels=("zone", *labels))
        for row in self.tables[gauge.table]:
            value = row[gauge.field]
            if value is not None:
                family.add_metric((ZONE, *(str(row[field]) for field in fields)), float(value))
        return family


class BuildInfo:
    def __init__(self) -> None:
        self._labels = {
            "version": version("slicewise"),
            "compiler": f"{platform.python_implementation()} {platform.python_version()}",
            "platform": f"linux/{platform.machine()}",
            **dict.fromkeys(("revision", "build_date", "go_version"), ""),
        }

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("hami_build_info", "The version of Slicewise", labels=list(self._labels))
        build.add_metric(list(self._labels.values()), 1)
        yield build
