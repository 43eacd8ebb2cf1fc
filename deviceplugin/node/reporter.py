"""Telling the API server how far a pod has been served, and releasing its node lock."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NamedTuple

from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from kube.nodelock import release_lock
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.objects import Pod

log = logging.getLogger(__name__)

_RETRY_S = 1.0


class _Report(NamedTuple):
    pod: Pod
    annotations: dict[str, str]


class Reporter:
    """A report that cannot be written does not fail its pod. It is kept, and sent again."""

    def __init__(self, api: Api, view: NodeView) -> None:
        self._api = api
        self._view = view
        self._unsent: dict[str, _Report] = {}
        self._notes: dict[str, str | None] = {}
        self._sending = asyncio.Lock()

    async def report(self, pod: Pod, annotations: dict[str, str]) -> None:
        """A report with a bind phase is the pod's last, and unlocks the node."""
        earlier = self._unsent.get(pod.metadata.uid)
        self._unsent[pod.metadata.uid] = _Report(pod, (earlier.annotations if earlier else {}) | annotations)
        await self._flush()

    async def note(self, annotations: Mapping[str, str | None]) -> None:
        """On the node, after the reports so far. None removes a key."""
        if annotations:
            self._notes |= annotations
            await self._flush()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_S)
            await self._flush()

    async def _flush(self) -> None:
        async with self._sending:
            for uid, report in list(self._unsent.items()):
                try:
                    await self._send(*report)
                except ApiError as error:
                    log.warning("cannot report on pod %s: %s", report.pod.full_name, error)
                    if not error.is_final:
                        return
                if self._unsent[uid] is report:
                    del self._unsent[uid]
            if notes := dict(self._notes):
                try:
                    await self._api.annotate_node(self._view.name, notes)
                    self._notes = dict(self._notes.items() - notes.items())
                except ApiError as error:
                    log.warning("cannot annotate node %s: %s", self._view.name, error)

    async def _send(self, pod: Pod, annotations: dict[str, str]) -> None:
        name = self._view.name
        # A Binding cannot carry the label by which HAMi's tools find a node's pods.
        labels = {keys.ASSIGNED_NODE: name} if len(name) <= keys.LONGEST_LABEL else None
        try:
            await self._api.annotate_pod(pod, annotations, labels=labels)
        except ApiError as error:
            if not error.is_final:
                raise
            log.warning("cannot annotate pod %s: %s", pod.full_name, error)
        if keys.BIND_PHASE in annotations:
            await release_lock(self._api, self._view.node or await self._view.fresh_node(), Owner.of(pod))
