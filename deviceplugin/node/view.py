"""This node and its pods, as the API server and the kubelet see them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import grpc
import msgspec

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from kube.api import Api, node_path, pod_path
from kube.watch import Mirror, Watcher
from protocol import keys
from protocol.booking import Holder, holder_loads, read_holders
from protocol.codecs.lock import Owner, owner_of
from protocol.codecs.reports import Associated
from protocol.devices import Amount
from protocol.errors import InputError
from protocol.family import Names
from protocol.objects import Node, NodeStatus, Pod, Record
from vendors.common.driver import Occupancy, Tenant

log = logging.getLogger(__name__)

_RATE_LIMIT_TRIES = 40
_RATE_LIMIT_PAUSE_S = 0.05


class Snapshot(NamedTuple):
    pods: list[Pod]
    """Bound here, and not finished."""
    at_kubelet: set[Owner] | None
    """What the kubelet has admitted or is admitting; None if it will not say."""
    tokens: Mapping[tuple[Owner, str, str], Sequence[str]]
    """The ids that it has given out, by pod, container and resource."""


class _NodeInfo(Record):
    container_runtime_version: str = ""


class _OwnStatus(NodeStatus):
    node_info: _NodeInfo = msgspec.field(default_factory=_NodeInfo)


class _OwnNode(Node):
    status: _OwnStatus = msgspec.field(default_factory=_OwnStatus)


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
        self._nodes = Mirror[_OwnNode](self._announce)
        self._pods = Mirror[Pod]()
        self._on_this_node = f"spec.nodeName={name}"
        self._node_watcher = Watcher(api, "/api/v1/nodes", _OwnNode, self._nodes, fields=f"metadata.name={name}")
        self._pod_watcher = Watcher(api, "/api/v1/pods", Pod, self._pods, fields=self._on_this_node)

    async def run(self) -> None:
        await asyncio.gather(self._node_watcher.run(), self._pod_watcher.run())

    @property
    def node(self) -> Node | None:
        return next(iter(self._nodes.items.values()), None)

    @property
    def runtime_version(self) -> str:
        """Such as containerd://2.1.4, or empty."""
        return next((node.status.node_info.container_runtime_version for node in self._nodes.items.values()), "")

    @property
    def live_pods(self) -> dict[str, Pod]:
        return {uid: pod for uid, pod in self._pods.items.items() if not pod.finished}

    def loads_by_pod(self, names: Names) -> dict[str, Mapping[str, Amount]]:
        loads: dict[str, Mapping[str, Amount]] = {}
        for uid, pod in self._pods.items.items():
            with suppress(InputError):
                loads[uid] = {} if pod.finished else holder_loads(read_holders(pod, names))
        return loads

    def occupancy(self, names: Names) -> Occupancy:
        live = self.live_pods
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
        listing = await self._ask_kubelet(rpc.LIST_POD_RESOURCES)
        at_kubelet = {Owner(pod.namespace, pod.name) for pod in listing.pod_resources} if listing else None
        if at_kubelet is None:
            socket = self._kubelet.pod_resources_socket
            log.warning(
                "the kubelet does not list its pods at %s, so only the node lock identifies them; "
                "set devicePlugin.podResourcesPath (--pod-resources-dir) to pod-resources in its --root-dir",
                socket,
            )
            pods = await self._list_pods(may_lag=False)
        else:
            pods = list(self._pods.items.values()) if self.knows_its_pods else await self._list_pods(may_lag=True)
            missing = at_kubelet - {Owner.of(pod) for pod in pods}
            pods += filter(None, [await self._api.find(pod_path(*owner), Pod) for owner in missing])
        here = [pod for pod in pods if pod.spec.node_name == self.name and not pod.finished]
        return Snapshot(here, at_kubelet, _tokens(listing) if listing else {})

    async def given_tokens(self) -> Mapping[tuple[Owner, str, str], Sequence[str]] | None:
        """By pod, container and resource. None if the kubelet will not say."""
        return _tokens(listing) if (listing := await self._ask_kubelet(rpc.LIST_POD_RESOURCES)) else None

    async def free_devices(self, resources: Collection[str]) -> Associated | None:
        """Of those resources, the devices that name a NUMA node. None if the kubelet will not say."""
        if (allocatable := await self._ask_kubelet(rpc.GET_ALLOCATABLE)) is None:
            return None
        placed = [each for each in allocatable.devices if each.resource_name in resources and each.topology.nodes]
        if not placed:
            return {}
        if (given := await self.given_tokens()) is None:
            return None
        taken = {(resource, token) for (*_, resource), tokens in given.items() for token in tokens}
        free: dict[str, Counter[str]] = {}
        for each in placed:
            count = sum((each.resource_name, token) not in taken for token in each.device_ids)
            free.setdefault(each.resource_name, Counter()).update({str(node.id): count for node in each.topology.nodes})
        return free

    async def _list_pods(self, *, may_lag: bool) -> list[Pod]:
        """A list that may lag comes from the API server's cache. Another can read all the cluster's pods from etcd."""
        query = {"fieldSelector": self._on_this_node} | ({"resourceVersion": "0"} if may_lag else {})
        return (await self._api.get("/api/v1/pods", _PodList, query=query)).items

    async def _ask_kubelet(self, method: rpc.Method[pb.Empty, rpc.Out]) -> rpc.Out | None:
        for _ in range(_RATE_LIMIT_TRIES):
            try:
                return await method.call(self._kubelet.pod_resources_socket, pb.Empty(), timeout_s=5)
            except grpc.aio.AioRpcError as error:
                if error.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED:
                    break
            await asyncio.sleep(_RATE_LIMIT_PAUSE_S)
        return None

    def _announce(self) -> None:
        for event in self.node_changed:
            event.set()


def _tokens(listing: pb.ListPodResourcesResponse) -> dict[tuple[Owner, str, str], list[str]]:
    tokens: dict[tuple[Owner, str, str], list[str]] = {}
    for pod in listing.pod_resources:
        for container in pod.containers:
            for each in container.devices:
                key = Owner(pod.namespace, pod.name), container.name, each.resource_name
                tokens.setdefault(key, []).extend(each.device_ids)
    return tokens
