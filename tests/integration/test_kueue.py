"""The doctor on Kueue's objects. Their fields and messages are as Kueue v0.17.8 writes them."""

import json

from tests.builders import container, share
from tests.cluster import eventually
from tests.forks import run_slicewise
from tests.integration.test_gang_sources import define, post

KUEUE = "kueue.x-k8s.io/v1beta2"
UNASSIGNED = "couldn't assign flavors to pod set main:"


def admitted(usage, **more):
    assignment = {
        "name": "main",
        "count": 1,
        "resourceUsage": {f"nvidia.com/{key}": each for key, each in usage.items()},
    }
    return {"admission": {"clusterQueue": "team", "podSetAssignments": [assignment | more]}}


def waiting(message):
    return {"conditions": [{"type": "QuotaReserved", "status": "False", "message": f"{UNASSIGNED} {message}"}]}


CASES = [
    ([container(gpu=2, mem=6000)], admitted({"total-gpumem": "12k"}), []),
    ([container(gpu=2, mem=6000)], admitted({"gpumem": "6k"}), ["counts as 6000 MiB with Kueue, and books 12000"]),
    ([container(gpu=1, mem=3000)] * 2, admitted({"total-gpumem": "12k"}), ["as 12000 MiB with Kueue, and books 6000"]),
    ([container(gpu=1)], admitted({"gpu": "1"}, topologyAssignment={}), ["counts 0 MiB", "takes each slot for a card"]),
    ([container(gpu=1, mem="4Gi")], waiting("insufficient quota"), ["in bytes, which Kueue takes for MiB"]),
    (
        [container(gpu=1, percent=50)],
        waiting("resource nvidia.com/gpumem-percentage unavailable in ClusterQueue"),
        ["asks for nvidia.com/gpumem-percentage"],
    ),
    ([container(gpu=1, mem=1)], waiting('excluded: resource "nvidia.com/gpumem": 1'), ["in its nodes' allocatable"]),
]


def problems(rig):
    checks = json.loads(run_slicewise("doctor", "--json", f"--kubeconfig={rig.plane.kubeconfig}").stdout)["checks"]
    return [each["problem"] for check in checks if check["name"] == "kueue" for each in check["findings"]]


def test_the_doctor_names_what_kueue_miscounts(rig, space, create):
    for kind in ("Workload", "ClusterQueue"):
        define(create, KUEUE, kind)
    post(space, KUEUE, "ClusterQueue", "team", {"resourceGroups": [{"coveredResources": ["nvidia.com/total-gpumem"]}]})
    post(space, KUEUE, "Workload", "w", {})
    path = f"/apis/{KUEUE}/namespaces/{space.name}/workloads/w"
    for containers, status, expected in CASES:
        pod_sets = [{"name": "main", "count": 1, "template": {"spec": {"containers": containers}}}]
        space.api.patch(
            path, {"spec": {"podSets": pod_sets}, "status": {"admission": None, "conditions": None} | status}
        )
        found = problems(rig)
        assert [any(words in problem for problem in found) for words in expected] == [True] * len(found), found


def test_the_doctor_names_a_stale_allocatable_and_an_admitted_pod_that_waits(rig, space):
    rig.add_node(allocatable={"nvidia.com/gpumem": "16000"})
    rig.submit(share(30000, labels={"kueue.x-k8s.io/podset": "main"}))
    stale, waits = eventually(lambda: len(found := problems(rig)) == 2 and found)
    assert "shows less memory or cores than the cards have" in stale
    assert f"Kueue has admitted pod {space.name}/p, and it waits" in waits
