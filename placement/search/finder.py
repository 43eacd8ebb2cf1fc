"""Finding the nodes where a pod fits. The table rules nodes out and ranks the rest, and the exact fit decides."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.search.ranking import Ranking
from placement.search.table import Mask, RoomTable
from placement.search.waste import WasteModel
from placement.state.node import NodeState
from protocol.policy import NodePolicy
from protocol.refusals import Refusal
from protocol.requests import Assignment


class Standing(NamedTuple):
    """Of a node with room. Lower is better."""

    least_distance: int
    score: float


class Finder:
    """Reads the ledger's nodes, or a draft's. What it yields is lazy: use it up before they change."""

    def __init__(self, nodes: Mapping[str, NodeState], table: RoomTable, waste: WasteModel) -> None:
        self.nodes = nodes
        self.table = table
        self.waste = waste

    def best_first(
        self, fit_pass: FitPass, possible: Mask, allowed: Container[str], *, last: Collection[str] = ()
    ) -> Iterator[tuple[str, Assignment]]:
        """The nodes of `last` come after all others."""
        if not last:
            return self._in_order(fit_pass, possible, allowed)
        is_last = np.zeros_like(possible)
        is_last[[self.table.columns[name] for name in last if name in self.table.columns]] = True
        groups = (possible & ~is_last, possible & is_last)
        return chain.from_iterable(self._in_order(fit_pass, group, allowed) for group in groups)

    def _in_order(self, fit_pass: FitPass, possible: Mask, allowed: Container[str]) -> Iterator[tuple[str, Assignment]]:
        fitter = fit_pass.fitter
        by_distance = self._compares_distances(fitter)

        def fit(name: str, preferred_card: int | None) -> tuple[Assignment, int] | None:
            node = self.nodes[name]
            outcome = fit_pass.place(node, preferred_card)
            if isinstance(outcome, Refusal):
                return None
            return outcome, fitter.distance(node, outcome) if by_distance else 0

        if fit_pass.is_over_quota:
            return iter(())
        return Ranking(self.table, self.waste, fitter, possible).best_first(allowed, fit)

    def preferred_card(self, fitter: Fitter, name: str) -> int | None:
        """The row of the card that the node policy picks there, if it is one that picks cards."""
        if fitter.policy.node is not NodePolicy.LEAST_WASTE or name not in self.table.columns:
            return None
        return self._ranking(fitter).first_row(self.table.columns[name])

    def standings(self, fitter: Fitter, names: Iterable[str]) -> dict[str, Standing]:
        known = {name: self.table.columns[name] for name in names if name in self.table.columns}
        columns = np.fromiter(known.values(), dtype=np.intp)
        scores = self._ranking(fitter).scores[columns].tolist()
        distances = [0] * len(known)
        if self._compares_distances(fitter):
            distances = self.table.least_distances(fitter, columns).tolist()
        return {
            name: Standing(distance, score)
            for name, distance, score in zip(known, distances, scores, strict=True)
            if score != np.inf
        }

    def with_room(self, fitter: Fitter) -> list[str]:
        """The nodes that the table does not rule out, in the order of the node policy."""
        scores = self._ranking(fitter).scores
        count = np.count_nonzero(scores != np.inf)
        best_columns = scores.argsort(kind="stable")[:count].tolist()
        return [name for column in best_columns if (name := self.table.names[column])]

    def emptiest_first(self) -> Iterator[str]:
        columns = self.table.fullness[: len(self.table.names)].argsort(kind="stable").tolist()
        return (name for column in columns if (name := self.table.names[column]))

    def _ranking(self, fitter: Fitter) -> Ranking:
        return Ranking(self.table, self.waste, fitter, self.table.possible(fitter, check_hosts=False))

    def _compares_distances(self, fitter: Fitter) -> bool:
        return fitter.compares_nodes and self.table.has_topologies
