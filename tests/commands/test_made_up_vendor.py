"""A vendor is one folder and one line: a copy of the source with just those serves it, on a real control plane."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from lab.controlplane import ControlPlane
from lab.processes import Processes, run
from lab.release import Release
from lab.tools import kubernetes_tools
from tests.builders import ROOT, container, node, pod
from tests.cluster import Space

SOURCES = ("protocol", "vendors", "placement", "kube", "webhook", "scheduler", "slicewise", "charts")

ACME = """
from vendors.common.description import Cores, Description, FromCapacity, Memory
from vendors.common.vendor import Vendor

VENDOR = Vendor(
    Description(
        word="Acme",
        count="acme.example/npu",
        memory=Memory("acme.example/npu-memory", unit_mib=1024),
        cores=Cores("acme.example/npu-cores", default=25),
        devices=FromCapacity("{node}-acme-{index}", slots=4, memory_mib=16384, cores=100),
        lock=None,
    )
)
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    """The processes that the test starts run from here, and the chart is this one."""
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "vendors/acme").mkdir()
    (tmp_path / "vendors/acme/vendor.py").write_text(ACME)
    catalog = tmp_path / "vendors/catalog.py"
    catalog.write_text(catalog.read_text().replace('    "rdma",\n', '    "rdma",\n    "acme",\n'))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr("lab.release.asset", tmp_path.joinpath)
    run([sys.executable, "-m", "charts.write_vendors"])


@pytest.fixture
def space(source):
    tools = kubernetes_tools()
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
        plane = ControlPlane(Path(folder), tools, processes)
        plane.start()
        release = Release(plane)
        release.start_scheduler()
        release.start_kube_scheduler()
        release.wait_until_ready()
        yield Space(plane, plane.client)


def acme_pod(name, memory_gib):
    return pod(container(limits={"acme.example/npu": "1", "acme.example/npu-memory": str(memory_gib)}), name=name)


def test_its_pods_are_admitted_filtered_bound_with_no_lock_and_listed(space):
    space.api.post("/api/v1/nodes", node(name="n1", allocatable={"acme.example/npu": "4"}))

    for name in ("first", "second"):  # No plugin runs, so a lock that the first took would stop the second.
        assert space.create(acme_pod(name, 6))["spec"]["schedulerName"] == "hami-scheduler"
        annotations = space.bound(name)["metadata"]["annotations"]
        assert annotations["hami.io/acme-devices-allocated"] == "n1-acme-0,Acme,6144,25:;"
    assert [key for key in space.node("n1")["metadata"].get("annotations", {}) if "lock" in key] == []

    space.create(acme_pod("third", 6))
    space.waiting_event("third", "needs 6144 MiB, the best card has 4096 MiB free")

    forged = {"metadata": {"annotations": {"hami.io/acme-devices-allocated": "n1-acme-0,Acme,1,1:;"}}}
    assert "only the GPU scheduler" in space.refusal(lambda: space.api.patch(f"{space.pods}/first", forged))

    top = run([sys.executable, "-m", "slicewise", "top", "--json", f"--kubeconfig={space.plane.kubeconfig}"])
    [device] = json.loads(top)["nodes"][0]["devices"]
    assert (device["id"], device["free_memory_mib"], device["free_cores"]) == ("n1-acme-0", 4096, 50)
    assert sorted(device["pods"]) == [f"{space.name}/first", f"{space.name}/second"]
