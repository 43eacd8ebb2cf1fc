"""Pod events, written in the background so that no decision waits for one."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Container
from datetime import UTC, datetime
from typing import NamedTuple

from kube.api import Api, ApiError, namespaced_path
from protocol.objects import Metadata

log = logging.getLogger(__name__)

_BACKLOG = 2000
_REMEMBERED_WARNINGS = 8000
_REMEMBERED_OTHERS = 1000  # A pod that waits is warned again and again. The others seldom repeat.
_REPEAT_AFTER_S = 600.0
_LONGEST_MESSAGE = 1024
_QUIET_S = 0.05
_BUSY_SPACING_S = 0.15
_PATIENCE_S = 0.25


class _Event(NamedTuple):
    pod: Metadata
    reason: str
    message: str
    is_warning: bool
    kind: str = "Pod"


class _Backlog:
    """Namespaces take turns. When it is full, one that has more than its share loses its oldest."""

    def __init__(self) -> None:
        self._by_namespace: dict[str, deque[_Event]] = {}
        self._size = 0

    def add(self, event: _Event) -> None:
        queues, namespace = self._by_namespace, event.pod.namespace
        if namespace not in queues:
            queues[namespace] = deque()
        queues[namespace].append(event)
        self._size += 1
        if self._size > _BACKLOG:
            if len(queues[namespace]) * len(queues) < self._size:
                namespace = max(queues, key=lambda other: len(queues[other]))
            self._take_oldest(namespace)

    def has_any(self, *, but_of: Container[str]) -> bool:
        return any(namespace not in but_of for namespace in self._by_namespace)

    def take(self, *, but_of: Container[str]) -> _Event | None:
        namespace = next((namespace for namespace in self._by_namespace if namespace not in but_of), None)
        if namespace is None:
            return None
        self._by_namespace[namespace] = self._by_namespace.pop(namespace)  # Its next turn comes last.
        return self._take_oldest(namespace)

    def _take_oldest(self, namespace: str) -> _Event:
        queue = self._by_namespace[namespace]
        if len(queue) == 1:
            del self._by_namespace[namespace]
        self._size -= 1
        return queue.popleft()


class EventWriter:
    """An event is dropped if it repeats a recent one, or if the backlog is full.

    While they keep coming, only five a second are written, which leaves the API server to the binds. Warnings go first.
    One that fails is not sent again, and one that hangs holds up only its own namespace.
    """

    def __init__(self, api: Api, *, component: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._component = component
        self._clock = clock
        self._warnings = _Backlog()
        self._others = _Backlog()
        self._being_written: set[str] = set()
        """Namespaces."""
        self._warned_at: OrderedDict[int, float] = OrderedDict()  # A TTLCache would add 10 µs to each /filter.
        self._told_at: OrderedDict[int, float] = OrderedDict()
        self._last_emitted_at = 0.0
        self._news = asyncio.Event()

    def emit(self, pod: Metadata, reason: str, message: str, *, warning: bool = False, kind: str = "Pod") -> None:
        digest = hash((pod.uid, reason, message))
        now = self._clock()
        emitted_at = self._warned_at if warning else self._told_at
        if digest in emitted_at and now - emitted_at[digest] < _REPEAT_AFTER_S:
            return
        emitted_at[digest] = self._last_emitted_at = now
        if len(emitted_at) > (_REMEMBERED_WARNINGS if warning else _REMEMBERED_OTHERS):
            emitted_at.popitem(last=False)

        identity = Metadata(pod.name, pod.namespace, pod.uid)  # The backlog must not keep annotations alive.
        backlog = self._warnings if warning else self._others
        backlog.add(_Event(identity, reason, message[:_LONGEST_MESSAGE], warning, kind))
        self._news.set()

    async def run(self) -> None:
        self._being_written.clear()
        async with asyncio.TaskGroup() as tasks:
            while True:
                if event := await self._next():
                    self._being_written.add(event.pod.namespace)
                    await asyncio.wait([tasks.create_task(self._write(event))], timeout=_PATIENCE_S)

    async def _next(self) -> _Event | None:
        held_up = self._being_written
        while not self._warnings.has_any(but_of=held_up) and not self._others.has_any(but_of=held_up):
            self._news.clear()
            await self._news.wait()
        if self._is_busy():
            await asyncio.sleep(_QUIET_S)
        if self._is_busy():
            await asyncio.sleep(_BUSY_SPACING_S)
        return self._warnings.take(but_of=held_up) or self._others.take(but_of=held_up)

    def _is_busy(self) -> bool:
        return self._clock() - self._last_emitted_at < _QUIET_S

    async def _write(self, event: _Event) -> None:
        pod = event.pod
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        body = {
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": event.kind,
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
        finally:
            self._being_written.discard(pod.namespace)
            self._news.set()
