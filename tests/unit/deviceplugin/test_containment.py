"""The agent's rounds, beside an API server or a kubelet that is silent or refuses."""

import asyncio
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from deviceplugin.agent import Agent
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.instances.claims import Claim
from deviceplugin.node.instances.lifecycle import LifeCycle
from deviceplugin.node.reports.device_reporter import DeviceReporter
from deviceplugin.node.reports.publisher import Publisher
from deviceplugin.node.rpc import KubeletDir
from deviceplugin.node.settings import AgentSettings
from deviceplugin.node.timings import Timings
from deviceplugin.node.usage.resizes import Resizes
from deviceplugin.node.view import NodeView
from protocol import keys
from protocol.accounting.holders import Holder
from protocol.codecs.resize import Status, Target, encode_status
from protocol.devices import Amount, Device, Grant, Kind
from protocol.objects import Role
from protocol.topology import build_topology
from tests.builders import ALLOCATED, as_node, as_pod, node, share
from tests.unit.wire import by_path, count, refusal, running, until
from vendors.common.driver import Driver, Handover, Occupancy
from vendors.common.units import MIB
from vendors.nvidia.family import Nvidia

NEVER_S = 3600
NAMES = Nvidia().names
CARD = Device("GPU-a", Kind("NVIDIA", "T4", "", Amount(10, 15000, 1000)))
NO_TOPOLOGY = build_topology({}, {})


class CountingDriver(Driver):
    names = NAMES

    def __init__(self):
        self.sockets, self.polls = {"nvidia.com/gpu": "test.sock"}, 0

    def poll(self):
        self.polls += 1
        return [CARD]

    def topology(self):
        return NO_TOPOLOGY

    def hand_over(self, tenant):
        return Handover()


@pytest.fixture
def kubelet():
    with tempfile.TemporaryDirectory() as folder:  # Short enough for a socket.
        made = KubeletDir(Path(folder))
        made.plugins.mkdir()
        yield made


def agent_of(api, driver, kubelet):
    settings = AgentSettings(timings=Timings(poll_s=0.005, kubelet_look_s=0.005, register_timeout_s=NEVER_S))
    return Agent(api, [driver], node_name="n1", kubelet=kubelet, state_dir=kubelet.root, settings=settings)


def test_a_silent_kubelet_does_not_stop_the_checks_of_health(run, kubelet):
    async def work(api, requests):
        driver = CountingDriver()
        async with running(agent_of(api, driver, kubelet)):
            await until(lambda: driver.polls > 1)
            silent.bind(str(kubelet.registration_socket))
            silent.listen()
            connection, _ = await asyncio.get_running_loop().sock_accept(silent)
            with connection:
                polls = driver.polls
                await until(lambda: driver.polls > polls + 3)

    with socket.socket(socket.AF_UNIX) as silent:
        silent.setblocking(False)
        run(by_path(api=None), work)


def test_a_round_that_breaks_does_not_end_the_agent(run, kubelet, caplog):
    class Brittle(CountingDriver):
        def supervise(self, occupancy):
            raise KeyError("odd")

    async def work(api, requests):
        driver = Brittle()
        async with running(agent_of(api, driver, kubelet)):
            await until(lambda: driver.polls > 3)

    run(by_path(api=None), work)
    assert caplog.messages.count("a round of the NVIDIA driver broke") == 1


def test_the_slices_of_one_pod_are_released_while_the_question_about_another_hangs(run, kubelet):
    claims = [Claim(None, name, "ns", name, "") for name in ("stuck", "stuck", "gone")]
    released = set()
    instances = SimpleNamespace(claims=lambda: claims, release=released.update, survey=list)

    async def work(api, requests):
        view = NodeView(api, "n1", kubelet)
        view.occupancy = lambda names: Occupancy([], frozenset())
        life_cycle = LifeCycle(instances, view, None, NAMES, timings=Timings(round_patience_s=0.005))
        async with asyncio.timeout(30):
            while not released or not count(requests, "stuck"):
                await life_cycle.tidy()
        await life_cycle.close()

    requests = run(by_path(stuck=None, gone=404), work, timeout_s=NEVER_S)
    assert (released, count(requests, "stuck")) == ({"gone"}, 1)


@pytest.mark.parametrize("status", [None, 403], ids=["hangs", "is refused"])
def test_the_rounds_go_on_without_repeating_a_confirmation_that(run, tmp_path, status):
    granted = encode_status(Status(1, "", "granted", pending=Target("main", 1000, 0)))
    resized = as_pod(share(1000, annotations={keys.RESIZE_STATUS: granted, ALLOCATED: "GPU-a,NVIDIA,1000,0:;"}))
    checkpoint = Checkpoint(tmp_path)
    checkpoint.record(resized, "NVIDIA", [Holder("main", Role.APP, (Grant("GPU-a", Amount(1, 1000, 0)),))])
    use = SimpleNamespace(
        tenant=SimpleNamespace(key="uid-p_main"), is_limited=True, limit_bytes=1000 * MIB, used_bytes=0
    )

    async def work(api, requests):
        resizes = Resizes(api, SimpleNamespace(live_pods={"uid-p": resized}), checkpoint, CountingDriver())
        async with asyncio.timeout(30):
            for _ in range(3):
                await resizes.run_round([CARD], [use])
                await until(lambda: requests)
        await resizes.close()

    assert len(run(by_path(pods=status), work, timeout_s=NEVER_S)) == 1


def test_a_node_that_refuses_writes_gets_another_only_for_news_of_its_cards(run, tmp_path):
    timings = Timings(publish_retry_s=0.001, publish_spacing_s=0, device_report_round_s=0.001, refused_retry_s=NEVER_S)
    view = SimpleNamespace(name="n1", node=as_node(node()), node_changed=[], live_pods={})
    rounds, writers = [], []

    async def answer(request):
        writers.append("publisher" if NAMES.register in await request.text() else "reporter")
        return refusal(403)

    async def before_round():
        rounds.append(None)

    async def given_tokens():
        return {}

    async def work(api, requests):
        view.given_tokens = given_tokens
        publisher = Publisher(api, view, NAMES, AgentSettings(timings=timings))
        reporter = DeviceReporter(api, view, Checkpoint(tmp_path), [], before_round=before_round, timings=timings)
        publisher.set_devices([CARD], NO_TOPOLOGY)
        reporter.set_devices("NVIDIA", [CARD], NO_TOPOLOGY)
        async with running(publisher, reporter):
            await until(lambda: len(rounds) > 20 and len(writers) >= 2)
            assert sorted(writers) == ["publisher", "reporter"]
            publisher.set_devices([], NO_TOPOLOGY)
            await until(lambda: writers[2:] == ["publisher"])

    run(answer, work)
