"""The fit's side of a `DeviceRule`, which the requests of DRA claims have."""

from collections.abc import Callable, Iterator, Sequence

from placement.fit.budget import Budget
from placement.fit.sets import DeviceSet, Option
from protocol.devices import Device, Grant, Offer
from protocol.refusals import Refusal
from protocol.requests import DeviceRule, Earlier


def allowed_offers(rule: DeviceRule, node_name: str, device: Device, offers: Sequence[Offer]) -> list[Offer] | Refusal:
    refusals = [rule.refusal(node_name, Grant(device.id, offer.cost, offer.profile)) for offer in offers]
    allowed = [offer for offer, refusal in zip(offers, refusals, strict=True) if refusal is None]
    return allowed or max(filter(None, refusals), key=lambda refusal: refusal.nearness)


class RuledChoices:
    """The sets of one request on one node that meet its claim's constraints."""

    def __init__(self, rule: DeviceRule, node_name: str, earlier: Earlier, budget: Budget) -> None:
        self._rule = rule
        self._node_name = node_name
        self._earlier = earlier
        self._budget = budget

    def among(
        self, options: Sequence[Option], sets_of: Callable[[Sequence[Option]], Iterator[DeviceSet]]
    ) -> Iterator[DeviceSet]:
        tried: set[DeviceSet] = set()
        for pool in self._rule.pools(self._node_name, [option.grant for option in options], self._earlier):
            for grants in sets_of([option for option in options if option.grant in pool]):
                if grants in tried:
                    continue
                tried.add(grants)
                if self._rule.accepts(self._node_name, grants):
                    yield grants
                elif not self._budget.spend_backtrack():
                    return

    def veto(self, options: Sequence[Option], count: int) -> Refusal | None:
        """Only if there is room enough, so that the constraints are what stands in the way."""
        return self._rule.unmet() if len(options) >= count else None
