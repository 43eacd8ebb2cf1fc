"""Who holds what, on every node."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from enum import Enum
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from placement.fit.fitter import Fitter
from placement.search.ranking import Ranking
from placement.search.table import RoomTable
from placement.search.verdicts import Verdicts
from placement.search.waste import WasteModel
from placement.state.hosts import HostBook
from placement.state.node import Inventory, NodeState
from placement.state.quota import QuotaBook, over_quota
from protocol.booking import Booking, plan_booking
from protocol.objects import Pod
from protocol.policy import NodePolicy
from protocol.refusals import Refusal
from protocol.requests import NO_HOST, Assignment, Host

RESERVATION_LIFETIME_S = 15.0


class State(Enum):
    RESERVED = "reserved"
    BINDING = "binding"
    BOUND = "bound"


class Plan(NamedTuple):
    """A placement that only this process knows of so far."""

    pod: Pod
    fitter: Fitter
    node: str
    assignment: Assignment


class _Entry(Struct, frozen=True, gc=False):
    state: State
    booking: Booking
    plan: Plan | None = None


class Ledger:
    """The one owner of bookings. A pod, known by its UID, has at most one, and it counts in every state.

        (none) --reserve--> RESERVED --start_binding--> BINDING --charge--> BOUND --release--> (none)

    - RESERVED lapses by itself. `start_binding` needs no reservation: it fits again where it must.
    - BINDING never lapses, since a Binding may land at any time. `cancel` ends it once none can.
    - Only what the API server reports leads to `charge` and `release`. Both work from any state.

    A pod can also have a *hold*: room that its victims are leaving, or that it is growing into. That keeps others off,
    and stands aside while the pod itself is being placed.

    A change to one pod or one node costs the same however large the cluster is.
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float],
        on_room: Callable[[str], None] = lambda node: None,
        quotas: QuotaBook | None = None,
    ) -> None:
        self.quotas = quotas or QuotaBook()
        self.lowest_priority = 0
        """No bound pod has a lower one, with or without devices."""
        self._clock = clock
        self._on_room = on_room
        self._nodes: dict[str, NodeState] = {}
        self._entries: dict[str, _Entry] = {}
        self._deadlines: OrderedDict[str, float] = OrderedDict()
        self._table = RoomTable()
        self._hosts = HostBook()
        self._holds: dict[str, Booking] = {}
        self._verdicts = Verdicts(self._table, self._nodes)
        self.waste = WasteModel(self._table)

    @property
    def nodes(self) -> Mapping[str, NodeState]:
        return self._nodes

    def uids(self) -> Collection[str]:
        return self._entries.keys()

    def host_uids(self) -> Collection[str]:
        """Of the pods that take CPU or memory, with or without a booking."""
        return self._hosts.uids()

    def holds(self) -> Mapping[str, Booking]:
        return self._holds

    def hold(self, uid: str, booking: Booking) -> None:
        self.unhold(uid)
        self._holds[uid] = booking
        self._count_hold(uid, self.state(uid) in (None, State.BOUND))

    def unhold(self, uid: str) -> Booking | None:
        self._count_hold(uid, False)
        if booking := self._holds.pop(uid, None):
            self._on_room(booking.node)
        return booking

    def used_host(self, name: str) -> Host:
        return self._hosts.used(name)

    def free_host(self, name: str) -> Host:
        total, used = self._nodes[name].inventory.host, self._hosts.used(name)
        return Host(total[0] - used[0], total[1] - used[1])

    def state(self, uid: str) -> State | None:
        return entry.state if (entry := self._entries.get(uid)) else None

    def plan(self, uid: str) -> Plan | None:
        return entry.plan if (entry := self._entries.get(uid)) else None

    def fullness(self, name: str) -> float:
        return float(self._table.fullness[self._table.columns[name]]) if name in self._nodes else 0.0

    def set_inventory(self, name: str, inventory: Inventory) -> None:
        """An empty inventory stands for a node that is gone."""
        node = self._node(name)
        if changed := inventory != node.inventory:
            node.inventory = inventory
            self._table.set_node(node)
            self._hosts_changed([name])
        self._drop_if_unused(node)
        if changed:
            self._on_room(name)

    def fits(self, fitter: Fitter, names: Container[str] | None) -> Iterator[tuple[str, Assignment]]:
        """The nodes among `names` that fit, best first. Lazy: use it up before the ledger changes.

        With no `names`, nobody has checked CPU and memory, so that is done here, on all nodes.
        """
        by_distance = fitter.compares_nodes and self._table.has_topologies

        def fit(name: str, first_row: int | None) -> tuple[Assignment, int] | None:
            if isinstance(outcome := fitter.place(node := self._nodes[name], first_row), Refusal):
                return None
            return outcome, fitter.distance(node, outcome) if by_distance else 0

        fitter.start_pass(self.quotas.allowances(fitter.account))
        if fitter.is_over_quota:
            return iter(())
        allowed = self._nodes if names is None else set(names) if isinstance(names, list) and len(names) > 8 else names
        return self._ranking(fitter, check_hosts=names is None).best_first(allowed, fit)

    def standings(self, fitter: Fitter, names: Iterable[str]) -> dict[str, tuple[int, float]]:
        """For each node with room, its least distance and its score under the node policy. Lower is better."""
        table, scores = self._table, self._ranking(fitter).scores
        known = {name: table.columns[name] for name in names if name in table.columns}
        columns = np.fromiter(known.values(), dtype=np.intp)
        by_distance = fitter.compares_nodes and table.has_topologies
        distances = table.least_distances(fitter, columns).tolist() if by_distance else [0] * len(known)
        standings = zip(known, distances, scores[columns].tolist(), strict=True)
        return {name: (distance, score) for name, distance, score in standings if score != np.inf}

    def fitting(self, fitter: Fitter, names: Container[str]) -> list[str]:
        """All among `names` that fit, in the order of the node policy."""
        scores, allowed = self._ranking(fitter).scores, set(names) if isinstance(names, list) else names
        columns = scores.argsort(kind="stable")[: np.count_nonzero(scores != np.inf)].tolist()
        with_room = (name for name in map(self._table.names.__getitem__, columns) if name and name in allowed)
        return [name for name, refusal in self.verdicts(fitter, with_room) if not refusal]

    def verdicts(self, fitter: Fitter, names: Iterable[str]) -> Iterator[tuple[str, Refusal | None]]:
        """Lazy, like `fits`."""
        return self._verdicts.on_each(fitter, self.quotas.allowances(fitter.account), names)

    def place(self, fitter: Fitter, name: str, *, without: Collection[str] = ()) -> Assignment | Refusal:
        node = self._nodes.get(name) or NodeState(name)
        leaving = [self._entries[uid].booking for uid in without if uid in self._entries]
        fitter.start_pass(self.quotas.allowances(fitter.account, without=leaving))
        if leaving or not self._holds.keys().isdisjoint(without):
            return fitter.place(node.without({*without, *(_hold_key(uid) for uid in without)}))
        picks_card = fitter.policy.node is NodePolicy.LEAST_WASTE and name in self._nodes
        return fitter.place(node, self._ranking(fitter).first_row(self._table.columns[name]) if picks_card else None)

    def reserve(self, pod: Pod, fitter: Fitter, names: Container[str] | None) -> Plan | None:
        """Hold the best place for a pod that is neither BINDING nor BOUND. Its earlier reservation goes first."""
        uid = pod.metadata.uid
        self.cancel(uid)
        self._count_hold(uid, False)
        held = [hold.node] if (hold := self._holds.get(uid)) and (names is None or hold.node in names) else []
        for name, assignment in chain.from_iterable(self.fits(fitter, each) for each in (held, names) if each != []):
            plan = self._adopt(State.RESERVED, Plan(pod, fitter, name, assignment))
            self._deadlines[uid] = self._clock() + RESERVATION_LIFETIME_S
            return plan
        self._count_hold(uid, True)
        return None

    def start_binding(self, pod: Pod, fitter: Fitter, name: str) -> Plan | Refusal:
        """Keep the pod's place on this node if it still holds, else fit again. After a refusal the pod holds nothing.

        Not for a pod that is BOUND, or whose Binding may be under way.
        """
        uid = pod.metadata.uid
        entry = self._entries.get(uid)
        if entry and entry.plan and entry.plan.node == name and self._still_holds(entry.plan, entry.booking):
            return self._adopt(State.BINDING, entry.plan)
        self.cancel(uid)
        outcome = self.place(fitter, name, without=[uid])
        return outcome if isinstance(outcome, Refusal) else self._adopt(State.BINDING, Plan(pod, fitter, name, outcome))

    def cancel(self, uid: str) -> None:
        """Drop a plan. A bound pod keeps its charge."""
        if self.state(uid) not in (None, State.BOUND):
            self.release(uid)

    def lapse(self) -> None:
        now = self._clock()
        while self._deadlines and next(iter(self._deadlines.values())) <= now:
            self.release(next(iter(self._deadlines)))

    def charge(self, uid: str, booking: Booking, host: Host = NO_HOST) -> None:
        self._put(uid, _Entry(State.BOUND, booking))
        self.charge_host(uid, booking.node, host)

    def charge_host(self, uid: str, name: str, host: Host) -> None:
        self._hosts_changed(self._hosts.put(uid, name, host))

    def release(self, uid: str) -> Booking | None:
        self._deadlines.pop(uid, None)
        self._hosts_changed(self._hosts.drop(uid))
        if (entry := self._entries.pop(uid, None)) is None:
            return None
        self._remove(uid, entry.booking)
        self._count_hold(uid, True)
        self._on_room(entry.booking.node)
        return entry.booking

    def _add(self, key: str, booking: Booking) -> None:
        node = self._node(booking.node)
        node.add(key, booking)
        self.quotas.add(booking)
        self._table.update(node, booking.loads)

    def _remove(self, key: str, booking: Booking) -> None:
        node = self._nodes[booking.node]
        node.remove(key)
        self.quotas.add(booking, -1)
        self._table.update(node, booking.loads)
        self._drop_if_unused(node)

    def _count_hold(self, uid: str, should_count: bool) -> None:
        if booking := self._holds.get(uid):
            node = self._nodes.get(booking.node)
            if should_count != (node is not None and _hold_key(uid) in node.bookings):
                (self._add if should_count else self._remove)(_hold_key(uid), booking)

    def _ranking(self, fitter: Fitter, *, check_hosts: bool = False) -> Ranking:
        return Ranking(self._table, self.waste, fitter, self._table.possible(fitter, check_hosts=check_hosts))

    def _adopt(self, state: State, plan: Plan) -> Plan:
        pod, fitter, name, assignment = plan
        booking = plan_booking(pod, name, fitter.demand, assignment, fitter.families, fitter.account)
        self._put(pod.metadata.uid, _Entry(state, booking, plan))
        self.charge_host(pod.metadata.uid, name, fitter.demand.host)
        return plan

    def _put(self, uid: str, entry: _Entry) -> None:
        self._deadlines.pop(uid, None)
        previous = self._entries.get(uid)
        if previous is None or previous.booking != entry.booking:
            if previous:
                self.release(uid)
            self._add(uid, entry.booking)
            self._count_hold(uid, entry.state is State.BOUND)
        elif previous.state is entry.state is State.BOUND:
            return
        self._entries[uid] = entry

    def _hosts_changed(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._nodes:
                self._table.set_host(name, self.free_host(name))

    def _still_holds(self, plan: Plan, booking: Booking) -> bool:
        """Since a plan was made, a card can have failed, and pods that we did not place can have appeared."""
        node = self._nodes[plan.node]
        inventory = node.inventory
        sound = {
            device.id
            for device in inventory.devices
            if device.healthy and node.used(device.id).within(device.kind.capacity)
        }
        rest = node.without([plan.pod.metadata.uid]) if booking.partitions else node
        return (
            not any(
                each.mask & (rest.booked(each.device_id).mask | inventory.taken.get(each.device_id, 0))
                for each in booking.partitions
            )
            and booking.loads.keys() <= sound - inventory.cordoned
            and not any(node.closed_to(claim.request.family) for claim in plan.fitter.demand.claims)
            and not over_quota(self.quotas.allowances(booking.account, without=[booking]), booking.usage)
            and all(node.counted[name] <= inventory.allocatable.get(name, 0) for name, _ in booking.counts)
        )

    def _node(self, name: str) -> NodeState:
        if (node := self._nodes.get(name)) is None:
            node = self._nodes[name] = NodeState(name)
            self._table.set_node(node)
            self._hosts_changed([name])
        return node

    def _drop_if_unused(self, node: NodeState) -> None:
        if not node.bookings and not node.inventory.devices and node.inventory == Inventory():
            del self._nodes[node.name]
            self._table.remove(node.name)


def _hold_key(uid: str) -> str:
    return f"{uid}/hold"
