"""The `least-waste` policy: a placement costs what it adds to its node's waste. See docs/concepts/policies.md.

The model counts the pods that it sees, learns a workload from them now and then, and keeps each shape's costs.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache
from msgspec import structs
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.least_waste.batch import batches
from placement.search.least_waste.costs import least_costs
from placement.search.least_waste.learning import differs, learn_workload
from placement.search.least_waste.workload import Floats, Workload
from placement.search.table import Columns, Mask, RoomTable
from placement.steps import Steps, run_to_end
from protocol.family import Families
from protocol.requests import PodShape

MAX_REFIT_GAP = 1000

_REMEMBERED_SHAPES = 1024
_CACHED_SHAPES = 512
_NODES_A_STEP = 128


@dataclass(slots=True)
class _Costs:
    """Of one shape, by column."""

    stamps: NDArray[np.int64]
    """The table's, when the cost was worked out."""
    costs: Floats
    best_cards: NDArray[np.uint8]
    caught_up_to: int = 0
    """The table's newest stamp, when the costs of all nodes with room were last worked out."""

    @classmethod
    def unknown(cls, width: int) -> "_Costs":
        return cls(np.zeros(width, np.int64), np.zeros(width, np.float32), np.zeros(width, np.uint8))

    def copy(self) -> "_Costs":
        return _Costs(self.stamps.copy(), self.costs.copy(), self.best_cards.copy(), self.caught_up_to)


class WasteModel:
    def __init__(self, table: RoomTable) -> None:
        self.negligible_change = 0.01
        """A workload that has moved by no more than this is kept, and so are its costs."""
        self._table = table
        self._shapes_seen: Counter[PodShape] = Counter()
        self._pods_seen = 0
        self._refit_at = 0
        self._workload: Workload | None = None
        self._cache: LRUCache[PodShape, _Costs] = LRUCache(_CACHED_SHAPES)
        self._origin: WasteModel | None = None

    def on_copy(self, table: RoomTable) -> "WasteModel":
        """A model for a copy of the table. It starts from what this one knows, and changes none of that."""
        twin = WasteModel(table)
        twin.negligible_change = self.negligible_change
        twin._shapes_seen = self._shapes_seen.copy()
        twin._pods_seen = self._pods_seen
        twin._refit_at = max(self._refit_at, self._pods_seen + 1)  # A refit that is due is left to this model.
        twin._workload = self._workload
        twin._origin = self
        return twin

    def observe(self, shape: PodShape) -> None:
        if shape.request is None:
            return
        shape = _without_ids(shape)
        self._shapes_seen[shape] += 1
        self._pods_seen += 1
        if len(self._shapes_seen) > _REMEMBERED_SHAPES:
            commoner_half = self._shapes_seen.most_common(_REMEMBERED_SHAPES // 2)
            self._shapes_seen = Counter(dict(commoner_half))

    def costs(self, fitter: Fitter, possible: Mask) -> tuple[Floats, NDArray[np.uint8]]:
        """For each node that is `possible`: the least cost there, and the row of the card that has it."""
        if self._is_refit_due():
            run_to_end(self._refitting(fitter.families))
        shape, width = _without_ids(fitter.shape), len(possible)
        known = self._cached_costs(shape)
        if known is None:
            # The shapes that only wait must not crowd out the others.
            known = self._new_costs(shape) if possible.any() else _Costs.unknown(width)
        self._work_out(fitter, known, self._stale(known, possible))
        return known.costs[:width], known.best_cards[:width]

    def best_card(self, fitter: Fitter, column: int) -> int:
        """On one node with room. A refit that is due is left to the next search."""
        if not self._knows_all_kinds():
            run_to_end(self._refitting(fitter.families))
        shape = _without_ids(fitter.shape)
        known = self._cached_costs(shape) or self._new_costs(shape)
        if known.stamps[column] != self._table.stamps[column]:
            self._work_out(fitter, known, np.array([column]))
        return int(known.best_cards[column])

    def catching_up(self, fitter: Fitter) -> Steps[None]:
        """After it, `costs` has little left to do."""
        table, shape = self._table, _without_ids(fitter.shape)
        if self._is_refit_due():
            yield from self._refitting(fitter.families)
        known = self._cached_costs(shape)
        if known and table.newest_stamp - known.caught_up_to <= _NODES_A_STEP:
            return
        possible, newest_stamp = table.possible(fitter, check_hosts=False), table.newest_stamp
        if not possible.any():
            return
        known, workload = known or self._new_costs(shape), self._workload
        stale = self._stale(known, possible)
        while len(stale) > _NODES_A_STEP and self._workload is workload and self._knows_all_kinds():
            self._work_out(fitter, known, stale[:_NODES_A_STEP])
            stale = stale[_NODES_A_STEP:]
            yield
        known.caught_up_to = newest_stamp

    def _stale(self, known: _Costs, possible: Mask) -> Columns:
        width = len(possible)
        is_stale: Mask = possible & (known.stamps[:width] != self._table.stamps[:width])
        return is_stale.nonzero()[0]

    def _work_out(self, fitter: Fitter, known: _Costs, columns: Columns) -> None:
        table, shape = self._table, fitter.shape
        assert self._workload
        for batch in batches(table, self._workload, columns):
            need = table.need(fitter, shape.request) if shape.request else None
            costs, best_cards = least_costs(batch, need, shape.host)
            known.costs[batch.columns] = costs
            known.best_cards[batch.columns] = best_cards
            known.stamps[batch.columns] = table.stamps[batch.columns]

    def _knows_all_kinds(self) -> bool:
        return self._workload is not None and len(self._workload.card_memory) == len(self._table.kinds)

    def _is_refit_due(self) -> bool:
        return self._pods_seen >= self._refit_at or not self._knows_all_kinds()

    def _refitting(self, families: Families) -> Steps[None]:
        """Other searches go on with the old workload meanwhile."""
        gap = min(max(self._pods_seen // 2, 1), MAX_REFIT_GAP)
        self._refit_at = self._pods_seen + gap
        new = yield from learn_workload(self._shapes_seen.copy(), self._table.copy(), families)
        if self._workload is None or differs(self._workload, new, by_more_than=self.negligible_change):
            self._workload = new
            self._cache.clear()

    def _cached_costs(self, shape: PodShape) -> _Costs | None:
        try:
            known = self._cache[shape]  # `get` would hash the shape once more.
        except KeyError:
            return None
        return known if len(known.stamps) == len(self._table.stamps) else None

    def _new_costs(self, shape: PodShape) -> _Costs:
        width = len(self._table.stamps)
        known = self._cache[shape] = self._inherited_costs(shape, width) or _Costs.unknown(width)
        return known

    def _inherited_costs(self, shape: PodShape, width: int) -> _Costs | None:
        """Those of the model that this one was copied from. The stamps tell which of them hold here."""
        origin = self._origin
        if origin is None or origin._workload is not self._workload:
            return None
        known = origin._cache.get(shape)
        if known is None or len(known.stamps) != width:
            return origin._inherited_costs(shape, width)
        return known.copy()


def _without_ids(shape: PodShape) -> PodShape:
    """The model does not look at them, and would keep lists of thousands."""
    request = shape.request
    if request is None or not (request.selector.ids or request.selector.not_ids or request.rule):
        return shape
    selector = request.selector._replace(ids=frozenset(), not_ids=frozenset())
    return PodShape(structs.replace(request, selector=selector, rule=None), shape.host)
