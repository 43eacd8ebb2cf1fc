"""Bindings that an earlier leader may have sent, and that may still land."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from kube._errands import Errands
from kube.api import Api, ApiError
from kube.fence import fence
from kube.watch import UNFINISHED_PODS, Mirror, Watcher
from protocol import keys
from protocol.objects import Pod
from scheduler.binder.attempt import BindError
from scheduler.binder.writer import label_for

_UNBOUND_PODS = f"spec.nodeName=,{UNFINISHED_PODS}"


class _Suspect(NamedTuple):
    uid: str
    node_label: str


class EarlierBinds:
    """Such a pod holds its node's lock, or was labelled with its node, before the Binding is sent.

    A new leader fences all that are still unbound. A pod that it cannot fence in good time closes only that node.
    """

    def __init__(self, api: Api, *, is_charged: Callable[[str], bool], fence_for_s: float = 5.0) -> None:
        self._api = api
        self._is_charged = is_charged
        self._fence_for_s = fence_for_s
        self._unfenced: dict[_Suspect, Pod] = {}

    async def find_and_fence(self, lock_holders: Iterable[tuple[str, Pod]]) -> None:
        """A list of the pods that begins after this shows the Bindings that have landed. Raises ApiError."""
        labelled = Mirror[Pod]()
        watcher = Watcher(self._api, "/api/v1/pods", Pod, labelled, fields=_UNBOUND_PODS, labels=keys.ASSIGNED_NODE)
        await watcher.list_once()
        found = [(label_for(node_name), pod) for node_name, pod in lock_holders]
        found += [(pod.metadata.labels[keys.ASSIGNED_NODE], pod) for pod in labelled.items.values()]
        self._unfenced = {_Suspect(pod.metadata.uid, label): pod for label, pod in found}

        # Anyone can label pods, and a namespace's policy can refuse or hang. Neither may hold up all the others.
        async with Errands() as errands:
            fencing = [
                errands.offer(
                    suspect,
                    partial(self._fence, suspect, pod),
                    lane=pod.metadata.namespace,
                    what=f"fence pod {pod.full_name}, so node {suspect.node_label} stays closed until we can",
                )
                for suspect, pod in self._unfenced.items()
            ]
            if fencing:
                await asyncio.wait(filter(None, fencing), timeout=self._fence_for_s)

    async def settle(self, node_name: str) -> None:
        """Returns only if the ledger knows of every earlier Binding to this node. Raises BindError."""
        label = label_for(node_name)
        suspects = {suspect: pod for suspect, pod in self._unfenced.items() if suspect.node_label == label}
        for suspect, pod in suspects.items():
            closed = f"node {node_name} is closed while an earlier bind of pod {pod.full_name} is not settled"
            try:
                current = await fence(self._api, pod)
            except ApiError as error:
                raise BindError(f"{closed}: {error}") from None
            if current and _holds_devices_on(current, node_name) and not self._is_charged(pod.metadata.uid):
                raise BindError(f"{closed}: it has just landed")
            self._unfenced.pop(suspect, None)

    async def _fence(self, suspect: _Suspect, pod: Pod) -> None:
        await fence(self._api, pod)
        self._unfenced.pop(suspect, None)


def _holds_devices_on(pod: Pod, node_name: str) -> bool:
    has_assignment = keys.ASSIGNED_NODE in pod.metadata.annotations
    return has_assignment and pod.spec.node_name == node_name and not pod.finished
