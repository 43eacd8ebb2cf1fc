"""The one what-if: pods removed, placed and grown, on top of the ledger and without touching it."""

import copy
from collections import ChainMap
from collections.abc import Collection, Container, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.ledger.allowed_nodes import AllowedNodes, why_ruled_out
from placement.ledger.books import Books
from placement.ledger.plans import booking_of, capped_charge
from placement.ledger.records import Plan, State, hold_key
from placement.search.finder import Finder
from placement.search.ranking import Search
from placement.search.recheck import why_no_room, why_unsound
from placement.search.table import RoomTable
from placement.state.hosts import host_minus, host_plus, host_shortfall, host_total
from placement.state.node import NodeState
from placement.state.occupants import Occupant
from placement.state.queues import Charge
from placement.state.quota import Allowance, counted_by_quotas, over_quota
from placement.steps import Steps, run_to_end
from protocol.booking import Booking
from protocol.devices import Amount
from protocol.objects import Pod
from protocol.quota import Account
from protocol.refusals import Reason, Refusal
from protocol.requests import NO_HOST, Assignment, Host

_NODES_ASKED_FOR_A_REFUSAL = 16


class Place(NamedTuple):
    """What a draft has given to one pod."""

    booking: Booking
    host: Host = NO_HOST
    pod: Pod | None = None
    """None if it is the growth of a pod that runs."""


