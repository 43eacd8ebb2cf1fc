"""The scheduler's ledger, rebuilt with read access only, for the commands that look at a cluster."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from kube.api import Api, ApiError
from kube.watch import UNFINISHED_PODS, Pace, Watcher
from placement.claims.demands import ClaimDemands
from placement.claims.state import ClaimState
from placement.gangs.standing import Lookups
from placement.ledger.claims import ClaimBook
from placement.ledger.feed import Feed, Listener
from placement.ledger.ledger import Ledger
from placement.state.gangs import Gang, GangKey
from protocol.booking import Booking
from protocol.codecs.handshake import has_signed_off
from protocol.codecs.register import Register
from protocol.devices import Kind
from protocol.family import Names
from protocol.objects import Node, Pod
from protocol.quota import ResourceQuota
from scheduler.settings import SchedulerSettings
from slicewise.cluster.claims import load_claims
from slicewise.cluster.pods import WholePod
from slicewise.cluster.queue_source import QueueSource, read_queue_source
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.families import families_for
from slicewise.config.gc_tuning import keep_pauses_short

T = TypeVar("T")

VIEWER_CURE = "ask an administrator for the ClusterRole slicewise-viewer"

_PACE = Pace(watch_s=6, grace_s=4, longest_retry_s=5)  # Somebody is looking, and must soon learn of a dead watch.


class Cluster:
    """Filled by the same feed as the scheduler's ledger, so it has the same bookings and recorded holds."""

    def __init__(self, settings: SchedulerSettings) -> None:
        if settings.claims:  # They are of one ledger, and the settings may have served another.
            settings = replace(settings, claims=ClaimDemands(ClaimState(settings.claims.state.family)))
        self.settings = settings
        self.ledger = Ledger(clock=lambda: 0.0)
        self.quota_problem = ""
        self.only_namespace = ""
        """Set if we may read no more than this namespace, and so have no nodes."""
        self.has_published_settings = False
        self.settings_problem = ""
        self.privileged_namespaces: frozenset[str] = frozenset()
        """Where admission lets GPU pods be privileged. `*` stands for all."""
        self.gang_lookups: dict[GangKey, Lookups] = {}
        self.queue_source = QueueSource()
        objects = _Objects()
        self.nodes = objects.nodes
        self.pods = objects.pods
        """By UID."""
        self._claims = ClaimBook(settings.claims, self.ledger) if settings.claims else None
        self._feed = Feed(
            settings, self.ledger, is_alive=_has_not_signed_off, lists_occupants=True, claims=self._claims
        )
        self.foreign = self._feed.foreign
        self._feed.subscribe(objects)

    @property
    def kinds(self) -> set[Kind]:
        return set(self.ledger.kinds)

    async def load(self, api: Api, only_node: str | None = None) -> list[Watcher[Any]]:
        """Returns the watchers that can keep it current. Raises ApiError, but not for the quotas alone."""
        which_nodes = f"metadata.name={only_node}" if only_node else ""
        nodes = Watcher(api, "/api/v1/nodes", Node, self._feed.nodes, fields=which_nodes, pace=_PACE)
        try:
            await nodes.list_once()
            if not only_node:
                await self.read_queues(api)
            of_claims = await self._load_claims(api)
            return [nodes, *of_claims, *await self._load_pods_and_quotas(api, "/api/v1", only_node)]
        except ApiError as error:
            if error.status != 403:
                raise
            raise ApiError(f"{error}; {VIEWER_CURE}", status=403) from None

    async def load_what_we_may(self, api: Api, namespace: str) -> list[Watcher[Any]]:
        """All of the cluster, or else this namespace. Raises ApiError."""
        try:
            return await self.load(api)
        except ApiError as error:
            if error.status != 403:
                raise
            forbidden = error
        self._forget_nodes()
        self.only_namespace = namespace
        try:
            of_claims = await self._load_claims(api)
            return [*of_claims, *await self._load_pods_and_quotas(api, f"/api/v1/namespaces/{namespace}", None)]
        except ApiError as error:
            if error.status != 403:
                raise
            raise ApiError(f"{forbidden}, or give a namespace of your own with -n", status=403) from None

    async def read_queues(self, api: Api) -> None:
        """They are not watched. Raises ApiError."""
        if self.settings.queues:
            source = await read_queue_source(api, self.settings.queues)
            if source.in_force.text != self.queue_source.in_force.text:
                self.ledger.set_queues(source.in_force.config)
            self.queue_source = source

    def waiting_pods(self) -> list[Pod]:
        """Those that wait for a device, or for their gang."""
        unbound = (pod for pod in self.pods.values() if not pod.spec.node_name)
        return [pod for pod in unbound if self.settings.ask_of(pod).counts or self.gang_of(pod)]

    def gang_of(self, pod: Pod) -> Gang | None:
        """Only for a pod that is ours to place."""
        is_ours = self.settings.gangs and pod.spec.scheduler_name == self.settings.scheduler_name
        return self.ledger.gangs.of(pod.metadata.uid) if is_ours else None

    def put_node(self, node: Node) -> None:
        self._feed.put_node(node)

    def put_pod(self, pod: Pod) -> None:
        self._feed.put_pod(pod)

    @contextmanager
    def holds_aside(self) -> Iterator[None]:
        """For questions about the pods that are on the nodes, and not about room. Never wait inside."""
        with ExitStack() as stack:
            for uid in list(self.ledger.all_holds()):
                stack.enter_context(self.ledger.hold_aside(uid))
            yield

    def _forget_nodes(self) -> None:
        """Without all their pods, they would look free."""
        for uid in list(self._feed.nodes.uids()):
            self._feed.drop_node(uid)

    async def _load_claims(self, api: Api) -> list[Watcher[Any]]:
        return await load_claims(api, self._claims, _PACE, only_namespace=self.only_namespace) if self._claims else []

    async def _load_pods_and_quotas(self, api: Api, scope: str, only_node: str | None) -> list[Watcher[Any]]:
        feed = self._feed
        pods: Watcher[WholePod] = Watcher(
            api,
            f"{scope}/pods",
            WholePod,
            feed.pods,
            fields=f"{UNFINISHED_PODS},spec.nodeName={only_node}" if only_node else UNFINISHED_PODS,
            pace=_PACE,
            on_unreadable=lambda pod: feed.put_unreadable_pod(pod.uid, pod.full_name, pod.node_name, pod.problem),
        )
        await pods.list_once()
        if only_node:
            return [pods]  # One node's pods say nothing of a quota.
        quotas = Watcher(api, f"{scope}/resourcequotas", ResourceQuota, feed.quotas, pace=_PACE)
        try:
            await quotas.list_once()
        except ApiError as error:
            self.quota_problem = str(error)
            return [pods]
        return [pods, quotas]


