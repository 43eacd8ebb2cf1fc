"""Adding what the meter has counted to the stored totals. They say through when they go, so nothing counts twice."""

import asyncio
import logging

from msgspec import structs

from kube.api import Api, ApiError, namespaced_path
from protocol.codecs.usage import HEAD, Head, LaterReleaseError, Totals, add_to, decode_head, encode_head, stored_rows
from protocol.errors import InputError
from protocol.moments import DAY_S, day_of, in_utc, next_midnight_s
from protocol.objects import ConfigMap
from scheduler.features.usage.archive import DAYS_KEPT_S, Archive
from scheduler.features.usage.meter import Meter, Stretch
from scheduler.line.pacing import paced

log = logging.getLogger(__name__)

_MOST_GAPS = 500
_KEPT_APART, _MOST_UNWRITTEN = 6, 70
_SHORTEST_GAP_S = 0.01


class Recorder:
    def __init__(self, api: Api, namespace: str, meter: Meter) -> None:
        self._api = api
        self._namespace = namespace
        self._path = namespaced_path(namespace, "configmaps", HEAD)
        self._meter = meter
        self._unwritten: list[Stretch] = []
        self._problem = ""

    async def record(self, now_s: float) -> None:
        self._keep(await paced(self._meter.taking(now_s)))
        problem = ""
        try:
            await self._write_all()
        except (ApiError, InputError) as error:
            problem = str(error)
        if problem and problem != self._problem:
            log.warning("usage is not saved yet in ConfigMap %s/%s: %s", self._namespace, HEAD, problem)
        self._problem = problem

    def _keep(self, stretches: list[Stretch]) -> None:
        """While nothing can be written, those of one day are joined, and the oldest days are dropped."""
        for stretch in stretches:
            last = self._unwritten[-1] if len(self._unwritten) >= _KEPT_APART else None
            if last and day_of(last.start_s) == day_of(stretch.start_s):
                add_to(last.totals, stretch.totals.items())
                self._unwritten[-1] = last._replace(end_s=stretch.end_s)
            else:
                self._unwritten.append(stretch)
        del self._unwritten[:-_MOST_UNWRITTEN]

    async def _write_all(self) -> None:
        start_s = self._unwritten[0].start_s if self._unwritten else self._meter.began_s
        stored, head = await self._read(or_start_at_s=start_s)
        if start_s - head.through > _SHORTEST_GAP_S:
            head = structs.replace(head, gaps=_with_gap(head.gaps, head.through, start_s))
            from_s = max(head.through, start_s - DAYS_KEPT_S)
            for stretch in await paced(self._meter.looking_back(from_s, start_s)):
                stored, head = await self._add(stretch, stored, head)
        while self._unwritten:
            stored, head = await self._add(self._unwritten[0], stored, head)
            del self._unwritten[0]

    async def _add(self, stretch: Stretch, stored: ConfigMap, head: Head) -> tuple[ConfigMap, Head]:
        """Only what lies after the head's time: an earlier write may have landed unanswered."""
        if stretch.end_s <= head.through:
            return stored, head
        totals: Totals = dict(head.rows)
        day = day_of(stretch.start_s)
        if day != head.day:
            archive = await Archive.open(self._api, self._namespace)
            await archive.fold(now_s=min(stretch.start_s, next_midnight_s(head.through)))
            await archive.put(head.day, totals)
            totals = {}
        new_part = (stretch.end_s - max(stretch.start_s, head.through)) / (stretch.end_s - stretch.start_s)
        add_to(totals, stretch.totals.items(), new_part)
        rows = await asyncio.to_thread(stored_rows, totals)
        head = structs.replace(head, through=stretch.end_s, day=day, rows=rows)
        return await self._replace(stored, head), head

    async def _read(self, *, or_start_at_s: float) -> tuple[ConfigMap, Head]:
        fresh = Head(or_start_at_s, or_start_at_s, day_of(or_start_at_s), [], [])
        stored = await self._api.find(self._path, ConfigMap)
        if stored is None:
            await self._create(HEAD, encode_head(fresh))
            stored = await self._api.get(self._path, ConfigMap)
        try:
            return stored, decode_head(stored.data)
        except LaterReleaseError:
            raise
        except InputError as error:
            name = f"{HEAD}-damaged-{int(or_start_at_s)}-{stored.metadata.resource_version}"
            await self._create(name, stored.data)
            log.warning("ConfigMap %s is set aside as %s, at %s: %s", HEAD, name, in_utc(or_start_at_s), error)
        fresh = structs.replace(fresh, gaps=[(next_midnight_s(or_start_at_s) - DAY_S, or_start_at_s)])
        return await self._replace(stored, fresh), fresh

    async def _create(self, name: str, data: dict[str, str]) -> None:
        body = {"metadata": {"name": name}, "data": data}
        try:
            await self._api.create(namespaced_path(self._namespace, "configmaps"), body)
        except ApiError as error:
            if error.status != 409:
                raise

    async def _replace(self, stored: ConfigMap, head: Head) -> ConfigMap:
        body = {"metadata": {"resourceVersion": stored.metadata.resource_version}, "data": encode_head(head)}
        return await self._api.patch(self._path, body, ConfigMap)


def _with_gap(gaps: list[tuple[float, float]], start_s: float, end_s: float) -> list[tuple[float, float]]:
    """Filling it may have been begun before."""
    return gaps if gaps and gaps[-1][1] >= end_s else [*gaps, (start_s, end_s)][-_MOST_GAPS:]
