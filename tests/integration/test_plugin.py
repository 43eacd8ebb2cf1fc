"""The device plugin as a process, over its real socket."""

import asyncio
import itertools
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing

import grpc
import pytest

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from lab.client import Client
from lab.errors import LabError
from lab.kubelet import ENV_ANNOTATION
from lab.processes import free_ports
from lab.release import NAME, NAMESPACE
from protocol.codecs.agent_status import AGENT_STATUS, decode_agent_status
from protocol.codecs.lock import Owner
from protocol.codecs.shared_lock import IDENTIFIED_BY, SHARED_LOCK, encode_sharers
from tests.builders import BIND_PHASE, HANDSHAKE, LOCK, REGISTER, TO_ALLOCATE, container, pod, share
from tests.cluster import eventually
from tests.kubelet_contract import plugin_socket, plugin_sockets
from tests.proxy import FaultyProxy, Lasting


class Plugin:
    """On a node with no kubelet: the test makes the kubelet's calls, and there is no list of pods to go by."""

    def __init__(self, rig, *flags, node=None, **options):
        self.rig, self.node = rig, node or rig.add_node()
        self.folder = rig.plane.folder / self.node / "device-plugins"
        self.folder.mkdir(parents=True)
        self._arguments = flags or ["--emulate=2xA30"], options
        self.start()
        eventually(lambda: "slicewise" in rig.space.node_annotation(self.node, REGISTER))
        self.card = rig.space.cards(self.node)[0]["id"]

    def start(self):
        stale = set(plugin_sockets(self.folder))
        self.process = self.rig.start_plugin(self.node, *self._arguments[0], **self._arguments[1])
        [self.socket] = eventually(lambda: set(plugin_sockets(self.folder)) - stale)

    def call(self, method, request):
        return asyncio.run(method.call(self.socket, request, timeout_s=30))

    def allocate(self, *counts):
        request = pb.AllocateRequest(container_requests=[pb.DeviceIds(ids=["any"] * count) for count in counts])
        return [
            each.envs["CUDA_DEVICE_MEMORY_LIMIT_0"] for each in self.call(rpc.ALLOCATE, request).container_responses
        ]

    def bind(self, name, *sizes, lock=True):
        containers = [container(f"c{n}", **({"gpu": 1, "mem": mib} if mib else {})) for n, mib in enumerate(sizes)]
        assignment = "".join(f"{self.card},NVIDIA,{mib},0:;" if mib else ";" for mib in sizes)
        self.rig.space.bind_by_hand(pod(*containers, name=name), self.node, assignment)
        if lock:
            self.rig.space.annotate_node(self.node, {LOCK: f"2025-03-01T10:00:00Z,{self.rig.space.name},{name}"})


def annotations(space, name="p"):
    return space.get(name)["metadata"]["annotations"]


def test_a_card_is_withdrawn_from_kubelet_and_scheduler_and_returns(rig, space, machine):
    machine.install("A30", "T4")
    [node] = rig.start_nodes("")
    rig.start_plugin(node, *machine.flags, env=machine.env)
    rig.wait_for_cards(node)

    machine.install("A30", "T4", failed=[0])
    eventually(
        lambda: space.allocatable(node) == "10" and [each["health"] for each in space.cards(node)] == [False, True]
    )
    rig.submit(share(1000, annotations={"nvidia.com/use-gputype": "A30"}))
    assert "GPU is lost" in space.waiting_event("p", "CardNotHealth")

    machine.install("A30", "T4")
    env = json.loads(space.running("p")["metadata"]["annotations"][ENV_ANNOTATION])["main"]
    assert env["NVIDIA_VISIBLE_DEVICES"] == space.cards(node)[0]["id"]


@pytest.mark.parametrize("has_library", [True, False])
def test_a_node_with_no_driver_says_so_and_keeps_trying(rig, plane, nvml_machine, tmp_path, has_library):
    [node] = rig.start_nodes("")
    root = nvml_machine.root if has_library else tmp_path / "root"
    name = rig.start_plugin(node, f"--nvidia-driver-root={root}", env=nvml_machine.env)
    eventually(lambda: "no NVIDIA devices yet, and will keep trying" in plane.processes.log(name))
    assert "; " in eventually(lambda: status_of(rig.space, node).families["NVIDIA"].fault)
    if not has_library:
        root.symlink_to(nvml_machine.root)
    nvml_machine.install("T4")
    rig.wait_for_cards(node)
    eventually(lambda: rig.space.node_annotation(node, AGENT_STATUS) is None)


