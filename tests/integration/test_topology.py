"""Topology, NICs and the node's own state, from the plugin through the scheduler and back."""

import asyncio
import json
import threading
from functools import partial

import pytest

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from lab.kubelet import ENV_ANNOTATION
from tests.builders import container, pod, share
from tests.cluster import eventually
from tests.kubelet_contract import plugin_socket

TREE = "slicewise.io/node-device-tree"
TWO_GROUPS = """
cards:
  - {model: A100-40GB, count: 4, link_group: 0}
  - {model: A100-40GB, count: 4, link_group: 1}
  - {model: CX6, count: 4}
"""


def env_of(space, name):
    return json.loads(space.running(name)["metadata"]["annotations"][ENV_ANNOTATION])["main"]


def consumers(space, node):
    tree = json.loads(space.node_annotation(node, TREE) or '{"sockets": []}')
    return {
        (socket["id"], numa["id"], device["id"]): device["consumers"]
        for socket in tree["sockets"]
        for numa in socket["numa_nodes"]
        for device in numa["devices"]
        if device["consumers"]
    }


def test_four_cards_go_where_a_whole_group_is_free_and_get_its_nics(rig, space, tmp_path):
    (tmp_path / "layout.yaml").write_text(TWO_GROUPS)
    broken, whole = rig.start_nodes(*[str(tmp_path / "layout.yaml")] * 2)
    ids = {name: [card["id"] for card in space.cards(name)] for name in (broken, whole)}
    for name, index in ((broken, 0), (broken, 4), (whole, 4)):
        space.bind_by_hand(share(40960, name=f"{name}-{index}"), name, f"{ids[name][index]},NVIDIA,40960,0:;")
        space.running(f"{name}-{index}")
    eventually(lambda: space.node(whole)["status"]["allocatable"]["slicewise.io/rdma-proportional"] == "4")

    rig.submit(pod(container(gpu=4, limits={"slicewise.io/rdma-proportional": "1"})))
    env = env_of(space, "p")
    assert set(env["NVIDIA_VISIBLE_DEVICES"].split(",")) == set(ids[whole][:4])
    assert sorted(env["SLICEWISE_RDMA_DEVICES"].split(",")) == ["mlx5_0", "mlx5_1"]
    scores = json.loads(space.node_annotation(whole, "hami.io/node-nvidia-score"))
    assert [scores[0]["score"][ids[whole][other]] for other in (1, 2, 4)] == [1250, 1220, 10]

    rig.submit(pod(container(gpu=4), name="strict", annotations={"slicewise.io/device-affinity": "required"}))
    space.waiting_event("strict", "AffinityNotMet: needs 4 close cards, the largest free group has 3")


@pytest.fixture
def other_plugin():
    """Starts a plugin that has one NIC, on NUMA node 0."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    servers = []

    async def options(request, context):
        return pb.DevicePluginOptions()

    async def devices(request, context):
        nic = pb.Device(id="nic", health=rpc.HEALTHY, topology=pb.TopologyInfo(nodes=[pb.NumaNode(id=0)]))
        yield pb.ListAndWatchResponse(devices=[nic])
        await asyncio.Future()

    async def allocate(request, context):
        return pb.AllocateResponse(container_responses=[pb.ContainerAllocateResponse()])

    async def start(kubelet):
        handlers = rpc.GET_OPTIONS.answered_by(options), rpc.LIST_AND_WATCH.streamed_by(devices)
        servers.append(
            await rpc.start_server(kubelet.plugins / "nic.sock", *handlers, rpc.ALLOCATE.answered_by(allocate))
        )
        request = pb.RegisterRequest(version=rpc.API_VERSION, endpoint="nic.sock", resource_name="rdma/hca")
        await rpc.REGISTER.call(kubelet.registration_socket, request, timeout_s=10)

    yield lambda folder: asyncio.run_coroutine_threadsafe(start(rpc.KubeletDir(folder)), loop).result()
    for server in servers:
        asyncio.run_coroutine_threadsafe(server.stop(None), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_the_node_reports_its_state_and_keeps_it_through_a_corrupt_checkpoint(rig, space, plane, other_plugin):
    [node] = rig.start_nodes("")
    flags, folder = ["--emulate=4xT4", "--checkpoint-labels=team", "--enable-numa-topology"], plane.folder / node
    start = partial(rig.start_plugin, node, *flags, timings={"device_report_round_s": 0.3})
    plugin = start()
    rig.wait_for_cards(node)
    other_plugin(folder)

    def free_nics():
        return json.loads(space.node_annotation(node, "slicewise.io/node-associated-devices") or "{}").get("free")

    eventually(lambda: free_nics() == {"rdma/hca": {"0": 1}})
    created = rig.submit(pod(container(mem=3000, limits={"rdma/hca": "1"}), labels={"team": "a", "app": "b"}))
    env = env_of(space, "p")
    holder = {"pod": f"{space.name}/p/{created['metadata']['uid']}", "slots": 1, "memory_mib": 3000, "cores": 0}
    expected = {("0", "0", env["NVIDIA_VISIBLE_DEVICES"]): [{**holder, "labels": {"team": "a"}}]}
    eventually(lambda: consumers(space, node) == expected and free_nics() == {"rdma/hca": {"0": 0}})

    request = pb.AllocateRequest(container_requests=[pb.DeviceIds(ids=[f"{env['NVIDIA_VISIBLE_DEVICES']}-0"])])
    again = asyncio.run(rpc.ALLOCATE.call(plugin_socket(folder / "device-plugins"), request, timeout_s=30))
    assert again.container_responses[0].envs == env

    checkpoint = folder / "slicewise/checkpoint.json"
    [before] = json.loads(checkpoint.read_text())["pods"].values()
    plane.processes.stop(plugin)
    checkpoint.write_text(checkpoint.read_text()[:-9])
    plugin = start()
    eventually(lambda: list(checkpoint.parent.glob("*.unreadable-*")) and checkpoint.exists())
    del before["containers"][0]["reply"]
    assert list(json.loads(checkpoint.read_text())["pods"].values()) == [before]
    assert "rebuilding it" in plane.processes.log(plugin)

    space.delete("p")
    eventually(lambda: consumers(space, node) == {} and json.loads(checkpoint.read_text())["pods"] == {})
