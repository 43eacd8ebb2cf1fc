"""Tables of rows as Prometheus metrics, under HAMi's current names and, on request, its older ones."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

Row = Mapping[str, str | float | None]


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


@dataclass(eq=False)
class Scrape:
    gauges: Sequence[Gauge]
    tables: Mapping[str, Sequence[Row]]
    legacy: bool

    def collect(self) -> Iterator[Metric]:
        for gauge in self.gauges:
            if gauge.name:
                yield self._family(gauge, gauge.name, gauge.labels)
            if gauge.old_name and self.legacy:
                yield self._family(gauge, gauge.old_name, gauge.old_labels)

    def _family(self, gauge: Gauge, name: str, labels: tuple[str, ...]) -> Metric:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(name, gauge.text, labels=("zone", *labels))
        renamed_fields = gauge.labels[: len(labels)]
        extra_fields = labels[len(gauge.labels) :]
        fields = renamed_fields + extra_fields
        for row in self.tables[gauge.table]:
            value = row[gauge.field]
            if value is not None:
                family.add_metric(("vGPU", *(str(row[field]) for field in fields)), float(value))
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
