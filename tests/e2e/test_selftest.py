"""All the way to a program that uses its card: the fake driver comes by CDI, with NVIDIA's own hook."""

import json
import os
import stat
from pathlib import Path

import pytest

from tests import fake_cuda, nvidia_toolkit
from tests.cluster import eventually
from tests.driver_roots import VERSION
from tests.e2e.site import INSTALL, RealSite

pytestmark = pytest.mark.matrix


@pytest.fixture(scope="session")
def hook():
    """Of the session, so that it is built before the cluster's network cuts us off."""
    return nvidia_toolkit.toolkit() / "nvidia-cdi-hook"


@pytest.fixture(scope="module")
def on_the_driver(hook, plane):
    root = plane.folder / "cuda-driver"
    libraries = fake_cuda.build_driver(root / "usr/lib64", Path(__file__).with_name("in_a_pod.c"))
    for name in ("libcuda", "libnvidia-ml"):
        real = (libraries / f"{name}.so.1").rename(libraries / f"{name}.so.{VERSION}")
        (libraries / f"{name}.so.1").symlink_to(real.name)
    (root / "dev").mkdir()
    for name in ("nvidiactl", "nvidia-uvm", "nvidia4"):
        os.mknod(root / "dev" / name, stat.S_IFCHR, Path("/dev/null").stat().st_rdev)
        (root / "dev" / name).chmod(0o666)

    plugin = {"nvidiaDriverRoot": str(root), "nvidiaHookPath": str(hook), "extraArgs": [f"--dev-root={root}"]}
    plane.helm("upgrade", *INSTALL[:-1], "--values=-", "--wait", stdin=json.dumps({"devicePlugin": plugin}))
    site = RealSite(plane, is_well=False)
    eventually(lambda: site.space.allocatable(site.node) == "10", within_s=60)


@pytest.mark.usefixtures("on_the_driver")
def test_trying_a_node_passes_every_check_in_a_pod_of_our_image(site):
    said = site.doctor(f"--try-node={site.node}", f"--namespace={site.space.name}")
    assert (said.returncode, "17 passed" in said.stdout) == (0, True), said.stdout + said.stderr
