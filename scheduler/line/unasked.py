"""Finding waiting pods in the watch. kube-scheduler does not call us for a pod that it keeps off all nodes itself."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from placement.ledger.feed import Listener
from placement.steps import Steps
from protocol.booking import Booking
from protocol.errors import InputError
from protocol.objects import Pod
from scheduler.line.features import Parts


class Unasked(Listener):
    """Only pods that kube-scheduler has tried. In a burst, most others are just far back in its queue."""

    def __init__(
        self,
        parts: Parts,
        *,
        is_wanted: Callable[[Pod], bool] = lambda pod: True,
        nodes_for: Callable[[Pod], Collection[str] | None] = lambda pod: None,
    ) -> None:
        self._is_wanted = is_wanted
        self._nodes_for = nodes_for
        self._settings = parts.settings
        self._ledger = parts.ledger
        self._line = parts.line
        self._pods: dict[str, Pod] = {}
        self._woken_s: dict[str, float] = {}

    def pod_waits(self, pod: Pod) -> None:
        settings = self._settings
        is_ours = pod.spec.scheduler_name == settings.scheduler_name and not pod.metadata.deletion_timestamp
        is_single = not settings.gangs or self._ledger.gangs.of(pod.metadata.uid) is None
        if (
            is_ours
            and is_single
            and pod.was_found_unschedulable
            and self._is_wanted(pod)
            and settings.ask_of(pod).counts
        ):
            self._pods[pod.metadata.uid] = pod
        else:
            self.pod_gone(pod.metadata.uid, None)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        self.pod_gone(pod.metadata.uid, None)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        self._pods.pop(uid, None)
        self._woken_s.pop(uid, None)

    def pod_uids(self) -> Iterable[str]:
        return self._pods.keys()

    def join_the_line(self) -> Steps[bool]:
        """Whether any is new to it. One that was woken, and has not come, joins again after a pause."""
        has_new_ones = False
        ledger, line, now_s = self._ledger, self._line, self._ledger.clock()
        for uid in [uid for uid in self._pods if uid in self._woken_s or not line.is_asleep_by_key(uid)]:
            yield
            pod = self._pods.get(uid)
            if pod is None or line.is_asleep_by_key(uid) or ledger.state(uid) or ledger.hold_of(uid):
                self._woken_s.pop(uid, None)
            elif (
                uid not in line.uids() or now_s - self._woken_s.setdefault(uid, now_s) >= self._settings.timings.turn_s
            ):
                self._woken_s.pop(uid, None)
                with suppress(InputError):  # The extender says so, when it is asked.
                    job = line.job_of(pod, self._settings.fitter_for(pod), self._nodes_for(pod))
                    has_new_ones = has_new_ones or uid not in line.uids()
                    line.join_unasked(job)
        return has_new_ones
