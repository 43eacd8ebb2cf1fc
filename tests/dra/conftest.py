"""A control plane with DRA on, once with its feature gates and once without. Three nodes serve all of its tests."""

import json
import tempfile
from pathlib import Path

import pytest

from lab.controlplane import ControlPlane
from lab.processes import run
from lab.release import Release
from lab.tools import kubernetes_tools
from tests.cluster import Space, eventually
from tests.dra.site import Site
from tests.forks import ForkingProcesses
from tests.integration.rig import Rig

SHORT_WAITS = {"stranded_s": 3, "admitted_s": 2, "shunned_s": 3, "retry_s": 0.25}


def gates_for(minor, *, are_on):
    """From 1.37 on, extended resources cannot be turned off. Before, taints need an API that is off."""
    names = ["DRAConsumableCapacity", "DRADeviceBindingConditions"]
    names += ["DRAExtendedResource"] if minor < 37 else ["DRADeviceTaints", "DRADeviceTaintRules"]
    if not are_on and minor >= 37:
        names.append("DRAFractionalCapacityRange")
    return ",".join(f"{name}={json.dumps(are_on)}" for name in names)


class QuickRelease(Release):
    def _start_module(self, name, module, *args):
        if module == "slicewise":
            module, args = "tests.integration.timed", (json.dumps(SHORT_WAITS), *args)
        super()._start_module(name, module, *args)


@pytest.fixture(scope="package", params=["plain", "gated"])
def plane(request):
    tools = kubernetes_tools()
    minor = int(run([tools / "kube-apiserver", "--version"]).split(".")[1])
    if minor < 34:
        pytest.skip("DRA needs Kubernetes 1.34")
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, ForkingProcesses(Path(folder)) as processes:
        started = ControlPlane(Path(folder), tools, processes)
        started.minor, started.has_gates = minor, request.param == "gated"
        started.feature_gates = gates_for(minor, are_on=started.has_gates)
        started.start()
        yield started


@pytest.fixture(scope="package")
def release(plane):
    scheduler = {"preemption": True, "queues": {"existingConfigMap": "queues"}, "resizeNamespaces": ["*"]}
    installed = QuickRelease(plane, {"dra": {"enabled": True}, "scheduler": {**scheduler, "usage": {"interval": "1s"}}})
    installed.start_scheduler()
    installed.start_kube_scheduler()
    installed.wait_until_ready()
    return installed


@pytest.fixture(scope="package")
def nodes(plane, release):
    layouts = {"a100": "2xA100-40GB", "t4": "4xT4", "mig": "2xA100-40GB@mig"}
    rig = Rig(plane, release, Space(plane, plane.client))
    site = Site(rig, zip(layouts, rig.start_nodes(*layouts.values(), dra=True), strict=True))
    eventually(lambda: all(map(site.published, layouts)))
    return site.nodes


@pytest.fixture
def rig(plane, release):
    made = Rig(plane, release, Space(plane, plane.client_for(release.scheduler_token)))
    yield made
    made.close()


@pytest.fixture
def site(rig, nodes):
    made = Site(rig, nodes)
    yield made
    made.clear()
