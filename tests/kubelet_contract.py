"""What must hold on a node with 2xA100-40GB, whether its kubelet is the real one or the lab's stand-in.

A `site` has `space`, `node`, `kubelet_dir` and `metrics()`, and can `read_env`, `kill_scheduler` and `restart_kubelet`.
"""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import yaml

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from tests.builders import BIND_PHASE, LOCK, ROOT, TO_ALLOCATE, container, init, pod, share, sidecar
from tests.cluster import assigned, booked_mib, device_variables, eventually

WAITING_EXAMPLES = {
    "slice": "slices need a card in MIG mode",
    "mlu-ring": "it asks for MLUs",
    "ascend": "Insufficient huawei.com/Ascend910B3",
    "whole-t4": "CardTypeMismatch",
    "whole-h100": "it asks for the model H100, and the cluster has NVIDIA A100",
    "too-big": "CardInsufficientMemory: needs 50000 MiB, the best card has",
}


def plugin_sockets(folder, stem="nvidia-gpu"):
    """Each registration has a name of its own."""
    return list(folder.glob(f"{stem}-?????.sock"))


def plugin_socket(folder, stem="nvidia-gpu"):
    return eventually(lambda: plugin_sockets(folder, stem))[0]


def start(site, raw):
    site.space.create({**raw, "spec": {**raw["spec"], "nodeSelector": {"kubernetes.io/hostname": site.node}}})


def runs_as_assigned(site, name):
    """Return each container's variables, having checked that they are what the pod's annotation holds."""
    running = site.space.running(name, within_s=120)
    promised = assigned(running)
    for each in (*running["spec"].get("initContainers", []), *running["spec"]["containers"]):
        assert device_variables(site.read_env(running, each["name"])) == promised.get(each["name"], {})
    return promised


