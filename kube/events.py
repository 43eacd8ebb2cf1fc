"""Pod events, written in the background so that no decision waits for one."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from kube.api import Api, ApiError, namespaced_path
from protocol.objects import Metadata

log = logging.getLogger(__name__)

_BACKLOG = 2000
_REMEMBERED = 10_000
_REPEAT_AFTER_S = 600.0
_LONGEST_MESSAGE = 1024
_QUIET_S = 0.05
_BUSY_SPACING_S = 0.15


class _Event(NamedTuple):
    pod: Metadata
    reason: str
    message: str
    is_warning: bool


class EventWriter:
    """An event is dropped if it repeats a recent one, or if the backlog is full.

    While they keep coming, only five a second are written, which leaves the API server to the binds. Warnings go first.
    """

    def __init__(self, api: Api, *, component: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._component = component
        self._clock = clock
        self._warnings: deque[_Event] = deque(maxlen=_BACKLOG)
        self._others: deque[_Event] = deque(maxlen=_BACKLOG)
        self._emitted_at: OrderedDict[int, float] = OrderedDict()  # A TTLCache would add 10 µs to each /filter.
        self._last_emitted_at = 0.0
        self._news = asyncio.Event()

    def emit(self, pod: Metadata, reason: str, message: str, *, warning: bool = False) -> None:
        digest = hash((pod.uid, reason, message))
        now = self._clock()
        if digest in self._emitted_at and now - self._emitted_at[digest] < _REPEAT_AFTER_S:
            return
        self._emitted_at[digest] = self._last_emitted_at = now
        if len(self._emitted_at) > _REMEMBERED:
            self._emitted_at.popitem(last=False)

        identity = Metadata(pod.name, pod.namespace, pod.uid)  # The backlog must not keep annotations alive.
        backlog = self._warnings if warning else self._others
        backlog.append(_Event(identity, reason, message[:_LONGEST_MESSAGE], warning))
        self._news.set()

    async def run(self) -> None:
        while True:
            while not self._warnings and not self._others:
                self._news.clear()
                await self._news.wait()
            if self._is_busy():
                await asyncio.sleep(_QUIET_S)
            if self._is_busy():
                await asyncio.sleep(_BUSY_SPACING_S)
            await self._write((self._warnings or self._others).popleft())

    def _is_busy(self) -> bool:
        return self._clock() - self._last_emitted_at < _QUIET_S

    async def _write(self, event: _Event) -> None:
        pod = event.pod
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        body = {
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "type": "Warning" if event.is_warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._component},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        try:
            await self._api.create(namespaced_path(pod.namespace, "events"), body)
        except ApiError as error:
            log.debug("dropped event %s of pod %s/%s: %s", event.reason, pod.namespace, pod.name, error)
