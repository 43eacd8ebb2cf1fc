import fcntl
import os

import pytest
from hypothesis import settings

from lab import images
from lab.realnode import why_no_real_node
from tests import fake_cuda, fake_nvml
from tests.builders import ROOT
from tests.needs import cannot_run

# Else gRPC starts its threads again in each child that we fork, and one of them can abort it before the exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

pytest.register_assert_rewrite(
    "tests.cluster", "tests.kubelet_contract", "tests.fake_cuda.boxes", "tests.memory_contract"
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs_cluster = item.path.parent.name in ("integration", "chaos", "e2e") or item.path.name == "test_demo.py"
        item.add_marker(pytest.mark.xdist_group("clusters" if needs_cluster else "others"))


@pytest.fixture(scope="session")
def product_image(tmp_path_factory):
    """Built once for both workers. The one without clusters gets here first, which saves the other two minutes."""
    if reason := why_no_real_node():
        cannot_run(reason)
    folder = tmp_path_factory.getbasetemp()
    archive = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "product.tar"
    with archive.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            images.product_image(ROOT, archive.with_suffix(".new"), "docker.io/library/slicewise:0.1.0").rename(archive)
    return archive


@pytest.fixture(scope="session")
def fake_nvml_root(tmp_path_factory):
    return fake_nvml.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    return fake_cuda.build_driver(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def nvml_machine(tmp_path, fake_nvml_root, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_DIR", str(tmp_path))
    return fake_nvml.NvmlMachine(tmp_path, fake_nvml_root)


@pytest.fixture(params=["nvml", "emulated"])
def machine(request, tmp_path):
    return request.getfixturevalue("nvml_machine") if request.param == "nvml" else fake_nvml.EmulatedMachine(tmp_path)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()