class _Objects(Listener):
    """Keeps the whole nodes and pods, which the scheduler has no need of."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}

    def node_seen(self, node: Node) -> None:
        self.nodes[node.metadata.name] = node

    def node_gone(self, name: str) -> None:
        del self.nodes[name]

    def pod_waits(self, pod: Pod) -> None:
        self.pods[pod.metadata.uid] = pod

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        self.pods[pod.metadata.uid] = pod

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        self.pods.pop(uid, None)

    def pod_uids(self) -> Iterable[str]:
        return self.pods


def _has_not_signed_off(node: Node, names: Names, register: Register) -> bool:
    return not (register.answers_handshake and has_signed_off(node, names))


class Freshness:
    """Called, it says why the cluster is not current."""

    def __init__(self, watchers: Sequence[Watcher[Any]]) -> None:
        self._watchers = watchers

    def __call__(self) -> str:
        return max(watcher.problem for watcher in self._watchers)

    @property
    def behind_s(self) -> float:
        return max(watcher.behind_s for watcher in self._watchers)


@asynccontextmanager
async def following(
    cluster: Cluster, api: Api, only_node: str | None = None, *, watchers: Sequence[Watcher[Any]] = ()
) -> AsyncIterator[Freshness]:
    """Keeps the cluster current. It loads it first, unless it is given the `watchers` that have. Raises ApiError."""
    watchers = watchers or await cluster.load(api, only_node)
    logging.getLogger("kube").setLevel(logging.ERROR)  # The caller shows the problem in its own way.
    tasks = [asyncio.create_task(watcher.follow()) for watcher in watchers]
    try:
        yield Freshness(watchers)
    finally:
        for task in tasks:
            task.cancel()


def empty_cluster(args: Namespace) -> Cluster:
    """By the command line alone. Raises InputError."""
    keep_pauses_short()
    settings = SchedulerSettings(
        families_for(args),
        release_init_early=args.release_init_early,
        subtract_foreign_memory=args.subtract_foreign_memory,
        foreign_nodes=False,  # `cleanup` must see only what a plugin has registered.
    )
    return Cluster(settings)


def with_api(args: Namespace, work: Callable[[Api], Awaitable[T]]) -> T:
    """Raises InputError."""
    return run_with_api(Connection(args.kubeconfig, args.context, args.kube_timeout), work)


def read_cluster(args: Namespace) -> Cluster:
    """Raises InputError."""
    cluster = empty_cluster(args)
    with_api(args, cluster.load)
    return cluster
