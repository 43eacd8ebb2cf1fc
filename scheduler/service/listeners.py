"""What the scheduler itself does with the feed's news, besides keeping the ledger."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

from kube._abandonment import will_not_start
from kube.nodelock import NodeLocks
from placement.ledger.feed import Listener
from placement.state.node import Inventory
from protocol.booking import Booking
from protocol.errors import InputError
from protocol.family import Families
from protocol.objects import Node, Pod
from scheduler.line.waiting import WaitingLine
from scheduler.service.liveness import Liveness
from scheduler.settings import SchedulerSettings

log = logging.getLogger(__name__)


class LockListener(Listener):
    """Keeps the node locks' queues current."""

    def __init__(self, locks: Mapping[str, NodeLocks]) -> None:
        self._locks = locks.values()

    def node_seen(self, node: Node) -> None:
        for locks in self._locks:
            locks.observe(node)

    def inventory_read(self, name: str, before: Inventory, now: Inventory) -> None:
        for locks in self._locks:
            locks.set_unlocks_late(name, not now.has_agent)

    def node_gone(self, name: str) -> None:
        for locks in self._locks:
            locks.forget(name)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if booking and will_not_start(pod):
            self.pod_gone(pod.metadata.uid, booking)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if booking:
            for locks in self._locks:
                locks.pod_gave_up(booking.node, booking.pod)


class LivenessListener(Listener):
    """Stops asking after plugins whose devices have gone."""

    def __init__(self, families: Families, liveness: Liveness) -> None:
        self._families = families
        self._liveness = liveness

    def inventory_read(self, name: str, before: Inventory, now: Inventory) -> None:
        if now == before:
            return
        present = {device.kind.family for device in now.devices}
        for family_name, family in self._families.items():
            if family_name not in present:
                self._liveness.forget(name, family.names)

    def node_gone(self, name: str) -> None:
        """Its inventory may have been empty all along, under a register that lists nothing."""
        for family in self._families.values():
            self._liveness.forget(name, family.names)


class ProblemLog(Listener):
    def inventory_read(self, name: str, before: Inventory, now: Inventory) -> None:
        if now.closed != before.closed:
            for refusal in now.closed.values():
                log.warning("node %s takes no new pods: %s", name, refusal)
        if now.topology_problem and not before.topology_problem:
            log.warning("node %s is used without its topology: %s", name, now.topology_problem)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if booking and booking.problem:
            log.warning("node %s takes no new pods: %s", booking.node, booking.problem)


class LineListener(Listener):
    """Takes out of the line the pods that no longer wait."""

    def __init__(self, settings: SchedulerSettings, line: WaitingLine) -> None:
        self.adopting = False
        """Set while a new leader lists the pods. Its predecessor may have refused them, and only we can wake them."""
        self._settings = settings
        self._line = line

    def pod_waits(self, pod: Pod) -> None:
        if pod.metadata.deletion_timestamp:
            self._line.discard(pod.metadata.uid)
        elif self.adopting and pod.spec.scheduler_name == self._settings.scheduler_name:
            if any(escort.escorts(pod) for escort in self._line.escorts):
                return
            with suppress(InputError):
                fitter = self._settings.fitter_for(pod)
                if not fitter.demand.empty:
                    self._line.join(self._line.job_of(pod, fitter))

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        self._line.discard(pod.metadata.uid)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        self._line.discard(uid)

    def pod_uids(self) -> Iterable[str]:
        return [waiter.job.key for waiter in self._line.waiters() if waiter.group is None]