def test_the_handshake_is_answered_and_a_lost_register_is_written_again(rig, space):
    plugin = Plugin(rig)
    register = space.node_annotation(plugin.node, REGISTER)
    space.annotate_node(plugin.node, {HANDSHAKE: "Requesting_2024.09.28 10:00:00"})
    eventually(lambda: space.node_annotation(plugin.node, HANDSHAKE).startswith("Reported "), within_s=10)
    space.annotate_node(plugin.node, {REGISTER: None})
    eventually(lambda: space.node_annotation(plugin.node, REGISTER) == register, within_s=10)


def test_the_other_four_calls(rig):
    plugin = Plugin(rig, "--emulate=1xT4", "--device-split-count=2")

    async def first_listing():
        async for listing in rpc.LIST_AND_WATCH.stream(plugin.socket, pb.Empty()):
            return [(device.id, device.health) for device in listing.devices]
        return None

    assert asyncio.run(first_listing()) == [(f"{plugin.card}-0", "Healthy"), (f"{plugin.card}-1", "Healthy")]
    assert plugin.call(rpc.GET_OPTIONS, pb.Empty()) == pb.DevicePluginOptions()
    assert plugin.call(rpc.PRE_START, pb.DeviceIds(ids=["x"])) == pb.Empty()
    wish = pb.ContainerPreferredAllocationRequest(
        available_ids=["a", "b", "c"], must_include_ids=["c"], allocation_size=2
    )
    answer = plugin.call(rpc.GET_PREFERRED, pb.PreferredAllocationRequest(container_requests=[wish]))
    assert answer.container_responses[0].ids == ["c", "a"]


def test_two_containers_may_come_in_one_call(rig, space):
    plugin = Plugin(rig)
    plugin.bind("p", 0, 3000, 0, 5000)
    assert plugin.allocate(1, 1) == ["3000m", "5000m"]
    assert (annotations(space)[TO_ALLOCATE], annotations(space)[BIND_PHASE]) == (";;;;", "success")
    assert space.node_annotation(plugin.node, LOCK) is None


def test_the_lock_tells_pods_apart_and_without_it_none_is_guessed(rig, space):
    plugin = Plugin(rig)
    for name, mib in (("a", 600), ("b", 700), ("c", 800)):
        plugin.bind(name, mib, lock=name == "b")
    assert plugin.allocate(1) == ["700m"]
    with pytest.raises(grpc.aio.AioRpcError, match="cannot tell which of the pods"):
        plugin.allocate(1)
    assert [annotations(space, name)[BIND_PHASE] for name in "abc"] == ["allocating", "success", "allocating"]


def test_of_pods_that_share_the_lock_none_is_guessed_and_the_lock_is_left_to_the_scheduler(rig, space):
    plugin = Plugin(rig)
    for name, mib in (("stranger", 600), ("rejected", 800), ("admitted", 700)):
        plugin.bind(name, mib)
    lock = space.node_annotation(plugin.node, LOCK)
    sharers = [Owner(space.name, name) for name in ("rejected", "admitted", "next")]
    rig.unscheduled(share(900, name="next"))
    space.annotate_node(plugin.node, {SHARED_LOCK: encode_sharers(lock, sharers)})
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(plugin.allocate, 1)
        assert not wait([call], timeout=0.5).done
        space.set_phase("rejected", "Failed")
        assert call.result() == ["700m"]
    assert IDENTIFIED_BY not in annotations(space, "admitted")
    assert space.node_annotation(plugin.node, LOCK) == lock


