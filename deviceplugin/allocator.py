"""Answering `Allocate`, whose request names neither a pod nor a container."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from deviceplugin.checkpoint import Checkpoint
from deviceplugin.reporter import Reporter
from deviceplugin.view import NodeView, Snapshot, tenants_of
from kube.api import ApiError
from protocol import keys
from protocol.assignment import decode_segments, encode_for_pod
from protocol.booking import Holder, asks_for_devices, device_count, holder_loads, read_holders
from protocol.devices import NOTHING, Amount, Device
from protocol.errors import InputError
from protocol.family import Names
from protocol.lock import Owner
from protocol.objects import Pod
from vendors.driver import DriverError, Handover, Tenant

log = logging.getLogger(__name__)

_WATCH_LAG_S = 3.0  # How long a "no" may be due to our watch being behind the kubelet's.
_SETTLE_S = 1.0  # How long the kubelet may take to report a pod that it has rejected.
_OUTAGE_S = 20.0
_LOOK_AGAIN_S = 0.05


class AllocationError(Exception):
    """The kubelet fails the pod with this message."""

    def __init__(self, message: str, *, pod: Pod | None = None, patience_s: float = 0.0) -> None:
        super().__init__(message)
        self.pod = pod
        self.patience_s = patience_s


class Call(NamedTuple):
    """What the kubelet asks: so many ids of one resource, for each of some containers."""

    names: Names
    resource: str
    counts: Sequence[int]
    devices: Mapping[str, Device]


class _Progress(NamedTuple):
    """How far one pod has been served by one family."""

    pod: Pod
    holders: list[Holder]
    served: int
    problem: str = ""

    @property
    def unserved(self) -> list[Holder]:
        return self.holders[self.served :]


class Allocator:
    """The kubelet admits one pod at a time, and lists no pod that comes after it. So the pod is the one that is
    listed, bound here and not fully served. The node lock decides if there are several. Nothing is ever guessed.
    """

    def __init__(self, view: NodeView, checkpoint: Checkpoint, reporter: Reporter, families: Sequence[Names]) -> None:
        self._view = view
        self._checkpoint = checkpoint
        self._reporter = reporter
        self._families = families
        self._refused: set[str] = set()
        self._one_at_a_time = asyncio.Lock()

    async def allocate(self, call: Call, hand_over: Callable[[Tenant], Awaitable[Handover]]) -> list[Handover]:
        """Serve the admitted pod's next containers. Raises AllocationError."""
        names, counts = call.names, call.counts
        async with self._one_at_a_time:
            try:
                progress = await self._find_patiently(call)
                tenants = tenants_of(progress.pod, progress.holders)[progress.served :][: len(counts)]
                try:
                    handovers = [await hand_over(tenant) for tenant in tenants]
                except DriverError as error:
                    raise AllocationError(f"pod {progress.pod.full_name}: {error}", pod=progress.pod) from None
            except AllocationError as error:
                if error.pod:
                    self._refused.add(error.pod.metadata.uid)
                    await self._reporter.report(error.pod, {keys.BIND_PHASE: keys.BindPhase.FAILED})
                raise
            pod, served = progress.pod, progress.served + len(counts)
            recorded = len(self._checkpoint.served(pod.metadata.uid, names.family))
            self._checkpoint.record(pod, names.family, progress.holders[recorded:served])

            left = {holder.container: holder.grants for holder in progress.holders[served:]}
            annotations = {names.to_allocate: encode_for_pod(pod, left, family=names.family)}
            if not any(self._progress(pod, each).unserved for each in self._families):
                annotations[keys.BIND_PHASE] = keys.BindPhase.SUCCESS
            await self._reporter.report(pod, annotations)
            log.info("served pod %s, container %s", pod.full_name, ", ".join(tenant.container for tenant in tenants))
            return handovers

    async def _find_patiently(self, call: Call) -> _Progress:
        started = time.monotonic()
        while True:
            waited_s = time.monotonic() - started
            try:
                snapshot = await self._view.snapshot()
                live = {pod.metadata.uid for pod in snapshot.pods}
                self._checkpoint.keep_only(live.__contains__)
                self._refused &= live
                everyone = [self._progress(pod, call.names) for pod in snapshot.pods]
                progress = await self._identify(everyone, snapshot, waited_s)
                _check(progress, everyone, call)
                return progress
            except AllocationError as error:
                if waited_s >= error.patience_s:
                    raise
            except ApiError as error:
                if waited_s >= _OUTAGE_S:
                    raise AllocationError(f"cannot tell which pod is being admitted: {error}") from None
            await asyncio.sleep(_LOOK_AGAIN_S + waited_s / 4)

    async def _identify(self, everyone: list[_Progress], snapshot: Snapshot, waited_s: float) -> _Progress:
        listed = snapshot.at_kubelet
        candidates = {
            Owner.of(each.pod): each
            for each in everyone
            if (each.unserved or each.problem) and self._awaits_admission(each.pod)
            if listed is None or Owner.of(each.pod) in listed
        }
        if len(candidates) == 1:
            return next(iter(candidates.values()))
        if not candidates:
            raise AllocationError(f"no binding pod found on node {self._view.name}", patience_s=_WATCH_LAG_S)
        if (listed is None or waited_s >= _SETTLE_S) and (owner := await self._view.lock_owner()) in candidates:
            return candidates[owner]
        raise AllocationError(
            f"cannot tell which of the pods {', '.join(sorted(map(str, candidates)))} is being admitted, "
            "because the node lock names none of them; create the pod again",
            patience_s=_WATCH_LAG_S,
        )

    def _awaits_admission(self, pod: Pod) -> bool:
        failed = pod.metadata.annotations.get(keys.BIND_PHASE) == keys.BindPhase.FAILED
        return not failed and not pod.started and pod.metadata.uid not in self._refused

    def _progress(self, pod: Pod, names: Names) -> _Progress:
        annotations = pod.metadata.annotations
        recorded = self._checkpoint.served(pod.metadata.uid, names.family)
        asking = sum(asks_for_devices(container, names) for container, _ in pod.containers())
        if len(recorded) >= asking:
            return _Progress(pod, recorded, len(recorded))
        try:
            holders = read_holders(pod, names)
            left = len(decode_segments(annotations[names.to_allocate])) if names.to_allocate in annotations else None
        except InputError as error:
            return _Progress(pod, recorded, len(recorded), f"its assignment is corrupt: {error}")
        if not holders or annotations.get(keys.ASSIGNED_NODE) != self._view.name:
            problem = "no card of this node was assigned to it; it must pass the webhook and our scheduler"
            return _Progress(pod, recorded, len(recorded), problem)
        # The annotation covers what another plugin served, or what a lost checkpoint held.
        served = len(holders) if pod.started else max(len(recorded), 0 if left is None else len(holders) - left)
        return _Progress(pod, recorded + holders[len(recorded) :], served)


