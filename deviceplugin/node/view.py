"""This node and its pods, as the API server and the kubelet see them."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from deviceplugin.node import rpc
from deviceplugin.node.checkpoint import PreparedClaim
from deviceplugin.node.pod_resources import GivenTokens, PodResources
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from kube.api import Api, node_path, pod_path
from kube.watch import Mirror, Watcher
from protocol import keys
from protocol.accounting.holders import Holder, holder_loads, read_holders
from protocol.accounting.loads import with_grants
from protocol.codecs.lock import Owner, owner_of
from protocol.codecs.reports import Associated
from protocol.codecs.shared_lock import lock_holders
from protocol.devices import Amount
from protocol.dra.objects import ClaimKey
from protocol.dra.shelf import claim_key
from protocol.errors import InputError
from protocol.family import Names
from protocol.objects import Node, NodeStatus, Pod, Record
from vendors.common.claims import claim_tenant
from vendors.common.driver import Occupancy, Tenant

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    pods: list[Pod]
    """Bound here, and not finished."""
    at_kubelet: set[Owner] | None
    """What the kubelet has admitted or is admitting; None if it will not say."""
    tokens: GivenTokens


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
        Tenant(pod, holder.container or f"unnamed-{position}", holder.grants, partitions=holder.partitions)
        for position, holder in enumerate(holders)
    ]


class NodeView:
    def __init__(self, api: Api, name: str, kubelet: rpc.KubeletDir, *, timings: Timings = DEFAULT_TIMINGS) -> None:
        self.name = name
        self.node_changed: list[asyncio.Event] = []
        self.kubelet_lists_pods = False
        """As of the last snapshot."""
        self.prepared_claims: Callable[[], Mapping[str, PreparedClaim]] = dict
        self.knows_its_claims = True
        self._api = api
        self._kubelet = PodResources(kubelet.pod_resources_socket, timings)
        self._nodes = Mirror[_OwnNode](self._announce)
        self._pods = Mirror[Pod]()
        self._on_this_node = f"spec.nodeName={name}"
        self._node_watcher = Watcher(api, "/api/v1/nodes", _OwnNode, self._nodes, fields=f"metadata.name={name}")
        self._pod_watcher = Watcher(api, "/api/v1/pods", Pod, self._pods, fields=self._on_this_node)

    async def run(self) -> None:
        await asyncio.gather(self._node_watcher.run(), self._pod_watcher.run())

    @property
    def node(self) -> Node | None:
        return self._own_node

    @property
    def has_read_its_node(self) -> bool:
        """Or has learnt that there is none."""
        return self._node_watcher.listed.is_set()

    @property
    def runtime_version(self) -> str:
        """Such as containerd://2.1.4, or empty."""
        node = self._own_node
        return node.status.node_info.container_runtime_version if node else ""

    @property
    def live_pods(self) -> dict[str, Pod]:
        return {uid: pod for uid, pod in self._pods.items.items() if not pod.finished}

    def loads_by_pod(self, names: Names) -> dict[str, Mapping[str, Amount]]:
        loads: dict[str, Mapping[str, Amount]] = {}
        for uid, pod in self._pods.items.items():
            with suppress(InputError):
                loads[uid] = {} if pod.finished else holder_loads(read_holders(pod, names))
        for uid, users in self.users_by_claim().items():  # Each may use all of it.
            claimed = self.prepared_claims()[uid].grants
            for pod_uid in {user.pod.metadata.uid for user in users}:
                loads[pod_uid] = with_grants(loads.get(pod_uid, {}), claimed)
        return loads

    def running_loads(self, names: Names) -> list[Mapping[str, Amount]]:
        """Of the pods' own containers. The room of init containers that have finished may have been given away."""
        loads: list[Mapping[str, Amount]] = []
        for pod in self.live_pods.values():
            with suppress(InputError):
                loads.append(holder_loads(read_holders(pod, names), without_init=pod.initialized))
        return loads

    def claim_users(self) -> dict[ClaimKey, list[tuple[Pod, str]]]:
        """The live pods of each claim, each with the name that it has for it."""
        users: dict[ClaimKey, list[tuple[Pod, str]]] = {}
        for pod in self.live_pods.values():
            for entry in pod.spec.resource_claims or ():
                if key := claim_key(pod, entry):
                    users.setdefault(key, []).append((pod, entry.name))
        return users

    def users_by_claim(self) -> dict[str, list[Tenant]]:
        """By the UID of each prepared claim, the containers that name it, each with all of its grants."""
        claims = self.prepared_claims()
        pods = self.claim_users() if claims else {}
        return {
            uid: [
                Tenant(pod, container.name, claim.grants)
                for pod, name in pods.get((claim.namespace, claim.name), ())
                for container, _ in pod.containers()
                if any(each.name == name for each in container.resources.claims or ())
            ]
            for uid, claim in claims.items()
        }

    def occupancy(self, names: Names) -> Occupancy:
        live = self.live_pods
        tenants = []
        for pod in live.values():
            with suppress(InputError):
                tenants += tenants_of(pod, read_holders(pod, names))
        claims = self.prepared_claims()
        for uid, claim in claims.items():
            if claim.family == names.family and claim.grants:
                tenants.append(claim_tenant(uid, claim.namespace, claim.name, claim.grants))
        is_sure = self.knows_its_pods and self.knows_its_claims
        return Occupancy(tenants, frozenset(live.keys() | claims.keys()) if is_sure else None)

    @property
    def has_listed_its_pods(self) -> bool:
        return self._pod_watcher.listed.is_set()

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
        node = await self.fresh_node()
        return owner_of(node.metadata.annotations.get(keys.NODE_LOCK, ""))

    async def lock_holders(self) -> list[Owner]:
        node = await self.fresh_node()
        return lock_holders(node.metadata.annotations)

    async def snapshot(self, *, trusts_watch: bool = True) -> Snapshot:
        """Has every pod that the kubelet knows, even if our watch is behind the kubelet's. Raises ApiError.

        From a watch that is behind it may also have pods that have gone.
        """
        admitted = await self._kubelet.admitted()
        self.kubelet_lists_pods = admitted is not None
        if admitted is None:
            log.warning(
                "the kubelet does not list its pods at %s, so only the node lock identifies them; "
                "set devicePlugin.podResourcesPath (--pod-resources-dir) to pod-resources in its --root-dir",
                self._kubelet.socket,
            )
            pods = await self._list_pods(may_lag=False)
            return Snapshot(self._live_here(pods), at_kubelet=None, tokens={})

        if trusts_watch and self.knows_its_pods:
            pods = list(self._pods.items.values())
        else:
            pods = await self._list_pods(may_lag=trusts_watch)
        not_seen_yet = admitted.pods - {Owner.of(pod) for pod in pods}
        for owner in not_seen_yet:
            if pod := await self._api.find(pod_path(owner.namespace, owner.name), Pod):
                pods.append(pod)
        return Snapshot(self._live_here(pods), admitted.pods, admitted.tokens)

    async def given_tokens(self) -> GivenTokens | None:
        """None if the kubelet will not say."""
        admitted = await self._kubelet.admitted()
        return None if admitted is None else admitted.tokens

    async def free_devices(self, resources: Collection[str]) -> Associated | None:
        """Of those resources, the devices that name a NUMA node. None if the kubelet will not say."""
        return await self._kubelet.free_devices(resources)

    @property
    def _own_node(self) -> _OwnNode | None:
        return next(iter(self._nodes.items.values()), None)

    def _live_here(self, pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.spec.node_name == self.name and not pod.finished]

    async def _list_pods(self, *, may_lag: bool) -> list[Pod]:
        """A list that may lag comes from the API server's cache. Another can read all the cluster's pods from etcd."""
        query = {"fieldSelector": self._on_this_node}
        if may_lag:
            query["resourceVersion"] = "0"
        listing = await self._api.get("/api/v1/pods", _PodList, query=query)
        return listing.items

    def _announce(self) -> None:
        for event in self.node_changed:
            event.set()
