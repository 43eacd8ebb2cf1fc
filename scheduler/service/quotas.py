"""Following ResourceQuotas, and showing their use in their status, which Kubernetes leaves to us for our resources."""

import asyncio
import logging
import math
from collections.abc import Iterable

import msgspec

from kube.api import Api, ApiError, namespaced_path
from placement.state.quota import QuotaBook, quota_units, read_quota
from protocol.family import Families
from protocol.quantity import whole_quantity
from protocol.quota import ResourceQuota

log = logging.getLogger(__name__)

_STATUS_INTERVAL_S = 1.0


class QuotaTracker:
    def __init__(self, families: Families, book: QuotaBook) -> None:
        self._families = families
        self._book = book
        self._objects: dict[str, ResourceQuota] = {}
        self._uids: dict[tuple[str, str], str] = {}
        self._stale_namespaces: set[str] = set()

    def uids(self) -> Iterable[str]:
        return self._objects

    def put(self, resource_quota: ResourceQuota) -> None:
        quota, uid = read_quota(resource_quota, self._families), resource_quota.metadata.uid
        self._objects.pop(self._uids.pop((quota.namespace, quota.name), ""), None)
        if quota.limits:
            self._objects[uid], self._uids[quota.namespace, quota.name] = resource_quota, uid
            self.usage_changed(quota.namespace)
        self._book.set_quota(quota)

    def drop(self, uid: str) -> None:
        if gone := self._objects.get(uid):
            self.put(ResourceQuota(gone.metadata))

    def usage_changed(self, namespace: str) -> None:
        self._stale_namespaces.add(namespace)

    async def run(self, api: Api) -> None:
        self._stale_namespaces |= {namespace for namespace, _ in self._uids}
        while True:
            stale, self._stale_namespaces = self._stale_namespaces, set()
            for each in [each for each in self._objects.values() if each.metadata.namespace in stale] if stale else ():
                try:
                    await self._write_status(api, each)
                except ApiError as error:
                    log.warning("cannot show the use of quota %s: %s", each.metadata.name, error)
                    self.usage_changed(each.metadata.namespace)
            await asyncio.sleep(_STATUS_INTERVAL_S)

    async def _write_status(self, api: Api, resource_quota: ResourceQuota) -> None:
        quota, units = read_quota(resource_quota, self._families), quota_units(self._families)
        used = {f"limits.{name}": math.ceil(self._book.used(quota, name) / units[name]) for name in quota.limits}
        if any(whole_quantity(resource_quota.status.used.get(key, "")) != value for key, value in used.items()):
            path = f"{namespaced_path(quota.namespace, 'resourcequotas', quota.name)}/status"
            await api.patch(path, {"status": {"used": {key: str(value) for key, value in used.items()}}}, msgspec.Raw)
