"""Applying the sizes that the scheduler has granted, and confirming them once the use is within them."""

import logging
from collections.abc import Sequence

from msgspec import structs

from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.view import NodeView, tenants_of
from kube.api import Api, ApiError
from protocol import keys
from protocol.booking import Holder, holder_loads, read_holders
from protocol.codecs.resize import Status, Target, encode_holders, encode_status, read_status, resized
from protocol.devices import NOTHING, Device
from protocol.errors import InputError
from protocol.objects import Pod
from vendors.common.driver import Driver, DriverError, ShareUse

log = logging.getLogger(__name__)

_MIB = 2**20


class Resizes:
    def __init__(self, api: Api, view: NodeView, checkpoint: Checkpoint, driver: Driver) -> None:
        self._api = api
        self._view = view
        self._checkpoint = checkpoint
        self._driver = driver

    async def run_round(self, devices: Sequence[Device], shares: Sequence[ShareUse]) -> None:
        """After each measurement. A limit is set in one round, and confirmed by a later round's figures."""
        for pod in self._view.live_pods.values():
            if (status := read_status(pod)) and (target := status.pending):
                try:
                    await self._advance(pod, status, target, devices, shares)
                except (ApiError, InputError) as error:
                    log.warning("cannot resize pod %s yet: %s", pod.full_name, error)

    async def _advance(
        self, pod: Pod, status: Status, target: Target, devices: Sequence[Device], shares: Sequence[ShareUse]
    ) -> None:
        uid, family = pod.metadata.uid, self._driver.names.family
        served = self._checkpoint.served(uid, family)
        own = [each for each in shares if each.tenant.key == f"{uid}_{target.container}"]
        if not own or target.container not in [holder.container for holder in served]:
            return None
        wanted = resized(served, target)
        if wanted != served or any(each.limit_bytes != target.memory_mib * _MIB or not each.is_limited for each in own):
            try:
                self._check_room(pod, wanted, devices)
                self._driver.resize(
                    next(each for each in tenants_of(pod, wanted) if each.container == target.container)
                )
            except DriverError as error:
                return await self._answer(pod, Status(1, status.request, "refused", str(error)), served)
            return self._checkpoint.resize(uid, family, wanted)
        is_refusal = status.state == "refused"  # Of a later request, and that is what the user waits to read.
        if all(each.used_bytes <= target.memory_mib * _MIB for each in own):
            return await self._answer(
                pod, structs.replace(status, state="refused" if is_refusal else "done", pending=None), wanted
            )
        message = f"the limit is {target.memory_mib} MiB now, but more is in use; the room is freed once less is"
        if not is_refusal and status.message != message:
            await self._answer(pod, structs.replace(status, message=message), read_holders(pod, self._driver.names))
        return None

    def _check_room(self, pod: Pod, wanted: Sequence[Holder], devices: Sequence[Device]) -> None:
        """Raises InputError, so that it is tried again: our watch may not yet show a pod that has gone."""
        others = (p for uid, p in self._view.live_pods.items() if uid != pod.metadata.uid)
        family, own = self._driver.names.family, holder_loads(wanted)
        loads = [
            holder_loads(self._checkpoint.served(p.metadata.uid, family), without_init=p.initialized) for p in others
        ]
        for device in (each for each in devices if each.id in own):
            total = own[device.id]
            for other in loads:
                total = total.plus(other.get(device.id, NOTHING))
            if not device.can_hold(total):
                raise InputError(f"it would over-commit {device.id}")

    async def _answer(self, pod: Pod, status: Status, holders: Sequence[Holder]) -> None:
        names = self._driver.names
        annotations = {
            keys.RESIZE_STATUS: encode_status(status),
            names.allocated: encode_holders(pod, holders, family=names.family),
        }
        await self._api.annotate_pod(pod, annotations, if_version=pod.metadata.resource_version)
