"""Finding the nodes where a pod fits. The table rules nodes out and ranks the rest, and the exact fit decides."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.search.ranking import Ranking, Search
from placement.search.table import Columns, Mask, RoomTable
from placement.search.waste import WasteModel
from placement.state.node import NodeState
from placement.steps import Steps
from protocol.policy import NodePolicy
from protocol.refusals import Refusal
from protocol.requests import Assignment


class Standing(NamedTuple):
    """Of a node with room. Lower is better."""

    least_distance: int
    score: float


class Standings(NamedTuple):
    """Those of many nodes."""

    names: list[str]
    least_distances: NDArray[np.int64]
    scores: NDArray[np.float64]


class Finder:
    """Reads the ledger's nodes, or a draft's. If they change during a search, check again what it finds."""

    def __init__(self, nodes: Mapping[str, NodeState], table: RoomTable, waste: WasteModel) -> None:
        self.nodes = nodes
        self.table = table
        self.waste = waste

    def preparing(self, fitter: Fitter) -> Steps[None]:
        """Optional. It does in steps the work that the next ranking would else do at once."""
        if fitter.policy.node is NodePolicy.LEAST_WASTE and self.table.kinds:
            yield from self.waste.catching_up(fitter)

    def search(
        self, fit_pass: FitPass, possible: Mask, allowed: Container[str], *, last: Collection[str] = ()
    ) -> Search:
        """The nodes of `last` come after all others."""
        if not last:
            return self._in_order(fit_pass, possible, allowed)
        is_last = self._mask_of(last)
        groups = (possible & ~is_last, possible & is_last)
        return chain.from_iterable(self._in_order(fit_pass, group, allowed) for group in groups)

    def order_of(self, fitter: Fitter, columns: Columns, last: Collection[str]) -> Columns:
        """The places in `columns`, in the order in which `search` would try them."""
        ranking = self._ranking(fitter)
        keys = (columns, ranking.scores[columns], ranking.least_distances(columns), self._mask_of(last)[columns])
        return np.lexsort(keys)  # The last key weighs most.

    def _in_order(self, fit_pass: FitPass, possible: Mask, allowed: Container[str]) -> Search:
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
        return Ranking(self.table, self.waste, fitter, possible).search(allowed, fit)

    def preferred_card(self, fitter: Fitter, name: str) -> int | None:
        """The row of the card that the node policy picks there, if it is one that picks cards."""
        if fitter.policy.node is not NodePolicy.LEAST_WASTE or name not in self.table.columns:
            return None
        column = self.table.columns[name]
        has_room = self.table.possible(fitter, check_hosts=False)[column]
        return self.waste.best_card(fitter, column) if has_room and self.table.kinds else None

    def standings(self, fitter: Fitter, names: Iterable[str]) -> Standings:
        """Of those with room."""
        known = [name for name in dict.fromkeys(names) if name in self.table.columns]
        columns = np.fromiter(map(self.table.columns.__getitem__, known), dtype=np.intp, count=len(known))
        ranking = self._ranking(fitter)
        has_room = ranking.scores[columns] != np.inf
        columns = columns[has_room]
        with_room = list(compress(known, has_room.tolist()))
        return Standings(with_room, ranking.least_distances(columns), ranking.scores[columns].astype(np.float64))

    def by_score(self, fitter: Fitter, possible: Mask) -> Columns:
        """In the order of the node policy."""
        columns = np.flatnonzero(possible)
        return columns[Ranking(self.table, self.waste, fitter, possible).scores[columns].argsort(kind="stable")]

    def emptiest_first(self) -> Iterator[str]:
        columns = self.table.fullness[: len(self.table.names)].argsort(kind="stable").tolist()
        return (name for column in columns if (name := self.table.names[column]))

    def _ranking(self, fitter: Fitter) -> Ranking:
        return Ranking(self.table, self.waste, fitter, self.table.possible(fitter, check_hosts=False))

    def _mask_of(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.table.names), dtype=np.bool_)
        mask[[self.table.columns[name] for name in names if name in self.table.columns]] = True
        return mask

    def _compares_distances(self, fitter: Fitter) -> bool:
        return fitter.goes_by_distance(has_topologies=self.table.has_topologies)
