"""The checks before a move. The move itself is in tests/e2e/test_migrating.py."""

import msgspec
import pytest

from protocol.errors import InputError
from slicewise.cluster.plugin_pods import is_nvidia_s_plugin
from slicewise.cluster.view import Cluster
from slicewise.migration.daemon_sets import DaemonSet
from slicewise.migration.labels import label_to_take, labels_before_ours, switching_off
from slicewise.migration.tenants import check_adoptable
from tests.builders import as_node, as_pod, container, init, node, pod
from tests.unit.ledgers import SETTINGS

OPERATOR, OURS = "nvidia.com/gpu.deploy.device-plugin", "slicewise.io/plugin"
LABELS = {OPERATOR: "true", "gpu": "on", "kubernetes.io/os": "linux", "nvidia.com/gpu.present": "true"}
NODE = as_node(node(labels=LABELS))


def daemon_set(selector, **spec):
    raw = {
        "metadata": {"name": "d", "namespace": "ns"},
        "spec": {"template": {"spec": {"nodeSelector": selector, **spec}}},
    }
    return msgspec.convert(raw, DaemonSet)


def selecting(*keys):
    return daemon_set({key: LABELS.get(key, "on") for key in keys})


def test_the_label_that_is_taken_is_one_that_nothing_would_put_back():
    theirs = selecting("kubernetes.io/os", "nvidia.com/gpu.present", OPERATOR)
    assert label_to_take(NODE, theirs, selecting(OURS), []) == (OPERATOR, "true")
    assert (switching_off(OPERATOR), switching_off("gpu")) == ({OPERATOR: "false"}, {"gpu": None})


@pytest.mark.parametrize(
    ("theirs", "ours", "why"),
    [
        ((), OURS, "has no nodeSelector"),
        (("nvidia.com/gpu.present",), OURS, "which is not ours to remove"),
        ((OPERATOR,), OPERATOR, "which ours wants too"),
        (("gpu",), OURS, "which pod default/trainer needs too"),
    ],
)
def test_a_move_is_refused_if_no_label_can_safely_go(theirs, ours, why):
    trainer = as_pod(pod(container(), name="trainer", nodeSelector={"gpu": "on"}))
    with pytest.raises(InputError, match=f"{why}. The cure: give that DaemonSet"):
        label_to_take(NODE, selecting(*theirs), selecting(ours), [trainer])


def test_a_move_is_refused_if_our_plugin_could_not_come():
    assert labels_before_ours(NODE, daemon_set({"gpu": "ours", OURS: "on", OPERATOR: "true"})) == {
        "gpu": "on",
        OURS: None,
    }
    with pytest.raises(InputError, match="not ours to set"):
        labels_before_ours(NODE, daemon_set({"kubernetes.io/os": "windows"}))
    tainted = as_node({**node(), "spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}})
    with pytest.raises(InputError, match="does not tolerate the taint team"):
        labels_before_ours(tainted, selecting(OURS))


@pytest.mark.parametrize(
    ("raw", "why"),
    [
        (pod(container(limits={"nvidia.com/mig-1g.5gb": "1"})), "holds nvidia.com/mig-1g.5gb"),
        (pod(container(limits={"nvidia.com/gpu.shared": "1"})), "holds nvidia.com/gpu.shared"),
        (pod(container(gpu=1), inits=[init(gpu=2)]), "an init container has more cards"),
    ],
)
def test_a_move_is_refused_for_a_pod_that_could_not_be_adopted(raw, why):
    cluster, names = Cluster(SETTINGS), SETTINGS.families["NVIDIA"].names
    cluster.put_pod(as_pod(pod(container(gpu=2), name="fine", inits=[init(gpu=1)], nodeName="n1")))
    check_adoptable(cluster, NODE, names)
    cluster.put_pod(as_pod({**raw, "spec": {**raw["spec"], "nodeName": "n1"}}))
    with pytest.raises(InputError, match=f"pod default/p, since .*{why}"):
        check_adoptable(cluster, NODE, names)


@pytest.mark.parametrize(
    ("name", "is_plugin"),
    [
        ("nvidia-device-plugin-daemonset-x7k2p", True),
        ("nvidia-gpu-device-plugin-large-cos-x7k2p", True),
        ("my-device-plugin-x7k2p", True),
        ("nvdp-nvidia-device-plugin-gpu-feature-discovery-x7k2p", False),
        ("nvidia-device-plugin-mps-control-daemon-x7k2p", False),
        ("gpu-feature-discovery-x7k2p", False),
    ],
)
def test_nvidia_s_plugin_is_told_from_the_pods_that_share_its_image(name, is_plugin):
    assert is_nvidia_s_plugin(as_pod(pod(container(image="nvidia/k8s-device-plugin:v1"), name=name))) == is_plugin
