"""Telling the API server how far a pod has been served, and releasing its node lock."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NamedTuple

from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from kube.nodelock import release_lock
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.objects import Pod

log = logging.getLogger(__name__)


class _Report(NamedTuple):
    pod: Pod
    annotations: dict[str, str]


class Reporter:
    """A report that cannot be written does not fail its pod. It is kept, and sent again."""

    def __init__(self, api: Api, view: NodeView, *, timings: Timings = DEFAULT_TIMINGS) -> None:
        self._api = api
        self._view = view
        self._timings = timings
        self._unsent: dict[str, _Report] = {}
        self._notes: dict[str, str | None] = {}
        self._sending = asyncio.Lock()

    async def report(self, pod: Pod, annotations: dict[str, str]) -> None:
        """A report with a bind phase is the pod's last, and unlocks the node."""
        if earlier := self._unsent.get(pod.metadata.uid):
            annotations = earlier.annotations | annotations
        self._unsent[pod.metadata.uid] = _Report(pod, dict(annotations))
        await self._flush()

    async def note(self, annotations: Mapping[str, str | None]) -> None:
        """On the node, after the reports so far. None removes a key."""
        if annotations:
            self._notes |= annotations
            await self._flush()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._timings.report_retry_s)
            await self._flush()

    async def _flush(self) -> None:
        async with self._sending:
            if await self._send_reports():
                await self._send_notes()

    async def _send_reports(self) -> bool:
        """Whether it got through them. It stops at an error that may pass."""
        for uid, report in list(self._unsent.items()):
            try:
                await self._send(report.pod, report.annotations)
            except ApiError as error:
                log.warning("cannot report on pod %s: %s", report.pod.full_name, error)
                if not error.is_final:
                    return False
            if self._unsent[uid] is report:  # Else more was added while we waited.
                del self._unsent[uid]
        return True

    async def _send_notes(self) -> None:
        notes = dict(self._notes)
        if not notes:
            return
        try:
            await self._api.annotate_node(self._view.name, notes)
        except ApiError as error:
            log.warning("cannot annotate node %s: %s", self._view.name, error)
            return
        self._notes = dict(self._notes.items() - notes.items())  # Some may have changed while we waited.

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
            node = self._view.node or await self._view.fresh_node()
            await release_lock(self._api, node, Owner.of(pod))
