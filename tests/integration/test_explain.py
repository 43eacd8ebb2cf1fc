"""`explain` and `top` for workloads, and for people with few rights."""

import json

import pytest

from lab._priorities import add_priority_class
from tests.builders import card, container, pod, share, unique
from tests.cluster import eventually
from tests.forks import output_of, run_slicewise

SETTINGS = "/api/v1/namespaces/kube-public/configmaps/slicewise"


@pytest.fixture
def kubeconfig_with(plane, space):
    """For a new account with this ClusterRole, in the test's namespace or in all."""

    def make(role, *, everywhere=False):
        account = unique("user")
        plane.kubectl("create", "serviceaccount", account, f"--namespace={space.name}")
        binding = ["clusterrolebinding"] if everywhere else ["rolebinding", f"--namespace={space.name}"]
        plane.kubectl("create", *binding, account, f"--clusterrole={role}", f"--serviceaccount={space.name}:{account}")
        return f"--kubeconfig={plane.kubeconfig_for(account, plane.token_for(space.name, account))}"

    return make


def deployment(rig, name, replicas, **asks):
    raw = pod(container(**asks), labels={"app": name}, nodeSelector=rig.selector)
    template = {"metadata": {"labels": {"app": name}}, "spec": raw["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return f"/apis/apps/v1/namespaces/{rig.space.name}/deployments", {"metadata": {"name": name}, "spec": spec}


def test_a_workload_s_pods_are_explained_together_to_a_viewer(rig, space, create, kubeconfig_with):
    [name] = rig.start_nodes("1xA30")
    create(*deployment(rig, "web", 4, mem=10000))
    eventually(
        lambda: (
            sorted(p["status"]["phase"] for p in space.api.get(space.pods)["items"])
            == ["Pending"] * 2 + ["Running"] * 2
        )
    )
    flags = kubeconfig_with("slicewise-viewer", everywhere=True), f"--namespace={space.name}"

    told = eventually(lambda: output_of("explain", "deploy/web", *flags))
    assert (told.count(f"runs on {name}"), told.count("waits:"), told.count("The same holds for")) == (2, 1, 1)
    assert f"The nearest room, on {name}, is held by {space.name}/web-" in told
    answers = json.loads(output_of("explain", "--json", *flags))["answers"]
    assert [(each["state"], len(each["in_the_way"])) for each in answers] == [("waiting", 1)] * 2
    assert "the nearest names are web" in run_slicewise("explain", "deployments.apps/wep", *flags).stderr


def test_a_workload_whose_pods_are_refused_says_why(rig, create):
    create(*deployment(rig, "odd", 1, percent=150))
    eventually(
        lambda: "a pod could not be made" in (told := rig.tool("explain", "deploy/odd")) and "gpumem-percentage" in told
    )


def test_a_user_with_only_her_namespace_learns_why_her_pod_waits_and_what_another_has(rig, space, kubeconfig_with):
    name = rig.add_node()
    rig.place(share(18000, name="runs"), name)
    rig.submit(share(8000))
    flags = kubeconfig_with("view"), f"--namespace={space.name}"

    eventually(lambda: "needs 8000 MiB, the best card has 6000 MiB free" in output_of("explain", "p", *flags))
    assert "container main has GPU-a: 18000 MiB" in output_of("explain", "runs", *flags)
    shown = " ".join(output_of("top", *flags).split())
    assert f"{space.name}/runs {name} 18000 MiB, 0 cores" in shown
    assert "default settings" not in shown


def test_explain_tells_of_a_preemption_that_a_budget_forbids(rig, space, create):
    [name] = rig.start_nodes("1xA30")
    rig.submit(share(20000, name="low", labels={"app": "low"}))
    space.running("low")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "low"}}}
    budget = create(
        f"/apis/policy/v1/namespaces/{space.name}/poddisruptionbudgets", {"metadata": {"name": "b"}, "spec": spec}
    )
    priority_class = add_priority_class(space.api, space.name, 1000)
    try:
        rig.submit(share(20000, name="high", priorityClassName=priority_class.rpartition("/")[2]))
        told = rig.tool("explain", "high")
        assert f"It would preempt {space.name}/low (20000 MiB), but disruption budget {space.name}/b forbids" in told
        space.api.delete(budget)
        assert space.bound("high", within_s=60)["spec"]["nodeName"] == name
    finally:
        space.api.delete(priority_class)


def test_the_tools_go_by_the_flags_of_a_scheduler_that_has_no_chart(rig, space, plane):
    name = rig.add_node(
        card(), annotations={"slicewise.io/node-nvidia-foreign-memory": '{"version":1,"memory_mib":{"GPU-a":4000}}'}
    )

    def free_mib(*flags):
        shown = json.loads(output_of("top", f"--kubeconfig={plane.kubeconfig}", f"--node={name}", "--json", *flags))
        return shown["nodes"][0]["devices"][0]["free_memory_mib"]

    def priorities():
        checks = json.loads(run_slicewise("doctor", f"--kubeconfig={plane.kubeconfig}", "--json").stdout)["checks"]
        return next(check["verdict"] for check in checks if check["name"] == "priorities")

    of_the_chart, priority_class = space.api.get(SETTINGS), add_priority_class(space.api, space.name, 1000)
    assert (free_mib(), priorities()) == (24000, "ok")
    space.api.delete(SETTINGS)
    try:
        scheduler = rig.start_scheduler("--subtract-foreign-memory", kubeconfig=plane.kubeconfig)
        eventually(lambda: space.api.get(SETTINGS))
        assert (free_mib(), free_mib("--subtract-foreign-memory=false"), priorities()) == (20000, 24000, "note")
        plane.processes[scheduler].terminate()
        eventually(lambda: space.refusal(lambda: space.api.get(SETTINGS)))
    finally:
        space.api.delete(priority_class)
        space.refusal(lambda: space.api.delete(SETTINGS))
        del of_the_chart["metadata"]["resourceVersion"]
        space.api.post(SETTINGS.rpartition("/")[0], of_the_chart)
