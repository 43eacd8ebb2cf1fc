"""Stands in for the kubelets and plugins of the whole fleet, towards the API server.

A node serves one pod at a time, as a kubelet does. It reports through our plugin's own code.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar, cast

from benchmarks.contender import Entrant
from deviceplugin.node.reports.reporter import Reporter
from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError, node_path
from kube.watch import Watcher
from protocol import keys
from protocol.codecs.handshake import Handshake, decode_handshake, encode_handshake
from protocol.codecs.shared_lock import BY_KUBELET, IDENTIFIED_BY
from protocol.objects import Node, Pod
from vendors.nvidia.family import Nvidia

Item = TypeVar("Item", Node, Pod)


class _Sink(Generic[Item]):
    def __init__(self, put: Callable[[Item], None]) -> None:
        self._put: Callable[[Item], None] = put

    def put(self, item: Item) -> None:
        self._put(item)

    def uids(self) -> Iterable[str]:
        return ()

    def drop(self, uid: str) -> None:
        pass


class _View:
    """What a `Reporter` needs of a `NodeView`, which would open two watches for each node."""

    def __init__(self, api: Api, node: Node) -> None:
        self.name = node.metadata.name
        self.node = node
        self._api = api

    async def fresh_node(self) -> Node:
        return await self._api.get(node_path(self.name), Node)


class StandInNodes:
    def __init__(self, api: Api, namespace: str, entrant: Entrant) -> None:
        self.served = 0
        self.lock_writes = 0
        self._api = api
        self._entrant = entrant
        self._names = Nvidia().names
        self._views: dict[str, _View] = {}
        self._admitting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._seen: set[str] = set()
        self._news = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        pods = f"/api/v1/namespaces/{namespace}/pods"
        self._nodes = Watcher(api, "/api/v1/nodes", Node, _Sink(self._node_seen))
        self._pods = Watcher(api, pods, Pod, _Sink(self._pod_bound), fields="spec.nodeName!=")

    async def __aenter__(self) -> "StandInNodes":
        for watcher in (self._nodes, self._pods):
            self._start(watcher.run())
            await watcher.listed.wait()
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def until(self, count: int, *, at_most_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most_s):
                while self.served < count:
                    self._news.clear()
                    await self._news.wait()

    def _start(self, work: Coroutine[None, None, object]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _node_seen(self, node: Node) -> None:
        name, annotations = node.metadata.name, node.metadata.annotations
        view = self._views.setdefault(name, _View(self._api, node))
        self.lock_writes += annotations.get(keys.NODE_LOCK) != view.node.metadata.annotations.get(keys.NODE_LOCK)
        view.node = node
        handshake = decode_handshake(annotations.get(self._names.handshake, ""))
        if handshake in (Handshake.REQUESTING, Handshake.DELETED) and not self._entrant.is_peer:
            answer = encode_handshake(Handshake.REPORTED, datetime.now(UTC))
            self._start(self._api.annotate_node(name, {self._names.handshake: answer}))

    def _pod_bound(self, pod: Pod) -> None:
        if pod.metadata.uid not in self._seen:
            self._seen.add(pod.metadata.uid)
            self._start(self._serve(pod))

    async def _serve(self, pod: Pod) -> None:
        name = pod.spec.node_name
        served = {keys.BIND_PHASE: keys.BindPhase.SUCCESS, self._names.to_allocate: ";", IDENTIFIED_BY: BY_KUBELET}
        async with self._admitting[name]:
            if self._entrant.locks:
                await Reporter(self._api, cast(NodeView, self._views[name])).report(pod, served)
            else:
                with suppress(ApiError):
                    await self._api.annotate_pod(pod, served, labels={keys.ASSIGNED_NODE: name})
        self.served += 1
        self._news.set()
