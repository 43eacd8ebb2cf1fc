"""Fixtures import what they need themselves, so that a machine with few packages can still run some tiers."""

import fcntl
import os
from pathlib import Path

import pytest

from tests.needs import cannot_run

# Else gRPC starts its threads again in each child that we fork, and one of them can abort it before the exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

pytest.register_assert_rewrite(
    "tests.cluster",
    "tests.dra.site",
    "tests.kubelet_contract",
    "tests.e2e.site",
    "tests.fake_cuda.boxes",
    "tests.memory_contract",
)

# In a run with several lanes, a lane that is free takes the next piece of work. The longest come first.
ORDER_OF_TIERS = ("e2e", "chaos", "limiter", "dra", "integration", "commands", "unit")
CONTROL_NODE = Path("/dev/nvidiactl")


def tier_of(path):
    return path.relative_to(Path(__file__).parent).parts[0]


def piece_of_work(item):
    """A file, except where files share what is slow to make."""
    path, tier = item.path, tier_of(item.path)
    if tier == "dra":
        return f"{tier}/{item.callspec.params['plane']}"
    if tier == "limiter":
        return tier
    if tier == "e2e":  # On one node, this tier would outlast all the others.
        return "first node" if path.stem == "test_real_kubelet" else "second node"
    return f"{tier}/{path.stem}"


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # The lanes keep every core busy. Go's programs then get by on a seventh less with one thread and more memory.
        os.environ.setdefault("GOMAXPROCS", "1")
        os.environ.setdefault("GOGC", "400")
    # Run as root, NVIDIA's own programs make this node even where there is no driver.
    if not hasattr(config, "workerinput") and not CONTROL_NODE.exists() and not Path("/proc/driver/nvidia").exists():
        config.add_cleanup(lambda: CONTROL_NODE.unlink(missing_ok=True))
    if config.pluginmanager.has_plugin("hypothesispytest"):
        from hypothesis import settings

        settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
        settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    ranks = {tier: rank for rank, tier in enumerate(ORDER_OF_TIERS)}
    items.sort(key=lambda item: ranks.get(tier_of(item.path), len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(piece_of_work(item)))


@pytest.fixture(scope="session")
def product_image(tmp_path_factory):
    """Built once for all lanes."""
    from lab import images
    from lab.realnode import why_no_real_node
    from tests.builders import ROOT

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
    from tests import fake_nvml

    return fake_nvml.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    from tests import fake_cuda

    return fake_cuda.build_driver(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def nvml_machine(tmp_path, fake_nvml_root, monkeypatch):
    from tests import fake_nvml

    monkeypatch.setenv("FAKE_NVML_DIR", str(tmp_path))
    return fake_nvml.NvmlMachine(tmp_path, fake_nvml_root)


@pytest.fixture(params=["nvml", "emulated"])
def machine(request, tmp_path):
    from tests import fake_nvml

    return request.getfixturevalue("nvml_machine") if request.param == "nvml" else fake_nvml.EmulatedMachine(tmp_path)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()
