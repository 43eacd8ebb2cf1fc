"""Pod events, written in the background so that no decision waits for one."""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import suppress
from datetime import UTC, datetime

from kube.api import Api, ApiError, namespaced_path
from protocol.objects import Metadata

log = logging.getLogger(__name__)

_BACKLOG = 2000
_REMEMBERED = 10_000
_REPEAT_AFTER_S = 600.0
_LONGEST_MESSAGE = 1024


class EventWriter:
    """An event is dropped if it repeats a recent one, or if the backlog is full."""

    def __init__(self, api: Api, *, component: str) -> None:
        self._api = api
        self._component = component
        self._backlog: asyncio.Queue[tuple[Metadata, str, str, bool]] = asyncio.Queue(_BACKLOG)
        self._recent: OrderedDict[int, float] = OrderedDict()

    def emit(self, pod: Metadata, reason: str, message: str, *, warning: bool = False) -> None:
        key, now = hash((pod.uid, reason, message)), time.monotonic()
        if key in self._recent and now - self._recent[key] < _REPEAT_AFTER_S:
            return
        self._recent[key] = now
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        with suppress(asyncio.QueueFull):
            self._backlog.put_nowait((pod, reason, message[:_LONGEST_MESSAGE], warning))

    async def run(self) -> None:
        while True:
            pod, reason, message, warning = await self._backlog.get()
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            event = {
                "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{time.time_ns():x}"},
                "involvedObject": {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "namespace": pod.namespace,
                    "name": pod.name,
                    "uid": pod.uid,
                },
                "type": "Warning" if warning else "Normal",
                "reason": reason,
                "message": message,
                "source": {"component": self._component},
                "count": 1,
                "firstTimestamp": now,
                "lastTimestamp": now,
            }
            try:
                await self._api.create(namespaced_path(pod.namespace, "events"), event)
            except ApiError as error:
                log.debug("dropped event %s of pod %s/%s: %s", reason, pod.namespace, pod.name, error)
