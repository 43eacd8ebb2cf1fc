"""Free room as arrays, updated in place, so that one request can rule out thousands of nodes at once."""

import numpy as np
from numpy.typing import NDArray

from placement.fit import Fitter
from placement.node import NodeState
from placement.policies import node_fullness
from protocol.devices import Kind
from protocol.objects import Role
from protocol.refusals import Refusal
from protocol.requests import Request

_KIND, _SLOTS, _MEMORY, _COMPUTE = range(4)
_NO_DEVICE = 0
_ANY_COMPUTE = 2**31
_IMPOSSIBLE = np.iinfo(np.int64).max


class RoomTable:
    """Each node has a column, and each of its devices a cell in it."""

    def __init__(self) -> None:
        self._cells = np.zeros((4, 1, 16), dtype=np.int64)
        self._fullness = np.zeros(16)
        self._columns: dict[str, int] = {}
        self._names: list[str] = []
        self._spare_columns: list[int] = []
        self._kind_ids: dict[Kind, int] = {}

    def update(self, node: NodeState) -> None:
        devices = node.inventory.devices
        column = self._column(node.name, len(devices))
        cells = []
        for device in devices:
            kind_id = self._kind_ids.setdefault(device.kind, len(self._kind_ids) + 1) if device.healthy else _NO_DEVICE
            capacity, used = device.kind.capacity, node.used(device.id)
            free = capacity[0] - used[0], capacity[1] - used[1], capacity[2] - used[2]
            cells.append(
                (kind_id, *_room_of_partitioned(device.kind, used.mask)) if device.kind.profiles else (kind_id, *free)
            )
        self._cells[_KIND, :, column] = _NO_DEVICE
        if cells:
            self._cells[:, : len(cells), column] = np.array(cells).T
        self._fullness[column] = node_fullness(node)

    def remove(self, name: str) -> None:
        column = self._columns.pop(name)
        self._cells[_KIND, :, column] = _NO_DEVICE
        self._names[column] = ""
        self._spare_columns.append(column)

    def fullness(self, name: str) -> float:
        return float(self._fullness[self._columns[name]])

    def candidates(self, fitter: Fitter, *, fullest_first: bool) -> list[str]:
        """Nodes that may fit, in the policy's order. Necessary, not sufficient: the exact fit has the last word."""
        possible = np.ones(len(self._names), dtype=np.bool_)
        requests = {claim.request for claim in fitter.demand.claims}
        least = {request: self._least_costs(fitter, request) for request in requests}
        for costs, devices_needed in least.values():
            possible &= self._could_serve(costs, devices_needed)
        together = [claim.request for claim in fitter.demand.claims if claim.role is not Role.INIT]
        if len(together) > 1 and possible.any():
            total = sum(each.count * least[each][0][_SLOTS:].min(axis=1) for each in together)
            cells = self._cells[:, :, : len(self._names)]
            free = np.where(cells[_KIND] != _NO_DEVICE, cells[_SLOTS:].clip(min=0), 0).sum(axis=1)
            possible &= np.all(total <= free.T, axis=1)
        columns = np.flatnonzero(possible)
        scores = self._fullness[columns]
        ordered = columns[np.argsort(-scores if fullest_first else scores, kind="stable")]
        return list(filter(None, map(self._names.__getitem__, ordered.tolist())))

    def _least_costs(self, fitter: Fitter, request: Request) -> tuple[NDArray[np.int64], int]:
        """What the request takes at least of one device of each kind, and on how many devices."""
        least = np.full((4, len(self._kind_ids) + 1), _IMPOSSIBLE)
        devices_needed = request.count
        for kind, kind_id in self._kind_ids.items():
            if kind.family != request.family or isinstance(offers := fitter.offers(kind, request), Refusal):
                continue
            least[_SLOTS:, kind_id] = [min(offer.cost[part] for offer in offers) for part in range(3)]
            if any(offer.cost.mask for offer in offers):
                devices_needed = 1  # One card can serve several partitions.
        return least, devices_needed

    def _could_serve(self, least: NDArray[np.int64], devices_needed: int) -> NDArray[np.bool_]:
        cells = self._cells[:, :, : len(self._names)]
        kinds = cells[_KIND]
        has_room = cells[_MEMORY] >= least[_MEMORY][kinds]
        has_room &= cells[_COMPUTE] >= least[_COMPUTE][kinds]
        has_room &= cells[_SLOTS] >= least[_SLOTS][kinds]
        enough: NDArray[np.bool_] = has_room.sum(axis=0) >= devices_needed
        return enough

    def _column(self, name: str, devices: int) -> int:
        if (column := self._columns.get(name)) is None:
            if not self._spare_columns:
                self._spare_columns.append(len(self._names))
                self._names.append("")
            column = self._columns[name] = self._spare_columns.pop()
            self._names[column] = name
        _, depth, width = self._cells.shape
        more_depth, more_width = max(devices - depth, 0), width if column >= width else 0
        if more_depth or more_width:
            self._cells = np.pad(self._cells, ((0, 0), (0, more_depth), (0, more_width)))
            self._fullness = np.pad(self._fullness, (0, more_width))
        return column


def _room_of_partitioned(kind: Kind, taken: int) -> tuple[int, int, int]:
    """An upper bound: it counts as idle until no profile fits. Cores are rounded up, so they bound nothing."""
    if all(mask & taken for profile in kind.profiles for mask in profile.masks):
        return 0, 0, 0
    return kind.capacity.slots, kind.capacity.memory_mib, _ANY_COMPUTE
