"""Nodes and pods as CSV, in the columns of Alibaba's cluster-trace-gpu-v2023, as spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from protocol.codecs.register import MAX_DEVICES
from protocol.errors import InputError, quoted
from protocol.requests import Host, Request
from protocol.text import INT32_MAX
from vendors.common.userfile import read_text

MAX_FILE_BYTES = 256 * 2**20
WHOLE_CARD = 1000

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 20
_SUMS = ("total", "grand total", "sum")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:([,. '\N{NARROW NO-BREAK SPACE}])[0-9]{3})(?:\1[0-9]{3})*([.,]0+)?")
_PLAIN = re.compile(r"\+?[0-9]{1,19}(?:[.,][0-9]{0,19})?(?:[eE]\+?[0-9]{1,2})?")


class TraceNode(NamedTuple):
    name: str
    host: Host
    cards: int
    model: str
    card_mib: int = 0
    """0 if the file does not say."""
    held: tuple[tuple[int, int], ...] = ()
    """The MiB and the thousandths of compute that are taken of each card at the start."""

    def milli(self, memory: int, compute_milli: int) -> int:
        """Thousandths of a card: of its memory or of its compute, whichever is more."""
        return min(max(-(-memory * WHOLE_CARD // (self.card_mib or WHOLE_CARD)), compute_milli), WHOLE_CARD)

    @property
    def held_milli(self) -> int:
        return sum(self.milli(*each) for each in self.held)

    def in_thousandths(self) -> "TraceNode":
        """As a trace's pods measure it."""
        return self._replace(card_mib=0, held=tuple((self.milli(mib, 0), compute) for mib, compute in self.held))


class TracePod(NamedTuple):
    name: str
    host: Host
    cards: int
    milli: int
    """Thousandths of each card's memory and compute."""
    models: tuple[str, ...] = ()
    arrives: float | None = None
    leaves: float | None = None
    request: Request | None = None
    """Of a live pod. `milli` is then only its measure of demand."""

    @property
    def asked_milli(self) -> int:
        return self.cards * self.milli


class _Row:
    def __init__(self, path: Path, number: int, cells: Mapping[str, str]) -> None:
        self._place = f"{path}, row {number}"
        self.cells = cells

    def error(self, column: str, rule: str) -> InputError:
        return InputError(f"{self._place}, column {column}: {quoted(self.cells.get(column, ''))} {rule}")

    def name(self, column: str) -> str:
        if not self.cells[column]:
            raise self.error(column, "is empty; give it a name")
        return self.cells[column]

    def number(self, column: str, most: int = INT32_MAX) -> int:
        text = self.cells[column]
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            # "1.000" may be one or a thousand, and the column's limit does not always tell.
            if (grouped := _GROUPED.fullmatch(text)) and (grouped[1] not in ".," or most > MAX_DEVICES):
                text = text.removesuffix(grouped[2] or "").replace(grouped[1], "")
            value = Decimal(text.replace(",", ".")) if _PLAIN.fullmatch(text) else None
            if value is None or value != value.to_integral_value():
                raise self.error(column, "is not a whole number of 0 or more")
            text = str(int(value))
        if int(text) > most:
            raise self.error(column, f"is more than the limit of {most}")
        return int(text)

    def host(self) -> Host:
        return Host(self.number("cpu_milli"), self.number("memory_mib"))

    def time(self, column: str) -> float | None:
        return float(self.number(column, 2**62)) if self.cells.get(column) else None


def read_nodes(path: Path) -> list[TraceNode]:
    """Raises InputError."""
    nodes: dict[str, TraceNode] = {}
    for row in _rows(path, ("sn", "cpu_milli", "memory_mib", "gpu", "model")):
        if (name := row.name("sn")) in nodes:
            raise row.error("sn", "is the name of an earlier node too")
        card_mib = row.number("gpu_memory_mib") if row.cells.get("gpu_memory_mib") else 0
        nodes[name] = TraceNode(name, row.host(), row.number("gpu", MAX_DEVICES), row.cells["model"], card_mib)
    return list(nodes.values())


def read_pods(path: Path) -> list[TracePod]:
    """Raises InputError."""
    pods = []
    for row in _rows(path, ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")):
        cards = row.number("num_gpu", MAX_DEVICES)
        milli = row.number("gpu_milli", WHOLE_CARD) if cards or row.cells["gpu_milli"] else 0
        if cards and not milli:
            raise row.error("gpu_milli", f"must be from 1 to {WHOLE_CARD} for a pod that has cards")
        models = tuple(sorted({each.strip() for each in row.cells.get("gpu_spec", "").split("|")} - {""}))
        times = row.time("creation_time"), row.time("deletion_time")
        pods.append(TracePod(row.name("name"), row.host(), cards, milli * bool(cards), models, *times))
    return pods


def _heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').lower())


def _rows(path: Path, needed: tuple[str, ...]) -> Iterator[_Row]:
    lines = read_text(path, max_bytes=MAX_FILE_BYTES).split("\n")
    skipped = next((n for n, line in enumerate(lines) if not re.match(r'[\s,;]*$|"?sep=|\s*#', line)), len(lines))
    top = enumerate(lines[skipped : skipped + _MOST_TITLE_ROWS], skipped)
    skipped = next((n for n, line in top if {*map(_heading, re.split(f"[{_SEPARATORS}]", line))} >= {*needed}), skipped)
    separator = max(_SEPARATORS, key="".join(lines[skipped : skipped + 1]).count)
    text = io.StringIO("\n".join(lines[skipped:]))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    count = 0
    try:
        header = list(map(_heading, next(reader, [])))
        if missing := [column for column in needed if column not in header]:
            raise InputError(f"{path}, row {skipped + 1}: column {missing[0]} is missing; it needs {', '.join(needed)}")
        if twice := [column for column, times in Counter(header).items() if column and times > 1]:
            raise InputError(f"{path}, row {skipped + 1}: column {quoted(twice[0])} is there twice")
        last_needed = max(map(header.index, needed))
        for cells in reader:
            number, cells = skipped + reader.line_num, [each.strip() for each in cells]
            if not any(cells) or cells[0].lower() in _SUMS:
                continue
            if len(cells) <= last_needed or any(cells[len(header) :]):
                column = header[min(len(cells), len(header) - 1)]
                raise InputError(
                    f"{path}, row {number}, column {column}: {len(cells)} cells under {len(header)} headings"
                )
            count += 1
            yield _Row(path, number, dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise InputError(f"{path}, row {skipped + reader.line_num}: {error}; check its quotes") from None
    if not count:
        raise InputError(f"{path} has no rows under its headings")
