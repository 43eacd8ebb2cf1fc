"""Each mode through the plugin's real socket, on the fake libcndev. The test makes the kubelet's calls."""

import asyncio
import json

import grpc
import pytest

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from tests.builders import BIND_PHASE, LOCK, mlu_pod
from tests.cluster import booked_mib, eventually
from tests.fake_cndev import MluMachine
from tests.kubelet_contract import plugin_socket

REGISTER = "hami.io/node-mlu-register"
SMLU_LOCK = "cambricon.com/dsmlu.lock"
SHARED = pb.Mount(container_path="/dev/cambricon/", host_path="/dev/cambricon/")
PER_CARD = ("cambr-msgq:", "cambr-rpc:", "cmsg_ctrl", "commu", "cambricon_ipcm")


def nodes(*names):
    """Each is a name, or the container's and the host's."""
    pairs = ((name, name) if isinstance(name, str) else name for name in names)
    return [pb.DeviceSpec(container_path=f"/dev/{a}", host_path=f"/dev/{b}", permissions="rw") for a, b in pairs]


def cards(*slots, more=()):
    names = (*PER_CARD, *more, "cambricon_dev")
    return nodes("cambricon_ctl", *((f"{name}{i}", f"{name}{slot}") for i, slot in enumerate(slots) for name in names))


def program(path):
    return pb.Mount(container_path=path, host_path=path, read_only=True)


def split(slot, gib):
    envs = {"CAMBRICON_SPLIT_ENABLE": "1", "CAMBRICON_SPLIT_VISIBLE_DEVICES": slot, "CAMBRICON_SPLIT_MEMS": gib}
    mounts = [SHARED, program("/usr/bin/smlu-containerd")]
    return pb.ContainerAllocateResponse(envs=envs, mounts=mounts, devices=cards(int(slot)) + nodes("cambricon-split"))


def on(*ids):
    return {"cambricon.com/use-gpuuuid": ",".join(f"MLU-{each}" for each in ids)}


class Plugin:
    def __init__(self, rig, folder, *flags, resources=("mlu",)):
        self.rig, self.machine = rig, MluMachine(folder)
        self.node = rig.add_node(allocatable={f"cambricon.com/{name}": "400" for name in resources})
        (sockets := rig.plane.folder / self.node / "device-plugins").mkdir(parents=True)
        self.sockets = sockets
        rig.start_plugin(self.node, *self.machine.flags, *flags, env=self.machine.env)
        eventually(lambda: any(name.startswith("MLU") for name in booked_mib(rig.metrics, self.node)))

    def call(self, method, request, socket="cambricon.sock"):
        path = plugin_socket(self.sockets, socket.removesuffix(".sock"))
        return asyncio.run(method.call(path, request, timeout_s=30))

    def allocate(self, *ids, **where):
        request = pb.AllocateRequest(container_requests=[pb.DeviceIds(ids=[f"MLU-{each}" for each in ids])])
        return self.call(rpc.ALLOCATE, request, **where).container_responses[0]

    def prefer(self, available, included, size):
        ids = ([f"MLU-u{slot}" for slot in each] for each in (available, included))
        asked = pb.ContainerPreferredAllocationRequest(
            available_ids=next(ids), must_include_ids=next(ids), allocation_size=size
        )
        answer = self.call(rpc.GET_PREFERRED, pb.PreferredAllocationRequest(container_requests=[asked]))
        return "".join(sorted(each[-1] for each in answer.container_responses[0].ids))

    def annotation(self, key):
        return self.rig.space.node_annotation(self.node, key)


def annotations(space, name="p"):
    return space.get(name)["metadata"]["annotations"]


