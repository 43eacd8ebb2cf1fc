"""Showing the use of ResourceQuotas in their status, which Kubernetes leaves to us for our resources."""

import asyncio
import logging
import math

import msgspec

from kube.api import Api, ApiError, namespaced_path
from placement.ledger.quota_intake import QuotaIntake
from placement.state.quota import quota_units, read_quota
from protocol.quantity import whole_quantity
from protocol.quota import ResourceQuota

log = logging.getLogger(__name__)


class QuotaStatusWriter:
    def __init__(self, quotas: QuotaIntake, *, interval_s: float = 1.0) -> None:
        self._quotas = quotas
        self._interval_s = interval_s
        self._stale_namespaces: set[str] = set()
        quotas.subscribe(self.usage_changed)

    def usage_changed(self, namespace: str) -> None:
        self._stale_namespaces.add(namespace)

    async def run(self, api: Api) -> None:
        self._stale_namespaces |= {quota.metadata.namespace for quota in self._quotas.objects.values()}
        while True:
            for quota in self._take_stale():
                try:
                    await self._write_status(api, quota)
                except ApiError as error:
                    log.warning("cannot show the use of quota %s: %s", quota.metadata.name, error)
                    self.usage_changed(quota.metadata.namespace)
            await asyncio.sleep(self._interval_s)

    def _take_stale(self) -> list[ResourceQuota]:
        namespaces, self._stale_namespaces = self._stale_namespaces, set()
        if not namespaces:
            return []
        return [quota for quota in self._quotas.objects.values() if quota.metadata.namespace in namespaces]

    async def _write_status(self, api: Api, resource_quota: ResourceQuota) -> None:
        families, book = self._quotas.families, self._quotas.book
        quota, units = read_quota(resource_quota, families), quota_units(families)
        used = {f"limits.{name}": math.ceil(book.used(quota, name) / units[name]) for name in quota.limits}
        shown = {key: whole_quantity(resource_quota.status.used.get(key, "")) for key in used}
        if shown != used:
            path = f"{namespaced_path(quota.namespace, 'resourcequotas', quota.name)}/status"
            await api.patch(path, {"status": {"used": {key: str(value) for key, value in used.items()}}}, msgspec.Raw)
