"""The topologies of many nodes at once. Nodes of one build, with room on the same devices, are judged as one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.fit.distance import node_distance
from placement.fit.tightness import best_tightness
from placement.state.node import Inventory
from protocol.policy import Policy
from protocol.requests import Request
from protocol.topology import Shape

_KEYED_DEVICES = 40  # As many as fit in one integer, beside a layout's id.
_UNKEYED_DEVICES = -1 << _KEYED_DEVICES


class _FamilyLayout(NamedTuple):
    family: str
    first_row: int
    shape: Shape


_Layout = tuple[_FamilyLayout, ...]


class Layouts:
    """Gives each distinct layout an id. It only ever grows, so a table and its copies share one."""

    def __init__(self) -> None:
        self._layouts: list[_Layout] = []
        self._ids: dict[_Layout, int] = {}

    def id_of(self, inventory: Inventory) -> int:
        layout = tuple(
            _FamilyLayout(family, inventory.rows[topology.ids[0]], topology.shape)
            for family, topology in inventory.topologies.items()
        )
        if layout not in self._ids:
            self._ids[layout] = len(self._layouts)
            self._layouts.append(layout)
        return self._ids[layout]

    def least_distances(
        self, layout_ids: NDArray[np.int64], has_room: NDArray[np.bool_], request: Request, policy: Policy
    ) -> NDArray[np.int64]:
        """For each node, that of its tightest set with room. `has_room` is by device and node."""
        has_room = has_room[:_KEYED_DEVICES]
        bit_of_row = 1 << np.arange(len(has_room))
        keys = (layout_ids << _KEYED_DEVICES) | (bit_of_row @ has_room)
        distinct_keys, key_of_node = np.unique(keys, return_inverse=True)
        distances = [self._least_distance(key, request, policy) for key in distinct_keys.tolist()]
        return np.array(distances, dtype=np.int64)[key_of_node]

    def _least_distance(self, key: int, request: Request, policy: Policy) -> int:
        layout = self._layouts[key >> _KEYED_DEVICES]
        rows_with_room = key | _UNKEYED_DEVICES  # For all that the key tells, those have room too.
        for family, first_row, shape in layout:
            if family == request.family:
                all_devices = (1 << len(shape.places)) - 1
                free = (rows_with_room >> first_row) & all_devices
                return node_distance(best_tightness(shape, request.count, free), policy)
        return 0
