"""The sinks that turn node and pod events into changes to the ledger."""

import logging
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain

from kube.nodelock import NodeLocks, will_not_start
from placement.ledger.ledger import Ledger
from placement.state.inventory import lock_refusal, read_inventory
from placement.state.node import Inventory
from protocol import keys
from protocol.booking import Booking, read_booking
from protocol.errors import InputError
from protocol.objects import Node, Pod
from scheduler.features.preemption.preemptor import Preemptor
from scheduler.features.resize.resizer import Resizer
from scheduler.line.waiting import WaitingPods
from scheduler.service.liveness import Liveness
from scheduler.settings import SchedulerSettings

log = logging.getLogger(__name__)

_FLEETING = frozenset({keys.NODE_LOCK, keys.DEVICE_TREE, keys.DEVICE_USE})


class NodeTracker:
    def __init__(
        self, settings: SchedulerSettings, ledger: Ledger, locks: Mapping[str, NodeLocks], liveness: Liveness
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._locks = locks.values()
        self._liveness = liveness
        self._names: dict[str, str] = {}
        self._uids: dict[str, str] = {}
        self._digests: dict[str, int] = {}

    def uids(self) -> Iterable[str]:
        return self._names

    def put(self, node: Node) -> None:
        name, uid = node.metadata.name, node.metadata.uid
        if (earlier := self._uids.get(name, uid)) != uid:
            self.drop(earlier)  # Deleted and made again while the watch was broken.
        self._names[uid], self._uids[name] = name, uid
        for locks in self._locks:
            locks.observe(node)

        # Most events are of a lock or a report, which say nothing of the devices.
        settings, annotations = self._settings, node.metadata.annotations
        is_ours = settings.node_labels.items() <= node.metadata.labels.items()
        facts = (item for item in annotations.items() if item[0] not in _FLEETING)
        digest = hash(
            (uid, is_ours, lock_refusal(node), *facts, *node.status.allocatable.items(), *node.status.capacity.items())
        )
        if self._digests.get(name) == digest:
            return
        self._digests[name] = digest
        inventory = Inventory()
        if is_ours:
            subtract = settings.subtract_foreign_memory
            inventory = read_inventory(
                node, settings.families, is_alive=self._liveness.observe, subtract_foreign=subtract
            )
        for locks in self._locks:
            locks.set_unlocks_late(name, not inventory.has_agent)
        self._set_inventory(name, inventory)

    def drop(self, uid: str) -> None:
        if (name := self._names.pop(uid, None)) is not None:
            del self._uids[name], self._digests[name]
            for locks in self._locks:
                locks.forget(name)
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
        if inventory.topology_problem and not (known and known.inventory.topology_problem):
            log.warning("node %s is used without its topology: %s", name, inventory.topology_problem)
        self._ledger.set_inventory(name, inventory)


class PodTracker:
    def __init__(
        self,
        settings: SchedulerSettings,
        ledger: Ledger,
        locks: Mapping[str, NodeLocks],
        waiting: WaitingPods,
        preemptor: Preemptor | None = None,
        resizer: Resizer | None = None,
    ) -> None:
        self._preemptor = preemptor
        self._resizer = resizer
        self.adopting = False
        self._settings = settings
        self._ledger = ledger
        self._locks = locks.values()
        self._waiting = waiting

    def uids(self) -> Iterable[str]:
        return chain(self._ledger.uids(), self._ledger.host_uids(), self._ledger.holds(), self._waiting.uids())

    def put(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if pod.finished:
            self.drop(uid)
        elif not pod.spec.node_name:
            if self._preemptor:
                self._preemptor.observe(pod)
            if self.adopting and pod.spec.scheduler_name == self._settings.scheduler_name:
                self._adopt(pod)
        else:
            self._charge(uid, pod)

    def _charge(self, uid: str, pod: Pod) -> None:
        settings, ask = self._settings, self._settings.ask_of(pod)
        self._waiting.discard(uid)
        self._ledger.lowest_priority = min(self._ledger.lowest_priority, pod.spec.priority)
        booking = read_booking(pod, settings.families, release_init_early=settings.release_init_early, ask=ask)
        if booking is None:
            if self._ledger.state(uid):
                self.drop(uid)
            self._ledger.charge_host(uid, sys.intern(pod.spec.node_name), ask.host)
            return
        if self._ledger.state(uid) is None:  # Else it was seen when it was placed.
            with suppress(InputError):
                self._ledger.waste.observe(settings.shape_of(pod))
        self._ledger.charge(uid, booking, ask.host)
        if self._preemptor:
            self._preemptor.forget(uid)
        if self._resizer:
            self._resizer.observe(pod)
        if booking.problem:
            log.warning("node %s takes no new pods: %s", booking.node, booking.problem)
        if will_not_start(pod):
            self._gave_up(booking)

    def drop(self, uid: str) -> None:
        self._waiting.discard(uid)
        if self._preemptor:
            self._preemptor.forget(uid)
        if self._resizer:
            self._resizer.forget(uid)
        if booking := self._ledger.release(uid):
            self._gave_up(booking)

    def _gave_up(self, booking: Booking) -> None:
        for locks in self._locks:
            locks.pod_gave_up(booking.node, booking.pod)

    def _adopt(self, pod: Pod) -> None:
        """Our predecessor may have refused this pod, and then only we can wake it."""
        with suppress(InputError):
            fitter = self._settings.fitter_for(pod)
            if not fitter.demand.empty:
                self._waiting.add(pod, fitter)
