"""A trace's nodes and requests, in the scheduler's own terms."""

from collections.abc import Callable, Sequence

from placement.ledger.ledger import Ledger
from placement.state.node import Inventory
from protocol.booking import Booking
from protocol.devices import Amount, Device, Kind
from protocol.quota import Account
from protocol.requests import Request, Selector
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod
from vendors.nvidia.sharing import FAMILY, SHARED_MODE


def request_of(pod: TracePod) -> Request:
    if pod.request:
        return pod.request
    selector = Selector(models=tuple(map(_whole_word, pod.models)))
    return Request(FAMILY, pod.cards, pod.milli, 0, pod.milli, selector)


def ledger_of(nodes: Sequence[TraceNode], on_room: Callable[[str], None] = lambda node: None) -> Ledger:
    ledger = Ledger(clock=lambda: 0.0, on_room=on_room)
    for node in nodes:
        capacity = Amount(WHOLE_CARD, node.card_mib or WHOLE_CARD, WHOLE_CARD)  # A card takes any number of pods.
        kind = Kind(FAMILY, f"{FAMILY} {_whole_word(node.model)}", SHARED_MODE, capacity)
        devices = tuple(Device(str(index), kind, index) for index in range(node.cards))
        ledger.set_inventory(node.name, Inventory(devices, host=node.host))
        loads = {str(index): Amount(1, *held) for index, held in enumerate(node.held) if any(held)}
        if loads:
            ledger.charge(f"held on {node.name}", Booking(node.name, "", loads, (), Account(), {}))
    return ledger


def _whole_word(model: str) -> str:
    """Selectors match parts of names, and a trace means whole ones."""
    return f"|{model}|"
