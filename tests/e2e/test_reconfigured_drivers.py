"""The real node, after `helm upgrade` has given it other drivers."""

import asyncio
import json
import shutil
import time
from pathlib import Path

import pytest

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from lab.realnode import find_in_node
from lab.release import NAMESPACE
from tests.builders import BIND_PHASE, ROOT, aws_pod, container, pod, share
from tests.cluster import eventually
from tests.e2e.site import INSTALL, RealSite
from tests.fake_nvml import NvmlMachine
from tests.kubelet_contract import runs_as_assigned, start


def test_a_pod_runs_on_two_emulated_mlus_with_their_device_nodes(site):
    flags = ["--set=devicePlugin.enabled=false", "--set=cambricon.enabled=true,cambricon.emulate=8xMLU290"]
    site.plane.kubectl("label", "node", site.node, "mlu=on")
    site.plane.helm("upgrade", *INSTALL, *flags)
    start(site, pod(container(limits={"cambricon.com/mlu": "2"}, then="find /dev -type c -name 'c*'; sleep 3600")))
    running = site.space.running("p")
    own = {
        f"/dev/{name}{i}"
        for name in ("cambricon_dev", "cambr-msgq:", "cambr-rpc:", "cmsg_ctrl", "commu")
        for i in (0, 1)
    }
    eventually(
        lambda: (
            {line for line in site.log(running, "main").split() if line.startswith("/dev/c")}
            == {*own, "/dev/cambricon_ctl"}
        )
    )
    assert running["metadata"]["annotations"]["hami.io/cambricon-mlu-devices-allocated"].count(",MLU,32768,100:") == 2


