"""When a node lock is no longer needed by the pods that have it."""

from collections.abc import Callable
from dataclasses import dataclass

from kube._seen_lock import SeenLock
from kube.api import Api, pod_path
from kube.fence import fence
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.objects import Pod


@dataclass(frozen=True)
class LockTimings:
    owner_check_s: float = 1.0
    """How often a waiting bind looks at the pod that has the lock."""
    sweep_s: float = 2.0
    served_grace_s: float = 4.0
    """A plugin unlocks just after it has served; if it has not by now, it never will."""
    foreign_bind_grace_s: float = 15.0
    """Time for another scheduler to follow its lock with a Binding."""


class Abandonment:
    def __init__(self, api: Api, *, timeout_s: float, timings: LockTimings, clock: Callable[[], float]) -> None:
        self._api = api
        self._timeout_s = timeout_s
        self._timings = timings
        self._clock = clock

    async def is_abandoned(self, node_name: str, lock: SeenLock) -> bool:
        """Fences those of its pods that are unbound. Raises ApiError."""
        now = self._clock()
        age_s = now - lock.since
        if age_s >= self._timeout_s:
            return True
        if not lock.pods or now < lock.check_owner_at:
            return False
        lock.check_owner_at = now + self._timings.owner_check_s
        for owner in lock.pods:
            if await self._is_needed_by(owner, node_name, lock, age_s):
                return False
        lock.check_owner_at = 0.0  # Should taking it fail, look again at once.
        return True

    async def _is_needed_by(self, owner: Owner, node_name: str, lock: SeenLock, age_s: float) -> bool:
        pod = await self._api.find(pod_path(*owner), Pod)
        if pod and not pod.spec.node_name:
            may_be_a_foreign_bind = not lock.abandoned_if_unbound and age_s < self._timings.foreign_bind_grace_s
            if may_be_a_foreign_bind:
                return True
            pod = await fence(self._api, pod)
        return pod is not None and self._still_needs_lock(pod, node_name, lock, age_s)

    def _still_needs_lock(self, pod: Pod, node_name: str, lock: SeenLock, age_s: float) -> bool:
        plugin_may_yet_unlock = not lock.sharers and age_s < self._timings.served_grace_s
        phase = pod.metadata.annotations.get(keys.BIND_PHASE)
        if lock.unlocks_late and phase == keys.BindPhase.FAILED and not pod.finished:
            return plugin_may_yet_unlock
        if pod.spec.node_name != node_name or will_not_start(pod):
            return False
        is_served = pod.started or (phase == keys.BindPhase.SUCCESS and not lock.unlocks_late)
        return plugin_may_yet_unlock or not is_served


def will_not_start(pod: Pod) -> bool:
    failed = pod.metadata.annotations.get(keys.BIND_PHASE) == keys.BindPhase.FAILED
    return failed or pod.finished or pod.metadata.deletion_timestamp is not None
