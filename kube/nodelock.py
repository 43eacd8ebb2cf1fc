"""The node lock: from a pod's Binding until its plugin has served it, no other pod is bound to that node."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kube.api import Api, ApiError, node_path, pod_path
from kube.fence import fence
from kube.waiting import wait_for_change
from protocol import keys
from protocol.codecs.lock import Owner, decode_lock, encode_lock, owner_of
from protocol.objects import Node, Pod

log = logging.getLogger(__name__)

_OWNER_CHECK_INTERVAL_S = 1.0
_SWEEP_INTERVAL_S = 2.0
_SERVED_GRACE_S = 4.0  # A plugin unlocks just after it has served; if it has not by now, it never will.
_FOREIGN_BIND_GRACE_S = 15.0  # Time for another scheduler to follow its lock with a Binding.


async def release_lock(api: Api, node: Node, owner: Owner, key: str = keys.NODE_LOCK) -> None:
    """Remove the lock if it names `owner` or nobody. `node` may be out of date."""
    name = node.metadata.name
    fresh = False
    while True:
        value = node.metadata.annotations.get(key)
        if value is not None and (owner_of(value) == owner or "," not in value):
            try:
                await api.annotate_node(name, {key: None}, if_version=node.metadata.resource_version)
                return
            except ApiError as error:
                if error.status != 409:
                    raise
        elif fresh:
            return
        node, fresh = await api.get(node_path(name), Node), True


@dataclass
class _Lock:
    """One node's lock as last seen, and the binds that wait for it."""

    version: str = ""
    value: str | None = None
    owner: Owner | None = None
    since: float = 0.0
    unlocks_late: bool = False
    """Its plugin may remove whatever lock there is, some time after it has reported a pod as served."""
    abandoned_if_unbound: bool = False
    """We or our predecessor took it, so no bind that we do not know of is under way."""
    check_owner_at: float = 0.0
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class NodeLocks:
    """Binds for one node queue in order of arrival, and wake on the node watch.

    A lock's age is counted from when this process first saw it, so no two clocks are ever compared.
    A vendor's own lock holds only a time, so its owner is known only if this process took it.
    """

    def __init__(self, api: Api, *, timeout_s: float, key: str = keys.NODE_LOCK) -> None:
        self.key = key
        self._api = api
        self._timeout_s = timeout_s
        self._locks: dict[str, _Lock] = {}
        self._locked_nodes: set[str] = set()

    def observe(self, node: Node) -> None:
        lock = self._lock(node.metadata.name)
        lock.version = node.metadata.resource_version
        value = node.metadata.annotations.get(self.key)
        if value != lock.value:
            lock.value, lock.since, lock.check_owner_at = value, time.monotonic(), 0.0
            lock.abandoned_if_unbound, lock.owner = False, owner_of(value or "")
            self._locked_nodes.add(node.metadata.name)
            lock.changed.set()

    def set_unlocks_late(self, node_name: str, is_so: bool) -> None:
        self._lock(node_name).unlocks_late = is_so

    async def fence_unbound_owners(self) -> None:
        """For a new leader: a Binding that its predecessor may have sent is for a pod that has a lock."""
        for name, lock in list(self._locks.items()):
            if lock.value and (owner := lock.owner):
                lock.abandoned_if_unbound = True
                try:
                    if (pod := await self._api.find(pod_path(*owner), Pod)) and not pod.spec.node_name:
                        await fence(self._api, pod)
                except ApiError as error:
                    if not error.is_final:
                        raise
                    # Its lock keeps that node closed. One pod must not keep all the others waiting.
                    log.warning("node %s stays locked until pod %s can be fenced or is gone: %s", name, owner, error)

    async def sweep(self) -> None:
        """Remove abandoned locks that no bind is there to take over. Runs until cancelled."""
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL_S)
            for name in list(self._locked_nodes):
                lock = self._locks.get(name)
                if lock is None or lock.value is None:
                    self._locked_nodes.discard(name)
                elif not lock.queue.locked() and time.monotonic() - lock.since >= _SWEEP_INTERVAL_S:
                    async with lock.queue:
                        await self._remove_if_abandoned(name, lock)

    async def _remove_if_abandoned(self, node_name: str, lock: _Lock) -> None:
        version, holder = lock.version, lock.owner
        try:
            if await self._is_abandoned(node_name, lock, holder):
                self._observe_answer(await self._api.annotate_node(node_name, {self.key: None}, if_version=version))
                log.info("removed the abandoned lock of node %s", node_name)
        except ApiError as error:
            log.debug("cannot sweep the lock of node %s: %s", node_name, error)

    def forget(self, node_name: str) -> None:
        if (lock := self._locks.get(node_name)) and not lock.queue.locked():
            del self._locks[node_name]

    def pod_gave_up(self, node_name: str, full_name: str) -> None:
        """A pod will not start after all. If it has the lock, the next bind need not wait."""
        if (lock := self._locks.get(node_name)) and lock.value and str(lock.owner) == full_name:
            lock.check_owner_at = 0.0
            lock.changed.set()

    def holder(self, node_name: str) -> str:
        return f"pod {owner}" if (owner := self._lock(node_name).owner) else "an unnamed pod"

    @asynccontextmanager
    async def turn(self, node_name: str) -> AsyncIterator[None]:
        """Keep this from before `take` until the Binding's outcome is known."""
        async with self._lock(node_name).queue:
            yield

    async def wait_until_free(self, node_name: str, owner: Owner) -> str:
        """Return the node version at which the lock could be taken. Writes nothing to the node."""
        lock = self._lock(node_name)
        if not lock.version:
            await self._reread(node_name)
        while True:
            lock.changed.clear()
            value, version = lock.value, lock.version
            if value is None or (holder := decode_lock(value) or lock.owner) == owner:
                return version
            if await self._is_abandoned(node_name, lock, holder):
                log.info("taking over the lock of node %s from %s", node_name, holder or "an unnamed pod")
                return version
            await wait_for_change(lock.changed, at_most_s=_OWNER_CHECK_INTERVAL_S)

    async def take(self, node_name: str, owner: Owner, *, version: str) -> Node | None:
        """Return the locked node, or None if it has changed since `version`."""
        value = encode_lock(owner if self.key == keys.NODE_LOCK else None, datetime.now(UTC))
        try:
            node = await self._api.annotate_node(node_name, {self.key: value}, if_version=version)
        except ApiError as error:
            if error.status != 409:
                raise
            await self._reread(node_name)
            return None
        self._observe_answer(node)
        if (lock := self._lock(node_name)).value == value:
            lock.abandoned_if_unbound, lock.owner = True, owner
            lock.check_owner_at = time.monotonic() + _OWNER_CHECK_INTERVAL_S
        return node

    async def _is_abandoned(self, node_name: str, lock: _Lock, holder: Owner | None) -> bool:
        now = time.monotonic()
        if (age_s := now - lock.since) >= self._timeout_s:
            return True
        if holder is None or now < lock.check_owner_at:
            return False
        lock.check_owner_at = now + _OWNER_CHECK_INTERVAL_S
        pod = await self._api.find(pod_path(*holder), Pod)
        if pod and not pod.spec.node_name:
            if not lock.abandoned_if_unbound and age_s < _FOREIGN_BIND_GRACE_S:
                return False
            pod = await fence(self._api, pod)
        abandoned = pod is None or pod.spec.node_name != node_name or will_not_start(pod)
        phase = pod and pod.metadata.annotations.get(keys.BIND_PHASE)
        if pod and lock.unlocks_late and phase == keys.BindPhase.FAILED and not pod.finished:
            abandoned = age_s >= _SERVED_GRACE_S
        if not abandoned and pod and age_s >= _SERVED_GRACE_S:
            abandoned = pod.started or (phase == keys.BindPhase.SUCCESS and not lock.unlocks_late)
        if abandoned:
            lock.check_owner_at = 0.0  # Should taking it fail, look again at once.
        return abandoned

    async def _reread(self, node_name: str) -> None:
        self._observe_answer(await self._api.get(node_path(node_name), Node))

    def _observe_answer(self, node: Node) -> None:
        """The watch may be ahead of an answer, and would not repeat what the answer then overwrote."""
        known, answered = self._lock(node.metadata.name).version, node.metadata.resource_version
        if (len(answered), answered) > (len(known), known):
            self.observe(node)

    def _lock(self, node_name: str) -> _Lock:
        if (lock := self._locks.get(node_name)) is None:
            lock = self._locks[node_name] = _Lock()
        return lock


def will_not_start(pod: Pod) -> bool:
    failed = pod.metadata.annotations.get(keys.BIND_PHASE) == keys.BindPhase.FAILED
    return failed or pod.finished or pod.metadata.deletion_timestamp is not None
