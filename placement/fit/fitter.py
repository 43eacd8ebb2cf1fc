"""What equal pods share: their demand and policy, and what follows from those alone."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from placement.fit.bars import Bars
from placement.fit.distance import distance_of
from placement.fit.fit_pass import FitPass
from placement.fit.vendor_rules import families_with_own, vendor_s_cost
from placement.state.node import NodeState
from placement.state.quota import Allowance
from protocol.accounting.usage import least_usage
from protocol.devices import Kind, Offer
from protocol.family import Families
from protocol.policy import Affinity, CardRule, Policy
from protocol.quota import Account
from protocol.refusals import Refusal
from protocol.requests import Assignment, Demand, PodShape, Request


class Fitter:
    """One demand, ready to be fitted. Any number of searches can use it at once, each through its own `FitPass`."""

    def __init__(self, demand: Demand, policy: Policy, families: Families, account: Account) -> None:
        self.demand = demand
        self.policy = policy
        self.families = families
        self.account = account
        self.shape = PodShape.of(demand)
        self.needs_idle_cards = CardRule.MUTEX in policy.card
        self.families_that_pick_tenants = families_with_own("tenant_conflict", families, demand)
        self.families_that_pick_sets = families_with_own("device_sets", families, demand)
        self.families_that_weigh_nodes = families_with_own("node_cost", families, demand)
        self.families_with_boards = families_with_own("board_of", families, demand)
        self.bars: Bars | None = None
        self.needs: dict[Request, Any] = {}
        """For the room table to keep what it works out."""
        self._offers: dict[tuple[Kind, Request], Sequence[Offer] | Refusal] = {}

    @cached_property
    def least_usage(self) -> Mapping[str, int]:
        """With the counts of devices, which are the same wherever it lands."""
        return {**dict(self.demand.counts), **least_usage(self.demand, self.families)}

    @cached_property
    def uses_topology(self) -> bool:
        return self.policy.affinity is not Affinity.NONE or CardRule.TOPOLOGY in self.policy.card

    @cached_property
    def compares_nodes(self) -> bool:
        """Whether `distance` can differ between nodes that have a topology."""
        has_devices_to_keep_close = any(
            claim.request.count > 1 or claim.request.follows or claim.associated for claim in self.demand.claims
        )
        return self.uses_topology and has_devices_to_keep_close

    def goes_by_distance(self, *, has_topologies: bool) -> bool:
        return bool(self.families_that_weigh_nodes) or (has_topologies and self.compares_nodes)

    def behind(self, bars: Bars | None) -> "Fitter":
        """The same demand, kept off those cards. The two share what they have worked out."""
        if bars is self.bars:
            return self
        twin = copy.copy(self)
        twin.bars = bars
        vars(twin).pop("_shared_pass", None)
        return twin

    def distance(self, node: NodeState, assignment: Assignment) -> int:
        return distance_of(self.demand, assignment, node, self.policy) + vendor_s_cost(self, node, assignment)

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        offers = self._offers.get((kind, request))
        if offers is None:
            offers = self.families[request.family].offers(kind, request)
            self._offers[kind, request] = offers
        return offers

    # The released way to search. All its callers share one pass, so new code makes a `FitPass` of its own.

    @cached_property
    def _shared_pass(self) -> FitPass:
        return FitPass(self)

    def start_pass(self, allowances: Sequence[Allowance]) -> None:
        self._shared_pass = FitPass(self, allowances)

    def place(self, node: NodeState, first_row: int | None = None) -> Assignment | Refusal:
        return self._shared_pass.place(node, preferred_card=first_row)

    @property
    def is_over_quota(self) -> bool:
        return self._shared_pass.is_over_quota

    @property
    def can_backtrack(self) -> bool:
        return self._shared_pass.can_backtrack
