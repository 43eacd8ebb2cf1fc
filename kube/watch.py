"""List-and-watch: keeps a sink in step with one collection."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from typing import Generic, Protocol, TypeVar

import msgspec

from kube.api import Api, ApiError, status_error
from protocol.objects import Object

log = logging.getLogger(__name__)

Watched = TypeVar("Watched", bound=Object)
Taken = TypeVar("Taken", bound=Object, contravariant=True)

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"

_PAGE_SIZE = 500
_WATCH_S = 120
_LONGEST_TURN_S = 0.002
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 3.0


class Sink(Protocol[Taken]):
    def uids(self) -> Iterable[str]:
        """Asked before each list. Those that the list lacks were deleted unseen, and are dropped."""

    def put(self, item: Taken, /) -> None: ...

    def drop(self, uid: str, /) -> None: ...


class Mirror(Generic[Watched]):
    """A sink that just keeps the objects."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.items: dict[str, Watched] = {}
        self._on_change = on_change

    def uids(self) -> Iterable[str]:
        return self.items

    def put(self, item: Watched) -> None:
        self.items[item.metadata.uid] = item
        self._on_change()

    def drop(self, uid: str) -> None:
        self.items.pop(uid, None)
        self._on_change()


class _PageMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Watcher(Generic[Watched]):
    def __init__(
        self, api: Api, path: str, record: type[Watched], sink: Sink[Watched], *, fields: str = "", labels: str = ""
    ) -> None:
        self.listed = asyncio.Event()
        self.problem = f"the first list of {path} is still being read"
        self._api = api
        self._path = path
        self._sink = sink
        self._query = {key: value for key, value in (("fieldSelector", fields), ("labelSelector", labels)) if value}
        self._items = msgspec.json.Decoder(record)
        self._events = msgspec.json.Decoder(_Event)
        self._version = ""
        self._in_step_until: float | None = time.monotonic()
        self._requests: list[asyncio.Event] = []
        self._requested = asyncio.Event()
        self._pause_at = 0.0

    @property
    def behind_s(self) -> float:
        """For how long the sink may have been missing changes."""
        return 0.0 if self._in_step_until is None else time.monotonic() - self._in_step_until

    async def list_anew(self) -> None:
        """Return once the sink has been through a list that began after this call. Needs `run`."""
        self._requests.append(done := asyncio.Event())
        self._requested.set()
        await done.wait()

    async def run(self, *, on_request: bool = False) -> None:
        """Runs until cancelled. With `on_request`, the first list waits for `list_anew`."""
        if on_request:
            await self._requested.wait()
        while True:
            self._requested.clear()
            self._version = ""
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(self.follow(list(self._requests)))
                await self._requested.wait()
                following.cancel()

    async def follow(self, requests: Sequence[asyncio.Event] = ()) -> None:
        """From the last list on. Survives a lost connection, an expired watch and an object that the sink rejects."""
        delay_s = _FIRST_RETRY_S
        while True:
            try:
                if not self._version:
                    await self.list_once()
                    for request in requests:
                        request.set()
                    self._requests = [request for request in self._requests if not request.is_set()]
                await self._watch()
                delay_s = _FIRST_RETRY_S
            except (ApiError, msgspec.DecodeError) as error:
                if not isinstance(error, ApiError) or error.status in (410, 504):
                    self._version = ""  # Too old for the server, ahead of it, or an event was lost.
                if str(error) != self.problem:
                    log.warning("cannot follow %s, and will keep trying: %s", self._path, error)
                self.problem = str(error)
                self._in_step_until = self._in_step_until or time.monotonic()
                delay_s = min(delay_s * 2, _LONGEST_RETRY_S)
            await asyncio.sleep(delay_s)

    async def list_once(self) -> None:
        """Raises ApiError."""
        unseen = set(self._sink.uids())
        query = {**self._query, "limit": str(_PAGE_SIZE)}
        page = await self._api.get(self._path, _Page, query=query)
        while True:
            token = page.metadata.next_page
            # The server makes the next page while we read this one.
            coming = (
                asyncio.ensure_future(self._api.get(self._path, _Page, query={**query, "continue": token}))
                if token
                else None
            )
            try:
                for raw in page.items or ():
                    item = self._items.decode(raw)
                    unseen.discard(item.metadata.uid)
                    self._put(item)
                    if self._is_pause_due():
                        await asyncio.sleep(0)
                if coming is None:
                    break
                page = await coming
            finally:
                if coming and not coming.cancel() and not coming.cancelled():
                    coming.exception()  # Or asyncio would log that nobody looked at it.
        for uid in unseen:
            self._sink.drop(uid)
            if self._is_pause_due():
                await asyncio.sleep(0)
        self._version = page.metadata.resource_version
        self.problem = ""
        self.listed.set()

    async def _watch(self) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(_WATCH_S),
        }
        async with aclosing(self._api.lines(self._path, query, timeout_s=_WATCH_S + 10)) as lines:
            async for line in lines:
                if not line:
                    self.problem, self._in_step_until = "", None
                    continue
                event = self._events.decode(line)
                if event.type == "ERROR":
                    raise status_error(event.object, action=f"the watch of {self._path}")
                item = self._items.decode(event.object)
                if event.type in ("ADDED", "MODIFIED"):
                    self._put(item)
                elif event.type == "DELETED":
                    self._sink.drop(item.metadata.uid)
                self._version = item.metadata.resource_version
                if self._is_pause_due():
                    await asyncio.sleep(0)

    def _is_pause_due(self) -> bool:
        """Thousands of objects in a row must not keep requests waiting."""
        if (now := time.monotonic()) < self._pause_at:
            return False
        self._pause_at = now + _LONGEST_TURN_S
        return True

    def _put(self, item: Watched) -> None:
        try:
            self._sink.put(item)
        except Exception:
            log.exception("skipped %s %s", self._path, item.metadata.name)
