"""Answering `Allocate`, and keeping the checkpoint and the pods' annotations in step with the answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from deviceplugin.kubelet.finder import Finder
from deviceplugin.kubelet.progress import UNASSIGNED, AllocationError, Call, Progress, progress_of, refusal
from deviceplugin.node.checkpoint import Answer, Checkpoint
from deviceplugin.node.reports.reporter import Reporter
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView, Snapshot, tenants_of
from protocol import keys
from protocol.accounting.holders import Holder
from protocol.codecs.assignment import encode_for_pod
from protocol.codecs.lock import Owner
from protocol.codecs.shared_lock import BY_KUBELET, IDENTIFIED_BY
from protocol.family import Names
from protocol.objects import Pod
from protocol.resources import device_count
from vendors.common.driver import DriverError, Handover, Tenant

log = logging.getLogger(__name__)

HandOver = Callable[[Tenant, Sequence[str]], Awaitable[Handover]]


class Allocator:
    def __init__(
        self,
        view: NodeView,
        checkpoint: Checkpoint,
        reporter: Reporter,
        families: Sequence[Names],
        *,
        timings: Timings = DEFAULT_TIMINGS,
    ) -> None:
        self._view = view
        self._checkpoint = checkpoint
        self._reporter = reporter
        self._families = families
        self._finder = Finder(view, checkpoint, timings=timings)
        self._one_at_a_time = asyncio.Lock()

    async def allocate(self, call: Call, hand_over: HandOver) -> list[Handover]:
        """Serve the admitted pod's next containers. Raises AllocationError."""
        async with self._one_at_a_time:
            try:
                progress = await self._finder.find(call)
                handovers = await self._hand_over(progress, call, hand_over)
            except AllocationError as error:
                if error.pod:
                    self._finder.refused.add(error.pod.metadata.uid)
                    await self._reporter.report(error.pod, {keys.BIND_PHASE: keys.BindPhase.FAILED})
                raise
            await self._record(progress, call, handovers)
            return handovers

    async def foresee(self, call: Call) -> list[Holder]:
        """The containers that `allocate` would serve from their assignment; none if there are none."""
        async with self._one_at_a_time:
            try:
                progress = await self._finder.find(call, is_real=False)
            except AllocationError:
                return []
            return progress.unserved[: len(call.tokens)]

    async def tidy(self) -> None:
        """Drops the entries of pods that are gone, and makes those that are missing. Raises ApiError."""
        known = set(self._checkpoint.uids())
        if not self._view.knows_its_pods or self._is_tidy(known):
            return
        snapshot = await self._view.snapshot()
        async with self._one_at_a_time:
            gone = known - {pod.metadata.uid for pod in snapshot.pods}  # Not those served since the snapshot.
            self._checkpoint.keep_only(lambda uid: uid not in gone)
            for pod in snapshot.pods:
                for names in self._families:
                    self._rebuild(pod, names, snapshot)

    def _is_tidy(self, known: set[str]) -> bool:
        """By our watch alone, which asks nobody."""
        live = self._view.live_pods
        if not known <= live.keys():
            return False
        for uid, pod in live.items():
            if uid in known or keys.ASSIGNED_NODE not in pod.metadata.annotations:
                continue
            if any(self._progress(pod, names).served for names in self._families):
                return False
        return True

    async def _hand_over(self, progress: Progress, call: Call, hand_over: HandOver) -> list[Handover]:
        """A container that was served before gets the same reply again."""
        pod = progress.pod
        tenants = tenants_of(pod, progress.holders)
        earlier = self._checkpoint.answers(pod.metadata.uid, call.driver.names.family)
        handovers = []
        for position, tokens in enumerate(call.tokens, start=progress.served):
            stored = earlier[position].reply if position < len(earlier) else None
            try:
                handovers.append(stored or await hand_over(tenants[position], tokens))
            except DriverError as error:
                raise refusal(pod, str(error)) from None
        return handovers

    async def _record(self, progress: Progress, call: Call, handovers: Sequence[Handover]) -> None:
        """In the checkpoint, and then on the pod."""
        pod = progress.pod
        uid = pod.metadata.uid
        family = call.driver.names.family
        if not uid:
            log.warning("served a pod that the API server does not know, by the kubelet's ids")
            return
        if progress.is_repeat and call.resource not in progress.owed:
            return

        served = progress.served + len(handovers)
        if progress.is_repeat:
            self._checkpoint.settle(uid, family, call.resource)
        else:
            owed = _other_resources(pod, progress.holders[served - 1], call)
            answers = [Answer(tokens, reply, owed) for tokens, reply in zip(call.tokens, handovers, strict=True)]
            recorded = len(self._checkpoint.served(uid, family))
            self._checkpoint.record(pod, family, progress.holders[recorded:served], answers)
        await self._report(progress, served, call.driver.names, handovers[-1])

    async def _report(self, progress: Progress, served: int, names: Names, last: Handover) -> None:
        pod = progress.pod
        now = self._progress(pod, names)
        if now.owed or now.problem == UNASSIGNED:
            return
        left = progress.holders[served:]
        annotations = {names.to_allocate: _encode(pod, left, names)}
        if names.allocated not in pod.metadata.annotations:  # So that the scheduler counts what it did not place.
            annotations[names.allocated] = _encode(pod, progress.holders, names)
            annotations[keys.ASSIGNED_NODE] = self._view.name
        if self._is_served_by_all_families(pod):
            annotations[keys.BIND_PHASE] = keys.BindPhase.SUCCESS
            if self._view.kubelet_lists_pods:
                annotations[IDENTIFIED_BY] = BY_KUBELET
        if left:
            await self._reporter.report(pod, annotations)
        else:
            await self._reporter.report(pod, annotations | last.pod_annotations)
            await self._reporter.note(last.node_annotations)
        log.info("served pod %s, container %s", pod.full_name, progress.holders[served - 1].container)

    def _is_served_by_all_families(self, pod: Pod) -> bool:
        by_family = (self._progress(pod, names) for names in self._families)
        return not any(progress.unserved or progress.owed for progress in by_family)

    def _rebuild(self, pod: Pod, names: Names, snapshot: Snapshot) -> None:
        progress = self._progress(pod, names)
        recorded = len(self._checkpoint.served(pod.metadata.uid, names.family))
        missing = progress.holders[recorded : progress.served]
        if not missing:
            return
        tokens_by_container = {
            container: tokens
            for (owner, container, resource), tokens in snapshot.tokens.items()
            if owner == Owner.of(pod) and names.is_served(resource)
        }
        answers = [Answer(tokens_by_container.get(holder.container, ())) for holder in missing]
        self._checkpoint.record(pod, names.family, missing, answers)

    def _progress(self, pod: Pod, names: Names) -> Progress:
        return progress_of(pod, names, self._checkpoint, self._view.name)


def _other_resources(pod: Pod, holder: Holder, call: Call) -> list[str]:
    """Those of the same driver for which the kubelet will ask about this container too."""
    others = [resource for resource in call.driver.sockets if resource != call.resource]
    for container, _ in pod.containers():
        if container.name == holder.container:
            return [resource for resource in others if device_count(container, resource)]
    return []


def _encode(pod: Pod, holders: Sequence[Holder], names: Names) -> str:
    return encode_for_pod(pod, {holder.container: holder.grants for holder in holders}, family=names.family)
