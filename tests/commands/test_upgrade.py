"""From the chart and the image of the first release, installed with Helm 3, to today's with Helm 4."""

import os
import signal
import subprocess

import pytest

from lab import images
from lab.processes import run
from lab.release import NAME
from lab.tools import helm_program
from tests.builders import ROOT, container, pod, share
from tests.cluster import booked_mib, eventually
from tests.e2e.site import CARD_NODES, CUDA_IMAGE, INSTALL, RealSite, cluster_with
from tests.kubelet_contract import runs_as_assigned, start
from tests.needs import cannot_run

RELEASED = "ac50d1b"


@pytest.fixture
def released(tmp_path):
    archive = tmp_path / "source.tar"
    if subprocess.run(["git", "-C", ROOT, "archive", f"--output={archive}", RELEASED]).returncode:
        cannot_run(f"this test needs a clone that has commit {RELEASED}")
    (source := tmp_path / "source").mkdir()
    run(["tar", "--extract", f"--file={archive}", f"--directory={source}"])
    return source


@pytest.fixture
def site(product_image, fake_driver, released, tmp_path):
    image = images.product_image(released, tmp_path / "released.tar", "docker.io/library/slicewise:released")
    install = [helm_program("3"), "install", NAME, released / "charts/slicewise", *INSTALL[2:]]
    with cluster_with(product_image, image, fake_driver=fake_driver) as plane:
        run([*install, "--set=image.tag=released", "--wait", "--timeout=120s"], env=plane.tool_env)
        yield RealSite(plane)


@pytest.mark.matrix
def test_a_pod_of_the_first_release_runs_on_and_keeps_its_booking(site):
    # That release's limiter needs libdl, which this image has.
    start(site, pod(container(gpu=2, mem=30000, image=CUDA_IMAGE), name="old"))
    promised = runs_as_assigned(site, "old")

    def old_container():
        return site.space.get("old")["status"]["containerStatuses"][0]

    def our_images():
        pods = [*site.our_pods("scheduler"), *site.our_pods("device-plugin")]
        return {ours["spec"]["containers"][0]["image"].rpartition(":")[2] for ours in pods}

    assert our_images() == {"released"}
    site.plane.helm("upgrade", *INSTALL, "--wait", "--timeout=180s")
    eventually(lambda: our_images() == {"0.1.0"}, within_s=120)
    site.wait_until_well()
    assert (old_container()["ready"], old_container()["restartCount"]) == (True, 0)
    eventually(lambda: list(booked_mib(site.metrics(), site.node).values()) == [30000, 30000])

    start(site, share(11000, name="too-big"))
    site.space.waiting_event("too-big", "10960 MiB free")
    start(site, share(10000, name="new"))
    card = runs_as_assigned(site, "new")["main"]["NVIDIA_VISIBLE_DEVICES"]
    assert site.run_inside("new", "main", f"ls {CARD_NODES}").split() == [card]

    for pid in site.pids_of(site.space.get("old")):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: old_container()["restartCount"] and old_container()["ready"])
    assert runs_as_assigned(site, "old") == promised
    assert "libvgpu.so" in site.run_inside("old", "main", "cat /proc/1/maps")
