"""Binding a pod, from the call of /bind to the Binding that carries its assignment.

The API server holds every booking, so no Binding may land after the ledger has given its room away. A bind therefore
leaves a trace before it sends one: a node lock that names the pod, or else a label on the pod. The next leader follows
those traces, and fences the pods.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping

from kube.api import Api, ApiError, pod_path
from kube.nodelock import NodeLocks
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.ledger.records import Plan, State
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.queues.tickets import encode_ticket
from protocol.quota import deadline_scope
from protocol.refusals import Refusal
from scheduler.binder.attempt import Attempt, BindError
from scheduler.binder.binding import PlanDescription, describe_plan
from scheduler.binder.blame import Blame
from scheduler.binder.locks import HeldLocks
from scheduler.binder.sharing import SharedLocks
from scheduler.binder.takeover import EarlierBinds
from scheduler.binder.writer import PodWriter
from scheduler.journal import Journal
from scheduler.settings import SchedulerSettings
from scheduler.wire import BindArgs

log = logging.getLogger(__name__)

_POD_WENT_OR_CHANGED = (404, 409)


class Binder:
    def __init__(
        self,
        settings: SchedulerSettings,
        api: Api,
        ledger: Ledger,
        locks: Mapping[str, NodeLocks],
        journal: Journal,
        why_not_placing: Callable[[], str],
        *,
        on_node: Callable[[Node], None] = lambda node: None,
        sharing: SharedLocks | None = None,
        fitter_on: Callable[[Pod, Fitter, str], Fitter] = lambda pod, fitter, node_name: fitter,
    ) -> None:
        """`on_node` is given each node as it is when its lock has been taken, which the watch may not show yet.

        `fitter_on` keeps a pod that has no plan yet off the cards that it may not have.
        """
        self._fitter_on = fitter_on
        self._on_node = on_node
        self._sharing = sharing
        self._settings = settings
        self._api = api
        self._ledger = ledger
        self._locks = locks
        self._journal = journal
        self._why_not_placing = why_not_placing
        self._writer = PodWriter(api, must_lead=self._must_lead)
        self.listener = self._writer
        self._earlier_binds = EarlierBinds(api, is_charged=self._is_charged)
        self._blame = Blame(ledger, for_s=settings.timings.last_choice_s)
        self._under_way: dict[Owner, asyncio.Task[None]] = {}

    async def bind(self, args: BindArgs, *, hung_up: asyncio.Future[object]) -> str:
        """Return the error, or nothing on success. An unknown outcome is settled after the return."""
        owner = Owner(args.pod_namespace, args.pod_name)
        if owner in self._under_way:
            return f"an earlier bind of pod {owner} is still under way"
        attempt = Attempt()
        task = asyncio.create_task(self._bind_and_reply(args, attempt))
        self._under_way[owner] = task
        task.add_done_callback(lambda _: self._under_way.pop(owner))

        waited_s = await self._wait(args, attempt, hung_up)
        attempt.is_abandoned = True
        if attempt.is_writing or attempt.answer.done():
            return await attempt.answer
        task.cancel()
        await asyncio.wait([task])
        if hung_up.done():
            return "kube-scheduler stopped waiting for the bind"
        return self._why_timed_out(args.node, attempt, waited_s)

    async def _wait(self, args: BindArgs, attempt: Attempt, hung_up: asyncio.Future[object]) -> float:
        """Until the bind ends or its time is up, or until its node is stuck and another has room. Return how long."""
        ends: list[asyncio.Future[object] | asyncio.Future[str]] = [attempt.answer, hung_up]
        waited_s = 0.0
        while waited_s < self._settings.queue_timeout_s:
            step_s = min(self._settings.timings.retry_s, self._settings.queue_timeout_s - waited_s)
            done, _ = await asyncio.wait(ends, timeout=step_s, return_when=asyncio.FIRST_COMPLETED)
            waited_s += step_s
            if done or (not attempt.is_writing and self._is_better_off_elsewhere(args, attempt)):
                break
        return waited_s

    def _is_better_off_elsewhere(self, args: BindArgs, attempt: Attempt) -> bool:
        ledger, plan = self._ledger, self._ledger.plan(args.pod_uid)
        if plan is None or attempt.awaited_lock is None or args.node not in ledger.last_choices():
            return False
        if args.node not in self._locks[attempt.awaited_lock].held_longer_than(self._settings.timings.stuck_after_s):
            return False
        return ledger.has_room_elsewhere(plan)

    async def drain(self, *, at_most_s: float) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way.values(), timeout=at_most_s)

    async def fence_earlier_binds(self) -> None:
        """For a new leader, before it lists the pods. Raises ApiError if it should be tried again."""
        await self._earlier_binds.find_and_fence(await self._locks[keys.NODE_LOCK].unbound_holders())

    async def _bind_and_reply(self, args: BindArgs, attempt: Attempt) -> None:
        try:
            await self._bind(args, attempt)
            attempt.reply("")
        except (ApiError, BindError, InputError) as error:
            attempt.reply(str(error))
        except Exception as error:
            log.exception("the bind of pod %s/%s broke", args.pod_namespace, args.pod_name)
            attempt.reply(f"internal error: {error!r}")

    async def _bind(self, args: BindArgs, attempt: Attempt) -> None:
        pod, fitter = await self._look_up(args)
        uid = pod.metadata.uid
        if pod.spec.node_name or self._ledger.state(uid) in (State.BINDING, State.BOUND):
            raise BindError(f"pod {pod.full_name} is already bound")
        try:
            if any(claim.request.rule is None for claim in fitter.demand.claims):
                await self._bind_with_devices(pod, fitter, args.node, attempt)
            else:
                await self._bind_without_devices(pod, fitter, args.node, attempt)
        except BaseException:  # Cancelled, too.
            self._ledger.cancel(uid)
            raise

    async def _look_up(self, args: BindArgs) -> tuple[Pod, Fitter]:
        """As /filter saw the pod, which saves a request."""
        plan = self._ledger.plan(args.pod_uid)
        if plan and Owner.of(plan.pod) == Owner(args.pod_namespace, args.pod_name):
            return plan.pod, plan.fitter
        pod = await self._api.get(pod_path(args.pod_namespace, args.pod_name), Pod)
        if args.pod_uid not in ("", pod.metadata.uid):
            raise BindError(f"pod {pod.full_name} was replaced by another of the same name")
        return pod, self._settings.fitter_for(pod)

    async def _bind_without_devices(self, pod: Pod, fitter: Fitter, node_name: str, attempt: Attempt) -> None:
        """A DRA claim carries its own booking, and the kubelet names it. So it needs neither a lock nor a trace."""
        annotations = {}
        if fitter.demand.counts:  # It has claims, or asks for what another plugin serves and we only count.
            self._keep_room(pod, fitter, node_name)
        if pod.spec.resource_claims and self._settings.ask_of(pod).counts:
            annotations = self._accounting_annotations(pod, fitter)
        await self._writer.create_binding(pod, node_name, annotations, attempt)

    async def _bind_with_devices(self, pod: Pod, fitter: Fitter, node_name: str, attempt: Attempt) -> None:
        # 1. Keep the pod's room for as long as its Binding may land.
        plan = self._keep_room(pod, fitter, node_name)
        lock_keys = self._describe(plan).locks
        if not lock_keys:
            attempt.awaited_lock = None

        # 2. Label the pod, and be sure that no earlier leader's Binding is still on its way to this node.
        if self._needs_label(node_name, lock_keys):
            pod = await self._writer.label(pod, node_name)
        try:
            await self._earlier_binds.settle(node_name)
        except BindError:
            self._blame.node_failed(node_name)
            raise

        async with HeldLocks(self._api, node_name, pod, must_lead=self._must_lead, on_node=self._on_node) as held:
            try:
                # 3. Wait for the node's locks, if its plugins use any.
                await self._take_locks(held, lock_keys, pod, node_name, attempt)

                # 4. The wait may have been long: check the plan against what has happened since.
                description = self._describe(self._keep_room(pod, fitter, node_name))
                if description.locks != lock_keys:
                    raise BindError(f"node {node_name} has another plugin now")

                # 5. Bind. The node's plugin releases the locks once it has served the pod, unless they are shared.
                await self._create_binding(pod, node_name, description.annotations, attempt)
            except (ApiError, BindError, InputError):
                self._ledger.cancel(pod.metadata.uid)  # First, so that the next in the queue finds the room.
                await held.release()
                raise

    async def _take_locks(
        self, held: HeldLocks, lock_keys: list[str], pod: Pod, node_name: str, attempt: Attempt
    ) -> None:
        state = self._ledger.nodes.get(node_name)
        may_share = lock_keys == [keys.NODE_LOCK] and state and not state.inventory.has_other_plugin
        try:
            with self._journal.lock_wait_seconds.time():
                if self._sharing and may_share:
                    with self._sharing.queued(node_name, pod) as queue:
                        await held.take_or_share(self._locks[keys.NODE_LOCK], queue, attempt)
                else:
                    for key in lock_keys:
                        await held.take(self._locks[key], attempt)
        except ApiError:
            self._blame.node_failed(node_name)
            raise

    async def _create_binding(self, pod: Pod, node_name: str, annotations: dict[str, str], attempt: Attempt) -> None:
        try:
            await self._writer.create_binding(pod, node_name, annotations, attempt)
        except ApiError as error:
            if error.status not in _POD_WENT_OR_CHANGED:
                self._blame.binding_failed(pod.metadata.namespace, node_name)
            raise

    def _keep_room(self, pod: Pod, fitter: Fitter, node_name: str) -> Plan:
        if self._is_charged(pod.metadata.uid):
            raise BindError(f"pod {pod.full_name} is already bound")
        known = self._ledger.plan(pod.metadata.uid)
        if known is None:
            fitter = self._fitter_on(pod, fitter, node_name)
        plan = self._ledger.start_binding(pod, known.fitter if known else fitter, node_name)
        if isinstance(plan, Refusal):
            raise BindError(f"the pod no longer fits node {node_name}: {plan}")
        return plan

    def _describe(self, plan: Plan) -> PlanDescription:
        description = describe_plan(plan, self._ledger.nodes[plan.node], under_quota=False)
        description.annotations.update(self._accounting_annotations(plan.pod, plan.fitter))
        return description

    def _accounting_annotations(self, pod: Pod, fitter: Fitter) -> dict[str, str]:
        annotations = {}
        if self._ledger.quotas.allowances(fitter.account):
            annotations[keys.QUOTA_SCOPE] = deadline_scope(pod)
        if self._ledger.queues.config:
            annotations[keys.QUEUE_RECORD] = encode_ticket(self._ledger.queues.ticket_for(pod))
        return annotations

    def _needs_label(self, node_name: str, lock_keys: list[str]) -> bool:
        if keys.NODE_LOCK not in lock_keys:  # No other lock names its pod, so the label is the only trace.
            return True
        # HAMi's monitor finds its pods by the label, which a Binding cannot carry and its plugin does not set.
        has_our_agent = self._ledger.nodes[node_name].inventory.has_agent
        return not has_our_agent and len(node_name) <= keys.LONGEST_LABEL

    def _is_charged(self, uid: str) -> bool:
        return self._ledger.state(uid) is State.BOUND

    def _must_lead(self) -> None:
        if reason := self._why_not_placing():
            raise BindError(reason)

    def _why_timed_out(self, node_name: str, attempt: Attempt, waited_s: float) -> str:
        if attempt.awaited_lock is None:
            return f"the API server has not answered for {waited_s:g} s"
        holder = self._locks[attempt.awaited_lock].holder(node_name)
        return (
            f"node {node_name} has been locked for {waited_s:g} s, now by {holder}: "
            "node lock contention; check that node's kubelet and device plugin"
        )