def test_the_kubelet_s_list_outweighs_the_lock_when_pods_are_admitted_in_reverse(rig, space, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("pods")
    plugin = Plugin(rig, "--emulate=2xA30", f"--pod-resources-dir={elsewhere}")
    plugin.bind("first", 600)
    plugin.bind("second", 20000, lock=False)
    socket = elsewhere / "kubelet.sock"

    async def admit(*names):
        listed, answers, calls = [], [], itertools.count()

        async def list_pods(request, context):
            if next(calls) % 2 == 0:
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
            return pb.ListPodResourcesResponse(pod_resources=listed)

        server = await rpc.start_server(socket, rpc.LIST_POD_RESOURCES.answered_by(list_pods))
        for name in names:
            listed.append(pb.PodResources(name=name, namespace=space.name))
            reply = await rpc.ALLOCATE.call(
                plugin.socket, pb.AllocateRequest(container_requests=[pb.DeviceIds(ids=["x"])]), timeout_s=30
            )
            answers.append(reply.container_responses[0].envs["CUDA_DEVICE_MEMORY_LIMIT_0"])
        await server.stop(None)
        return answers

    assert asyncio.run(admit("second", "first")) == ["20000m", "600m"]


def test_a_list_that_fails_is_asked_for_again_before_the_lock_is_believed(rig, space, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("pods")
    plugin = Plugin(rig, "--emulate=2xA30", f"--pod-resources-dir={elsewhere}", timings={"api_outage_s": 3})
    listed, failures = [], []

    async def list_pods(request, context):
        if failures:
            await context.abort(failures.pop(), "no answer")
        return pb.ListPodResourcesResponse(pod_resources=listed)

    async def admit(name):
        listed.append(pb.PodResources(name=name, namespace=space.name))
        return await asyncio.to_thread(plugin.allocate, 1)

    async def run():
        server = await rpc.start_server(elsewhere / "kubelet.sock", rpc.LIST_POD_RESOURCES.answered_by(list_pods))
        for name, mib in (("first", 600), ("second", 700), ("locked", 800)):
            plugin.bind(name, mib)
        answers = await admit("first")
        failures.extend([grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE] * 2)
        answers += await admit("second")
        await server.stop(None)
        return answers + await admit("locked")

    assert asyncio.run(run()) == ["600m", "700m", "800m"]


def test_the_node_config_and_the_list_strategies_reach_the_kubelet(rig, space, nvml_machine, tmp_path):
    nvml_machine.install("A30", "T4")
    entry = {"devicesplitcount": 3, "devicememoryscaling": 2, "filterdevices": {"index": [1]}}
    name = rig.add_node()
    (tmp_path / "config.json").write_text(json.dumps({"nodeconfig": [{"name": name, **entry}]}))
    flags = f"--node-config-file={tmp_path}/config.json --cdi-dir={tmp_path} --pass-device-specs --dev-root=/host"
    env = {**nvml_machine.env, "DEVICE_LIST_STRATEGY": "volume-mounts,cdi-cri"}
    plugin = Plugin(rig, *nvml_machine.flags, *flags.split(), node=name, env=env)
    assert [(card["count"], card["devmem"]) for card in space.cards(name)] == [(3, 49152)]

    plugin.bind("p", 40000)
    [reply] = plugin.call(
        rpc.ALLOCATE, pb.AllocateRequest(container_requests=[pb.DeviceIds(ids=["x"])])
    ).container_responses
    assert reply.mounts[:1] == [
        pb.Mount(
            container_path=f"/var/run/nvidia-container-devices/{plugin.card}", host_path="/dev/null", read_only=True
        )
    ]
    assert reply.devices[-1] == pb.DeviceSpec(
        container_path="/dev/nvidia4", host_path="/host/dev/nvidia4", permissions="rw"
    )
    assert [each.name for each in reply.cdi_devices] == [f"k8s.device-plugin.nvidia.com/gpu={plugin.card}"]
    assert reply.envs["CUDA_OVERSUBSCRIBE"] == "true"


def test_an_application_s_fault_withdraws_nothing_and_a_card_s_withdraws_that_card(rig, space, nvml_machine):
    nvml_machine.install("A30", "A30", "A30", "A30")
    plugin = Plugin(rig, *nvml_machine.flags, env=nvml_machine.env)
    nvml_machine.raise_xid(0, 43)
    nvml_machine.raise_xid(2, 79)
    faults = eventually(
        lambda: any(faults := [each["slicewise"]["fault"] for each in space.cards(plugin.node)]) and faults
    )
    assert faults == ["", "", "critical error Xid 79", ""]


def test_a_call_for_no_pod_fails_and_a_failure_releases_only_its_own_lock(rig, space):
    plugin = Plugin(rig)
    with pytest.raises(grpc.aio.AioRpcError, match=f"no binding pod found on node {plugin.node}"):
        plugin.allocate(1)
    for name, locked in (("p", True), ("q", False)):
        space.annotate_node(plugin.node, {LOCK: (other := "2025-03-01T10:00:00Z,default,another")})
        plugin.bind(name, 3000, lock=locked)
        with pytest.raises(grpc.aio.AioRpcError, match="device number not matched"):
            plugin.allocate(2)
        assert annotations(space, name)[BIND_PHASE] == "failed"
        assert space.node_annotation(plugin.node, LOCK) == (None if locked else other)


@pytest.mark.parametrize("survivor", ["checkpoint", "annotation"])
def test_a_plugin_killed_between_two_containers_goes_on_with_the_second(rig, space, plane, survivor):
    plugin = Plugin(rig)
    plugin.bind("p", 3000, 5000)
    untouched = annotations(space)[TO_ALLOCATE]
    assert plugin.allocate(1) == ["3000m"]
    assert space.node_annotation(plugin.node, LOCK).endswith(",p")
    plane.processes.stop(plugin.process)
    if survivor == "checkpoint":
        space.writer.patch(f"{space.pods}/p", {"metadata": {"annotations": {TO_ALLOCATE: untouched}}})
    else:
        (plane.folder / plugin.node / "slicewise/checkpoint.json").write_text("torn")
    plugin.start()
    assert (plugin.allocate(1), plugin_sockets(plugin.folder)) == (["5000m"], [plugin.socket])


@pytest.fixture
def proxied(plane):
    with FaultyProxy(plane) as proxy:
        yield proxy, proxy.kubeconfig(plane.token_for(NAMESPACE, f"{NAME}-device-plugin"))


def test_a_report_that_fails_does_not_fail_the_pod_and_is_sent_again(rig, space, proxied):
    proxy, kubeconfig = proxied
    plugin = Plugin(rig, kubeconfig=kubeconfig)
    plugin.bind("p", 3000)
    proxy.faults["/pods/p"] = 500
    assert plugin.allocate(1) == ["3000m"]
    eventually(lambda: annotations(space)[BIND_PHASE] == "success" and not space.node_annotation(plugin.node, LOCK))


def test_a_report_that_keeps_failing_holds_up_no_other(rig, space, proxied):
    proxy, kubeconfig = proxied
    plugin = Plugin(rig, kubeconfig=kubeconfig)
    proxy.faults = Lasting({"/pods/a": 500})
    for name in "ab":
        plugin.bind(name, 3000)
        assert plugin.allocate(1) == ["3000m"]
    assert [annotations(space, name)[BIND_PHASE] for name in "ab"] == ["allocating", "success"]


def test_a_pod_that_a_silent_watch_still_shows_takes_no_room(rig, space, proxied):
    proxy, kubeconfig = proxied
    [node] = rig.start_nodes("")
    rig.start_plugin(node, "--emulate=1xT4", kubeconfig=kubeconfig)
    rig.wait_for_cards(node)
    rig.submit(share(10000, name="gone"))
    space.running("gone")
    eventually(lambda: "/gone/" in (space.node_annotation(node, "slicewise.io/node-device-tree") or ""))
    proxy.lagging.add("/api/v1/pods")
    space.delete("gone")
    rig.submit(share(10000))
    space.running("p", within_s=20)


def test_sigterm_finishes_an_allocate_removes_the_socket_and_shuts_nvml_down(rig, space, plane, nvml_machine, proxied):
    proxy, kubeconfig = proxied
    nvml_machine.install("A30")
    plugin = Plugin(rig, *nvml_machine.flags, env=nvml_machine.env, kubeconfig=kubeconfig)
    plugin.bind("p", 3000)
    proxy.faults["/pods/p"] = "slow"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(plugin.allocate, 1)
        assert proxy.slowed.wait(20)
        assert plane.processes.stop(plugin.process, signal.SIGTERM) == 0
        assert call.result() == ["3000m"]
    assert (plugin.socket.exists(), nvml_machine.calls()) == (False, ["init", "shutdown"])
    assert space.node_annotation(plugin.node, HANDSHAKE).startswith("Deleted_")
    assert annotations(space)[BIND_PHASE] == "success"


def test_sighup_registers_again(rig, plane):
    [node] = rig.start_nodes("")
    name = rig.start_plugin(node, "--emulate=1xT4")
    rig.wait_for_cards(node)
    plane.processes[name].send_signal(signal.SIGHUP)
    eventually(lambda: plane.processes.log(name).count("registered nvidia.com/gpu") == 2)


def status_of(space, node):
    return decode_agent_status(space.node_annotation(node, AGENT_STATUS))


def test_a_stream_that_the_kubelet_drops_is_followed_by_a_new_registration(rig):
    plugin = Plugin(rig)

    async def two_names():
        names = asyncio.Queue()

        async def register(request, context):
            names.put_nowait(request.endpoint)
            return pb.Empty()

        server = await rpc.start_server(plugin.folder / "kubelet.sock", rpc.REGISTER.answered_by(register))
        async with asyncio.timeout(20):
            first = await names.get()
            async with aclosing(rpc.LIST_AND_WATCH.stream(plugin.folder / first, pb.Empty())) as stream:
                await anext(stream)
            second = await names.get()
        await server.stop(None)
        return first, second

    first, second = asyncio.run(two_names())
    assert first != second
    assert plugin_sockets(plugin.folder) == [plugin.folder / second]


def test_a_runtime_that_ignores_cdi_takes_no_pod_until_it_is_replaced(rig, space, plane, tmp_path):
    def set_runtime(version):
        status = {"nodeInfo": {"containerRuntimeVersion": version}}
        plane.client.patch(f"/api/v1/nodes/{node}/status", {"status": status})

    [node] = rig.start_nodes("")
    set_runtime("containerd://1.6.20")
    rig.start_plugin(node, "--emulate=1xT4", "--device-list-strategy=cdi-cri", f"--cdi-dir={tmp_path}")
    fault = eventually(lambda: status_of(space, node).families["NVIDIA"].fault)
    assert fault.startswith("containerd 1.6.20 ignores CDI; upgrade")
    assert eventually(lambda: space.allocatable(node)) == "0"
    rig.submit(share(1000))
    assert "ignores CDI" in space.waiting_event("p", "CardNotHealth")

    set_runtime("containerd://2.1.4")
    space.running("p")
    eventually(lambda: not status_of(space, node).families["NVIDIA"].fault)


def test_the_agent_follows_its_own_node_s_config_and_outlives_a_broken_one(rig, space, plane, tmp_path):
    node, config, [port] = rig.add_node(), tmp_path / "config.json", free_ports(1)

    def configure(own, other=2):
        entries = [{"name": node, **own}, {"name": "other", "devicesplitcount": other}]
        config.write_text(json.dumps({"nodeconfig": entries}))

    def slots():
        return [card["count"] for card in space.cards(node)]

    configure({"devicesplitcount": 3, "filterdevices": {"index": [1]}})
    flags = f"--node-config-file={config} --metrics-bind-address=127.0.0.1:{port} --emulate=2xT4"
    plugin = Plugin(rig, *flags.split(), node=node, timings={"node_config_round_s": 0.1})
    assert slots() == [3]

    configure({"devicesplitcount": "many"})
    assert "deviceSplitCount" in eventually(lambda: status_of(space, node).config_problem)
    configure({"devicesplitcount": 3, "filterdevices": {"index": [1]}}, other=5)
    eventually(lambda: not status_of(space, node).config_problem)
    assert plugin_sockets(plugin.folder) == [plugin.socket]

    configure({"devicesplitcount": 4})
    eventually(lambda: slots() == [4, 4])
    assert plane.processes.log(plugin.process).count("starting again") == 1
    assert Client(f"http://127.0.0.1:{port}").get("/healthz") == "ok"


def test_settings_that_the_hardware_does_not_allow_give_way_to_the_earlier_ones(rig, space, tmp_path):
    node, config = rig.add_node(), tmp_path / "config.json"
    config.write_text('{"nodeconfig": []}')
    flags = f"--node-config-file={config}", "--emulate=1xMLU290"
    (rig.plane.folder / node / "device-plugins").mkdir(parents=True)
    rig.start_plugin(node, *flags, timings={"node_config_round_s": 0.1})
    first = plugin_socket(folder := rig.plane.folder / node / "device-plugins", "cambricon")

    config.write_text(json.dumps({"nodeconfig": [{"name": node, "operatingmode": "sriov", "virtualizationnum": 400}]}))
    assert "keeps its earlier settings" in eventually(lambda: status_of(space, node).config_problem)
    assert plugin_socket(folder, "cambricon") != first


def test_a_driver_that_hangs_fails_the_probe(rig, nvml_machine):
    nvml_machine.install("A30")
    [port] = free_ports(1)
    flags = *nvml_machine.flags, f"--metrics-bind-address=127.0.0.1:{port}"
    Plugin(rig, *flags, env=nvml_machine.env, timings={"hung_s": 2})
    probe = Client(f"http://127.0.0.1:{port}")
    eventually(lambda: probe.get("/healthz") == "ok")
    os.mkfifo(stuck := nvml_machine.folder / "stuck")
    stuck.replace(nvml_machine.folder / "cards")  # The fake NVML now waits for a writer.

    def failure():
        try:
            return not probe.get("/healthz")
        except LabError as error:
            return str(error)

    assert "the driver of the NVIDIA devices has not answered" in eventually(failure)
