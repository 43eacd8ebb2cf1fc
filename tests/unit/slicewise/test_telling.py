"""What `top` and `explain` say of a cluster that is given as objects."""

import json
import re

import pytest
import yaml

from protocol.codecs.reports import encode_memory
from slicewise.cli.commands.explain import _of_manifest
from slicewise.cli.commands.top import _Flags, _render
from slicewise.cluster.manifests import read_templates
from slicewise.cluster.report import describe_cluster
from slicewise.cluster.view import Cluster
from slicewise.explaining.explainer import Explainer, Surroundings
from tests.builders import ROOT, as_node, as_pod, card, container, node, pod, share
from tests.unit.ledgers import SETTINGS, holding
from tests.unit.placement.test_mig_placement import mig_cards

LONG_NODE = "gke-research-europe-west4-a100-highgpu-8g-spot-pool-5f3c9a1e-x7k2"
LONG_POD = "llama-3-70b-instruct-finetune-with-a-very-long-descriptive-name-worker-replica-7d9f8b6c5-x7k2p"


def cluster_of(*nodes, pods=()):
    cluster = Cluster(SETTINGS)
    for raw in nodes:
        cluster.put_node(as_node(raw))
    for raw in pods:
        cluster.put_pod(as_pod(raw, phase="Running" if "nodeName" in raw["spec"] else "Pending"))
    return cluster


def top(cluster, *, namespace=None, node=None):
    return _render(_Flags(json=False, watch=False, wide=False, namespace=namespace, node=node), cluster)


@pytest.fixture
def explained(tmp_path):
    def explain(cluster, manifest):
        (tmp_path / "m.json").write_text(json.dumps(manifest))
        explainer = Explainer(cluster, Surroundings.unknown())
        outcome = _of_manifest(cluster, explainer, read_templates(tmp_path / "m.json", ""), "default")
        return "\n".join(line for lines in outcome.paragraphs for line in lines), outcome.json

    return explain


def six_cards():
    return cluster_of(*(node(card(f"{name}0"), card(f"{name}1"), name=name) for name in "abc"))


def workload(kind, **spec):
    return {"kind": kind, "metadata": {"name": "w"}, "spec": spec}


def template(**asks):
    return {"spec": pod(container(**asks))["spec"]}


