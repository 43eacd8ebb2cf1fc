"""How many copies of a pod each node could take at most. The exact fit has the last word."""

import numpy as np
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.table import RoomTable
from protocol.gangs.membership import LARGEST_GANG
from protocol.requests import Request

Room = dict[str, int]
"""Copies by node. A node with none is left out."""


def room_for(table: RoomTable, fitter: Fitter) -> Room:
    copies = copies_by_column(table, fitter)
    columns = np.flatnonzero(copies)
    return {
        table.names[column]: count for column, count in zip(columns.tolist(), copies[columns].tolist(), strict=True)
    }


def copies_by_column(table: RoomTable, fitter: Fitter) -> NDArray[np.int64]:
    width = len(table.names)
    copies = np.where(table.possible(fitter, check_hosts=False), LARGEST_GANG, 0)
    if not copies.any():
        return copies
    for request in {claim.request for claim in fitter.demand.claims}:
        copies = np.minimum(copies, _copies_of_request(table, fitter, request))
    for needed, free in zip(fitter.demand.host, (table.host_cpu, table.host_memory), strict=True):
        if needed:
            copies = np.minimum(copies, np.maximum(free[:width], 0) // needed)
    return copies


def _copies_of_request(table: RoomTable, fitter: Fitter, request: Request) -> NDArray[np.int64]:
    width, need = len(table.names), table.need(fitter, request)
    kind_ids = table.kind_ids[:, :width]
    by_cell = np.where(table.has_room(need), table.slots[:, :width], 0)
    for least, free in ((need.memory, table.memory), (need.compute, table.compute)):
        each = least.take(kind_ids)
        by_cell = np.where(
            each > 0, np.minimum(by_cell, np.maximum(free[:, :width], 0) // np.maximum(each, 1)), by_cell
        )
    copies: NDArray[np.int64] = by_cell.sum(axis=0, dtype=np.int64) // max(need.devices, 1)
    return copies
