import msgspec
import pytest

from placement.search.constraints import PodConstraints
from scheduler.settings import SchedulerSettings
from slicewise.cluster.manifests import read_pods
from slicewise.cluster.view import Cluster
from slicewise.cluster.waiting import explain_waiting
from tests.builders import as_node, as_pod, card, container, node, pod, share, slices
from tests.unit.ledgers import SETTINGS, holding
from tests.unit.placement.test_mig_placement import mig_cards
from tests.unit.webhook.test_webhook import admitted

TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}


def explained(raw, *nodes, running=()):
    cluster = Cluster(SchedulerSettings(SETTINGS.families))
    for each in nodes:
        cluster.put_node(as_node(each))
    for each in running:
        cluster.put_pod(as_pod(each, phase="Running"))
    return explain_waiting(cluster, as_pod(raw), msgspec.convert(raw, PodConstraints))


def test_causes_are_grouped_over_nodes_with_the_best_one_s_figures():
    nodes = [node(card(), name=name) for name in ("n1", "n2", "n3")]
    nodes += [
        {**node(card(), name="tainted"), "spec": {"taints": [TAINT]}},
        node(card(), name="weak", allocatable={"cpu": "1500m"}),
    ]
    running = [holding("GPU-a", mib, on=name) for name, mib in (("n1", 20000), ("n2", 23000), ("n3", 18000))]
    assert explained(pod(container(gpu=1, mem=8000, limits={"cpu": "2"})), *nodes, running=running) == (
        "",
        [
            "3 nodes: CardInsufficientMemory: needs 8000 MiB, the best card has 6000 MiB free (n3)",
            "1 node: the pod does not tolerate the taint team=a:NoSchedule (tainted)",
            "1 node: too little cpu: needs 2000m, the best node has 1500m free (weak)",
        ],
        "gpumem 6000 fits now on n3",
    )


@pytest.mark.parametrize(
    ("raw", "change"),
    [
        (share(1000, cores=50), "gpucores 40 fits now on n1"),
        (share(1000, gpu=2), "gpu 1 fits now on n1"),
        (pod(container(gpu=1)), "gpumem 6000 with gpucores 40 fits now on n1"),
        (share(1000, annotations={"nvidia.com/use-gputype": "T4"}), "allowing any model, id and mode fits now on n1"),
        (share(1000, nodeSelector={"zone": "b"}), "leaving zone out of nodeSelector fits now on n1"),
        (pod(container(gpu=1, mem=1000, limits={"cpu": "9"})), "cpu 8000m fits now on n1"),
        (share(7000, nodeSelector={"zone": "b"}), ""),
    ],
)
def test_it_ends_with_the_smallest_change_that_fits(raw, change):
    assert explained(raw, node(card()), running=[holding("GPU-a", 18000, 60)]).change == change


def test_a_tolerated_taint_is_no_cause_and_a_slice_is_offered_the_nearest_profile():
    tainted = {**node(card()), "spec": {"taints": [TAINT]}}
    assert explained(share(1000, tolerations=[{"key": "team", "operator": "Exists"}]), tainted).fits_on == "n1"
    for profiles, change in ((["7g.40gb"], "profile 4g.24gb"), (["2g.12gb"] * 3, "gpu 2")):
        assert explained(admitted(slices(*profiles)), node(*mig_cards("A30"))).change == f"{change} fits now on n1"


def test_pods_are_found_in_any_workload(tmp_path):
    template = "{spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpumem: 3000}}, env: }]}}"
    (tmp_path / "f").write_text(
        f"kind: CronJob\nmetadata: {{name: a}}\nspec: {{jobTemplate: {{spec: {{template: {template}}}}}}}\n---\n---\n"
        f"kind: Service\n---\nitems:\n  - metadata: {{name: b, namespace: x}}\n    spec: {{template: {template}}}\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    assert [each.full_name for each, _ in read_pods(tmp_path / "f", "here")] == ["here/a", "x/b"]


def test_another_plugin_s_slices_are_counted():
    theirs = node(name="theirs", allocatable={"nvidia.com/mig-1g.5gb": "1"})
    assert explained(slices("1g.5gb"), node(card()), theirs).fits_on == "theirs"
    [cause] = explained(slices("1g.5gb"), theirs, running=[slices("1g.5gb", name="h", nodeName="theirs")]).causes
    assert "needs 1, the best node has 0 free; the resource is nvidia.com/mig-1g.5gb" in cause
