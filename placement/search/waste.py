"""The `least-waste` policy: a placement costs what it adds to its node's waste. See docs/concepts/policies.md.

The model counts the pods that it sees, learns a workload from them now and then, and keeps each shape's costs.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from msgspec import structs
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.least_waste.batch import batches
from placement.search.least_waste.costs import least_costs
from placement.search.least_waste.learning import differs, learn_workload
from placement.search.least_waste.workload import Floats, Workload
from placement.search.table import Mask, RoomTable
from protocol.family import Families
from protocol.requests import PodShape

MAX_REFIT_GAP = 1000

_REMEMBERED_SHAPES = 8192
_CACHED_SHAPES = 512


class _Costs(NamedTuple):
    """Of one shape, by column."""

    stamps: NDArray[np.int64]
    """The table's, when the cost was worked out."""
    costs: Floats
    best_cards: NDArray[np.uint8]

    @classmethod
    def unknown(cls, width: int) -> "_Costs":
        return cls(np.zeros(width, np.int64), np.zeros(width, np.float32), np.zeros(width, np.uint8))

    def copy(self) -> "_Costs":
        return _Costs(self.stamps.copy(), self.costs.copy(), self.best_cards.copy())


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
        table, shape, width = self._table, fitter.shape, len(possible)
        workload = self._current_workload(fitter.families)
        known = self._known_costs(_without_ids(shape))

        has_changed = known.stamps[:width] != table.stamps[:width]
        stale = np.flatnonzero(possible & has_changed)
        for batch in batches(table, workload, stale):
            need = table.need(fitter, shape.request) if shape.request else None
            costs, best_cards = least_costs(batch, need, shape.host)
            known.costs[batch.columns] = costs
            known.best_cards[batch.columns] = best_cards
            known.stamps[batch.columns] = table.stamps[batch.columns]
        return known.costs[:width], known.best_cards[:width]

    def _current_workload(self, families: Families) -> Workload:
        old = self._workload
        knows_all_kinds = old is not None and len(old.card_memory) == len(self._table.kinds)
        if old and knows_all_kinds and self._pods_seen < self._refit_at:
            return old

        gap = min(max(self._pods_seen // 2, 1), MAX_REFIT_GAP)
        self._refit_at = self._pods_seen + gap
        new = learn_workload(self._shapes_seen, self._table, families)
        if old and not differs(old, new, by_more_than=self.negligible_change):
            return old
        self._workload = new
        self._cache.clear()
        return new

    def _known_costs(self, shape: PodShape) -> _Costs:
        width = len(self._table.stamps)
        known = self._cache.get(shape)
        if known is None or len(known.stamps) != width:
            known = self._inherited_costs(shape, width) or _Costs.unknown(width)
            self._cache[shape] = known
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
    if request is None or not (request.selector.ids or request.selector.not_ids):
        return shape
    selector = request.selector._replace(ids=frozenset(), not_ids=frozenset())
    return PodShape(structs.replace(request, selector=selector), shape.host)
