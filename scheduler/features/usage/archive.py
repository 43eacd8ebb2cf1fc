"""Putting closed days away, and folding old ones into months. Each write can be repeated, and loses nothing."""

import asyncio
from collections.abc import Mapping

from kube.api import Api, namespaced_path
from kube.usage_parts import read_parts
from protocol.codecs.usage import PART_BYTES, Totals, add_to, decode_part, encode_period
from protocol.errors import InputError
from protocol.moments import DAY_S, span_of
from protocol.objects import ConfigMap

DAYS_KEPT_S = 62 * DAY_S
_MONTHS_KEPT_S = 3 * 366 * DAY_S


class Archive:
    """For one round of writes. A damaged part is never written to. Its methods raise ApiError and InputError."""

    def __init__(self, api: Api, namespace: str, parts: dict[str, ConfigMap | None]) -> None:
        self._api = api
        self._namespace = namespace
        self._parts = parts

    @classmethod
    async def open(cls, api: Api, namespace: str) -> "Archive":
        sound = {part.name: part.stored async for part in read_parts(api, namespace) if not part.problem}
        return cls(api, namespace, sound)

    async def put(self, period: str, totals: Totals) -> None:
        data = encode_period(period, totals)
        has_room = (name for name in self._parts if self._size_of(name) + len(data[period].encode()) <= PART_BYTES)
        name = self._periods().get(period) or next(has_room, None)
        if name is None:
            raise InputError("all ConfigMaps of past usage are full or damaged; export one, and delete it")
        await self._write(name, data)

    async def fold(self, *, now_s: float) -> None:
        """A month's total is written before its days go, and stands for them from then on."""
        periods = self._periods()
        for month in sorted({period[:7] for period in periods}):
            age_s = now_s - span_of(month)[1]
            own = [period for period in periods if period.startswith(month)]
            if age_s < DAYS_KEPT_S:
                continue
            if month not in periods:
                await self.put(month, await self._sum_of(own))
            for period in own:
                if period != month or age_s > _MONTHS_KEPT_S:
                    await self._write(periods[period], {period: None})

    async def _sum_of(self, days: list[str]) -> Totals:
        totals: Totals = {}
        for part in filter(None, self._parts.values()):
            wanted = {key: text for key, text in part.data.items() if key in days or not key[0].isdigit()}
            for of_day in decode_part(wanted).values():
                add_to(totals, of_day.items())
                await asyncio.sleep(0)
        return totals

    def _periods(self) -> dict[str, str]:
        """Each with the name of its part."""
        return {key: name for name, part in self._parts.items() if part for key in part.data if key[0].isdigit()}

    def _size_of(self, name: str) -> int:
        part = self._parts[name]
        return sum(len(text.encode()) for text in part.data.values()) if part else 0

    async def _write(self, name: str, data: Mapping[str, str | None]) -> None:
        path, part = namespaced_path(self._namespace, "configmaps", name), self._parts[name]
        if part is None:
            body = {"metadata": {"name": name}, "data": data}
            await self._api.create(namespaced_path(self._namespace, "configmaps"), body)
            self._parts[name] = await self._api.get(path, ConfigMap)
        else:
            unchanged = {"resourceVersion": part.metadata.resource_version}
            self._parts[name] = await self._api.patch(path, {"metadata": unchanged, "data": data}, ConfigMap)
