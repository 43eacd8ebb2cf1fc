"""Brings back to /filter the pods with claims that kube-scheduler would leave waiting."""

import asyncio
import time
from collections.abc import Collection
from functools import partial

import msgspec

from kube._errands import Errands
from kube.api import Api
from kube.fence import touch
from placement.claims.state import ClaimState
from protocol import keys
from protocol.dra.names import CLASSES
from protocol.dra.shelf import class_names
from protocol.dra.wants import is_our_class
from protocol.objects import Pod
from scheduler.features.dra.usher import Usher
from scheduler.line.features import Parts
from scheduler.line.pacing import paced
from scheduler.line.unasked import Unasked


class Waker:
    """Where claims name all of a node's slots or places, kube-scheduler drops the node without asking us.

    Such a pod joins the line from the watch. A patch of the pod does not wake it, but one of a class does.
    """

    def __init__(self, parts: Parts, state: ClaimState, usher: Usher) -> None:
        self.unasked = Unasked(parts, is_wanted=usher.can_use_a_turn, nodes_for=self._nodes_for)
        self._parts = parts
        self._state = state
        self._usher = usher
        self._called: set[str] = set()

    async def run(self, api: Api) -> None:
        async with Errands() as errands:
            while True:
                await asyncio.sleep(self._parts.settings.timings.retry_s)
                errands.keep_only(self._state.pods.keys() | self._state.shelf.classes.items.keys())
                for pod in await paced(self._usher.to_wake()):
                    what = f"wake pod {pod.full_name}"
                    errands.offer(pod.metadata.uid, partial(touch, api, pod), lane=pod.metadata.namespace, what=what)
                if await paced(self.unasked.join_the_line()):
                    for node_name in self._state.catalog.node_names:  # Only drafts may have been in its way.
                        self._parts.line.room_on(node_name)
                if name := self._class_to_touch():
                    errands.offer(name, partial(_touch_class, api, name), lane="", what=f"patch DeviceClass {name}")

    def _nodes_for(self, pod: Pod) -> Collection[str] | None:
        """So that room can be made for it. Not if there is more that only kube-scheduler can judge."""
        uses = list(self._state.shelf.uses_of(pod))
        names = (name for use in uses if use.devices for name in class_names(use.devices))
        is_all_ours = all(is_our_class(self._state.shelf.classes.items.get(name)) for name in names)
        return self._state.catalog.node_names if is_all_ours and not pod.has_such_rules_besides_claims else None

    def _class_to_touch(self) -> str:
        """If a pod was called a round ago, and has not come. Any class will do."""
        line, ledger = self._parts.line, self._parts.ledger
        earlier, self._called = self._called, set()
        for uid, pod in self._state.pods.items() if ledger.all_holds() or line.uids() else ():
            if pod.spec.node_name or ledger.state(uid) or not pod.was_found_unschedulable:
                continue
            is_woken = uid in line.uids() and not line.is_asleep_by_key(uid)
            hold = ledger.hold_of(uid)
            if is_woken or (hold and not ledger.still_awaited(hold.awaited)):
                self._called.add(uid)
        if earlier.isdisjoint(self._called):
            return ""
        self._called = set()
        return min((name for name, each in self._state.shelf.classes.items.items() if is_our_class(each)), default="")


async def _touch_class(api: Api, name: str) -> None:
    await api.patch(f"{CLASSES}/{name}", {"metadata": {"annotations": {keys.RETRY: str(time.time_ns())}}}, msgspec.Raw)
