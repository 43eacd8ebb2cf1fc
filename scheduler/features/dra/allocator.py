"""Answers the API server, which asks about every allocation of ours before it writes that."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from kube.api import ApiError, pod_path
from placement.claims.demands import Options
from placement.claims.rule import ClaimRule
from placement.claims.state import Holding, oldest
from placement.fit.fitter import Fitter
from placement.ledger.claims import ClaimBook
from placement.ledger.records import Plan, State
from protocol._versions import is_newer
from protocol.devices import Grant
from protocol.dra.booking import Granted
from protocol.dra.names import FINALIZER
from protocol.dra.objects import ClaimKey, Consumer, ResourceClaim
from protocol.dra.shelf import claim_keys
from protocol.errors import InputError
from protocol.objects import Metadata, Pod, PodClaim, PodSpec
from protocol.refusals import Refusal
from protocol.review import Question, Response, allowance, conflict, refusal
from protocol.text import decode_json
from scheduler.features.dra.claim_writes import ClaimWrites
from scheduler.features.dra.drafts import Draft
from scheduler.line.features import Parts

log = logging.getLogger(__name__)

_LOOK_S = 0.002


class _ConflictError(Exception):
    """The same write may succeed on the claim's next version."""


class Allocator:
    """Anybody who reaches the webhook can ask. So only the draft is taken from the question, and never the claim."""

    def __init__(self, parts: Parts, book: ClaimBook, writes: ClaimWrites, *, shun: Callable[[Pod, str], None]) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._book = book
        self._state = book.state
        self._writes = writes
        self._shun = shun

    async def answer(self, question: Question) -> Response:
        try:
            old = decode_json(question.old_object, ResourceClaim, what="the claim")
            new = decode_json(question.object, ResourceClaim, what="the claim")
            if old.status.allocation or not new.status.allocation or not new.status.allocation.our_results():
                return allowance()
            if new.metadata.resource_version not in ("", old.metadata.resource_version):
                raise _ConflictError("the object has been modified")  # The API server would say so only after us.
            await self._catch_up_with(old)
            pod = await self._pod_for(old.key, new.status.reserved_for or ())
            draft = Draft(self._as_we_know_it(old), new.status.allocation, self._state)
            if draft.results and not question.dry_run and FINALIZER not in draft.claim.metadata.finalizers:
                await self._writes.add_finalizer(draft.claim)  # By it, the next leader knows which claims to fence.
                raise _ConflictError("the claim had no finalizer yet")
            holding = await self._holding_for(draft, pod, is_dry_run=question.dry_run) if draft.results else None
            return allowance(draft.replacement(question.object, holding))
        except _ConflictError as error:
            return conflict(f"{error}; try again")
        except ApiError as error:
            return refusal(503, error)
        except InputError as error:
            return refusal(403, error)

    async def _catch_up_with(self, claim: ResourceClaim) -> None:
        """kube-scheduler has added its finalizer a moment ago."""
        until_s = self._ledger.clock() + self._parts.settings.timings.claim_lag_s
        while True:
            known = self._state.shelf.claims.items.get(claim.key)
            if known and not is_newer(claim.metadata.resource_version, than=known.metadata.resource_version):
                return
            if self._ledger.clock() >= until_s:
                await self._writes.read(claim.key)
                return
            await asyncio.sleep(_LOOK_S)

    def _as_we_know_it(self, claim: ResourceClaim) -> ResourceClaim:
        known = self._state.shelf.claims.items.get(claim.key)
        if known is None or known.metadata != claim.metadata or known.status.allocation:
            raise _ConflictError(f"claim {claim.full_name} has changed")
        return known

    async def _pod_for(self, key: ClaimKey, consumers: Sequence[Consumer]) -> Pod | None:
        """The waiting pod for which it is being allocated."""
        for consumer in (each for each in consumers if each.resource == "pods"):
            plan = self._ledger.plan(consumer.uid)
            pod = plan.pod if plan else self._state.pods.get(consumer.uid)
            if pod is None or key not in claim_keys(pod):
                assert self._parts.api
                pod = await self._parts.api.find(pod_path(key[0], consumer.name), Pod)
            if pod and pod.metadata.namespace == key[0] and key in claim_keys(pod):
                return pod
        waiting = [pod for pod in self._state.users_of(key) if not pod.spec.node_name]
        return oldest(pod for pod in waiting if self._ledger.plan(pod.metadata.uid)) or oldest(waiting)

    async def _holding_for(self, draft: Draft, pod: Pod | None, *, is_dry_run: bool) -> Holding:
        """It waits only to refuse, so that nothing comes between looking at the ledger and booking."""
        if reason := self._parts.why_not_placing():
            raise InputError(reason)
        claim, node_name = draft.claim, draft.node_name
        if earlier := self._state.holdings.get(claim.key):
            if earlier.node == node_name:  # One write can ask several times.
                return earlier
            if not is_dry_run:
                await self._writes.fence(claim)
            raise _ConflictError(f"an allocation of claim {claim.full_name} on node {earlier.node} is under way")

        is_waiting = pod and not pod.spec.node_name and self._ledger.state(pod.metadata.uid) in (None, State.RESERVED)
        asker = pod if pod and is_waiting else _stand_in_for(claim)
        use = next((each for each in self._book.demands.open_uses(asker) if each.key == claim.key), None)
        assert use
        options = draft.options(use, self._book.demands)
        plan = self._kept_plan(asker, use.name, node_name, options, is_dry_run=is_dry_run)
        plan = plan or self._new_plan(asker, claim, node_name, options, is_dry_run=is_dry_run)

        granted = tuple(Granted.of(rule.want.name, grant) for rule, grant in _grants_of(plan, use.name))
        holding = Holding(node_name, granted, draft.device_names(granted), claim.metadata.resource_version)
        if not is_dry_run:
            self._book.admit(claim.key, holding, plan)
            if asker is not pod:
                self._ledger.cancel(asker.metadata.uid)
            log.info("claim %s gets %s of node %s", claim.full_name, ", ".join(holding.device_names), node_name)
        return holding

    def _kept_plan(self, pod: Pod, name: str, node_name: str, options: Options, *, is_dry_run: bool) -> Plan | None:
        """That of /filter, if it still holds and does all that the draft has shown to be needed."""
        plan = self._ledger.plan(pod.metadata.uid)
        if plan is None or plan.node != node_name:
            return None
        rules = (claim.request.rule for choices in options for claim in choices)
        strict = {rule.want.name: rule for rule in rules if isinstance(rule, ClaimRule)}
        planned = list(_grants_of(plan, name))
        if len({rule.want.name for rule, _ in planned}) != len(options):
            return None
        for rule, grant in planned:
            stricter = strict.get(rule.want.name)
            if stricter is None or stricter.want != rule.want or stricter.refusal(node_name, grant):
                return None
        return plan if is_dry_run or self._ledger.renew(plan.pod) else None

    def _new_plan(self, pod: Pod, claim: ResourceClaim, node_name: str, options: Options, *, is_dry_run: bool) -> Plan:
        """For all that the pod still lacks. Raises InputError."""
        ledger, uid = self._ledger, pod.metadata.uid
        if not is_dry_run:
            ledger.cancel(uid)
        refusals = []
        for fitter in self._fitters(pod, claim.key, options):
            outcome = ledger.place(fitter, node_name, without=[uid])
            if not isinstance(outcome, Refusal):
                plan = Plan(pod, fitter, node_name, outcome)
                outcome = ledger.over_queue_limit(plan, without=[uid]) or outcome
                if not isinstance(outcome, Refusal) and is_dry_run:
                    return plan
            if isinstance(outcome, Refusal):
                refusals.append(outcome)
            elif reserved := ledger.reserve(pod, fitter, [node_name]):
                return reserved
        if not is_dry_run:
            self._keep_filter_off(pod, node_name)
        why = max(refusals, key=lambda each: each.nearness, default="its room has just been taken")
        raise InputError(f"claim {claim.full_name} does not fit node {node_name}: {why}")

    def _fitters(self, pod: Pod, key: ClaimKey, options: Options) -> Iterator[Fitter]:
        """The ledger has the last word on limits, as for a bind."""
        for fitter in self._parts.settings.every_fitter_for(pod, {key: options}):
            allowed = self._parts.line.fitters_for(pod, fitter)
            yield from [fitter] if isinstance(allowed, Refusal) else allowed

    def _keep_filter_off(self, pod: Pod, node_name: str) -> None:
        """Where /filter sees no obstacle, it would choose that node again and again."""
        with suppress(InputError):
            fitter = self._parts.settings.fitter_for(pod)
            if not isinstance(self._ledger.place(fitter, node_name, without=[pod.metadata.uid]), Refusal):
                self._shun(pod, node_name)


def _grants_of(plan: Plan, claim_name: str) -> Iterator[tuple[ClaimRule, Grant]]:
    for claim, grants in zip(plan.fitter.demand.claims, plan.assignment, strict=True):
        rule = claim.request.rule
        if isinstance(rule, ClaimRule) and rule.claim == claim_name:
            yield from ((rule, grant) for grant in grants)


def _stand_in_for(claim: ResourceClaim) -> Pod:
    """For a claim that is allocated for no pod that waits."""
    namespace, name = claim.key
    metadata = Metadata(name, namespace, uid=f"{claim.metadata.uid}/allocating")
    return Pod(metadata, PodSpec(resource_claims=[PodClaim("claim", resource_claim_name=name)]))