class KubeletContract:
    def test_each_card_is_advertised_once_per_slot(self, site):
        assert [(card["devmem"], card["count"]) for card in site.space.cards(site.node)] == [(40960, 10)] * 2
        assert site.space.allocatable(site.node) == "20"

    def test_a_pod_starts_with_the_card_that_the_scheduler_chose(self, site):
        start(site, share(3000, cores=30))
        variables = runs_as_assigned(site, "p")["main"]
        assert variables.pop("NVIDIA_VISIBLE_DEVICES") in [card["id"] for card in site.space.cards(site.node)]
        assert variables == {"CUDA_DEVICE_MEMORY_LIMIT_0": "3000m", "CUDA_DEVICE_SM_LIMIT": "30"}
        metadata = site.space.get("p")["metadata"]
        assert (metadata["annotations"][BIND_PHASE], metadata["annotations"][TO_ALLOCATE]) == ("success", ";")
        assert metadata["labels"]["hami.io/vgpu-node"] == site.node
        assert site.space.node_annotation(site.node, LOCK) is None

    def test_the_examples_run_or_say_why_not(self, site):
        examples = [yaml.safe_load(path.read_text()) for path in sorted((ROOT / "examples").glob("*.yaml"))]
        for example in examples:
            start(site, example)
        names = [example["metadata"]["name"] for example in examples]
        assert [name for name in names if name not in WAITING_EXAMPLES and runs_as_assigned(site, name)] == [
            *("share", "quarter", "two-cards", "pipeline")
        ]
        for name, cause in WAITING_EXAMPLES.items():
            site.space.waiting_event(name, cause)

    def test_each_pod_of_a_burst_gets_its_own_size(self, site):
        sizes = {f"p{number}": 1000 + 100 * number for number in range(20)}
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(lambda name: start(site, share(sizes[name], name=name)), sizes))
        limits = {name: runs_as_assigned(site, name)["main"]["CUDA_DEVICE_MEMORY_LIMIT_0"] for name in sizes}
        assert limits == {name: f"{mib}m" for name, mib in sizes.items()}
        assert sum(booked_mib(site.metrics(), site.node).values()) == sum(sizes.values())
        assert site.space.events("reason=FailedScheduling") == []

    def test_each_container_gets_its_own_share_and_others_get_none(self, site):
        inits = [init("plain"), sidecar(mem=4000), init(mem=10000)]
        apps = container("a"), container("b", gpu=2, mem=3000), container("c"), container("d", mem=5000)
        start(site, pod(*apps, inits=inits))
        limits = {name: each["CUDA_DEVICE_MEMORY_LIMIT_0"] for name, each in runs_as_assigned(site, "p").items()}
        assert limits == {"sidecar": "4000m", "init": "10000m", "b": "3000m", "d": "5000m"}

        socket = rpc.KubeletDir(site.kubelet_dir).pod_resources_socket
        listing = asyncio.run(rpc.LIST_POD_RESOURCES.call(socket, pb.Empty(), timeout_s=5))
        [listed] = [each for each in listing.pod_resources if each.namespace == site.space.name]
        assert [each.name for each in listed.containers] == ["sidecar", "a", "b", "c", "d"]

    def test_a_pod_waits_with_a_reason_and_starts_once_room_is_freed(self, site):
        start(site, pod(container(gpu=1), name="whole"))
        start(site, share(34960, name="large"))
        assert runs_as_assigned(site, "whole")["main"]["CUDA_DEVICE_MEMORY_LIMIT_0"] == "40960m"
        runs_as_assigned(site, "large")
        start(site, share(8000))
        site.space.waiting_event("p", f"needs 8000 MiB, the best card has 6000 MiB free ({site.node})")
        site.space.delete("whole", grace_s=1)
        runs_as_assigned(site, "p")

    def test_usage_is_the_same_after_the_scheduler_is_killed(self, site):
        start(site, pod(container(gpu=2, mem=6000), inits=[init(gpu=2, mem=30000)], name="before"))
        runs_as_assigned(site, "before")
        start(site, share(11000))
        site.space.waiting_event("p", "10960 MiB free")
        usage = booked_mib(site.metrics(), site.node)
        assert list(usage.values()) == [30000, 30000]

        site.kill_scheduler()
        assert eventually(lambda: booked_mib(site.metrics(), site.node), within_s=90) == usage
        assert "nodeName" not in site.space.get("p")["spec"]
        site.space.delete("before", grace_s=1)
        runs_as_assigned(site, "p")

    def test_pods_bound_at_once_without_the_lock_are_not_confused(self, site):
        ids = [card["id"] for card in site.space.cards(site.node)]
        sizes = {f"p{number}": 600 + number for number in range(6)}

        def bind(name):
            site.space.bind_by_hand(
                share(sizes[name], name=name), site.node, f"{ids[sizes[name] % 2]},NVIDIA,{sizes[name]},0:;"
            )

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(bind, sizes))
        for name, mib in sizes.items():
            assert runs_as_assigned(site, name)["main"]["CUDA_DEVICE_MEMORY_LIMIT_0"] == f"{mib}m"

    @pytest.mark.parametrize(
        ("assignment", "cause"),
        [
            (None, "no card of this node was assigned to it"),
            ("GPU-elsewhere,NVIDIA,100,0:;", "which this node does not have"),
            ("{0},NVIDIA,100,0:{1},NVIDIA,100,0:;", "device number not matched"),
            ("{0},NVIDIA,lots,0:;", "its assignment is corrupt"),
            ("{0},NVIDIA,11000,0:;", "it would over-commit"),
        ],
        ids=["none", "unknown card", "wrong count", "corrupt", "over-commit"],
    )
    def test_a_bad_assignment_fails_that_pod_only(self, site, assignment, cause):
        ids = [card["id"] for card in site.space.cards(site.node)]
        start(site, share(30000, gpu=2, name="before"))
        site.space.running("before")
        site.space.bind_by_hand(share(11000), site.node, assignment and assignment.format(*ids))
        failed = site.space.in_phase("p", "Failed")
        assert (failed["status"]["reason"], cause in failed["status"]["message"]) == ("UnexpectedAdmissionError", True)
        start(site, share(10000, name="after"))
        runs_as_assigned(site, "after")

    def test_from_1_37_on_a_socket_that_is_connected_is_refused(self, site):
        kubelet = rpc.KubeletDir(site.kubelet_dir)
        version = site.space.node(site.node)["status"]["nodeInfo"]["kubeletVersion"] or "v1.37"  # The stand-in's.
        request = pb.RegisterRequest(version=rpc.API_VERSION, endpoint="twice.sock", resource_name="example.com/twice")

        async def options(request, context):
            return pb.DevicePluginOptions()

        async def list_nothing(request, context):
            yield pb.ListAndWatchResponse()
            await asyncio.Event().wait()

        async def second_answer():
            handlers = rpc.GET_OPTIONS.answered_by(options), rpc.LIST_AND_WATCH.streamed_by(list_nothing)
            server = await rpc.start_server(kubelet.plugins / request.endpoint, *handlers)
            try:
                for _ in range(2):
                    await rpc.REGISTER.call(kubelet.registration_socket, request, timeout_s=15)
            except grpc.aio.AioRpcError as error:
                return error.details().partition(":")[0]
            finally:
                await server.stop(None)
            return "accepted"

        is_strict = int(re.findall("[0-9]+", version)[1]) >= 37
        assert asyncio.run(second_answer()) == ("device plugin already connected" if is_strict else "accepted")

    def test_the_plugin_registers_no_socket_twice_and_leaves_none_behind(self, site):
        kubelet = rpc.KubeletDir(site.kubelet_dir)
        first, times = plugin_socket(kubelet.plugins), site.times_registered()
        kubelet.registration_socket.chmod(kubelet.registration_socket.stat().st_mode)  # As a relabelling would.
        start(site, share(3000, name="before"))
        runs_as_assigned(site, "before")
        assert (plugin_sockets(kubelet.plugins), site.times_registered()) == ([first], times)

        first.unlink()
        eventually(lambda: site.times_registered() > times and site.space.allocatable(site.node) == "20")
        [second] = plugin_sockets(kubelet.plugins)
        assert second != first
        start(site, share(5000))
        runs_as_assigned(site, "p")

    def test_the_plugin_registers_again_when_the_kubelet_restarts(self, site):
        # A real kubelet fails a pod whose init container had a card, unless the plugin wins a race with its admission.
        is_real = bool(site.space.node(site.node)["status"]["nodeInfo"]["kubeletVersion"])
        start(site, pod(container(mem=3000), inits=[] if is_real else [init(mem=8000)], name="before"))
        before = runs_as_assigned(site, "before")
        times = site.times_registered()

        site.restart_kubelet()
        eventually(lambda: site.times_registered() > times and site.space.allocatable(site.node) == "20")
        start(site, share(5000))
        runs_as_assigned(site, "p")
        assert eventually(lambda: runs_as_assigned(site, "before")) == before
