"""The node locks that one bind takes."""

import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Self

from kube.api import Api, ApiError, node_path
from kube.nodelock import NodeLocks, release_lock
from protocol.codecs.lock import Owner
from protocol.objects import Node
from scheduler.binder.attempt import Attempt, BindError

log = logging.getLogger(__name__)


class HeldLocks:
    """Leaving the `async with` block lets the next bind have its turn. The locks stay on the node unless released."""

    def __init__(self, api: Api, node_name: str, owner: Owner, *, must_lead: Callable[[], None]) -> None:
        self._api = api
        self._node_name = node_name
        self._owner = owner
        self._must_lead = must_lead
        self._turns = AsyncExitStack()
        self._locked_node_by_key: dict[str, Node] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._turns.aclose()

    async def take(self, locks: NodeLocks, attempt: Attempt) -> Node:
        """Queue behind earlier binds, wait until the lock is free, and write it. Return the node as it is then.

        Raises ApiError and BindError.
        """
        attempt.awaited_lock = locks.key
        await self._turns.enter_async_context(locks.turn(self._node_name))
        while not attempt.is_abandoned:
            version = await locks.wait_until_free(self._node_name, self._owner)
            self._must_lead()
            attempt.is_writing = True
            if node := await self._write(locks, version):
                self._locked_node_by_key[locks.key] = node
                return node
            attempt.is_writing = bool(self._locked_node_by_key)  # With nothing to undo, it only waits again.
        raise BindError(f"gave up waiting for the lock of node {self._node_name}: node lock contention")

    async def release(self) -> None:
        """After a failed bind, since no plugin will."""
        for key, node in self._locked_node_by_key.items():
            await self._unlock(key, node)

    async def _write(self, locks: NodeLocks, version: str) -> Node | None:
        try:
            return await locks.take(self._node_name, self._owner, version=version)
        except ApiError as error:
            if error.may_have_taken_effect:
                await self._unlock(locks.key, None)
            raise

    async def _unlock(self, key: str, last_seen: Node | None) -> None:
        name = self._node_name
        try:
            node = last_seen or await self._api.get(node_path(name), Node)
            await release_lock(self._api, node, self._owner, key)
        except ApiError as error:
            log.warning("cannot unlock node %s, so the next bind will take the lock over: %s", name, error)
