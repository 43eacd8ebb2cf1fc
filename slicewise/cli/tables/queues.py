"""The tables of `slicewise queue`."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

import durationpy

from placement.state.occupants import seconds_since_1970
from protocol.queues.cards import CARD, in_cards
from protocol.queues.config import QueueConfig
from slicewise.cli.tables.words import in_whole_units
from slicewise.cluster.holdings import Json
from slicewise.terminal import aligned, counted

_MOST_JOBS = 20
_NAMED_NODES = 2


def queue_lines(report: Json, *, all_jobs: bool) -> list[str]:
    lines = []
    if queues := sorted(report["queues"], key=lambda queue: queue["name"].split("/")):
        pools = ", ".join(f"{name} has {_cards(pool['cards'])}" for name, pool in report["pools"].items())
        headings = ("QUEUE", "POOL", "GUARANTEE", "LIMIT", "HELD", "BORROWED", "OF LATE", "WEIGHT", "WAITING")
        lines += [
            f"In cards. Pool {pools}.",
            *aligned([headings, *(row for each in queues for row in _rows(each))]),
            "",
        ]
        lines += _job_lines(report["jobs"], most=len(report["jobs"]) if all_jobs else _MOST_JOBS)
    return lines + [f"Note: {problem}" if queues else problem for problem in report["problems"]]


def checked_lines(name: str, config: QueueConfig) -> list[str]:
    rows: list[Sequence[object]] = [("QUEUE", "GUARANTEE", "LIMIT", "WEIGHT", "NAMESPACES")]
    for queue in sorted(config.queues.values(), key=lambda queue: queue.name.split("/")):
        namespaces = ", ".join(queue.namespaces) or ("all others" if queue.name == "default" else "-")
        rows.append((queue.name, _by_pool(queue.guarantee), _by_pool(queue.limit), f"{queue.weight:g}", namespaces))
    reserving = "Nothing is reserved."
    if config.reserve_after_s < math.inf:
        reserving = f"Cards are reserved for a job that has waited {_duration(config.reserve_after_s)}."
    evicting = "It gives no guarantee, so no queue reclaims from another."
    if config.reclaims:
        evicting = f"A borrower may be evicted once it has run for {_duration(config.min_runtime_s)}."
    valid = f"{name} is valid: {counted(len(config.queues), 'queue')} and {counted(len(config.pool_names), 'pool')}."
    return [valid, *aligned(rows), evicting, reserving, *(f"Warning: {warning}" for warning in config.warnings)]


def _rows(queue: Json) -> Iterator[Sequence[object]]:
    """A pool of which it has nothing is left out."""
    pools = {name: pool for name, pool in queue["pools"].items() if any(pool.values()) or pool["limit"] is not None}
    weight = "Kueue" if queue["managed_by"] == "kueue" else f"{queue['weight']:g}"
    waiting = counted(len(queue["waiting"]), "pod") if queue["waiting"] else "-"
    if not pools:
        yield queue["name"], *"-" * 6, weight, waiting
    for number, (name, pool) in enumerate(pools.items()):
        figures = (_cards(pool[key]) for key in ("guarantee", "limit", "held", "borrowed", "history"))
        yield ("", name, *figures, "", "") if number else (queue["name"], name, *figures, weight, waiting)


def _job_lines(jobs: Sequence[Json], *, most: int) -> list[str]:
    if not jobs:
        return ["No job waits."]
    rows: list[Sequence[object]] = [("NEXT", "QUEUE", "POOL", "CARDS", "WAITED", "STANDING")]
    for job in jobs[:most]:
        waited = in_whole_units(time.time() - (seconds_since_1970(job["since"]) or 0))
        rows.append((job["job"], job["queue"], job["pool"] or "-", _cards(job["cards"]), waited, _standing(job)))
    return aligned(rows) + ([f"and {len(jobs) - most} more; --all lists them"] if len(jobs) > most else [])


def _standing(job: Json) -> str:
    parts, nodes = [job["standing"]], job["reserved_nodes"]
    if nodes:
        parts.append(f"reserved on {', '.join(nodes) if len(nodes) <= _NAMED_NODES else counted(len(nodes), 'node')}")
    if job["starts_by"]:
        parts.append(f"starts by {job['starts_by']}")
    return "; ".join(parts)


def _by_pool(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{pool} {in_cards(amount)}" for pool, amount in amounts.items()) or "-"


def _cards(cards: float | None) -> str:
    return "-" if cards is None else in_cards(cards * CARD)


def _duration(seconds: float) -> str:
    return str(durationpy.to_str(timedelta(seconds=seconds))) if seconds else "0s"
