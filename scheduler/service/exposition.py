"""Prometheus' text format, put together from small tables. It wants all series of one metric in one place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from kube.gauges import Gauge, Row, Scrape

_PIECE_BYTES = 2**18
_HEADER_LINES = 2  # HELP and TYPE.


@dataclass
class _Only:
    metric: Metric

    def collect(self) -> Iterator[Metric]:
        yield self.metric


class Exposition:
    def __init__(self, gauges: Sequence[Gauge], *, legacy: bool) -> None:
        self._gauges = gauges
        self._legacy = legacy
        without_series = Scrape(gauges, defaultdict(list), legacy).collect()
        self._pieces = {metric.name: [bytearray(generate_latest(_Only(metric)))] for metric in without_series}

    def add(self, tables: Mapping[str, Sequence[Row]]) -> None:
        gauges = [gauge for gauge in self._gauges if tables.get(gauge.table)]
        for metric in Scrape(gauges, tables, self._legacy).collect():
            pieces = self._pieces[metric.name]
            if len(pieces[-1]) > _PIECE_BYTES:
                pieces.append(bytearray())
            pieces[-1] += generate_latest(_Only(metric)).split(b"\n", _HEADER_LINES)[-1]

    def pieces(self) -> list[memoryview]:
        return [memoryview(piece) for pieces in self._pieces.values() for piece in pieces if piece]