def test_top_fits_120_columns_with_long_names_and_shows_each_pod_s_use_and_age():
    card_id = "GPU-f95d0f14-f8f9-fb9e-e8f6-916cf29d890a"
    holder = holding(card_id, 18000, 30, on=LONG_NODE, name=LONG_POD)
    holder["metadata"]["annotations"]["slicewise.io/device-use"] = encode_memory({card_id: 12345})
    holder["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    raw = node(card(card_id, type="NVIDIA RTX PRO 6000 Blackwell Server Edition"), name=LONG_NODE)
    text = top(cluster_of(raw, pods=[holder, share(90000, name=f"{LONG_POD}-waits")]))
    assert max(map(len, text.splitlines())) <= 120
    [line] = [line for line in text.splitlines() if "uses 12345 MiB" in line]
    assert ("x7k2p  18000 MiB, 30 cores" in line, line.endswith("d")) == (True, True)
    assert "gpumem 90000" in text


def test_top_narrows_to_a_namespace_or_a_node():
    other = holding("b0", 1000, on="b", name="theirs")
    other["metadata"]["namespace"] = "other"
    cluster = cluster_of(
        *(node(card(f"{name}0"), name=name) for name in "ab"), pods=[holding("a0", 1, on="a", name="mine"), other]
    )
    for text in (top(cluster, namespace="default"), top(cluster, node="a")):
        assert ("default/mine" in text, "theirs" in text, "b0" in text) == (True, False, False)


@pytest.mark.parametrize(
    "spec", [{"unschedulable": True}, {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}]
)
def test_a_node_that_kubernetes_has_shut_offers_no_room(spec):
    cluster = cluster_of({**node(card()), "spec": spec})
    [shown] = describe_cluster(cluster)["nodes"]
    assert (shown["schedulable"], shown["largest"]["memory_mib"]) == (False, 0)
    assert ("n1 takes no new pods: the node is" in top(cluster), "MiB" in top(cluster)) == (True, False)


def test_a_card_with_no_core_left_is_full():
    assert "hami-core  full" in top(cluster_of(node(card()), pods=[holding("GPU-a", 1000, 100)]))


@pytest.mark.parametrize(
    ("manifest", "fit", "pods"),
    [
        (workload("Deployment", replicas=50, template=template(gpu=1, mem=10000)), 12, 50),
        (workload("Job", parallelism=8, template=template(gpu=1)), 6, 8),
        (workload("Job", parallelism=8, completions=4, template=template(gpu=1)), 4, 4),
    ],
)
def test_a_manifest_s_copies_are_fitted_together(explained, manifest, fit, pods):
    text, answer = explained(six_cards(), manifest)
    assert f"{fit} of {pods} fit" in text
    assert (answer["fits"], answer["pods"], answer["pods_that_fit"]) == (fit == pods, pods, fit)


@pytest.mark.parametrize(
    ("manifest", "roles"),
    [
        (
            workload(
                "PyTorchJob",
                pytorchReplicaSpecs={
                    "Master": {"replicas": 1, "template": template(gpu=1)},
                    "Worker": {"replicas": 7, "template": template(gpu=1)},
                },
            ),
            [("master", 1, 1), ("worker", 5, 7)],
        ),
        (
            workload(
                "RayCluster",
                headGroupSpec={"template": template()},
                workerGroupSpecs=[{"groupName": "gpus", "replicas": 4, "template": template(gpu=2)}],
            ),
            [("head", 1, 1), ("gpus", 3, 4)],
        ),
        (
            workload(
                "JobSet",
                replicatedJobs=[
                    {"name": name, "replicas": 2, "template": {"spec": {"parallelism": 2, "template": template(gpu=1)}}}
                    for name in ("one", "two")
                ],
            ),
            [("one", 4, 4), ("two", 2, 4)],
        ),
    ],
)
def test_each_role_of_a_distributed_job_gets_an_answer(explained, manifest, roles):
    answers = explained(six_cards(), manifest)[1]["answers"]
    assert [(each["pod"].removeprefix("default/w-"), each["pods_that_fit"], each["pods"]) for each in answers] == roles


@pytest.mark.parametrize(
    ("raw", "advice"),
    [
        (pod(container(gpu=1, limits={"nvidia.com/gpumemory": "4000"})), "did you mean nvidia.com/gpumem?"),
        (pod(container(gpu="0.5")), "write nvidia.com/gpu: 1 and nvidia.com/gpumem-percentage: 50"),
        (share(24), "for 24 GiB write 24Gi"),
        (share(1000, annotations={"nvidia.com/use-gputype": "H100"}), "the model H100, and the cluster has NVIDIA A30"),
    ],
)
def test_a_likely_slip_gets_what_was_meant(explained, raw, advice):
    assert advice in explained(six_cards(), raw)[0]


def test_explain_names_who_holds_the_room_and_a_failed_card():
    pods = [holding("GPU-a", 18000, name="big"), holding("GPU-a", 1000, name="small"), holding("GPU-b", 1, name="hit")]
    broken = card("GPU-b", health=False, slicewise={"version": 1, "fault": "Xid 79"})
    explainer = Explainer(cluster_of(node(card(), broken), pods=pods), Surroundings.unknown())
    answer = explainer.existing(as_pod(share(8000, schedulerName="hami-scheduler")))
    assert (answer.in_the_way, answer.change) == (["default/big"], "gpumem 5000 fits now on n1")
    assert explainer.existing(as_pod(pods[2])).notes == ["Its card GPU-b has failed, or cannot be used: Xid 79."]
    assert (
        "the scheduler volcano, which is not ours"
        in explainer.existing(as_pod(share(1, schedulerName="volcano"))).summary
    )


def test_a_mig_card_has_one_figure_of_free_memory():
    cluster = cluster_of(node(*mig_cards("A30")))
    answer = Explainer(cluster, Surroundings.unknown()).existing(as_pod(share(30000, schedulerName="hami-scheduler")))
    free_mib = describe_cluster(cluster)["nodes"][0]["devices"][0]["free_memory_mib"]
    assert f"the best card has {free_mib} MiB free" in answer.details[0]


def test_the_examples_of_the_users_guide_are_admitted_and_fit(explained):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tasks/using.md").read_text(), re.DOTALL)
    answers = [explained(six_cards(), yaml.safe_load(text)) for text in examples]
    assert [(answer["pods"], answer["pods_that_fit"]) for _, answer in answers] == [(2, 2), (1, 1), (1, 1), (1, 1)]


def test_a_model_whose_last_node_has_gone_is_no_longer_offered(explained):
    cluster = cluster_of(node(card(type="NVIDIA H100")), node(card(), name="n2"))
    cluster.put_node(as_node(node()))
    asked = share(1000, annotations={"nvidia.com/use-gputype": "H100"})
    assert "and the cluster has NVIDIA A30\n" in explained(cluster, asked)[0]


def test_the_manifests_of_the_gangs_guide_are_admitted_as_gangs(explained):
    texts = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tasks/gangs.md").read_text(), re.DOTALL)
    told = {raw["kind"]: explained(six_cards(), raw)[0] for raw in (next(yaml.safe_load_all(text)) for text in texts)}
    assert [kind for kind, text in told.items() if "refused" in text] == []
    # A LeaderWorkerSet's pods get their labels from its controller.
    assert [kind for kind, text in told.items() if "It is in a gang" not in text] == ["LeaderWorkerSet"]
