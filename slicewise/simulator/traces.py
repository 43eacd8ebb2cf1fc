"""Nodes and pods as CSV, in the columns of Alibaba's cluster-trace-gpu-v2023."""

import math
from pathlib import Path
from typing import NamedTuple

from protocol.codecs.register import MAX_DEVICES
from protocol.gangs.membership import LARGEST_GANG
from protocol.requests import Host, Request
from slicewise.simulator._spreadsheet import Row, read_rows

MAX_FILE_BYTES = 256 * 2**20
WHOLE_CARD = 1000

_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_LATEST_TIME = 2**62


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
        memory_milli = math.ceil(memory * WHOLE_CARD / (self.card_mib or WHOLE_CARD))
        return min(max(memory_milli, compute_milli), WHOLE_CARD)

    @property
    def held_milli(self) -> int:
        return sum(self.milli(mib, compute) for mib, compute in self.held)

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


class TraceJob(NamedTuple):
    """A row of a run in which pods wait."""

    pod: TracePod
    queue: str = ""
    gang_size: int = 0
    """0 for a single pod."""
    deadline_s: int = 0
    priority: int = 0

    @property
    def pod_names(self) -> list[str]:
        return [f"{self.pod.name}-{rank}" for rank in range(self.gang_size)] or [self.pod.name]

    @property
    def asked_milli(self) -> int:
        return self.pod.asked_milli * (self.gang_size or 1)

    @property
    def life_s(self) -> float | None:
        return None if self.pod.leaves is None else max(self.pod.leaves - (self.pod.arrives or 0), 0)


def read_nodes(path: Path) -> list[TraceNode]:
    """Raises InputError."""
    nodes: dict[str, TraceNode] = {}
    for row in read_rows(path, _NODE_COLUMNS, max_bytes=MAX_FILE_BYTES):
        name = row.name("sn")
        if name in nodes:
            raise row.error("sn", "is the name of an earlier node too")
        card_mib = row.number("gpu_memory_mib") if row.has("gpu_memory_mib") else 0
        nodes[name] = TraceNode(name, _host(row), row.number("gpu", MAX_DEVICES), row.cells["model"], card_mib)
    return list(nodes.values())


def read_pods(path: Path) -> list[TracePod]:
    """Raises InputError."""
    return [_pod(row) for row in read_rows(path, _POD_COLUMNS, max_bytes=MAX_FILE_BYTES)]


def read_jobs(path: Path) -> list[TraceJob]:
    """Raises InputError."""
    return [_job(row) for row in read_rows(path, _POD_COLUMNS, max_bytes=MAX_FILE_BYTES)]


def _job(row: Row) -> TraceJob:
    job = TraceJob(
        _pod(row),
        queue=row.cells.get("queue", ""),
        gang_size=row.number("gang_size", LARGEST_GANG) if row.has("gang_size") else 0,
        deadline_s=math.ceil(row.seconds("deadline", _LATEST_TIME)) if row.has("deadline") else 0,
        priority=row.number("priority") if row.has("priority") else 0,
    )
    if job.pod.leaves is not None and job.pod.leaves < (job.pod.arrives or 0):
        raise row.error("deletion_time", "is before creation_time")
    return job


def _pod(row: Row) -> TracePod:
    cards = row.number("num_gpu", MAX_DEVICES)
    milli = row.number("gpu_milli", WHOLE_CARD) if cards or row.has("gpu_milli") else 0
    if cards and not milli:
        raise row.error("gpu_milli", f"must be from 1 to {WHOLE_CARD} for a pod that has cards")
    models = {model.strip() for model in row.cells.get("gpu_spec", "").split("|")} - {""}
    return TracePod(
        name=row.name("name"),
        host=_host(row),
        cards=cards,
        milli=milli if cards else 0,
        models=tuple(sorted(models)),
        arrives=_time(row, "creation_time"),
        leaves=_time(row, "deletion_time"),
    )


def _host(row: Row) -> Host:
    return Host(row.number("cpu_milli"), row.number("memory_mib"))


def _time(row: Row, column: str) -> float | None:
    return row.seconds(column, _LATEST_TIME) if row.has(column) else None
