"""Times in seconds since 1970, as people read them. Days and months are those of UTC."""

from datetime import UTC, datetime

DAY_S = 86400


def in_utc(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def day_of(time_s: float) -> str:
    return in_utc(time_s)[:10]


def next_midnight_s(time_s: float) -> float:
    return (time_s // DAY_S + 1) * DAY_S


def span_of(period: str) -> tuple[float, float]:
    """The start and the end of a day such as 2026-03-01, or a month such as 2026-03. Raises ValueError."""
    if period.count("-") == 2:
        start_s = datetime.strptime(period, "%Y-%m-%d").replace(tzinfo=UTC).timestamp()
        return start_s, start_s + DAY_S
    start = datetime.strptime(period, "%Y-%m").replace(tzinfo=UTC)
    end = start.replace(year=start.year + start.month // 12, month=start.month % 12 + 1)
    return start.timestamp(), end.timestamp()
