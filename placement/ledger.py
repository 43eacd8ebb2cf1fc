"""Who holds what, on every node."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from placement.fit import Fitter
from placement.node import Inventory, NodeState
from placement.quota import QuotaBook, over_quota
from placement.table import RoomTable
from protocol.booking import Booking, plan_booking
from protocol.objects import Pod
from protocol.policy import NodePolicy
from protocol.refusals import Refusal
from protocol.requests import Assignment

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


class _Entry(NamedTuple):
    state: State
    booking: Booking
    plan: Plan | None = None


class Ledger:
    """The one owner of bookings. A pod, known by its UID, has at most one, and it counts in every state.

        (none) --reserve--> RESERVED --start_binding--> BINDING --charge--> BOUND --release--> (none)

    - RESERVED lapses by itself. `start_binding` needs no reservation: it fits again where it must.
    - BINDING never lapses, since a Binding may land at any time. `cancel` ends it once none can.
    - Only what the API server reports leads to `charge` and `release`. Both work from any state.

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
        self._clock = clock
        self._on_room = on_room
        self._nodes: dict[str, NodeState] = {}
        self._entries: dict[str, _Entry] = {}
        self._deadlines: OrderedDict[str, float] = OrderedDict()
        self._table = RoomTable()

    @property
    def nodes(self) -> Mapping[str, NodeState]:
        return self._nodes

    def uids(self) -> Collection[str]:
        return self._entries.keys()

    def state(self, uid: str) -> State | None:
        return entry.state if (entry := self._entries.get(uid)) else None

    def plan(self, uid: str) -> Plan | None:
        return entry.plan if (entry := self._entries.get(uid)) else None

    def fullness(self, name: str) -> float:
        return self._table.fullness(name) if name in self._nodes else 0.0

    def set_inventory(self, name: str, inventory: Inventory) -> None:
        """An empty inventory stands for a node that is gone."""
        node = self._node(name)
        changed = inventory != node.inventory
        node.inventory = inventory
        if changed or not inventory.devices:
            self._refresh(node)
        if changed:
            self._on_room(name)

    def fits(self, fitter: Fitter, names: Collection[str]) -> Iterator[tuple[str, Assignment]]:
        """The nodes among `names` that fit, best first. Lazy: use it up before the ledger changes."""
        allowed = set(names)
        candidates = self._table.candidates(fitter, fullest_first=fitter.policy.node is NodePolicy.BINPACK)
        for name, outcome in self.place_on_each(fitter, (name for name in candidates if name in allowed)):
            if not isinstance(outcome, Refusal):
                yield name, outcome

    def place_on_each(self, fitter: Fitter, names: Iterable[str]) -> Iterator[tuple[str, Assignment | Refusal]]:
        """One pass of the exact fit. Lazy, like `fits`."""
        fitter.start_pass(self.quotas.allowances(fitter.account))
        for name in names:
            yield name, fitter.place(self._nodes.get(name) or NodeState(name))

    def place(self, fitter: Fitter, name: str, *, without: Collection[str] = ()) -> Assignment | Refusal:
        node = self._nodes.get(name) or NodeState(name)
        leaving = [self._entries[uid].booking for uid in without if uid in self._entries]
        fitter.start_pass(self.quotas.allowances(fitter.account, without=leaving))
        return fitter.place(node.without(without) if leaving else node)

    def reserve(self, pod: Pod, fitter: Fitter, names: Collection[str]) -> Plan | None:
        """Hold the best place for a pod that is neither BINDING nor BOUND. Its earlier reservation goes first."""
        uid = pod.metadata.uid
        self.cancel(uid)
        for name, assignment in self.fits(fitter, names):
            plan = self._hold(State.RESERVED, Plan(pod, fitter, name, assignment))
            self._deadlines[uid] = self._clock() + RESERVATION_LIFETIME_S
            return plan
        return None

    def start_binding(self, pod: Pod, fitter: Fitter, name: str) -> Plan | Refusal:
        """Keep the pod's place on this node if it still holds, else fit again. After a refusal the pod holds nothing.

        Not for a pod that is BOUND, or whose Binding may be under way.
        """
        uid = pod.metadata.uid
        entry = self._entries.get(uid)
        if entry and entry.plan and entry.plan.node == name and self._still_holds(entry.plan, entry.booking):
            return self._hold(State.BINDING, entry.plan)
        self.cancel(uid)
        outcome = self.place(fitter, name)
        return outcome if isinstance(outcome, Refusal) else self._hold(State.BINDING, Plan(pod, fitter, name, outcome))

    def cancel(self, uid: str) -> None:
        """Drop a plan. A bound pod keeps its charge."""
        if self.state(uid) is not State.BOUND:
            self.release(uid)

    def lapse(self) -> None:
        now = self._clock()
        while self._deadlines and next(iter(self._deadlines.values())) <= now:
            self.release(next(iter(self._deadlines)))

    def charge(self, uid: str, booking: Booking) -> None:
        self._put(uid, _Entry(State.BOUND, booking))

    def release(self, uid: str) -> Booking | None:
        self._deadlines.pop(uid, None)
        if (entry := self._entries.pop(uid, None)) is None:
            return None
        node = self._nodes[entry.booking.node]
        node.remove(uid)
        self.quotas.add(entry.booking, -1)
        self._refresh(node)
        self._on_room(node.name)
        return entry.booking

    def _hold(self, state: State, plan: Plan) -> Plan:
        booking = plan_booking(plan.pod, plan.node, plan.fitter.demand, plan.assignment, plan.fitter.families)
        self._put(plan.pod.metadata.uid, _Entry(state, booking, plan))
        return plan

    def _put(self, uid: str, entry: _Entry) -> None:
        self._deadlines.pop(uid, None)
        previous = self._entries.get(uid)
        if previous is None or previous.booking != entry.booking:
            self.release(uid)
            node = self._node(entry.booking.node)
            node.add(uid, entry.booking)
            self.quotas.add(entry.booking)
            self._refresh(node)
        self._entries[uid] = entry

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
            self._table.update(node)
        return node

    def _refresh(self, node: NodeState) -> None:
        if node.bookings or node.inventory != Inventory():
            self._table.update(node)
        else:
            del self._nodes[node.name]
            self._table.remove(node.name)
