"""The extender's parts, put together, and its terms as leader."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from kube._survive import keep_running
from kube._tee import Tee
from kube.api import Api, ApiError, pod_path
from kube.events import EventWriter
from kube.lease import Leadership
from kube.nodelock import NodeLocks
from kube.rivals import Rivals
from kube.watch import UNFINISHED_PODS, Pace, Watcher
from placement.ledger.claims import ClaimBook
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.ledger.records import State
from placement.queues.admitting import judge_at_creation
from placement.queues.arbiter import Arbiter
from placement.search.other_plugins import OtherPlugins
from placement.state.quota import QuotaBook, over_quota
from protocol import keys
from protocol.accounting.usage import least_usage
from protocol.objects import Node, Pod
from protocol.queues.tickets import Verdict
from protocol.quota import ResourceQuota, account_of
from protocol.requests import Demand
from scheduler.binder.binder import Binder
from scheduler.binder.sharing import SharedLocks
from scheduler.extender.extender import Extender
from scheduler.features.catalog import all_features
from scheduler.journal import Journal
from scheduler.line.evictor import Evictor
from scheduler.line.features import Feature, Parts
from scheduler.line.planner import Planner
from scheduler.line.turns import Turns
from scheduler.line.waiting import Waiter, WaitingLine
from scheduler.service.listeners import LineListener, LivenessListener, LockListener, ProblemLog
from scheduler.service.liveness import Liveness
from scheduler.service.quotas import QuotaStatusWriter
from scheduler.service.troubled import TroubleListener
from scheduler.settings import SchedulerSettings

log = logging.getLogger(__name__)

_PACE = Pace(watch_s=20, grace_s=5, longest_retry_s=5)  # There are few replicas, and all pods wait for them.


class SchedulerService:
    """Every replica keeps a ledger. Only the leader places pods and writes, and only once it has taken over."""

    def __init__(
        self,
        settings: SchedulerSettings,
        api: Api,
        *,
        pace: Pace = _PACE,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
        features: Callable[[Parts], Sequence[Feature]] = all_features,
    ) -> None:
        self.settings = settings
        self._api = api
        self._events = EventWriter(api, component=settings.scheduler_name)
        self._line = WaitingLine()
        self.families = settings.families
        self._liveness = Liveness(
            clock=clock,
            answer_timeout_s=settings.handshake_timeout_s,
            may_stay_silent={name for name, family in settings.families.items() if family.is_third_party},
        )
        self._locks = _node_locks(settings, api, clock)
        self._sharing = SharedLocks(self._locks[keys.NODE_LOCK], settings.timings, clock)
        self.journal = Journal(self._events)
        self.ledger = Ledger(clock=clock, on_room=self._line.room_on, quotas=QuotaBook(self._quota_changed))
        self.extender = Extender(settings, self.ledger, self._line, self.journal)
        self.other_plugins = OtherPlugins(settings.families, self.ledger.nodes)

        self._duties: list[Callable[[Api], Coroutine[None, None, None]]] = []
        self._trouble = TroubleListener(self.ledger, self._locks, settings.timings)
        self._line_listener = LineListener(settings, self._line)
        if settings.queues:
            self._line.arbiter = Arbiter(self.ledger, wall_clock=wall_clock, on_room=self._line.offer_room_again)
        line, registry = self._line, self.journal.registry
        claims = ClaimBook(settings.claims, self.ledger) if settings.claims else None
        parts = Parts(settings, self.ledger, self._events, wall_clock, line, registry, line.arbiter, claims, api)
        in_use = features(parts._replace(why_not_placing=self.why_not_placing))
        self._feed = self._wire(in_use, claims)
        self.admissions = {path: each for feature in in_use for path, each in feature.admissions.items()}
        self._takeovers = [takeover for feature in in_use for takeover in feature.takeovers]
        self.pod_series = [series for feature in in_use for series in feature.pod_series]
        self.binder = Binder(
            settings,
            api,
            self.ledger,
            self._locks,
            self.journal,
            self.why_not_placing,
            on_node=self._feed.put_node_early,
            sharing=self._sharing,
            fitter_on=self.extender.fitter_on,
        )
        self._feed.subscribe(self.binder.listener)
        self._quota_status = QuotaStatusWriter(self._feed.quotas)

        self._rivals = Rivals(api, settings.scheduler_name, settings.rival_namespaces, pace=pace)
        self._pod_watcher = self._watch_pods(pace)
        self._watchers: tuple[Watcher[Any], ...] = (
            self._rivals.watcher,
            Watcher(api, "/api/v1/nodes", Node, Tee(self._feed.nodes, self.other_plugins.nodes), pace=pace),
            Watcher(api, "/api/v1/resourcequotas", ResourceQuota, self._feed.quotas, pace=pace),
            *(watch(api, pace) for feature in in_use for watch in feature.watches),
            self._pod_watcher,
        )

        self._leadership: Leadership | None = None
        if lease := settings.election:
            self._leadership = Leadership(api, namespace=lease.namespace, name=lease.name, identity=lease.identity)
        self._term_taken_over = 0

    def _wire(self, features: Sequence[Feature], claims: ClaimBook | None) -> Feed:
        """Give each feature's parts to the feed, the line and the evictor."""
        settings, ledger, line, timings = self.settings, self.ledger, self._line, self.settings.timings
        remedies = [remedy for feature in features for remedy in feature.remedies]
        helpers = [helper for feature in features for helper in feature.helpers]
        may_evict = bool(remedies or helpers)
        feed = Feed(settings, ledger, is_alive=self._liveness.observe, lists_occupants=may_evict, claims=claims)
        evictor = Evictor(line, ledger, feed.nominations, remedies, self._events, timings)
        planner = Planner(line, ledger, remedies, evictor, self._events, timings, helpers)
        turns = Turns(line, ledger, timings, scheduler_name=settings.scheduler_name)
        own = Feature(
            listeners=[
                self._line_listener,
                LockListener(self._locks),
                self._sharing,
                LivenessListener(settings.families, self._liveness),
                ProblemLog(),
                self._trouble,
                evictor,
            ],
            duties=[self._liveness.run, turns.run, planner.run, evictor.run],
        )
        for feature in (own, *features):
            line.checks = [*line.checks, *feature.checks]
            line.escorts = [*line.escorts, *feature.escorts]
            line.before_filter = [*line.before_filter, *feature.before_filter]
            line.order = feature.order or line.order
            self._duties += feature.duties
            for listener in feature.listeners:
                feed.subscribe(listener)
        return feed

    def _watch_pods(self, pace: Pace) -> Watcher[Pod]:
        return Watcher(
            self._api,
            "/api/v1/pods",
            Pod,
            Tee(self._feed.pods, self.other_plugins.pods),
            fields=UNFINISHED_PODS,
            pace=pace,
            on_unreadable=lambda pod: self._feed.put_unreadable_pod(pod.uid, pod.full_name, pod.node_name, pod.problem),
        )

    @property
    def ledger_age_s(self) -> float:
        return max(watcher.behind_s for watcher in self._watchers)

    def waiters(self) -> Iterable[Waiter]:
        return self._line.waiters()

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
        if pod.spec.scheduling_gates or not self.ledger.quotas.has_any(pod.metadata.namespace):
            return ""  # Whoever has gated it, such as Kueue, lets it go when there is room.
        if self.ledger_age_s > self.settings.timings.stale_after_s:
            return ""  # There may be room by now. The filter holds the pod to its quota.
        # A hold passes, and its victims still count. So it makes a pod wait, but is no cause to turn it away.
        allowances = self.ledger.quotas.allowances(account_of(pod), without=self.ledger.counted_holds())
        usage = {**dict(demand.counts), **least_usage(demand, self.settings.families)}
        return str(over_quota(allowances, usage) or "")

    def queue_verdict(self, pod: Pod) -> Verdict:
        """For admission. Raises InputError."""
        arbiter = self._line.arbiter
        if arbiter is None or not arbiter.is_on:
            return Verdict()
        return judge_at_creation(
            arbiter.bid_of(self._line.job_of(pod, self.settings.fitter_for(pod))), self.ledger.queues
        )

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
                for duty in (*self._duties, self._quota_status.run):
                    tasks.create_task(keep_running(partial(duty, self._api), pause_s=self.settings.timings.retry_s))
                for locks in self._locks.values():
                    tasks.create_task(keep_running(locks.sweep, pause_s=self.settings.timings.retry_s))
                tasks.create_task(keep_running(self._sharing.run, pause_s=self.settings.timings.retry_s))
                tasks.create_task(self._show_role("leader"))
        finally:
            log.info("no longer placing pods")
            for uid in [uid for uid in self.ledger.uids() if self.ledger.state(uid) is State.RESERVED]:
                self.ledger.cancel(uid)

    async def _take_over(self) -> None:
        """Once the predecessor's Bindings have landed or never can, a list of the pods shows all that is held."""
        await asyncio.gather(*(watcher.list_anew() for watcher in self._watchers if watcher is not self._pod_watcher))
        while True:
            try:
                await self.binder.fence_earlier_binds()
                break
            except ApiError as error:
                log.warning("cannot take over yet: %s", error)
                await asyncio.sleep(self.settings.timings.retry_s)
        for takeover in self._takeovers:  # Before the pods, since their list makes us ready.
            with suppress(ApiError):
                await takeover(self._api)
        self._line_listener.adopting = True
        await self._pod_watcher.list_anew()
        self._line_listener.adopting = False
        self._look_at_every_node()

    async def _show_role(self, role: str) -> None:
        if self.settings.election and (own_pod := self.settings.election.own_pod):
            with suppress(ApiError):  # Only people and their dashboards read it.
                await self._api.patch(
                    pod_path(*own_pod), {"metadata": {"labels": {keys.SCHEDULER_ROLE: role}}}, msgspec.Raw
                )

    async def _keep_time(self) -> None:
        known_rival = ""
        while True:
            await asyncio.sleep(self.settings.timings.retry_s)
            self.ledger.lapse()
            self.ledger.lapse_holds()
            self._trouble.look_at_locks()
            if self.why_not_placing():
                self._line.drop_news()  # Every node is looked at when we start placing.
            if self._rivals.problem != known_rival:
                known_rival = self._rivals.problem
                log.warning("%s", self.why_not_placing() if known_rival else "HAMi's scheduler has stopped")
                self._look_at_every_node()

    def _look_at_every_node(self) -> None:
        for name in self.ledger.nodes:
            self._line.room_on(name)

    def _quota_changed(self, namespace: str, is_room: bool) -> None:
        self._quota_status.usage_changed(namespace)
        if is_room:
            self._line.room_in(namespace)


def _node_locks(settings: SchedulerSettings, api: Api, clock: Callable[[], float]) -> dict[str, NodeLocks]:
    """By annotation. Some vendors' plugins have a lock of their own."""
    timeouts_s = {keys.NODE_LOCK: settings.lock_timeout_s}
    for family in settings.families.values():
        timeouts_s |= dict(family.names.other_locks)
    return {key: NodeLocks(api, timeout_s=timeout_s, key=key, clock=clock) for key, timeout_s in timeouts_s.items()}
