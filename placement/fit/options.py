"""Which of a node's devices have room for one request, each taken by itself."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from placement.fit.claim_rules import allowed_offers
from placement.fit.policies import card_order
from placement.fit.sets import Option
from placement.fit.shortfalls import as_of_now, fits_share, naming_withheld, nearest, shortfall
from placement.fit.vendor_rules import as_a_tenant, has_a_busy_board, tenants_of
from placement.state.node import NodeState
from protocol.devices import Amount, Device, Kind, Offer
from protocol.refusals import Reason, Refusal
from protocol.requests import Request

if TYPE_CHECKING:
    from placement.fit.fitter import Fitter


class DeviceSurvey:
    """`running` is what the pod's own earlier containers use, by device."""

    def __init__(self, fitter: "Fitter", node: NodeState, request: Request, running: Mapping[str, Amount]) -> None:
        self._fitter = fitter
        self._node = node
        self._request = request
        self._running = running
        self._misses: list[tuple[Device, Amount]] = []

    def options(self) -> list[Option]:
        """What fits, in the card policy's order."""
        options = self._find_options()
        topology = self._node.inventory.topologies.get(self._request.family)
        kubelet_aligns = topology is not None and topology.kubelet_aligns
        order = card_order(self._fitter.policy, same_numa=self._request.same_numa, low_numa_first=kubelet_aligns)
        options.sort(key=order)
        return options

    def nearest_miss(self) -> Refusal | None:
        """Of the devices that `options` has left out, why the one nearest to fitting does not."""
        outcomes = (self._fitting_offers(device, used) for device, used in self._misses)
        refusals = [outcome for outcome in outcomes if isinstance(outcome, Refusal)]
        return nearest(refusals) if refusals else None

    def _find_options(self) -> list[Option]:
        node, running, family = self._node, self._running, self._request.family
        bars = self._fitter.bars
        options: list[Option] = []
        kind = None
        plain_share = None
        for device in node.inventory.devices:
            if device.kind.family != family:
                continue
            if device.kind is not kind:  # Most nodes have only one.
                kind = device.kind
                plain_share = self._plain_share(kind)
            used = node.used(device.id)
            if device.id in running:
                used = used.plus(running[device.id])

            # The usual case needs only the amounts compared. `_fitting_offers` would say the same, more slowly.
            if plain_share and not device.fault and not used.mask:
                if fits_share(kind.capacity, used, plain_share) and not (bars and bars.against(node.name, device)):
                    options.append(Option(device, used, plain_share))
                else:
                    self._misses.append((device, used))
                continue

            offers = self._fitting_offers(device, used)
            if isinstance(offers, Refusal):
                self._misses.append((device, used))
            else:
                options += [Option(device, used, offer) for offer in offers]
        return options

    def _plain_share(self, kind: Kind) -> Offer | None:
        """The kind's one offer, if that is a share and no rule tells one such device from another."""
        fitter, selector = self._fitter, self._request.selector
        inventory = self._node.inventory
        if selector.ids or inventory.cordoned or (selector.not_ids and not selector.not_ids.isdisjoint(inventory.rows)):
            return None
        has_own_rules = self._request.rule or self._request.ignores_cores
        if has_own_rules or fitter.needs_idle_cards or kind.family in fitter.families_that_pick_tenants:
            return None
        offers = self._offers(kind)
        if isinstance(offers, Refusal) or len(offers) != 1 or offers[0].cost.mask:
            return None
        return offers[0]

    def _offers(self, kind: Kind) -> Sequence[Offer] | Refusal:
        offers = self._fitter.offers(kind, self._request)
        if isinstance(offers, Refusal) or not offers[0].once_per_pod:
            return offers
        same_family = [claim for claim in self._fitter.demand.claims if claim.request.family == kind.family]
        if len(same_family) > 1:
            return Refusal(Reason.CARD_TYPE, detail=f"in mode {kind.mode}, only one container of a pod gets a card")
        return offers

    def _fitting_offers(self, device: Device, used: Amount) -> list[Offer] | Refusal:
        """Every check of one device, in the order of `Reason`."""
        offers = self._offers(device.kind)
        if isinstance(offers, Refusal):
            return as_of_now(offers, device.kind, used)
        if not self._request.selector.allows_id(device.id):
            return Refusal(Reason.CARD_ID)
        if self._request.rule and not device.fault:  # A failed card is no longer published.
            offers = allowed_offers(self._request.rule, self._node.name, device, offers)
            if isinstance(offers, Refusal):
                return offers
        if device.fault:
            return Refusal(Reason.CARD_UNHEALTHY, detail=device.fault)
        if device.id in self._node.inventory.cordoned:
            return Refusal(Reason.CARD_CORDONED)
        if used.slots:
            has_pods_of_another_mode = bool(used.mask) != bool(offers[0].cost.mask)
            if self._fitter.needs_idle_cards or has_pods_of_another_mode:
                return Refusal(Reason.CARD_NOT_IDLE)
        if self._fitter.needs_idle_cards and self._is_on_a_busy_board(device):
            return Refusal(Reason.CARD_NOT_IDLE)
        if self._request.ignores_cores:
            used = used._replace(compute_milli=0)

        fitting: list[Offer] = []
        shortfalls: list[Refusal] = []
        for offer in offers:
            if refusal := shortfall(device.kind.capacity, used, offer):
                shortfalls.append(refusal)
            else:
                fitting.append(offer)
        if not fitting:
            return naming_withheld(nearest(shortfalls), device)
        if conflict := self._tenant_conflict(device):
            return conflict
        bars = self._fitter.bars
        return (bars and bars.against(self._node.name, device)) or fitting

    def _is_on_a_busy_board(self, device: Device) -> bool:
        fitter, name = self._fitter, self._request.family
        return name in fitter.families_with_boards and has_a_busy_board(fitter.families[name], self._node, device)

    def _tenant_conflict(self, device: Device) -> Refusal | None:
        fitter, request = self._fitter, self._request
        if request.family not in fitter.families_that_pick_tenants:
            return None
        tenants = tenants_of(self._node, device.id)
        if own_load := self._running.get(device.id):
            tenants.append(as_a_tenant(self._node, {device.id: own_load}, request, fitter.account))
        return fitter.families[request.family].tenant_conflict(request, device, tenants) if tenants else None
