"""One run: each pod is offered to the ledger once, and is placed or dropped."""

import heapq
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.state.node import Inventory
from protocol.booking import Booking
from protocol.devices import Amount, Device, Kind
from protocol.objects import Metadata, Pod, Role
from protocol.policy import Policy
from protocol.quota import Account
from protocol.requests import Claim, Demand, Host, Request, Selector
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod
from vendors.catalog import all_families
from vendors.nvidia.sharing import FAMILY, SHARED_MODE

_STEP = 256


@dataclass
class Outcome:
    capacity_milli: int
    curve: list[tuple[float, float]] = field(default_factory=list)
    """After each pod: the GPU asked for so far and the GPU allocated, in percent of the capacity."""
    placements: list[tuple[str, str, list[int]]] = field(default_factory=list)
    pods: int = 0
    asked_milli: int = 0
    granted_milli: int = 0
    seconds: float = 0.0

    @property
    def at_full_demand(self) -> float | None:
        return next((allocated for asked, allocated in self.curve if asked >= 100), None)


class _Hosts:
    """Stands in for the default scheduler, which puts a pod on the least allocated node."""

    def __init__(self, nodes: Sequence[TraceNode]) -> None:
        self._names = [node.name for node in nodes]
        self._places = {name: place for place, name in enumerate(self._names)}
        self._free = np.array([node.host for node in nodes], dtype=np.float64)
        self._sizes = np.maximum(self._free, 1)

    def change(self, name: str, host: Host, sign: int) -> None:
        self._free[self._places[name]] -= sign * np.array(host)

    def least_allocated(self, host: Host) -> str | None:
        left = self._free - host
        scores = np.where((left >= 0).all(axis=1), (left / self._sizes).sum(axis=1), -1)
        return self._names[best] if scores[best := int(scores.argmax())] >= 0 else None


def replay(
    nodes: Sequence[TraceNode],
    pods: Sequence[TracePod],
    policy: Policy,
    *,
    departures: bool = False,
    places_cpu_pods: bool = True,
    advance: Callable[[int], object] = lambda pods: None,
) -> Outcome:
    started, families = time.perf_counter(), all_families()
    ledger, hosts = _ledger_of(nodes), None if places_cpu_pods else _Hosts(nodes)
    outcome = Outcome(WHOLE_CARD * sum(node.cards for node in nodes), pods=len(pods))
    allocated = at_start = sum(node.held_milli for node in nodes)
    by_name = {node.name: node for node in nodes}
    leaving: list[tuple[float, str, str, TracePod]] = []

    @cache
    def fitter_for(host: Host, cards: int, milli: int, models: tuple[str, ...], live: Request | None) -> Fitter:
        request = live or Request(FAMILY, cards, milli, 0, milli, Selector(models=tuple(map(_whole_word, models))))
        return Fitter(Demand((Claim("main", Role.APP, request),) * bool(cards), (), host), policy, families, Account())

    for number, pod in enumerate(sorted(pods, key=lambda each: each.arrives or 0) if departures else pods):
        while leaving and leaving[0][0] <= (pod.arrives or 0):
            _, uid, name, gone = heapq.heappop(leaving)
            ledger.release(uid)
            allocated -= gone.asked_milli
            if hosts:
                hosts.change(name, gone.host, -1)

        uid, fitter = str(number), fitter_for(*pod[1:5], pod.request)
        ledger.waste.observe(fitter.shape)
        node, cards, granted = None, [], pod.asked_milli
        if hosts and not pod.cards:
            if node := hosts.least_allocated(pod.host):
                ledger.charge_host(uid, node, pod.host)
        elif plan := ledger.reserve(Pod(Metadata(pod.name, uid=uid)), fitter, None):
            node, cards = plan.node, sorted(int(grant.device_id) for grants in plan.assignment for grant in grants)
            if pod.request:
                granted = sum(by_name[node].milli(*grant.cost[1:3]) for grant in plan.assignment[0])

        outcome.asked_milli += pod.asked_milli
        if node:
            allocated += granted
            outcome.granted_milli += pod.asked_milli
            outcome.placements.append((pod.name, node, cards))
            if hosts:
                hosts.change(node, pod.host, 1)
            if departures and pod.leaves is not None:
                heapq.heappush(leaving, (pod.leaves, uid, node, pod))
        capacity = outcome.capacity_milli or 1
        outcome.curve.append((100 * (at_start + outcome.asked_milli) / capacity, 100 * allocated / capacity))
        if number % _STEP == _STEP - 1:
            advance(_STEP)
    advance(len(pods) % _STEP)
    outcome.seconds = time.perf_counter() - started
    return outcome


def _ledger_of(nodes: Sequence[TraceNode]) -> Ledger:
    ledger = Ledger(clock=lambda: 0.0)
    for node in nodes:
        capacity = Amount(WHOLE_CARD, node.card_mib or WHOLE_CARD, WHOLE_CARD)  # A card takes any number of pods.
        kind = Kind(FAMILY, f"{FAMILY} {_whole_word(node.model)}", SHARED_MODE, capacity)
        devices = tuple(Device(str(index), kind, index) for index in range(node.cards))
        ledger.set_inventory(node.name, Inventory(devices, host=node.host))
        if loads := {str(index): Amount(1, *held) for index, held in enumerate(node.held) if any(held)}:
            ledger.charge(f"held on {node.name}", Booking(node.name, "", loads, (), Account(), {}))
    return ledger


def _whole_word(model: str) -> str:
    """Selectors match parts of names, and a trace means whole ones."""
    return f"|{model}|"
