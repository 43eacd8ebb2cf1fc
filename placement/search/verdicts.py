"""Whether each node fits a demand, and why not. Refusing a pod asks that of all nodes, and few have changed."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.table import RoomTable
from placement.state.node import NodeState
from placement.state.quota import Allowance
from protocol.refusals import Refusal

_KEPT_DEMANDS = 64

_Known = tuple[NDArray[np.int64], list[Refusal | None]]
"""By column: the node's stamp when it was fitted, and the outcome."""


class Verdicts:
    def __init__(self, table: RoomTable, nodes: Mapping[str, NodeState]) -> None:
        self._table = table
        self._nodes = nodes
        self._known: OrderedDict[Hashable, _Known] = OrderedDict()

    def on_each(
        self, fitter: Fitter, allowances: Sequence[Allowance], names: Iterable[str]
    ) -> Iterator[tuple[str, Refusal | None]]:
        """One pass of the exact fit. Lazy: use it up before the ledger changes."""
        table, distinct = self._table, dict[Refusal, Refusal]()
        stamps, refusals = self._known_of((fitter.demand.claims, fitter.demand.counts, fitter.policy, *allowances))
        is_current = (stamps == table.stamps).tolist()
        fitter.start_pass(allowances)
        without_cards = _refusal(fitter, NodeState(""))
        for name in names:
            if (column := table.columns.get(name)) is None:
                yield name, without_cards
            elif is_current[column]:
                yield name, refusals[column]
            else:
                refusal = _refusal(fitter, self._nodes[name])
                if not refusal or fitter.can_backtrack:  # Else another pass may find room.
                    stamps[column] = table.stamps[column]
                    refusals[column] = refusal and distinct.setdefault(refusal, refusal)
                yield name, refusal

    def _known_of(self, key: Hashable) -> _Known:
        size = len(self._table.stamps)
        if (known := self._known.pop(key, None)) is None or len(known[0]) != size:
            known = np.full(size, -1, np.int64), [None] * size
        self._known[key] = known
        if len(self._known) > _KEPT_DEMANDS:
            self._known.popitem(last=False)
        return known


def _refusal(fitter: Fitter, node: NodeState) -> Refusal | None:
    return outcome if isinstance(outcome := fitter.place(node), Refusal) else None
