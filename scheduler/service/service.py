"""The extender's parts, put together, and its terms as leader."""

import asyncio
import logging
import time
from contextlib import suppress

import msgspec

from kube._tee import Tee
from kube.api import Api, ApiError, pod_path
from kube.events import EventWriter
from kube.lease import Leadership
from kube.nodelock import NodeLocks
from kube.rivals import Rivals
from kube.watch import UNFINISHED_PODS, Pace, Watcher
from placement.ledger.ledger import Ledger, State
from placement.search.other_plugins import OtherPlugins
from placement.state.quota import QuotaBook, over_quota
from protocol import keys
from protocol.booking import least_usage
from protocol.objects import Node, Pod
from protocol.quota import ResourceQuota, account_of
from protocol.requests import Demand
from scheduler.binder.binder import Binder
from scheduler.extender.extender import Extender
from scheduler.features.preemption.preemptor import Preemptor
from scheduler.features.resize.resizer import Resizer
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingPods
from scheduler.service.liveness import Liveness
from scheduler.service.quotas import QuotaTracker
from scheduler.service.tracker import NodeTracker, PodTracker
from scheduler.settings import SchedulerSettings

log = logging.getLogger(__name__)

_RETRY_S = 1.0
_PACE = Pace(watch_s=20, grace_s=5, longest_retry_s=5)  # There are few replicas, and all pods wait for them.


