"""Binding a pod: wait for its node's lock, take it, and create the Binding that carries the assignment."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from kube.api import Api, ApiError, node_path, pod_path
from kube.fence import fence
from kube.nodelock import NodeLocks, release_lock
from placement.fit import Fitter
from placement.ledger import Ledger, Plan, State
from protocol import keys
from protocol.assignment import encode_for_pod
from protocol.errors import InputError
from protocol.lock import Owner
from protocol.objects import Node, Pod
from protocol.partitions import State as PartitionState
from protocol.partitions import encode_partitions, plan_partitions
from protocol.quota import deadline_scope
from protocol.refusals import Refusal
from scheduler.journal import Journal
from scheduler.settings import SchedulerSettings
from scheduler.wire import BindArgs

log = logging.getLogger(__name__)

_BINDING_TRIES = 3
_SETTLE_RETRY_S = 1.0


class BindError(Exception):
    """The pod is not bound, or not known to be. kube-scheduler will try it again."""


class _Attempt:
    """One bind. It can be abandoned while it only waits, but not once it has begun to write."""

    def __init__(self) -> None:
        self.writing = False
        self.abandoned = False
        self.answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def reply(self, error: str) -> None:
        if not self.answer.done():
            self.answer.set_result(error)


class Binder:
    def __init__(
        self,
        settings: SchedulerSettings,
        api: Api,
        ledger: Ledger,
        locks: NodeLocks,
        journal: Journal,
        why_not_placing: Callable[[], str],
    ) -> None:
        self._journal = journal
        self._why_not_placing = why_not_placing
        self._settings = settings
        self._api = api
        self._ledger = ledger
        self._locks = locks
        self._under_way: dict[Owner, asyncio.Task[None]] = {}

    async def bind(self, args: BindArgs, *, hung_up: asyncio.Future[object]) -> str:
        """Return the error, or nothing on success. An unknown outcome is settled after the return."""
        owner = Owner(args.pod_namespace, args.pod_name)
        if owner in self._under_way:
            return f"an earlier bind of pod {owner} is still under way"
        attempt = _Attempt()
        task = self._under_way[owner] = asyncio.create_task(self._run(args, attempt))
        task.add_done_callback(lambda _: self._under_way.pop(owner))

        timeout_s = self._settings.queue_timeout_s
        ends: list[asyncio.Future[object] | asyncio.Future[str]] = [attempt.answer, hung_up]
        await asyncio.wait(ends, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        attempt.abandoned = True
        if attempt.writing or attempt.answer.done():
            return await attempt.answer
        task.cancel()
        await asyncio.wait([task])
        if hung_up.done():
            return "kube-scheduler stopped waiting for the bind"
        return (
            f"node {args.node} has been locked for {timeout_s:g} s, now by {self._locks.holder(args.node)}: "
            "node lock contention; check that node's kubelet and device plugin"
        )

    async def drain(self, *, at_most_s: float) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way.values(), timeout=at_most_s)

    async def _run(self, args: BindArgs, attempt: _Attempt) -> None:
        try:
            await self._bind(args, attempt)
            attempt.reply("")
        except (ApiError, BindError, InputError) as error:
            attempt.reply(str(error))
        except Exception as error:
            log.exception("the bind of pod %s/%s broke", args.pod_namespace, args.pod_name)
            attempt.reply(f"internal error: {error!r}")

    async def _bind(self, args: BindArgs, attempt: _Attempt) -> None:
        pod, fitter = await self._look_up(args)
        uid = pod.metadata.uid
        if pod.spec.node_name or self._ledger.state(uid) in (State.BINDING, State.BOUND):
            raise BindError(f"pod {pod.full_name} is already bound")
        bound = False
        try:
            if fitter.demand.claims:
                self._hold(pod, fitter, args.node)
                await self._bind_under_lock(pod, fitter, args.node, attempt)
            else:
                if fitter.demand.counts:
                    self._hold(pod, fitter, args.node)
                attempt.writing = True
                await self._create_binding(pod, args.node, {}, attempt)
            bound = True
        finally:
            if not bound:
                self._ledger.cancel(uid)

    async def _look_up(self, args: BindArgs) -> tuple[Pod, Fitter]:
        plan = self._ledger.plan(args.pod_uid)
        if plan and Owner.of(plan.pod) == (args.pod_namespace, args.pod_name):
            return plan.pod, plan.fitter
        pod = await self._api.get(pod_path(args.pod_namespace, args.pod_name), Pod)
        if args.pod_uid not in ("", pod.metadata.uid):
            raise BindError(f"pod {pod.full_name} was replaced by another of the same name")
        return pod, self._settings.fitter_for(pod)

    def _must_lead(self) -> None:
        if reason := self._why_not_placing():
            raise BindError(reason)

    def _hold(self, pod: Pod, fitter: Fitter, node_name: str) -> Plan:
        if self._ledger.state(pod.metadata.uid) is State.BOUND:
            raise BindError(f"pod {pod.full_name} is already bound")
        plan = self._ledger.start_binding(pod, fitter, node_name)
        if isinstance(plan, Refusal):
            raise BindError(f"the pod no longer fits node {node_name}: {plan}")
        return plan

    async def _bind_under_lock(self, pod: Pod, fitter: Fitter, node_name: str, attempt: _Attempt) -> None:
        owner = Owner.of(pod)
        async with AsyncExitStack() as stack:
            with self._journal.lock_wait_seconds.time():
                await stack.enter_async_context(self._locks.turn(node_name))
                node = await self._take_lock(node_name, owner, attempt)
            try:
                # The wait may have been long: check the plan against what has happened since.
                annotations = self._annotations(self._hold(pod, fitter, node_name))
                await self._create_binding(pod, node_name, annotations, attempt)
            except (ApiError, BindError):
                self._ledger.cancel(pod.metadata.uid)
                await self._unlock(node_name, owner, node)
                raise

    async def _take_lock(self, node_name: str, owner: Owner, attempt: _Attempt) -> Node:
        while not attempt.abandoned:
            version = await self._locks.wait_until_free(node_name, owner)
            self._must_lead()
            attempt.writing = True
            try:
                if node := await self._locks.take(node_name, owner, version=version):
                    return node
            except ApiError as error:
                if error.may_have_taken_effect:
                    await self._unlock(node_name, owner, None)
                raise
            attempt.writing = False
        raise BindError(f"gave up waiting for the lock of node {node_name}: node lock contention")

    async def _unlock(self, node_name: str, owner: Owner, node: Node | None) -> None:
        try:
            await release_lock(self._api, node or await self._api.get(node_path(node_name), Node), owner)
        except ApiError as error:
            log.warning("cannot unlock node %s, so the next bind will take the lock over: %s", node_name, error)

    async def _create_binding(self, pod: Pod, node_name: str, annotations: dict[str, str], attempt: _Attempt) -> None:
        """Returns only if the pod is bound to this node, and raises only if no Binding of ours can still land."""
        path = pod_path(pod.metadata.namespace, pod.metadata.name)
        for tries_left in reversed(range(_BINDING_TRIES)):
            if not pod.metadata.resource_version:
                pod = await self._reread(pod)
            self._must_lead()
            try:
                return await self._api.create(f"{path}/binding", _binding(pod, node_name, annotations))
            except ApiError as error:
                if error.may_have_taken_effect:
                    attempt.reply(str(error))
                    settled = await self._settle(pod)
                    if settled and settled.spec.node_name == node_name and not settled.finished:
                        return None
                    raise
                if error.status != 409 or not tries_left:
                    raise
            pod = await self._reread(pod)
        return None

    async def _reread(self, pod: Pod) -> Pod:
        current = await self._api.get(pod_path(pod.metadata.namespace, pod.metadata.name), Pod)
        if current.metadata.uid != pod.metadata.uid or current.spec.node_name or current.metadata.deletion_timestamp:
            raise BindError(f"pod {pod.full_name} was deleted, or is already bound")
        return current

    async def _settle(self, pod: Pod) -> Pod | None:
        while True:
            try:
                return await fence(self._api, pod)
            except ApiError as error:
                log.warning("cannot tell yet whether pod %s was bound: %s", pod.full_name, error)
                await asyncio.sleep(_SETTLE_RETRY_S)

    def _annotations(self, plan: Plan) -> dict[str, str]:
        now = str(int(time.time()))
        annotations = {
            keys.ASSIGNED_NODE: plan.node,
            keys.ASSIGNED_TIME: now,
            keys.BIND_TIME: now,
            keys.BIND_PHASE: keys.BindPhase.ALLOCATING.value,
        }
        if self._ledger.quotas.allowances(plan.fitter.account):
            annotations[keys.QUOTA_SCOPE] = deadline_scope(plan.pod)
        served = list(zip(plan.fitter.demand.claims, plan.assignment, strict=True))
        for name, family in self._settings.families.items():
            if grants := {claim.container: granted for claim, granted in served if claim.request.family == name}:
                value = encode_for_pod(plan.pod, grants, family=name)
                annotations |= {family.names.allocated: value, family.names.to_allocate: value}
                in_order = (grants.get(container.name, ()) for container, _ in plan.pod.containers())
                if partitions := plan_partitions(in_order, PartitionState.CREATED):
                    annotations[family.names.partitions] = encode_partitions(partitions)
        return annotations


def _binding(pod: Pod, node_name: str, annotations: dict[str, str]) -> dict[str, object]:
    """The API server copies the annotations onto the pod in the write that binds it, if its version still holds."""
    metadata = pod.metadata
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {
            "name": metadata.name,
            "namespace": metadata.namespace,
            "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
            "annotations": annotations,
        },
        "target": {"apiVersion": "v1", "kind": "Node", "name": node_name},
    }
