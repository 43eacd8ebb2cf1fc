"""The one exact fit: a pod on a node, all or nothing."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from placement.node import NodeState
from placement.packing import partition_sets
from placement.policies import card_order
from placement.quota import Allowance, over_quota
from placement.sets import Option, best_linked_first, device_sets, groups
from protocol.booking import least_usage, usage_of, with_grants
from protocol.devices import MILLI_PER_CORE, NOTHING, Amount, Device, Grant, Kind, Offer
from protocol.family import Families
from protocol.objects import Role
from protocol.policy import CardRule, Policy
from protocol.quota import Account
from protocol.refusals import Reason, Refusal
from protocol.requests import Assignment, Demand, Request

MAX_BACKTRACKS = 256
MAX_BACKTRACKS_PER_PASS = 2048


class Fitter:
    """Fits one demand on any number of nodes, and changes none of them.

    Each container takes the cards that its policy likes best. When that leaves no room for a later container,
    other choices are tried, up to MAX_BACKTRACKS on a node and MAX_BACKTRACKS_PER_PASS on all the nodes of a pass.
    """

    def __init__(self, demand: Demand, policy: Policy, families: Families, account: Account) -> None:
        self.demand = demand
        self.policy = policy
        self.families = families
        self.account = account
        self._offers: dict[tuple[Kind, Request], Sequence[Offer] | Refusal] = {}
        self._card_keys = {flag: card_order(policy, same_numa=flag) for flag in (False, True)}
        self._backtracks_left = 0
        self._pass_backtracks_left = MAX_BACKTRACKS_PER_PASS
        self._allowances: Sequence[Allowance] = ()

    @cached_property
    def least_usage(self) -> Mapping[str, int]:
        return least_usage(self.demand, self.families)

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        if (offers := self._offers.get((kind, request))) is None:
            offers = self._offers[kind, request] = self.families[request.family].offers(kind, request)
        return offers

    def start_pass(self, allowances: Sequence[Allowance]) -> None:
        """Begin one request's walk over nodes, under these quotas."""
        self._allowances, self._pass_backtracks_left = allowances, MAX_BACKTRACKS_PER_PASS

    def place(self, node: NodeState) -> Assignment | Refusal:
        if self._allowances and (refusal := over_quota(self._allowances, self.least_usage)):
            return refusal
        for claim in self.demand.claims:
            if refusal := node.closed_to(claim.request.family):
                return refusal
        self._backtracks_left = granted = min(MAX_BACKTRACKS, self._pass_backtracks_left)
        outcome = self._place_rest((), node, {})
        self._pass_backtracks_left -= granted - self._backtracks_left
        if isinstance(outcome, Refusal):
            return outcome
        for resource, needed in self.demand.counts:
            free = node.inventory.allocatable.get(resource, 0) - node.counted[resource]
            if free < needed:
                return Refusal(Reason.NODE_RESOURCE, needed, max(free, 0), f"the resource is {resource}")
        return outcome

    def _place_rest(self, chosen: Assignment, node: NodeState, running: Mapping[str, Amount]) -> Assignment | Refusal:
        """Place the claims after those `chosen`, beside the pod's containers that are `running` by then."""
        position = len(chosen)
        if position == len(self.demand.claims):
            usage = usage_of(self.demand, chosen, self.families) if self._allowances else {}
            return over_quota(self._allowances, usage) or chosen
        _, role, request = self.demand.claims[position]
        options, nearest_miss = self._options(node, request, running)
        later_refusal = None
        for group in groups(options, request):
            for grants in self._sets(group, request, chosen, node):
                beside = running if role is Role.INIT else with_grants(running, grants)
                outcome = self._place_rest((*chosen, grants), node, beside)
                if not isinstance(outcome, Refusal):
                    return outcome
                later_refusal = later_refusal or outcome
                self._backtracks_left -= 1
                # No later container runs beside an init container, so another choice for one makes no room.
                is_moot = role is Role.INIT and outcome.reason is not Reason.QUOTA and not grants[0].cost.mask
                if is_moot or self._backtracks_left <= 0:
                    return later_refusal
        return later_refusal or self._refuse(position, node, options, nearest_miss)

    def _spend_backtrack(self) -> bool:
        self._backtracks_left = max(self._backtracks_left - 1, 0)
        return self._backtracks_left > 0

    def _sets(
        self, group: Sequence[Option], request: Request, chosen: Assignment, node: NodeState
    ) -> Iterable[tuple[Grant, ...]]:
        if group and group[0].offer.cost.mask:
            if request.count > len(group):
                return ()
            served = zip(self.demand.claims, chosen, strict=False)
            of_inits = [grant for claim, grants in served if claim.role is Role.INIT for grant in grants]
            return partition_sets(group, request.profiles or [""] * request.count, of_inits, self._spend_backtrack)
        if CardRule.TOPOLOGY in self.policy.card and node.inventory.links:
            return best_linked_first(group, request.count, node.inventory.links)
        return device_sets(group, request.count)

    def _options(
        self, node: NodeState, request: Request, running: Mapping[str, Amount]
    ) -> tuple[list[Option], Refusal | None]:
        options = []
        nearest_miss = None
        for device in node.inventory.devices:
            if device.kind.family != request.family:
                continue
            used = node.used(device.id).plus(running.get(device.id, NOTHING)) if running else node.used(device.id)
            outcome = self._fitting_offers(node, device, used, request)
            if not isinstance(outcome, Refusal):
                options += [Option(device, used, offer) for offer in outcome]
            elif nearest_miss is None or outcome.nearness > nearest_miss.nearness:
                nearest_miss = outcome
        key = self._card_keys[request.same_numa]
        options.sort(key=lambda option: key(option.device, option.used))
        return options, nearest_miss

    def _fitting_offers(self, node: NodeState, device: Device, used: Amount, request: Request) -> list[Offer] | Refusal:
        offers = self.offers(device.kind, request)
        if isinstance(offers, Refusal):
            return offers
        if not request.selector.allows_id(device.id):
            return Refusal(Reason.CARD_ID)
        if device.fault:
            return Refusal(Reason.CARD_UNHEALTHY, detail=device.fault)
        if device.id in node.inventory.cordoned:
            return Refusal(Reason.CARD_CORDONED)
        has_other_mode_s_pods = used.slots and bool(used.mask) != bool(offers[0].cost.mask)
        if has_other_mode_s_pods or (used.slots and CardRule.MUTEX in self.policy.card):
            return Refusal(Reason.CARD_NOT_IDLE)
        misses = [shortfall(device.kind.capacity, used, offer) for offer in offers]
        fitting = [offer for offer, miss in zip(offers, misses, strict=True) if miss is None]
        return fitting or max(filter(None, misses), key=lambda miss: miss.nearness)

    def _refuse(self, position: int, node: NodeState, options: list[Option], nearest_miss: Refusal | None) -> Refusal:
        container, _, request = self.demand.claims[position]
        cards = sum(device.kind.family == request.family for device in node.inventory.devices)
        fitting = len({option.device.id for option in options})
        if not cards:
            return Refusal(Reason.NODE_UNREGISTERED)
        if any(option.offer.cost.mask for option in options):
            refusal = self._refuse_partitions(node, request)
        elif (
            cards < request.count and not request.profiles and not any(d.kind.profiles for d in node.inventory.devices)
        ):
            refusal = Refusal(Reason.NODE_TOO_FEW_CARDS, request.count, cards)
        elif nearest_miss and not fitting:
            refusal = nearest_miss
        elif fitting < request.count:
            refusal = Refusal(Reason.TOO_FEW_FIT, request.count, fitting, others=nearest_miss)
        else:
            largest = max(map(len, groups(options, request)))
            refusal = Refusal(Reason.NUMA, request.count, largest)
            if not request.same_numa:
                refusal = Refusal(Reason.TOO_FEW_FIT, request.count, largest, "they must all be in one mode")
        whose = f"for container {container}" if len(self.demand.claims) > 1 else ""
        notes = (refusal.detail, whose, self.families[request.family].advice(request, refusal))
        return refusal._replace(detail="; ".join(filter(None, notes)))

    def _refuse_partitions(self, node: NodeState, request: Request) -> Refusal:
        known = dict.fromkeys(profile.name for device in node.inventory.devices for profile in device.kind.profiles)
        if unknown := next((name for name in request.profiles if name not in known), None):
            return Refusal(Reason.CARD_PROFILE, detail=f"it asks for {unknown}, and they have {', '.join(known)}")
        return Refusal(Reason.CARD_PLACEMENT, detail="there are some, but not for all of the pod's slices")


def shortfall(capacity: Amount, used: Amount, offer: Offer) -> Refusal | None:
    cost = offer.cost
    if cost.mask:
        return Refusal(Reason.CARD_PLACEMENT, detail=f"it needs {offer.profile}") if cost.mask & used.mask else None
    if (free := capacity.slots - used.slots) < cost.slots:
        return Refusal(Reason.CARD_SLOTS, cost.slots, max(free, 0))
    if (free := capacity.memory_mib - used.memory_mib) < cost.memory_mib:
        return Refusal(Reason.CARD_MEMORY, cost.memory_mib, max(free, 0))
    if (free := capacity.compute_milli - used.compute_milli) < cost.compute_milli:
        return Refusal(Reason.CARD_CORES, cost.cores, max(free, 0) // MILLI_PER_CORE)
    if offer.needs_idle and used.slots:
        return Refusal(Reason.CARD_NOT_IDLE)
    if capacity.compute_milli and not free:
        return Refusal(Reason.CARD_COMPUTE_TAKEN)  # This is what keeps others off a card that one pod has to itself.
    return None