class SchedulerService:
    """Every replica keeps a ledger. Only the leader places pods and writes, and only once it has taken over."""

    def __init__(self, settings: SchedulerSettings, api: Api, *, pace: Pace = _PACE) -> None:
        self.settings = settings
        self._api = api
        self._events = EventWriter(api, component=settings.scheduler_name)
        self._waiting = WaitingPods()
        self._liveness = Liveness(clock=time.monotonic, answer_timeout_s=settings.handshake_timeout_s)
        others = (each for family in settings.families.values() for each in family.names.other_locks)
        timeouts_s = (keys.NODE_LOCK, settings.lock_timeout_s), *others
        self._locks = {key: NodeLocks(api, timeout_s=timeout_s, key=key) for key, timeout_s in timeouts_s}
        self.journal = Journal(self._events)
        self.ledger = Ledger(clock=time.monotonic, on_room=self._waiting.room_on, quotas=QuotaBook(self._quota_changed))
        self._preemptor = Preemptor(self.ledger, self._events) if settings.preemption else None
        self._resizer = Resizer(settings, self.ledger, self._events)
        self.extender = Extender(settings, self.ledger, self._waiting, self.journal, self._preemptor)
        self.binder = Binder(settings, api, self.ledger, self._locks, self.journal, self.why_not_placing)

        self._pods = PodTracker(settings, self.ledger, self._locks, self._waiting, self._preemptor, self._resizer)
        self._quotas = QuotaTracker(settings.families, self.ledger.quotas)
        nodes = NodeTracker(settings, self.ledger, self._locks, self._liveness)
        self.other_plugins = OtherPlugins(settings.families, self.ledger.nodes)
        node_sinks, pod_sinks = Tee(nodes, self.other_plugins.nodes), Tee(self._pods, self.other_plugins.pods)
        self._node_watcher = Watcher(api, "/api/v1/nodes", Node, node_sinks, pace=pace)
        self._quota_watcher = Watcher(api, "/api/v1/resourcequotas", ResourceQuota, self._quotas, pace=pace)
        self._pod_watcher = Watcher(api, "/api/v1/pods", Pod, pod_sinks, fields=UNFINISHED_PODS, pace=pace)
        self._rivals = Rivals(api, settings.scheduler_name, settings.rival_namespaces, pace=pace)
        self._watchers = self._rivals.watcher, self._node_watcher, self._quota_watcher, self._pod_watcher

        self._leadership: Leadership | None = None
        if lease := settings.election:
            self._leadership = Leadership(api, namespace=lease.namespace, name=lease.name, identity=lease.identity)
        self._term_taken_over = 0

    @property
    def ledger_age_s(self) -> float:
        return max(watcher.behind_s for watcher in self._watchers)

    def why_not_ready(self) -> str:
        for watcher in self._watchers:
            if watcher.listed.is_set() and watcher.behind_s > self.settings.timings.stale_after_s:
                return f"the ledger is {watcher.behind_s:.0f} s old: {watcher.problem}"
        return self.why_incomplete()

    def why_incomplete(self) -> str:
        """Once it has been complete, the ledger can only grow stale."""
        unlisted = next((watcher for watcher in self._watchers if not watcher.listed.is_set()), None)
        return f"the ledger is not complete yet: {unlisted.problem}" if unlisted else ""

    def why_give_up_the_lease(self) -> str:
        """Our kube-scheduler has its own connection, and would keep the Lease from a replica that can place pods."""
        lease = self._leadership
        if lease is None or not lease.is_ours or (lease.term and lease.term == self._term_taken_over):
            return ""
        for watcher in (lease.watcher, *self._watchers):
            if watcher.failing_s > self.settings.timings.stale_after_s:
                cause = watcher.problem or "its watches stay silent"
                return f"the Lease is ours, but we have not seen the cluster for {watcher.failing_s:.0f} s: {cause}"
        return ""

    def why_not_starting(self) -> str:
        """For our kube-scheduler, which would else take the Lease from a scheduler that works."""
        return self.why_not_ready() or self.why_give_up_the_lease() or self._rivals.problem

    def why_not_placing(self) -> str:
        if self._rivals.problem:
            return f"{self._rivals.problem}; scale that to 0, and we take over"
        term = self._leadership.term if self._leadership else 1
        if not term:
            return "this replica is not the leader"
        if term != self._term_taken_over:
            return self.why_incomplete() or "the ledger is not complete yet: this replica is taking over"
        return ""

    def quota_refusal(self, pod: Pod, demand: Demand) -> str:
        """For admission, which cannot know yet what a percentage will come to."""
        if not self.ledger.quotas.has_any(pod.metadata.namespace):
            return ""
        if self.ledger_age_s > self.settings.timings.stale_after_s:  # There may be room by now. The filter holds the pod to its quota.
            return ""
        allowances = self.ledger.quotas.allowances(account_of(pod))
        refusal = allowances and over_quota(allowances, least_usage(demand, self.settings.families))
        return str(refusal or "")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.run())
            tasks.create_task(self._keep_time())
            for watcher in self._watchers:
                tasks.create_task(watcher.run(on_request=self._leadership is None))
            if self._leadership is None:
                tasks.create_task(self._lead(1))
                return
            tasks.create_task(self._leadership.watcher.run())
            term = 0
            while True:
                role = tasks.create_task(self._lead(term) if term else self._show_role("follower"))
                term = await self._leadership.next_after(term)
                role.cancel()

    async def _lead(self, term: int) -> None:
        await self._take_over()
        self._term_taken_over = term
        log.info(
            "placing pods: %d nodes have devices, and %d pods hold some",
            len(self.ledger.nodes),
            len(self.ledger.uids()),
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._liveness.run(self._api))
                tasks.create_task(self._waiting.run(self._api, self.ledger))
                for locks in self._locks.values():
                    tasks.create_task(locks.sweep())
                tasks.create_task(self._resizer.run(self._api))
                if self._preemptor:
                    tasks.create_task(self._preemptor.run(self._api))
                tasks.create_task(self._quotas.run(self._api))
                tasks.create_task(self._show_role("leader"))
        finally:
            log.info("no longer placing pods")
            for uid in [uid for uid in self.ledger.uids() if self.ledger.state(uid) is State.RESERVED]:
                self.ledger.cancel(uid)

    async def _take_over(self) -> None:
        """Once the predecessor's Bindings have landed or never can, a list of the pods shows all that is held."""
        await asyncio.gather(*(each.list_anew() for each in self._watchers if each is not self._pod_watcher))
        while True:
            try:
                await self._locks[keys.NODE_LOCK].fence_unbound_owners()
                break
            except ApiError as error:
                log.warning("cannot take over yet: %s", error)
                await asyncio.sleep(_RETRY_S)
        self._pods.adopting = True
        await self._pod_watcher.list_anew()
        self._pods.adopting = False
        for name in self.ledger.nodes:
            self._waiting.room_on(name)

    async def _show_role(self, role: str) -> None:
        if self.settings.election and (own_pod := self.settings.election.own_pod):
            with suppress(ApiError):  # Only people and their dashboards read it.
                await self._api.patch(
                    pod_path(*own_pod), {"metadata": {"labels": {keys.SCHEDULER_ROLE: role}}}, msgspec.Raw
                )

    async def _keep_time(self) -> None:
        rival = ""
        while True:
            await asyncio.sleep(1)
            self.ledger.lapse()
            if rival != (rival := self._rivals.problem):
                log.warning("%s", self.why_not_placing() if rival else "HAMi's scheduler has stopped")
                for name in self.ledger.nodes:
                    self._waiting.room_on(name)

    def _quota_changed(self, namespace: str, is_room: bool) -> None:
        self._quotas.usage_changed(namespace)
        if is_room:
            self._waiting.room_in(namespace)
