"""From the API server's objects to the ledger. The scheduler and the tools both fill theirs this way."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Generic, Protocol, TypeVar

from msgspec import structs

from placement.ledger.claims import CLAIMED, ClaimBook
from placement.ledger.foreign_nodes import ForeignNodes
from placement.ledger.ledger import Ledger
from placement.ledger.nominations import Nominations
from placement.ledger.quota_intake import QuotaIntake
from placement.ledger.records import State
from placement.state.inventory import IsAlive, lock_refusal, read_inventory
from placement.state.node import Inventory
from placement.state.occupants import occupant_of
from protocol import keys
from protocol._versions import is_newer
from protocol.accounting.demand import Ask
from protocol.booking import Booking, read_booking
from protocol.codecs.shared_lock import SHARED_LOCK
from protocol.errors import InputError
from protocol.family import Families
from protocol.objects import Node, Pod
from protocol.quota import Account
from protocol.requests import PodShape

Item = TypeVar("Item", Node, Pod)

_FLEETING = frozenset({keys.NODE_LOCK, SHARED_LOCK, keys.DEVICE_TREE, keys.DEVICE_USE})


class FeedSettings(Protocol):
    @property
    def families(self) -> Families: ...
    @property
    def node_labels(self) -> Mapping[str, str]: ...
    @property
    def release_init_early(self) -> bool: ...
    @property
    def subtract_foreign_memory(self) -> bool: ...
    @property
    def foreign_nodes(self) -> bool: ...
    @property
    def rival_namespaces(self) -> frozenset[str]: ...
    def ask_of(self, pod: Pod) -> Ask: ...
    def ask_of_containers(self, pod: Pod) -> Ask: ...
    def shape_of(self, pod: Pod) -> PodShape: ...


class Listener:
    """Override what you need. Each call comes once the ledger has the change, and must neither wait nor raise."""

    def node_seen(self, node: Node) -> None:
        """Every version, also one that changes no device."""

    def inventory_read(self, name: str, before: Inventory, now: Inventory) -> None: ...

    def node_gone(self, name: str) -> None: ...

    def pod_waits(self, pod: Pod) -> None: ...

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        """Every version of a bound pod. It has no booking if it asks for no device."""

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        """Deleted or finished. It may be one that was never seen. Its gang still lists it."""

    def pod_uids(self) -> Iterable[str]:
        """Those that it keeps, so that it is told of any that were deleted while the watch was broken."""
        return ()


class Intake(Generic[Item]):
    """What a watch of one kind of object feeds."""

    def __init__(
        self, uids: Callable[[], Iterable[str]], put: Callable[[Item], None], drop: Callable[[str], None]
    ) -> None:
        self._uids = uids
        self._put: Callable[[Item], None] = put
        self._drop = drop

    def uids(self) -> Iterable[str]:
        return self._uids()

    def put(self, item: Item) -> None:
        self._put(item)

    def drop(self, uid: str) -> None:
        self._drop(uid)


class Feed:
    def __init__(
        self,
        settings: FeedSettings,
        ledger: Ledger,
        *,
        is_alive: IsAlive = lambda *_: True,
        lists_occupants: bool = False,
        claims: ClaimBook | None = None,
    ) -> None:
        """`lists_occupants` costs memory for every pod of the cluster, and is needed only to choose victims."""
        self.nominations = Nominations(ledger, settings.families, ask_of=settings.ask_of)
        self.nodes = Intake(self._node_uids_before_a_list, self.put_node, self.drop_node)
        self.pods = Intake(self._pod_uids, self.put_pod, self.drop_pod)
        self.quotas = QuotaIntake(settings.families, ledger.quotas)
        self.foreign = ForeignNodes(ledger, settings.families, settings.rival_namespaces)
        self._settings = settings
        self._ledger = ledger
        self._is_alive = is_alive
        self._lists_occupants = lists_occupants
        self._claims = claims
        if claims:
            claims.charge_again = self._charge
        self._listeners: list[Listener] = []
        self._node_names: dict[str, str] = {}  # By UID.
        self._node_uids: dict[str, str] = {}
        self._digests: dict[str, int] = {}
        self._versions: dict[str, str] = {}
        self._ahead_of_the_watch: set[str] = set()

    def subscribe(self, listener: Listener) -> None:
        self._listeners.append(listener)

    # Nodes

    def put_node(self, node: Node) -> None:
        name, version = node.metadata.name, node.metadata.resource_version
        if name in self._ahead_of_the_watch and is_newer(self._versions[name], than=version):
            return
        self._ahead_of_the_watch.discard(name)
        uid = node.metadata.uid or name  # One from a file has none.
        earlier_uid = self._node_uids.get(name, uid)
        if earlier_uid != uid:
            self.drop_node(earlier_uid)  # Deleted and made again while the watch was broken.
        self._node_names[uid], self._node_uids[name] = name, uid
        self._versions[name] = version
        self._ledger.set_rules(node)
        for listener in self._listeners:
            listener.node_seen(node)

        # Most events are of a lock or a report, which say nothing of the devices.
        is_ours = self._settings.node_labels.items() <= node.metadata.labels.items()
        digest = hash((uid, is_ours, _digest_of(node)))
        if self._digests.get(name) != digest or name in self.foreign.unregistered:  # Its labels matter too.
            self._digests[name] = digest
            self.foreign.forget_node(name)
            self._set_inventory(name, self._read_inventory(node) if is_ours else Inventory())

    def put_node_early(self, node: Node) -> None:
        """From an answer of the API server. The watch may be broken, or still have older versions to come."""
        name = node.metadata.name
        if name in self._versions and is_newer(node.metadata.resource_version, than=self._versions[name]):
            self.put_node(node)
            self._ahead_of_the_watch.add(name)

    def _node_uids_before_a_list(self) -> Iterable[str]:
        self._ahead_of_the_watch.clear()  # Versions go back when etcd is restored.
        return self._node_names

    def drop_node(self, uid: str) -> None:
        name = self._node_names.pop(uid, None)
        if name is None:
            return
        del self._node_uids[name], self._digests[name], self._versions[name]
        self._ahead_of_the_watch.discard(name)
        self._ledger.drop_rules(name)
        self.foreign.forget_node(name)
        self._set_inventory(name, Inventory())
        for listener in self._listeners:
            listener.node_gone(name)

    def _read_inventory(self, node: Node) -> Inventory:
        families, subtract_foreign = self._settings.families, self._settings.subtract_foreign_memory
        inventory = read_inventory(node, families, is_alive=self._is_alive, subtract_foreign=subtract_foreign)
        return self.foreign.completed(node, inventory) if self._settings.foreign_nodes else inventory

    def _pods_changed_on(self, name: str) -> None:
        """A node's pods can tell that it is not foreign."""
        if node := self.foreign.unregistered.get(name):
            self._set_inventory(name, self._read_inventory(node))

    def _set_inventory(self, name: str, inventory: Inventory) -> None:
        known = self._ledger.nodes.get(name)
        before = known.inventory if known else Inventory()
        if inventory != before:
            self._ledger.set_inventory(name, inventory)
            self.foreign.seat_again(name)
        for listener in self._listeners:
            listener.inventory_read(name, before, inventory)

    # Pods

    def put_pod(self, pod: Pod) -> None:
        if pod.finished:
            self.drop_pod(pod.metadata.uid)
        elif self._claims and pod.spec.resource_claims:
            self._claims.put_pod(pod, self._take_in)
        else:
            self._take_in(pod)

    def _take_in(self, pod: Pod) -> None:
        if pod.spec.node_name:
            self._charge(pod)
        else:
            self.nominations.put(pod)
            self._ledger.gangs.put(pod)
            for listener in self._listeners:
                listener.pod_waits(pod)

    def put_unreadable_pod(self, uid: str, full_name: str, node_name: str, problem: str) -> None:
        """It may hold any card of its node, so that one node is closed."""
        if not node_name:
            return
        self.foreign.drop_pod(uid)
        known = self._ledger.booking(uid) if self._ledger.state(uid) is State.BOUND else None
        booking = known or Booking(node_name, full_name, {}, (), Account(), {})
        closing = structs.replace(booking, problem=f"pod {full_name} cannot be read: {problem}; delete the pod")
        self._ledger.charge(uid, closing, self._ledger.host_of(uid, on=node_name))

    def drop_pod(self, uid: str) -> None:
        self._release(uid)
        if self._claims:
            self._claims.drop_pod(uid)

    def _release(self, uid: str) -> None:
        self.nominations.drop(uid)
        self._ledger.unhold(uid)
        booking = self._ledger.release(uid)
        self._pods_changed_on(self.foreign.drop_pod(uid) or (booking.node if booking else ""))
        for listener in self._listeners:
            listener.pod_gone(uid, booking)
        self._ledger.gangs.drop(uid)

    def _charge(self, pod: Pod) -> None:
        uid, ledger, settings = pod.metadata.uid, self._ledger, self._settings
        ask, state = settings.ask_of_containers(pod), ledger.state(uid)
        booking = read_booking(pod, settings.families, release_init_early=settings.release_init_early, ask=ask)
        if state is not State.BOUND:  # The room that was held for it has served.
            self.nominations.drop(uid)
            ledger.unhold(uid)
        booking = self.foreign.put_pod(pod, booking)
        if self._claims and pod.spec.resource_claims:
            booking = self._claims.booking_with_claims(pod, booking)
        if booking is None:
            if state:
                self._release(uid)
            ledger.lowest_priority = min(ledger.lowest_priority, pod.spec.priority)
            ledger.charge_host(uid, sys.intern(pod.spec.node_name), ask.host)
        else:
            if state is None:  # Else it was seen when it was placed.
                with suppress(InputError):
                    ledger.waste.observe(settings.shape_of(pod))
            ledger.charge(uid, booking, ask.host)
        ledger.gangs.put(pod, ask.host)
        if self._lists_occupants and (occupant := occupant_of(pod, booking)):
            ledger.occupants.put(occupant)
        self._pods_changed_on(pod.spec.node_name)
        for listener in self._listeners:
            listener.pod_bound(pod, booking)

    def _pod_uids(self) -> Iterable[str]:
        ledger = self._ledger
        kept_by_listeners = (listener.pod_uids() for listener in self._listeners)
        in_the_ledger = (
            ledger.uids(),
            ledger.host_uids(),
            (uid for uid, hold in ledger.all_holds().items() if hold.reason != CLAIMED),
            ledger.occupants.uids(),
            ledger.gangs.uids(),
        )
        with_claims = self._claims.state.pods if self._claims else ()
        return chain(*in_the_ledger, self.foreign.uids(), with_claims, *kept_by_listeners)


def _digest_of(node: Node) -> int:
    facts = (item for item in node.metadata.annotations.items() if item[0] not in _FLEETING)
    return hash((lock_refusal(node), *facts, *node.status.allocatable.items(), *node.status.capacity.items()))
