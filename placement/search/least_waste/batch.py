"""Some of the table's nodes, as a workload sees them."""

from collections.abc import Iterator

import numpy as np

from placement.search.least_waste.workload import Workload
from placement.search.table import Columns, RoomTable

_BATCH_SIZE = 512  # Which keeps the arrays in the processor's cache.


class Batch:
    """Its nodes are all mixed, or none is."""

    def __init__(self, table: RoomTable, workload: Workload, columns: Columns, *, is_mixed: bool) -> None:
        self.workload = workload.for_mixed_nodes if is_mixed else workload
        self.columns = columns

        # By node.
        self.node_kinds = table.card_kind_ids[columns]
        self.host_cpu = table.host_cpu[columns].astype(np.float32)
        self.host_memory = table.host_memory[columns].astype(np.float32)

        # By card and node.
        self.kinds = table.kind_ids.take(columns, axis=1)
        self.memory = table.memory.take(columns, axis=1)
        self.compute = table.compute.take(columns, axis=1)
        self.slots = table.slots.take(columns, axis=1)
        self.free = workload.free_parts(self.kinds, self.memory, self.compute)

        self.parts = self.workload.parts.take(self.kinds if is_mixed else self.node_kinds, axis=0)
        """What each size takes: by card, node and size. One card stands for all where they are alike."""


def batches(table: RoomTable, workload: Workload, columns: Columns) -> Iterator[Batch]:
    if table.has_mixed_nodes:
        is_mixed = table.is_mixed[columns]
        for some in _split(columns[is_mixed]):
            yield Batch(table, workload, some, is_mixed=True)
        columns = columns[~is_mixed]
    for some in _split(columns):
        yield Batch(table, workload, some, is_mixed=False)


def _split(columns: Columns) -> list[Columns]:
    return [columns[start : start + _BATCH_SIZE] for start in range(0, len(columns), _BATCH_SIZE)]