def test_default(rig, space, tmp_path):
    plugin = Plugin(rig, tmp_path, "--enable-console", "--cnmon-path=/usr/bin/cnmon")
    assert not plugin.call(rpc.GET_OPTIONS, pb.Empty()).get_preferred_allocation_available

    def reply(*slots):
        return pb.ContainerAllocateResponse(
            mounts=[SHARED, program("/usr/bin/cnmon")], devices=cards(*slots, more=["ttyMS"])
        )

    rig.place(mlu_pod(mlu=2, annotations=on("u1", "u3")), plugin.node)
    with pytest.raises(grpc.aio.AioRpcError, match="unknown device id 'MLU-u9'"):
        plugin.allocate("u0", "u9")
    assert plugin.allocate("u0", "u1") == reply(3, 1)
    assert (annotations(space)[BIND_PHASE], plugin.annotation(LOCK)) == ("success", None)

    # A pod that missed our scheduler gets the kubelet's card, which is booked from then on.
    space.bind_by_hand(mlu_pod(mlu=1, name="unplaced"), plugin.node)
    assert plugin.allocate("u2") == reply(2)
    eventually(lambda: booked_mib(rig.metrics, plugin.node)["MLU-u2"] == 24576)


def test_env_share(rig, tmp_path):
    plugin = Plugin(rig, tmp_path, "--mode=env-share", "--virtualization-num=3", resources=["mlu"])
    rig.place(mlu_pod(mlu=1, annotations=on("u2")), plugin.node)
    assert plugin.allocate("u0-_-3") == pb.ContainerAllocateResponse(mounts=[SHARED], devices=cards(2))
    rig.place(mlu_pod(mlu=1, mlumem=5000, name="limited", annotations=on("u2")), plugin.node)
    assert plugin.allocate("u0-_-2") == split("2", "4")


def test_sriov(rig, tmp_path):
    plugin = Plugin(rig, tmp_path, "--mode=sriov", "--virtualization-num=2", "--filter-devices=0,1,2")
    assert [(plugin.machine.pci(slot) / "sriov_numvfs").read_text() for slot in (2, 3)] == ["0\n", "2\n"]
    rig.place(mlu_pod(mlu=1, annotations=on("u3--fake--2")), plugin.node)
    devices = nodes("cambricon_ctl", ("commu0", "commu3vf2"), ("cambricon_dev0", "cambricon_dev3vf2"))
    assert plugin.allocate("u3--fake--1") == pb.ContainerAllocateResponse(mounts=[SHARED], devices=devices)


def test_topology_aware(rig, space, tmp_path):
    plugin = Plugin(rig, tmp_path, "--mode=topology-aware", "--mlulink-policy=restricted")
    waiting = rig.unscheduled(mlu_pod(mlu=2, name="waits", annotations=on("u1", "u2")))
    assert "LinkPolicyUnsatisfied: needs 2 rings" in rig.filter(waiting, plugin.node)["FailedNodes"][plugin.node]
    rig.place(mlu_pod(mlu=2, annotations=on("u0", "u1", "u2")), plugin.node)
    assert plugin.prefer("0123", "", 2) == "01"
    assert plugin.allocate("u0", "u1") == pb.ContainerAllocateResponse(mounts=[SHARED], devices=cards(1, 0))

    space.bind_by_hand(mlu_pod(mlu=2, name="unplaced"), plugin.node)
    assert plugin.prefer("123", "3", 2) == "23"
    with pytest.raises(grpc.aio.AioRpcError, match="needs 2 rings"):
        plugin.prefer("123", "1", 2)
    assert eventually(lambda: plugin.annotation("mluLinkPolicyUnsatisfied")).startswith("2-restricted-")


def test_mlu_share(rig, space, tmp_path):
    plugin = Plugin(rig, tmp_path, "--mode=mlu-share", resources=["mlu-mem"])
    eventually(lambda: plugin.annotation("cambricon.com/mlu-count") == "4")
    rig.place(mlu_pod(mlu_mem=2, annotations=on("u1")), plugin.node)
    assert plugin.allocate("u0-_-1", "u3-_-24") == split("1", "2")

    theirs = {
        "CAMBRICON_MEM_ASSUME_TIME": "1",
        "CAMBRICON_MEM_ASSIGHED": "false",
        "CAMBRICON_SPLIT_VISIBLE_DEVICES": "2",
    }
    space.annotate_node(plugin.node, {"cambricon.com/mlu-mem.lock": "2025-03-01T10:00:00Z"})
    rig.unscheduled(mlu_pod(mlu_mem=1, name="theirs"))
    space.writer.post(
        f"{space.pods}/theirs/binding",
        {"metadata": {"name": "theirs", "annotations": theirs}, "target": {"name": plugin.node}},
    )
    assert plugin.allocate("u0-_-2") == split("2", "1")
    assert {annotations(space, name)["CAMBRICON_MEM_ASSIGHED"] for name in ("p", "theirs")} == {"true"}
    assert plugin.annotation("cambricon.com/mlu-mem.lock") is None