class Draft:
    """From `Ledger.draft`. Dropping it undoes everything, and `Ledger.commit` turns its places into holds.

    It copies a node when it first changes it, and the table when it first searches after a change. The rest is read
    from the ledger, which may move on meanwhile: that is why `commit` checks again.

    kube-scheduler sees one pod at a time, so a draft itself checks CPU, memory, taints, selectors and node affinity.
    """

    def __init__(self, books: Books) -> None:
        self.books = books
        self.removed: dict[str, Occupant] = {}
        self.places: dict[str, Place] = {}
        self._copies: dict[str, NodeState] = {}
        self._host_freed: dict[str, Host] = {}  # By node. Negative where more has been placed than removed.
        self._uncounted: dict[str, Booking] = {}  # The ledger's bookings and holds that no longer count here.
        self._own_finder: Finder | None = None
        self._allowed: list[AllowedNodes] = []
        self._charges: dict[str, Charge] = {}  # Of the places, by UID, while there are queues.

    @property
    def nodes(self) -> Mapping[str, NodeState]:
        return ChainMap(self._copies, self.books.nodes)  # type: ignore[arg-type]

    @property
    def table(self) -> RoomTable:
        return self._finder().table

    def fork(self) -> "Draft":
        """Either can then change without the other."""
        twin = copy.copy(self)
        twin.removed, twin.places = dict(self.removed), dict(self.places)
        twin._copies, twin._host_freed = dict(self._copies), dict(self._host_freed)
        twin._uncounted, twin._charges = dict(self._uncounted), dict(self._charges)
        twin._own_finder, twin._allowed = None, []
        return twin

    def occupants_on(self, name: str) -> Sequence[Occupant]:
        return [occupant for occupant in self.books.occupants_on(name) if occupant.uid not in self.removed]

    def remove(self, uid: str) -> None:
        """As if that bound pod had gone. Nothing happens if it has, or is not bound."""
        occupant = self.books.occupant(uid)
        if occupant is None or uid in self.removed:
            return
        self._take_back(uid)
        self.removed[uid] = occupant
        self._uncount(self.books.counted_for(uid), occupant.node, self.books.host_of(uid, on=occupant.node))

    def place(self, pod: Pod, fitter: Fitter, nodes: Container[str]) -> Plan | Refusal:
        """On the best of those nodes. From here on the pod's earlier place or hold no longer counts, even if it is
        refused. A refusal is the nearest miss on the emptiest few nodes.
        """
        return run_to_end(self.placing(pod, fitter, nodes))

    def placing(self, pod: Pod, fitter: Fitter, nodes: Container[str]) -> Steps[Plan | Refusal]:
        """`place`, in steps. Nothing else may change this draft meanwhile."""
        if refusal := self._make_way_for(pod):
            return refusal
        yield from self._finder().preparing(fitter)
        for found in self._search(pod, fitter, nodes):
            if found and not self._over_queue_limit(Plan(pod, fitter, *found)):
                return self._adopt(pod, fitter, *found)
            yield
        return (yield from self._nearest_miss(pod, fitter, nodes))

    def place_on(self, pod: Pod, fitter: Fitter, name: str) -> Plan | Refusal:
        """`place` on one node, with no search."""
        outcome = self._make_way_for(pod) or self.try_on(pod, fitter, name)
        return outcome if isinstance(outcome, Refusal) else self._adopt(pod, fitter, name, outcome)

    def _adopt(self, pod: Pod, fitter: Fitter, name: str, assignment: Assignment) -> Plan:
        plan = Plan(pod, fitter, name, assignment)
        booking = booking_of(plan, self.books.queues)
        # No slice is to be made yet, and the loads' masks keep their places.
        self._add(pod.metadata.uid, Place(structs.replace(booking, partitions=()), fitter.demand.host, pod))
        return plan

    def try_on(self, pod: Pod, fitter: Fitter, name: str, *, without: Collection[str] = ()) -> Assignment | Refusal:
        """How a pod with no place or hold would fit that node, were those pods gone too. Changes nothing."""
        node = self._node(name)
        if refusal := why_ruled_out(self.books, pod, name) or self.host_refusal(
            fitter.demand.host, name, without=without
        ):
            return refusal
        leaving: dict[str, Booking] = {}
        for uid in without:
            leaving |= self.books.counted_for(uid)
        fit_pass = FitPass(fitter, self._allowances(fitter.account, without=leaving))
        outcome = fit_pass.place(node.without(leaving) if leaving else node)
        if isinstance(outcome, Refusal):
            return outcome
        return self._over_queue_limit(Plan(pod, fitter, name, outcome), without=leaving) or outcome

    def grow(self, uid: str, loads: Mapping[str, Amount], usage: Mapping[str, int]) -> Refusal | None:
        """Give a bound pod more of the devices that it has, in place of any earlier growth. `usage` is for quotas."""
        self._take_back(uid)
        running = self.books.booking(uid)
        if running is None or self.books.state(uid) is not State.BOUND or uid in self.removed:
            return Refusal(Reason.NODE_RULED_OUT, detail="only a pod that is bound there can grow")
        self.set_hold_aside(uid)
        growth = Booking(running.node, running.pod, loads, (), running.account, usage, ticket=running.ticket)
        node = self._node(running.node)
        if not loads.keys() <= node.inventory.rows.keys() & running.loads.keys():
            return Refusal(Reason.CARD_ID, detail="the node no longer lists its card")
        refusal = why_no_room(node, growth) or _takes_all_cores_beside_others(node, running, growth)
        refusal = refusal or over_quota(self._allowances(growth.account), usage) or self._passes_a_limit(uid, growth)
        if refusal is None:
            self._add(uid, Place(growth))
        return refusal

    def put(self, pod: Pod, booking: Booking, host: Host, *, waits_for_leftovers: bool = False) -> Refusal | None:
        """Give the pod exactly these devices, which were chosen earlier."""
        name = booking.node
        if refusal := self._make_way_for(pod) or why_ruled_out(self.books, pod, name):
            return refusal
        node = self._node(name)
        refusal = (
            why_unsound(node, booking)
            or why_no_room(node, booking, waits_for_leftovers=waits_for_leftovers)
            or self.host_refusal(host, name)
            or over_quota(self._allowances(booking.account), counted_by_quotas(booking))
            or self._passes_a_limit(pod.metadata.uid, booking)
        )
        if refusal is None:
            self._add(pod.metadata.uid, Place(booking, host, pod))
        return refusal

    def redone(self) -> "Draft | Refusal":
        """The same changes, made to the ledger as it is now."""
        fresh = Draft(self.books)
        for uid in self.removed:
            fresh.remove(uid)
        for uid in self.places:
            fresh.set_hold_aside(uid)
        for uid, place in self.places.items():
            if place.pod:
                refusal = fresh.put(place.pod, place.booking, place.host)
            else:
                refusal = fresh.grow(uid, place.booking.loads, place.booking.usage)
            if refusal:
                return refusal
        return fresh

    def allowed_for(self, pod: Pod, nodes: Container[str]) -> Container[str]:
        """Those of the nodes that its tolerations, selector and affinity allow."""
        return self._allowed_for(pod, nodes, self._finder())

    def spare_host(self, name: str) -> Host:
        """Of any node, also one without devices."""
        return host_plus(self.books.spare_host(name), self._host_freed.get(name, NO_HOST))

    def host_refusal(self, needed: Host, name: str, *, without: Collection[str] = ()) -> Refusal | None:
        node = self.books.nodes.get(name)
        if needed == NO_HOST or node is None or node.inventory.host == NO_HOST:
            return None
        freed = host_total(self.books.host_of(uid, on=name) for uid in without)
        return host_shortfall(needed, host_plus(self._free_host(name), freed))

    # Searching

    def _search(self, pod: Pod, fitter: Fitter, nodes: Container[str]) -> Search:
        finder = self._finder()
        allowed = self._allowed_for(pod, nodes, finder)
        possible = finder.table.possible(fitter, check_hosts=False) & ~allowed.ruled_out
        host, width = fitter.demand.host, len(possible)
        if host.cpu_milli:
            possible &= finder.table.host_cpu[:width] >= host.cpu_milli
        if host.memory_mib:
            possible &= finder.table.host_memory[:width] >= host.memory_mib
        fit_pass = FitPass(fitter, self._allowances(fitter.account))
        return finder.search(fit_pass, possible, allowed, last=self.books.last_choices())

    def _finder(self) -> Finder:
        if self._own_finder is None and self._copies:
            table = self.books.finder.table.copy()
            self._own_finder = Finder(self.nodes, table, self.books.waste.on_copy(table))
            for name, node in self._copies.items():
                self._show_in_table(name, node.inventory.rows)
        return self._own_finder or self.books.finder

    def _allowed_for(self, pod: Pod, nodes: Container[str], finder: Finder) -> AllowedNodes:
        """The members of a gang are alike, so a node that one cannot take is not asked about again."""
        for known in self._allowed:
            if known.is_for(pod, nodes, finder):
                return known
        self._allowed = [known for known in self._allowed if known.finder is finder]
        self._allowed.append(AllowedNodes(self.books, pod, nodes, finder))
        return self._allowed[-1]

    def _nearest_miss(self, pod: Pod, fitter: Fitter, nodes: Container[str]) -> Steps[Refusal]:
        names = (name for name in self._finder().emptiest_first() if name in nodes)
        refusals = []
        for name in islice(names, _NODES_ASKED_FOR_A_REFUSAL):
            yield
            if isinstance(outcome := self.try_on(pod, fitter, name), Refusal):
                refusals.append(outcome)
        return max(refusals, key=lambda refusal: refusal.nearness, default=Refusal(Reason.NODE_UNREGISTERED))

    # Counting

    def _make_way_for(self, pod: Pod) -> Refusal | None:
        uid = pod.metadata.uid
        if state := self.books.state(uid):
            return Refusal(Reason.NODE_RULED_OUT, detail=f"pod {pod.full_name} is already {state.value}")
        self._take_back(uid)
        self.set_hold_aside(uid)
        return None

    def set_hold_aside(self, uid: str) -> None:
        """`commit` counts it again, unless that pod has a place here."""
        key = hold_key(uid)
        hold = self.books.hold_of(uid)
        if hold and key in self.books.counted_for(uid) and key not in self._uncounted:
            self._uncount({key: hold.booking}, hold.node, hold.host)

    def _uncount(self, bookings: Mapping[str, Booking], name: str, host: Host) -> None:
        self._uncounted |= bookings
        self._free(name, keys=bookings, host=host)

    def _take_back(self, uid: str) -> None:
        self._charges.pop(uid, None)
        if place := self.places.pop(uid, None):
            self._free(place.booking.node, keys=[hold_key(uid)], host=place.host)

    def _add(self, uid: str, place: Place) -> None:
        self.places[uid] = place
        if self.books.queues.config:
            self._charges[uid] = self._charge_of(uid, place.booking)
        node = self._new_copy(place.booking.node)
        node.add(hold_key(uid), place.booking)
        self._host_freed[node.name] = host_minus(self._host_freed.get(node.name, NO_HOST), place.host)
        self._show_in_table(node.name, place.booking.loads)

    def _free(self, name: str, *, keys: Collection[str], host: Host) -> None:
        node = self._new_copy(name, without=keys)
        self._host_freed[name] = host_plus(self._host_freed.get(name, NO_HOST), host)
        self._show_in_table(name, node.inventory.rows)

    def _new_copy(self, name: str, *, without: Collection[str] = ()) -> NodeState:
        """For every change, since a fork may share the last copy."""
        node = self._copies[name] = self._node(name).without(without)
        return node

    def _node(self, name: str) -> NodeState:
        return self._copies.get(name) or self.books.nodes.get(name) or NodeState(name)

    def _show_in_table(self, name: str, device_ids: Collection[str]) -> None:
        if self._own_finder is None or name not in self._own_finder.table.columns or name not in self.books.nodes:
            return
        table, node = self._own_finder.table, self._copies[name]
        if len(device_ids) < len(node.inventory.devices) <= len(table.memory):
            table.update(node, device_ids)
        else:  # All of it, for which the table grows if the node has gained devices.
            table.set_node(node)
        table.set_host(name, self._free_host(name))

    def _free_host(self, name: str) -> Host:
        return host_plus(self.books.free_host(name), self._host_freed.get(name, NO_HOST))

    @property
    def charges(self) -> Collection[Charge]:
        """What its places count against their queues."""
        return self._charges.values()

    def _charge_of(self, uid: str, booking: Booking) -> Charge:
        return self.books.queues.charge_of(booking, self._node(booking.node), beside=self.books.booking(uid))

    def _passes_a_limit(self, uid: str, booking: Booking) -> Refusal | None:
        queues = self.books.queues
        if queues.config is None:
            return None
        return queues.refusal(self._charge_of(uid, booking), without=self._uncounted, adding=self.charges)

    def _over_queue_limit(self, plan: Plan, *, without: Collection[str] = ()) -> Refusal | None:
        queues = self.books.queues
        charge = capped_charge(queues, plan, self._node(plan.node)) if queues.config else None
        return queues.refusal(charge, without={*self._uncounted, *without}, adding=self.charges) if charge else None

    def _allowances(self, account: Account, *, without: Mapping[str, Booking] | None = None) -> list[Allowance]:
        if not self.books.quotas.has_any(account.namespace):
            return []
        gone = list((self._uncounted | dict(without or {})).values())
        added = [place.booking for place in self.places.values()]
        return self.books.quotas.allowances(account, without=gone, adding=added)


def _takes_all_cores_beside_others(node: NodeState, running: Booking, growth: Booking) -> Refusal | None:
    """All of a card's cores mean the card to oneself."""
    for device_id, more in growth.loads.items():
        capacity = node.inventory.devices[node.inventory.rows[device_id]].kind.capacity
        own = running.loads[device_id]
        takes_all = more.compute_milli > 0 and own.compute_milli + more.compute_milli == capacity.compute_milli
        if takes_all and node.used(device_id).slots > own.slots:
            return Refusal(Reason.CARD_NOT_IDLE)
    return None
