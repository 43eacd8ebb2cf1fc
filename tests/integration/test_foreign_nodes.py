"""Beside a node that a stand-in for NVIDIA's plugin serves. tests/e2e/test_migrating.py has the real one."""

import json

from lab.kubelet import ENV_ANNOTATION
from tests.builders import LOCK, container, pod, share
from tests.cluster import eventually
from tests.forks import run_slicewise


def whole(name, count=1):
    return pod(container(gpu=count), name=name)


def cards_of(running):
    return json.loads(running["metadata"]["annotations"][ENV_ANNOTATION])["main"]["NVIDIA_VISIBLE_DEVICES"].split(",")


def test_it_serves_whole_cards_up_to_its_allocatable_and_never_a_share(rig, space, plane):
    name = rig.start_foreign_node("3xT4")
    for raw in (share(1000, name="share"), whole("one"), whole("two", 2)):
        rig.submit(raw)
    running = [space.running("one"), space.running("two")]
    assert len({card for each in running for card in cards_of(each)}) == 3
    assert [key for each in running for key in each["metadata"]["annotations"] if key.startswith("hami.io/")] == []
    assert space.node_annotation(name, LOCK) is None
    space.waiting_event("share", "another plugin serves the node, and gives out only whole cards")

    [shown] = json.loads(rig.tool("top", "--json"))["nodes"]
    holders = sorted(each.partition("/")[2] for card in shown["devices"] for each in card["pods"])
    assert (shown["foreign"], holders, shown["devices"][0]["memory_mib"]) == (True, ["one", "two", "two"], 15360)
    refused = run_slicewise("cordon", name, "--card=0", f"--kubeconfig={plane.kubeconfig}")
    assert f"slicewise migrate node {name}" in refused.stderr

    rig.submit(whole("late"))
    space.waiting_event("late", "")
    assert f"is held by {space.name}/one" in rig.tool("explain", "late")
    space.delete("one")
    assert cards_of(space.running("late")) == cards_of(running[0])


def test_its_cards_count_in_a_quota(rig, space):
    rig.start_foreign_node("2xT4")
    quotas = f"/api/v1/namespaces/{space.name}/resourcequotas"
    space.api.post(quotas, {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "20000"}}})
    rig.submit(whole("first"))
    eventually(lambda: space.api.get(f"{quotas}/q")["status"]["used"]["limits.nvidia.com/gpumem"] == "15360")
    rig.submit(whole("second"))
    space.waiting_event("second", "asks for 15360, and 4640 is left")


def test_a_scheduler_with_no_chart_serves_it_unless_told_not_to(rig):
    name = rig.start_foreign_node("1xT4")
    waiting = rig.unscheduled(whole("p"))
    rig.start_scheduler()
    assert rig.filter(waiting, name)["NodeNames"] == [name]
    rig.start_scheduler("--foreign-nodes=false")
    assert not rig.filter(waiting, name)["NodeNames"]


def test_a_node_with_static_slices_keeps_serving_them(rig, space, create):
    resources = {"cpu": "8", "memory": "64Gi", "pods": "110", "nvidia.com/mig-1g.5gb": "1"}
    metadata = {"name": space.name, "labels": rig.selector}
    create("/api/v1/nodes", {"metadata": metadata, "status": {"capacity": resources, "allocatable": resources}})
    raw = pod(container(limits={"nvidia.com/mig-1g.5gb": "1"}), nodeSelector=rig.selector)
    limits = raw["spec"]["containers"][0]["resources"]["limits"]
    eventually(
        lambda: (
            space.api.post(f"{space.pods}?dryRun=All", raw)["spec"]["containers"][0]["resources"]["limits"] == limits
        )
    )
    space.create(raw)
    assert space.bound("p")["spec"]["nodeName"] == space.name
    assert "nvidia.com/mig-1g.5gb: 0 / 1 free" in rig.tool("top", f"--node={space.name}")
