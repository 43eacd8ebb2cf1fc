"""Which devices one request of a claim may have: by its selectors, its tolerations and the claim's constraints."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import convert

from placement.claims.catalog import Catalog, Listed
from protocol.devices import Grant
from protocol.dra.names import Attribute, qualified
from protocol.dra.objects import AttributeValue, Constraint, applies_to
from protocol.dra.wants import Want
from protocol.objects import Toleration
from protocol.refusals import Reason, Refusal
from protocol.requests import Earlier

_BARRING_EFFECTS = ("NoSchedule", "NoExecute")
_SAME_MODE = Constraint(match_attribute=qualified(Attribute.MODE))


class Drafted(NamedTuple):
    """What kube-scheduler has drafted for the request. It knows what we cannot."""

    devices: Sequence[Listed]
    kept_attributes: Sequence[str]
    """Those that a constraint ties to another driver's device."""


class ClaimRule:
    """A `DeviceRule`. `claim` is the name that the pod has for it."""

    def __init__(
        self,
        claim: str,
        want: Want,
        constraints: Sequence[Constraint],
        catalog: Catalog,
        *,
        is_first: bool,
        drafted: Drafted | None = None,
    ) -> None:
        self.claim = claim
        self.want = want
        self._constraints = [each for each in constraints if applies_to(each.requests, want.name)]
        self._catalog = catalog
        self._is_first = is_first
        self._drafted = drafted
        self._tolerations = convert(want.tolerations, list[Toleration])

    def for_a_new_node(self) -> "ClaimRule":
        return _BySizeAlone(self.claim, self.want, (), self._catalog, is_first=self._is_first)

    def refusal(self, node_name: str, grant: Grant) -> Refusal | None:
        listed = self._catalog.find(node_name, grant)
        why = self._why_not(node_name, listed) if listed else "its node publishes no ResourceSlice for the card"
        return Refusal(Reason.CARD_SELECTOR, detail=why) if why else None

    def pools(self, node_name: str, grants: Sequence[Grant], earlier: Earlier) -> Iterable[Collection[Grant]]:
        siblings = [
            (request.rule, grant)
            for request, granted in earlier
            for grant in granted
            if isinstance(request.rule, ClaimRule) and request.rule.claim == self.claim
        ]
        matched = [each for each in self._constraints if each.match_attribute]
        by_values: dict[tuple[AttributeValue | None, ...], list[Grant]] = {}
        for grant in grants:
            if all(self._goes_with(node_name, grant, rule, other) for rule, other in siblings):
                values = tuple(self._value(node_name, grant, constraint) for constraint in matched)
                by_values.setdefault(values, []).append(grant)
        if self.want.is_partition:
            yield from _smallest_profiles_first(by_values.values())
        yield from map(set, by_values.values())

    def accepts(self, node_name: str, grants: Sequence[Grant]) -> bool:
        distinct = (each for each in self._constraints if each.distinct_attribute)
        return all(len({self._value(node_name, grant, each) for grant in grants}) == len(grants) for each in distinct)

    def unmet(self) -> Refusal | None:
        if self._constraints:
            detail = f"the cards with room do not meet {' and '.join(map(str, self._constraints))}"
            return Refusal(Reason.CLAIM_CONSTRAINT, detail=detail)
        if self._is_first or self.want.is_partition:
            return None
        return Refusal(Reason.CLAIM_CONSTRAINT, detail="each request of a claim needs a card of its own")

    def _why_not(self, node_name: str, listed: Listed) -> str:
        meets = self._catalog.meets(listed, self.want.selectors)
        if meets is False:
            return "no card meets the selectors of the claim and its class"
        for taint in self._catalog.taints_of(node_name, listed):
            if taint.effect in _BARRING_EFFECTS and not any(each.covers(taint) for each in self._tolerations):
                return f"the card is tainted {taint.key}"
        for constraint in self._constraints:
            if listed.attribute(constraint.attribute) is None:
                return f"the card has no attribute for {constraint}"
        return self._why_unlike_the_draft(listed, self._drafted, is_sure=bool(meets)) if self._drafted else ""

    def _why_unlike_the_draft(self, listed: Listed, drafted: Drafted, *, is_sure: bool) -> str:
        if not is_sure and listed not in drafted.devices:
            return "we cannot evaluate one of its selectors, so only the card that kube-scheduler drafted will do"
        for name in drafted.kept_attributes:
            if all(listed.attribute(name) != device.attribute(name) for device in drafted.devices):
                return f"it must keep the {name} that kube-scheduler chose for another driver's device"
        return ""

    def _goes_with(self, node_name: str, grant: Grant, rule: "ClaimRule", other: Grant) -> bool:
        """`other` is what an earlier request of the claim has, under `rule`."""
        # The claim has one limiter, which knows a share by its card, and works in one mode.
        are_cards = not grant.cost.mask and not other.cost.mask
        if are_cards and grant.device_id == other.device_id:
            return False
        if are_cards and self._value(node_name, grant, _SAME_MODE) != self._value(node_name, other, _SAME_MODE):
            return False
        for constraint in self._constraints:
            if applies_to(constraint.requests, rule.want.name):
                is_same = self._value(node_name, grant, constraint) == self._value(node_name, other, constraint)
                if is_same != bool(constraint.match_attribute):
                    return False
        return True

    def _value(self, node_name: str, grant: Grant, constraint: Constraint) -> AttributeValue | None:
        listed = self._catalog.find(node_name, grant)
        return listed.attribute(constraint.attribute) if listed else None


class _BySizeAlone(ClaimRule):
    """A node that does not exist has published nothing. An autoscaler checks selectors on its own template."""

    def refusal(self, node_name: str, grant: Grant) -> Refusal | None:
        return None


def _smallest_profiles_first(pools: Iterable[Sequence[Grant]]) -> Iterator[set[Grant]]:
    by_profile: dict[tuple[int, int, str, int], set[Grant]] = {}
    for position, pool in enumerate(pools):
        for grant in pool:
            by_profile.setdefault((grant.cost.memory_mib, grant.cost.cores, grant.profile, position), set()).add(grant)
    return (by_profile[key] for key in sorted(by_profile))
