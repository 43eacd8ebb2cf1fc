"""A bill for people, and for spreadsheets."""

import csv
import io
import re
from collections.abc import Sequence

from slicewise.cluster.holdings import Json
from slicewise.terminal import aligned, counted, printable

_HEADINGS = {"gpuHours": "GPU-HOURS", "gpuHoursUsed": "USED", "gpuEfficiency": "EFFICIENCY", "gpuCost": "COST"}
_NOBODY = "(nobody)"
_NAMED_GAPS = 3
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TAKEN_AS_TEXT = re.compile(
    rf"\s*[=+\-@]|[0-9][0-9e.:/-]*$|(true|false)$|({_MONTHS})[a-z]*-?[0-9]+$", re.IGNORECASE
)


def bill_lines(bill: Json, by: Sequence[str]) -> list[str]:
    columns = [key for key in _HEADINGS if key != "gpuCost" or key in bill["idle"]]
    rows = [[*(row[key] or "-" for key in by), *(_shown(key, row[key]) for key in columns)] for row in bill["rows"]]
    names = [_NOBODY, *[""] * (len(by) - 1)]
    idle = [*names, *(_shown(key, bill["idle"].get(key)) for key in columns)]
    table = aligned([[*(key.upper() for key in by), *map(_HEADINGS.get, columns)], *rows, idle])
    return [f"From {bill['from']} to {bill['to']}", *table, *remarks(bill)]


def remarks(bill: Json) -> list[str]:
    gaps = bill["gaps"]
    if not gaps:
        return list(bill["notes"])
    longest = sorted(gaps, key=lambda gap: -gap["seconds"])[:_NAMED_GAPS]
    spans = ", ".join(f"{gap['from']} to {gap['to']}" for gap in longest)
    minutes = sum(gap["seconds"] for gap in gaps) / 60
    told = (
        f"The record has {counted(len(gaps), 'gap')}, of {minutes:.1f} minutes in all, so pods may be missing: {spans}."
    )
    return [*bill["notes"], told]


def bill_as_csv(bill: Json, by: Sequence[str]) -> str:
    idle = {by[0]: _NOBODY, **bill["idle"]}
    columns = list(dict.fromkeys([*by, *(bill["rows"][0] if bill["rows"] else ()), *idle]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in [*bill["rows"], idle])
    return text.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet would take some names for a formula, a number or a date. An apostrophe keeps them text."""
    if isinstance(value, str):
        return f"'{printable(value)}" if _NOT_TAKEN_AS_TEXT.match(value) else printable(value)
    return "" if value is None else f"{value:.9f}".rstrip("0").rstrip(".")


def _shown(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    if key == "gpuEfficiency":
        return f"{value:.0%}"
    return f"{value:,.2f}" if value >= 0.1 or not value else f"{value:.4f}"
