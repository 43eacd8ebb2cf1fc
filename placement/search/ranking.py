"""The order in which nodes are tried: by topology where that differs, and then by the node policy."""

import heapq
from collections.abc import Callable, Container, Iterator

import numpy as np
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.table import Mask, RoomTable
from placement.search.waste import WasteModel
from protocol.policy import CardRule, NodePolicy
from protocol.requests import Assignment

MAX_COMPARED_NODES = 64

Scores = NDArray[np.floating]
Fit = Callable[[str, int | None], tuple[Assignment, int] | None]
"""From a node's name and the row of the card to try first, to the assignment there and its distance."""


class Ranking:
    """Of one request, for as long as the ledger does not change."""

    def __init__(self, table: RoomTable, waste: WasteModel, fitter: Fitter, possible: Mask) -> None:
        self._table = table
        self._fitter = fitter
        self._rows: NDArray[np.uint8] | None = None
        scores: Scores = table.fullness[: len(possible)]
        if fitter.policy.node is NodePolicy.LEAST_WASTE and table.kinds:
            scores, self._rows = waste.costs(fitter, possible)
        elif fitter.policy.node is not NodePolicy.SPREAD:
            scores = -scores
        self.scores: Scores = np.where(possible, scores, np.inf)
        """By column. Lower is better, and infinity is no room."""

    def first_row(self, column: int) -> int | None:
        return None if self._rows is None or self.scores[column] == np.inf else int(self._rows[column])

    def best_first(self, allowed: Container[str], fit: Fit) -> Iterator[tuple[str, Assignment]]:
        """The best node is nearly always the answer, so the others are sorted only if it is not."""
        table, fitter = self._table, self._fitter
        if not len(self.scores) or self.scores[best := int(self.scores.argmin())] == np.inf:
            return
        by_distance = fitter.compares_nodes and table.has_topologies
        settled, name = -1, table.names[best]
        if name and name in allowed and not (by_distance and CardRule.TOPOLOGY in fitter.policy.card):
            found = fit(name, self.first_row(best))
            settled = -1 if found and found[1] else best
            if found and not found[1]:
                yield name, found[0]
        columns = np.flatnonzero(self.scores != np.inf)
        columns = columns[columns != settled]
        least = table.least_distances(fitter, columns) if by_distance else np.zeros(len(columns), dtype=np.int64)
        order = np.lexsort((self.scores[columns], least))

        # A node waits only until no other can still beat it.
        fitting: list[tuple[int, float, int, Assignment]] = []
        for column, bound in zip(columns[order].tolist(), least[order].tolist(), strict=True):
            if not (name := table.names[column]) or name not in allowed:
                continue
            place = float(self.scores[column]), column
            while fitting and (fitting[0][:3] < (bound, *place) or len(fitting) >= MAX_COMPARED_NODES):
                yield self._pop(fitting)
            if found := fit(name, self.first_row(column)):
                heapq.heappush(fitting, (found[1], *place, found[0]))
        while fitting:
            yield self._pop(fitting)

    def _pop(self, fitting: list[tuple[int, float, int, Assignment]]) -> tuple[str, Assignment]:
        *_, column, assignment = heapq.heappop(fitting)
        return self._table.names[column], assignment
