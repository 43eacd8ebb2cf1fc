"""Takes a pod with claims through /filter and /bind, and wakes it for what the waiting line cannot see."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from kube.api import ApiError
from placement.fit.fitter import Fitter
from placement.ledger.claims import ClaimBook
from placement.ledger.feed import Listener
from placement.ledger.records import State
from placement.steps import Steps
from protocol.booking import Booking
from protocol.dra.objects import ClaimKey
from protocol.dra.shelf import claim_keys
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.refusals import Reason, Refusal
from scheduler.features.dra.claim_writes import ClaimWrites
from scheduler.line.features import Parts, Ruling
from scheduler.line.node_sets import NodeSets
from scheduler.line.pacing import paced
from scheduler.line.turns import end_turn


class _Undecided(NamedTuple):
    """A pod none of whose alternatives has room. The line watches out for the first alone."""

    pod: Pod
    fitters: tuple[Fitter, ...]
    nodes: Collection[str]


class _Shunned(NamedTuple):
    pod: Pod
    until_s: dict[str, float]
    """By node."""


class Usher(Listener):
    def __init__(self, parts: Parts, book: ClaimBook, writes: ClaimWrites) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._book = book
        self._state = book.state
        self._writes = writes
        self._node_sets = NodeSets()
        self._undecided: dict[str, _Undecided] = {}
        self._shunned: dict[str, _Shunned] = {}
        self._looked_at_stamp = 0

    # /filter

    async def before_filter(self, pod: Pod, offered: Iterable[str]) -> None:
        """Learn how its claims stand, and choose among their alternatives. Raises InputError."""
        try:
            for key in claim_keys(pod):
                claim, holding = self._state.shelf.claims.items.get(key), self._state.holdings.get(key)
                if claim is None:
                    await self._writes.read(key)
                elif holding and holding.admitted_version:  # Its write has failed, or our watch is behind.
                    await self._writes.fence(claim)
        except ApiError as error:
            raise InputError(f"cannot tell how the claims of pod {pod.full_name} stand: {error}") from None
        with suppress(InputError):  # The extender says so.
            await paced(self._choose(pod, offered))

    def escorts(self, pod: Pod) -> bool:
        shelf = self._state.shelf
        return bool(pod.spec.resource_claims) and any(shelf.may_be_ours(use.devices) for use in shelf.uses_of(pod))

    def screen(self, pod: Pod, fitter: Fitter, offered: list[str]) -> Ruling:
        uid = pod.metadata.uid
        for key in claim_keys(pod):
            if unsound := self._book.why_unsound(key):
                return Ruling(offered, unsound)
            is_awaited = key not in self._state.holdings and self._book.demands.is_left_to_another(pod, key)
            if is_awaited and self._ledger.hold_of(uid):
                detail = f"its gang is starting, and claim {key[1]} is being allocated for another member"
                return Ruling(offered, Refusal(Reason.GANG, detail=detail))
        shunned = self._shunned[uid].until_s if uid in self._shunned else {}
        if (hold := self._ledger.hold_of(uid)) and hold.node in shunned:
            end_turn(self._ledger, uid)
        names = [name for name in offered if name not in shunned] if shunned else offered
        if offered and not names:
            detail = "no card with room goes with what kube-scheduler drafted there; it is tried again shortly"
            return Ruling(offered, Refusal(Reason.CLAIM_CONSTRAINT, detail=detail))
        return Ruling(names)

    def makes_its_room(self, pod: Pod, proposed: Collection[str]) -> bool:
        return False

    def shun(self, pod: Pod, node_name: str) -> None:
        shunned = self._shunned.setdefault(pod.metadata.uid, _Shunned(pod, {}))
        shunned.until_s[node_name] = self._ledger.clock() + self._parts.settings.timings.shunned_s

    def can_use_a_turn(self, pod: Pod) -> bool:
        """The line would hold room for it on the very node that it keeps off."""
        return pod.metadata.uid not in self._shunned and self.escorts(pod)

    def _choose(self, pod: Pod, offered: Iterable[str]) -> Steps[None]:
        uid = pod.metadata.uid
        self._undecided.pop(uid, None)
        fitters = tuple(self._parts.settings.every_fitter_for(pod))
        if len(fitters) == 1 or self._ledger.hold_of(uid):  # A hold is for the last choice.
            return
        if self._ledger.state(uid) is State.RESERVED:
            self._ledger.cancel(uid)
        undecided = _Undecided(pod, fitters, self._node_sets.of(offered))
        position = yield from self._first_with_room(undecided)
        self._book.demands.chosen[uid] = position or 0
        if position is None:
            self._undecided[uid] = undecided

    def _first_with_room(self, undecided: _Undecided) -> Steps[int | None]:
        for position, fitter in enumerate(undecided.fitters):
            allowed = self._parts.line.fitters_for(undecided.pod, fitter)
            if not isinstance(allowed, Refusal) and (yield from self._ledger.fits_any(allowed[-1], undecided.nodes)):
                return position
            yield
        return None

    # /bind

    async def hold_bind(self, uid: str, node_name: str, hung_up: asyncio.Future[object]) -> str:
        plan = self._ledger.plan(uid)
        pod = plan.pod if plan else self._state.pods.get(uid)
        try:
            for key in claim_keys(pod) if pod else ():
                if failure := await self._why_not_booked(key, node_name):
                    return failure
        except ApiError as error:
            return f"cannot tell whether its claims are booked: {error}"
        return ""

    async def _why_not_booked(self, key: ClaimKey, node_name: str) -> str:
        claim = self._state.shelf.claims.items.get(key)
        if key not in self._state.holdings and self._state.shelf.may_be_ours(claim.spec.devices if claim else None):
            claim = await self._writes.read(key)
            allocation = claim.status.allocation if claim else None
            if claim is None or allocation is None:
                return f"claim {key[1]} is not allocated"
            is_for_us = any(not claim.has_admin_access(result.request) for result in allocation.our_results())
            if is_for_us and key not in self._state.holdings:
                return f"claim {key[1]} was allocated without our webhook, and has no booking; run `slicewise doctor`"
        holding = self._state.holdings.get(key)
        if holding and holding.node != node_name:
            return f"claim {key[1]} is booked on node {holding.node}"
        return str(self._book.why_unsound(key) or "")

    # Waking

    def to_wake(self) -> Steps[Sequence[Pod]]:
        """Those for which a node is open again, or a later alternative has room."""
        now_s, pods = self._ledger.clock(), []
        for uid, shunned in list(self._shunned.items()):
            for name in [name for name, until_s in shunned.until_s.items() if until_s <= now_s]:
                del shunned.until_s[name]
                pods.append(shunned.pod)
            if not shunned.until_s:
                del self._shunned[uid]

        stamp, self._looked_at_stamp = self._looked_at_stamp, self._ledger.finder.table.newest_stamp
        hopeless = set()
        for uid, undecided in list(self._undecided.items()) if stamp != self._looked_at_stamp else ():
            case = undecided.fitters, id(undecided.nodes)
            if case in hopeless or (yield from self._first_with_room(undecided)) is None:
                hopeless.add(case)
            elif self._undecided.pop(uid, None):
                pods.append(undecided.pod)
        return pods

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        self.pod_gone(pod.metadata.uid, booking)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        self._undecided.pop(uid, None)
        self._shunned.pop(uid, None)

    def pod_uids(self) -> Iterable[str]:
        return self._undecided.keys() | self._shunned.keys()
