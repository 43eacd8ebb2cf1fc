"""Nodes whose binds hang or fail. They are the last choice for new pods, until they have been quiet for a while."""

from collections.abc import Mapping

from kube.nodelock import NodeLocks
from placement.ledger.feed import Listener
from placement.ledger.ledger import Ledger
from protocol import keys
from protocol.booking import Booking
from protocol.objects import Pod
from scheduler.settings import Timings


class TroubleListener(Listener):
    def __init__(self, ledger: Ledger, locks: Mapping[str, NodeLocks], timings: Timings) -> None:
        self._ledger = ledger
        self._locks = locks.values()
        self._timings = timings

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if booking and pod.metadata.annotations.get(keys.BIND_PHASE) == keys.BindPhase.FAILED:
            self._ledger.choose_last(booking.node, for_s=self._timings.last_choice_s)

    def look_at_locks(self) -> None:
        for locks in self._locks:
            for name in locks.held_longer_than(self._timings.stuck_after_s):
                self._ledger.choose_last(name, for_s=self._timings.last_choice_s)
