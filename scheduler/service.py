"""The extender's parts, put together."""

import asyncio
import logging
import time

from kube.api import Api
from kube.nodelock import NodeLocks
from kube.watch import Watcher
from placement.ledger import Ledger
from protocol.objects import Node, Pod
from scheduler.binder import Binder
from scheduler.extender import Extender
from scheduler.liveness import Liveness
from scheduler.settings import SchedulerSettings
from scheduler.tracker import NodeTracker, PodTracker
from scheduler.waiting import WaitingPods

log = logging.getLogger(__name__)

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class SchedulerService:
    def __init__(self, settings: SchedulerSettings, api: Api) -> None:
        self._api = api
        self._waiting = WaitingPods()
        self._liveness = Liveness(clock=time.monotonic)
        locks = NodeLocks(api, timeout_s=settings.lock_timeout_s)
        self.ledger = Ledger(clock=time.monotonic, on_room=self._waiting.room_on)
        self.extender = Extender(settings, self.ledger, self._waiting)
        self.binder = Binder(settings, api, self.ledger, locks)
        self._nodes = NodeTracker(settings, self.ledger, locks, self._liveness)
        self._pods = PodTracker(settings, self.ledger, locks, self._waiting)
        self._watchers = (
            Watcher(api, "/api/v1/nodes", Node, self._nodes),
            Watcher(api, "/api/v1/pods", Pod, self._pods, fields=_UNFINISHED),
        )

    def why_not_ready(self) -> str:
        for watcher in self._watchers:
            if not watcher.listed.is_set():
                return f"the ledger is not complete yet: {watcher.problem}"
        return ""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers:
                tasks.create_task(watcher.run())
            for watcher in self._watchers:
                await watcher.listed.wait()
            self._nodes.starting = self._pods.starting = False
            log.info("the ledger is complete: %d nodes, %d pods", len(self.ledger.nodes), len(self.ledger.uids()))
            tasks.create_task(self._liveness.run(self._api))
            tasks.create_task(self._waiting.run(self._api, self.ledger))
            while True:
                await asyncio.sleep(1)
                self.ledger.lapse()
