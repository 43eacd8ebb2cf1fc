"""Which pod a call is for, since its request names neither a pod nor a container."""

import asyncio
from dataclasses import dataclass

from deviceplugin.kubelet.progress import (
    UNASSIGNED,
    AllocationError,
    Call,
    Progress,
    check_counts,
    check_room,
    progress_of,
    refusal,
)
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView, Snapshot
from kube.api import ApiError
from protocol import keys
from protocol.accounting.holders import Holder
from protocol.codecs.lock import Owner
from protocol.objects import Pod, Role
from protocol.resources import asks_for_devices
from vendors.common.driver import DriverError


@dataclass(frozen=True)
class _Attempt:
    """One look at the node's pods, on behalf of one call."""

    call: Call
    is_real: bool
    waited_s: float
    snapshot: Snapshot
    everyone: list[Progress]

    def may_be_at_kubelet(self, pod: Pod) -> bool:
        listed = self.snapshot.at_kubelet
        return listed is None or Owner.of(pod) in listed


class Finder:
    """The kubelet admits one pod at a time, and lists no pod that comes after it. So the pod is the one that is
    listed, bound here and not fully served. The node lock decides if there are several. Nothing is ever guessed.
    """

    def __init__(self, view: NodeView, checkpoint: Checkpoint, *, timings: Timings = DEFAULT_TIMINGS) -> None:
        self.refused: set[str] = set()
        self._view = view
        self._checkpoint = checkpoint
        self._timings = timings
        self._expects_a_list = False

    async def find(self, call: Call, *, is_real: bool = True) -> Progress:
        """Without `is_real`, the call's ids are only placeholders. Raises AllocationError."""
        timings = self._timings
        self._expects_a_list |= self._view.kubelet_lists_pods
        started_s = timings.clock()
        while True:
            waited_s = timings.clock() - started_s
            try:
                # A watch can be silent and show no error, so no pod is refused on its word alone.
                snapshot = await self._view.snapshot(trusts_watch=waited_s < timings.watch_lag_s / 3)
                self._insist_on_a_list(snapshot, waited_s)
                self._forget_all_but(snapshot.pods)
                names = call.driver.names
                everyone = [progress_of(pod, names, self._checkpoint, self._view.name) for pod in snapshot.pods]
                return await self._find_once(_Attempt(call, is_real, waited_s, snapshot, everyone))
            except AllocationError as error:
                if waited_s >= error.patience_s:
                    raise
            except ApiError as error:
                if waited_s >= timings.api_outage_s:
                    raise AllocationError(f"cannot tell which pod is being admitted: {error}") from None
            await asyncio.sleep(timings.find_again_s + waited_s / 4)

    def _insist_on_a_list(self, snapshot: Snapshot, waited_s: float) -> None:
        """One answer may be lost. The lock is a poorer guide: it moves on when its pod is deleted during admission."""
        patience_s = self._timings.api_outage_s
        if snapshot.at_kubelet is None and self._expects_a_list and waited_s < patience_s:
            raise AllocationError("the kubelet has stopped listing its pods", patience_s=patience_s)
        self._expects_a_list = snapshot.at_kubelet is not None

    def _forget_all_but(self, pods: list[Pod]) -> None:
        live = {pod.metadata.uid for pod in pods}
        self._checkpoint.keep_only(lambda uid: uid in live)
        self.refused &= live

    async def _find_once(self, attempt: _Attempt) -> Progress:
        call = attempt.call
        progress = await self._identify(attempt)
        if progress is None:
            progress = self._without_candidate(attempt)
        elif call.resource in progress.owed:  # Another resource of the container that was served last.
            progress = progress._replace(served=progress.served - 1, problem="", is_repeat=True)
        else:
            if attempt.is_real and progress.problem == UNASSIGNED:
                progress = _by_the_driver(progress, call)
            check_counts(progress, call)
        if not progress.is_repeat:
            # The claim of a pod that was deleted by force counts until the kubelet has stopped that pod.
            claimed = self._checkpoint.claimed_loads()
            patience_s = self._timings.make_way_s if claimed else self._timings.watch_lag_s
            check_room(progress, attempt.everyone, call.devices, watch_lag_s=patience_s, claimed=claimed)
        return progress

    async def _identify(self, attempt: _Attempt) -> Progress | None:
        candidates = {
            Owner.of(progress.pod): progress
            for progress in attempt.everyone
            if progress.is_open and self._awaits_admission(progress.pod) and attempt.may_be_at_kubelet(progress.pod)
        }
        if len(candidates) <= 1:
            return next(iter(candidates.values()), None)

        list_may_shrink = attempt.snapshot.at_kubelet is not None and attempt.waited_s < self._timings.rejection_lag_s
        locked = [] if list_may_shrink else [each for each in await self._view.lock_holders() if each in candidates]
        if len(locked) == 1:
            return candidates[locked[0]]
        # Of pods that share a lock, one that the kubelet has rejected is a candidate until the API server knows that.
        cause = "they share the node lock" if locked else "the node lock names none of them"
        pods = ", ".join(sorted(map(str, locked or candidates)))
        raise AllocationError(
            f"cannot tell which of the pods {pods} is being admitted, because {cause}; create the pod again",
            patience_s=self._timings.api_outage_s if locked else self._timings.watch_lag_s,
        )

    def _without_candidate(self, attempt: _Attempt) -> Progress:
        """A repeated call; or one for a static pod, which the API server does not know yet."""
        call = attempt.call
        has_waited = attempt.waited_s >= self._timings.watch_lag_s
        is_sure = has_waited or attempt.snapshot.at_kubelet is not None
        if attempt.is_real and is_sure:
            if repeated := self._repeated(attempt):
                return repeated
            grants_by_container = [call.driver.unassigned_grants(Pod(), tokens) for tokens in call.tokens]
            if has_waited and all(grants_by_container):
                holders = [Holder("", Role.APP, tuple(grants)) for grants in grants_by_container]
                return Progress(Pod(), holders, served=0)
        raise AllocationError(f"no binding pod found on node {self._view.name}", patience_s=self._timings.watch_lag_s)

    def _repeated(self, attempt: _Attempt) -> Progress | None:
        """The one live pod that has been given these very ids."""
        found = []
        for progress in attempt.everyone:
            if not attempt.may_be_at_kubelet(progress.pod):
                continue
            position = self._last_given_at(progress.pod, attempt.call)
            if position is not None:
                found.append(progress._replace(served=position, is_repeat=True))
        return found[0] if len(found) == 1 else None

    def _last_given_at(self, pod: Pod, call: Call) -> int | None:
        """Where among the pod's served containers the call's ids begin."""
        asked = [sorted(tokens) for tokens in call.tokens]
        answers = self._checkpoint.answers(pod.metadata.uid, call.driver.names.family)
        given = [answer.tokens if answer.reply or not pod.started else None for answer in answers]
        for start in reversed(range(len(given))):
            if given[start : start + len(asked)] == asked:
                return start
        return None

    def _awaits_admission(self, pod: Pod) -> bool:
        failed = pod.metadata.annotations.get(keys.BIND_PHASE) == keys.BindPhase.FAILED
        return not failed and not pod.started and pod.metadata.uid not in self.refused


def _by_the_driver(progress: Progress, call: Call) -> Progress:
    """For a pod that our scheduler did not place. It stays as it is if the driver grants nothing."""
    pod = progress.pod
    names = call.driver.names
    asking = [(container.name, role) for container, role in pod.containers() if asks_for_devices(container, names)]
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
