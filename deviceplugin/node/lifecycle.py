"""Hardware instances as the kubelet and the API server see them: made for a pod, shown on it, and gone after it."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from deviceplugin.node.instances import Instances
from deviceplugin.node.reporter import Reporter
from deviceplugin.node.strangers import free_of_strangers
from deviceplugin.node.view import NodeView
from kube.api import ApiError
from protocol.codecs.partitions import Partition, State, decode_partitions, encode_partitions
from protocol.family import Names
from protocol.objects import Pod
from vendors.common.driver import OccupiedError, Tenant

_MAKE_WAY_S = 10.0
_LOOK_AGAIN_S = 0.25


class LifeCycle:
    def __init__(
        self,
        instances: Instances,
        view: NodeView,
        reporter: Reporter,
        names: Names,
        *,
        to_clear: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """`to_clear` gives the devices on which others' idle instances are to be destroyed."""
        self.on_survey: Callable[[Sequence[Partition]], None] = lambda _: None
        self._instances = instances
        self._view = view
        self._reporter = reporter
        self._names = names
        self._to_clear = to_clear
        self._ended: set[str] = set()

    async def provide(self, tenant: Tenant, tokens: Collection[str]) -> Tenant:
        """Raises DriverError."""
        pod, wanted = tenant.pod, self._instances.plan(tenant)
        if not wanted and not self._instances.claims():
            return tenant
        await self._show(pod, [each.in_state(State.PROCESSING) for each in wanted])
        deadline = time.monotonic() + _MAKE_WAY_S
        while True:
            try:
                made = await asyncio.to_thread(self._instances.provide, pod, wanted, tokens)
                break
            except OccupiedError:  # The scheduler may have seen a pod go before it saw our list.
                if time.monotonic() > deadline:
                    raise
            await self.tidy()
            await asyncio.sleep(_LOOK_AGAIN_S)
        await self._survey()
        await self._show(pod, made)
        return tenant._replace(partitions=made)

    async def restore(self, tokens: Collection[str]) -> None:
        """Raises DriverError."""
        await asyncio.to_thread(self._instances.restore, tokens)

    async def tidy(self) -> None:
        """Call it every second."""
        occupancy = self._view.occupancy(self._names)
        if named := [(tenant.pod, each) for tenant in occupancy.tenants for each in tenant.partitions]:
            await asyncio.to_thread(self._instances.adopt, named)
        gone = self._ended = self._ended & {claim.uid for claim in self._instances.claims()}
        for claim in self._instances.claims() if occupancy.live_pods is not None else ():
            # Our watch may not yet show a pod that has just been served.
            if claim.uid not in (occupancy.live_pods or ()) and claim.uid not in gone:
                with suppress(ApiError):
                    if await self._view.has_ended(claim.namespace, claim.name, claim.uid):
                        gone.add(claim.uid)
        if gone:
            await asyncio.to_thread(self._instances.release, frozenset(gone))
        if device_ids := self._to_clear():
            device_ids = free_of_strangers(device_ids, occupancy, self._view.live_pods.values(), self._names)
            held = [partition for _, partition in named]
            await asyncio.to_thread(self._instances.clear_foreign, device_ids, held)
        await self._survey()

    async def _survey(self) -> None:
        self.on_survey(await asyncio.to_thread(self._instances.survey))

    async def _show(self, pod: Pod, changed: Sequence[Partition]) -> None:
        """Our copy of the pod may not have what we wrote for its earlier containers, but the claims do."""
        if not changed:
            return
        made = {c.partition.place: c.partition for c in self._instances.claims() if c.uid == pod.metadata.uid}
        news = {(each.container_index, each.device_index): each for each in changed}
        shown = []
        for each in decode_partitions(pod.metadata.annotations.get(self._names.partitions)) or changed:
            instance = made.get(each.place) or self._instances.fixed(each.device_id)
            known = each.made_as(instance) if instance and instance.uuid else each
            shown.append(news.get((each.container_index, each.device_index), known))
        await self._reporter.report(pod, {self._names.partitions: encode_partitions(shown)})
