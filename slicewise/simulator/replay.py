"""One run: each pod is offered to the ledger once, and is placed or dropped."""

import heapq
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from placement.fit.fitter import Fitter
from protocol.objects import Metadata, Pod, Role
from protocol.policy import Policy
from protocol.quota import Account
from protocol.requests import Claim, Demand, Host
from slicewise.simulator.setting import ledger_of, request_of
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod
from vendors.catalog import all_families

_PROGRESS_STEP = 256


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
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._free = np.array([node.host for node in nodes], dtype=np.float64)
        self._sizes = np.maximum(self._free, 1)

    def take(self, name: str, host: Host) -> None:
        self._free[self._rows[name]] -= host

    def give_back(self, name: str, host: Host) -> None:
        self._free[self._rows[name]] += host

    def least_allocated(self, host: Host) -> str | None:
        left = self._free - host
        has_room = (left >= 0).all(axis=1)
        scores = np.where(has_room, (left / self._sizes).sum(axis=1), -1)
        best = int(scores.argmax())
        return self._names[best] if scores[best] >= 0 else None


class _Place(NamedTuple):
    node: str
    cards: list[int]
    granted_milli: int


class _Departure(NamedTuple):
    at_s: float
    uid: str
    node: str
    pod: TracePod


class _SimulatedCluster:
    def __init__(self, nodes: Sequence[TraceNode], policy: Policy, *, places_cpu_pods: bool) -> None:
        self.allocated_milli = sum(node.held_milli for node in nodes)
        self._nodes = {node.name: node for node in nodes}
        self._policy = policy
        self._families = all_families()
        self._ledger = ledger_of(nodes)
        self._hosts = None if places_cpu_pods else _Hosts(nodes)
        self._fitters: dict[object, Fitter] = {}
        self._departures: list[_Departure] = []
        """A heap."""

    def place(self, uid: str, pod: TracePod) -> _Place | None:
        fitter = self._fitter_for(pod)
        self._ledger.waste.observe(fitter.shape)
        if self._hosts and not pod.cards:
            place = self._place_by_default(uid, pod, self._hosts)
        else:
            place = self._place_by_policy(uid, pod, fitter)
        if place:
            self.allocated_milli += place.granted_milli
            if self._hosts:
                self._hosts.take(place.node, pod.host)
        return place

    def expect(self, departure: _Departure) -> None:
        heapq.heappush(self._departures, departure)

    def release_until(self, now_s: float) -> None:
        while self._departures and self._departures[0].at_s <= now_s:
            departure = heapq.heappop(self._departures)
            self._ledger.release(departure.uid)
            self.allocated_milli -= departure.pod.asked_milli
            if self._hosts:
                self._hosts.give_back(departure.node, departure.pod.host)

    def _place_by_default(self, uid: str, pod: TracePod, hosts: _Hosts) -> _Place | None:
        node = hosts.least_allocated(pod.host)
        if node is None:
            return None
        self._ledger.charge_host(uid, node, pod.host)
        return _Place(node, cards=[], granted_milli=0)

    def _place_by_policy(self, uid: str, pod: TracePod, fitter: Fitter) -> _Place | None:
        plan = self._ledger.reserve(Pod(Metadata(pod.name, uid=uid)), fitter, None)
        if plan is None:
            return None
        grants = [grant for container_grants in plan.assignment for grant in container_grants]
        granted_milli = pod.asked_milli
        if pod.request:  # A live pod asks in MiB, so what part it gets depends on the card.
            node = self._nodes[plan.node]
            granted_milli = sum(node.milli(grant.cost.memory_mib, grant.cost.compute_milli) for grant in grants)
        return _Place(plan.node, sorted(int(grant.device_id) for grant in grants), granted_milli)

    def _fitter_for(self, pod: TracePod) -> Fitter:
        """Pods that ask for the same share one."""
        key = pod.host, pod.cards, pod.milli, pod.models, pod.request
        if key not in self._fitters:
            claims = (Claim("main", Role.APP, request_of(pod)),) if pod.cards else ()
            self._fitters[key] = Fitter(Demand(claims, (), pod.host), self._policy, self._families, Account())
        return self._fitters[key]


def replay(
    nodes: Sequence[TraceNode],
    pods: Sequence[TracePod],
    policy: Policy,
    *,
    departures: bool = False,
    places_cpu_pods: bool = True,
    advance: Callable[[int], object] = lambda pods: None,
) -> Outcome:
    started = time.perf_counter()
    cluster = _SimulatedCluster(nodes, policy, places_cpu_pods=places_cpu_pods)
    held_at_start_milli = cluster.allocated_milli
    outcome = Outcome(WHOLE_CARD * sum(node.cards for node in nodes), pods=len(pods))
    capacity_milli = outcome.capacity_milli or 1
    if departures:
        pods = sorted(pods, key=lambda pod: pod.arrives or 0)

    for number, pod in enumerate(pods):
        uid = str(number)
        cluster.release_until(pod.arrives or 0)
        outcome.asked_milli += pod.asked_milli
        if place := cluster.place(uid, pod):
            outcome.granted_milli += pod.asked_milli
            outcome.placements.append((pod.name, place.node, place.cards))
            if departures and pod.leaves is not None:
                cluster.expect(_Departure(pod.leaves, uid, place.node, pod))
        asked_percent = 100 * (held_at_start_milli + outcome.asked_milli) / capacity_milli
        outcome.curve.append((asked_percent, 100 * cluster.allocated_milli / capacity_milli))
        if (number + 1) % _PROGRESS_STEP == 0:
            advance(_PROGRESS_STEP)
    advance(len(pods) % _PROGRESS_STEP)
    outcome.seconds = time.perf_counter() - started
    return outcome
