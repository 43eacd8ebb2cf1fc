"""One node lock for all the pods that queue for a node, where its plugin knows each pod from the kubelet.

A node has to earn trust. Each pod that it serves so lets one more be on its way at a time, up to a few, and a pause or
a failure puts it back to one, which the lock names. So a node that hangs strands few pods, and a plugin that goes by
the lock's name is never misled.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kube._abandonment import will_not_start
from kube.api import ApiError
from kube.nodelock import NodeLocks
from placement.ledger.feed import Listener
from protocol import keys
from protocol.booking import Booking
from protocol.codecs.lock import Owner
from protocol.codecs.shared_lock import BY_KUBELET, IDENTIFIED_BY, MOST_SHARERS
from protocol.objects import Pod
from scheduler.settings import Timings

log = logging.getLogger(__name__)

MOST_ON_THEIR_WAY = 4
"""A kubelet admits one pod at a time, so a few keep it busy."""
_WORTH_A_WRITE = 8
"""So many waiting pods wait for no more."""


class _Waiter(NamedTuple):
    pod: Owner
    since: float


class _Arrivals:
    """Of the calls of /bind, for any node."""

    def __init__(self) -> None:
        self.last_at = self.last_but_one_at = -math.inf

    def note(self, now: float) -> None:
        self.last_but_one_at, self.last_at = self.last_at, now


class NodeQueue:
    """The pods of one node, from the call of /bind until its plugin has served them. They are known by UID."""

    def __init__(self, arrivals: _Arrivals, timings: Timings, clock: Callable[[], float]) -> None:
        self.waiting: dict[str, _Waiter] = {}
        self._arrivals = arrivals
        self._timings = timings
        self._clock = clock
        self._on_their_way: dict[str, Owner] = {}
        self._of_the_last_lock: dict[str, Owner] = {}
        """The node watch may show a lock released before the pod watch shows its pod served."""
        self._covered: list[Owner] = []
        self._served_in_a_row = 0
        self._served_at = self._left_at = self._written_at = -math.inf

    @property
    def has_room(self) -> bool:
        return len(self._on_their_way) < min(1 + self._trust(), MOST_ON_THEIR_WAY)

    @property
    def is_idle(self) -> bool:
        """Nothing is on its way, and no pod has followed the last one at once."""
        return not self._on_their_way and self._clock() - self._left_at >= self._timings.lock_lingers_s

    def expects_more(self, uid: str) -> bool:
        """In a burst a pod waits a moment for company, so that one write of the lock covers several."""
        now, timings = self._clock(), self._timings
        is_burst = now - self._arrivals.last_but_one_at < timings.burst_gap_s
        return is_burst and len(self.waiting) < _WORTH_A_WRITE and now - self.waiting[uid].since < timings.gather_s

    def covers(self, owner: Owner) -> bool:
        """Writing the lock also reads the node, and no bind may rest on an old reading."""
        is_fresh = self._clock() - self._written_at < self._timings.lock_covers_s
        return is_fresh and owner in self._covered and self._trust() > 0

    def to_cover(self, next_uid: str) -> list[Owner]:
        others = (waiter.pod for uid, waiter in self.waiting.items() if uid != next_uid)
        return [*self._on_their_way.values(), self.waiting[next_uid].pod, *others][:MOST_SHARERS]

    def begin_new_lock(self) -> None:
        self._of_the_last_lock = self._on_their_way or self._of_the_last_lock
        self._on_their_way = {}
        self._covered = []

    def lock_written(self, sharers: list[Owner]) -> None:
        self._covered = sharers
        self._written_at = self._clock()

    def let_go(self, uid: str) -> None:
        self._on_their_way[uid] = self.waiting.pop(uid).pod

    def call_back(self, uid: str) -> None:
        """It was not bound after all, which says nothing of the node."""
        if self._on_their_way.pop(uid, None):
            self._left_at = self._clock()

    def arrived(self, uid: str, *, is_known_from_kubelet: bool) -> bool:
        """The node is done with the pod, for better or worse. Returns whether that is news."""
        if not (self._on_their_way.pop(uid, None) or self._of_the_last_lock.pop(uid, None)):
            return False
        self._served_in_a_row = self._trust() + 1 if is_known_from_kubelet else 0
        self._served_at = self._left_at = self._clock()
        return True

    def _trust(self) -> int:
        return self._served_in_a_row if self._clock() - self._served_at < self._timings.node_trusted_s else 0


class SharedLocks(Listener):
    """Keeps a queue for each node that is being bound to, and removes a shared lock once its pods are served."""

    def __init__(self, locks: NodeLocks, timings: Timings, clock: Callable[[], float]) -> None:
        self._locks = locks
        self._timings = timings
        self._clock = clock
        self._queues: dict[str, NodeQueue] = {}
        self._has_queues = asyncio.Event()
        self._arrivals = _Arrivals()

    @contextmanager
    def queued(self, node_name: str, pod: Pod) -> Iterator[NodeQueue]:
        if node_name not in self._queues:
            self._queues[node_name] = NodeQueue(self._arrivals, self._timings, self._clock)
            self._has_queues.set()
        queue = self._queues[node_name]
        queue.waiting[pod.metadata.uid] = _Waiter(Owner.of(pod), self._clock())
        self._arrivals.note(self._clock())
        try:
            yield queue
        finally:
            queue.waiting.pop(pod.metadata.uid, None)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if pod.spec.node_name not in self._queues:
            return
        annotations = pod.metadata.annotations
        is_served = annotations.get(keys.BIND_PHASE) == keys.BindPhase.SUCCESS
        if is_served or pod.started or will_not_start(pod):
            is_known = is_served and annotations.get(IDENTIFIED_BY) == BY_KUBELET
            self._arrived(pod.spec.node_name, pod.metadata.uid, is_known_from_kubelet=is_known)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if booking:
            self._arrived(booking.node, uid, is_known_from_kubelet=False)

    def node_gone(self, name: str) -> None:
        self._queues.pop(name, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as unlocking:  # Side by side, so that no node waits for another.
            while True:
                await self._has_queues.wait()
                await asyncio.sleep(self._timings.lock_lingers_s / 2)
                for name, queue in list(self._queues.items()):
                    if not queue.is_idle or self._locks.is_being_written(name):
                        continue
                    if self._locks.stop_sharing(name):
                        unlocking.create_task(self._unlock(name))
                    if not queue.waiting:
                        del self._queues[name]
                if not self._queues:
                    self._has_queues.clear()

    def _arrived(self, node_name: str, uid: str, *, is_known_from_kubelet: bool) -> None:
        queue = self._queues.get(node_name)
        if queue and queue.arrived(uid, is_known_from_kubelet=is_known_from_kubelet):
            self._locks.made_progress(node_name)

    async def _unlock(self, node_name: str) -> None:
        try:
            await self._locks.remove_shared(node_name)
        except ApiError as error:
            log.warning("cannot unlock node %s, so the next bind will take the lock over: %s", node_name, error)
