"""Granting or refusing pods' requests to resize their shares."""

import asyncio
import logging

from kube.api import Api, ApiError
from kube.events import EventWriter
from kube.waiting import wait_for_change
from placement.ledger.ledger import Ledger
from protocol import keys
from protocol.codecs.resize import Status, encode_status, read_status, read_wish
from protocol.errors import InputError
from protocol.objects import Pod
from scheduler.features.resize.planning import plan_resize
from scheduler.settings import SchedulerSettings

log = logging.getLogger(__name__)

_RETRY_S = 1.0


class Resizer:
    """An answer is written only onto the version of the pod that it was worked out for. Growth is held from before
    that write until the watch shows a later version, which either has the growth or never can.
    """

    def __init__(self, settings: SchedulerSettings, ledger: Ledger, events: EventWriter) -> None:
        self._settings = settings
        self._ledger = ledger
        self._events = events
        self._asking: dict[str, Pod] = {}
        self._held_at: dict[str, str] = {}
        self._news = asyncio.Event()

    def observe(self, pod: Pod) -> None:
        """Once the ledger has this version of the bound pod."""
        uid, request = pod.metadata.uid, pod.metadata.annotations.get(keys.RESIZE)
        if self._held_at.get(uid) != pod.metadata.resource_version:
            self.forget(uid)
        if request and pod.started and ((status := read_status(pod)) is None or status.request != request):
            self._asking[uid] = pod
            self._news.set()

    def forget(self, uid: str) -> None:
        self._asking.pop(uid, None)
        if self._held_at.pop(uid, None) is not None:
            self._ledger.unhold(uid)

    async def run(self, api: Api) -> None:
        while True:
            await wait_for_change(self._news, at_most_s=_RETRY_S)
            for uid in list(self._asking):
                if pod := self._asking.get(uid):
                    try:
                        await self._answer(api, pod)
                    except ApiError as error:
                        log.warning("cannot answer the resize of pod %s yet: %s", pod.full_name, error)
                        continue
                    if self._asking.get(uid) is pod:
                        del self._asking[uid]

    async def _answer(self, api: Api, pod: Pod) -> None:
        uid, version, request = pod.metadata.uid, pod.metadata.resource_version, pod.metadata.annotations[keys.RESIZE]
        earlier_hold = self._ledger.unhold(uid)
        try:
            if not {"*", pod.metadata.namespace} & self._settings.resize_namespaces:
                raise InputError("resizing is off in this namespace; ask the operator for --resize-namespaces")
            names, target, assignment, growth = plan_resize(
                self._ledger, pod, read_wish(request), self._settings.families
            )
            message = f"container {target.container} gets {target.memory_mib} MiB and {target.cores} cores"
            status, annotations = Status(1, request, "granted", message, target), {names.allocated: assignment}
            self._ledger.hold(uid, growth)
            self._held_at[uid] = version
        except InputError as error:
            if earlier_hold:  # That write may still land.
                self._ledger.hold(uid, earlier_hold)
            pending = earlier.pending if (earlier := read_status(pod)) else None
            status, annotations = Status(1, request, "refused", str(error), pending), {}
        await api.annotate_pod(pod, {**annotations, keys.RESIZE_STATUS: encode_status(status)}, if_version=version)
        is_refused = status.state == "refused"
        self._events.emit(
            pod.metadata, "ResizeRefused" if is_refused else "ResizeGranted", status.message, warning=is_refused
        )
