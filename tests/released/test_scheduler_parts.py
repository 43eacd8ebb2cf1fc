"""A program that puts the first release's parts of the scheduler together itself still preempts, and wakes the pod."""

import asyncio
import json
import tempfile
import time
from pathlib import Path

from kube.api import Api
from kube.events import EventWriter
from kube.watch import Watcher
from lab._priorities import add_priority_class
from lab.controlplane import ControlPlane
from lab.processes import Processes
from lab.tools import kubernetes_tools
from placement.ledger import Ledger
from placement.victims import Search, cheapest_eviction
from protocol.objects import Node, Pod
from scheduler.extender import Extender
from scheduler.journal import Journal
from scheduler.liveness import Liveness
from scheduler.preemptor import Preemptor
from scheduler.resizer import Resizer
from scheduler.settings import SchedulerSettings
from scheduler.tracker import NodeTracker, PodTracker
from scheduler.waiting import WaitingPods
from tests.builders import ALLOCATED, card, node, share
from vendors.catalog import all_families

PODS = "/api/v1/namespaces/default/pods"


async def until(is_done):
    async with asyncio.timeout(60):
        while not is_done():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def preempt(plane):
    async with Api.connect(str(plane.kubeconfig), timeout_s=30) as api, asyncio.TaskGroup() as group:
        settings, waiting, events = SchedulerSettings(all_families()), WaitingPods(), EventWriter(api, component="test")
        ledger = Ledger(clock=time.monotonic, on_room=waiting.room_on)
        preemptor = Preemptor(ledger, events)
        extender = Extender(settings, ledger, waiting, Journal(events), preemptor)
        nodes = NodeTracker(settings, ledger, {}, Liveness(clock=time.monotonic))
        pods = PodTracker(settings, ledger, {}, waiting, preemptor, Resizer(settings, ledger, events))
        watchers = Watcher(api, "/api/v1/nodes", Node, nodes), Watcher(api, PODS, Pod, pods)
        for watcher in watchers:
            await watcher.list_once()
        loops = [*(watcher.follow() for watcher in watchers), preemptor.run(api), waiting.run(api, ledger)]
        tasks = [group.create_task(loop) for loop in loops]

        urgent, [low_uid] = await api.get(f"{PODS}/p", Pod), ledger.uids()
        search = Search(urgent.metadata.uid, settings.fitter_for(urgent), 9, (), ())
        assert cheapest_eviction(ledger, search, "n1") == ((0, 1, 0, 20000), "n1", (low_uid,), ())
        assert extender.place(urgent, ["n1"]).node_names is None
        await until(lambda: ledger.nodes["n1"].bookings[low_uid].is_leaving)
        assert ledger.holds().keys() == set(waiting.uids()) == {urgent.metadata.uid}
        plane.client.delete(f"{PODS}/low?gracePeriodSeconds=0")
        await until(lambda: "slicewise.io/retry" in json.dumps(plane.client.get(f"{PODS}/p")))
        assert extender.place(urgent, ["n1"]).node_names == ["n1"]
        for task in tasks:
            task.cancel()


def test_the_released_parts_work_together():
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
        plane = ControlPlane(Path(folder), kubernetes_tools(), processes)
        plane.start(with_controllers=False)
        add_priority_class(plane.client, "high", 9)
        plane.client.post("/api/v1/nodes", node(card()))
        plane.client.post(
            PODS, share(20000, name="low", nodeName="n1", annotations={ALLOCATED: "GPU-a,NVIDIA,20000,0:;"})
        )
        plane.client.post(PODS, share(20000, priorityClassName="high"))
        asyncio.run(preempt(plane))
