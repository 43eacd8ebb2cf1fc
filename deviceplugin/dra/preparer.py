"""Makes a claim's devices ready: from its booking to the checkpoint, its hardware instances and a CDI spec."""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence

from deviceplugin import dra_pb2 as pb
from deviceplugin.dra.slices import Published
from deviceplugin.node.checkpoint import Checkpoint, ClaimResult, PreparedClaim
from deviceplugin.node.instances.lifecycle import LifeCycle
from deviceplugin.node.room import why_no_room
from deviceplugin.node.timings import Timings
from deviceplugin.node.view import NodeView
from kube.api import Api, claim_path
from protocol.accounting.loads import with_grants
from protocol.devices import Device, Grant
from protocol.dra.booking import read_granted
from protocol.dra.objects import ClaimKey, ResourceClaim
from protocol.errors import InputError
from vendors.common.claims import ClaimDriver, claim_tenant, spec_path, write_claim_spec
from vendors.common.driver import DriverError

log = logging.getLogger(__name__)


class Preparer:
    """Its methods raise ApiError, DriverError and InputError."""

    def __init__(
        self,
        api: Api,
        view: NodeView,
        checkpoint: Checkpoint,
        driver: ClaimDriver,
        life_cycle: LifeCycle | None,
        timings: Timings,
    ) -> None:
        self._api = api
        self._view = view
        self._checkpoint = checkpoint
        self._driver = driver
        self._life_cycle = life_cycle
        self._timings = timings
        self._devices: Mapping[str, Device] = {}
        self._cards_by_name: Mapping[str, str] = {}

    def set_devices(self, devices: Sequence[Device], published: Collection[Published]) -> None:
        self._devices = {device.id: device for device in devices}
        self._cards_by_name = {each.name: each.device.id for each in published}

    async def prepare(self, asked: pb.Claim) -> PreparedClaim:
        """Harmless to repeat, as a kubelet that has restarted does."""
        prepared = self._checkpoint.claims().get(asked.uid)
        if prepared:
            await self._deliver(asked.uid, prepared)
            return prepared

        if why := self._driver.why_not_serving():
            raise DriverError(why)
        claim = await self._api.get(claim_path((asked.namespace, asked.name)), ResourceClaim)
        if claim.metadata.uid != asked.uid:
            raise InputError(f"claim {claim.full_name} was replaced by another of the same name")
        prepared = self._as_booked(claim)
        await self._wait_for_room(asked.uid, prepared.grants)
        self._checkpoint.record_claim(asked.uid, prepared)
        await self._deliver(asked.uid, prepared)
        log.info("prepared claim %s", claim.full_name)
        return prepared

    async def recover(self, key: ClaimKey, *, unprepared: Collection[str] = ()) -> None:
        """Records a claim that a running pod has, if it is ours. The checkpoint may have been lost."""
        claim = await self._api.find(claim_path(key), ResourceClaim)
        if claim is None or claim.metadata.uid in unprepared:  # The kubelet would never ask about it again.
            return
        if claim.metadata.uid not in self._checkpoint.claims() and read_granted(claim):
            self._checkpoint.record_claim(claim.metadata.uid, self._as_booked(claim))
            log.warning("claim %s was missing from the checkpoint, and is taken from its booking", claim.full_name)

    def _as_booked(self, claim: ResourceClaim) -> PreparedClaim:
        allocated = claim.status.allocation.our_results() if claim.status.allocation else []
        if not allocated or any(result.pool != self._view.name for result in allocated):
            raise InputError(f"claim {claim.full_name} is not allocated on node {self._view.name}")
        booked = list(read_granted(claim))
        results = []
        for result in allocated:
            if claim.has_admin_access(result.request) and result.device in self._cards_by_name:
                card_id = self._cards_by_name[result.device]
                results.append(ClaimResult(result.request, result.device, card_id, share_id=result.share_id))
            elif booked and booked[0].request == result.request:
                granted = booked.pop(0)
                results.append(ClaimResult(result.request, result.device, granted.uuid, granted, result.share_id))
            else:
                raise InputError(
                    f"claim {claim.full_name} has no booking for request {result.request}, so it was allocated "
                    "without our webhook; create the pod again, and run `slicewise doctor`"
                )
        cdi_spec = spec_path(self._driver.cdi_folder, claim.metadata.uid)
        return PreparedClaim(*claim.key, self._driver.names.family, tuple(results), str(cdi_spec))

    async def _wait_for_room(self, uid: str, grants: Sequence[Grant]) -> None:
        """A claim or a pod that has gone may still count here, and the kubelet's next try would be a minute away."""
        loads, timings = with_grants({}, grants), self._timings
        deadline_s = timings.clock() + timings.make_way_s
        while True:
            claimed = self._checkpoint.claimed_loads(without=uid)
            obstacle = why_no_room(loads, [*self._view.running_loads(self._driver.names), *claimed], self._devices)
            if obstacle is None and self._view.has_listed_its_pods:
                return
            if timings.clock() >= deadline_s or (obstacle and not obstacle.may_pass):
                raise InputError(obstacle.cause if obstacle else "the node's pods cannot be listed")
            await asyncio.sleep(timings.make_again_s)

    async def _deliver(self, uid: str, prepared: PreparedClaim) -> None:
        tenant = claim_tenant(uid, prepared.namespace, prepared.name, prepared.grants)
        if tenant.partitions:
            if self._life_cycle is None:
                raise DriverError("it was booked a slice, and this node makes none; create the pod again")
            tenant = tenant._replace(partitions=await self._life_cycle.make(tenant.pod, tenant.partitions))
        given = [result.granted.grant if result.granted else result.card for result in prepared.results]
        try:
            edits, common = await asyncio.to_thread(self._driver.edits_for, tenant, given)
            write_claim_spec(self._driver.cdi_folder, uid, edits, common)
        except OSError as error:
            raise DriverError(f"cannot describe its devices: {error}; check --cdi-dir and the driver's files") from None
