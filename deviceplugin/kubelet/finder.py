"""Which pod a call is for, since its request names neither a pod nor a container."""

import asyncio
import time

from deviceplugin.kubelet.progress import (
    UNASSIGNED,
    WATCH_LAG_S,
    AllocationError,
    Call,
    Progress,
    check_counts,
    check_room,
    progress_of,
    refusal,
)
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.view import NodeView, Snapshot
from kube.api import ApiError
from protocol import keys
from protocol.booking import Holder
from protocol.codecs.lock import Owner
from protocol.objects import Pod, Role
from protocol.resources import asks_for_devices
from vendors.common.driver import DriverError

_SETTLE_S = 1.0  # How long the kubelet may take to report a pod that it has rejected.
_OUTAGE_S = 20.0
_LOOK_AGAIN_S = 0.05


class Finder:
    """The kubelet admits one pod at a time, and lists no pod that comes after it. So the pod is the one that is
    listed, bound here and not fully served. The node lock decides if there are several. Nothing is ever guessed.
    """

    def __init__(self, view: NodeView, checkpoint: Checkpoint) -> None:
        self.refused: set[str] = set()
        self._view = view
        self._checkpoint = checkpoint

    async def find(self, call: Call, *, is_real: bool = True) -> Progress:
        """Without `is_real`, the call's ids are only placeholders. Raises AllocationError."""
        started = time.monotonic()
        while True:
            waited_s = time.monotonic() - started
            try:
                snapshot = await self._view.snapshot()
                live = {pod.metadata.uid for pod in snapshot.pods}
                self._checkpoint.keep_only(live.__contains__)
                self.refused &= live
                everyone = [progress_of(p, call.driver.names, self._checkpoint, self._view.name) for p in snapshot.pods]
                progress = await self._identify(everyone, snapshot, waited_s)
                if progress is None:
                    progress = self._without_candidate(everyone, snapshot, call, waited_s, is_real=is_real)
                elif call.resource in progress.owed:
                    return progress._replace(served=progress.served - 1, problem="", is_repeat=True)
                else:
                    progress = (
                        _by_the_driver(progress, call) if is_real and progress.problem == UNASSIGNED else progress
                    )
                    check_counts(progress, call)
                if not progress.is_repeat:
                    check_room(progress, everyone, call.devices)
                return progress
            except AllocationError as error:
                if waited_s >= error.patience_s:
                    raise
            except ApiError as error:
                if waited_s >= _OUTAGE_S:
                    raise AllocationError(f"cannot tell which pod is being admitted: {error}") from None
            await asyncio.sleep(_LOOK_AGAIN_S + waited_s / 4)

    async def _identify(self, everyone: list[Progress], snapshot: Snapshot, waited_s: float) -> Progress | None:
        listed = snapshot.at_kubelet
        candidates = {
            Owner.of(each.pod): each
            for each in everyone
            if each.is_open and self._awaits_admission(each.pod)
            if listed is None or Owner.of(each.pod) in listed
        }
        if len(candidates) <= 1:
            return next(iter(candidates.values()), None)
        if (listed is None or waited_s >= _SETTLE_S) and (owner := await self._view.lock_owner()) in candidates:
            return candidates[owner]
        raise AllocationError(
            f"cannot tell which of the pods {', '.join(sorted(map(str, candidates)))} is being admitted, "
            "because the node lock names none of them; create the pod again",
            patience_s=WATCH_LAG_S,
        )

    def _without_candidate(
        self, everyone: list[Progress], snapshot: Snapshot, call: Call, waited_s: float, *, is_real: bool
    ) -> Progress:
        """A repeated call; or one for a static pod, which the API server does not know yet."""
        has_waited = waited_s >= WATCH_LAG_S
        if is_real and (has_waited or snapshot.at_kubelet is not None):
            if repeated := self._repeated(everyone, snapshot, call):
                return repeated
            grants = [call.driver.unassigned_grants(Pod(), tokens) for tokens in call.tokens]
            if has_waited and all(grants):
                return Progress(Pod(), [Holder("", Role.APP, tuple(each)) for each in grants], 0)
        raise AllocationError(f"no binding pod found on node {self._view.name}", patience_s=WATCH_LAG_S)

    def _repeated(self, everyone: list[Progress], snapshot: Snapshot, call: Call) -> Progress | None:
        """The one live pod that has been given these very ids."""
        asked, found = [sorted(each) for each in call.tokens], []
        for each in everyone:
            if snapshot.at_kubelet is None or Owner.of(each.pod) in snapshot.at_kubelet:
                answers = self._checkpoint.answers(each.pod.metadata.uid, call.driver.names.family)
                given = [answer.tokens if answer.reply or not each.pod.started else None for answer in answers]
                starts = [start for start in range(len(given)) if given[start : start + len(asked)] == asked]
                found += [each._replace(served=start, is_repeat=True) for start in starts[-1:]]
        return found[0] if len(found) == 1 else None

    def _awaits_admission(self, pod: Pod) -> bool:
        failed = pod.metadata.annotations.get(keys.BIND_PHASE) == keys.BindPhase.FAILED
        return not failed and not pod.started and pod.metadata.uid not in self.refused


def _by_the_driver(progress: Progress, call: Call) -> Progress:
    pod = progress.pod
    asking = [(each.name, role) for each, role in pod.containers() if asks_for_devices(each, call.driver.names)]
    try:
        holders = [
            Holder(name, role, tuple(call.driver.unassigned_grants(pod, tokens)))
            for (name, role), tokens in zip(asking[progress.served :], call.tokens, strict=False)
        ]
    except DriverError as error:
        raise refusal(pod, str(error)) from None
    if not all(holder.grants for holder in holders):
        return progress
    return progress._replace(holders=[*progress.holders, *holders], problem="")
