"""The ledger's bookkeeping: every booking and hold counts on its node, in the table and against its quotas."""

import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager

from placement.ledger.records import Entry, Hold, Plan, State, hold_key, uid_of_key
from placement.search.builds import Builds
from placement.search.finder import Finder
from placement.search.table import RoomTable
from placement.search.waste import WasteModel
from placement.state.gangs import GangBook
from placement.state.hosts import HostBook, host_minus, host_plus
from placement.state.idleness import Idleness
from placement.state.node import Inventory, NodeState
from placement.state.occupants import Occupant, OccupantBook
from placement.state.queues import QueueBook
from placement.state.quota import QuotaBook
from protocol.booking import Booking
from protocol.codecs.nomination import Victim
from protocol.devices import Kind
from protocol.objects import Metadata, Node, NodeStatus
from protocol.queues.config import QueueConfig
from protocol.queues.tickets import UNCHARGED
from protocol.requests import NO_HOST, Host
from protocol.resources import host_of


class Books:
    """Counts, and decides nothing. A change to one pod or one node costs the same however large the cluster is."""

    def __init__(
        self,
        *,
        clock: Callable[[], float],
        on_room: Callable[[str], None] = lambda node: None,
        quotas: QuotaBook | None = None,
    ) -> None:
        self.clock = clock
        self.quotas = quotas or QuotaBook()
        self.occupants = OccupantBook()
        """Filled only where something may evict."""
        self.gangs = GangBook()
        self.queues = QueueBook()
        self.nodes_changed = 0
        """How often a node's devices, labels or taints have changed."""
        self.lowest_priority = 0
        """No bound pod has a lower one, with or without devices."""
        self.on_entry: Callable[[str], None] | None = None
        """Told the UID of a pod whose booking has come, changed or gone."""
        self.sharers_of: Callable[[str], Collection[str]] = lambda uid: ()
        """The pods that keep some of this one's devices for as long as they stay."""
        self._on_room = on_room
        self._nodes: dict[str, NodeState] = {}
        self._nodes_by_kind: Counter[Kind] = Counter()
        self._rules: dict[str, Node] = {}
        self._host_sizes: dict[str, Host] = {}
        self._last_choices: dict[str, float] = {}  # Until when, by node.
        self._entries: dict[str, Entry] = {}
        self._deadlines: OrderedDict[str, float] = OrderedDict()  # Of reservations, the earliest first.
        self._holds: dict[str, Hold] = {}
        self._counted_holds: dict[str, Hold] = {}
        self._left_behind: dict[str, set[str]] = {}  # The UIDs of holds, by their `left_by`.
        self._hosts = HostBook()
        self._held_hosts = HostBook()
        self._table = RoomTable()
        self.waste = WasteModel(self._table)
        self._builds = Builds(self._table)
        self.finder = Finder(self._nodes, self._table, self.waste)
        self.idleness = Idleness(self.occupants, self.gangs, self._nodes)

    # Nodes

    @property
    def nodes(self) -> Mapping[str, NodeState]:
        return self._nodes

    @property
    def kinds(self) -> Collection[Kind]:
        """Of the devices that nodes have now."""
        return self._nodes_by_kind.keys()

    def fullness(self, name: str) -> float:
        if name not in self._nodes:
            return 0.0
        return float(self._table.fullness[self._table.columns[name]])

    def set_inventory(self, name: str, inventory: Inventory) -> None:
        """An empty inventory stands for a node that is gone."""
        node = self._node(name)
        has_changed = inventory != node.inventory
        if has_changed:
            self._count_kinds(before=node.inventory, now=inventory)
            self.queues.count_cards(before=node.inventory, now=inventory)
            self.nodes_changed += 1
            node.inventory = inventory
            self._charge_queues(node, node.bookings)
            self._table.set_node(node)
            self._builds.put(node)
            self._hosts_changed([name])
        self._drop_if_unused(node)
        if has_changed:
            self._on_room(name)

    def look_again_at(self, name: str) -> None:
        """Something that the fit reads of the node has changed, outside its inventory."""
        if node := self._nodes.get(name):
            self.nodes_changed += 1
            self._table.set_node(node)
            self._hosts_changed([name])
            self._on_room(name)

    def choose_last(self, name: str, *, for_s: float) -> None:
        """For so long, the node gets only the pods that fit no other."""
        self._last_choices[name] = self.clock() + for_s

    def last_choices(self) -> Collection[str]:
        if self._last_choices:
            now_s = self.clock()
            self._last_choices = {name: until_s for name, until_s in self._last_choices.items() if until_s > now_s}
        return self._last_choices

    def rules_of(self, name: str) -> Node | None:
        """The node's name, labels and taints."""
        return self._rules.get(name)

    def set_rules(self, node: Node) -> None:
        name, labels = node.metadata.name, node.metadata.labels
        self._host_sizes[name] = host_of(node.status.allocatable)
        known = self._rules.get(name)
        if known is None or known.metadata.labels != labels or known.spec != node.spec:
            # Nodes of one pool have nearly the same labels, and often a hundred.
            shared = {sys.intern(key): sys.intern(value) for key, value in labels.items()}
            self._rules[name] = Node(Metadata(name, labels=shared), node.spec, NodeStatus())
            self.nodes_changed += 1

    def drop_rules(self, name: str) -> None:
        self._rules.pop(name, None)
        self._host_sizes.pop(name, None)

    def all_node_names(self) -> KeysView[str]:
        """With or without devices."""
        return self._rules.keys()

    # CPU and memory

    def host_uids(self) -> Collection[str]:
        """Of the pods that take CPU or memory, with or without a booking."""
        return self._hosts.uids()

    def used_host(self, name: str) -> Host:
        """By pods and by holds."""
        if name in self._held_hosts.nodes():
            return host_plus(self._hosts.used(name), self._held_hosts.used(name))
        return self._hosts.used(name)

    def free_host(self, name: str) -> Host:
        return host_minus(self._nodes[name].inventory.host, self.used_host(name))

    def spare_host(self, name: str) -> Host:
        """Like `free_host`, for any node."""
        return host_minus(self._host_sizes.get(name, NO_HOST), self.used_host(name))

    def host_of(self, uid: str, *, on: str) -> Host:
        """What the pod and its hold take of that node."""
        return host_plus(self._hosts.taken_by(uid, on=on), self._held_hosts.taken_by(uid, on=on))

    def charge_host(self, uid: str, name: str, host: Host) -> None:
        self._hosts_changed(self._hosts.put(uid, name, host))

    # Queues

    def set_queues(self, config: QueueConfig | None) -> None:
        self.queues.configure(config)
        for node in self._nodes.values():
            self._charge_queues(node, node.bookings)

    def _charge_queues(self, node: NodeState, keys: Iterable[str]) -> None:
        for key in keys if self.queues.config else ():
            if node.bookings[key].ticket is UNCHARGED:
                continue
            uid = uid_of_key(key)
            grown = self.booking(uid) if uid != key else None  # Only a pod that grows has both a booking and a hold.
            self.queues.add(key, self.queues.charge_of(node.bookings[key], node, beside=grown))

    # Bookings

    def uids(self) -> Collection[str]:
        return self._entries.keys()

    def state(self, uid: str) -> State | None:
        entry = self._entries.get(uid)
        return entry.state if entry else None

    def plan(self, uid: str) -> Plan | None:
        entry = self._entries.get(uid)
        return entry.plan if entry else None

    def booking(self, uid: str) -> Booking | None:
        entry = self._entries.get(uid)
        return entry.booking if entry else None

    def counted_for(self, uid: str) -> dict[str, Booking]:
        """The pod's booking and its hold, as far as they count now, each under the key that its node has for it."""
        counted = {}
        if entry := self._entries.get(uid):
            counted[uid] = entry.booking
        if hold := self._counted_holds.get(uid):
            counted[hold_key(uid)] = hold.booking
        return counted

    def occupant(self, uid: str) -> Occupant | None:
        """None unless the pod is bound."""
        entry = self._entries.get(uid)
        known = self.occupants.get(uid)
        if known or entry is None or entry.state is not State.BOUND:
            return known
        booking = entry.booking
        return Occupant(uid, booking.pod, booking.node, booking.priority, booking, is_leaving=booking.is_leaving)

    def occupants_on(self, name: str) -> Sequence[Occupant]:
        listed = list(self.occupants.on(name))
        node = self._nodes.get(name)
        unlisted = [uid for uid in node.bookings if self.occupants.get(uid) is None] if node else []
        return listed + [occupant for uid in unlisted if (occupant := self.occupant(uid))]

    def charge(self, uid: str, booking: Booking, host: Host = NO_HOST) -> None:
        self.lowest_priority = min(self.lowest_priority, booking.priority)
        self._put(uid, Entry(State.BOUND, booking))
        self.charge_host(uid, booking.node, host)

    def release(self, uid: str) -> Booking | None:
        self._deadlines.pop(uid, None)
        self._hosts_changed(self._hosts.drop(uid))
        self.occupants.drop(uid)
        entry = self._entries.pop(uid, None)
        if entry is None:
            return None
        self._remove(uid, entry.booking)
        self._count_hold(uid)
        if self.on_entry:
            self.on_entry(uid)
        self._on_room(entry.booking.node)
        self.queues.tell_of_room(entry.booking)
        return entry.booking

    # Holds

    def holds(self) -> Mapping[str, Booking]:
        return {uid: hold.booking for uid, hold in self._holds.items()}

    def all_holds(self) -> Mapping[str, Hold]:
        return self._holds

    def hold_of(self, uid: str) -> Hold | None:
        return self._holds.get(uid)

    def counted_holds(self) -> list[Booking]:
        """Those that do not stand aside."""
        return [hold.booking for hold in self._counted_holds.values()]

    def doomed(self) -> set[str]:
        """The UIDs of the pods that some hold waits for."""
        return {victim.uid for hold in self._holds.values() for victim in hold.awaited}

    def holds_left_by(self, uid: str) -> Collection[str]:
        return self._left_behind.get(uid, ())

    def has_gone(self, uid: str) -> bool:
        """Whether a bound pod has, and all its room is free."""
        return self.occupant(uid) is None and uid not in self._left_behind

    def still_awaited(self, victims: Sequence[Victim]) -> list[Victim]:
        return [victim for victim in victims if not self.has_gone(victim.uid)]

    def hold(self, uid: str, booking: Booking) -> None:
        self.put_hold(uid, Hold(booking, reason="Held"))

    def put_hold(self, uid: str, hold: Hold) -> None:
        """In place of the pod's earlier one."""
        self.unhold(uid)
        self._holds[uid] = hold
        if hold.left_by:
            self._left_behind.setdefault(hold.left_by, set()).add(uid)
        self._count_hold(uid)

    def unhold(self, uid: str) -> Booking | None:
        self._set_hold_aside(uid)
        hold = self._holds.pop(uid, None)
        if hold is None:
            return None
        if hold.left_by:
            self._left_behind[hold.left_by].discard(uid)
            if not self._left_behind[hold.left_by]:
                del self._left_behind[hold.left_by]
        self._on_room(hold.node)
        self.queues.tell_of_room(hold.booking)
        return hold.booking

    @contextmanager
    def hold_aside(self, uid: str) -> Iterator[None]:
        """For questions about the pod itself, which its own hold must not keep out. Never wait inside."""
        self._set_hold_aside(uid)
        try:
            yield
        finally:
            self._count_hold(uid)

    def _count_hold(self, uid: str) -> None:
        """Unless the pod is being placed: then its reservation stands for the hold."""
        hold = self._holds.get(uid)
        if hold is None or uid in self._counted_holds or self.state(uid) in (State.RESERVED, State.BINDING):
            return
        self._counted_holds[uid] = hold
        self._add(hold_key(uid), hold.booking)
        self._hosts_changed(self._held_hosts.put(uid, hold.node, hold.host))

    def _set_hold_aside(self, uid: str) -> None:
        if hold := self._counted_holds.pop(uid, None):
            self._hosts_changed(self._held_hosts.drop(uid))
            self._remove(hold_key(uid), hold.booking)

    # Keeping the nodes, the table and the quotas in step

    def _put(self, uid: str, entry: Entry) -> None:
        self._deadlines.pop(uid, None)
        previous = self._entries.get(uid)
        if previous is None or previous.booking != entry.booking:
            if previous:
                self.release(uid)
            self._add(uid, entry.booking)
        elif previous.state is entry.state is State.BOUND:
            return
        self._entries[uid] = entry
        if self.on_entry:
            self.on_entry(uid)
        if uid not in self._holds:
            return
        if entry.state is State.BOUND:
            self._count_hold(uid)
        else:
            self._set_hold_aside(uid)

    def _add(self, key: str, booking: Booking) -> None:
        node = self._node(booking.node)
        node.add(key, booking)
        if booking.problem:
            self._builds.put(node)
        self.quotas.add(booking)
        if self.queues.config:
            self._charge_queues(node, (key,))
        self._table.update(node, booking.loads)

    def _remove(self, key: str, booking: Booking) -> None:
        node = self._nodes[booking.node]
        node.remove(key)
        if booking.problem:
            self._builds.put(node)
        self.quotas.add(booking, -1)
        self.queues.remove(key)
        self._table.update(node, booking.loads)
        self._drop_if_unused(node)

    def _count_kinds(self, *, before: Inventory, now: Inventory) -> None:
        self._nodes_by_kind.update({device.kind for device in now.devices})
        for kind in {device.kind for device in before.devices}:
            self._nodes_by_kind[kind] -= 1
            if not self._nodes_by_kind[kind]:
                del self._nodes_by_kind[kind]

    def _hosts_changed(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._nodes:
                self._table.set_host(name, self.free_host(name))

    def _node(self, name: str) -> NodeState:
        node = self._nodes.get(name)
        if node is None:
            node = self._nodes[name] = NodeState(name)
            self._table.set_node(node)
            self._hosts_changed([name])
        return node

    def _drop_if_unused(self, node: NodeState) -> None:
        if not node.bookings and not node.inventory.devices and node.inventory == Inventory():
            del self._nodes[node.name]
            self._table.remove(node.name)
