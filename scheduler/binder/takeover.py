"""Bindings that an earlier leader may have sent with no lock that names their pod."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from kube.api import Api, ApiError
from kube.fence import fence
from kube.watch import UNFINISHED_PODS, Mirror, Watcher
from protocol import keys
from protocol.objects import Pod
from scheduler.binder.attempt import BindError
from scheduler.binder.writer import label_for

log = logging.getLogger(__name__)

_UNBOUND_PODS = f"spec.nodeName=,{UNFINISHED_PODS}"


class EarlierBinds:
    """Such a pod was labelled with its node before the Binding was sent, so it is found among the unbound ones.

    A new leader fences them all. A pod that it cannot fence in good time closes only the node in its label.
    """

    def __init__(self, api: Api, *, is_charged: Callable[[str], bool], fence_for_s: float = 5.0) -> None:
        self._api = api
        self._is_charged = is_charged
        self._fence_for_s = fence_for_s
        self._unfenced: dict[str, Pod] = {}

    async def find_and_fence(self) -> None:
        """A list of the pods that begins after this shows the Bindings that have landed. Raises ApiError."""
        labelled = Mirror[Pod]()
        watcher = Watcher(self._api, "/api/v1/pods", Pod, labelled, fields=_UNBOUND_PODS, labels=keys.ASSIGNED_NODE)
        await watcher.list_once()
        self._unfenced = labelled.items
        with suppress(TimeoutError):  # Anyone can label pods, and that must not hold up all the others.
            async with asyncio.timeout(self._fence_for_s):
                for pod in list(self._unfenced.values()):
                    await self._try_to_fence(pod)

    async def settle(self, node_name: str) -> None:
        """Returns only if the ledger knows of every earlier Binding to this node. Raises BindError."""
        label = label_for(node_name)
        suspects = [pod for pod in self._unfenced.values() if pod.metadata.labels[keys.ASSIGNED_NODE] == label]
        for pod in suspects:
            closed = f"node {node_name} is closed while an earlier bind of pod {pod.full_name} is not settled"
            try:
                current = await fence(self._api, pod)
            except ApiError as error:
                raise BindError(f"{closed}: {error}") from None
            if current and _holds_devices_on(current, node_name) and not self._is_charged(pod.metadata.uid):
                raise BindError(f"{closed}: it has just landed")
            self._unfenced.pop(pod.metadata.uid, None)

    async def _try_to_fence(self, pod: Pod) -> None:
        try:
            await fence(self._api, pod)
        except ApiError as error:
            node = pod.metadata.labels[keys.ASSIGNED_NODE]
            log.warning("node %s stays closed until pod %s can be fenced or is gone: %s", node, pod.full_name, error)
        else:
            self._unfenced.pop(pod.metadata.uid, None)


def _holds_devices_on(pod: Pod, node_name: str) -> bool:
    has_assignment = keys.ASSIGNED_NODE in pod.metadata.annotations
    return has_assignment and pod.spec.node_name == node_name and not pod.finished
