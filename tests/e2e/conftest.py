"""The real kubelet and containerd, the image that the Dockerfile builds, and a real `helm install`."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from lab import images
from lab.client import Client
from lab.nodeinit import NODE_NAME
from lab.processes import run
from lab.realnode import find_in_node, real_cluster, why_no_real_node
from lab.release import NAME, NAMESPACE, wait_for_webhook
from lab.tools import kubernetes_tools
from tests.builders import ROOT
from tests.cluster import Space, eventually

INSTALL = [NAME, ROOT / "charts/slicewise", f"--namespace={NAMESPACE}", "--set=devicePlugin.emulate=2xA100-40GB"]


@pytest.fixture(scope="package")
def plane(fake_nvml_root):
    if reason := why_no_real_node():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    tools = kubernetes_tools()
    version = run([tools / "kube-scheduler", "--version"]).split()[1].partition("-")[0]
    with tempfile.TemporaryDirectory(prefix="slicewise-") as name:
        folder = Path(name)
        shutil.copytree(fake_nvml_root, folder / "driver")
        archives = [
            images.busybox_image(folder / "busybox.tar"),
            images.program_image(
                tools / "kube-scheduler", folder / "stock.tar", f"registry.k8s.io/kube-scheduler:{version}"
            ),
            images.product_image(ROOT, folder / "product.tar", "docker.io/library/slicewise:0.1.0"),
        ]
        with real_cluster(folder, tools, archives) as started:
            started.helm("install", *INSTALL, "--wait", "--timeout=120s")
            wait_for_webhook(started)
            yield started


class RealSite:
    node = NODE_NAME

    def __init__(self, plane):
        self.plane = plane
        self.space = Space(plane, plane.client_for(plane.token_for(NAMESPACE, f"{NAME}-scheduler")))
        self.kubelet_dir = plane.folder / NODE_NAME / "var/lib/kubelet"
        eventually(lambda: self.space.allocatable(self.node) == "20")

    def our_pod(self, component):
        path = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component={component}"
        live = [each for each in self.plane.client.get(path)["items"] if "deletionTimestamp" not in each["metadata"]]
        assert len(live) == 1
        return live[0]

    def log(self, pod, container):
        metadata = pod["metadata"]
        return self.plane.client.get(
            f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/log?container={container}"
        )

    def metrics(self):
        return Client(f"http://{self.our_pod('scheduler')['status']['podIP']}:9395")

    def read_env(self, pod, container):
        return dict(line.split("=", 1) for line in eventually(lambda: self.log(pod, container)).splitlines())

    def times_registered(self):
        lines = self.log(self.our_pod("device-plugin"), "device-plugin").splitlines()
        return sum(json.loads(line)["message"].startswith("registered") for line in lines if line.startswith("{"))

    def kill_scheduler(self):
        [pid] = find_in_node(self.plane, "scheduler", "--http_bind=127.0.0.1:8080")
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.our_pod("scheduler")["status"]["containerStatuses"][0]["restartCount"] > 0)
        wait_for_webhook(self.plane)

    def restart_kubelet(self):
        [pid] = find_in_node(self.plane, "--node-labels=gpu=on")
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
def site(plane):
    made = RealSite(plane)
    wait_for_webhook(plane)
    yield made
    made.space.clear(grace_s=1)
