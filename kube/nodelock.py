"""The node lock: from a pod's Binding until its plugin has served it, only its sharers are bound to that node."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from functools import partial

from kube._abandonment import Abandonment, LockTimings
from kube._abandonment import will_not_start as will_not_start
from kube._errands import Errands
from kube._seen_lock import SeenLock
from kube.api import Api, ApiError, node_path, pod_path
from kube.fence import fence
from kube.waiting import wait_for_change
from protocol import keys
from protocol._versions import is_newer
from protocol.codecs.lock import Owner, decode_lock, encode_lock, owner_of
from protocol.codecs.shared_lock import SHARED_LOCK, encode_sharers, sharers_of
from protocol.objects import Node, Pod

log = logging.getLogger(__name__)

_UNLOCK_TRIES = 10


async def release_lock(api: Api, node: Node, owner: Owner, key: str = keys.NODE_LOCK) -> None:
    """Remove the lock if it names `owner` or nobody, and is not shared. `node` may be out of date."""
    name = node.metadata.name
    is_fresh = False
    for tries_left in reversed(range(_UNLOCK_TRIES)):
        if key == keys.NODE_LOCK and owner in sharers_of(node.metadata.annotations):
            return
        value = node.metadata.annotations.get(key)
        is_ours = value is not None and (owner_of(value) == owner or "," not in value)
        if is_ours:
            try:
                await api.annotate_node(name, {key: None}, if_version=node.metadata.resource_version)
                return
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise
        elif is_fresh:
            return
        node = await api.get(node_path(name), Node)
        is_fresh = True


class NodeLocks:
    """Binds for one node queue in order of arrival, and wake on the node watch.

    A lock's age is counted from when this process first saw it, so no two clocks are ever compared.
    A vendor's own lock holds only a time, so its owner is known only if this process took it.
    """

    def __init__(
        self,
        api: Api,
        *,
        timeout_s: float,
        key: str = keys.NODE_LOCK,
        timings: LockTimings | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.key = key
        self._api = api
        self._timings = timings or LockTimings()
        self._clock = clock
        self._abandonment = Abandonment(api, timeout_s=timeout_s, timings=self._timings, clock=clock)
        self._locks: dict[str, SeenLock] = {}
        self._locked_nodes: set[str] = set()

    # What the watches report.

    def observe(self, node: Node) -> None:
        lock = self._lock(node.metadata.name)
        lock.version = node.metadata.resource_version
        lock.is_node_gone = False
        value = node.metadata.annotations.get(self.key)
        if value == lock.value:
            return
        lock.value = value
        lock.owner = owner_of(value or "")
        lock.sharers = sharers_of(node.metadata.annotations) if self.key == keys.NODE_LOCK else ()
        lock.is_open_to_sharers = bool(lock.sharers) and value == lock.our_last_value
        lock.since = lock.progress_at = self._clock()
        lock.check_owner_at = 0.0
        lock.abandoned_if_unbound = lock.is_open_to_sharers
        if value is None:
            self._locked_nodes.discard(node.metadata.name)
        else:
            self._locked_nodes.add(node.metadata.name)
        lock.changed.set()

    def set_unlocks_late(self, node_name: str, is_so: bool) -> None:
        self._lock(node_name).unlocks_late = is_so

    def forget(self, node_name: str) -> None:
        """Once no bind is left that uses its lock."""
        self._lock(node_name).is_node_gone = True
        self._drop_if_gone(node_name)

    def pod_gave_up(self, node_name: str, full_name: str) -> None:
        """A pod will not start after all. If it has the lock, the next bind need not wait."""
        lock = self._locks.get(node_name)
        if lock and lock.value and full_name in map(str, lock.pods):
            lock.check_owner_at = 0.0
            lock.changed.set()

    # A bind's steps, in order.

    @asynccontextmanager
    async def turn(self, node_name: str) -> AsyncIterator[None]:
        """Keep this from before `take` until the Binding's outcome is known."""
        with self._using(node_name) as lock:
            async with lock.queue:
                yield

    async def wait_until_free(self, node_name: str, owner: Owner) -> str:
        """Return the node version at which the lock could be taken. Writes nothing to the node."""
        while (version := await self.version_if_free(node_name, owner)) is None:
            await self.wait_for_news(node_name)
        return version

    async def version_if_free(self, node_name: str, owner: Owner) -> str | None:
        lock = self._lock(node_name)
        if not lock.version:
            await self._reread(node_name)
        version = lock.version
        if lock.sharers_binding:
            return None
        if lock.value is None:
            return version
        holder = decode_lock(lock.value) or lock.owner
        if holder == owner and not lock.sharers:
            return version
        if await self._abandonment.is_abandoned(node_name, lock):
            log.info("taking over the lock of node %s from %s", node_name, holder or "an unnamed pod")
            return version
        return None

    async def wait_for_news(self, node_name: str) -> None:
        await wait_for_change(self._lock(node_name).changed, at_most_s=self._timings.owner_check_s)

    async def take(self, node_name: str, owner: Owner, *, version: str, sharers: Sequence[Owner] = ()) -> Node | None:
        """Return the locked node, or None if it has changed since `version`. Any `sharers` include the owner."""
        lock = self._lock(node_name)
        value = lock.our_last_value = encode_lock(owner if self.key == keys.NODE_LOCK else None, datetime.now(UTC))
        annotations = self._no_lock() | {self.key: value}
        if sharers:
            annotations[SHARED_LOCK] = encode_sharers(value, sharers)
        lock.is_being_written = True
        try:
            node = await self._api.annotate_node(node_name, annotations, if_version=version)
        except ApiError as error:
            if error.status != 409:
                raise
            await self._reread(node_name)
            return None
        finally:
            lock.is_being_written = False
        self._observe_answer(node)
        if lock.value == value:
            lock.owner = owner
            lock.sharers = sharers  # The value is the same if this pod also took the lock earlier in this second.
            lock.is_open_to_sharers = bool(sharers)
            lock.abandoned_if_unbound = True
            lock.check_owner_at = self._clock() + self._timings.owner_check_s
        return node

    def held_longer_than(self, seconds: float) -> list[str]:
        """The nodes that have been locked for so long, and have served no pod meanwhile."""
        since = self._clock() - seconds
        return [name for name in self._locked_nodes if self._locks[name].progress_at <= since]

    def holder(self, node_name: str) -> str:
        owner = self._lock(node_name).owner
        return f"pod {owner}" if owner else "an unnamed pod"

    # A lock that several binds of this process share. No plugin releases it.

    def is_open_to_sharers(self, node_name: str) -> bool:
        return self._lock(node_name).is_open_to_sharers

    def is_being_written(self, node_name: str) -> bool:
        return self._lock(node_name).is_being_written

    def version(self, node_name: str) -> str:
        return self._lock(node_name).version

    @contextmanager
    def binding_as_sharer(self, node_name: str) -> Iterator[None]:
        """In place of the turn: the lock is neither taken over nor removed until the Binding's outcome is known."""
        with self._using(node_name) as lock:
            lock.sharers_binding += 1
            try:
                yield
            finally:
                lock.sharers_binding -= 1
                lock.changed.set()

    def made_progress(self, node_name: str) -> None:
        lock = self._lock(node_name)
        lock.progress_at = self._clock()
        lock.changed.set()

    def stop_sharing(self, node_name: str) -> bool:
        """Returns whether the node has a lock that this process shared, and now has to remove."""
        lock = self._lock(node_name)
        was_open, lock.is_open_to_sharers = lock.is_open_to_sharers, False
        return was_open

    async def remove_shared(self, node_name: str) -> None:
        """Raises ApiError. The sweep removes a lock that this has left."""
        lock = self._lock(node_name)
        value = lock.value
        for _ in range(_UNLOCK_TRIES):
            if lock.value != value or lock.is_open_to_sharers or not lock.sharers:
                return
            try:
                await self._remove(node_name, if_version=lock.version)
            except ApiError as error:
                if error.status != 409:
                    raise
                await self._reread(node_name)

    # Locks that were left behind.

    async def unbound_holders(self) -> list[tuple[str, Pod]]:
        """For a new leader, each with its node: the predecessor may have sent their Bindings. Raises ApiError."""
        holders = []
        for name in self._locked_nodes:
            self._locks[name].abandoned_if_unbound = True
            holders += [(name, owner) for owner in self._locks[name].pods]
        pods = await asyncio.gather(*(self._api.find(pod_path(*owner), Pod) for _, owner in holders))
        return [(name, pod) for (name, _), pod in zip(holders, pods, strict=True) if pod and not pod.spec.node_name]

    async def fence_unbound_owners(self) -> None:
        """Raises ApiError if it should be tried again."""
        for name, pod in await self.unbound_holders():
            try:
                await fence(self._api, pod)
            except ApiError as error:
                if not error.is_final:
                    raise
                log.warning("node %s stays locked until pod %s can be fenced: %s", name, pod.full_name, error)

    async def sweep(self) -> None:
        """Remove abandoned locks that no bind is there to take over. Runs until cancelled."""
        sweep_s = self._timings.sweep_s
        async with Errands(clock=self._clock) as errands:
            while True:
                await asyncio.sleep(sweep_s)
                errands.keep_only(self._locked_nodes)
                for name in self._locked_nodes:
                    lock = self._locks[name]
                    if not lock.queue.locked() and self._clock() - lock.since >= sweep_s:
                        work = partial(self._remove_if_abandoned, name)
                        lane = lock.owner.namespace if lock.owner else ""
                        errands.offer(name, work, lane=lane, what=f"sweep the lock of node {name}")

    async def _remove_if_abandoned(self, node_name: str) -> None:
        lock = self._locks.get(node_name)
        if lock is None or lock.queue.locked():
            return
        async with self.turn(node_name):
            version = lock.version
            if lock.value and not lock.sharers_binding and await self._abandonment.is_abandoned(node_name, lock):
                await self._remove(node_name, if_version=version)
                log.info("removed the abandoned lock of node %s", node_name)

    async def _remove(self, node_name: str, *, if_version: str) -> None:
        self._observe_answer(await self._api.annotate_node(node_name, self._no_lock(), if_version=if_version))

    def _no_lock(self) -> dict[str, str | None]:
        return dict.fromkeys([self.key, SHARED_LOCK] if self.key == keys.NODE_LOCK else [self.key])

    async def _reread(self, node_name: str) -> None:
        self._observe_answer(await self._api.get(node_path(node_name), Node))

    def _observe_answer(self, node: Node) -> None:
        """The watch may be ahead of an answer, and would not repeat what the answer then overwrote."""
        if is_newer(node.metadata.resource_version, than=self._lock(node.metadata.name).version):
            self.observe(node)

    @contextmanager
    def _using(self, node_name: str) -> Iterator[SeenLock]:
        lock = self._lock(node_name)
        lock.users += 1
        try:
            yield lock
        finally:
            lock.users -= 1
            self._drop_if_gone(node_name)

    def _drop_if_gone(self, node_name: str) -> None:
        lock = self._locks[node_name]
        if lock.is_node_gone and not lock.users:
            del self._locks[node_name]
            self._locked_nodes.discard(node_name)

    def _lock(self, node_name: str) -> SeenLock:
        if node_name not in self._locks:
            self._locks[node_name] = SeenLock()
        return self._locks[node_name]
