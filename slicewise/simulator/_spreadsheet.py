"""CSV as spreadsheets save it: any usual separator, titles above the headings, sums below, and grouped digits."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from protocol.codecs.register import MAX_DEVICES
from protocol.errors import InputError, quoted
from protocol.text import INT32_MAX
from vendors.common.userfile import read_text

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 20
_SUMS = ("total", "grand total", "sum")
_BLANK_OR_COMMENT = re.compile(r'[\s,;]*$|"?sep=|\s*#')
_GROUPED = re.compile(
    r"[1-9][0-9]{0,2}(?P<mark>[,. '\N{NARROW NO-BREAK SPACE}])[0-9]{3}(?:(?P=mark)[0-9]{3})*(?P<zeros>[.,]0+)?"
)
_PLAIN = re.compile(r"\+?[0-9]{1,19}(?:[.,][0-9]{0,19})?(?:[eE]\+?[0-9]{1,2})?")
_FRACTIONAL = re.compile(r"\+?[0-9]{0,19}[.,]?[0-9]{1,30}(?:[eE][+-]?[0-9]{1,2})?")
_SECONDS_DIGITS = 6


class Row:
    """Its methods raise InputError, naming the row and the column."""

    def __init__(self, place: str, cells: Mapping[str, str]) -> None:
        self._place = place
        self.cells = cells

    def error(self, column: str, rule: str) -> InputError:
        return InputError(f"{self._place}, column {column}: {quoted(self.cells.get(column, ''))} {rule}")

    def has(self, column: str) -> bool:
        return bool(self.cells.get(column))

    def name(self, column: str) -> str:
        if not self.has(column):
            raise self.error(column, "is empty; give it a name")
        return self.cells[column]

    def number(self, column: str, most: int = INT32_MAX) -> int:
        # "1.000" may be one or a thousand, and the column's limit does not always tell.
        number = _whole_number(self.cells[column], may_be_thousands=most > MAX_DEVICES)
        if number is None:
            raise self.error(column, "is not a whole number of 0 or more")
        if number > most:
            raise self.error(column, f"is more than the limit of {most}")
        return number

    def seconds(self, column: str, most: int) -> float:
        """With any fraction, as a spreadsheet's arithmetic leaves them."""
        text = self.cells[column]
        if _whole_number(text, may_be_thousands=True) is not None:
            return float(self.number(column, most))
        if not _FRACTIONAL.fullmatch(text):
            raise self.error(column, "is not a number of seconds of 0 or more")
        seconds = round(float(text.replace(",", ".")), _SECONDS_DIGITS)
        if seconds > most:
            raise self.error(column, f"is more than the limit of {most}")
        return seconds


def _whole_number(text: str, *, may_be_thousands: bool) -> int | None:
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    grouped = _GROUPED.fullmatch(text)
    if grouped and (may_be_thousands or grouped["mark"] not in ".,"):
        text = text.removesuffix(grouped["zeros"] or "").replace(grouped["mark"], "")
    if not _PLAIN.fullmatch(text):
        return None
    value = Decimal(text.replace(",", "."))
    return int(value) if value == value.to_integral_value() else None


def read_rows(path: Path, needed: Sequence[str], *, max_bytes: int) -> Iterator[Row]:
    """Headings come back in lower case, with `_` between words. Raises InputError."""
    lines = read_text(path, max_bytes=max_bytes).split("\n")
    skipped = _lines_above_headings(lines, needed)
    heading_line = lines[skipped] if skipped < len(lines) else ""
    separator = max(_SEPARATORS, key=heading_line.count)
    table = io.StringIO("\n".join(lines[skipped:]))
    reader = csv.reader(table, delimiter=separator, skipinitialspace=True, strict=True)
    has_rows = False
    try:
        headings = [_heading(cell) for cell in next(reader, [])]
        _check_headings(headings, needed, place=f"{path}, row {skipped + 1}")
        last_needed = max(map(headings.index, needed))
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if not any(cells) or cells[0].lower() in _SUMS:
                continue
            place = f"{path}, row {skipped + reader.line_num}"
            if len(cells) <= last_needed or any(cells[len(headings) :]):
                column = headings[min(len(cells), len(headings) - 1)]
                raise InputError(f"{place}, column {column}: {len(cells)} cells under {len(headings)} headings")
            has_rows = True
            yield Row(place, dict(zip(headings, cells, strict=False)))
    except csv.Error as error:
        raise InputError(f"{path}, row {skipped + reader.line_num}: {error}; check its quotes") from None
    if not has_rows:
        raise InputError(f"{path} has no rows under its headings")


def _lines_above_headings(lines: Sequence[str], needed: Sequence[str]) -> int:
    """If no line has all the headings, the first with any text is taken for them."""
    first = next((index for index, line in enumerate(lines) if not _BLANK_OR_COMMENT.match(line)), len(lines))
    for index, line in enumerate(lines[first : first + _MOST_TITLE_ROWS], first):
        headings = {_heading(cell) for cell in re.split(f"[{_SEPARATORS}]", line)}
        if headings.issuperset(needed):
            return index
    return first


def _heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').lower())


def _check_headings(headings: Sequence[str], needed: Sequence[str], *, place: str) -> None:
    for column in needed:
        if column not in headings:
            raise InputError(f"{place}: column {column} is missing; it needs {', '.join(needed)}")
    for column, times in Counter(headings).items():
        if column and times > 1:
            raise InputError(f"{place}: column {quoted(column)} is there twice")
