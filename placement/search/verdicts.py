"""Whether each node fits a demand, and why not. Refusing a pod asks that of all nodes, and few have changed."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.search.table import RoomTable
from placement.state.node import NodeState
from placement.state.quota import Allowance
from protocol.refusals import Refusal

_KEPT_DEMANDS = 64
_NEVER_FITTED = -1


class _Known(NamedTuple):
    """By column."""

    stamps: NDArray[np.int64]
    """The node's stamp when it was fitted."""
    refusals: list[Refusal | None]


class Verdicts:
    def __init__(self, table: RoomTable, nodes: Mapping[str, NodeState]) -> None:
        self._table = table
        self._nodes = nodes
        self._known: LRUCache[Hashable, _Known] = LRUCache(_KEPT_DEMANDS)

    def on_each(
        self, fitter: Fitter, allowances: Sequence[Allowance], names: Iterable[str]
    ) -> Iterator[tuple[str, Refusal | None]]:
        """One pass of the exact fit. Lazy: use it up before the ledger changes."""
        table, fit_pass = self._table, FitPass(fitter, allowances)
        stamps, refusals = self._known_of((fitter.demand.claims, fitter.demand.counts, fitter.policy, *allowances))
        is_current = (stamps == table.stamps).tolist()
        without_cards = _refusal(fit_pass, NodeState(""))
        distinct: dict[Refusal | None, Refusal | None] = {}  # So that equal refusals take memory once.
        for name in names:
            column = table.columns.get(name)
            if column is None:
                yield name, without_cards
            elif is_current[column]:
                yield name, refusals[column]
            else:
                refusal = _refusal(fit_pass, self._nodes[name])
                if refusal is None or fit_pass.can_backtrack:  # Else another pass may find room.
                    stamps[column] = table.stamps[column]
                    refusals[column] = distinct.setdefault(refusal, refusal)
                yield name, refusal

    def _known_of(self, key: Hashable) -> _Known:
        size = len(self._table.stamps)
        known = self._known.get(key)
        if known is None or len(known.stamps) != size:
            known = self._known[key] = _Known(np.full(size, _NEVER_FITTED, np.int64), [None] * size)
        return known


def _refusal(fit_pass: FitPass, node: NodeState) -> Refusal | None:
    outcome = fit_pass.place(node)
    return outcome if isinstance(outcome, Refusal) else None
