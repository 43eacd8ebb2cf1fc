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
            for name, labels in ((gauge.name, gauge.labels), (gauge.old_name * self.legacy, gauge.old_labels)):
                if not name:
                    continue
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                family = kind(name, gauge.text, labels=("zone", *labels))
                fields = (*gauge.labels[: len(labels)], *labels[len(gauge.labels) :])
                for row in self.tables[gauge.table]:
                    if (value := row[gauge.field]) is not None:
                        family.add_metric(("vGPU", *(str(row[field]) for field in fields)), float(value))
                yield family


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
