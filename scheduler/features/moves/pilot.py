"""Steering the replacement of a moved pod onto the cards that are held for it."""

import asyncio
import hashlib
from collections.abc import Collection

from placement.fit.fitter import Fitter
from placement.ledger.feed import Listener
from placement.ledger.ledger import Ledger
from placement.moves.landing import kept_to, successor_uid
from protocol.booking import Booking
from protocol.codecs.moves import Flight
from protocol.objects import Pod
from protocol.refusals import Reason, Refusal
from scheduler.features.moves.rooms import Holds, hold_for
from scheduler.line.features import Ruling


def shape_of(pod: Pod) -> str:
    return hashlib.sha256(pod.requests_key()).hexdigest()[:16]


class Pilot(Listener):
    """The replacement is the first pod of the same owner and shape that comes for a place."""

    def __init__(self, ledger: Ledger, holds: Holds) -> None:
        self.flight: Flight | None = None
        self.replacement: Pod | None = None
        self.surprise = ""
        self.was_refused = False
        self._ledger = ledger
        self._holds = holds

    def take_off(self, flight: Flight) -> None:
        self.flight, self.replacement, self.surprise, self.was_refused = flight, None, "", False
        self._hold_its_room()

    def land(self) -> None:
        if self.flight:
            self._holds.drop([successor_uid(self.flight.room.pod.uid)])
        if self.replacement and not self.replacement.spec.node_name:
            self._ledger.unhold(self.replacement.metadata.uid)
        self.flight = self.replacement = None

    @property
    def has_predecessor(self) -> bool:
        return self.flight is not None and self._ledger.booking(self.flight.room.pod.uid) is not None

    def escorts(self, pod: Pod) -> bool:
        if self.flight is None or self.surprise:
            return False
        if self.replacement:
            return pod.metadata.uid == self.replacement.metadata.uid
        is_new = pod.metadata.uid != self.flight.room.pod.uid and pod.metadata.uid not in self.flight.neighbours
        return is_new and pod.controller_uid == self.flight.owner and shape_of(pod) == self.flight.shape

    def screen(self, pod: Pod, fitter: Fitter, offered: list[str]) -> Ruling:
        assert self.flight
        room, ledger = self.flight.room, self._ledger
        self.replacement = pod
        self._hold_its_room()
        node = ledger.nodes.get(room.node)
        if node and room.node in offered and ledger.reserve(pod, kept_to(fitter, node, room.loads), [room.node]):
            return Ruling([room.node], is_placed=True)
        if self.has_predecessor:  # Which may hold the CPU, the quota or the queue's limit.
            self.was_refused = True
            why = f"it is being moved to node {room.node}, once {room.pod.full_name} has stopped"
            return Ruling(offered, Refusal(Reason.NODE_RULED_OUT, detail=why))
        self.surprise = f"node {room.node} does not take the replacement of {room.pod.full_name}"
        ledger.unhold(pod.metadata.uid)
        return Ruling(offered)

    def makes_its_room(self, pod: Pod, proposed: Collection[str]) -> bool:
        return True

    async def hold_bind(self, uid: str, node_name: str, hung_up: asyncio.Future[object]) -> str:
        return ""

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if self.flight and pod.metadata.uid == self.flight.room.pod.uid:
            self._hold_its_room()
        if self.flight is None or not self.escorts(pod):
            return
        room = self.flight.room
        if pod.spec.node_name == room.node:
            self.replacement = pod
            self._holds.drop([successor_uid(room.pod.uid)])
        elif self.replacement:
            self.surprise = f"the replacement of {room.pod.full_name} has landed on node {pod.spec.node_name}"

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if self.flight and self.replacement and uid == self.replacement.metadata.uid:
            self.surprise = f"the replacement of {self.flight.room.pod.full_name} has ended"
        elif self.flight and uid == self.flight.room.pod.uid:
            self._hold_its_room()

    def _hold_its_room(self) -> None:
        """Once the replacement is known the hold is its own, and so stands aside while it is placed."""
        assert self.flight
        key = successor_uid(self.flight.room.pod.uid)
        hold = hold_for(self.flight.room, is_charged=not self.has_predecessor)
        if self.replacement is None:
            self._holds.put({key: hold})
        elif not self.replacement.spec.node_name and not self.surprise:
            self._holds.drop([key])
            self._ledger.put_hold(self.replacement.metadata.uid, hold)
