import json

import pytest

from lab.kubelet import ENV_ANNOTATION
from tests.kubelet_contract import KubeletContract


class StandInSite:
    def __init__(self, rig):
        self.rig, self.space = rig, rig.space
        self.processes = rig.plane.processes
        [self.node] = rig.start_nodes("")
        self.kubelet_dir = rig.plane.folder / self.node
        self.plugin = rig.start_plugin(self.node, "--emulate=2xA100-40GB")
        rig.wait_for_cards(self.node)

    def metrics(self):
        return self.rig.metrics

    def read_env(self, pod, container):
        return json.loads(pod["metadata"]["annotations"][ENV_ANNOTATION]).get(container, {})

    def times_registered(self):
        return self.processes.log(self.plugin).count("registered nvidia.com/gpu")

    def kill_scheduler(self):
        self.processes.stop("scheduler")
        self.rig.release.start_scheduler()
        self.rig.release.wait_until_ready()

    def restart_kubelet(self):
        self.processes.stop(self.node)
        self.rig.release.start_nodes({self.node: ""}, name=self.node)


@pytest.fixture
def site(rig):
    return StandInSite(rig)


class TestStandInKubelet(KubeletContract):
    pass
