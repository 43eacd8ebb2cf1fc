"""Binding a pod: wait for its node's lock, take it, and create the Binding that carries the assignment."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

from kube.api import Api, ApiError, node_path, pod_path
from kube.fence import fence
from kube.nodelock import NodeLocks, release_lock
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger, Plan, State
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.refusals import Refusal
from scheduler.binder.binding import binding_of, describe_plan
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
        self.waits_for = keys.NODE_LOCK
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
        locks: Mapping[str, NodeLocks],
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
        holder = self._locks[attempt.waits_for].holder(args.node)
        return (
            f"node {args.node} has been locked for {timeout_s:g} s, now by {holder}: "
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
                await self._bind_under_lock(self._hold(pod, fitter, args.node), attempt)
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

    async def _bind_under_lock(self, plan: Plan, attempt: _Attempt) -> None:
        pod, fitter, node_name, _ = plan
        owner, held = Owner.of(pod), dict[str, Node]()
        if not self._ledger.nodes[node_name].inventory.has_agent and len(node_name) <= keys.LONGEST_LABEL:
            # HAMi's monitor finds its pods by a label, which a Binding cannot carry and its plugin does not set.
            self._must_lead()
            pod = await self._label(pod, node_name)
        async with AsyncExitStack() as stack:
            try:
                with self._journal.lock_wait_seconds.time():
                    for key in self._handover(plan)[1]:
                        attempt.waits_for = key
                        await stack.enter_async_context(self._locks[key].turn(node_name))
                        held[key] = await self._take_lock(node_name, owner, attempt, holds_another=bool(held))
                # The wait may have been long: check the plan against what has happened since.
                annotations, needed = self._handover(self._hold(pod, fitter, node_name))
                if needed != list(held):
                    raise BindError(f"node {node_name} has another plugin now")
                await self._create_binding(pod, node_name, annotations, attempt)
            except (ApiError, BindError, InputError):
                self._ledger.cancel(pod.metadata.uid)
                for key, node in held.items():
                    await self._unlock(node_name, owner, node, key)
                raise

    async def _label(self, pod: Pod, node_name: str) -> Pod:
        """Never on a pod that has been bound meanwhile."""
        for tries_left in reversed(range(_BINDING_TRIES)):
            try:
                labels, version = {keys.ASSIGNED_NODE: node_name}, pod.metadata.resource_version
                return await self._api.annotate_pod(pod, {}, labels=labels, if_version=version)
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise
            pod = await self._reread(pod)
        return pod

    async def _take_lock(self, node_name: str, owner: Owner, attempt: _Attempt, *, holds_another: bool) -> Node:
        locks = self._locks[attempt.waits_for]
        while not attempt.abandoned:
            version = await locks.wait_until_free(node_name, owner)
            self._must_lead()
            attempt.writing = True
            try:
                if node := await locks.take(node_name, owner, version=version):
                    return node
            except ApiError as error:
                if error.may_have_taken_effect:
                    await self._unlock(node_name, owner, None, locks.key)
                raise
            attempt.writing = holds_another
        raise BindError(f"gave up waiting for the lock of node {node_name}: node lock contention")

    async def _unlock(self, node_name: str, owner: Owner, node: Node | None, key: str) -> None:
        try:
            await release_lock(self._api, node or await self._api.get(node_path(node_name), Node), owner, key)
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
                return await self._api.create(f"{path}/binding", binding_of(pod, node_name, annotations))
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

    def _handover(self, plan: Plan) -> tuple[dict[str, str], list[str]]:
        under_quota = bool(self._ledger.quotas.allowances(plan.fitter.account))
        return describe_plan(plan, self._ledger.nodes[plan.node], under_quota=under_quota)
