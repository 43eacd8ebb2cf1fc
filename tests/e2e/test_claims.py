"""DRA claims on the real kubelet and containerd, beside pods that ask for gpumem."""

import json
import os
import re
import signal

import pytest

from lab._containerd import CDI_TURNED_OFF, WITH_CDI
from lab.realnode import change_runtime
from lab.release import NAME, NAMESPACE
from tests.builders import container, pod
from tests.claims import DRIVER, GROUP, NVIDIA, a_slice, asking, claim, claim_pod, devices, template, using
from tests.cluster import eventually
from tests.e2e.site import CARD_NODES, CUDA_IMAGE, INSTALL, RealSite
from tests.kubelet_contract import start

MIB = 2**20
# The last card is in MIG mode, so a share can only have the first.
NODE_CONFIG = json.dumps({"nodeconfig": [{"name": RealSite.node, "cardModes": {"1": "mig"}}]})
WITH_DRA = [
    *INSTALL,
    "--set=dra.enabled=true",
    f"--set-json=devicePlugin.nodeConfiguration.config={json.dumps(NODE_CONFIG)}",
]
SHARED = {"nvidia.com/vgpu-mode": "hami-core"}


@pytest.fixture(scope="module", autouse=True)
def with_dra(plane):
    if not plane.serves_dra():
        pytest.skip("DRA needs Kubernetes 1.34")
    plane.helm("upgrade", *WITH_DRA, "--wait")
    site = RealSite(plane, is_well=False)
    eventually(lambda: {"gpu", "mig"} == published_types(site), within_s=90)
    yield
    plane.helm("upgrade", *INSTALL, "--wait")
    (site.kubelet_dir / "slicewise/emulated-mig.json").unlink()
    eventually(lambda: site.space.allocatable(site.node) == "20", within_s=60)


def published_types(site):
    slices = site.plane.client.get(f"{GROUP}/resourceslices?fieldSelector=spec.driver={DRIVER}")["items"]
    return {device["attributes"]["type"]["string"] for each in slices for device in each["spec"]["devices"]}


def add(site, raw):
    collection = f"{GROUP}/namespaces/{site.space.name}/{raw['kind'].lower()}s"
    eventually(lambda: site.space.api.post(collection, raw))  # The webhook's replicas may be rolling.


def allocating(size_mib):
    """A container's fields. It asks the driver for its memory, and allocates all of that and then one MiB more."""
    commands = rf"open 0\ninfo\nalloc plain {size_mib * MIB}\nalloc plain {MIB}\n"
    script = f"""
        ls {CARD_NODES}; echo "$(ls {CARD_NODES}) 40960 160 ok A100" > /tmp/cards
        (printf '{commands}'; sleep 3600) | env -i FAKE_NVML_DIR=/tmp $(which client)
    """
    return {"image": CUDA_IMAGE, "command": ["sh", "-c", script]}


def card_that_held(site, name, size_mib):
    def probe():
        log = site.log(site.space.running(name), "main")
        answers = ["0", f"0 {size_mib * MIB} {size_mib * MIB}", "0 0", "2 1"]
        assert [line for line in log.splitlines() if line[0].isdigit()] == answers, log
        return log.splitlines()[0]

    return eventually(probe)


def cards_inside(site, name):
    site.space.running(name)
    return re.findall(rf"{CARD_NODES}(\S+)", site.run_inside(name, "main", "find /dev -type c"))


def test_a_claim_and_a_gpumem_pod_share_one_card_and_each_sees_its_own_limit(site):
    add(site, template("share", devices(asking(memory="4Gi", cores=30))))
    add(site, template("slice", devices(a_slice("1g.5gb"))))
    start(site, claim_pod(using("share", **allocating(4096)), name="claimer", templates=["share"]))
    start(site, pod(container(mem=3000, **allocating(3000)), name="plain", annotations=SHARED))
    start(site, claim_pod(name="slicer", templates=["slice"]))
    first_card = site.space.cards(site.node)[0]["id"]
    assert card_that_held(site, "claimer", 4096) == card_that_held(site, "plain", 3000) == first_card
    assert [uuid[:4] for uuid in cards_inside(site, "slicer")] == ["MIG-"]
    assert "PROBLEM" not in site.doctor().stdout


def test_a_new_claim_after_a_prepared_one_starts_and_both_outlast_the_kubelet(site):
    add(site, claim("shared", devices(asking(memory="2Gi", where=f"{NVIDIA}.index == 0"))))
    add(site, template("slice", devices(a_slice("1g.5gb"))))
    start(site, claim_pod(using("shared", **allocating(2048)), name="first", shared=["shared"]))
    card_id = card_that_held(site, "first", 2048)
    both = using("shared"), using("slice", name="other")
    start(site, claim_pod(*both, name="second", shared=["shared"], templates=["slice"]))
    assert cards_inside(site, "second") == [card_id]

    site.restart_kubelet()
    for pid in site.pids_of(site.space.get("second"), "sleep"):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: site.space.get("second")["status"]["containerStatuses"][0]["restartCount"], within_s=90)
    assert eventually(lambda: cards_inside(site, "second"), within_s=60) == [card_id]
    eventually(lambda: published_types(site), within_s=60)


def test_a_pod_gets_the_room_of_a_claim_that_was_deleted_by_force_while_the_agent_hung(site):
    add(site, template("most", devices(asking(memory="30Gi"))))
    start(site, claim_pod(name="old", templates=["most"]))
    site.space.running("old")
    [agent] = site.pids_of(site.our_pod("device-plugin"), "device-plugin")
    os.kill(agent, signal.SIGSTOP)
    try:
        site.space.delete("old")
        start(site, pod(container(mem=30000), name="new", annotations=SHARED))
        site.space.bound("new")
    finally:
        os.kill(agent, signal.SIGCONT)
    site.space.running("new")


@pytest.mark.matrix
def test_a_node_whose_runtime_ignores_cdi_publishes_nothing_and_says_why(site):
    change_runtime(site.plane, CDI_TURNED_OFF)
    try:
        eventually(lambda: not published_types(site), within_s=90)
        eventually(lambda: re.search("serves no claims: .* ignores CDI.*\n +cure: .*enable_cdi", site.doctor().stdout))
    finally:
        change_runtime(site.plane, WITH_CDI)
    eventually(lambda: published_types(site), within_s=90)


@pytest.mark.matrix
def test_after_uninstalling_the_cleanup_release_lets_the_pods_of_claims_go(site):
    add(site, template("share", devices(asking(memory="4Gi"))))
    start(site, claim_pod(templates=["share"]))
    site.space.running("p")
    site.plane.helm("uninstall", NAME, f"--namespace={NAMESPACE}", "--wait")
    site.plane.helm("install", *WITH_DRA, "--set=cleanup=true", "--wait")
    site.space.clear(grace_s=1)
    eventually(lambda: not site.space.api.get(f"{GROUP}/namespaces/{site.space.name}/resourceclaims")["items"])
    site.plane.helm("upgrade", *WITH_DRA, "--wait")


def test_turning_it_off_leaves_no_claim_stuck(site):
    add(site, template("share", devices(asking(memory="4Gi"))))
    start(site, claim_pod(templates=["share"]))
    site.space.running("p")
    site.plane.helm("upgrade", *INSTALL, "--wait")
    site.space.clear(grace_s=1)
    eventually(lambda: not site.space.api.get(f"{GROUP}/namespaces/{site.space.name}/resourceclaims")["items"])
    assert not site.space.api.get(f"{GROUP}/deviceclasses")["items"]
