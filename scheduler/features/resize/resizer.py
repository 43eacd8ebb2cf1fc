"""Granting or refusing pods' requests to resize their shares."""

import asyncio
import logging
from functools import partial
from typing import NamedTuple

from kube._backoff import Backoff, is_lasting
from kube._errands import Errands
from kube.api import Api, ApiError
from kube.events import EventWriter
from kube.waiting import wait_for_change
from placement.ledger.feed import Listener
from placement.ledger.ledger import Ledger
from protocol import keys
from protocol.booking import Booking
from protocol.codecs.resize import Status, encode_status, read_status, read_wish
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler.features.resize.planning import draft_resize
from scheduler.line.features import Feature, Parts
from scheduler.settings import SchedulerSettings

log = logging.getLogger(__name__)

GROWING = "Growing"


def resize(parts: Parts) -> Feature:
    """Always on, so that a request in a namespace where it is not allowed gets an answer too."""
    resizer = Resizer(parts.settings, parts.ledger, parts.events)
    return Feature(listeners=[resizer], duties=[resizer.run])


class _Answer(NamedTuple):
    status: Status
    annotations: dict[str, str]


class Resizer(Listener):
    """An answer is written only onto the version of the pod that it was worked out for. Growth is held from before
    that write until the watch shows a later version, which either has the growth or never can.
    """

    def __init__(self, settings: SchedulerSettings, ledger: Ledger, events: EventWriter) -> None:
        self._settings = settings
        self._ledger = ledger
        self._events = events
        self._asking: dict[str, Pod] = {}
        self._held_at_version: dict[str, str] = {}
        self._news = asyncio.Event()

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        if booking:
            self.observe(pod)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        self.forget(uid)

    def observe(self, pod: Pod) -> None:
        """Once the ledger has this version of the bound pod."""
        uid, request = pod.metadata.uid, pod.metadata.annotations.get(keys.RESIZE)
        if self._held_at_version.get(uid) != pod.metadata.resource_version:
            self.forget(uid)
        if not request or not pod.started:
            return
        status = read_status(pod)
        if status is None or status.request != request:
            self._asking[uid] = pod
            self._news.set()

    def forget(self, uid: str) -> None:
        self._asking.pop(uid, None)
        self._unhold(uid)

    async def run(self, api: Api) -> None:
        retry_s = self._settings.timings.retry_s
        async with Errands(Backoff(first_s=retry_s)) as errands:
            while True:
                await wait_for_change(self._news, at_most_s=retry_s)
                # By version, so that a new request does not wait out the failures of the one before.
                asking = {(uid, pod.metadata.resource_version): pod for uid, pod in self._asking.items()}
                errands.keep_only(asking)
                for key, pod in asking.items():
                    what = f"answer the resize of pod {pod.full_name}"
                    errands.offer(key, partial(self._answer, api, pod), lane=pod.metadata.namespace, what=what)

    async def _answer(self, api: Api, pod: Pod) -> None:
        """Raises ApiError."""
        uid = pod.metadata.uid
        if self._asking.get(uid) is not pod:
            return
        may_have_been_answered = uid in self._held_at_version
        status, annotations = self._decide(pod)
        annotations[keys.RESIZE_STATUS] = encode_status(status)
        try:
            await api.annotate_pod(pod, annotations, if_version=pod.metadata.resource_version)
        except ApiError as error:
            if self._asking.get(uid) is pod and not may_have_been_answered and not error.may_have_taken_effect:
                self._after_refusal(pod, error)
            raise
        if self._asking.get(uid) is pod:
            del self._asking[uid]
        is_refused = status.state == "refused"
        reason = "ResizeRefused" if is_refused else "ResizeGranted"
        self._events.emit(pod.metadata, reason, status.message, warning=is_refused)

    def _after_refusal(self, pod: Pod, error: ApiError) -> None:
        """No answer to this version can land, so nothing stays held while it waits for the next try."""
        self._unhold(pod.metadata.uid)
        if is_lasting(error):
            self._events.emit(pod.metadata, "ResizeRefused", f"the answer cannot be written: {error}", warning=True)
            self.forget(pod.metadata.uid)

    def _unhold(self, uid: str) -> None:
        if self._held_at_version.pop(uid, None) is not None:
            self._ledger.unhold(uid)

    def _decide(self, pod: Pod) -> _Answer:
        """A refusal leaves the hold of an earlier answer in place, since that write may still land."""
        request = pod.metadata.annotations[keys.RESIZE]
        try:
            return self._grant(pod, request)
        except InputError as error:
            earlier = read_status(pod)
            return _Answer(Status(1, request, "refused", str(error), earlier.pending if earlier else None), {})

    def _grant(self, pod: Pod, request: str) -> _Answer:
        if not {"*", pod.metadata.namespace} & self._settings.resize_namespaces:
            raise InputError("resizing is off in this namespace; ask the operator for --resize-namespaces")
        draft = self._ledger.draft()
        planned = draft_resize(draft, pod, read_wish(request), self._settings.families)
        change = self._ledger.commit(draft, reason=GROWING)
        if isinstance(change, Refusal):
            raise InputError(str(change))
        self._held_at_version[pod.metadata.uid] = pod.metadata.resource_version
        target = planned.target
        message = f"container {target.container} gets {target.memory_mib} MiB and {target.cores} cores"
        return _Answer(Status(1, request, "granted", message, target), {planned.names.allocated: planned.assignment})
