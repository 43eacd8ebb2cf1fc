"""The stored totals of usage. One ConfigMap, the head, has the open day. Numbered parts have the time before."""

from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from protocol.errors import InputError, quoted
from protocol.moments import span_of
from protocol.text import decode_json

HEAD = "slicewise-usage"
MOST_PARTS = 48
PART_BYTES = 950_000
OTHERS = "(other)"
"""The namespace of the smallest rows, once a period has too many."""

_VERSION_KEY, _VERSION, _HEAD_KEY = "version", "1", "head"
_PERIOD_BYTES = 300_000

_Time = Annotated[float, msgspec.Meta(ge=0, lt=2**35)]
_Figure = Annotated[float, msgspec.Meta(ge=0)]


class LaterReleaseError(InputError):
    pass


class Payer(NamedTuple):
    """With no namespace, it stands for all the cards of the model."""

    namespace: str
    queue: str
    model: str
    labels: tuple[tuple[str, str], ...] = ()


class Figures(NamedTuple):
    """In card-seconds, or in cards where they are rates."""

    billed: _Figure = 0.0
    """The greater of booked and used, scaled so that no card is billed more than once."""
    booked: _Figure = 0.0
    measured: _Figure = 0.0
    """The part of `booked` whose use is known."""
    used: _Figure = 0.0
    borrowed: _Figure = 0.0
    memory_mib: _Figure = 0.0

    def plus(self, other: "Figures", times: float = 1.0) -> "Figures":
        return Figures(*(own + more * times for own, more in zip(self, other, strict=True)))


NO_FIGURES = Figures()
Totals = dict[Payer, Figures]
_Rows = list[tuple[Payer, Figures]]


class Head(msgspec.Struct, frozen=True):
    """Times are in seconds since 1970."""

    since: _Time
    through: _Time
    """All before this has been counted, and nothing after."""
    day: str
    rows: _Rows
    gaps: list[tuple[_Time, _Time]]
    """When no scheduler recorded. Pods that ended then are not counted for that time."""


def add_to(totals: Totals, more: Iterable[tuple[Payer, Figures]], times: float = 1.0) -> None:
    for payer, figures in more:
        totals[payer] = totals.get(payer, NO_FIGURES).plus(figures, times)


def part_name(number: int) -> str:
    return f"{HEAD}-{number}"


def stored_rows(totals: Totals) -> _Rows:
    """Few enough that three periods fit one part."""
    rows = sorted(totals.items(), key=lambda row: (bool(row[0].namespace), -row[1].billed))
    kept = len(rows)
    while True:
        merged: Totals = {}
        add_to(merged, rows[:kept])
        add_to(merged, ((Payer(payer.namespace and OTHERS, "", payer.model), each) for payer, each in rows[kept:]))
        rounded = [(payer, Figures(*(round(max(each, 0), 3) for each in figures))) for payer, figures in merged.items()]
        if not kept or len(msgspec.json.encode(rounded)) <= _PERIOD_BYTES:
            return rounded
        kept = kept * 3 // 4


def encode_head(head: Head) -> dict[str, str]:
    return {_VERSION_KEY: _VERSION, _HEAD_KEY: msgspec.json.encode(head).decode()}


def decode_head(data: Mapping[str, str]) -> Head:
    """Raises InputError."""
    _check_version(data)
    head = decode_json(data.get(_HEAD_KEY, ""), Head, what=f"its key {_HEAD_KEY}")
    _check_period(head.day)
    return head


def encode_period(period: str, totals: Totals) -> dict[str, str]:
    return {_VERSION_KEY: _VERSION, period: msgspec.json.encode(stored_rows(totals)).decode()}


def decode_part(data: Mapping[str, str]) -> dict[str, Totals]:
    """By period. Raises InputError."""
    _check_version(data)
    periods = {}
    for period, text in data.items():
        if period != _VERSION_KEY:
            _check_period(period)
            periods[period] = dict(decode_json(text, _Rows, what=f"its key {period}"))
    return periods


def _check_version(data: Mapping[str, str]) -> None:
    version = data.get(_VERSION_KEY, "")
    if version.isdecimal() and version != _VERSION:
        raise LaterReleaseError(f"it has version {quoted(version)}, and this release reads only {_VERSION}; upgrade")
    if version != _VERSION:
        raise InputError("it has no version")


def _check_period(period: str) -> None:
    try:
        span_of(period)
    except ValueError:
        raise InputError(f"{quoted(period)} is neither a day nor a month") from None
