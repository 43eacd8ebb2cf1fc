"""The scheduler's ledger, rebuilt with read access only, for the commands that look at a cluster."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from kube.api import Api, ApiError
from kube.watch import UNFINISHED_PODS, Pace, Watcher
from placement.ledger.ledger import Ledger
from placement.state.inventory import read_inventory
from placement.state.node import Inventory
from placement.state.quota import read_quota
from protocol.booking import read_booking
from protocol.codecs.handshake import has_signed_off
from protocol.devices import Kind
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.quota import ResourceQuota
from scheduler.settings import SchedulerSettings
from slicewise.config.families import families_for
from slicewise.serving.gc_tuning import keep_pauses_short

T = TypeVar("T")
Item = TypeVar("Item", Node, Pod, ResourceQuota)

_PACE = Pace(watch_s=30, longest_retry_s=5)  # Somebody is looking.


class Cluster:
    def __init__(self, settings: SchedulerSettings) -> None:
        self.settings = settings
        self.ledger = Ledger(clock=lambda: 0.0)
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}
        """By UID."""
        self.quota_problem = ""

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

    def _watchers(self, api: Api, only_node: str | None) -> list[Watcher[Any]]:
        nodes, pods = (f"metadata.name={only_node}", f",spec.nodeName={only_node}") if only_node else ("", "")
        watcher = partial(Watcher, api, pace=_PACE)
        return [
            watcher("/api/v1/nodes", Node, _Sink(self.put_node, self._drop_node), fields=nodes),
            watcher("/api/v1/pods", Pod, _Sink(self.put_pod, self._drop_pod), fields=UNFINISHED_PODS + pods),
            watcher("/api/v1/resourcequotas", ResourceQuota, _Sink(self._put_quota, self._drop_quota)),
        ]

    def put_node(self, node: Node) -> None:
        self.nodes[node.metadata.name] = node
        inventory = read_inventory(
            node,
            self.settings.families,
            is_alive=lambda node, names, register: not (register.answers_handshake and has_signed_off(node, names)),
            subtract_foreign=self.settings.subtract_foreign_memory,
        )
        self.ledger.set_inventory(node.metadata.name, inventory)

    def _drop_node(self, node: Node) -> None:
        if self.nodes.get(node.metadata.name) is node:
            del self.nodes[node.metadata.name]
            self.ledger.set_inventory(node.metadata.name, Inventory())

    def put_pod(self, pod: Pod) -> None:
        uid, settings = pod.metadata.uid, self.settings
        self.pods[uid] = pod
        if pod.spec.node_name:
            ask = settings.ask_of(pod)
            if booking := read_booking(pod, settings.families, release_init_early=settings.release_init_early, ask=ask):
                self.ledger.charge(uid, booking, ask.host)
            else:
                self.ledger.charge_host(uid, pod.spec.node_name, ask.host)

    def _drop_pod(self, pod: Pod) -> None:
        del self.pods[pod.metadata.uid]
        self.ledger.release(pod.metadata.uid)

    def _put_quota(self, quota: ResourceQuota) -> None:
        self.ledger.quotas.set_quota(read_quota(quota, self.settings.families))

    def _drop_quota(self, quota: ResourceQuota) -> None:
        self._put_quota(ResourceQuota(quota.metadata))


class _Sink:
    def __init__(self, put: Callable[[Item], None], drop: Callable[[Item], None]) -> None:
        self._put: Callable[[Any], None] = put
        self._drop: Callable[[Any], None] = drop
        self._items: dict[str, object] = {}

    def uids(self) -> Iterable[str]:
        return self._items

    def put(self, item: Any) -> None:
        self._items[item.metadata.uid] = item
        self._put(item)

    def drop(self, uid: str) -> None:
        if (item := self._items.pop(uid, None)) is not None:
            self._drop(item)


@asynccontextmanager
async def following(cluster: Cluster, api: Api) -> AsyncIterator[Callable[[], str]]:
    """Keeps the cluster current, and gives a way to ask why it is not. Raises ApiError if it cannot be read at all."""
    watchers = await cluster.load(api)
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

    async def connected() -> T:
        async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout, context=args.context) as api:
            return await work(api)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise InputError(" ".join(str(error).split())) from None


def read_cluster(args: Namespace) -> Cluster:
    """Raises InputError."""
    cluster = empty_cluster(args)
    with_api(args, cluster.load)
    return cluster
