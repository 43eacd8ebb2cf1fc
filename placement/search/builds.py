"""Which nodes have the same cards, and which node has a card."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from placement.search.table import Columns, RoomTable
from placement.state.node import Inventory, NodeState
from protocol.devices import Kind

_NO_BUILD = 0


class Build(NamedTuple):
    """Of a node whose cards are all alike and sound. Such nodes differ only in what is used of them."""

    kind: Kind
    withheld_mib: int
    rows: tuple[int, ...]
    families: frozenset[str]


class Builds:
    def __init__(self, table: RoomTable) -> None:
        self._table = table
        self._builds: dict[int, Build] = {}
        self._ids: dict[Build, int] = {}
        self._id_by_column = np.zeros(0, dtype=np.intp)
        self._inventories: dict[str, Inventory] = {}
        self._homes: dict[str, tuple[str, ...]] = {}  # By device id. Nothing keeps two nodes from listing the same.

    def put(self, node: NodeState) -> None:
        """After a change in its inventory, or in whether it is closed."""
        self._move_devices(node)
        build, build_id = _build_of(node), _NO_BUILD
        if build:
            build_id = self._ids.setdefault(build, len(self._ids) + 1)
            self._builds[build_id] = build
        self._by_column()[self._table.columns[node.name]] = build_id

    def among(self, columns: Columns, *, without_ids: Iterable[str]) -> Iterator[tuple[Build, Columns]]:
        """Each build with its places in `columns`, but for the nodes that have a device of those ids."""
        build_ids = self._by_column().copy()
        homes = {self._homes.get(device_id, ()) for device_id in without_ids}
        build_ids[[self._table.columns[name] for names in homes for name in names]] = _NO_BUILD
        build_ids = build_ids[columns]
        for build_id in np.flatnonzero(np.bincount(build_ids)).tolist():
            if build_id != _NO_BUILD:
                yield self._builds[build_id], np.flatnonzero(build_ids == build_id)

    def _by_column(self) -> Columns:
        if more := len(self._table.stamps) - len(self._id_by_column):
            self._id_by_column = np.pad(self._id_by_column, (0, more), constant_values=_NO_BUILD)
        return self._id_by_column

    def _move_devices(self, node: NodeState) -> None:
        name, now = node.name, node.inventory
        before = self._inventories.pop(name, None)
        if now.devices:
            self._inventories[name] = now
        had = before.rows if before else {}
        for device_id in had.keys() - now.rows.keys():
            if others := tuple(other for other in self._homes.pop(device_id) if other != name):
                self._homes[device_id] = others
        only_here = (name,)
        for device_id in now.rows.keys() - had.keys():
            self._homes[device_id] = self._homes.get(device_id, ()) + only_here


def _build_of(node: NodeState) -> Build | None:
    inventory = node.inventory
    rows = tuple(row for row, device in enumerate(inventory.devices) if device.kind.capacity.memory_mib)
    if not rows or inventory.cordoned:
        return None
    first = inventory.devices[rows[0]]
    families = frozenset(device.kind.family for device in inventory.devices)
    if (inventory.instances and not first.kind.profiles) or inventory.closed or node.closed_to(first.kind.family):
        return None
    for device in inventory.devices:
        is_other = not device.kind.capacity.memory_mib and device.kind.family != first.kind.family
        if not is_other and (device.fault or device.kind != first.kind or device.withheld_mib != first.withheld_mib):
            return None
    return Build(first.kind, first.withheld_mib, rows, families)
