"""Applying the sizes that the scheduler has granted, and confirming them once the use is within them."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from msgspec import structs

from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView, tenants_of
from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api
from protocol import keys
from protocol.accounting.holders import Holder, holder_loads, read_holders
from protocol.codecs.resize import Status, Target, encode_holders, encode_status, read_status, resized
from protocol.devices import NOTHING, Device
from protocol.errors import InputError
from protocol.objects import Pod
from vendors.common.driver import Driver, DriverError, ShareUse
from vendors.common.units import MIB

log = logging.getLogger(__name__)


class Resizes:
    def __init__(
        self, api: Api, view: NodeView, checkpoint: Checkpoint, driver: Driver, *, timings: Timings = DEFAULT_TIMINGS
    ) -> None:
        self._api = api
        self._view = view
        self._checkpoint = checkpoint
        self._driver = driver
        self._timings = timings
        self._errands = Errands(Backoff(first_s=timings.report_retry_s), clock=timings.clock)

    async def run_round(self, devices: Sequence[Device], shares: Sequence[ShareUse]) -> None:
        """After each measurement. A limit is set in one round, and confirmed by a later round's figures."""
        pods = self._view.live_pods.values()
        self._errands.keep_only({_version_of(pod) for pod in pods})
        for pod in pods:
            status = read_status(pod)
            if status is None or status.pending is None:
                continue
            try:
                await self._advance(pod, status, status.pending, devices, shares)
            except InputError as error:
                log.warning("cannot resize pod %s yet: %s", pod.full_name, error)

    async def close(self) -> None:
        await self._errands.close()

    async def _advance(
        self, pod: Pod, status: Status, target: Target, devices: Sequence[Device], shares: Sequence[ShareUse]
    ) -> None:
        uid = pod.metadata.uid
        served = self._checkpoint.served(uid, self._driver.names.family)
        uses = [use for use in shares if use.tenant.key == f"{uid}_{target.container}"]
        if not uses or not any(holder.container == target.container for holder in served):
            return

        wanted = resized(served, target)
        target_bytes = target.memory_mib * MIB
        has_new_limit = wanted == served and all(use.is_limited and use.limit_bytes == target_bytes for use in uses)
        if not has_new_limit:
            try:
                self._set_limit(pod, target, wanted, devices)
            except DriverError as error:
                await self._answer(pod, Status(1, status.request, "refused", str(error)), served)
        elif all(use.used_bytes <= target_bytes for use in uses):
            await self._confirm(pod, status, wanted)
        else:
            await self._say_that_more_is_used(pod, status, target)

    def _set_limit(self, pod: Pod, target: Target, wanted: Sequence[Holder], devices: Sequence[Device]) -> None:
        """Raises DriverError or InputError."""
        self._check_room(pod, wanted, devices)
        tenant = next(tenant for tenant in tenants_of(pod, wanted) if tenant.container == target.container)
        self._driver.resize(tenant)
        self._checkpoint.resize(pod.metadata.uid, self._driver.names.family, wanted)

    async def _confirm(self, pod: Pod, status: Status, wanted: Sequence[Holder]) -> None:
        confirmed = structs.replace(status, pending=None)
        if not _refuses_later_request(status):
            confirmed = structs.replace(confirmed, state="done")
        await self._answer(pod, confirmed, wanted)

    async def _say_that_more_is_used(self, pod: Pod, status: Status, target: Target) -> None:
        message = f"the limit is {target.memory_mib} MiB now, but more is in use; the room is freed once less is"
        if status.message != message and not _refuses_later_request(status):
            await self._answer(pod, structs.replace(status, message=message), read_holders(pod, self._driver.names))

    def _check_room(self, pod: Pod, wanted: Sequence[Holder], devices: Sequence[Device]) -> None:
        """Raises InputError, so that it is tried again: our watch may not yet show a pod that has gone."""
        family = self._driver.names.family
        own_loads = holder_loads(wanted)
        other_loads = [
            holder_loads(self._checkpoint.served(uid, family), without_init=other.initialized)
            for uid, other in self._view.live_pods.items()
            if uid != pod.metadata.uid
        ]
        for device in devices:
            if device.id not in own_loads:
                continue
            total = own_loads[device.id]
            for loads in other_loads:
                total = total.plus(loads.get(device.id, NOTHING))
            if not device.can_hold(total):
                raise InputError(f"it would over-commit {device.id}")

    async def _answer(self, pod: Pod, status: Status, holders: Sequence[Holder]) -> None:
        names = self._driver.names
        annotations = {
            keys.RESIZE_STATUS: encode_status(status),
            names.allocated: encode_holders(pod, holders, family=names.family),
        }
        write = partial(self._api.annotate_pod, pod, annotations, if_version=pod.metadata.resource_version)
        what = f"answer the resize of pod {pod.full_name}"
        if task := self._errands.offer(_version_of(pod), write, lane=pod.metadata.namespace, what=what):
            await asyncio.wait([task], timeout=self._timings.round_patience_s)


def _version_of(pod: Pod) -> tuple[str, str]:
    return pod.metadata.uid, pod.metadata.resource_version


def _refuses_later_request(status: Status) -> bool:
    """That is what the user waits to read, so it is left standing."""
    return status.state == "refused"
