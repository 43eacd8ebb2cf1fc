"""The sinks that turn node and pod events into changes to the ledger."""

import logging
from collections.abc import Iterable
from contextlib import suppress

from kube.nodelock import NodeLocks, will_not_start
from placement.inventory import read_inventory
from placement.ledger import Ledger
from placement.node import Inventory
from protocol.booking import read_booking
from protocol.errors import InputError
from protocol.objects import Node, Pod
from scheduler.liveness import Liveness
from scheduler.settings import SchedulerSettings
from scheduler.waiting import WaitingPods

log = logging.getLogger(__name__)


class NodeTracker:
    def __init__(self, settings: SchedulerSettings, ledger: Ledger, locks: NodeLocks, liveness: Liveness) -> None:
        self._settings = settings
        self._ledger = ledger
        self._locks = locks
        self._liveness = liveness
        self._names: dict[str, str] = {}
        self._uids: dict[str, str] = {}

    def uids(self) -> Iterable[str]:
        return self._names

    def put(self, node: Node) -> None:
        name, uid = node.metadata.name, node.metadata.uid
        if (earlier := self._uids.get(name, uid)) != uid:
            self.drop(earlier)  # Deleted and made again while the watch was broken.
        self._names[uid], self._uids[name] = name, uid
        self._locks.observe(node)

        settings = self._settings
        inventory = Inventory()
        if settings.node_labels.items() <= node.metadata.labels.items():
            subtract = settings.subtract_foreign_memory
            inventory = read_inventory(
                node, settings.families, is_alive=self._liveness.observe, subtract_foreign=subtract
            )
        self._set_inventory(name, inventory)

    def drop(self, uid: str) -> None:
        if (name := self._names.pop(uid, None)) is not None:
            del self._uids[name]
            self._locks.forget(name)
            self._set_inventory(name, Inventory())

    def _set_inventory(self, name: str, inventory: Inventory) -> None:
        known = self._ledger.nodes.get(name)
        if inventory == (known.inventory if known else Inventory()):
            return
        present = {device.kind.family for device in inventory.devices}
        for family_name, family in self._settings.families.items():
            if family_name not in present:
                self._liveness.forget(name, family.names)
        if not known or known.inventory.closed != inventory.closed:
            for refusal in inventory.closed.values():
                log.warning("node %s takes no new pods: %s", name, refusal)
        self._ledger.set_inventory(name, inventory)


class PodTracker:
    def __init__(self, settings: SchedulerSettings, ledger: Ledger, locks: NodeLocks, waiting: WaitingPods) -> None:
        self.adopting = False
        self._settings = settings
        self._ledger = ledger
        self._locks = locks
        self._waiting = waiting

    def uids(self) -> Iterable[str]:
        return [*self._ledger.uids(), *self._waiting.uids()]

    def put(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if pod.finished:
            self.drop(uid)
        elif not pod.spec.node_name:
            if self.adopting and pod.spec.scheduler_name == self._settings.scheduler_name:
                self._adopt(pod)
        elif booking := read_booking(
            pod, self._settings.families, release_init_early=self._settings.release_init_early
        ):
            self._waiting.discard(uid)
            self._ledger.charge(uid, booking)
            if booking.problem:
                log.warning("node %s takes no new pods: %s", booking.node, booking.problem)
            if will_not_start(pod):
                self._locks.pod_gave_up(booking.node, booking.pod)
        else:
            self.drop(uid)

    def drop(self, uid: str) -> None:
        self._waiting.discard(uid)
        if booking := self._ledger.release(uid):
            self._locks.pod_gave_up(booking.node, booking.pod)

    def _adopt(self, pod: Pod) -> None:
        """Our predecessor may have refused this pod, and then only we can wake it."""
        with suppress(InputError):
            fitter = self._settings.fitter_for(pod)
            if not fitter.demand.empty:
                self._waiting.add(pod, fitter)