def _check(chosen: _Progress, everyone: list[_Progress], call: Call) -> None:
    names, resource, counts, devices = call

    def refuse(cause: str, patience_s: float = 0.0) -> AllocationError:
        return AllocationError(f"pod {chosen.pod.full_name}: {cause}", pod=chosen.pod, patience_s=patience_s)

    if chosen.problem:
        raise refuse(chosen.problem)
    parts = {each.name: device_count(each, names.fraction_resource) for each, _ in chosen.pod.containers()}
    assigned = [
        parts.get(holder.container, 0) if resource == names.fraction_resource else len(holder.grants)
        for holder in chosen.unserved[: len(counts)]
    ]
    if assigned != list(counts):
        raise refuse(f"device number not matched: the kubelet asks for {list(counts)}, and {assigned} were assigned")

    # The scheduler may be set to give away the room of init containers that have finished.
    others = [
        holder_loads(each.holders, without_init=each.pod.initialized)
        for each in everyone
        if each.served and each is not chosen
    ]
    for device_id, load in holder_loads(chosen.holders).items():
        if (device := devices.get(device_id)) is None:
            raise refuse(f"it was assigned {device_id}, which this node does not have")
        if device.fault:
            raise refuse(f"its card {device_id} is unhealthy: {device.fault}")
        if any(load.mask & other.get(device_id, NOTHING).mask for other in others):
            raise refuse(f"it would over-commit {device_id}, where another pod's slice is in its place", _WATCH_LAG_S)
        for other in others:
            load = load.plus(other.get(device_id, NOTHING))
        if not load.within(device.kind.capacity):
            cause = f"it would over-commit {device_id}, to {_describe(load)} of {_describe(device.kind.capacity)}"
            raise refuse(cause, _WATCH_LAG_S)


def _describe(amount: Amount) -> str:
    return f"{amount.memory_mib} MiB, {amount.cores} cores and {amount.slots} slots"
