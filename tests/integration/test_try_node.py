"""`doctor --try-node`, on a node with no kubelet, whose part the test plays."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import eventually
from tests.forks import run_slicewise

AGENT_LABELS = {"app.kubernetes.io/name": "slicewise", "app.kubernetes.io/component": "device-plugin"}
TOLERATION = {"key": "new", "operator": "Exists"}


@pytest.mark.parametrize(
    ("state", "status", "said"),
    [
        pytest.param({"terminated": {"exitCode": 0}}, 0, "ok       try-node", id="passed"),
        pytest.param(
            {"terminated": {"exitCode": 1}}, 1, "PROBLEM  try-node: the test ended with status 1", id="failed"
        ),
        pytest.param({"waiting": {"reason": "ImagePullBackOff"}}, 1, "cure: give an --image", id="no image"),
    ],
)
def test_the_pod_is_like_the_agent_s_and_is_judged_and_deleted(rig, plane, state, status, said):
    node, space = rig.add_node(), rig.space
    inherited = {"tolerations": [TOLERATION], "imagePullSecrets": [{"name": "pull"}]}
    agent_spec = {"nodeName": node, "containers": [{"name": "agent", "image": "ours:1"}], **inherited}
    space.create({"metadata": {"name": "agent", "labels": AGENT_LABELS}, "spec": agent_spec})

    def trial_pods():
        return space.api.get(f"{space.pods}?labelSelector=app.kubernetes.io/name=slicewise-selftest")["items"]

    with ThreadPoolExecutor() as pool:
        flags = f"--kubeconfig={plane.kubeconfig}", f"--try-node={node}", "--timeout=1m"
        doctor = pool.submit(run_slicewise, "doctor", *flags)
        eventually(lambda: doctor.done() or trial_pods())
        assert not doctor.done(), doctor.result()
        [pod] = trial_pods()
        container = {"name": "selftest", "image": "ours:1", "imageID": "", "ready": False, "restartCount": 0}
        statuses = [{**container, "state": state}]
        space.api.patch(f"{space.pods}/{pod['metadata']['name']}/status", {"status": {"containerStatuses": statuses}})
        ended = doctor.result()

    assert (pod["spec"]["containers"][0]["image"], pod["spec"]["imagePullSecrets"]) == ("ours:1", [{"name": "pull"}])
    assert TOLERATION in pod["spec"]["tolerations"]
    assert (ended.returncode, said in ended.stdout) == (status, True), ended.stdout + ended.stderr
    assert all("deletionTimestamp" in left["metadata"] for left in trial_pods())
