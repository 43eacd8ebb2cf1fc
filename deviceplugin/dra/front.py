"""The parts of the node's DRA plugin, put together, for one driver."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from deviceplugin.dra import api as dra_api
from deviceplugin.dra.endpoint import DraEndpoint
from deviceplugin.dra.health import HealthService
from deviceplugin.dra.preparer import Preparer
from deviceplugin.dra.publisher import SlicePublisher
from deviceplugin.dra.service import ClaimService
from deviceplugin.dra.slices import Published
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.instances.lifecycle import LifeCycle
from deviceplugin.node.timings import Timings
from deviceplugin.node.view import NodeView
from kube._errands import Errands
from kube.api import Api
from protocol.devices import Device
from protocol.dra.objects import ClaimKey
from protocol.dra.shelf import claim_keys
from vendors.common.claims import ClaimDriver

log = logging.getLogger(__name__)

_TURNED_OFF = "it still has DRA claims, which nothing counts while DRA is off; delete their pods, or set dra.enabled"


class Remains:
    """With DRA off. It serves only while the checkpoint has claims, and keeps new pods off their cards."""

    def __init__(self, checkpoint: Checkpoint, view: NodeView, endpoint: DraEndpoint, service: ClaimService) -> None:
        self._checkpoint = checkpoint
        self._view = view
        self._endpoint = endpoint
        self._service = service
        self._unused_since_s: dict[str, float] = {}

    @property
    def problem(self) -> str:
        return ""

    def as_offered(self, devices: Sequence[Device]) -> Sequence[Device]:
        claimed = {card_id for loads in self._checkpoint.claimed_loads() for card_id in loads}
        if not claimed:
            return devices
        return [replace(each, fault=_TURNED_OFF) if each.id in claimed and each.healthy else each for each in devices]

    async def run(self, timings: Timings) -> None:
        while self._checkpoint.claims():
            await self._run_round(timings)
        await self.close(timings)

    async def close(self, timings: Timings) -> None:
        await self._endpoint.stop(finish_calls_s=timings.finish_calls_s)

    async def _run_round(self, timings: Timings) -> None:
        await self._endpoint.maintain()
        for uid in self._forgotten(timings):
            try:
                await self._service.unprepare(uid)
            except OSError as error:
                log.warning("cannot drop a claim that no pod has: %s", error)
        await asyncio.sleep(timings.poll_s)

    def _forgotten(self, timings: Timings) -> list[str]:
        """A kubelet that has lost its own state never asks us to unprepare them."""
        used, now_s = self._view.claim_users(), timings.clock()
        claims = self._checkpoint.claims().items() if self._view.knows_its_pods else ()
        unused = [uid for uid, claim in claims if (claim.namespace, claim.name) not in used]
        self._unused_since_s = {uid: self._unused_since_s.get(uid, now_s) for uid in unused}
        return [uid for uid, since_s in self._unused_since_s.items() if now_s - since_s >= timings.forgotten_claim_s]


class Front(Remains):
    """With DRA on."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        view: NodeView,
        endpoint: DraEndpoint,
        service: ClaimService,
        *,
        driver: ClaimDriver,
        preparer: Preparer,
        publisher: SlicePublisher,
        health: HealthService,
    ) -> None:
        super().__init__(checkpoint, view, endpoint, service)
        self._driver = driver
        self._preparer = preparer
        self._publisher = publisher
        self._health = health
        self._looked_up: set[ClaimKey] = set()
        publisher.on_published = self._published
        view.knows_its_claims = False

    @property
    def problem(self) -> str:
        return self._driver.why_not_serving() or self._publisher.problem

    def as_offered(self, devices: Sequence[Device]) -> Sequence[Device]:
        self._publisher.set_devices(devices, is_serving=not self._driver.why_not_serving())
        return devices

    async def run(self, timings: Timings) -> None:
        async with asyncio.TaskGroup() as tasks, Errands(clock=timings.clock) as errands:
            await self._endpoint.maintain()  # The kubelet wipes the slices of a driver that has not registered.
            tasks.create_task(self._publisher.run())
            while True:
                self._recover(errands)
                await self._run_round(timings)

    async def close(self, timings: Timings) -> None:
        self._health.end_streams()
        await super().close(timings)

    def _published(self, devices: Sequence[Device], published: Sequence[Published]) -> None:
        self._preparer.set_devices(devices, published)
        self._health.set_published(published)

    def _recover(self, errands: Errands) -> None:
        """Once, at the start. Until then nothing is cleared away for lack of an owner."""
        if self._view.knows_its_claims or not self._view.knows_its_pods:
            return
        known = {(claim.namespace, claim.name) for claim in self._checkpoint.claims().values()}
        started = (pod for pod in self._view.live_pods.values() if pod.has_begun)
        missing = {key for pod in started for key in claim_keys(pod)} - known - self._looked_up
        for key in missing:
            errands.offer(key, partial(self._look_up, key), lane=key[0], what=f"read claim {'/'.join(key)}")
        self._view.knows_its_claims = not missing

    async def _look_up(self, key: ClaimKey) -> None:
        await self._preparer.recover(key, unprepared=self._service.unprepared_unknown)
        self._looked_up.add(key)


def dra_front(
    api: Api,
    view: NodeView,
    checkpoint: Checkpoint,
    driver: ClaimDriver,
    life_cycle: LifeCycle | None,
    *,
    is_on: bool,
    registry: Path,
    state_dir: Path,
    timings: Timings,
) -> Remains:
    """Raises InputError."""

    async def release(uid: str) -> None:
        if life_cycle:
            await life_cycle.release(uid)

    if not is_on:
        service = ClaimService(checkpoint, view.name, release=release)
        endpoint = DraEndpoint(service.handlers(), [dra_api.PLUGIN_SERVICE], registry=registry, state_dir=state_dir)
        return Remains(checkpoint, view, endpoint, service)

    preparer, health = Preparer(api, view, checkpoint, driver, life_cycle, timings), HealthService(view.name)
    service = ClaimService(checkpoint, view.name, prepare=preparer.prepare, release=release)
    handlers, services = [*service.handlers(), *health.handlers()], [dra_api.PLUGIN_SERVICE, *dra_api.HEALTH_SERVICES]
    endpoint = DraEndpoint(handlers, services, registry=registry, state_dir=state_dir)
    publisher = SlicePublisher(api, view, driver, timings)
    return Front(
        checkpoint, view, endpoint, service, driver=driver, preparer=preparer, publisher=publisher, health=health
    )
