"""Nodes that only a vendor's own plugin serves: telling them from ours, and seating their pods.

Such a node says how many cards it has, and its kubelet picks among them. So each card here is a made-up *seat*, and a
pod takes as many seats as it asks for cards. From there on, the ledger treats them as it does any device.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from cachetools import LRUCache
from msgspec import structs

from placement.ledger.books import Books
from placement.ledger.records import State
from placement.state.node import Inventory, NodeState
from protocol import keys
from protocol.accounting.usage import usage_of_loads
from protocol.booking import Booking
from protocol.devices import Device
from protocol.family import Families, Family, Names
from protocol.objects import Node, Pod
from protocol.quantity import whole_quantity
from protocol.resources import host_of

_REMEMBERED_NODES = 20_000
_COMPONENT, _NAME = "app.kubernetes.io/component", "app.kubernetes.io/name"


class ForeignNodes:
    def __init__(self, books: Books, families: Families, plugin_namespaces: Collection[str]) -> None:
        """Only pods in `plugin_namespaces` count as plugins, so that no tenant can close a node. Empty means all."""
        self.unregistered: dict[str, Node] = {}
        """The nodes that advertise cards and have no register. They are foreign, unless something speaks against it."""
        self._books = books
        self._families = families
        self._plugin_namespaces = plugin_namespaces
        self._plugin_pods: dict[str, dict[str, str]] = {}  # By node and UID, the pod's name.
        self._unassigned: dict[str, dict[str, Booking]] = {}  # By node and UID, the booking without seats.
        self._node_of: dict[str, str] = {}  # Of both kinds of pod.
        self._seated: set[str] = set()
        self._registered_counts: LRUCache[tuple[str, str], int] = LRUCache(_REMEMBERED_NODES)

    # Nodes

    def completed(self, node: Node, inventory: Inventory) -> Inventory:
        """With the node's foreign cards, if it has any."""
        name = node.metadata.name
        for family in self._families.values():
            cards = self._unregistered_cards(node, family)
            if not cards:
                continue
            self.unregistered[name] = node
            if not self.why_ours(node, family.names):
                devices = (*inventory.devices, *cards)
                inventory = replace(inventory, devices=devices, host=host_of(node.status.allocatable))
        return inventory

    def forget_node(self, name: str) -> None:
        self.unregistered.pop(name, None)

    def why_ours(self, node: Node, names: Names) -> str:
        """For a node with no register: the sign that one is late or lost."""
        name = node.metadata.name
        if plugin_pods := self._plugin_pods.get(name):
            return f"pod {min(plugin_pods.values())} is a plugin that registers its cards"
        for key in (names.handshake, names.topology, names.link_scores):
            if key in node.metadata.annotations:
                return f"it has the annotation {key}"
        if pod_name := next(iter(self._assigned_pods(name, names)), ""):
            return f"pod {pod_name} has a card there that another plugin would give out again"
        if (name, names.family) in self._registered_counts:
            return "it had a register, and its kubelet still counts the same devices"
        return ""

    def _unregistered_cards(self, node: Node, family: Family) -> Sequence[Device]:
        names = family.names
        key = node.metadata.name, names.family
        count = whole_quantity(node.status.capacity.get(names.count_resource, 0))
        if names.register in node.metadata.annotations:
            if count:
                self._registered_counts[key] = count
            return ()
        cards = family.foreign_devices(node)
        has_another_plugin = self._registered_counts.get(key) != count or not any(card.healthy for card in cards)
        if cards and has_another_plugin:
            self._registered_counts.pop(key, None)
        return cards

    def _assigned_pods(self, name: str, names: Names) -> Iterable[str]:
        state, unassigned = self._books.nodes.get(name), self._unassigned.get(name, {})
        for uid, booking in state.bookings.items() if state else ():
            is_assigned = booking.loads and uid not in unassigned and self._books.state(uid) is State.BOUND
            if is_assigned and any(names.is_served(resource) for resource, _ in booking.counts):
                yield booking.pod

    # Pods

    def uids(self) -> Iterable[str]:
        return self._node_of

    def put_pod(self, pod: Pod, booking: Booking | None) -> Booking | None:
        """For a bound pod. Returns what to charge it."""
        uid, name, annotations = pod.metadata.uid, pod.spec.node_name, pod.metadata.annotations
        if booking is None:
            if self._is_plugin(pod):
                self._plugin_pods.setdefault(name, {})[uid] = pod.full_name
                self._node_of[uid] = name
            return None
        # An earlier scheduler may have left its plan for another node on the pod.
        assigned_node = annotations.get(keys.ASSIGNED_NODE, name if booking.loads else "")
        if assigned_node == name and keys.ADOPTED not in annotations:
            self.drop_pod(uid)
            return booking
        self._unassigned.setdefault(name, {})[uid] = booking
        self._node_of[uid] = name
        return self._with_seats(uid, booking)

    def drop_pod(self, uid: str) -> str:
        """Returns its node's name, if the pod was one that matters here."""
        name = self._node_of.pop(uid, "")
        if name:
            self._seated.discard(uid)
            for by_node in (self._plugin_pods, self._unassigned):
                if name in by_node:
                    by_node[name].pop(uid, None)
                    if not by_node[name]:
                        del by_node[name]
        return name

    def seat_again(self, name: str) -> None:
        """After a change in the node's inventory."""
        books = self._books
        for uid, unseated in self._unassigned.get(name, {}).items():
            booking, occupant = self._with_seats(uid, unseated), books.occupants.get(uid)
            books.charge(uid, booking, books.host_of(uid, on=name))
            if occupant:
                books.occupants.put(structs.replace(occupant, booking=booking))

    def _with_seats(self, uid: str, booking: Booking) -> Booking:
        state = self._books.nodes.get(booking.node) or NodeState(booking.node)
        seats = [device for device in state.inventory.devices if device.kind.is_foreign]
        if not seats:
            return self._without_seats(uid, booking)
        names = self._families[seats[0].kind.family].names
        count = dict(booking.counts).get(names.count_resource, 0)
        if not count:
            return booking
        self._seated.add(uid)
        seats.sort(key=lambda seat: self._claim_on(seat, state, uid))
        loads = {seat.id: seat.kind.capacity for seat in seats[:count]}
        return structs.replace(booking, loads=loads, usage=usage_of_loads(loads, names), problem="")

    def _without_seats(self, uid: str, booking: Booking) -> Booking:
        """When our plugin takes a node over, a pod that has not started yet may have a card already."""
        if uid not in self._seated or booking.loads or booking.problem:
            return booking
        problem = f"pod {booking.pod} may have a card that another plugin gave it; delete the pod or let it end"
        return structs.replace(booking, problem=problem)

    def _claim_on(self, seat: Device, state: NodeState, uid: str) -> tuple[bool, ...]:
        """The pod takes the seats for which this is least."""
        holders = {key for key, booking in state.bookings.items() if seat.id in booking.loads}
        others = holders - self._books.counted_for(uid).keys()
        is_taken = any(self._books.state(key) is State.BOUND for key in others)
        return is_taken, not seat.healthy, bool(others), uid not in holders

    def _is_plugin(self, pod: Pod) -> bool:
        labels = pod.metadata.labels
        component = labels.get(_COMPONENT)
        is_ours = component == "device-plugin" and labels.get(_NAME) == "slicewise"
        may_count = not self._plugin_namespaces or pod.metadata.namespace in self._plugin_namespaces
        return may_count and (is_ours or component == "hami-device-plugin")
