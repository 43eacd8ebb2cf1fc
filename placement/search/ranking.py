"""The order in which nodes are tried: by topology where that differs, and then by the node policy."""

import heapq
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.table import Columns, Mask, RoomTable
from placement.search.waste import WasteModel
from protocol.policy import CardRule, NodePolicy
from protocol.requests import Assignment

MAX_COMPARED_NODES = 64

_SKIPS_A_STEP = 64

Scores = NDArray[np.floating]
Fit = Callable[[str, int | None], tuple[Assignment, int] | None]
"""From a node's name and the row of the card to try first, to the assignment there and its distance."""
Search = Iterator[tuple[str, Assignment] | None]
"""The nodes that fit, best first. None marks a step that found nothing, after which other work may have a turn."""


class _Standing(NamedTuple):
    """Lower is better."""

    distance: int
    score: float
    column: int


class _FittingNode(NamedTuple):
    standing: _Standing
    name: str
    assignment: Assignment


class Ranking:
    """Of one request, for as long as the ledger does not change."""

    def __init__(self, table: RoomTable, waste: WasteModel, fitter: Fitter, possible: Mask) -> None:
        self._table = table
        self._fitter = fitter
        self._by_distance = fitter.goes_by_distance(has_topologies=table.has_topologies)
        self._best_cards: NDArray[np.uint8] | None = None

        policy = fitter.policy.node
        scores: Scores
        if policy is NodePolicy.LEAST_WASTE and table.kinds:
            scores, self._best_cards = waste.costs(fitter, possible)
        elif policy is NodePolicy.SPREAD:
            scores = table.fullness[: len(possible)]
        else:
            scores = -table.fullness[: len(possible)]
        self.scores: Scores = np.where(possible, scores, np.inf)
        """By column. Lower is better, and infinity is no room."""

    def first_row(self, column: int) -> int | None:
        """That of the card which the node policy has picked on this node, if it picks cards."""
        if self._best_cards is None or self.scores[column] == np.inf:
            return None
        return int(self._best_cards[column])

    def least_distances(self, columns: Columns) -> NDArray[np.int64]:
        if self._by_distance:
            return self._table.least_distances(self._fitter, columns)
        return np.zeros(len(columns), dtype=np.int64)

    def best_first(self, allowed: Container[str], fit: Fit) -> Iterator[tuple[str, Assignment]]:
        return filter(None, self.search(allowed, fit))

    def search(self, allowed: Container[str], fit: Fit) -> Search:
        """The node with the best score is nearly always the answer, so the others are sorted only if it is not."""
        if len(self.scores) == 0:
            return
        best = int(self.scores.argmin())
        if self.scores[best] == np.inf:
            return

        settled = None
        name = self._table.names[best]
        # No distance beats 0, unless the strength of links is taken off it.
        compares_links = self._by_distance and CardRule.TOPOLOGY in self._fitter.policy.card
        if name and name in allowed and not compares_links:
            found = fit(name, self.first_row(best))
            if found is None:
                settled = best
                yield None
            else:
                assignment, distance = found
                if distance == 0:
                    settled = best
                    yield name, assignment
        yield from self._all_in_order(allowed, fit, settled)

    def _all_in_order(self, allowed: Container[str], fit: Fit, settled: int | None) -> Search:
        """Only the fit tells a node's true distance. So one that fits waits until no other can still beat it."""
        waiting: list[_FittingNode] = []  # A heap.
        for number, (column, least_distance) in enumerate(self._most_promising_first(settled), start=1):
            name = self._table.names[column]
            if not name or name not in allowed:
                if number % _SKIPS_A_STEP == 0:
                    yield None
                continue
            score = float(self.scores[column])
            while waiting and _is_due(waiting, best_to_come=_Standing(least_distance, score, column)):
                node = heapq.heappop(waiting)
                yield node.name, node.assignment
            if found := fit(name, self.first_row(column)):
                assignment, distance = found
                heapq.heappush(waiting, _FittingNode(_Standing(distance, score, column), name, assignment))
            else:
                yield None
        for node in sorted(waiting):
            yield node.name, node.assignment

    def _most_promising_first(self, settled: int | None) -> Iterator[tuple[int, int]]:
        """The columns with room, each with the least distance that it could have."""
        has_room = self.scores != np.inf
        if settled is not None:
            has_room[settled] = False
        columns = np.flatnonzero(has_room)
        least_distances = self.least_distances(columns)
        order = np.lexsort((self.scores[columns], least_distances))  # The last key weighs most.
        return zip(columns[order].tolist(), least_distances[order].tolist(), strict=True)


def _is_due(waiting: list[_FittingNode], *, best_to_come: _Standing) -> bool:
    """Whether the best of the waiting nodes need wait no longer."""
    return waiting[0].standing < best_to_come or len(waiting) >= MAX_COMPARED_NODES
