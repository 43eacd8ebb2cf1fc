"""Hardware instances as the kubelet and the API server see them: made for a pod, shown on it, and gone after it."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import partial

from deviceplugin.node.instances.claims import Claim, Instances
from deviceplugin.node.instances.strangers import free_of_strangers
from deviceplugin.node.reports.reporter import Reporter
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView
from kube._backoff import Backoff
from kube._errands import Errands
from protocol.codecs.partitions import Partition, State, decode_partitions, encode_partitions
from protocol.family import Names
from protocol.objects import Pod
from vendors.common.driver import Occupancy, OccupiedError, Tenant


class LifeCycle:
    def __init__(
        self,
        instances: Instances,
        view: NodeView,
        reporter: Reporter,
        names: Names,
        *,
        to_clear: Callable[[], Collection[str]] = tuple,
        timings: Timings = DEFAULT_TIMINGS,
    ) -> None:
        """`to_clear` gives the devices on which others' idle instances are to be destroyed."""
        self.on_survey: Callable[[Sequence[Partition]], None] = lambda _: None
        self._instances = instances
        self._view = view
        self._reporter = reporter
        self._names = names
        self._to_clear = to_clear
        self._timings = timings
        self._ended: set[str] = set()
        # Short waits, since another pod may be waiting for the place.
        backoff = Backoff(first_s=timings.make_again_s, longest_s=timings.make_way_s / 2)
        self._errands = Errands(backoff, clock=timings.clock)

    async def provide(self, tenant: Tenant, tokens: Collection[str]) -> Tenant:
        """Raises DriverError."""
        pod = tenant.pod
        wanted = self._instances.plan(tenant)
        if not wanted and not self._instances.claims():
            return tenant
        await self._show(pod, [partition.in_state(State.PROCESSING) for partition in wanted])
        made = await self._make_when_free(pod, wanted, tokens)
        await self._survey()
        await self._show(pod, made)
        return tenant._replace(partitions=made)

    async def make(self, owner: Pod, wanted: Sequence[Partition]) -> list[Partition]:
        """For a DRA claim, which has no annotation to show them in. Raises DriverError."""
        made = await self._make_when_free(owner, wanted, ())
        await self._survey()
        return made

    async def release(self, uid: str) -> None:
        await asyncio.to_thread(self._instances.release, {uid})
        await self._survey()

    async def restore(self, tokens: Collection[str]) -> None:
        """Raises DriverError."""
        await asyncio.to_thread(self._instances.restore, tokens)

    async def tidy(self) -> None:
        """Call it every second."""
        occupancy = self._view.occupancy(self._names)
        named = [(tenant.pod, partition) for tenant in occupancy.tenants for partition in tenant.partitions]
        if named:
            await asyncio.to_thread(self._instances.adopt, named)
        await self._release_ended(occupancy.live_pods)
        await self._clear_foreign(occupancy)
        await self._survey()

    async def close(self) -> None:
        await self._errands.close()

    async def _make_when_free(self, pod: Pod, wanted: Sequence[Partition], tokens: Collection[str]) -> list[Partition]:
        """The scheduler may have seen a pod go before it saw our list, so a place that is taken may soon be free."""
        deadline_s = self._timings.clock() + self._timings.make_way_s
        while True:
            try:
                return await asyncio.to_thread(self._instances.provide, pod, wanted, tokens)
            except OccupiedError:
                if self._timings.clock() > deadline_s:
                    raise
            await self.tidy()
            await asyncio.sleep(self._timings.make_again_s)

    async def _release_ended(self, live_pods: Collection[str] | None) -> None:
        claims = {claim.uid: claim for claim in self._instances.claims()}
        self._ended &= claims.keys()
        self._errands.keep_only(claims)
        questions = []
        for uid, claim in claims.items():
            if live_pods is None or uid in live_pods or uid in self._ended:
                continue
            what = f"tell whether pod {claim.namespace}/{claim.name} still needs its slices"
            if question := self._errands.offer(uid, partial(self._ask_if_ended, claim), lane=uid, what=what):
                questions.append(question)
        if questions:
            await asyncio.wait(questions, timeout=self._timings.round_patience_s)  # A later round has the rest.
        if self._ended:
            await asyncio.to_thread(self._instances.release, frozenset(self._ended))

    async def _ask_if_ended(self, claim: Claim) -> None:
        """We ask, since our watch may not yet show a pod that has just been served. Raises ApiError."""
        if await self._view.has_ended(claim.namespace, claim.name, claim.uid):
            self._ended.add(claim.uid)

    async def _clear_foreign(self, occupancy: Occupancy) -> None:
        allowed = self._to_clear()
        if not allowed:
            return
        device_ids = free_of_strangers(allowed, occupancy, self._view.live_pods.values(), self._names)
        held = [partition for tenant in occupancy.tenants for partition in tenant.partitions]
        await asyncio.to_thread(self._instances.clear_foreign, device_ids, held)

    async def _survey(self) -> None:
        self.on_survey(await asyncio.to_thread(self._instances.survey))

    async def _show(self, pod: Pod, changed: Sequence[Partition]) -> None:
        """Our copy of the pod may not have what we wrote for its earlier containers, but the claims do."""
        if not changed:
            return
        own_claims = [claim for claim in self._instances.claims() if claim.uid == pod.metadata.uid]
        made = {claim.partition.place: claim.partition for claim in own_claims}
        news = {_position(partition): partition for partition in changed}
        assigned = decode_partitions(pod.metadata.annotations.get(self._names.partitions))
        shown = []
        for partition in assigned or changed:
            instance = made.get(partition.place) or self._instances.fixed(partition.device_id)
            known = partition.made_as(instance) if instance and instance.uuid else partition
            shown.append(news.get(_position(partition), known))
        await self._reporter.report(pod, {self._names.partitions: encode_partitions(shown)})


def _position(partition: Partition) -> tuple[int | None, int | None]:
    """In its pod."""
    return partition.container_index, partition.device_index
