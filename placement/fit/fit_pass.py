"""The one exact fit: a pod on a node, all or nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from placement.fit.affinity import nearest_first, tightest_first
from placement.fit.nearby import companions_of, leaders_of, sized_request
from placement.fit.packing import partition_sets
from placement.fit.policies import card_order
from placement.fit.refusing import fits_share, naming_withheld, refuse, shortfall
from placement.fit.sets import Option, device_sets, groups
from placement.state.node import NodeState
from placement.state.quota import Allowance, over_quota
from protocol.booking import usage_of, with_grants
from protocol.devices import NOTHING, Amount, Device, Grant, Kind, Offer
from protocol.objects import Role
from protocol.policy import Affinity, CardRule
from protocol.refusals import Reason, Refusal
from protocol.requests import Assignment, Request
from protocol.topology import bits_of

if TYPE_CHECKING:
    from placement.fit.fitter import Fitter

MAX_BACKTRACKS = 256
MAX_BACKTRACKS_PER_PASS = 2048


class FitPass:
    """One search for a place, over any number of nodes and under these quotas. It changes no node.

    Each container takes the cards that its policy likes best. When that leaves no room for a later container,
    other choices are tried, up to MAX_BACKTRACKS on a node and MAX_BACKTRACKS_PER_PASS on all the nodes of a pass.
    """

    def __init__(self, fitter: "Fitter", allowances: Sequence[Allowance] = ()) -> None:
        self.fitter = fitter
        self.allowances = allowances
        self._preferred_card: int | None = None
        self._needs_idle = CardRule.MUTEX in fitter.policy.card
        self._backtracks_left = 0
        self._pass_backtracks_left = MAX_BACKTRACKS_PER_PASS

    @property
    def is_over_quota(self) -> bool:
        """Wherever it would land."""
        return bool(self.allowances and over_quota(self.allowances, self.fitter.least_usage))

    @property
    def can_backtrack(self) -> bool:
        """Whether this pass could still give a node all its tries."""
        return self._pass_backtracks_left >= MAX_BACKTRACKS

    def place(self, node: NodeState, preferred_card: int | None = None) -> Assignment | Refusal:
        """`preferred_card` is that of the card which the node policy has picked for the pod's largest request."""
        self._preferred_card = preferred_card
        if self.allowances and (refusal := over_quota(self.allowances, self.fitter.least_usage)):
            return refusal
        for claim in self.fitter.demand.claims:
            if refusal := node.closed_to(claim.request.family):
                return refusal
        self._backtracks_left = granted = min(MAX_BACKTRACKS, self._pass_backtracks_left)
        outcome = self._place_rest((), node, {})
        self._pass_backtracks_left -= granted - self._backtracks_left
        if isinstance(outcome, Refusal):
            return outcome
        for resource, needed in self.fitter.demand.counts:
            free = node.inventory.allocatable.get(resource, 0) - node.counted[resource]
            if free < needed:
                return Refusal(Reason.NODE_RESOURCE, needed, max(free, 0), f"the resource is {resource}")
        return outcome

    def _place_rest(self, chosen: Assignment, node: NodeState, running: Mapping[str, Amount]) -> Assignment | Refusal:
        """Place the claims after those `chosen`, beside the pod's containers that are `running` by then."""
        position = len(chosen)
        if position == len(self.fitter.demand.claims):
            usage = usage_of(self.fitter.demand, chosen, self.fitter.families) if self.allowances else {}
            return over_quota(self.allowances, usage) or chosen
        role, request = self.fitter.demand.claims[position].role, sized_request(self.fitter.demand, position, node)
        options, misses = self._options(node, request, running)
        later_refusal = None
        for group in groups(options, request):
            for grants in self._sets(group, request, chosen, node):
                is_beside = role is not Role.INIT and position + 1 < len(self.fitter.demand.claims)
                beside = with_grants(running, grants) if is_beside else running
                outcome = self._place_rest((*chosen, grants), node, beside)
                if not isinstance(outcome, Refusal):
                    return outcome
                later_refusal = later_refusal or outcome
                self._backtracks_left -= 1
                # No later container runs beside an init container, so another choice for one makes no room.
                is_last = all(
                    each.request.family != request.family for each in self.fitter.demand.claims[position + 1 :]
                )
                is_in_no_one_s_way = is_last or (role is Role.INIT and not grants[0].cost.mask)
                if (is_in_no_one_s_way and outcome.reason is not Reason.QUOTA) or self._backtracks_left <= 0:
                    return later_refusal
        if later_refusal:
            return later_refusal
        nearest_miss = self._nearest_miss(node, request, misses)
        return refuse(
            self.fitter.demand, self.fitter.families[request.family], position, request, node, options, nearest_miss
        )

    def _spend_backtrack(self) -> bool:
        self._backtracks_left = max(self._backtracks_left - 1, 0)
        return self._backtracks_left > 0

    def _sets(
        self, group: Sequence[Option], request: Request, chosen: Assignment, node: NodeState
    ) -> Iterable[tuple[Grant, ...]]:
        if group and group[0].offer.cost.mask:
            if request.count > len(group):
                return ()
            served = zip(self.fitter.demand.claims, chosen, strict=False)
            of_inits = [grant for claim, grants in served if claim.role is Role.INIT for grant in grants]
            return partition_sets(group, request.profiles or [""] * request.count, of_inits, self._spend_backtrack)
        topology = node.inventory.topologies.get(request.family)
        if request.follows:
            leaders = leaders_of(self.fitter.demand, chosen, len(chosen), node)
            return device_sets(
                nearest_first(group, topology, leaders) if topology and leaders else group, request.count
            )
        if (
            self.fitter.policy.affinity is Affinity.REQUIRED
            and request.count > 1
            and not (topology and topology.shape.dimensions)
        ):
            return ()
        if topology is None or not (self.fitter.uses_topology or topology.shape.by_rings):
            return () if group[0].offer.least_rings else device_sets(group, request.count)
        companions = companions_of(self.fitter.demand, len(chosen), node)
        if (
            request.count == 1
            and not companions
            and CardRule.TOPOLOGY not in self.fitter.policy.card
            and _leads_alone(group)
        ):
            return device_sets(group, 1)
        idle = bits_of(position for position, each in enumerate(topology.ids) if not node.booked(each).slots)
        return tightest_first(group, request.count, topology, self.fitter.policy, idle=idle, companions=companions)

    def _options(
        self, node: NodeState, request: Request, running: Mapping[str, Amount]
    ) -> tuple[list[Option], list[tuple[Device, Amount]]]:
        """What fits, in the card policy's order; and the devices where nothing does, with what is used of them."""
        options: list[Option] = []
        misses: list[tuple[Device, Amount]] = []
        inventory, kind, only = node.inventory, None, None
        is_plain = not (request.selector.ids or request.selector.not_ids or inventory.cordoned or self._needs_idle)
        for device in inventory.devices:
            if device.kind is not kind:
                kind, offers = device.kind, self._offers_here(device.kind, request)
                is_one = is_plain and len(offers) == 1
                only = offers[0] if is_one and not isinstance(offers, Refusal) and not offers[0].cost.mask else None
            if kind.family != request.family:
                continue
            used = node.used(device.id).plus(running.get(device.id, NOTHING)) if running else node.used(device.id)
            if only and not device.fault and not used[3]:
                if fits_share(kind.capacity, used, only):
                    options.append(Option(device, used, only))
                else:
                    misses.append((device, used))
            elif isinstance(outcome := self._fitting_offers(node, device, used, request), Refusal):
                misses.append((device, used))
            else:
                options += [Option(device, used, offer) for offer in outcome]
        topology = inventory.topologies.get(request.family)
        kubelet_aligns = bool(topology and topology.kubelet_aligns)
        options.sort(key=card_order(self.fitter.policy, same_numa=request.same_numa, low_numa_first=kubelet_aligns))
        if (
            self._preferred_card is not None
            and request == self.fitter.shape.request
            and self._preferred_card < len(inventory.devices)
        ):
            first = inventory.devices[self._preferred_card]
            like_it = first.kind, node.used(first.id)
            options.sort(key=lambda option: (option.device.kind, option.used) != like_it)
        return options, misses

    def _offers_here(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        if kind.family != request.family:
            return ()
        offers = self.fitter.offers(kind, request)
        if isinstance(offers, Refusal) or not offers[0].once_per_pod:
            return offers
        if sum(each.request.family == request.family for each in self.fitter.demand.claims) > 1:
            return Refusal(Reason.CARD_TYPE, detail=f"in mode {kind.mode}, only one container of a pod gets a card")
        return offers

    def _fitting_offers(self, node: NodeState, device: Device, used: Amount, request: Request) -> list[Offer] | Refusal:
        offers = self._offers_here(device.kind, request)
        if isinstance(offers, Refusal):
            return offers
        if not request.selector.allows_id(device.id):
            return Refusal(Reason.CARD_ID)
        if device.fault:
            return Refusal(Reason.CARD_UNHEALTHY, detail=device.fault)
        if device.id in node.inventory.cordoned:
            return Refusal(Reason.CARD_CORDONED)
        if used.slots and (self._needs_idle or bool(used.mask) != bool(offers[0].cost.mask)):
            return Refusal(Reason.CARD_NOT_IDLE)  # Or it still has the pods of another mode.
        misses = [shortfall(device.kind.capacity, used, offer) for offer in offers]
        fitting = [offer for offer, miss in zip(offers, misses, strict=True) if miss is None]
        return fitting or naming_withheld(max(filter(None, misses), key=lambda miss: miss.nearness), device)

    def _nearest_miss(
        self, node: NodeState, request: Request, misses: Sequence[tuple[Device, Amount]]
    ) -> Refusal | None:
        outcomes = (self._fitting_offers(node, device, used, request) for device, used in misses)
        return max(
            (each for each in outcomes if isinstance(each, Refusal)), key=lambda each: each.nearness, default=None
        )


def _leads_alone(options: Sequence[Option]) -> bool:
    """Whether topology has no tie to break."""
    return len(options) < 2 or options[0].used != options[1].used
