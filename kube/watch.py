"""List-and-watch: keeps a sink in step with one collection."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import msgspec

from kube.api import Api, ApiError, SilenceError, status_error
from protocol.objects import Object

log = logging.getLogger(__name__)

Watched = TypeVar("Watched", bound=Object)
Taken = TypeVar("Taken", bound=Object, contravariant=True)

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"

_PAGE_SIZE = 500
_LONGEST_TURN_S = 0.002


@dataclass(frozen=True)
class Pace:
    """The defaults suit node agents, of which thousands may come back at once."""

    watch_s: int = 120
    """The server ends each watch after this long, which tells a quiet collection from a dead connection."""
    grace_s: float = 10.0
    shortest_watch_s: float = 1.0
    """One that ends sooner, with no change in it, has failed."""
    first_retry_s: float = 0.1
    longest_retry_s: float = 30.0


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
        self,
        api: Api,
        path: str,
        record: type[Watched],
        sink: Sink[Watched],
        *,
        fields: str = "",
        labels: str = "",
        pace: Pace | None = None,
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
        self._pace = pace or Pace()
        self._delay_s = self._pace.first_retry_s
        self._failing_since: float | None = None
        self._logged = ""
        self._is_of_one_node = "spec.nodeName=" in fields
        self._expired_version = ""

    @property
    def behind_s(self) -> float:
        """For how long the sink may have been missing changes."""
        return 0.0 if self._in_step_until is None else time.monotonic() - self._in_step_until

    @property
    def failing_s(self) -> float:
        """For how long nothing has come of our requests."""
        return 0.0 if self._failing_since is None else time.monotonic() - self._failing_since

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
            self._version = self._expired_version = ""
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(self.follow(list(self._requests)))
                await self._requested.wait()
                following.cancel()

    async def follow(self, requests: Sequence[asyncio.Event] = ()) -> None:
        """From the last list on. Survives a lost connection, an expired watch and an object that the sink rejects."""
        while True:
            try:
                if not self._version:
                    await self._list(self._page_at_last)
                    for request in requests:
                        request.set()
                    self._requests = [request for request in self._requests if not request.is_set()]
                await self._watch()
            except ApiError as error:
                if error.status == 410:  # Too old for the server.
                    self._version, self._expired_version = "", self._version
                elif error.status == 504:  # Ahead of it.
                    self._version = self._expired_version = ""
                await self._back_off(error)
            except msgspec.DecodeError as error:
                self._version = ""  # An event was lost.
                await self._back_off(ApiError(str(error)))
            else:
                await asyncio.sleep(self._pace.first_retry_s)

    async def list_once(self) -> None:
        """Raises ApiError."""
        await self._list(self._page)

    async def _back_off(self, error: ApiError) -> None:
        self.problem = str(error)
        if self.problem != self._logged:
            log.warning("cannot follow %s, and will keep trying: %s", self._path, error)
            self._logged = self.problem
        self._in_step_until = self._in_step_until or time.monotonic()
        self._failing_since = self._failing_since or time.monotonic()
        self._delay_s = min(self._delay_s * 2, self._pace.longest_retry_s)
        await asyncio.sleep((error.retry_after_s or 0) + self._delay_s * random.uniform(0.5, 1))

    def _has_recovered(self) -> None:
        self._delay_s, self._failing_since, self._logged = self._pace.first_retry_s, None, ""

    async def _page(self, query: Mapping[str, str]) -> _Page:
        return await self._api.get(self._path, _Page, query=query)

    async def _page_at_last(self, query: Mapping[str, str]) -> _Page:
        """The pages before this one are kept for as long as the server may still give it."""
        while True:
            try:
                page = await self._page(query)
            except ApiError as error:
                if error.is_final or "continue" not in query:
                    raise
                await self._back_off(error)
            else:
                if page.metadata.next_page or "continue" in query:
                    self._has_recovered()
                return page

    def _first_query(self) -> dict[str, str]:
        """Older servers pick one node's pods from all that etcd has, unless they may answer from their cache.

        Only a list that makes up for an expired watch can allow that: it knows how new the answer must be.
        """
        if self._expired_version and self._is_of_one_node:
            return {**self._query, "resourceVersion": self._expired_version, "resourceVersionMatch": "NotOlderThan"}
        return {**self._query, "limit": str(_PAGE_SIZE)}

    async def _list(self, get_page: Callable[[Mapping[str, str]], Awaitable[_Page]]) -> None:
        unseen = set(self._sink.uids())
        page = await get_page(self._first_query())
        while True:
            token = page.metadata.next_page
            # The server makes the next page while we read this one.
            query = {**self._query, "limit": str(_PAGE_SIZE), "continue": token}
            coming = asyncio.ensure_future(get_page(query)) if token else None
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
        self._version, self._expired_version = page.metadata.resource_version, ""
        self.problem, self._failing_since = "", None
        self._in_step_until = self._in_step_until and time.monotonic()
        self.listed.set()

    async def _watch(self) -> None:
        """Returns if the server ended it in good time. Raises ApiError."""
        pace = self._pace
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(pace.watch_s),
        }
        heard_at = started = time.monotonic()
        in_step_before, has_worked = self._in_step_until or started, False
        try:
            async with aclosing(self._api.lines(self._path, query, timeout_s=pace.watch_s + pace.grace_s)) as lines:
                async for line in lines:
                    heard_at = time.monotonic()
                    if not line:
                        self.problem, self._in_step_until = "", None
                    elif self._apply(self._events.decode(line)) and not has_worked:
                        has_worked = True
                        self._has_recovered()
                    if self._is_pause_due():
                        await asyncio.sleep(0)
        except SilenceError:
            self._in_step_until = self._in_step_until or heard_at
            raise
        except ApiError:
            if self._in_step_until is None and time.monotonic() - started >= pace.shortest_watch_s:
                self._has_recovered()
            elif not has_worked:
                self._in_step_until = in_step_before
            raise
        if not has_worked and time.monotonic() - started < pace.shortest_watch_s:
            self._in_step_until = in_step_before
            raise ApiError(f"the API server ends each watch of {self._path} at once")
        self._has_recovered()

    def _apply(self, event: _Event) -> bool:
        """Whether it was a change. Raises ApiError."""
        if event.type == "ERROR":
            raise status_error(event.object, action=f"the watch of {self._path}")
        item = self._items.decode(event.object)
        if event.type in ("ADDED", "MODIFIED"):
            self._put(item)
        elif event.type == "DELETED":
            self._sink.drop(item.metadata.uid)
        self._version = item.metadata.resource_version
        return event.type != "BOOKMARK"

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
