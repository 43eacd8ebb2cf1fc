"""The node that is being moved: changing it, and waiting for what follows. It raises InputError and ApiError."""

import asyncio
import time
from collections.abc import Callable, Mapping

from kube.api import Api, node_path
from protocol import keys
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.quantity import whole_quantity
from slicewise.cluster.view import Cluster
from slicewise.migration.labels import Changes
from slicewise.migration.tenants import is_admitted, named

_LOOK_AGAIN_S = 0.5
_LATE_BIND_S = 2.0  # For a pod that was given the node just before the cordon, and takes no lock.


class LiveNode:
    def __init__(self, api: Api, cluster: Cluster, name: str, *, timeout_s: float) -> None:
        """`cluster` has the node and its pods. Each look reads them anew, since a watch might be behind our writes."""
        self.cluster = cluster
        self.name = name
        self._api = api
        self._timeout_s = timeout_s

    @property
    def node(self) -> Node:
        return self.cluster.nodes[self.name]

    @property
    def pods(self) -> list[Pod]:
        return sorted(self.cluster.pods.values(), key=lambda pod: pod.full_name)

    def allocatable(self, resource: str) -> int:
        return whole_quantity(self.node.status.allocatable.get(resource, 0)) or 0

    def has(self, labels: Changes) -> bool:
        return all(self.node.metadata.labels.get(key) == value for key, value in labels.items())

    async def change(
        self,
        *,
        labels: Changes | None = None,
        annotations: Mapping[str, str | None] | None = None,
        unschedulable: bool | None = None,
    ) -> None:
        """In one write, so that an interruption leaves all of it or none."""
        metadata = {"uid": self.node.metadata.uid, "labels": labels or {}, "annotations": annotations or {}}
        spec = {} if unschedulable is None else {"unschedulable": unschedulable}
        await self._api.patch(node_path(self.name), {"metadata": metadata, "spec": spec}, Node)
        await self._look()

    async def wait_until(self, what_is_missing: Callable[[], str]) -> None:
        deadline = time.monotonic() + self._timeout_s
        while missing := what_is_missing():
            if time.monotonic() > deadline:
                cure = "The node stays cordoned. Run this again to go on, or the other way to undo it"
                raise InputError(f"after {self._timeout_s:g} s, {missing}. {cure}; `slicewise doctor` may tell more")
            await asyncio.sleep(_LOOK_AGAIN_S)
            await self._look()

    async def wait_for_arrivals(self) -> None:
        """A kubelet fails a GPU pod that comes while it has no plugin."""
        await asyncio.sleep(_LATE_BIND_S)
        await self._look()
        lock_is_stale_at = time.monotonic() + min(self.cluster.settings.queue_timeout_s, self._timeout_s / 2)

        def on_their_way() -> str:
            if keys.NODE_LOCK in self.node.metadata.annotations and time.monotonic() < lock_is_stale_at:
                return "a pod is being bound"
            asking = (pod for pod in self.pods if self.cluster.settings.ask_of(pod).counts)
            arriving = [pod for pod in asking if not is_admitted(pod) and not pod.metadata.deletion_timestamp]
            return f"the kubelet has not admitted {named(arriving)}" if arriving else ""

        await self.wait_until(on_their_way)

    async def wait_until_gone(self, is_leaving: Callable[[Pod], bool]) -> None:
        await self.wait_until(
            lambda: next((f"pod {pod.full_name} still runs" for pod in self.pods if is_leaving(pod)), "")
        )

    async def _look(self) -> None:
        cluster = Cluster(self.cluster.settings)
        await cluster.load(self._api, self.name)
        if self.name not in cluster.nodes:
            raise InputError(f"node {self.name} was deleted")
        self.cluster = cluster
