"""A family whose plugin uses no node lock. Each leader runs in this process, for as long as a test needs it."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from kube.api import Api
from protocol.family import Handoff, by_name
from scheduler.service.service import SchedulerService
from scheduler.settings import SchedulerSettings
from scheduler.wire import BindArgs
from tests.builders import ALLOCATED, ASSIGNED_NODE, LOCK, card, node, share
from tests.cluster import eventually
from tests.proxy import FaultyProxy
from vendors.nvidia.family import Nvidia


class Lockless(Nvidia):
    def handoff(self, granted):
        return Handoff({}, lock="")


class Leader:
    def __init__(self, service):
        self._service = service

    async def bind(self, pod, node_name):
        metadata = pod["metadata"]
        args = BindArgs(
            pod_name=metadata["name"], pod_namespace=metadata["namespace"], pod_uid=metadata["uid"], node=node_name
        )
        return await self._service.binder.bind(args, hung_up=asyncio.Future())


@pytest.fixture
def proxy(plane):
    with FaultyProxy(plane) as started:
        yield started


@pytest.fixture
def lead(rig, proxy):
    @asynccontextmanager
    async def lead():
        async with Api.connect(str(proxy.kubeconfig(rig.release.scheduler_token))) as api:
            service = SchedulerService(SchedulerSettings(by_name(Lockless()), node_labels=rig.selector), api)
            running = asyncio.create_task(service.run())
            await asyncio.to_thread(eventually, lambda: not service.why_not_placing())
            try:
                yield Leader(service)
            finally:
                running.cancel()
                await asyncio.wait([running])

    return lead


@pytest.fixture
def die_while_binding(proxy, lead):
    """The leader's Binding is then on its way, and the leader has not lived to fence it."""

    refused = threading.Event()

    def refuse_the_fence():
        if proxy.is_holding:
            refused.set()
            return 503
        return None

    async def bind(pod, node_name):
        async with lead() as leader:
            proxy.faults["/binding"] = "hold"
            proxy.choose_fault = refuse_the_fence
            assert "504" in await leader.bind(pod, node_name)
            assert await asyncio.to_thread(refused.wait, 20)  # Else its fence could arrive after its death.

    def die_while_binding(pod, node_name):
        asyncio.run(bind(pod, node_name))
        proxy.choose_fault = lambda: None

    return die_while_binding


def test_binds_to_one_node_neither_wait_nor_overcommit(rig, space, lead):
    name = rig.add_node()
    pods = [rig.unscheduled(share(10000, name=pod_name)) for pod_name in "abc"]

    async def bind_all():
        async with lead() as leader:
            return await asyncio.gather(*(leader.bind(pod, name) for pod in pods))

    first, second, third = sorted(asyncio.run(bind_all()))
    assert (first, second, "no longer fits" in third) == ("", "", True)
    bound = [pod["metadata"] for pod in space.api.get(space.pods)["items"] if "nodeName" in pod["spec"]]
    assert [pod["annotations"][ALLOCATED] for pod in bound] == ["GPU-a,NVIDIA,10000,0:;"] * 2
    assert [pod["labels"][ASSIGNED_NODE] for pod in bound] == [name] * 2
    assert space.node_annotation(name, LOCK) is None


@pytest.mark.parametrize("suffix", ["", f".{'x' * 60}"], ids=["short name", "name too long for a label"])
def test_a_new_leader_fences_a_binding_that_is_on_its_way(request, rig, proxy, lead, die_while_binding, suffix):
    name = f"{rig.space.name}{suffix}"
    rig.space.api.post("/api/v1/nodes", node(card(), name=name, labels=rig.selector))
    request.addfinalizer(lambda: rig.space.api.delete(f"/api/v1/nodes/{name}"))
    die_while_binding(rig.unscheduled(share(20000, name="late")), name)

    async def take_its_room():
        async with lead() as leader:
            assert await leader.bind(rig.unscheduled(share(20000)), name) == ""

    asyncio.run(take_its_room())
    assert proxy.deliver_held() == 409


def test_a_pod_that_cannot_be_fenced_closes_its_node_until_the_ledger_has_seen_it(rig, proxy, lead, die_while_binding):
    stuck, other = rig.add_node(), rig.add_node()
    die_while_binding(rig.unscheduled(share(20000, name="late")), stuck)
    pod, elsewhere = rig.unscheduled(share(20000)), rig.unscheduled(share(20000, name="elsewhere"))

    async def try_to_take_its_room():
        proxy.faults["/late"] = 403
        async with lead() as leader:
            assert await leader.bind(elsewhere, other) == ""
            proxy.faults["/late"] = 403
            assert "is closed while an earlier bind of pod" in await leader.bind(pod, stuck)
            proxy.lagging.add("/api/v1/pods")
            assert proxy.deliver_held() == 201
            assert "it has just landed" in await leader.bind(pod, stuck)

        async with lead() as leader:
            assert "no longer fits" in await leader.bind(pod, stuck)

    asyncio.run(try_to_take_its_room())
