from collections.abc import Iterable, Mapping
from typing import Protocol

from kube.nodelock import NodeLocks
from placement.ledger.feed import Feed, Listener
from placement.ledger.ledger import Ledger
from protocol.booking import Booking
from protocol.objects import Node, Pod
from scheduler.features.resize.resizer import Resizer
from scheduler.line.waiting import WaitingLine
from scheduler.service.listeners import LineListener, LivenessListener, LockListener, ProblemLog, log
from scheduler.service.liveness import Liveness
from scheduler.settings import SchedulerSettings

__all__ = ["NodeTracker", "PodTracker", "log"]


class _Preemptor(Protocol):
    def observe(self, pod: Pod) -> None: ...
    def forget(self, uid: str) -> None: ...


class _PreemptorListener(Listener):
    def __init__(self, preemptor: _Preemptor) -> None:
        self._preemptor = preemptor

    def pod_waits(self, pod: Pod) -> None:
        self._preemptor.observe(pod)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        self._preemptor.forget(pod.metadata.uid)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        self._preemptor.forget(uid)


class NodeTracker:
    def __init__(
        self, settings: SchedulerSettings, ledger: Ledger, locks: Mapping[str, NodeLocks], liveness: Liveness
    ) -> None:
        self._feed = Feed(settings, ledger, is_alive=liveness.observe)
        for listener in (LockListener(locks), LivenessListener(settings.families, liveness), ProblemLog()):
            self._feed.subscribe(listener)

    def uids(self) -> Iterable[str]:
        return self._feed.nodes.uids()

    def put(self, node: Node) -> None:
        self._feed.put_node(node)

    def drop(self, uid: str) -> None:
        self._feed.drop_node(uid)


class PodTracker:
    def __init__(
        self,
        settings: SchedulerSettings,
        ledger: Ledger,
        locks: Mapping[str, NodeLocks],
        waiting: WaitingLine,
        preemptor: _Preemptor | None = None,
        resizer: Resizer | None = None,
    ) -> None:
        self.adopting = False
        self._line = LineListener(settings, waiting)
        self._feed = Feed(settings, ledger, lists_occupants=preemptor is not None)
        for listener in (self._line, LockListener(locks), ProblemLog()):
            self._feed.subscribe(listener)
        if preemptor:
            self._feed.subscribe(_PreemptorListener(preemptor))
        if resizer:
            self._feed.subscribe(resizer)

    def uids(self) -> Iterable[str]:
        return self._feed.pods.uids()

    def put(self, pod: Pod) -> None:
        self._line.adopting = self.adopting
        self._feed.put_pod(pod)

    def drop(self, uid: str) -> None:
        self._feed.drop_pod(uid)
