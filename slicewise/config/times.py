"""Dates and durations as people type them. One that could mean two things is refused. Days are those of UTC."""

import re
from datetime import UTC, datetime

from dateutil import parser
from dateutil.relativedelta import relativedelta

from protocol.errors import InputError, quoted
from protocol.moments import DAY_S, day_of, span_of

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), DAY_S),
    **dict.fromkeys(("w", "wk", "week", "weeks"), 7 * DAY_S),
}
_MONTHS = {**dict.fromkeys(("mo", "month", "months"), 1), **dict.fromkeys(("y", "yr", "year", "years"), 12)}
_PIECE = re.compile(r"([0-9]{1,7}(?:\.[0-9]{1,6})?) ?([a-z]+)[ ,]*")
_LONGEST_TEXT = 60
_FIRST_YEAR, _LAST_YEAR = 2000, 2999


def duration_s(text: str) -> float:
    """Raises InputError."""
    pieces = _pieces(text)
    if not pieces or any(unit not in _SECONDS for _, unit in pieces):
        raise InputError(f"{quoted(text)} is not a duration; write it like 90m, 2h, 1h30m or 3 days")
    return sum(number * _SECONDS[unit] for number, unit in pieces)


def span_s(text: str, *, now_s: float) -> tuple[float, float]:
    """The start and the end of a month or a day. For a time, or a while ago, they are equal. Raises InputError."""
    words = " ".join(text.lower().replace("-month", " month").split())
    now = datetime.fromtimestamp(now_s, UTC)
    periods = {
        "today": day_of(now_s),
        "yesterday": day_of(now_s - DAY_S),
        **dict.fromkeys(("this", "this month"), f"{now:%Y-%m}"),
        **dict.fromkeys(("last", "last month"), f"{now - relativedelta(months=1):%Y-%m}"),
    }
    if words in periods:
        return span_of(periods[words])
    if words == "now":
        return now_s, now_s
    pieces = _pieces(words.removesuffix(" ago").removeprefix("last ").removeprefix("-"))
    if pieces and all(unit in _SECONDS or unit in _MONTHS for _, unit in pieces):
        time_s = _ago(text, pieces, now)
        return time_s, time_s
    return _date(text, now)


def _pieces(text: str) -> list[tuple[float, str]]:
    words = text.strip().lower()
    if len(words) > _LONGEST_TEXT or _PIECE.sub("", words):
        return []
    return [(float(number), unit) for number, unit in _PIECE.findall(words)]


def _ago(text: str, pieces: list[tuple[float, str]], now: datetime) -> float:
    number, unit = pieces[0]
    if len(pieces) == 1 and unit == "m" and ("M" in text or number in (1, 2, 3, 6, 12)):
        raise InputError(f"{quoted(text)} could be minutes or months; write {number:g}min or {number:g}mo")
    months = sum(number * _MONTHS.get(unit, 0) for number, unit in pieces)
    if months % 1 or months > 12 * (now.year - _FIRST_YEAR):
        raise InputError(f"{quoted(text)} is not a whole number of months since {_FIRST_YEAR}; give days, like 45d")
    seconds = sum(number * _SECONDS.get(unit, 0) for number, unit in pieces)
    return max((now - relativedelta(months=int(months))).timestamp() - seconds, 0.0)


def _date(text: str, now: datetime) -> tuple[float, float]:
    """Parsing it with two defaults shows which parts it has."""
    starts_with_year = bool(re.match(r"\s*[0-9]{4}", text))
    try:
        if len(text) > _LONGEST_TEXT or re.fullmatch(r"\s*[0-9]{1,7}\s*", text):
            raise ValueError(text)
        early = parser.parse(text, default=datetime(now.year, 1, 1, tzinfo=UTC))
        late = parser.parse(text, default=datetime(now.year - 4, 12, 28, 23, tzinfo=UTC))
        other = parser.parse(text, default=datetime(now.year, 1, 1, tzinfo=UTC), dayfirst=not starts_with_year)
        if not _FIRST_YEAR <= early.year <= _LAST_YEAR or early.month != late.month:
            raise ValueError(text)
    except (ValueError, OverflowError):
        raise InputError(f"{quoted(text)} is not a time; write it like 30d, 12h, 2026-03-01 or 2026-03") from None
    if other != early:
        raise InputError(f"{quoted(text)} could be {early:%Y-%m-%d} or {other:%Y-%m-%d}; write one of those")
    if early.year != late.year and early > now:
        early -= relativedelta(years=1)
    if early.hour == late.hour:
        return early.timestamp(), early.timestamp()
    return span_of(f"{early:%Y-%m-%d}" if early.day == late.day else f"{early:%Y-%m}")
