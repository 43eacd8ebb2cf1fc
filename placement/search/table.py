"""Free room as arrays, updated in place, so that one request can rule out thousands of nodes at once."""

import copy
import itertools
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from placement.fit.bars import Bars
from placement.fit.fitter import Fitter
from placement.search.layouts import Layouts
from placement.search.needs import MOST_ROOM, Need, need_of
from placement.state.node import NodeState
from protocol.devices import Amount, Kind
from protocol.objects import Role
from protocol.requests import Host, Request

Mask = NDArray[np.bool_]
Columns = NDArray[np.intp]

_NO_ROOM = -1
_FIRST_WIDTH = 16
_MORE_THAN_ANY_NODE_HAS = 999


class RoomTable:
    """Each node has a column, and each of its devices a cell in it. A device that takes no pod has no memory.

    The arrays are wider than `names`, so that they seldom have to grow.
    """

    def __init__(self) -> None:
        self.kinds: list[Kind] = []
        """By id. Replaced, never changed: copies share the list, and with it what fitters have worked out for it."""
        self.names: list[str] = []
        """By column; empty for a spare one."""
        self.columns: dict[str, int] = {}
        self.has_topologies = False
        self.has_mixed_nodes = False
        self.columns_changed = 0
        """How often a node has come or gone."""
        self.newest_stamp = 0

        # By row and column: each device's kind, and what is free of it.
        self.kind_ids = np.zeros((1, _FIRST_WIDTH), dtype=np.intp)
        self.memory = np.full((1, _FIRST_WIDTH), _NO_ROOM, dtype=np.int32)
        self.compute = np.zeros((1, _FIRST_WIDTH), dtype=np.int32)
        self.slots = np.zeros((1, _FIRST_WIDTH), dtype=np.int32)
        self.masks = np.zeros((1, _FIRST_WIDTH), dtype=np.int32)
        """The places that partitions take."""

        # By column.
        self.fullness = np.zeros(_FIRST_WIDTH)
        self.host_cpu = np.zeros(_FIRST_WIDTH, dtype=np.int64)
        self.host_memory = np.zeros(_FIRST_WIDTH, dtype=np.int64)
        self.card_kind_ids = np.zeros(_FIRST_WIDTH, dtype=np.intp)
        """The kind of the node's cards, unless it `is_mixed`. A NIC is no card."""
        self.is_mixed = np.zeros(_FIRST_WIDTH, dtype=np.bool_)
        self.stamps = np.zeros(_FIRST_WIDTH, dtype=np.int64)
        """Raised whenever the column changes. A table and its copies never give out the same one."""
        self._layout_ids = np.zeros(_FIRST_WIDTH, dtype=np.int64)

        self._id_of_kind: dict[Kind, int] = {}
        self._spare_columns: list[int] = []
        self._layouts = Layouts()
        self._new_stamps = itertools.count(1)
        self._shares_nodes = False

    def copy(self) -> "RoomTable":
        """Either can then change without the other.

        Which nodes and devices there are seldom changes, so the two share that until it does.
        """
        self._shares_nodes = True
        twin = copy.copy(self)
        twin.memory = self.memory.copy()
        twin.compute = self.compute.copy()
        twin.slots = self.slots.copy()
        twin.masks = self.masks.copy()
        twin.fullness = self.fullness.copy()
        twin.host_cpu = self.host_cpu.copy()
        twin.host_memory = self.host_memory.copy()
        twin.stamps = self.stamps.copy()
        return twin

    def set_node(self, node: NodeState) -> None:
        self._stop_sharing_nodes()
        inventory = node.inventory
        column = self._column_for(node.name)
        self._grow_to_hold(len(inventory.devices), column)

        self.memory[:, column] = _NO_ROOM
        card_kind_ids = set()
        for row, device in enumerate(inventory.devices):
            kind_id = self._kind_id(device.kind)
            self.kind_ids[row, column] = kind_id
            if device.kind.capacity.memory_mib:
                card_kind_ids.add(kind_id)
        is_mixed = len(card_kind_ids) > 1
        self.card_kind_ids[column] = min(card_kind_ids, default=0)
        self.is_mixed[column] = is_mixed
        self._layout_ids[column] = self._layouts.id_of(inventory)
        self.has_mixed_nodes |= is_mixed
        self.has_topologies |= bool(inventory.topologies)
        self.update(node, inventory.rows)

    def update(self, node: NodeState, device_ids: Iterable[str]) -> None:
        """After a change in what is used of these devices."""
        column = self.columns[node.name]
        inventory = node.inventory
        for device_id in device_ids:
            row = inventory.rows.get(device_id)
            if row is None:
                continue
            device = inventory.devices[row]
            used = node.used(device_id)
            slots, memory, compute = _room_left(device.kind, used)
            if slots <= 0 or memory < 0 or device.fault or device_id in inventory.cordoned:
                memory = _NO_ROOM
            self.memory[row, column] = min(memory, MOST_ROOM)
            self.compute[row, column] = min(max(compute, 0), MOST_ROOM)
            self.slots[row, column] = max(slots, 0)
            self.masks[row, column] = used.mask
        self.fullness[column] = node.fullness()
        self.stamps[column] = self.newest_stamp = next(self._new_stamps)

    def set_host(self, name: str, free: Host) -> None:
        column = self.columns[name]
        self.host_cpu[column] = free.cpu_milli
        self.host_memory[column] = free.memory_mib
        self.stamps[column] = self.newest_stamp = next(self._new_stamps)

    def remove(self, name: str) -> None:
        self._stop_sharing_nodes()
        column = self.columns.pop(name)
        self.memory[:, column] = _NO_ROOM
        self.names[column] = ""
        self._spare_columns.append(column)
        self.columns_changed += 1

    def possible(self, fitter: Fitter, *, check_hosts: bool) -> Mask:
        """The nodes that may fit. Necessary, not sufficient: the exact fit has the last word."""
        possible = self._has_devices_for(fitter)
        if fitter.bars and self.kinds:
            possible &= ~self._barred(fitter.bars)
        if check_hosts:
            width, host = len(self.names), fitter.demand.host
            possible &= self.host_cpu[:width] >= host.cpu_milli
            possible &= self.host_memory[:width] >= host.memory_mib
        return possible

    def need(self, fitter: Fitter, request: Request) -> Need:
        return need_of(fitter, request, self.kinds)

    def has_room(self, need: Need) -> Mask:
        """By row and column."""
        width = len(self.names)
        has_room: Mask = self.memory[:, :width] >= self._by_cell(need.memory, need.same_memory)
        if need.same_compute != 0:
            has_room &= self.compute[:, :width] >= self._by_cell(need.compute, need.same_compute)
        return has_room

    def least_distances(self, fitter: Fitter, columns: Columns) -> NDArray[np.int64]:
        """For each node, a distance that no assignment there can beat."""
        distances = np.zeros(len(columns), dtype=np.int64)
        for claim in fitter.demand.claims:
            request = claim.request
            if request.count == 1 or request.follows:
                continue
            has_room = self.has_room(self.need(fitter, request))[:, columns]
            distances += self._layouts.least_distances(self._layout_ids[columns], has_room, request, fitter.policy)
        return distances

    def _barred(self, bars: Bars) -> Mask:
        """The nodes of which every card is barred. The exact fit sees to the others."""
        width = len(self.names)
        barred = np.zeros(width, dtype=np.bool_)
        if bars.kinds:
            by_kind = np.array([kind in bars.kinds for kind in self.kinds])
            barred = by_kind[self.card_kind_ids[:width]] & ~self.is_mixed[:width]
        barred[[self.columns[name] for name in bars.whole_nodes if name in self.columns]] = True
        return barred

    def _by_cell(self, by_kind: NDArray[np.int32], only_value: int | None) -> NDArray[np.int32] | int:
        if only_value is not None:
            return only_value
        return by_kind.take(self.kind_ids[:, : len(self.names)])

    def _has_devices_for(self, fitter: Fitter) -> Mask:
        claims = fitter.demand.claims
        if not claims:
            return np.ones(len(self.names), dtype=np.bool_)
        if not self.kinds:
            return np.zeros(len(self.names), dtype=np.bool_)
        if len(claims) == 1:
            return self._could_serve(self.need(fitter, claims[0].request))
        possible = self._has_enough_in_all(fitter)
        for request in {claim.request for claim in claims}:
            possible &= self._could_serve(self.need(fitter, request))
        return possible

    def _could_serve(self, need: Need) -> Mask:
        has_room = self.has_room(need)
        if need.devices == 1:
            has_one: Mask = np.logical_or.reduce(has_room)
            return has_one
        devices_with_room = has_room.sum(axis=0, dtype=np.uint16)  # Small integers are summed faster.
        has_enough: Mask = devices_with_room >= min(need.devices, _MORE_THAN_ANY_NODE_HAS)
        return has_enough

    def _has_enough_in_all(self, fitter: Fitter) -> Mask:
        """Whether a node's devices, added up, could hold the containers that run at the same time."""
        slots = memory = compute = 0
        for claim in fitter.demand.claims:
            if claim.role is Role.INIT:
                continue
            count = claim.request.count
            need = self.need(fitter, claim.request)
            slots += count
            memory += count * int(need.memory.min())
            compute += count * int(need.compute.min())

        width = len(self.names)
        is_open = self.memory[:, :width] != _NO_ROOM
        has_enough: Mask = self.slots[:, :width].sum(axis=0, where=is_open) >= slots
        has_enough &= self.memory[:, :width].sum(axis=0, where=is_open) >= memory
        has_enough &= self.compute[:, :width].sum(axis=0, where=is_open) >= compute
        return has_enough

    def _stop_sharing_nodes(self) -> None:
        if not self._shares_nodes:
            return
        self._shares_nodes = False
        self.names = self.names.copy()
        self.columns = self.columns.copy()
        self.kind_ids = self.kind_ids.copy()
        self.card_kind_ids = self.card_kind_ids.copy()
        self.is_mixed = self.is_mixed.copy()
        self._layout_ids = self._layout_ids.copy()
        self._id_of_kind = self._id_of_kind.copy()
        self._spare_columns = self._spare_columns.copy()

    def _kind_id(self, kind: Kind) -> int:
        kind_id = self._id_of_kind.get(kind)
        if kind_id is None:
            kind_id = len(self.kinds)
            self._id_of_kind[kind] = kind_id
            self.kinds = [*self.kinds, kind]
        return kind_id

    def _column_for(self, name: str) -> int:
        if name in self.columns:
            return self.columns[name]
        if self._spare_columns:
            column = self._spare_columns.pop()
            self.names[column] = name
        else:
            column = len(self.names)
            self.names.append(name)
        self.columns[name] = column
        self.columns_changed += 1
        return column

    def _grow_to_hold(self, devices: int, column: int) -> None:
        depth, width = self.memory.shape
        more_rows = max(devices - depth, 0)
        more_columns = width // 2 if column >= width else 0
        if not more_rows and not more_columns:
            return

        wider = (0, more_columns)
        deeper_and_wider = ((0, more_rows), wider)
        self.kind_ids = np.pad(self.kind_ids, deeper_and_wider)
        self.memory = np.pad(self.memory, deeper_and_wider, constant_values=_NO_ROOM)
        self.compute = np.pad(self.compute, deeper_and_wider)
        self.slots = np.pad(self.slots, deeper_and_wider)
        self.masks = np.pad(self.masks, deeper_and_wider)
        self.fullness = np.pad(self.fullness, wider)
        self.host_cpu = np.pad(self.host_cpu, wider)
        self.host_memory = np.pad(self.host_memory, wider)
        self.card_kind_ids = np.pad(self.card_kind_ids, wider)
        self.is_mixed = np.pad(self.is_mixed, wider)
        self.stamps = np.pad(self.stamps, wider)
        self._layout_ids = np.pad(self._layout_ids, wider)


def _room_left(kind: Kind, used: Amount) -> tuple[int, int, int]:
    """The slots, memory and compute that a device has left at most."""
    capacity = kind.capacity
    if kind.profiles:  # It counts as idle until no profile fits. Rounded cores bound nothing.
        is_full = all(mask & used.mask for profile in kind.profiles for mask in profile.masks)
        slots = 0 if is_full else capacity.slots
        return slots, capacity.memory_mib, MOST_ROOM
    slots = capacity.slots - used.slots
    memory = capacity.memory_mib - used.memory_mib
    compute = capacity.compute_milli - used.compute_milli
    return slots, memory, compute
