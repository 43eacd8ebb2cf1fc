"""Cards by CDI, as under the GPU Operator's values, on a node that has a card for each example."""

import json
import re
import time

import pytest

from lab._containerd import CDI_TURNED_OFF, TOO_OLD_FOR_CDI, WITH_CDI
from lab.realnode import change_runtime
from lab.release import NAMESPACE
from protocol.codecs.agent_status import AGENT_STATUS
from tests.builders import ROOT, SLICES, share, slices, unique
from tests.cluster import assigned, eventually
from tests.e2e.site import CARD_NODES, INSTALL, RealSite
from tests.kubelet_contract import runs_as_assigned, start

SLOTS = "34"  # Ten on each of three shared cards, and four slices.
NO_SLICE = {"nvidia.com/vgpu-mode": "hami-core"}
OWN_CONFIG = {"name": RealSite.node, "cardModes": {"3": "mig"}}


def configure(plane, *node_configs):
    plugin = {
        "emulate": "2xA100-40GB,1xT4,1xA30,2xMLU290",
        "deviceListStrategy": "cdi-annotations,cdi-cri",
        "nodeConfiguration": {"config": json.dumps({"nodeconfig": node_configs})},
    }
    values = {"devicePlugin": plugin}
    plane.helm("upgrade", *INSTALL[:-1], "--values=-", "--wait", stdin=json.dumps(values))


@pytest.fixture(scope="module", autouse=True)
def mixed_cards(plane):
    configure(plane, OWN_CONFIG)
    site = RealSite(plane, is_well=False)
    (site.kubelet_dir / "slicewise/emulated-mig.json").unlink(missing_ok=True)  # Others leave a card in MIG mode.
    eventually(lambda: site.space.allocatable(site.node) == SLOTS, within_s=60)


def test_the_examples_get_their_cards_by_cdi_and_run_under_the_limiter_without_libdl(site):
    def apply(*names):
        files = [f"--filename={ROOT / 'examples' / name}" for name in names]
        site.plane.kubectl("create", f"--namespace={site.space.name}", *files)

    # The T4 and the MIG card are filled first, since a share could land on either.
    first = {"02-whole-t4.yaml", "07-mig-slice.yaml"}
    apply(*first)
    start(site, slices("2g.12gb", name="other-half"))
    for name in ("whole-t4", "slice", "other-half"):
        site.space.bound(name)
    apply(*sorted({path.name for path in (ROOT / "examples").glob("*.yaml")} - first))

    def cards_and_libraries(name, container="main"):
        script = "find /dev -type c; cat /proc/1/maps; find /lib* -name 'libdl*'"
        seen = site.run_inside(name, container, script)
        return set(re.findall(rf"{CARD_NODES}(\S+)", seen)), set(re.findall(r"/(libc|libdl|libvgpu)\.so", seen))

    sharing = {"share": ["main"], "quarter": ["main"], "two-cards": ["main"], "pipeline": ["exporter", "server"]}
    for name, containers in sharing.items():
        promised = runs_as_assigned(site, name)
        for container in containers:
            cards = set(promised[container]["NVIDIA_VISIBLE_DEVICES"].split(","))
            assert cards_and_libraries(name, container) == (cards, {"libc", "libvgpu"}), name

    # A whole card or slice needs no limiter.
    t4 = site.space.cards(site.node)[2]["id"]
    assert assigned(site.space.running("whole-t4"))["main"]["NVIDIA_VISIBLE_DEVICES"] == t4
    assert cards_and_libraries("whole-t4") == ({t4}, {"libc"})
    [own_slice] = json.loads(site.space.running("slice")["metadata"]["annotations"][SLICES])
    assert cards_and_libraries("slice") == ({own_slice["migUUID"]}, {"libc"})

    ring = site.space.running("mlu-ring")
    eventually(lambda: {"/dev/cambricon_dev0", "/dev/cambricon_dev1"} <= set(site.log(ring, "main").split()))
    site.space.waiting_event("too-big", "needs 50000 MiB")


