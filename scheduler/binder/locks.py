"""The node locks that one bind takes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from typing import Self

from kube.api import Api, ApiError, node_path
from kube.nodelock import NodeLocks, release_lock
from protocol.codecs.lock import Owner
from protocol.objects import Node, Pod
from scheduler.binder.attempt import Attempt, BindError
from scheduler.binder.sharing import NodeQueue

log = logging.getLogger(__name__)

_GATHER_STEP_S = 0.03


class HeldLocks:
    """Leaving the `async with` block lets the next bind have its turn. The locks stay on the node unless released."""

    def __init__(
        self, api: Api, node_name: str, pod: Pod, *, must_lead: Callable[[], None], on_node: Callable[[Node], None]
    ) -> None:
        """`on_node` is given the node as it is whenever a lock has been written."""
        self._api = api
        self._node_name = node_name
        self._uid = pod.metadata.uid
        self._owner = Owner.of(pod)
        self._must_lead = must_lead
        self._on_node = on_node
        self._turns = AsyncExitStack()
        self._as_sharer = ExitStack()
        self._locked_node_by_key: dict[str, Node] = {}
        self._passed_queue: NodeQueue | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        if failure and self._passed_queue:
            self._passed_queue.call_back(self._uid)
        self._as_sharer.close()
        await self._turns.aclose()

    async def take(self, locks: NodeLocks, attempt: Attempt) -> None:
        """Queue behind earlier binds, wait until the lock is free, and write it. Raises ApiError and BindError."""
        attempt.awaited_lock = locks.key
        await self._turns.enter_async_context(locks.turn(self._node_name))
        while not attempt.is_abandoned:
            version = await locks.wait_until_free(self._node_name, self._owner)
            if await self._write(locks, version, [], attempt):
                return
        raise self._gave_up()

    async def take_or_share(self, locks: NodeLocks, queue: NodeQueue, attempt: Attempt) -> None:
        """Like `take`, for a bind that needs no other lock. One that shares lets the next bind go on at once."""
        attempt.awaited_lock = locks.key
        await self._turns.enter_async_context(locks.turn(self._node_name))
        while not await self._try_to_pass(locks, queue, attempt):
            if attempt.is_abandoned:
                raise self._gave_up()
        queue.let_go(self._uid)
        self._passed_queue = queue
        if not self._locked_node_by_key:
            self._as_sharer.enter_context(locks.binding_as_sharer(self._node_name))
            await self._turns.aclose()

    async def release(self) -> None:
        """After a failed bind, since no plugin will. A shared lock stays for the others."""
        for key, node in self._locked_node_by_key.items():
            await self._unlock(key, node)

    async def _try_to_pass(self, locks: NodeLocks, queue: NodeQueue, attempt: Attempt) -> bool:
        name = self._node_name
        may_join = locks.is_open_to_sharers(name) and queue.has_room
        if may_join and queue.covers(self._owner):
            return True
        version = locks.version(name) if may_join else await locks.version_if_free(name, self._owner)
        if version is None:
            await locks.wait_for_news(name)
            return False
        if queue.expects_more(self._uid):
            await asyncio.sleep(_GATHER_STEP_S)
            return False

        if not may_join:
            queue.begin_new_lock()
        sharers = queue.to_cover(self._uid) if may_join or len(queue.waiting) > 1 else []
        is_written = await self._write(locks, version, sharers, attempt)
        if is_written:
            queue.lock_written(sharers)
        return is_written

    async def _write(self, locks: NodeLocks, version: str, sharers: list[Owner], attempt: Attempt) -> bool:
        """False if the node has changed since `version`."""
        self._must_lead()
        attempt.is_writing = True
        try:
            node = await locks.take(self._node_name, self._owner, version=version, sharers=sharers)
        except ApiError as error:
            if error.may_have_taken_effect and not sharers:
                await self._unlock(locks.key, None)
            raise
        if node is None:
            attempt.is_writing = bool(self._locked_node_by_key)  # With nothing to undo, it only waits again.
            return False
        if not sharers:
            self._locked_node_by_key[locks.key] = node
        self._on_node(node)
        return True

    async def _unlock(self, key: str, last_seen: Node | None) -> None:
        name = self._node_name
        try:
            node = last_seen or await self._api.get(node_path(name), Node)
            await release_lock(self._api, node, self._owner, key)
        except ApiError as error:
            log.warning("cannot unlock node %s, so the next bind will take the lock over: %s", name, error)

    def _gave_up(self) -> BindError:
        return BindError(f"gave up waiting for the lock of node {self._node_name}: node lock contention")
