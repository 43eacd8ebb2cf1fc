"""A node with the real kubelet and containerd, and what tests ask of it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from lab import images
from lab.client import Client
from lab.nodeinit import NODE_NAME
from lab.processes import run
from lab.realnode import find_in_node, real_cluster
from lab.release import NAME, NAMESPACE, wait_for_webhook
from lab.tools import kubernetes_tools
from tests.builders import ROOT
from tests.cluster import Space, assigned, eventually, samples

CHART = ROOT / "charts/slicewise"
GREEDY_IMAGE = "docker.io/library/greedy:1"
CUDA_IMAGE = "docker.io/library/fake-cuda:1"
CARD_NODES = "/dev/emulated-gpus/"
# The default strategy finds that the runtime has CDI on.
INSTALL = [
    NAME,
    CHART,
    f"--namespace={NAMESPACE}",
    "--set=scheduler.overwriteEnv=true",
    "--set=scheduler.bindTimeoutSeconds=120",  # Beside the other lanes, a kubelet can take a minute over 50 pods.
    "--set=devicePlugin.emulate=2xA100-40GB",
]


@contextmanager
def cluster_with(*product_images, fake_driver):
    tools = kubernetes_tools()
    version = run([tools / "kube-scheduler", "--version"]).split()[1].partition("-")[0]
    with tempfile.TemporaryDirectory(prefix="slicewise-") as name:
        folder = Path(name)
        archives = [
            images.busybox_image(folder / "busybox.tar"),
            images.busybox_image(folder / "greedy.tar", name=GREEDY_IMAGE, env=["NVIDIA_VISIBLE_DEVICES=all"]),
            images.busybox_image(folder / "cuda.tar", name=CUDA_IMAGE, programs=fake_driver),
            images.program_image(
                tools / "kube-scheduler", folder / "stock.tar", f"registry.k8s.io/kube-scheduler:{version}"
            ),
            *product_images,
        ]
        with real_cluster(folder, tools, archives) as plane:
            yield plane


def read_log(plane, pod, container):
    metadata = pod["metadata"]
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/log?container={container}"
    return plane.client.get(path)


def read_env(plane, pod, container):
    """What the container printed. Cards that came by CDI, as device nodes, are put in their variable's place."""
    log = eventually(lambda: "=" in (text := read_log(plane, pod, container)) and text)
    env = dict(line.split("=", 1) for line in log.splitlines() if "=" in line)
    if cards := {line.removeprefix(CARD_NODES) for line in log.splitlines() if line.startswith(CARD_NODES)}:
        assert env["NVIDIA_VISIBLE_DEVICES"] == "void"
        # Device nodes have no order, so they take that of the assignment.
        order = assigned(pod)[container]["NVIDIA_VISIBLE_DEVICES"]
        env["NVIDIA_VISIBLE_DEVICES"] = ",".join(sorted(cards, key=order.find))
    return env


def environment_of(pid):
    try:
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return []


class RealSite:
    node = NODE_NAME

    def __init__(self, plane, *, is_well=True):
        self.plane = plane
        self.space = Space(plane, plane.client_for(plane.token_for(NAMESPACE, f"{NAME}-scheduler")))
        self.kubelet_dir = plane.folder / NODE_NAME / "var/lib/kubelet"
        if is_well:
            self.wait_until_well()

    def our_pods(self, component):
        path = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component={component}"
        return [each for each in self.plane.client.get(path)["items"] if "deletionTimestamp" not in each["metadata"]]

    def our_pod(self, component):
        """Of the schedulers, the one whose kube-scheduler holds the Lease."""
        pods = self.our_pods(component)
        if component == "scheduler":
            lease = self.plane.client.get(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/hami-scheduler")
            pods = [each for each in pods if lease["spec"]["holderIdentity"].startswith(each["metadata"]["name"])]
        assert len(pods) == 1
        return pods[0]

    def pids_of(self, pod, *words):
        hostname = f"HOSTNAME={pod['metadata']['name']}".encode()
        return [pid for pid in find_in_node(self.plane, *words) if hostname in environment_of(pid)]

    def wait_until_well(self):
        def is_well():
            pods = self.our_pods("scheduler")
            ready = all(each["ready"] for pod in pods for each in pod["status"]["containerStatuses"])
            return len(pods) == 2 and ready and samples(self.metrics(), "slicewise_leader") == [1]

        eventually(is_well, within_s=120)
        eventually(
            lambda: self.space.allocatable(self.node) == str(sum(c["count"] for c in self.space.cards(self.node)))
        )
        wait_for_webhook(self.plane)

    def log(self, pod, container):
        return read_log(self.plane, pod, container)

    def metrics(self):
        return Client(f"http://{self.our_pod('scheduler')['status']['podIP']}:9395")

    def node_metrics(self):
        return Client(f"http://{self.our_pod('device-plugin')['status']['podIP']}:9394")

    def read_env(self, pod, container):
        return read_env(self.plane, pod, container)

    def run_inside(self, name, container, script):
        return self.plane.kubectl(
            "exec", f"--namespace={self.space.name}", name, "-c", container, "--", "sh", "-c", script
        )

    def doctor(self, *flags):
        # Not a fork: it must start inside the cluster's private network.
        command = [sys.executable, "-m", "slicewise", "doctor", f"--kubeconfig={self.plane.kubeconfig}", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    def times_registered(self):
        lines = self.log(self.our_pod("device-plugin"), "device-plugin").splitlines()
        return sum(json.loads(line)["message"].startswith("registered") for line in lines if line.startswith("{"))

    def kill_scheduler(self):
        """Both replicas, so that no ledger survives."""

        def restarts():
            return [each["status"]["containerStatuses"][0]["restartCount"] for each in self.our_pods("scheduler")]

        before = restarts()
        for pid in find_in_node(self.plane, "scheduler", "--http_bind=127.0.0.1:8080"):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: all(map(int.__gt__, restarts(), before)), within_s=60)
        self.wait_until_well()

    def kill_containers_of(self, pod):
        for pid in self.pids_of(pod):
            with suppress(ProcessLookupError):  # A container's first process takes the others with it.
                os.kill(pid, signal.SIGKILL)

    def restart_kubelet(self):
        [pid] = find_in_node(self.plane, "--node-labels=gpu=on")
        os.kill(pid, signal.SIGKILL)
