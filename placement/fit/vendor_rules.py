"""The fit's side of two optional hooks, `Family.may_share` and `Family.rank`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from msgspec import structs

from placement.fit.budget import Budget
from placement.fit.sets import DeviceSet, Option, groups
from placement.fit.shortfalls import nearest, with_notes
from placement.state.node import NodeState
from protocol.booking import Booking
from protocol.devices import Amount
from protocol.family import Families, Family
from protocol.quota import Account
from protocol.refusals import Refusal
from protocol.requests import Request


def families_with_own(hook: str, families: Families) -> frozenset[str]:
    """Those that override the method of that name. The others are never asked."""
    default = getattr(Family, hook)
    methods = {name: getattr(type(family), hook, default) for name, family in families.items()}
    return frozenset(name for name, method in methods.items() if method is not default)


def tenants_of(node: NodeState, device_id: str, running: Mapping[str, Amount], account: Account) -> list[Booking]:
    """The bookings on one device, each with its load on that device alone.

    What is `running` there of the pod that is being placed comes last, as a booking that names no pod.
    """
    tenants = [
        structs.replace(booking, loads={device_id: booking.loads[device_id]})
        for booking in node.bookings.values()
        if device_id in booking.loads
    ]
    if device_id in running:
        own_load = {device_id: running[device_id]}
        tenants.append(Booking(node.name, pod="", loads=own_load, counts=(), account=account, usage={}))
    return tenants


class VendorRanking:
    """Puts one container's sets on one node into its family's order. Sets that rank alike keep the policy's."""

    def __init__(self, family: Family, node: NodeState, request: Request, options: Sequence[Option]) -> None:
        self._family = family
        self._node = node
        self._request = request
        self._options = options
        self._devices = {option.device.id: option.device for option in options}
        self._vetoes: list[Refusal] = []
        self._is_cut_short = False

    def best_first(self, choices: Iterable[DeviceSet], budget: Budget) -> Iterator[DeviceSet]:
        if any(option.offer.cost.mask for option in self._options):
            # Each further set of partitions costs a backtrack, so they keep their order and can only be ruled out.
            return (grants for grants in choices if self._rank(grants) is not None)

        ranks: dict[DeviceSet, int] = {}
        for grants in self._shortlist(iter(choices), budget):
            rank = self._rank(grants)
            if rank is not None:
                ranks[grants] = rank
        return iter(sorted(ranks, key=lambda grants: ranks[grants]))

    def veto(self) -> Refusal | None:
        """The nearest miss among the sets that the family has ruled out."""
        if not self._vetoes:
            return None
        veto = nearest(self._vetoes)
        return with_notes(veto, "there are too many sets of cards to try them all") if self._is_cut_short else veto

    def _rank(self, grants: DeviceSet) -> int | None:
        """None if the set is ruled out."""
        devices = [self._devices[grant.device_id] for grant in grants]
        outcome = self._family.rank(self._request, devices)
        if isinstance(outcome, Refusal):
            self._vetoes.append(outcome)
            return None
        return outcome

    def _shortlist(self, choices: Iterator[DeviceSet], budget: Budget) -> list[DeviceSet]:
        shortlist = list(islice(choices, budget.most_sets_to_judge()))
        budget.spend_judged_sets(len(shortlist))
        self._is_cut_short = next(choices, None) is not None

        # With a topology, the tightest sets have come first, and others may break the pod's affinity.
        has_topology = self._request.family in self._node.inventory.topologies
        if self._is_cut_short and not has_topology:
            shortlist += self._runs_of_neighbours()
        return shortlist

    def _runs_of_neighbours(self) -> Iterator[DeviceSet]:
        """Wings, pairs and boards are numbered in a row, so these sets are the likeliest to be accepted."""
        count = self._request.count
        for group in groups(self._options, self._request):
            in_a_row = sorted(group, key=lambda option: option.device.index)
            for start in range(len(in_a_row) - count + 1):
                yield tuple(option.grant for option in in_a_row[start : start + count])
