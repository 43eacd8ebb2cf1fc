"""Telling the API server how far a pod has been served, and releasing its node lock."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView
from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api, ApiError
from kube.nodelock import release_lock
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.objects import Pod

log = logging.getLogger(__name__)

_NOTES = "notes"


@dataclass
class _Report:
    pod: Pod
    annotations: dict[str, str] = field(default_factory=dict)
    """Empty once they are written."""
    sending: asyncio.Lock = field(default_factory=asyncio.Lock)


class Reporter:
    """A report that cannot be written neither fails its pod nor holds up another's. It is kept, and sent again."""

    def __init__(self, api: Api, view: NodeView, *, timings: Timings = DEFAULT_TIMINGS) -> None:
        self._api = api
        self._view = view
        self._timings = timings
        self._unsent: dict[str, _Report] = {}
        self._notes: dict[str, str | None] = {}
        self._sending_notes = asyncio.Lock()

    async def report(self, pod: Pod, annotations: dict[str, str]) -> None:
        """A report with a bind phase is the pod's last, and unlocks the node."""
        report = self._unsent.setdefault(pod.metadata.uid, _Report(pod))
        report.annotations = report.annotations | annotations
        with suppress(ApiError):
            await self._send_report(report)

    async def note(self, annotations: Mapping[str, str | None]) -> None:
        """On the node, after the reports so far, since it may release a vendor's lock. None removes a key."""
        if annotations:
            self.note_later(annotations)
            with suppress(ApiError):
                await self._send_notes()

    def note_later(self, annotations: Mapping[str, str | None]) -> None:
        self._notes |= annotations

    async def run(self) -> None:
        retry_s = self._timings.report_retry_s
        async with Errands(Backoff(first_s=retry_s, longest_s=8 * retry_s)) as errands:
            while True:
                await asyncio.sleep(retry_s)
                errands.keep_only({*self._unsent, _NOTES})
                for uid, report in self._unsent.items():
                    work, pod = partial(self._send_report, report), report.pod
                    errands.offer(uid, work, lane=pod.metadata.namespace, what=f"report on pod {pod.full_name}")
                if self._notes:
                    errands.offer(_NOTES, self._send_notes, lane="", what=f"annotate node {self._view.name}")

    async def _send_report(self, report: _Report) -> None:
        """Raises ApiError if it should be sent again. A pod that is gone gives a final error."""
        async with report.sending:
            annotations = report.annotations
            if not annotations:
                return
            try:
                await self._send(report.pod, annotations)
            except ApiError as error:
                if not error.is_final:
                    raise
                log.warning("cannot report on pod %s: %s", report.pod.full_name, error)
            if report.annotations is annotations:  # Else more was added while we waited.
                report.annotations = {}
                del self._unsent[report.pod.metadata.uid]

    async def _send_notes(self) -> None:
        async with self._sending_notes:
            notes = dict(self._notes)
            if not notes or self._unsent:
                return
            try:
                await self._api.annotate_node(self._view.name, notes)
            except ApiError as error:
                if not error.is_final:
                    raise
                log.warning("cannot annotate node %s: %s", self._view.name, error)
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
