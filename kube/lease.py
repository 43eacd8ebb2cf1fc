"""Leadership, read from the Lease of the kube-scheduler in our own pod. We never write it."""

import asyncio
import time
from collections.abc import Iterable

from msgspec import field

from kube.api import Api, namespaced_path
from kube.waiting import wait_for_change
from kube.watch import Watcher
from protocol.objects import Object, Record

_TRUSTED_PART = 0.75  # Of a lease's duration. The rest allows for the watch's delay.


class _LeaseSpec(Record):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0


class _Lease(Object):
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


class Leadership:
    """Terms are numbered from 1. A term ends with a change of holder or a missed renewal, timed on our own clock."""

    def __init__(self, api: Api, *, namespace: str, name: str, identity: str) -> None:
        path = namespaced_path(namespace, "leases", group="/apis/coordination.k8s.io/v1")
        self.watcher = Watcher(api, path, _Lease, self, fields=f"metadata.name={name}")
        self._identity = identity
        self._lease: _Lease | None = None
        self._terms = 0
        self._ends = 0.0
        self._changed = asyncio.Event()

    @property
    def term(self) -> int:
        """0 while we follow."""
        return self._terms if time.monotonic() < self._ends else 0

    async def next_after(self, term: int) -> int:
        while self.term == term:
            await wait_for_change(self._changed, at_most_s=self._ends - time.monotonic() if term else 60)
        return self.term

    def uids(self) -> Iterable[str]:
        return [self._lease.metadata.uid] if self._lease else []

    def put(self, lease: _Lease) -> None:
        before, self._lease = self._lease, lease
        if before and before.metadata.resource_version == lease.metadata.resource_version:
            return  # Listed again, not renewed.
        holder = lease.spec.holder_identity or ""
        if self._identity in (holder, holder.rpartition("_")[0]):  # kube-scheduler appends a UUID to its host's name.
            if not self.term or not before or before.spec.holder_identity != holder:
                self._terms += 1
            self._ends = time.monotonic() + _TRUSTED_PART * lease.spec.lease_duration_seconds
        else:
            self._ends = 0.0
        self._changed.set()

    def drop(self, uid: str) -> None:
        if self._lease and self._lease.metadata.uid == uid:
            self._lease, self._ends = None, 0.0
            self._changed.set()
