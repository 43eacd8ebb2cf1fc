"""Finding the few pods whose moves would let a waiting job start."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from placement.ledger.draft import Draft
from placement.moves.emptying import Move, Mover
from placement.moves.landing import kept_off, successor_of
from placement.state.occupants import Occupant
from placement.steps import Steps
from placement.victims.job import Job
from placement.victims.on_node import Pods, Price
from protocol.booking import Booking
from protocol.queues.cards import charge_on
from protocol.refusals import Refusal


class FewMoves(NamedTuple):
    """The rule for `make_room`."""

    may_move: Callable[[Occupant], bool]
    owner_of: Callable[[str], str]
    most_pods: int

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        return self.may_move(victim)

    def cost(self, victims: Pods) -> Price:
        return len(victims), sum(victim.memory_mib for victim in victims)

    def accepts(self, draft: Draft) -> bool:
        """One pod of each owner."""
        return len({self.owner_of(uid) for uid in draft.removed}) == len(draft.removed) <= self.most_pods


def moves_more_than_it_places(draft: Draft) -> bool:
    moved = sum(_milli_of(pod.booking, draft) for pod in draft.removed.values() if pod.booking)
    return moved > sum(_milli_of(place.booking, draft) for place in draft.places.values())


def _milli_of(booking: Booking, draft: Draft) -> int:
    devices = draft.nodes[booking.node].inventory.devices
    return sum(charge_on(each.kind, booking.loads[each.id]) for each in devices if each.id in booking.loads)


def find_destinations(
    draft: Draft, movers: Sequence[Mover], nodes: Container[str], reserved: Mapping[str, Sequence[str]]
) -> Steps[list[Move] | Mover]:
    """Or else the pod that has none. The cards that they leave are not among them, since they go one at a time."""
    draft, barred = draft.fork(), {name: set(cards) for name, cards in reserved.items()}
    for pod in draft.removed.values():
        barred.setdefault(pod.node, set()).update(pod.booking.loads if pod.booking else ())
    moves = []
    for mover in sorted(movers, key=lambda mover: -draft.removed[mover.pod.metadata.uid].memory_mib):
        successor = successor_of(mover.pod)
        if isinstance((yield from draft.placing(successor, kept_off(mover.fitter, barred), nodes)), Refusal):
            return mover
        booking = draft.places[successor.metadata.uid].booking
        moves.append(Move(mover.pod, booking.node, tuple(booking.loads)))
    return moves
