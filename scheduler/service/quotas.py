"""Showing the use of ResourceQuotas in their status, which Kubernetes leaves to us for our resources."""

import asyncio
import logging
import math
from functools import partial

import msgspec

from kube._backoff import Backoff, is_lasting
from kube._errands import Errands
from kube.api import Api, ApiError, namespaced_path
from placement.ledger.quota_intake import QuotaIntake
from placement.state.quota import quota_scales, read_quota
from protocol.quantity import whole_quantity
from protocol.quota import ResourceQuota

log = logging.getLogger(__name__)


class QuotaStatusWriter:
    """A write that is refused for good is not sent again until the quota or its use has changed."""

    def __init__(self, quotas: QuotaIntake, *, interval_s: float = 1.0) -> None:
        self._quotas = quotas
        self._interval_s = interval_s
        self._is_running = False
        self._stale_namespaces: set[str] = set()
        self._unwritten: set[str] = set()
        """By UID."""
        quotas.subscribe(self.usage_changed)

    def usage_changed(self, namespace: str) -> None:
        if self._is_running:  # A follower would collect the name of every namespace that there ever was.
            self._stale_namespaces.add(namespace)

    async def run(self, api: Api) -> None:
        self._unwritten = set(self._quotas.objects)
        self._is_running = True
        try:
            async with Errands(Backoff(first_s=self._interval_s)) as errands:
                while True:
                    self._offer_writes(api, errands)
                    await asyncio.sleep(self._interval_s)
        finally:
            self._is_running = False

    def _offer_writes(self, api: Api, errands: Errands) -> None:
        objects = self._quotas.objects
        if namespaces := self._stale_namespaces:
            self._unwritten.update(uid for uid, quota in objects.items() if quota.metadata.namespace in namespaces)
            namespaces.clear()
        self._unwritten = {uid for uid in self._unwritten if uid in objects}
        errands.keep_only(objects)
        for uid in self._unwritten:
            metadata = objects[uid].metadata
            what = f"show the use of quota {metadata.namespace}/{metadata.name}"
            errands.offer(uid, partial(self._show, api, uid), lane=metadata.namespace, what=what)

    async def _show(self, api: Api, uid: str) -> None:
        self._unwritten.discard(uid)
        try:
            if quota := self._quotas.objects.get(uid):
                await self._write_status(api, quota)
        except ApiError as error:
            if not is_lasting(error):
                self._unwritten.add(uid)
            raise

    async def _write_status(self, api: Api, resource_quota: ResourceQuota) -> None:
        families, book = self._quotas.families, self._quotas.book
        quota, scales = read_quota(resource_quota, families), quota_scales(families)
        used: dict[str, str] = {}
        for resource in quota.limits:
            key, scale, amount = f"limits.{resource}", scales[resource], book.used(quota, resource)
            hard = resource_quota.spec.hard.get(key)  # Kubernetes itself counts `requests.`.
            if hard is not None and whole_quantity(hard) is not None:
                used[key] = f"{amount}Mi" if scale.is_bytes(hard) else str(math.ceil(amount / scale.unit))
        shown = {key: whole_quantity(resource_quota.status.used.get(key, "")) for key in used}
        if shown != {key: whole_quantity(value) for key, value in used.items()}:
            path = f"{namespaced_path(quota.namespace, 'resourcequotas', quota.name)}/status"
            await api.patch(path, {"status": {"used": used}}, msgspec.Raw)
