"""Whether each node fits a demand, and why not. Refusing a pod asks that of all nodes, and few have changed."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from cachetools import LRUCache

from placement.fit.budget import Budget
from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.search.outcomes import UNKNOWN, Outcome, Outcomes
from placement.search.table import Columns, Mask, RoomTable
from placement.state.node import NodeState
from placement.state.quota import Allowance, over_quota
from protocol.accounting.usage import usage_of
from protocol.refusals import Reason, Refusal

Verdict = Refusal | None

_KEPT_BYTES = 24 * 2**20
# In a small cluster the bytes alone would allow thousands, of pods that have long gone. Fitting again is cheap there.
_FEWEST_KEPT, _MOST_KEPT = 64, 768
_BYTES_A_CLAIM = 1024
_MOST_KEPT_IDS = 64


class Verdicts:
    """Keeps the outcomes of the exact fit, for the demands that were last asked about."""

    def __init__(self, table: RoomTable, nodes: Mapping[str, NodeState]) -> None:
        self.table = table
        self.nodes = nodes
        self._kept: LRUCache[Hashable, tuple[Outcomes, int]] = LRUCache(_KEPT_BYTES, getsizeof=lambda kept: kept[1])

    def on_each(
        self, fitter: Fitter, allowances: Sequence[Allowance], names: Iterable[str]
    ) -> Iterator[tuple[str, Refusal | None]]:
        """One pass of the exact fit. Lazy: use it up before the ledger changes."""
        verdict_pass = VerdictPass(self, fitter)
        verdict_pass.start(allowances)
        for name in names:
            yield name, verdict_pass.on(name)
        verdict_pass.keep()

    def find(self, fitter: Fitter) -> Outcomes | None:
        kept = self._kept.get(_key_of(fitter))
        return kept[0] if kept else None

    def keep(self, fitter: Fitter, outcomes: Outcomes) -> None:
        claims = fitter.demand.claims
        most_kept = min(max(len(self.nodes), _FEWEST_KEPT), _MOST_KEPT)
        size_bytes = max(outcomes.size_bytes + len(claims) * _BYTES_A_CLAIM, _KEPT_BYTES // most_kept)
        has_long_lists = any(claim.request.selector.size > _MOST_KEPT_IDS for claim in claims)
        if outcomes.is_worth_keeping and size_bytes <= _KEPT_BYTES and not has_long_lists:
            self._kept[_key_of(fitter)] = outcomes, size_bytes
        else:
            self._kept.pop(_key_of(fitter), None)


class VerdictPass:
    """One pod's questions, which share one budget of tries. The ledger may change between any two of them."""

    def __init__(self, verdicts: Verdicts, fitter: Fitter) -> None:
        self._verdicts = verdicts
        self._table = verdicts.table
        self._fitter = fitter
        self._outcomes = verdicts.find(fitter) or Outcomes(verdicts.table)
        self._without_quota = self._under_quota = FitPass(fitter)
        self.on_every_node: Verdict = None
        """If the pod is over its quota wherever it lands."""

    def start(self, allowances: Sequence[Allowance]) -> None:
        """Before each round of questions."""
        self._outcomes.forget_changed()
        if allowances or self._under_quota.allowances:
            self._under_quota = FitPass(self._fitter, allowances)
            self.on_every_node = over_quota(allowances, self._fitter.least_usage)

    def keep(self) -> None:
        """After each round."""
        self._verdicts.keep(self._fitter, self._outcomes)

    def recall(self, columns: Columns, *, may_fit: Mask) -> tuple[Columns, dict[int, Verdict]]:
        """Just after `start`. For each column a key, and by key the verdicts that need no fit."""
        keys = self._outcomes.ids[columns]
        if self._without_quota.can_backtrack:
            keys[may_fit & ~self._outcomes.is_sure[columns]] = UNKNOWN
        verdicts: dict[int, Verdict] = {}
        for key in np.flatnonzero(np.bincount(keys[keys != UNKNOWN])).tolist():
            outcome = self._outcomes.distinct[key]
            if not self._may_differ_under_quota(outcome):
                verdicts[key] = outcome if isinstance(outcome, Refusal) else None
        return keys.astype(np.intp), verdicts

    def on(self, name: str, *, may_fit: bool = True) -> Verdict:
        """Without `may_fit`, a refusal is not worth more tries than it has had."""
        if self.on_every_node:
            return self.on_every_node
        outcome = self._outcome_on(name, may_fit=may_fit)
        if not self._may_differ_under_quota(outcome):
            return outcome if isinstance(outcome, Refusal) else None
        if isinstance(outcome, Refusal) or self._may_count_for_less(name):
            return self._verdict_of(self._under_quota, name)
        return over_quota(self._under_quota.allowances, outcome)

    def first_miss(self, name: str) -> Verdict:
        """For a node that is known to refuse. A refusal is that of the first choices, so no others are tried."""
        return self._verdict_of(FitPass(self._fitter, self._under_quota.allowances, Budget(backtracks=0)), name)

    def _verdict_of(self, fit_pass: FitPass, name: str) -> Verdict:
        outcome = fit_pass.place(self._verdicts.nodes.get(name) or NodeState(name))
        return outcome if isinstance(outcome, Refusal) else None

    def _outcome_on(self, name: str, *, may_fit: bool) -> Outcome:
        column, fit_pass = self._table.columns.get(name), self._without_quota
        if column is None:
            return self._without_cards
        outcome = self._outcomes.get(column, only_if_sure=may_fit and fit_pass.can_backtrack)
        if outcome is None:
            outcome = _outcome(fit_pass, self._verdicts.nodes[name])
            self._outcomes.put(column, outcome, is_sure=not isinstance(outcome, Refusal) or fit_pass.can_backtrack)
        return outcome

    @cached_property
    def _without_cards(self) -> Outcome:
        return _outcome(self._without_quota, NodeState(""))

    def _may_differ_under_quota(self, outcome: Outcome) -> bool:
        allowances = self._under_quota.allowances
        if not allowances:
            return False
        if isinstance(outcome, Refusal):
            return outcome.reason is Reason.NODE_RESOURCE  # A quota would be named first.
        return over_quota(allowances, outcome) is not None

    def _may_count_for_less(self, name: str) -> bool:
        """Whether another choice of devices there can: a percentage of a smaller card, or a card that is shared."""
        table = self._table
        column = table.columns[name]
        has_choices = table.is_mixed[column] or table.kinds[table.card_kind_ids[column]].profiles
        return len(self._fitter.demand.claims) > 1 or bool(has_choices)


def _key_of(fitter: Fitter) -> Hashable:
    claims = fitter.demand.claims
    # A refusal names the container only if there are several.
    nameless = (claims[0]._replace(container=""),) if len(claims) == 1 else claims
    return nameless, fitter.demand.counts, fitter.policy, fitter.bars


def _outcome(fit_pass: FitPass, node: NodeState) -> Outcome:
    outcome = fit_pass.place(node)
    if isinstance(outcome, Refusal):
        return outcome
    return usage_of(fit_pass.fitter.demand, outcome, fit_pass.fitter.families)
