"""Pod events, written in the background so that no decision waits for one."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from datetime import UTC, datetime

from kube.api import Api, ApiError, namespaced_path
from protocol.objects import Metadata

log = logging.getLogger(__name__)

_BACKLOG = 2000
_REMEMBERED = 10_000
_REPEAT_AFTER_S = 600.0
_LONGEST_MESSAGE = 1024
_QUIET_S, _BUSY_SPACING_S = 0.05, 0.15

_Event = tuple[Metadata, str, str, bool]


class EventWriter:
    """An event is dropped if it repeats a recent one, or if the backlog is full.

    While they keep coming, only five a second are written, which leaves the API server to the binds. Warnings go first.
    """

    def __init__(self, api: Api, *, component: str) -> None:
        self._api = api
        self._component = component
        self._backlog: tuple[deque[_Event], deque[_Event]] = deque(maxlen=_BACKLOG), deque(maxlen=_BACKLOG)
        self._last_emitted = 0.0
        self._news = asyncio.Event()
        self._recent: OrderedDict[int, float] = OrderedDict()

    def emit(self, pod: Metadata, reason: str, message: str, *, warning: bool = False) -> None:
        key, now = hash((pod.uid, reason, message)), time.monotonic()
        if key in self._recent and now - self._recent[key] < _REPEAT_AFTER_S:
            return
        self._recent[key] = self._last_emitted = now
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        self._backlog[warning].append(
            (Metadata(pod.name, pod.namespace, pod.uid), reason, message[:_LONGEST_MESSAGE], warning)
        )
        self._news.set()

    async def run(self) -> None:
        while True:
            while not any(self._backlog):
                self._news.clear()
                await self._news.wait()
            if time.monotonic() - self._last_emitted < _QUIET_S:
                await asyncio.sleep(_QUIET_S)
            if time.monotonic() - self._last_emitted < _QUIET_S:
                await asyncio.sleep(_BUSY_SPACING_S)
            pod, reason, message, warning = (self._backlog[True] or self._backlog[False]).popleft()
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