def test_dynamic_smlu(rig, space, tmp_path):
    plugin = Plugin(rig, tmp_path, "--mode=dynamic-smlu", resources=["mlu.smlu.vcore", "mlu.smlu.vmemory"])
    rig.place(mlu_pod(mlu=1, vcore=2, vmemory=3, annotations=on("u2")), plugin.node)
    devices = nodes("cambricon_ctl", "cambricon_dev2", "cambricon_ipcm2", "cambricon-caps/cap_dev2_mi1")
    first = plugin.allocate("u0-_-1", "u0-_-2", "u0-_-3", socket="cambricon-vmemory.sock")
    assert (annotations(space)["CAMBRICON_DSMLU_ASSIGHED"], bool(plugin.annotation(LOCK))) == ("false", True)
    assert first == plugin.allocate("u1-_-1", "u1-_-2", socket="cambricon-vcore.sock")
    assert (first, plugin.annotation(LOCK)) == (pb.ContainerAllocateResponse(devices=devices), None)
    assert {key[16:]: value for key, value in annotations(space).items() if key.startswith("CAMBRICON_DSMLU_")} == {
        "ASSIGHED": "true",
        "ASSIGNED": "true",
        "PROFILE": "2_2_3",
        "PROFILE_INSTANCE": "0_258_2_1",
    }
    [own] = json.loads(annotations(space)["slicewise.io/mlu-instances"])
    assert (own["state"], own["cores"], own["memoryMib"]) == ("inUse", 2, 768)
    eventually(lambda: plugin.annotation("slicewise.io/node-mlu-instances"))
    assert booked_mib(rig.metrics, plugin.node)["MLU-u2"] == 768
    space.delete("p")
    eventually(lambda: not plugin.annotation("slicewise.io/node-mlu-instances"))


def test_a_node_with_cambricon_s_own_plugin_gets_one_pod_at_a_time_under_either_spelling(rig, space):
    node = rig.add_node(allocatable={"cambricon.com/mlu.smlu.vcore": "200", "cambricon.com/mlu.smlu.vmemory": "192"})
    for name in ("a", "b"):
        rig.submit(mlu_pod(vmlu=1, vcore=60, vmemory=20, name=name))

    def bound():
        return [each["metadata"] for each in space.api.get(space.pods)["items"] if "nodeName" in each["spec"]]

    profiles, served = set(), []
    for flag in ("CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED"):
        [pending] = eventually(lambda: [each for each in bound() if each["name"] not in served])
        assert (pending["annotations"][flag], space.node_annotation(node, LOCK)) == ("false", None)
        assert space.node_annotation(node, SMLU_LOCK).endswith("Z")
        profiles.add(pending["annotations"]["CAMBRICON_DSMLU_PROFILE"])
        path = f"{space.pods}/{pending['name']}"
        forged = {"metadata": {"annotations": {"CAMBRICON_DSMLU_PROFILE": "0_100_96"}}}
        assert "only the GPU scheduler may write" in space.refusal(lambda: space.api.patch(path, forged))  # noqa: B023
        space.api.patch(
            path, {"metadata": {"annotations": {flag: "true", "CAMBRICON_DSMLU_PROFILE_INSTANCE": "0_256_0_1"}}}
        )
        space.annotate_node(node, {SMLU_LOCK: None})
        served.append(pending["name"])
    assert profiles == {"0_60_20", "1_60_20"}
