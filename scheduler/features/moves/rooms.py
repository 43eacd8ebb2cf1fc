"""The room that a plan holds: for the pods that will replace those it moves, and for the job that it serves."""

from collections.abc import Iterable, Mapping

from placement.ledger.draft import Place
from placement.ledger.feed import Listener
from placement.ledger.ledger import Ledger
from placement.ledger.records import Hold
from protocol.booking import Booking
from protocol.codecs.moves import Room
from protocol.codecs.nomination import Victim
from protocol.objects import Pod
from protocol.queues.tickets import UNCHARGED, Ticket
from protocol.quota import Account

MOVING = "Moving"


def room_of(pod: Pod, place: Place) -> Room:
    booking, metadata = place.booking, pod.metadata
    who = Victim(metadata.namespace, metadata.name, metadata.uid)
    return Room(who, booking.node, dict(booking.loads), dict(booking.usage), place.host, booking.ticket.queue)


def hold_for(room: Room, *, is_charged: bool, deadline_s: float | None = None) -> Hold:
    """It `is_charged` to the quota and the queue only once no running pod stands for it there."""
    if is_charged:
        account, usage, ticket = Account(room.pod.namespace), room.usage, Ticket(room.queue, is_issued=True)
    else:
        account, usage, ticket = Account(), {}, UNCHARGED
    booking = Booking(room.node, room.pod.full_name, room.loads, (), account, usage, ticket=ticket)
    return Hold(booking, MOVING, room.host, deadline_s)


class Holds(Listener):
    """Their keys are no pod's, so a new list of the pods ends them. They are put back at once."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._holds: dict[str, Hold] = {}

    def put(self, holds: Mapping[str, Hold]) -> None:
        for key, hold in holds.items():
            if self._holds.get(key) != hold:
                self._holds[key] = hold
                self._ledger.put_hold(key, hold)

    def drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            if self._holds.pop(key, None):
                self._ledger.unhold(key)

    def drop_all(self) -> None:
        self.drop(list(self._holds))

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if hold := self._holds.get(uid):
            self._ledger.put_hold(uid, hold)
