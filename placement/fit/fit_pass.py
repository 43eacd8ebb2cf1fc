"""The one exact fit: a pod on a node, all or nothing."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from placement.fit.budget import Budget
from placement.fit.choices import choices_for
from placement.fit.claim_rules import RuledChoices
from placement.fit.nearby import sized_request
from placement.fit.options import DeviceSurvey
from placement.fit.refusing import refuse, refuse_counts
from placement.fit.sets import DeviceSet, Option
from placement.fit.vendor_rules import vendor_s_sets
from placement.state.node import NodeState
from placement.state.quota import Allowance, over_quota
from protocol.accounting.loads import with_grants
from protocol.accounting.usage import usage_of
from protocol.devices import Amount
from protocol.objects import Role
from protocol.refusals import Reason, Refusal
from protocol.requests import Assignment, Request

if TYPE_CHECKING:  # A fitter makes a pass for its released methods.
    from placement.fit.fitter import Fitter


class FitPass:
    """One search for a place, over any number of nodes and under these quotas. It changes no node, nor the fitter."""

    def __init__(self, fitter: "Fitter", allowances: Sequence[Allowance] = (), budget: Budget | None = None) -> None:
        self.fitter = fitter
        self.allowances = allowances
        self._budget = budget or Budget()
        self._quota_refusal = over_quota(allowances, fitter.least_usage) if allowances else None

    @property
    def is_over_quota(self) -> bool:
        """Wherever the pod would land."""
        return self._quota_refusal is not None

    @property
    def can_backtrack(self) -> bool:
        """Whether this pass could still give a node all its tries. If not, another may find room where it does not."""
        return self._budget.covers_a_node

    def place(self, node: NodeState, preferred_card: int | None = None) -> Assignment | Refusal:
        """`preferred_card` is the row of the card that the node policy has picked for the pod's largest request."""
        if self._quota_refusal:
            return self._quota_refusal
        demand = self.fitter.demand
        for claim in demand.claims:
            if refusal := node.closed_to(claim.request.family):
                return refusal

        self._budget.start_node()
        outcome = _NodeFit(self, node, preferred_card, self._budget).place_rest(chosen=(), running={})
        if isinstance(outcome, Refusal):
            return outcome
        return refuse_counts(demand, node) or outcome


class _NodeFit:
    """Places a pod's claims on one node, in their order.

    Each takes the devices that its policy likes best. When that leaves no room for a later claim, its next choice is
    tried, for as long as the budget lasts.
    """

    def __init__(self, fit_pass: FitPass, node: NodeState, preferred_card: int | None, budget: Budget) -> None:
        self._fitter = fit_pass.fitter
        self._claims = fit_pass.fitter.demand.claims
        self._allowances = fit_pass.allowances
        self._node = node
        self._preferred_card = preferred_card
        self._budget = budget

    def place_rest(self, chosen: Assignment, running: Mapping[str, Amount]) -> Assignment | Refusal:
        """Place the claims after those `chosen`. `running` is what the pod's own containers use by then, by device."""
        position = len(chosen)
        if position == len(self._claims):
            return self._quota_refusal(chosen) or chosen

        # 1. Find the devices that have room for this claim.
        fitter, node = self._fitter, self._node
        request = sized_request(fitter.demand, position, node)
        survey = DeviceSurvey(fitter, node, request, running)
        options = self._with_preferred_card_first(survey.options(), request)

        # 2. Line up the sets of them that it could take, best first.
        choices = choices_for(fitter, node, request, options, chosen, self._budget)
        veto = ruled = None
        if request.rule:
            earlier = [(claim.request, grants) for claim, grants in zip(self._claims, chosen, strict=False)]
            ruled = RuledChoices(request.rule, node.name, earlier, self._budget)
            choices = ruled.among(options, lambda pool: choices_for(fitter, node, request, pool, chosen, self._budget))
        elif request.family in fitter.families_that_pick_sets:
            proposed = vendor_s_sets(fitter, node, request, options, chosen)
            if isinstance(proposed, Refusal):
                choices, veto = iter(()), proposed
            elif proposed is not None:
                choices = proposed

        # 3. Take the first set that leaves room for the later claims.
        later_refusal = None
        for grants in choices:
            outcome = self.place_rest((*chosen, grants), self._running_after(position, grants, running))
            if not isinstance(outcome, Refusal):
                return outcome
            later_refusal = later_refusal or outcome
            has_tries_left = self._budget.spend_backtrack()
            if not has_tries_left or not self._could_another_choice_help(position, grants, outcome):
                break
        if later_refusal:
            return later_refusal

        # 4. There was no set to try. Say why.
        family = fitter.families[request.family]
        if ruled:
            veto = ruled.veto(options, request.count)
        return refuse(fitter.demand, family, position, request, node, options, survey.nearest_miss(), veto=veto)

    def _quota_refusal(self, assignment: Assignment) -> Refusal | None:
        if not self._allowances:
            return None
        return over_quota(self._allowances, usage_of(self._fitter.demand, assignment, self._fitter.families))

    def _with_preferred_card_first(self, options: list[Option], request: Request) -> list[Option]:
        """Any card of the same kind and load is as good as the preferred one."""
        row, devices = self._preferred_card, self._node.inventory.devices
        if row is None or row >= len(devices) or request != self._fitter.shape.request:
            return options
        kind = devices[row].kind
        used = self._node.used(devices[row].id)
        return sorted(options, key=lambda option: option.used != used or option.device.kind != kind)

    def _running_after(self, position: int, grants: DeviceSet, running: Mapping[str, Amount]) -> Mapping[str, Amount]:
        is_last = position + 1 == len(self._claims)
        if is_last or self._claims[position].role is Role.INIT:
            return running
        return with_grants(running, grants)

    def _could_another_choice_help(self, position: int, grants: DeviceSet, later_refusal: Refusal) -> bool:
        if later_refusal.reason is Reason.QUOTA:
            return True  # A percentage of a smaller card counts for less.
        claim = self._claims[position]
        is_partition = bool(grants[0].cost.mask)
        may_tie_later_claims = is_partition or claim.request.family in self._fitter.families_that_pick_sets
        if claim.role is Role.INIT and not may_tie_later_claims:
            return False  # Its share is free again before the next container starts.
        return any(later.request.family == claim.request.family for later in self._claims[position + 1 :])
