"""A pod's demand, with the claims that have no devices yet."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product

from cachetools import LRUCache
from msgspec import json, structs

from placement.claims.rule import ClaimRule, Drafted
from placement.claims.state import ClaimState, oldest
from placement.fit.fitter import Fitter
from protocol.accounting.demand import MAX_CLAIMS, Ask
from protocol.accounting.holders import Holder
from protocol.dra.objects import ClaimKey, Constraint
from protocol.dra.shelf import Use
from protocol.dra.wants import Want
from protocol.errors import InputError
from protocol.gangs.membership import membership_of
from protocol.objects import Pod, Role
from protocol.policy import Policy
from protocol.requests import Claim, Counts

MOST_COMBINATIONS = 64
"""Of the alternatives of a pod's requests."""

_MOST_KEPT = 1024

Options = list[list[Claim]]
"""For each request, its alternatives in order."""


class ClaimDemands:
    """A claim's request stands in a demand as a sidecar that starts first: it holds its devices for the pod's life."""

    def __init__(self, state: ClaimState) -> None:
        self.state = state
        self.chosen: dict[str, int] = {}
        """By a pod's UID, which of its `fitters` it is placed with, if not the first."""
        self._claims: LRUCache[bytes, Claim] = LRUCache(_MOST_KEPT)
        self._fitters: LRUCache[Hashable, Fitter] = LRUCache(_MOST_KEPT)

    def fitter_for(self, pod: Pod, own: Fitter, policy: Policy) -> Fitter:
        """`own` is for its containers. Raises InputError."""
        chosen = self.chosen.get(pod.metadata.uid, 0)
        return list(islice(self.fitters(pod, own, policy), chosen + 1))[-1]

    def fitters(
        self, pod: Pod, own: Fitter, policy: Policy, instead: Mapping[ClaimKey, Options] | None = None
    ) -> Iterator[Fitter]:
        """One for each way to serve it, the most wanted first. Raises InputError."""
        self.state.shelf.check_containers(pod, self.state.family.names)
        options: Options = []
        for use in self.open_uses(pod):
            if instead and use.key and use.key in instead:
                options += instead[use.key]
            elif not self.is_left_to_another(pod, use.key):
                options += self._options_of(use)
        if len(options) + len(own.demand.claims) > MAX_CLAIMS:
            raise InputError(f"its claims and containers have more than {MAX_CLAIMS} requests; split the pod")
        for claims in islice(product(*options), MOST_COMBINATIONS):
            yield self._joined(own, claims, policy) if claims else own

    def open_uses(self, pod: Pod) -> Iterator[Use]:
        """Those that are yet to be allocated. A pod may list one claim twice."""
        seen = set()
        for use in self.state.shelf.uses_of(pod):
            claim = self.state.shelf.claims.items.get(use.key) if use.key else None
            is_allocated = use.key in self.state.holdings or (claim and claim.status.allocation)
            if not is_allocated and (use.key or use.name) not in seen:
                seen.add(use.key or use.name)
                yield use

    def is_left_to_another(self, pod: Pod, key: ClaimKey | None) -> bool:
        """A gang is fitted as a whole, so only one member may ask for a claim that several use."""
        users = self.state.users_of(key) if key else []
        if len(users) < 2 or membership_of(pod) is None:
            return False
        first = oldest(user for user in users if membership_of(user) and not user.metadata.deletion_timestamp)
        return first is not None and first.metadata.uid != pod.metadata.uid

    def claim_for(self, use: Use, want: Want, *, is_first: bool, drafted: Drafted | None = None) -> Claim:
        """Equal pods get the same one, so that they can share a fitter."""
        constraints = use.devices.constraints or [] if use.devices else []
        if drafted:
            return self._new_claim(use.name, want, constraints, is_first, drafted)
        key = json.encode((use.name, want, constraints, is_first))
        if key not in self._claims:
            self._claims[key] = self._new_claim(use.name, want, constraints, is_first, None)
        return self._claims[key]

    def ask_of(self, pod: Pod, own: Ask) -> Ask:
        """Whether or not its claims have their devices."""
        count = 0
        for use in self.state.shelf.uses_of(pod):
            if use.key and (holding := self.state.holdings.get(use.key)):
                count += len(holding.granted)
                continue
            with suppress(InputError):
                count += sum(alternatives[0].devices for alternatives in self.state.shelf.wants_of(use))
        return own._replace(counts=self.counts_with(own.counts, count))

    def holders_of(self, pod: Pod) -> list[Holder]:
        """Each request of a bound pod's claims, under a container that names it."""
        holders = []
        for use in self.state.shelf.uses_of(pod):
            holding = self.state.holdings.get(use.key) if use.key else None
            for granted in holding.granted if holding and holding.node == pod.spec.node_name else ():
                holders.append(Holder(pod.container_with(use.name, granted.request), Role.APP, (granted.grant,)))
        return holders

    def counts_with(self, counts: Counts, devices: int) -> Counts:
        """A claim's device takes a slot of its card and counts in quotas, as one of the count resource does."""
        added = Counter(dict(counts)) + Counter({self.state.family.names.count_resource: devices})
        return tuple(sorted(added.items()))

    def _options_of(self, use: Use) -> Options:
        return [
            [self.claim_for(use, want, is_first=position == 0) for want in alternatives]
            for position, alternatives in enumerate(self.state.shelf.wants_of(use))
        ]

    def _new_claim(
        self, name: str, want: Want, constraints: Sequence[Constraint], is_first: bool, drafted: Drafted | None
    ) -> Claim:
        rule = ClaimRule(name, want, constraints, self.state.catalog, is_first=is_first, drafted=drafted)
        request = self.state.family.claim_request(want.devices, want.size, is_partition=want.is_partition)
        return Claim(f"{name}/{want.name}", Role.SIDECAR, structs.replace(request, rule=rule))

    def _joined(self, own: Fitter, claims: tuple[Claim, ...], policy: Policy) -> Fitter:
        key = own.demand, own.account, claims, policy
        if key not in self._fitters:
            counts = self.counts_with(own.demand.counts, sum(claim.request.count for claim in claims))
            demand = own.demand._replace(claims=claims + own.demand.claims, counts=counts)
            self._fitters[key] = Fitter(demand, policy, own.families, own.account)
        return self._fitters[key]
