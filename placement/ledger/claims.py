"""Keeps every DRA claim that has devices in the ledger, and exactly once."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import structs

from placement.claims.demands import ClaimDemands
from placement.claims.state import Holding, oldest
from placement.ledger.books import Books
from placement.ledger.records import Hold, Plan
from placement.search.recheck import why_unsound
from placement.state.node import NodeState
from protocol._versions import is_newer
from protocol.accounting.loads import with_grants
from protocol.accounting.usage import usage_of_loads
from protocol.booking import Booking
from protocol.codecs.partitions import Partition, State
from protocol.devices import NOTHING
from protocol.dra.booking import read_granted
from protocol.dra.objects import ClaimKey, ResourceClaim
from protocol.dra.shelf import claim_keys
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.queues.tickets import PLAIN, Ticket, read_ticket
from protocol.quota import Account, account_of
from protocol.refusals import Refusal
from protocol.requests import Assignment

CLAIMED = "Claimed"
"""The reason of a claim's own hold."""

_REMEMBERED_DELETIONS = 4096


class _Planned(NamedTuple):
    uid: str
    assignment: Assignment


class _Billed(NamedTuple):
    account: Account
    ticket: Ticket
    payer: str = ""


class ClaimBook:
    """A sink for the watch of claims. A claim's devices count in the first of these that there is:

    1. The booking of its *payer*: the oldest bound pod that uses it. The others are booked on its cards for nothing.
    2. The plan of the pod for which it was allocated, until that is bound or given up.
    3. A hold of its own. So an allocation that has lost its pod keeps its room until it is cleared.

    It moves from one to another within one step, so no search sees it missing.
    """

    def __init__(self, demands: ClaimDemands, books: Books) -> None:
        self.demands = demands
        self.state = demands.state
        self.charge_again: Callable[[Pod], None] = lambda pod: None
        self.on_claim: Callable[[ClaimKey], None] = lambda key: None
        self._books = books
        self._payers: dict[ClaimKey, str] = {}
        self._unpaid: set[ClaimKey] = set()
        self._planned: dict[ClaimKey, _Planned] = {}
        self._billed: dict[ClaimKey, _Billed] = {}
        self._ahead_of_the_watch: set[ClaimKey] = set()
        self._deleted: LRUCache[str, bool] = LRUCache(_REMEMBERED_DELETIONS)
        self.state.shelf.claims.on_change = self._claim_changed
        self.state.catalog.on_change = books.look_again_at
        books.on_entry = self._entry_changed
        books.sharers_of = self.sharers_of

    # Claims

    def uids(self) -> Iterable[str]:
        self._ahead_of_the_watch.clear()  # Versions go back when etcd is restored.
        return self.state.shelf.claims.uids()

    def put(self, claim: ResourceClaim) -> None:
        if claim.key not in self._ahead_of_the_watch or not self._has_newer_than(claim):
            self._ahead_of_the_watch.discard(claim.key)
            self.state.shelf.claims.put(claim)

    def put_early(self, claim: ResourceClaim) -> None:
        """From an answer of the API server. The watch may be past it, or still have older versions to come."""
        if claim.metadata.uid not in self._deleted and not self._has_newer_than(claim):
            self._ahead_of_the_watch.add(claim.key)
            self.state.shelf.claims.put(claim)

    def drop(self, uid: str) -> None:
        self._deleted[uid] = True
        self.state.shelf.claims.drop(uid)

    def admit(self, key: ClaimKey, holding: Holding, plan: Plan) -> None:
        """The devices are part of that plan, which the ledger has."""
        self._planned[key] = _Planned(plan.pod.metadata.uid, plan.assignment)
        self._billed[key] = _Billed(plan.fitter.account, self._books.queues.ticket_for(plan.pod))
        self._set_holding(key, holding)

    def end_admission(self, key: ClaimKey, holding: Holding) -> None:
        """Once the write that it was for has landed, or never can."""
        if self.state.holdings.get(key) is holding:
            self._set_holding(key, _holding_of(self.state.shelf.claims.items.get(key)))

    def _has_newer_than(self, claim: ResourceClaim) -> bool:
        known = self.state.shelf.claims.items.get(claim.key)
        return known is not None and is_newer(known.metadata.resource_version, than=claim.metadata.resource_version)

    def _claim_changed(self, key: ClaimKey) -> None:
        claim, before = self.state.shelf.claims.items.get(key), self.state.holdings.get(key)
        if claim is None:
            self._ahead_of_the_watch.discard(key)
        # The API server writes over exactly the version that it asked us about, or not at all.
        admitted = before.admitted_version if before else ""
        if not (admitted and claim and not is_newer(claim.metadata.resource_version, than=admitted)):
            self._set_holding(key, _holding_of(claim))
        self.on_claim(key)

    def _set_holding(self, key: ClaimKey, holding: Holding | None) -> None:
        before = self.state.set_holding(key, holding)
        if _devices_of(before) == _devices_of(holding):
            return
        if before:
            self._planned.pop(key, None)
            self._billed.pop(key, None)
        self._choose_payer(key)
        for pod in self.state.users_of(key):
            if pod.spec.node_name:
                self.charge_again(pod)
        self._settle(key)

    # Pods

    def put_pod(self, pod: Pod, take_in: Callable[[Pod], None]) -> None:
        """`take_in` gives the pod to the ledger."""
        self.state.put_pod(pod)
        keys = claim_keys(pod)
        earlier_payers = [self._choose_payer(key) for key in keys] if pod.spec.node_name else []
        take_in(pod)
        self._charge_again(uid for uid in earlier_payers if uid != pod.metadata.uid)
        for key in keys:
            self._settle(key)

    def drop_pod(self, uid: str) -> None:
        self.demands.chosen.pop(uid, None)
        for key in self.state.drop_pod(uid):
            if self._choose_payer(key):
                self._charge_again([self._payers.get(key, "")])
            self._settle(key)

    def booking_with_claims(self, pod: Pod, own: Booking | None) -> Booking | None:
        """For a bound pod. `own` is for its containers."""
        booking = own
        for key in claim_keys(pod):
            holding = self.state.holdings.get(key)
            if holding is None or holding.node != pod.spec.node_name:
                continue
            booking = booking or _empty_booking(pod)
            if self._payers.get(key) == pod.metadata.uid:
                booking = self._with(booking, holding)
                self._billed[key] = _Billed(booking.account, booking.ticket, pod.metadata.uid)
            else:
                on_its_cards = {granted.uuid: NOTHING for granted in holding.granted}
                booking = structs.replace(booking, loads=on_its_cards | dict(booking.loads))
        return booking

    def sharers_of(self, uid: str) -> Collection[str]:
        """The bound pods that must go too, before the claims of this one are free."""
        pod = self.state.pods.get(uid)
        paid = [key for key in claim_keys(pod) if self._payers.get(key) == uid] if pod else []
        return {user.metadata.uid for key in paid for user in self._bound_users(key)} - {uid}

    def has_payer(self, key: ClaimKey) -> bool:
        return key in self._payers

    def without_payer(self) -> list[ClaimKey]:
        """Those that have devices, and no bound pod."""
        return list(self._unpaid)

    def why_unsound(self, key: ClaimKey) -> Refusal | None:
        """Whether a first pod must not start on the claim's devices. Later ones may join those that run."""
        holding = self.state.holdings.get(key)
        if holding is None or key in self._payers:
            return None
        loads = with_grants({}, (granted.grant for granted in holding.granted))
        node = self._books.nodes.get(holding.node) or NodeState(holding.node)
        refusal = why_unsound(node, Booking(holding.node, "", loads, (), Account(), {}))
        detail = refusal and "; ".join(filter(None, [refusal.detail, f"claim {key[1]} is about to be given up"]))
        return refusal._replace(detail=detail) if refusal and detail else None

    def _bound_users(self, key: ClaimKey) -> list[Pod]:
        holding = self.state.holdings.get(key)
        return [pod for pod in self.state.users_of(key) if pod.spec.node_name == holding.node] if holding else []

    def _choose_payer(self, key: ClaimKey) -> str:
        """Returns the UID of the earlier one, if there is another now."""
        before = self._payers.pop(key, "")
        if payer := oldest(self._bound_users(key)):
            self._payers[key] = payer.metadata.uid
        return "" if self._payers.get(key, "") == before else before

    def _charge_again(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if pod := self.state.pods.get(uid):
                self.charge_again(pod)

    # A claim's own hold

    def _entry_changed(self, uid: str) -> None:
        for key in [key for key, planned in self._planned.items() if planned.uid == uid]:
            self._settle(key)

    def _settle(self, key: ClaimKey) -> None:
        holding, books, uid = self.state.holdings.get(key), self._books, hold_uid(key)
        if holding and key not in self._payers:
            self._unpaid.add(key)
        else:
            self._unpaid.discard(key)
            self._planned.pop(key, None)
        if holding is None or key in self._payers or self._is_in_its_plan(key):
            books.unhold(uid)
            return
        account, ticket, last_payer = self._billed.get(key) or _Billed(Account(key[0]), PLAIN)
        name = f"{key[0]}/resourceclaim/{key[1]}"
        # With no pod it is about to be freed, and must not make its queue look like a borrower.
        is_leaving = not self.state.users_of(key)
        empty = Booking(holding.node, name, {}, (), account, {}, is_leaving=is_leaving, ticket=ticket)
        hold = Hold(self._with(empty, holding), CLAIMED, left_by=last_payer if is_leaving else "")
        if books.hold_of(uid) != hold:
            books.put_hold(uid, hold)

    def _is_in_its_plan(self, key: ClaimKey) -> bool:
        planned = self._planned.get(key)
        plan = self._books.plan(planned.uid) if planned else None
        return planned is not None and plan is not None and plan.assignment is planned.assignment

    def _with(self, booking: Booking, holding: Holding) -> Booking:
        grants = [granted.grant for granted in holding.granted]
        usage = dict(booking.usage)
        for resource, amount in usage_of_loads(with_grants({}, grants), self.state.family.names).items():
            usage[resource] = usage.get(resource, 0) + amount
        partitions = tuple(Partition.of(grant).in_state(State.CREATED) for grant in grants if grant.cost.mask)
        return structs.replace(
            booking,
            loads=with_grants(booking.loads, grants),
            counts=self.demands.counts_with(booking.counts, len(grants)),
            usage=usage,
            problem=booking.problem or holding.problem,
            partitions=booking.partitions + partitions,
        )


def hold_uid(key: ClaimKey) -> str:
    """No pod's UID is like it."""
    return f"claim:{key[0]}/{key[1]}"


def _holding_of(claim: ResourceClaim | None) -> Holding | None:
    results = claim.status.allocation.our_results() if claim and claim.status.allocation else []
    if claim is None or not results:
        return None
    try:
        granted = read_granted(claim)
    except InputError as error:
        return Holding(results[0].pool, (), (), problem=f"{error}; delete its pods")
    names = tuple(result.device for result in results if not claim.has_admin_access(result.request))
    return Holding(results[0].pool, granted, names) if granted else None


def _devices_of(holding: Holding | None) -> Holding | None:
    return holding._replace(admitted_version="") if holding else None


def _empty_booking(pod: Pod) -> Booking:
    return Booking(
        node=pod.spec.node_name,
        pod=pod.full_name,
        loads={},
        counts=(),
        account=account_of(pod),
        usage={},
        priority=pod.spec.priority,
        is_leaving=pod.metadata.deletion_timestamp is not None,
        ticket=read_ticket(pod),
    )
