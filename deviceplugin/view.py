"""This node and its pods, as the API server and the kubelet see them."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import grpc
import msgspec

from deviceplugin import kubelet_pb2 as pb
from deviceplugin import rpc
from kube.api import Api, node_path, pod_path
from kube.watch import Mirror, Watcher
from protocol import keys
from protocol.booking import Holder, holder_loads, read_holders
from protocol.devices import Amount
from protocol.errors import InputError
from protocol.family import Names
from protocol.lock import Owner, owner_of
from protocol.objects import Node, Pod
from vendors.driver import Occupancy, Tenant

log = logging.getLogger(__name__)

_RATE_LIMIT_TRIES = 40
_RATE_LIMIT_PAUSE_S = 0.05


class Snapshot(NamedTuple):
    pods: list[Pod]
    """Bound here, and not finished."""
    at_kubelet: set[Owner] | None
    """What the kubelet has admitted or is admitting; None if it will not say."""


class _PodList(msgspec.Struct):
    items: list[Pod]


def tenants_of(pod: Pod, holders: Sequence[Holder]) -> list[Tenant]:
    return [
        Tenant(pod, each.container or f"unnamed-{place}", each.grants, partitions=each.partitions)
        for place, each in enumerate(holders)
    ]


class NodeView:
    def __init__(self, api: Api, name: str, kubelet: rpc.KubeletDir) -> None:
        self.name = name
        self.node_changed: list[asyncio.Event] = []
        self._api = api
        self._kubelet = kubelet
        self._nodes = Mirror[Node](self._announce)
        self._pods = Mirror[Pod]()
        self._on_this_node = f"spec.nodeName={name}"
        self._node_watcher = Watcher(api, "/api/v1/nodes", Node, self._nodes, fields=f"metadata.name={name}")
        self._pod_watcher = Watcher(api, "/api/v1/pods", Pod, self._pods, fields=self._on_this_node)

    async def run(self) -> None:
        await asyncio.gather(self._node_watcher.run(), self._pod_watcher.run())

    @property
    def node(self) -> Node | None:
        return next(iter(self._nodes.items.values()), None)

    def loads_by_pod(self, names: Names) -> dict[str, Mapping[str, Amount]]:
        loads: dict[str, Mapping[str, Amount]] = {}
        for uid, pod in self._pods.items.items():
            with suppress(InputError):
                loads[uid] = {} if pod.finished else holder_loads(read_holders(pod, names))
        return loads

    def occupancy(self, names: Names) -> Occupancy:
        live = {uid: pod for uid, pod in self._pods.items.items() if not pod.finished}
        tenants = []
        for pod in live.values():
            with suppress(InputError):
                tenants += tenants_of(pod, read_holders(pod, names))
        return Occupancy(tenants, frozenset(live) if self.knows_its_pods else None)

    @property
    def knows_its_pods(self) -> bool:
        return not self._pod_watcher.problem

    async def has_ended(self, namespace: str, name: str, uid: str) -> bool:
        """Raises ApiError."""
        pod = await self._api.find(pod_path(namespace, name), Pod)
        return pod is None or pod.metadata.uid != uid or pod.finished

    async def fresh_node(self) -> Node:
        return await self._api.get(node_path(self.name), Node)

    async def lock_owner(self) -> Owner | None:
        return owner_of((await self.fresh_node()).metadata.annotations.get(keys.NODE_LOCK, ""))

    async def snapshot(self) -> Snapshot:
        """Has every pod that the kubelet knows, even if our watch is behind the kubelet's. Raises ApiError."""
        at_kubelet = await self._ask_kubelet()
        if at_kubelet is None or not self.knows_its_pods:
            pods = (await self._api.get("/api/v1/pods", _PodList, query={"fieldSelector": self._on_this_node})).items
        else:
            pods = list(self._pods.items.values())
            missing = at_kubelet - {Owner.of(pod) for pod in pods}
            pods += filter(None, [await self._api.find(pod_path(*owner), Pod) for owner in missing])
        return Snapshot([pod for pod in pods if pod.spec.node_name == self.name and not pod.finished], at_kubelet)

    async def _ask_kubelet(self) -> set[Owner] | None:
        socket = self._kubelet.pod_resources_socket
        for _ in range(_RATE_LIMIT_TRIES):
            try:
                answer = await rpc.LIST_POD_RESOURCES.call(socket, pb.Empty(), timeout_s=5)
                return {Owner(pod.namespace, pod.name) for pod in answer.pod_resources}
            except grpc.aio.AioRpcError as error:
                if error.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED:
                    break
            await asyncio.sleep(_RATE_LIMIT_PAUSE_S)
        log.warning("the kubelet does not list its pods at %s, so only the node lock identifies them", socket)
        return None

    def _announce(self) -> None:
        for event in self.node_changed:
            event.set()
