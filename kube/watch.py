"""List-and-watch: keeps a sink in step with one collection."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import msgspec

from kube._standing import Standing
from kube._unreadable import Unreadable as Unreadable
from kube._unreadable import read_unreadable
from kube.api import Api, ApiError, SilenceError, status_error
from protocol._deep_json import decode_at_any_depth
from protocol.objects import Object

log = logging.getLogger(__name__)

Watched = TypeVar("Watched", bound=Object)
Taken = TypeVar("Taken", bound=Object, contravariant=True)

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"

_PAGE_SIZE = 500
_LONGEST_TURN_S = 0.0005
_VERSION_TOO_OLD = 410
_VERSION_TOO_NEW = 504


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


_GetPage = Callable[[Mapping[str, str]], Awaitable[_Page]]


class Watcher(Generic[Watched]):
    """An object that does not decode is skipped, and the sink keeps what it last knew of it until it is deleted.

    A bound pod is the exception, since it may hold devices that the sink would then give away. It fails the list,
    unless there is an `on_unreadable` to close its node.
    """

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
        on_unreadable: Callable[[Unreadable], None] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.listed = asyncio.Event()
        self.problem = f"the first list of {path} is still being read"
        self._logged_problem = ""
        self._api = api
        self._path = path
        self._sink = sink
        self._on_unreadable = on_unreadable
        self._clock = clock
        self._pace = pace = pace or Pace()
        self._standing = Standing(clock=clock, first_retry_s=pace.first_retry_s, longest_retry_s=pace.longest_retry_s)
        self._pause_at = 0.0

        selectors = {"fieldSelector": fields, "labelSelector": labels}
        self._selectors = {name: selector for name, selector in selectors.items() if selector}
        self._is_of_one_node = "spec.nodeName=" in fields
        self._items = msgspec.json.Decoder(record)
        self._events = msgspec.json.Decoder(_Event)

        self._version = ""
        """Where the next watch starts. Empty when a list must come first."""
        self._expired_version = ""
        self._requests: list[asyncio.Event] = []
        self._requested = asyncio.Event()

    @property
    def behind_s(self) -> float:
        """For how long the sink may have been missing changes."""
        return self._standing.behind_s

    @property
    def failing_s(self) -> float:
        """For how long nothing has come of our requests."""
        return self._standing.failing_s

    async def list_anew(self) -> None:
        """Return once the sink has been through a list that began after this call. Needs `run`."""
        done = asyncio.Event()
        self._requests.append(done)
        self._requested.set()
        await done.wait()

    async def list_once(self) -> None:
        """Raises ApiError."""
        await self._list(self._page)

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
                    self._answer(requests)
                await self._watch()
            except ApiError as error:
                if error.status == _VERSION_TOO_OLD:
                    self._expired_version = self._version
                    self._version = ""
                elif error.status == _VERSION_TOO_NEW:
                    self._version = self._expired_version = ""
                await self._back_off(error)
            except msgspec.DecodeError as error:
                self._version = ""  # An event was lost.
                await self._back_off(ApiError(str(error)))
            else:
                await asyncio.sleep(self._pace.first_retry_s)

    def _answer(self, requests: Sequence[asyncio.Event]) -> None:
        for request in requests:
            request.set()
        self._requests = [request for request in self._requests if not request.is_set()]

    async def _back_off(self, error: ApiError) -> None:
        self.problem = str(error)
        if self.problem != self._logged_problem:
            log.warning("cannot follow %s, and will keep trying: %s", self._path, error)
            self._logged_problem = self.problem
        delay_s = self._standing.failed()
        await asyncio.sleep((error.retry_after_s or 0) + delay_s)

    def _recovered(self) -> None:
        self._standing.recovered()
        self._logged_problem = ""

    # Listing.

    async def _list(self, get_page: _GetPage) -> None:
        unseen = await self._known_uids()
        page = await get_page(self._first_query())
        while page.metadata.next_page:
            page = await self._read_while_fetching_next(page, unseen, get_page)
        await self._read_page(page, unseen)
        for uid in unseen:
            self._drop(uid)
            await self._pause_if_due()

        self._version = page.metadata.resource_version
        self._expired_version = ""
        self.problem = ""
        self._standing.listed()
        self.listed.set()

    async def _known_uids(self) -> set[str]:
        listed, uids = list(self._sink.uids()), set[str]()
        while listed:
            uids.update(listed[-_PAGE_SIZE:])
            del listed[-_PAGE_SIZE:]
            await self._pause_if_due()
        return uids

    def _first_query(self) -> dict[str, str]:
        """Older servers pick one node's pods from all that etcd has, unless they may answer from their cache.

        Only a list that makes up for an expired watch can allow that: it knows how new the answer must be.
        """
        if self._expired_version and self._is_of_one_node:
            return {**self._selectors, "resourceVersion": self._expired_version, "resourceVersionMatch": "NotOlderThan"}
        return {**self._selectors, "limit": str(_PAGE_SIZE)}

    async def _read_while_fetching_next(self, page: _Page, unseen: set[str], get_page: _GetPage) -> _Page:
        query = {**self._selectors, "limit": str(_PAGE_SIZE), "continue": page.metadata.next_page}
        next_page = asyncio.ensure_future(get_page(query))
        try:
            await self._read_page(page, unseen)
            return await next_page
        finally:
            next_page.cancel()
            if next_page.done() and not next_page.cancelled():
                next_page.exception()  # Or asyncio would log that nobody looked at it.

    async def _read_page(self, page: _Page, unseen: set[str]) -> None:
        for raw in page.items or ():
            try:
                item = decode_at_any_depth(self._items.decode, raw)
            except msgspec.ValidationError as error:
                unreadable = read_unreadable(raw, error)
                unseen.discard(unreadable.uid)
                self._skip(unreadable)
            else:
                unseen.discard(item.metadata.uid)
                self._put(item)
            await self._pause_if_due()

    async def _page(self, query: Mapping[str, str]) -> _Page:
        return await self._api.get(self._path, _Page, query=query)

    async def _page_at_last(self, query: Mapping[str, str]) -> _Page:
        """The pages before this one are kept for as long as the server may still give it."""
        is_first = "continue" not in query
        while True:
            try:
                page = await self._page(query)
            except ApiError as error:
                if error.is_final or is_first:
                    raise
                await self._back_off(error)
            else:
                is_one_of_many = page.metadata.next_page or not is_first
                if is_one_of_many:  # A long list that gets on is not failing.
                    self._recovered()
                return page

    # Watching.

    async def _watch(self) -> None:
        """Returns if the server ended it in good time. Raises ApiError."""
        standing = self._standing
        started = heard_at = self._clock()
        behind_since_before = started if standing.behind_since is None else standing.behind_since
        has_brought_a_change = False
        try:
            async with aclosing(self._open_watch()) as lines:
                async for line in lines:
                    heard_at = self._clock()
                    if not line:  # The watch has begun.
                        self.problem = ""
                        standing.behind_since = None
                    elif self._apply(decode_at_any_depth(self._events.decode, line)) and not has_brought_a_change:
                        has_brought_a_change = True
                        self._recovered()
                    await self._pause_if_due()
        except SilenceError:
            standing.fell_behind(heard_at)
            raise
        except ApiError:
            if standing.behind_since is None and self._has_lasted(since=started):
                self._recovered()
            elif not has_brought_a_change:
                standing.behind_since = behind_since_before
            raise
        if not has_brought_a_change and not self._has_lasted(since=started):
            standing.behind_since = behind_since_before
            raise ApiError(f"the API server ends each watch of {self._path} at once")
        self._recovered()

    def _open_watch(self) -> AsyncGenerator[bytes]:
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(self._pace.watch_s),
        }
        return self._api.lines(self._path, query, timeout_s=self._pace.watch_s + self._pace.grace_s)

    def _has_lasted(self, *, since: float) -> bool:
        return self._clock() - since >= self._pace.shortest_watch_s

    def _apply(self, event: _Event) -> bool:
        """Whether it was a change. Raises ApiError."""
        if event.type == "ERROR":
            raise status_error(event.object, action=f"the watch of {self._path}")
        try:
            item = decode_at_any_depth(self._items.decode, event.object)
        except msgspec.ValidationError as error:
            self._apply_unreadable(event.type, read_unreadable(event.object, error))
        else:
            if event.type in ("ADDED", "MODIFIED"):
                self._put(item)
            elif event.type == "DELETED":
                self._drop(item.metadata.uid)
            self._version = item.metadata.resource_version
        return event.type != "BOOKMARK"

    def _apply_unreadable(self, event_type: str, unreadable: Unreadable) -> None:
        if event_type in ("ADDED", "MODIFIED"):
            self._version = ""  # If it cannot be skipped, only a list can tell when it is gone.
            self._skip(unreadable)
        elif event_type == "DELETED":
            self._drop(unreadable.uid)
        self._version = unreadable.resource_version

    # Feeding the sink.

    def _put(self, item: Watched) -> None:
        try:
            self._sink.put(item)
        except Exception:
            log.exception("skipped %s %s", self._path, item.metadata.name)

    def _drop(self, uid: str) -> None:
        try:
            self._sink.drop(uid)
        except Exception:
            log.exception("skipped the deletion of %s %s", self._path, uid)

    def _skip(self, unreadable: Unreadable) -> None:
        """Raises ApiError if that is not safe."""
        name, problem = unreadable.full_name, unreadable.problem
        if self._on_unreadable:
            self._on_unreadable(unreadable)
        elif unreadable.node_name and self._path.endswith("/pods"):
            raise ApiError(f"pod {name} may hold devices of node {unreadable.node_name}, but cannot be read: {problem}")
        log.warning("skipped %s %s, which cannot be read: %s", self._path, name, problem)

    async def _pause_if_due(self) -> None:
        """Thousands of objects in a row must not keep requests waiting."""
        if self._clock() >= self._pause_at:
            await asyncio.sleep(0)
            self._pause_at = self._clock() + _LONGEST_TURN_S