class TestOnNvml:
    """The chart's plugin is switched to the real driver code, with the fake library under a driver root.

    Its last card is in MPS mode, and it serves AWS's shares too. It tells the kubelet of its two NUMA nodes.
    Cards are named in the variable here, and come by CDI in the other tests.
    """

    @pytest.fixture(scope="class")
    @staticmethod
    def eight_cards(plane, fake_nvml_root):
        site, root = RealSite(plane, is_well=False), shutil.copytree(fake_nvml_root, plane.folder / "driver")
        fake = {"name": "FAKE_NVML_DIR", "value": "/driver-root"}
        (root / "usr/bin").mkdir()
        control = Path(shutil.copy(ROOT / "tests/fake_mps/nvidia-cuda-mps-control", root / "usr/bin"))
        control.write_text(control.read_text().replace("/usr/bin/env", "/bin/env"))
        (root / "compute-mode-7").symlink_to("/dev/shm/compute-mode")  # Pods cannot write to the driver's root.
        config = json.dumps({"nodeconfig": [{"name": site.node, "cardModes": {"7": "mps"}}]})
        modes = {"vgpu": 4, "mps": {"enabled": True}, "nodeConfiguration": {"config": config}}
        modes |= {
            "deviceListStrategy": "envvar",
            "enableNumaTopology": True,
            "extraArgs": ["--sysfs-root=/driver-root/sys"],
        }
        values = {"devicePlugin": {"emulate": "", "nvidiaDriverRoot": str(root), "extraEnvs": [fake], **modes}}
        plane.helm("upgrade", *INSTALL[:-1], "--values=-", "--wait", stdin=json.dumps(values))
        eventually(lambda: "Driver Not Loaded" in site.log(site.our_pod("device-plugin"), "device-plugin"), within_s=60)
        machine = NvmlMachine(root, root)
        machine.install(*["H100-80GB"] * 8)
        eventually(lambda: site.space.allocatable(site.node) == "80")
        return machine

    def test_a_job_of_fifty_pods_is_served_with_no_failed_bind(self, eight_cards, site):
        template = share(1000, restartPolicy="Never")
        job = {"metadata": {"name": "j"}, "spec": {"parallelism": 50, "template": {"spec": template["spec"]}}}
        jobs = f"/apis/batch/v1/namespaces/{site.space.name}/jobs"
        began = time.monotonic()
        site.space.api.post(jobs, job)

        def served():
            pods = site.space.api.get(site.space.pods)["items"]
            return [
                each["metadata"]["name"]
                for each in pods
                if each["metadata"].get("annotations", {}).get(BIND_PHASE) == "success"
            ]

        eventually(lambda: len(served()) == 50, within_s=120)
        print(f"50 pods were bound and served in {time.monotonic() - began:.1f} s")
        cards = {runs_as_assigned(site, name)["main"]["NVIDIA_VISIBLE_DEVICES"] for name in served()}
        assert cards == {card["id"] for card in site.space.cards(site.node)}
        assert site.space.events("reason=FailedScheduling") == []
        site.space.api.delete(f"{jobs}/j?propagationPolicy=Background")

    def test_the_scheduler_s_card_wins_over_the_kubelet_s_numa_node_unless_alignment_is_required(
        self, eight_cards, site
    ):
        ids = [card["id"] for card in site.space.cards(site.node)]
        on_second = {"nvidia.com/use-gpuuuid": ids[5]}
        required = {"slicewise.io/numa-alignment": "required"}
        for name, annotations in (("agrees", required), ("warned", on_second), ("fails", on_second | required)):
            start(site, share(1000, name=name, annotations=annotations))
        agreed = runs_as_assigned(site, "agrees")["main"]["NVIDIA_VISIBLE_DEVICES"]
        assert runs_as_assigned(site, "warned")["main"]["NVIDIA_VISIBLE_DEVICES"] == ids[5]
        difference = "its devices are on NUMA node 1, and the kubelet has aligned it to 0"
        assert difference in site.space.in_phase("fails", "Failed")["status"]["message"]
        [event] = eventually(lambda: site.space.events("reason=NumaMisaligned"))
        assert (event["involvedObject"]["name"], event["type"], difference in event["message"]) == (
            "warned",
            "Warning",
            True,
        )

        kubelet = rpc.KubeletDir(site.kubelet_dir).pod_resources_socket
        listing = asyncio.run(rpc.LIST_POD_RESOURCES.call(kubelet, pb.Empty(), timeout_s=5))
        [[given]] = [each.containers[0].devices for each in listing.pod_resources if each.name == "agrees"]
        assert (given.device_ids[0].rpartition("-")[0], [numa.id for numa in given.topology.nodes]) == (agreed, [0])
        listing = asyncio.run(rpc.GET_ALLOCATABLE.call(kubelet, pb.Empty(), timeout_s=5))
        numa_nodes = [each.topology.nodes[0].id for each in listing.devices if each.resource_name == "nvidia.com/gpu"]
        assert sorted(numa_nodes) == [0] * 40 + [1] * 40

    def test_an_mps_client_reaches_a_daemon_that_outlives_the_agent(self, eight_cards, site):
        probe = "ls $CUDA_MPS_PIPE_DIRECTORY/control /dev/shm/compute-mode | sed 's/$/=found/'; sleep 3600"
        start(site, pod(container(mem=3000, cores=25, then=probe), annotations={"nvidia.com/vgpu-mode": "mps"}))
        card = runs_as_assigned(site, "p")["main"]["NVIDIA_VISIBLE_DEVICES"]
        expected = {
            "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "25",
            "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"{card}=3000M",
            "/run/slicewise-mps/control": "found",
            "/dev/shm/compute-mode": "found",
        }
        eventually(lambda: expected.items() <= site.read_env(site.space.get("p"), "main").items())

        [daemon] = find_in_node(site.plane, "/driver-root/usr/bin/nvidia-cuda-mps-control", "-f")
        old = site.our_pod("device-plugin")["metadata"]["name"]
        site.plane.client.delete(f"/api/v1/namespaces/{NAMESPACE}/pods/{old}")
        eventually(lambda: site.times_registered() == 2, within_s=60)
        start(site, aws_pod(1, name="aws"))
        assert runs_as_assigned(site, "aws")["main"]["CUDA_DEVICE_MEMORY_LIMIT_0"] == f"{81559 // 4}m"
        assert find_in_node(site.plane, "/driver-root/usr/bin/nvidia-cuda-mps-control", "-f") == [daemon]
        eventually(lambda: site.space.allocatable(site.node) == "80")

    def test_a_lost_card_is_withdrawn_from_the_kubelet_and_returns(self, eight_cards, site):
        plugin = site.our_pod("device-plugin")["status"]["containerStatuses"]
        eight_cards.install(*["H100-80GB"] * 8, failed=[3])
        eventually(lambda: site.space.allocatable(site.node) == "70")
        start(site, share(70000, annotations={"nvidia.com/use-gpuuuid": site.space.cards(site.node)[3]["id"]}))
        site.space.waiting_event("p", "GPU is lost")
        eight_cards.install(*["H100-80GB"] * 8)
        runs_as_assigned(site, "p")
        assert site.our_pod("device-plugin")["status"]["containerStatuses"] == plugin
