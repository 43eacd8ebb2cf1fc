"""Free room as arrays, updated in place, so that one request can rule out thousands of nodes at once."""

import copy
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.fit.affinity import node_distance
from placement.fit.fitter import Fitter
from placement.fit.tightness import best_tightness
from placement.state.node import Inventory, NodeState
from protocol.devices import Kind
from protocol.objects import Role
from protocol.refusals import Refusal
from protocol.requests import Host, Request
from protocol.text import INT32_MAX
from protocol.topology import Shape

Mask = NDArray[np.bool_]
Columns = NDArray[np.intp]

_NO_ROOM = -1
_IMPOSSIBLE = INT32_MAX
_MOST = INT32_MAX - 1
_KEYED_DEVICES = 40  # As many as fit in one integer, beside a layout's number.

_Layout = tuple[tuple[str, int, Shape], ...]
"""For each family with a topology: the row of its first device, and its shape."""


class Need(NamedTuple):
    """What a request takes at least of one device of each kind, and on how many devices."""

    memory: NDArray[np.int32]
    compute: NDArray[np.int32]
    devices: int
    same_memory: int | None
    """The one value of `memory`, if it has only one; like `same_compute`."""
    same_compute: int | None


class RoomTable:
    """Each node has a column, and each of its devices a cell in it. A device that takes no pod has no memory."""

    def __init__(self) -> None:
        self.kinds: list[Kind] = []
        """Replaced, never changed: copies share the list, and with it what fitters have worked out for it."""
        self.names: list[str] = []
        self.columns: dict[str, int] = {}
        self.kind_ids = np.zeros((1, 16), dtype=np.intp)
        self.memory = np.full((1, 16), _NO_ROOM, dtype=np.int32)
        self.compute = np.zeros((1, 16), dtype=np.int32)
        self.slots = np.zeros((1, 16), dtype=np.int32)
        self.fullness = np.zeros(16)
        self.host_cpu = np.zeros(16, dtype=np.int64)
        self.host_memory = np.zeros(16, dtype=np.int64)
        self.stamps = np.zeros(16, dtype=np.int64)
        """Each column's is raised whenever it changes. A table and its copies never give out the same one."""
        self.has_topologies = False
        self._new_stamps = itertools.count(1)
        self._layouts = np.zeros(16, dtype=np.int64)
        self._layout_ids: dict[_Layout, int] = {}
        self._spare_columns: list[int] = []
        self._kind_ids: dict[Kind, int] = {}

    def copy(self) -> "RoomTable":
        """Either can then change without the other."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray | list | dict) and value is not self.kinds:
                setattr(twin, name, value.copy())
        return twin

    def set_node(self, node: NodeState) -> None:
        inventory = node.inventory
        column = self._column(node.name, len(inventory.devices))
        self.memory[:, column] = _NO_ROOM
        for row, device in enumerate(inventory.devices):
            if device.kind not in self._kind_ids:
                self._kind_ids[device.kind] = len(self.kinds)
                self.kinds = [*self.kinds, device.kind]
            self.kind_ids[row, column] = self._kind_ids[device.kind]
        self._layouts[column] = self._layout_ids.setdefault(_layout_of(inventory), len(self._layout_ids))
        self.has_topologies |= bool(inventory.topologies)
        self.update(node, inventory.rows)

    def update(self, node: NodeState, device_ids: Iterable[str]) -> None:
        column, inventory = self.columns[node.name], node.inventory
        for device_id in device_ids:
            if (row := inventory.rows.get(device_id)) is None:
                continue
            device = inventory.devices[row]
            kind, used = device.kind, node.used(device_id)
            slots, memory, compute, _ = kind.capacity
            if kind.profiles:  # An upper bound: it is idle until no profile fits. Rounded cores bound nothing.
                is_full = all(mask & used.mask for profile in kind.profiles for mask in profile.masks)
                slots, compute = slots * (not is_full), _MOST
            else:
                slots, memory, compute = slots - used[0], memory - used[1], compute - used[2]
            if slots <= 0 or memory < 0 or device.fault or device_id in inventory.cordoned:
                memory = _NO_ROOM
            self.memory[row, column] = min(memory, _MOST)
            self.compute[row, column] = min(max(compute, 0), _MOST)
            self.slots[row, column] = max(slots, 0)
        self.fullness[column] = node.fullness()
        self.stamps[column] = next(self._new_stamps)

    def set_host(self, name: str, free: Host) -> None:
        column = self.columns[name]
        self.host_cpu[column], self.host_memory[column] = free
        self.stamps[column] = next(self._new_stamps)

    def remove(self, name: str) -> None:
        column = self.columns.pop(name)
        self.memory[:, column] = _NO_ROOM
        self.names[column] = ""
        self._spare_columns.append(column)

    def possible(self, fitter: Fitter, *, check_hosts: bool) -> Mask:
        """The nodes that may fit. Necessary, not sufficient: the exact fit has the last word."""
        width, demand = len(self.names), fitter.demand
        if len(demand.claims) == 1 and self.kinds and not check_hosts:
            return self._could_serve(self.need(fitter, demand.claims[0].request))
        possible = np.ones(width, dtype=np.bool_)
        if check_hosts:
            possible &= self.host_cpu[:width] >= demand.host.cpu_milli
            possible &= self.host_memory[:width] >= demand.host.memory_mib
        if not self.kinds:
            return possible & (not demand.claims)
        for request in {claim.request for claim in demand.claims}:
            possible &= self._could_serve(self.need(fitter, request))
        if len(demand.claims) > 1:
            together = [
                (c.request.count, self.need(fitter, c.request)) for c in demand.claims if c.role is not Role.INIT
            ]
            usable = self.memory[:, :width] >= 0
            for cells, total in (
                (self.slots, sum(count for count, _ in together)),
                (self.memory, sum(count * int(need.memory.min()) for count, need in together)),
                (self.compute, sum(count * int(need.compute.min()) for count, need in together)),
            ):
                possible &= cells[:, :width].sum(axis=0, where=usable) >= total
        return possible

    def need(self, fitter: Fitter, request: Request) -> Need:
        known = fitter.needs.get(request)
        if known is None or known[0] is not self.kinds:
            known = fitter.needs[request] = self.kinds, self._least_costs(fitter, request)
        need: Need = known[1]
        return need

    def has_room(self, need: Need) -> Mask:
        cells = np.s_[:, : len(self.names)]
        memory = need.memory.take(self.kind_ids[cells]) if need.same_memory is None else need.same_memory
        has_room: Mask = self.memory[cells] >= memory
        if need.same_compute != 0:
            compute = need.compute.take(self.kind_ids[cells]) if need.same_compute is None else need.same_compute
            has_room &= self.compute[cells] >= compute
        return has_room

    def least_distances(self, fitter: Fitter, columns: Columns) -> NDArray[np.int64]:
        """For each node, a distance that no assignment there can beat."""
        layouts, distances = list(self._layout_ids), np.zeros(len(columns), dtype=np.int64)
        for claim in fitter.demand.claims:
            if (request := claim.request).count == 1 or request.follows:
                continue
            has_room = self.has_room(self.need(fitter, request))[:_KEYED_DEVICES, columns]
            keys = self._layouts[columns] << _KEYED_DEVICES | (1 << np.arange(len(has_room))) @ has_room
            distinct, of_node = np.unique(keys, return_inverse=True)
            least = [_least_distance(layouts[key >> _KEYED_DEVICES], key, request, fitter) for key in distinct.tolist()]
            distances += np.array(least, dtype=np.int64)[of_node]
        return distances

    def _could_serve(self, need: Need) -> Mask:
        has_room = self.has_room(need)
        could: Mask = (
            np.logical_or.reduce(has_room)
            if need.devices == 1
            else has_room.sum(0, np.uint16) >= min(need.devices, 999)
        )
        return could

    def _least_costs(self, fitter: Fitter, request: Request) -> Need:
        memory, compute = [_IMPOSSIBLE] * len(self.kinds), {}
        devices = request.count
        for kind_id, kind in enumerate(self.kinds):
            if kind.family != request.family or isinstance(offers := fitter.offers(kind, request), Refusal):
                continue
            memory[kind_id] = min(_MOST, *(offer.cost.memory_mib for offer in offers))
            compute[kind_id] = min(_MOST, *(offer.cost.compute_milli for offer in offers))
            if any(offer.cost.mask for offer in offers):
                devices = 1  # One card can serve several partitions.
        usual = min(compute.values(), default=0)
        computes = [compute.get(kind_id, usual) for kind_id in range(len(self.kinds))]
        return Need(np.array(memory, np.int32), np.array(computes, np.int32), devices, _only(memory), _only(computes))

    def _column(self, name: str, devices: int) -> int:
        if (column := self.columns.get(name)) is None:
            if not self._spare_columns:
                self._spare_columns.append(len(self.names))
                self.names.append("")
            column = self.columns[name] = self._spare_columns.pop()
            self.names[column] = name
        depth, width = self.memory.shape
        wider = (0, width // 2 if column >= width else 0)
        if devices > depth or wider[1]:
            more = (0, max(devices - depth, 0)), wider
            self.memory = np.pad(self.memory, more, constant_values=_NO_ROOM)
            self.kind_ids, self.compute = np.pad(self.kind_ids, more), np.pad(self.compute, more)
            self.slots = np.pad(self.slots, more)
            self.host_cpu, self.host_memory = np.pad(self.host_cpu, wider), np.pad(self.host_memory, wider)
            self.stamps, self._layouts = np.pad(self.stamps, wider), np.pad(self._layouts, wider)
            self.fullness = np.pad(self.fullness, wider)
        return column


def _only(values: list[int]) -> int | None:
    return values[0] if len(set(values)) == 1 else None


def _layout_of(inventory: Inventory) -> _Layout:
    return tuple((family, inventory.rows[each.ids[0]], each.shape) for family, each in inventory.topologies.items())


def _least_distance(layout: _Layout, with_room: int, request: Request, fitter: Fitter) -> int:
    for family, first_row, shape in layout:
        if family == request.family:
            free = (with_room | -1 << _KEYED_DEVICES) >> first_row & (1 << len(shape.places)) - 1
            return node_distance(best_tightness(shape, request.count, free), fitter.policy)
    return 0
