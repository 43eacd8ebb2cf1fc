"""`slicewise migrate node`, from NVIDIA's plugin and back, while a pod runs."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from lab.nodeinit import NODE_NAME
from lab.release import NAMESPACE
from tests import nvidia_toolkit
from tests.builders import ALLOCATED, container, pod, share
from tests.cluster import eventually
from tests.e2e.site import CHART, CUDA_IMAGE, INSTALL, RealSite
from tests.kubelet_contract import runs_as_assigned, start
from vendors.nvidia.hardware.emulated import EmulatedCards

OPERATOR_LABEL = "nvidia.com/gpu.deploy.device-plugin"
DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
LAYOUT = "2xA100-40GB"
KUBELET = "/var/lib/kubelet"


@pytest.fixture(scope="session")
def nvidia_s_plugin():
    return nvidia_toolkit.device_plugin()


def slicewise(plane, *arguments):
    # Not a fork: it must start inside the cluster's private network.
    command = [sys.executable, "-m", "slicewise", *arguments, f"--kubeconfig={plane.kubeconfig}"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def serves_both_cards(site):
    logs = "logs", "daemonset/nvidia-device-plugin", f"--namespace={NAMESPACE}", "--tail=20"
    assert site.space.allocatable(NODE_NAME) == "2", site.plane.kubectl(*logs)
    return True


@contextmanager
def node_served_by(plane, their_container):
    """As in a cluster where Slicewise was installed beside that plugin, and has never run on the node."""
    plane.helm("upgrade", "--install", *INSTALL, f"--values={CHART}/values-beside-nvidia.yaml", "--wait")
    site = RealSite(plane, is_well=False)
    eventually(lambda: site.space.allocatable(NODE_NAME) == "0", within_s=60)
    eventually(lambda: slicewise(plane, "cleanup")[0] == 0, within_s=60)
    mounts = [{"name": "kubelet", "mountPath": KUBELET}]
    spec = {
        "nodeSelector": {OPERATOR_LABEL: "true"},
        "containers": [
            {"name": "plugin", "securityContext": {"runAsUser": 0}, "volumeMounts": mounts, **their_container}
        ],
        "volumes": [{"name": "kubelet", "hostPath": {"path": KUBELET}}],
    }
    labels = {"app": "nvidia-device-plugin"}
    template = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}
    plane.kubectl("label", "node", NODE_NAME, f"{OPERATOR_LABEL}=true")
    plane.client.post(DAEMON_SETS, {"metadata": {"name": "nvidia-device-plugin"}, "spec": template})
    try:
        eventually(lambda: serves_both_cards(site), within_s=60)
        yield site
    finally:
        site.space.clear(grace_s=1)
        plane.kubectl("delete", "daemonset", "nvidia-device-plugin", f"--namespace={NAMESPACE}", "--cascade=foreground")
        plane.kubectl("label", "node", NODE_NAME, f"{OPERATOR_LABEL}-", "slicewise.io/plugin-")
        plane.kubectl("uncordon", NODE_NAME)
        plane.helm("upgrade", *INSTALL, "--wait")


def there_and_back(site):
    plane, space, migrate = site.plane, site.space, ("migrate", "node", NODE_NAME)

    def card_of(name):
        log = eventually(lambda: "NVIDIA_VISIBLE_DEVICES" in (text := site.log(space.running(name), "main")) and text)
        return log.partition("NVIDIA_VISIBLE_DEVICES=")[2].split()[0]

    def container_of(name):
        [status] = space.get(name)["status"]["containerStatuses"]
        return status["containerID"], status["ready"], status["restartCount"]

    eventually(lambda: not space.refusal(lambda: space.create(pod(container(gpu=1), name="trainer"))))
    its_card, at_first = card_of("trainer"), container_of("trainer")
    start(site, share(30000, name="share"))
    space.waiting_event("share", "gives out only whole cards")

    before = space.node(NODE_NAME)["metadata"]["labels"]
    status, said = slicewise(plane, *migrate, "--dry-run")
    assert (status, f"label it {OPERATOR_LABEL}=false" in said) == (0, True), said
    assert space.node(NODE_NAME)["metadata"]["labels"] == before

    status, said = slicewise(plane, *migrate, "--timeout=1ms")
    assert (status, "The node stays cordoned. Run this again" in said) == (1, True), said
    status, said = slicewise(plane, *migrate, "--timeout=90s")
    assert (status, f"Still running, with no restart: 1 pod ({space.name}/trainer)" in said) == (0, True), said
    assert space.get("trainer")["metadata"]["annotations"][ALLOCATED] == f"{its_card},NVIDIA,40960,100:;"
    assert runs_as_assigned(site, "share")["main"]["NVIDIA_VISIBLE_DEVICES"] != its_card
    assert "Nothing to do" in slicewise(plane, *migrate)[1]

    site.restart_kubelet()
    eventually(lambda: site.times_registered() >= 2, within_s=60)
    status, said = slicewise(plane, *migrate, "--back")
    assert (status, f"would give out the cards of 1 pod ({space.name}/share) again" in said) == (1, True), said
    space.delete("share")
    status, said = slicewise(plane, *migrate, "--back", "--timeout=90s")
    assert status == 0, said
    node = space.node(NODE_NAME)
    assert (node["metadata"]["labels"], node["spec"].get("unschedulable")) == (before, None)
    assert [key for key in node["metadata"]["annotations"] if "kubernetes.io/" not in key] == []

    start(site, pod(container(gpu=1), name="second"))
    assert card_of("second") != its_card
    assert container_of("trainer") == at_first


def test_a_running_pod_survives_the_move_from_a_stand_in_for_nvidia_s_plugin(plane):
    command = ["python", "-m", "lab._whole_cards", NODE_NAME, LAYOUT, KUBELET]
    with node_served_by(plane, {"image": "slicewise:0.1.0", "command": command}) as site:
        there_and_back(site)


@pytest.mark.matrix
def test_a_running_pod_survives_the_move_from_nvidia_s_own_plugin(nvidia_s_plugin, fake_nvml_root, plane):
    inside = f"{KUBELET}/nvidia"
    folder = shutil.copytree(fake_nvml_root / "usr/lib64", plane.folder / NODE_NAME / inside.lstrip("/"))
    shutil.copy(nvidia_s_plugin, folder)
    cards = EmulatedCards(LAYOUT, node_name=NODE_NAME).read()
    (folder / "cards").write_text("".join(f"{c.uuid} {c.memory_mib} {160 + c.index} ok {c.name}\n" for c in cards))
    env = [{"name": name, "value": inside} for name in ("LD_LIBRARY_PATH", "FAKE_NVML_DIR")]
    with node_served_by(
        plane, {"image": CUDA_IMAGE, "command": [f"{inside}/nvidia-device-plugin"], "env": env}
    ) as site:
        there_and_back(site)
