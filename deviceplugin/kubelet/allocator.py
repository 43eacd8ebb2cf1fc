"""Answering `Allocate`, and keeping the checkpoint and the pods' annotations in step with the answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from deviceplugin.kubelet.finder import Finder
from deviceplugin.kubelet.progress import UNASSIGNED, AllocationError, Call, Progress, progress_of, refusal
from deviceplugin.node.checkpoint import Answer, Checkpoint
from deviceplugin.node.reporter import Reporter
from deviceplugin.node.view import NodeView, Snapshot, tenants_of
from protocol import keys
from protocol.booking import Holder
from protocol.codecs.assignment import encode_for_pod
from protocol.codecs.lock import Owner
from protocol.family import Names
from protocol.objects import Pod
from protocol.resources import device_count
from vendors.common.driver import DriverError, Handover, Tenant

log = logging.getLogger(__name__)

HandOver = Callable[[Tenant, Sequence[str]], Awaitable[Handover]]


class Allocator:
    def __init__(self, view: NodeView, checkpoint: Checkpoint, reporter: Reporter, families: Sequence[Names]) -> None:
        self._view = view
        self._checkpoint = checkpoint
        self._reporter = reporter
        self._families = families
        self._finder = Finder(view, checkpoint)
        self._one_at_a_time = asyncio.Lock()

    async def allocate(self, call: Call, hand_over: HandOver) -> list[Handover]:
        """Serve the admitted pod's next containers. Raises AllocationError."""
        family = call.driver.names.family
        async with self._one_at_a_time:
            try:
                progress = await self._finder.find(call)
                handovers = await self._hand_over(progress, call, hand_over)
            except AllocationError as error:
                if error.pod:
                    self._finder.refused.add(error.pod.metadata.uid)
                    await self._reporter.report(error.pod, {keys.BIND_PHASE: keys.BindPhase.FAILED})
                raise
            pod, served = progress.pod, progress.served + len(handovers)
            if not (uid := pod.metadata.uid):
                log.warning("served a pod that the API server does not know, by the kubelet's ids")
            elif not progress.is_repeat:
                container = next(
                    (c for c, _ in pod.containers() if c.name == progress.holders[served - 1].container), None
                )
                owed = [
                    r for r in call.driver.sockets if container and r != call.resource and device_count(container, r)
                ]
                answers = [Answer(tokens, reply, owed) for tokens, reply in zip(call.tokens, handovers, strict=True)]
                recorded = len(self._checkpoint.served(uid, family))
                self._checkpoint.record(pod, family, progress.holders[recorded:served], answers)
                await self._report(progress, served, call.driver.names, handovers[-1])
            elif call.resource in progress.owed:
                self._checkpoint.settle(uid, family, call.resource)
                await self._report(progress, served, call.driver.names, handovers[-1])
            return handovers

    async def foresee(self, call: Call) -> list[Holder]:
        """The containers that `allocate` would serve from their assignment; none if there are none."""
        async with self._one_at_a_time:
            try:
                return (await self._finder.find(call, is_real=False)).unserved[: len(call.tokens)]
            except AllocationError:
                return []

    async def tidy(self) -> None:
        """Drops the entries of pods that are gone, and makes those that are missing. Raises ApiError."""
        live, known = self._view.live_pods, set(self._checkpoint.uids())
        unknown = (p for uid, p in live.items() if uid not in known and keys.ASSIGNED_NODE in p.metadata.annotations)
        is_missing = any(self._progress(pod, names).served for pod in unknown for names in self._families)
        if not self._view.knows_its_pods or not (is_missing or any(uid not in live for uid in known)):
            return
        snapshot = await self._view.snapshot()
        async with self._one_at_a_time:
            gone = known - {pod.metadata.uid for pod in snapshot.pods}  # Not those served since the snapshot.
            self._checkpoint.keep_only(lambda uid: uid not in gone)
            for pod in snapshot.pods:
                for names in self._families:
                    self._rebuild(pod, names, snapshot)

    async def _hand_over(self, progress: Progress, call: Call, hand_over: HandOver) -> list[Handover]:
        pod = progress.pod
        tenants = tenants_of(pod, progress.holders)[progress.served :]
        earlier = self._checkpoint.answers(pod.metadata.uid, call.driver.names.family)[progress.served :]
        stored = dict(enumerate(each.reply for each in earlier))
        try:
            return [stored.get(n) or await hand_over(tenants[n], tokens) for n, tokens in enumerate(call.tokens)]
        except DriverError as error:
            raise refusal(pod, str(error)) from None

    async def _report(self, progress: Progress, served: int, names: Names, last: Handover) -> None:
        pod, holders = progress.pod, progress.holders
        now = self._progress(pod, names)
        if now.owed or now.problem == UNASSIGNED:
            return
        left = {holder.container: holder.grants for holder in holders[served:]}
        annotations = {names.to_allocate: encode_for_pod(pod, left, family=names.family)}
        if names.allocated not in pod.metadata.annotations:  # So that the scheduler counts what it did not place.
            given = encode_for_pod(pod, {holder.container: holder.grants for holder in holders}, family=names.family)
            annotations |= {names.allocated: given, keys.ASSIGNED_NODE: self._view.name}
        if not any((each := self._progress(pod, family)).unserved or each.owed for family in self._families):
            annotations[keys.BIND_PHASE] = keys.BindPhase.SUCCESS
        await self._reporter.report(pod, annotations if left else annotations | last.pod_annotations)
        if not left:
            await self._reporter.note(last.node_annotations)
        log.info("served pod %s, container %s", pod.full_name, holders[served - 1].container)

    def _rebuild(self, pod: Pod, names: Names, snapshot: Snapshot) -> None:
        progress = self._progress(pod, names)
        if holders := progress.holders[len(self._checkpoint.served(pod.metadata.uid, names.family)) : progress.served]:
            own = {
                key[1]: ids
                for key, ids in snapshot.tokens.items()
                if key[0] == Owner.of(pod) and names.is_served(key[2])
            }
            self._checkpoint.record(pod, names.family, holders, [Answer(own.get(e.container, ())) for e in holders])

    def _progress(self, pod: Pod, names: Names) -> Progress:
        return progress_of(pod, names, self._checkpoint, self._view.name)