@pytest.mark.parametrize(
    ("runtime", "cause", "cure"),
    [
        pytest.param(CDI_TURNED_OFF, "ignores CDI, which is switched off", "enable_cdi = true", id="CDI turned off"),
        pytest.param(TOO_OLD_FOR_CDI, "containerd 1.6.20 ignores CDI", "upgrade to containerd", id="containerd 1.6"),
    ],
)
def test_a_runtime_that_ignores_cdi_closes_the_node_until_it_is_mended(site, runtime, cause, cure):
    change_runtime(site.plane, runtime)
    try:
        eventually(lambda: site.space.allocatable(site.node) == "0", within_s=90)
        start(site, share(1000, annotations=NO_SLICE))
        site.space.waiting_event("p", "")
        said = site.doctor()
        assert said.returncode == 1
        assert re.search(rf"PROBLEM .*{cause}.*\n +cure: .*{cure}", said.stdout), said.stdout
    finally:
        change_runtime(site.plane, WITH_CDI)
    runs_as_assigned(site, "p")


def test_trying_a_node_that_has_no_driver_fails_and_leaves_no_pod(site):
    said = site.doctor(f"--try-node={site.node}", f"--namespace={site.space.name}")
    assert (said.returncode, "discovery: NVIDIA's driver cannot be used" in said.stdout) == (1, True), said
    eventually(lambda: not site.space.api.get(site.space.pods)["items"])


def test_a_changed_node_config_restarts_only_the_agent_that_it_concerns(site):
    agent = site.our_pod("device-plugin")["metadata"]

    def restarts():
        pod = site.our_pod("device-plugin")
        assert pod["metadata"]["uid"] == agent["uid"]
        return site.log(pod, "device-plugin").count("the node's settings have changed")

    def deliver(*node_configs):
        configure(site.plane, *node_configs)
        mounted = site.kubelet_dir / f"pods/{agent['uid']}/volumes/kubernetes.io~configmap/node-config/config.json"

        def has_arrived():
            # The kubelet renews a pod's files once a minute, or when the pod changes.
            nudge = {"metadata": {"annotations": {"nudge": unique("nudge")}}}
            site.plane.client.patch(f"/api/v1/namespaces/{NAMESPACE}/pods/{agent['name']}", nudge)
            return json.loads(mounted.read_text())["nodeconfig"] == list(node_configs)

        eventually(has_arrived, within_s=90)

    start(site, share(1000, annotations=NO_SLICE))
    promised, before = runs_as_assigned(site, "p"), restarts()
    other = {"name": "node-2", "devicesplitcount": 3}
    deliver(OWN_CONFIG, other)
    time.sleep(3)  # The agent acts on a file that it has read twice, a second apart.
    assert restarts() == before

    deliver({**OWN_CONFIG, "devicesplitcount": 5}, other)
    eventually(lambda: site.space.allocatable(site.node) == "19", within_s=60)
    assert (restarts(), runs_as_assigned(site, "p")) == (before + 1, promised)


@pytest.mark.matrix
def test_where_the_runtime_cannot_be_asked_a_container_fails_rather_than_runs_without_its_card(site):
    unasked = "--set=devicePlugin.runtimeSocket=,devicePlugin.deviceListStrategy=cdi-cri"
    site.plane.helm("upgrade", *INSTALL, unasked, "--wait")
    eventually(lambda: "could not be asked" in (site.space.node_annotation(site.node, AGENT_STATUS) or ""), within_s=60)
    change_runtime(site.plane, CDI_TURNED_OFF)
    try:
        eventually(lambda: site.space.allocatable(site.node) == "20")
        start(site, share(1000))
        eventually(lambda: "the-container-runtime-ignores-CDI" in str(site.space.get("p")["status"]), within_s=60)
    finally:
        change_runtime(site.plane, WITH_CDI)
    runs_as_assigned(site, "p")
