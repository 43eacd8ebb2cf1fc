"""Prometheus' text format, put together from small tables. It wants all series of one metric in one place.

`prometheus_client` checks every label's name anew on each line, which is most of a scrape of 500,000 lines. So it
writes only the headers.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

from kube.gauges import ZONE, Gauge, Row, Scrape, Spelling
from placement.steps import Steps

_PIECE_BYTES = 2**16
_QUICKEST = 1


@dataclass
class _Only:
    metric: Metric

    def collect(self) -> Iterator[Metric]:
        yield self.metric


class _Lines:
    """Of one metric. They are kept compressed until they are sent, in about a tenth of their size."""

    def __init__(self, spelling: Spelling, field: str, header: bytes, *, with_zone: bool) -> None:
        self.field = field
        self.compressed: list[bytes] = []
        self.latest = bytearray(header)
        by_label = sorted(zip(spelling.labels, spelling.fields, strict=True))
        zone = [f'zone="{ZONE}"'] if with_zone else []
        pairs = sorted([*(f'{label}="%s"' for label, _ in by_label), *zone], key=lambda pair: pair.split("="))
        self._template = f"{spelling.name}{{{','.join(pairs)}}} "
        self._labels_of = itemgetter(*(field for _, field in by_label))

    def add(self, rows: Sequence[Row], number: Callable[[str | float], str]) -> None:
        template, labels_of, field = self._template, self._labels_of, self.field
        lines = [f"{template % labels_of(row)}{number(value)}\n" for row in rows if (value := row[field]) is not None]
        self.latest += "".join(lines).encode()


class Exposition:
    def __init__(self, gauges: Sequence[Gauge], *, legacy: bool, with_zone: bool = True) -> None:
        self._number: Callable[[str | float], str] = cache(floatToGoString)
        self._metrics: list[tuple[str, _Lines]] = []
        for gauge in gauges:
            without_series = Scrape([gauge], defaultdict(list), legacy).collect()
            for spelling, metric in zip(gauge.spellings(legacy=legacy), without_series, strict=True):
                lines = _Lines(spelling, gauge.field, generate_latest(_Only(metric)), with_zone=with_zone)
                self._metrics.append((gauge.table, lines))

    def add(self, tables: Mapping[str, Sequence[Row]]) -> Steps[None]:
        escaped = {name: [_escaped(row) for row in rows] for name, rows in tables.items()}
        for table, lines in self._metrics:
            if rows := escaped.get(table):
                lines.add(rows, self._number)
            if len(lines.latest) > _PIECE_BYTES:
                yield
                lines.compressed.append(zlib.compress(lines.latest, _QUICKEST))
                lines.latest.clear()
        yield

    def pieces(self) -> Iterator[bytes]:
        for _, lines in self._metrics:
            yield from map(zlib.decompress, lines.compressed)
            if lines.latest:
                yield bytes(lines.latest)


def _escaped(row: Row) -> Row:
    text = "".join([value for value in row.values() if isinstance(value, str)])
    if "\\" not in text and "\n" not in text and '"' not in text:
        return row
    return {field: _escape(value) if isinstance(value, str) else value for field, value in row.items()}


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
