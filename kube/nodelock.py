"""The node lock: from a pod's Binding until its plugin has served it, no other pod is bound to that node."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kube.api import Api, ApiError, node_path, pod_path
from kube.fence import fence
from kube.waiting import wait_for_change
from protocol import keys
from protocol._versions import is_newer
from protocol.codecs.lock import Owner, decode_lock, encode_lock, owner_of
from protocol.objects import Node, Pod

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LockTimings:
    owner_check_s: float = 1.0
    """How often a waiting bind looks at the pod that has the lock."""
    sweep_s: float = 2.0
    served_grace_s: float = 4.0
    """A plugin unlocks just after it has served; if it has not by now, it never will."""
    foreign_bind_grace_s: float = 15.0
    """Time for another scheduler to follow its lock with a Binding."""


async def release_lock(api: Api, node: Node, owner: Owner, key: str = keys.NODE_LOCK) -> None:
    """Remove the lock if it names `owner` or nobody. `node` may be out of date."""
    name = node.metadata.name
    is_fresh = False
    while True:
        value = node.metadata.annotations.get(key)
        is_ours = value is not None and (owner_of(value) == owner or "," not in value)
        if is_ours:
            try:
                await api.annotate_node(name, {key: None}, if_version=node.metadata.resource_version)
                return
            except ApiError as error:
                if error.status != 409:
                    raise
        elif is_fresh:
            return
        node = await api.get(node_path(name), Node)
        is_fresh = True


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
        self._timeout_s = timeout_s
        self._timings = timings or LockTimings()
        self._clock = clock
        self._locks: dict[str, _Lock] = {}
        self._locked_nodes: set[str] = set()

    # What the watches report.

    def observe(self, node: Node) -> None:
        lock = self._lock(node.metadata.name)
        lock.version = node.metadata.resource_version
        value = node.metadata.annotations.get(self.key)
        if value == lock.value:
            return
        lock.value = value
        lock.owner = owner_of(value or "")
        lock.since = self._clock()
        lock.check_owner_at = 0.0
        lock.abandoned_if_unbound = False
        self._locked_nodes.add(node.metadata.name)
        lock.changed.set()

    def set_unlocks_late(self, node_name: str, is_so: bool) -> None:
        self._lock(node_name).unlocks_late = is_so

    def forget(self, node_name: str) -> None:
        lock = self._locks.get(node_name)
        if lock and not lock.queue.locked():
            del self._locks[node_name]

    def pod_gave_up(self, node_name: str, full_name: str) -> None:
        """A pod will not start after all. If it has the lock, the next bind need not wait."""
        lock = self._locks.get(node_name)
        if lock and lock.value and str(lock.owner) == full_name:
            lock.check_owner_at = 0.0
            lock.changed.set()

    # A bind's steps, in order.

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
            version = lock.version
            if lock.value is None:
                return version
            holder = decode_lock(lock.value) or lock.owner
            if holder == owner:
                return version
            if await self._is_abandoned(node_name, lock, holder):
                log.info("taking over the lock of node %s from %s", node_name, holder or "an unnamed pod")
                return version
            await wait_for_change(lock.changed, at_most_s=self._timings.owner_check_s)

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
        lock = self._lock(node_name)
        if lock.value == value:
            lock.owner = owner
            lock.abandoned_if_unbound = True
            lock.check_owner_at = self._clock() + self._timings.owner_check_s
        return node

    def held_longer_than(self, seconds: float) -> list[str]:
        """The nodes whose lock one pod has had for so long."""
        since = self._clock() - seconds
        locks = ((name, self._locks.get(name)) for name in self._locked_nodes)
        return [name for name, lock in locks if lock and lock.value and lock.since <= since]

    def holder(self, node_name: str) -> str:
        owner = self._lock(node_name).owner
        return f"pod {owner}" if owner else "an unnamed pod"

    # Locks that were left behind.

    async def fence_unbound_owners(self) -> None:
        """For a new leader: its predecessor may have sent a Binding for each pod that has a lock."""
        for name, lock in list(self._locks.items()):
            owner = lock.owner
            if not lock.value or not owner:
                continue
            lock.abandoned_if_unbound = True
            try:
                pod = await self._api.find(pod_path(*owner), Pod)
                if pod and not pod.spec.node_name:
                    await fence(self._api, pod)
            except ApiError as error:
                if not error.is_final:
                    raise
                # Its lock keeps that node closed. One pod must not keep all the others waiting.
                log.warning("node %s stays locked until pod %s can be fenced or is gone: %s", name, owner, error)

    async def sweep(self) -> None:
        """Remove abandoned locks that no bind is there to take over. Runs until cancelled."""
        sweep_s = self._timings.sweep_s
        while True:
            await asyncio.sleep(sweep_s)
            for name in list(self._locked_nodes):
                lock = self._locks.get(name)
                if lock is None or lock.value is None:
                    self._locked_nodes.discard(name)
                elif not lock.queue.locked() and self._clock() - lock.since >= sweep_s:
                    async with lock.queue:
                        await self._remove_if_abandoned(name, lock)

    async def _remove_if_abandoned(self, node_name: str, lock: _Lock) -> None:
        version = lock.version
        try:
            if await self._is_abandoned(node_name, lock, lock.owner):
                self._observe_answer(await self._api.annotate_node(node_name, {self.key: None}, if_version=version))
                log.info("removed the abandoned lock of node %s", node_name)
        except ApiError as error:
            log.debug("cannot sweep the lock of node %s: %s", node_name, error)

    async def _is_abandoned(self, node_name: str, lock: _Lock, holder: Owner | None) -> bool:
        now = self._clock()
        age_s = now - lock.since
        if age_s >= self._timeout_s:
            return True
        if holder is None or now < lock.check_owner_at:
            return False
        lock.check_owner_at = now + self._timings.owner_check_s

        pod = await self._api.find(pod_path(*holder), Pod)
        if pod and not pod.spec.node_name:
            may_be_a_foreign_bind = not lock.abandoned_if_unbound and age_s < self._timings.foreign_bind_grace_s
            if may_be_a_foreign_bind:
                return False
            pod = await fence(self._api, pod)
        if pod and self._still_needs_lock(pod, node_name, lock, age_s):
            return False
        lock.check_owner_at = 0.0  # Should taking it fail, look again at once.
        return True

    def _still_needs_lock(self, pod: Pod, node_name: str, lock: _Lock, age_s: float) -> bool:
        plugin_may_yet_unlock = age_s < self._timings.served_grace_s
        phase = pod.metadata.annotations.get(keys.BIND_PHASE)
        if lock.unlocks_late and phase == keys.BindPhase.FAILED and not pod.finished:
            return plugin_may_yet_unlock
        if pod.spec.node_name != node_name or will_not_start(pod):
            return False
        is_served = pod.started or (phase == keys.BindPhase.SUCCESS and not lock.unlocks_late)
        return plugin_may_yet_unlock or not is_served

    async def _reread(self, node_name: str) -> None:
        self._observe_answer(await self._api.get(node_path(node_name), Node))

    def _observe_answer(self, node: Node) -> None:
        """The watch may be ahead of an answer, and would not repeat what the answer then overwrote."""
        if is_newer(node.metadata.resource_version, than=self._lock(node.metadata.name).version):
            self.observe(node)

    def _lock(self, node_name: str) -> _Lock:
        if node_name not in self._locks:
            self._locks[node_name] = _Lock()
        return self._locks[node_name]


def will_not_start(pod: Pod) -> bool:
    failed = pod.metadata.annotations.get(keys.BIND_PHASE) == keys.BindPhase.FAILED
    return failed or pod.finished or pod.metadata.deletion_timestamp is not None
