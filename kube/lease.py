"""Leadership, read from the Lease of the kube-scheduler in our own pod. We never write it."""

import asyncio
import time
from collections.abc import Callable, Iterable

from msgspec import field

from kube.api import Api, namespaced_path
from kube.waiting import wait_for_change
from kube.watch import Pace, Watcher
from protocol.objects import Object, Record

_TRUSTED_PART = 0.75  # Of a lease's duration. The rest allows for the watch's delay.
_PACE = Pace(watch_s=3, grace_s=2, longest_retry_s=3)  # A silent connection is replaced before a term of 9 s ends.


class _LeaseSpec(Record):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0


class _Lease(Object):
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


class Leadership:
    """Terms are numbered from 1. A term ends with a change of holder or a missed renewal, timed on our own clock."""

    def __init__(
        self,
        api: Api,
        *,
        namespace: str,
        name: str,
        identity: str,
        pace: Pace = _PACE,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        path = namespaced_path(namespace, "leases", group="/apis/coordination.k8s.io/v1")
        self.watcher = Watcher(api, path, _Lease, self, fields=f"metadata.name={name}", pace=pace, clock=clock)
        self._clock = clock
        self._identity = identity
        self._lease: _Lease | None = None
        self._terms = 0
        self._ends = 0.0
        self._changed = asyncio.Event()

    @property
    def term(self) -> int:
        """0 while we follow."""
        return self._terms if self._clock() < self._ends else 0

    @property
    def is_ours(self) -> bool:
        """When we last saw it, however long ago that was."""
        holder = (self._lease.spec.holder_identity or "") if self._lease else ""
        host = holder.rpartition("_")[0]  # kube-scheduler appends a UUID to its host's name.
        return self._identity in (holder, host)

    async def next_after(self, term: int) -> int:
        while self.term == term:
            time_left_s = self._ends - self._clock() if term else 60
            await wait_for_change(self._changed, at_most_s=time_left_s)
        return self.term

    def uids(self) -> Iterable[str]:
        return [self._lease.metadata.uid] if self._lease else []

    def put(self, lease: _Lease) -> None:
        before = self._lease
        self._lease = lease
        if before and before.metadata.resource_version == lease.metadata.resource_version:
            return  # Listed again, not renewed.
        if self.is_ours:
            has_same_holder = before is not None and before.spec.holder_identity == lease.spec.holder_identity
            if not self.term or not has_same_holder:
                self._terms += 1
            self._ends = self._clock() + _TRUSTED_PART * lease.spec.lease_duration_seconds
        else:
            self._ends = 0.0
        self._changed.set()

    def drop(self, uid: str) -> None:
        if self._lease and self._lease.metadata.uid == uid:
            self._lease = None
            self._ends = 0.0
            self._changed.set()
