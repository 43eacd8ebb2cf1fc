"""Sizes that come from other objects."""

import pytest

from tests.builders import container, member, pod
from tests.cluster import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
POD_GROUPS = {
    "scheduling.x-k8s.io/v1alpha1": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    "scheduling.volcano.sh/v1beta1": {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    "scheduling.run.ai/v2alpha2": {"annotations": {"pod-group-name": "g"}},
}


def define(create, api_version, kind):
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    create(CRDS, {"metadata": {"name": f"{kind.lower()}s.{group}"}, "spec": spec})


def post(space, api_version, kind, name, spec):
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    eventually(lambda: space.api.post(f"/apis/{api_version}/namespaces/{space.name}/{kind.lower()}s", body))


def test_pods_wait_for_their_pod_groups_whose_crds_come_after_us(rig, space, gangs, create):
    rig.start_nodes("8xT4")
    for number, marks in enumerate(POD_GROUPS.values()):
        own = {part: dict.fromkeys(keys, f"g{number}") for part, keys in marks.items()}
        gangs.submit(
            *(pod(container(gpu=1), name=f"g{number}-{rank}", schedulerName="taken-over", **own) for rank in "01")
        )
    for number, api_version in enumerate(POD_GROUPS):
        gangs.waits(f"g{number}", f"its PodGroup g{number} ({api_version}) does not exist")
    for number, api_version in enumerate(POD_GROUPS):
        define(create, api_version, "PodGroup")
        post(space, api_version, "PodGroup", f"g{number}", {"minMember": 3 if number == 2 else 2})
    gangs.running("g", 4)
    gangs.waits("g2", "gang g2 has 2 of 3 pods")


def test_sizes_that_disagree_make_the_gang_wait(rig, space, gangs):
    rig.start_nodes("3xT4")
    gangs.submit(member("g", 2, 3), member("g", 0, 2), member("g", 1, 2))
    gangs.waits("g", "its sizes disagree: pod g-0 says 2, pod g-2 says 3")
    space.api.patch(f"{space.pods}/g-2", {"metadata": {"annotations": {"slicewise.io/gang-size": "2"}}})
    gangs.running("g", 3)


def test_kai_s_job_is_a_gang_only_if_it_says_so(rig, gangs):
    rig.start_nodes("2xT4")
    taken = {"annotations": {}, "pod_spec": {"schedulerName": "taken-over"}}
    gangs.job("whole", 3, on_the_job={"kai.scheduler/batch-min-member": "3"}, **taken)
    gangs.waits("whole", "2 of 3 fit; none started")
    gangs.job("loose", 3, **taken)
    gangs.running("loose", 2)


@pytest.fixture(params=[False, True], ids=["kube-scheduler ignores them", "kube-scheduler knows them too"])
def pod_groups(request, plane, release):
    def restart_kube_scheduler(*flags):
        if request.param:
            plane.processes.stop("our-kube-scheduler")
            release.start_kube_scheduler(*flags)

    if not plane.more_api_flags:
        pytest.skip("Kubernetes has pod groups from 1.37 on")
    restart_kube_scheduler("--feature-gates=GenericWorkload=true")
    yield
    restart_kube_scheduler()


def test_kubernetes_own_pod_group(rig, space, gangs, pod_groups):
    rig.start_nodes("3xT4")
    for name, policy in {"a": {"gang": {"minCount": 2}}, "b": {"gang": {"minCount": 2}}, "c": {"basic": {}}}.items():
        post(space, "scheduling.k8s.io/v1beta1", "PodGroup", name, {"schedulingPolicy": policy})
        gangs.submit(*(pod(container(gpu=1), name=f"{name}-{n}", schedulingGroup={"podGroupName": name}) for n in "01"))
        if name == "a":
            gangs.running("a", 2)
        elif name == "b":
            gangs.waits("b", "1 of 2 fit; none started")
    gangs.running("c", 1)
