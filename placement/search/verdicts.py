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
from placement.state.quota import Allowance, over_quota
from protocol.accounting.usage import usage_of
from protocol.refusals import Reason, Refusal

_KEPT_BYTES = 32 * 2**20
_BYTES_A_NODE = 16
_BYTES_A_CLAIM = 1024
_MOST_KEPT_IDS = 64
_NEVER_FITTED = -1

_Usage = Mapping[str, int]


class _Known(NamedTuple):
    """By column, and as if there were no quota: its use changes with every pod of the namespace."""

    stamps: NDArray[np.int64]
    """The node's stamp when it was fitted."""
    outcomes: list[Refusal | _Usage]
    """Where it fits, what it would count against quotas there."""
    size_bytes: int


class Verdicts:
    def __init__(self, table: RoomTable, nodes: Mapping[str, NodeState]) -> None:
        self._table = table
        self._nodes = nodes
        self._known: LRUCache[Hashable, _Known] = LRUCache(_KEPT_BYTES, getsizeof=lambda known: known.size_bytes)

    def on_each(
        self, fitter: Fitter, allowances: Sequence[Allowance], names: Iterable[str]
    ) -> Iterator[tuple[str, Refusal | None]]:
        """One pass of the exact fit. Lazy: use it up before the ledger changes."""
        under_quota = FitPass(fitter, allowances)
        if under_quota.is_over_quota:
            everywhere = over_quota(allowances, fitter.least_usage)
            yield from ((name, everywhere) for name in names)
            return
        outcomes = self._without_quota(fitter, names)
        if allowances:
            yield from self._under_quota(under_quota, outcomes)
        else:
            yield from ((name, outcome if isinstance(outcome, Refusal) else None) for name, outcome in outcomes)

    def _under_quota(
        self, fit_pass: FitPass, outcomes: Iterable[tuple[str, Refusal | _Usage]]
    ) -> Iterator[tuple[str, Refusal | None]]:
        last_usage, last_refusal = None, None  # Nodes of one kind share their usage.
        for name, outcome in outcomes:
            refusal: Refusal | None
            if isinstance(outcome, Refusal):
                refusal = outcome
                needs_a_fit = outcome.reason is Reason.NODE_RESOURCE  # A quota would be named first.
            else:
                if outcome is not last_usage:
                    last_usage, last_refusal = outcome, over_quota(fit_pass.allowances, outcome)
                refusal = last_refusal
                needs_a_fit = refusal is not None and self._may_count_for_less(fit_pass.fitter, name)
            if needs_a_fit:
                exact = fit_pass.place(self._nodes.get(name) or NodeState(name))
                refusal = exact if isinstance(exact, Refusal) else None
            yield name, refusal

    def _without_quota(self, fitter: Fitter, names: Iterable[str]) -> Iterator[tuple[str, Refusal | _Usage]]:
        table, fit_pass = self._table, FitPass(fitter)
        stamps, outcomes, _ = self._known_of(fitter)
        is_current = (stamps == table.stamps).tolist()
        without_cards = _outcome(fit_pass, NodeState(""))
        distinct: dict[Refusal, Refusal] = {}  # So that equal refusals take memory once.
        for name in names:
            column = table.columns.get(name)
            if column is None:
                yield name, without_cards
            elif is_current[column]:
                yield name, outcomes[column]
            else:
                outcome = _outcome(fit_pass, self._nodes[name])
                if isinstance(outcome, Refusal):
                    outcome = distinct.setdefault(outcome, outcome)
                if not isinstance(outcome, Refusal) or fit_pass.can_backtrack:  # Else another pass may find room.
                    stamps[column], outcomes[column] = table.stamps[column], outcome
                yield name, outcome

    def _may_count_for_less(self, fitter: Fitter, name: str) -> bool:
        """Whether another choice of devices there can: a percentage of a smaller card, or a card that is shared."""
        table = self._table
        column = table.columns[name]
        has_choices = table.is_mixed[column] or table.kinds[table.card_kind_ids[column]].profiles
        return len(fitter.demand.claims) > 1 or bool(has_choices)

    def _known_of(self, fitter: Fitter) -> _Known:
        claims, width = fitter.demand.claims, len(self._table.stamps)
        # A refusal names the container only if there are several.
        nameless = (claims[0]._replace(container=""),) if len(claims) == 1 else claims
        key = nameless, fitter.demand.counts, fitter.policy
        known = self._known.get(key)
        if known is None or len(known.stamps) != width:
            size_bytes = width * _BYTES_A_NODE + len(claims) * _BYTES_A_CLAIM
            known = _Known(np.full(width, _NEVER_FITTED, np.int64), [{}] * width, size_bytes)
            if all(claim.request.selector.size <= _MOST_KEPT_IDS for claim in claims):
                self._known[key] = known
        return known


def _outcome(fit_pass: FitPass, node: NodeState) -> Refusal | _Usage:
    outcome = fit_pass.place(node)
    if isinstance(outcome, Refusal):
        return outcome
    return usage_of(fit_pass.fitter.demand, outcome, fit_pass.fitter.families)
