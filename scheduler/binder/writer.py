"""The writes that bind a pod. Each names the pod's version, so that touching the pod stops one that is delayed."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from kube._backoff import Backoff
from kube._conflicts import despite_conflicts
from kube.api import Api, ApiError, pod_path
from kube.fence import fence, is_settled
from kube.waiting import wait_for_change
from placement.ledger.feed import Listener
from protocol import keys
from protocol.booking import Booking
from protocol.objects import Pod
from scheduler.binder.attempt import Attempt, BindError
from scheduler.binder.binding import binding_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_TRIES = 3


def label_for(node_name: str) -> str:
    """The node's name, or a digest of one that is too long for a label."""
    if len(node_name) <= keys.LONGEST_LABEL:
        return node_name
    return hashlib.sha256(node_name.encode()).hexdigest()[: keys.LONGEST_LABEL]


@dataclass
class _Sent:
    """A Binding, and what the watch has shown of its pod since."""

    version: str
    is_settled: bool = False
    pod: Pod | None = None
    """Once it is settled. None if the pod is gone."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def settle(self, pod: Pod | None) -> None:
        self.is_settled, self.pod = True, pod
        self.changed.set()


class PodWriter(Listener):
    """It listens to the feed, which may tell what became of a Binding while the API server will not."""

    def __init__(self, api: Api, *, must_lead: Callable[[], None], settle_retry_s: float = 1.0) -> None:
        self._api = api
        self._must_lead = must_lead
        self._settle_retry_s = settle_retry_s
        self._sent: dict[str, _Sent] = {}

    def pod_waits(self, pod: Pod) -> None:
        sent = self._sent.get(pod.metadata.uid)
        if sent and is_settled(pod, sent_version=sent.version):
            sent.settle(pod)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if sent := self._sent.get(pod.metadata.uid):
            sent.settle(pod)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if sent := self._sent.get(uid):
            sent.settle(None)

    async def label(self, pod: Pod, node_name: str) -> Pod:
        """Name the node on the pod, but never on one that has been bound meanwhile."""
        labels = {keys.ASSIGNED_NODE: label_for(node_name)}

        async def write(current: Pod) -> Pod:
            version = current.metadata.resource_version
            return await self._api.annotate_pod(current, {}, labels=labels, if_version=version)

        return await self._write_unbound(pod, write)

    async def create_binding(self, pod: Pod, node_name: str, annotations: dict[str, str], attempt: Attempt) -> None:
        """Returns only if the pod is bound to this node, and raises only if no Binding of ours can still land."""
        path = f"{pod_path(pod.metadata.namespace, pod.metadata.name)}/binding"

        async def write(current: Pod) -> None:
            if keys.ASSIGNED_NODE in pod.metadata.labels and keys.ASSIGNED_NODE not in current.metadata.labels:
                raise BindError(f"pod {pod.full_name} lost its label {keys.ASSIGNED_NODE} while it was being bound")
            sent = self._sent[pod.metadata.uid] = _Sent(current.metadata.resource_version)
            try:
                await self._api.create(path, binding_of(current, node_name, annotations))
            except ApiError as error:
                if not error.may_have_taken_effect:
                    raise
                attempt.reply(str(error))  # kube-scheduler need not wait while we find out.
                if not await self._has_landed(current, node_name, sent):
                    raise
            finally:
                self._sent.pop(pod.metadata.uid, None)

        attempt.is_writing = True
        await self._write_unbound(pod, write)

    async def _write_unbound(self, pod: Pod, write: Callable[[Pod], Awaitable[T]]) -> T:
        """Write to the pod as we know it. If it has changed since, read it again and write to that."""
        is_up_to_date = bool(pod.metadata.resource_version)

        async def try_once() -> T:
            nonlocal is_up_to_date
            current = pod if is_up_to_date else await self._reread(pod)
            is_up_to_date = False
            self._must_lead()
            return await write(current)

        return await despite_conflicts(try_once, tries=_TRIES)

    async def _reread(self, pod: Pod) -> Pod:
        current = await self._api.get(pod_path(pod.metadata.namespace, pod.metadata.name), Pod)
        is_gone = current.metadata.uid != pod.metadata.uid or current.metadata.deletion_timestamp
        if is_gone or current.spec.node_name:
            raise BindError(f"pod {pod.full_name} was deleted, or is already bound")
        return current

    async def _has_landed(self, pod: Pod, node_name: str, sent: _Sent) -> bool:
        """For a Binding whose answer was lost. Once this has said no, it never will land."""
        backoff = Backoff(first_s=self._settle_retry_s)
        while not sent.is_settled:
            try:
                sent.settle(await fence(self._api, pod, sent_version=sent.version))
            except ApiError as error:
                log.warning("cannot tell yet whether pod %s was bound: %s", pod.full_name, error)
                await wait_for_change(sent.changed, at_most_s=backoff.after(error))
        return sent.pod is not None and sent.pod.spec.node_name == node_name and not sent.pod.finished
