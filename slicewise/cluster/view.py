"""The scheduler's ledger, rebuilt with read access only, for the commands that look at a cluster."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, TypeVar

from kube.api import Api, ApiError
from kube.watch import UNFINISHED_PODS, Pace, Watcher
from placement.ledger.feed import Feed, Listener
from placement.ledger.ledger import Ledger
from protocol.booking import Booking
from protocol.codecs.handshake import has_signed_off
from protocol.codecs.register import Register
from protocol.devices import Kind
from protocol.family import Names
from protocol.objects import Node, Pod
from protocol.quota import ResourceQuota
from scheduler.settings import SchedulerSettings
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.families import families_for
from slicewise.config.gc_tuning import keep_pauses_short

T = TypeVar("T")

_PACE = Pace(watch_s=30, longest_retry_s=5)  # Somebody is looking.


class Cluster:
    """Filled by the same feed as the scheduler's ledger, so it has the same bookings and recorded holds."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self.settings = settings
        self.ledger = Ledger(clock=lambda: 0.0)
        self.quota_problem = ""
        objects = _Objects()
        self.nodes = objects.nodes
        self.pods = objects.pods
        """By UID."""
        self._feed = Feed(settings, self.ledger, is_alive=_has_not_signed_off)
        self._feed.subscribe(objects)

    @property
    def kinds(self) -> set[Kind]:
        return {device.kind for node in self.ledger.nodes.values() for device in node.inventory.devices}

    async def load(self, api: Api, only_node: str | None = None) -> list[Watcher[Any]]:
        """Returns the watchers that can keep it current. Raises ApiError, but not for the quotas alone."""
        nodes, pods, quotas = watchers = self._watchers(api, only_node)
        await nodes.list_once()
        await pods.list_once()
        try:
            await quotas.list_once()
        except ApiError as error:
            self.quota_problem = str(error)
            return [nodes, pods]
        return watchers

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

    def _watchers(self, api: Api, only_node: str | None) -> list[Watcher[Any]]:
        feed = self._feed
        which_nodes = f"metadata.name={only_node}" if only_node else ""
        which_pods = f"{UNFINISHED_PODS},spec.nodeName={only_node}" if only_node else UNFINISHED_PODS
        return [
            Watcher(api, "/api/v1/nodes", Node, feed.nodes, fields=which_nodes, pace=_PACE),
            Watcher(
                api,
                "/api/v1/pods",
                Pod,
                feed.pods,
                fields=which_pods,
                pace=_PACE,
                on_unreadable=lambda pod: feed.put_unreadable_pod(pod.uid, pod.full_name, pod.node_name, pod.problem),
            ),
            Watcher(api, "/api/v1/resourcequotas", ResourceQuota, feed.quotas, pace=_PACE),
        ]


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


@asynccontextmanager
async def following(cluster: Cluster, api: Api, only_node: str | None = None) -> AsyncIterator[Callable[[], str]]:
    """Keeps the cluster current, and gives a way to ask why it is not. Raises ApiError if it cannot be read at all."""
    watchers = await cluster.load(api, only_node)
    logging.getLogger("kube").setLevel(logging.ERROR)  # The caller shows the problem in its own way.
    tasks = [asyncio.create_task(watcher.follow()) for watcher in watchers]
    try:
        yield lambda: max(watcher.problem for watcher in watchers)
    finally:
        for task in tasks:
            task.cancel()


def empty_cluster(args: Namespace) -> Cluster:
    """Raises InputError."""
    keep_pauses_short()
    settings = SchedulerSettings(
        families_for(args),
        release_init_early=args.release_init_early,
        subtract_foreign_memory=args.subtract_foreign_memory,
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
