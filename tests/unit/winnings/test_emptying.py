import random
from collections import Counter

import msgspec
import pytest

from placement.moves.movable import why_it_stays
from protocol.objects import Node
from slicewise.cluster.view import Cluster
from slicewise.config.prices import Prices
from slicewise.winnings.idle import describe_idle
from slicewise.winnings.planning import Terms, describe_plan, plan_for
from tests.builders import ALLOCATED, as_pod, card, container, node, pod
from tests.unit.ledgers import SETTINGS

NOW_S = 1_800_000_000
MOVABLE = {"slicewise.io/movable": "true"}


def bound(name, on, card_id=None, mem=0, *, cpu=1, owner="ReplicaSet", labels=MOVABLE, annotations=None, **spec):
    asks = {"gpu": 1, "mem": mem} if card_id else {}
    annotations = {**({ALLOCATED: f"{card_id},NVIDIA,{mem},0:;"} if card_id else {}), **(annotations or {})}
    raw = pod(container(limits={"cpu": str(cpu)}, **asks), name=name, labels=labels, annotations=annotations)
    raw["spec"] |= {"nodeName": on, "schedulerName": SETTINGS.scheduler_name, **spec}
    raw["spec"]["containers"][0]["resources"]["requests"] = {"cpu": str(cpu)}
    raw["metadata"]["ownerReferences"] = [{"kind": owner, "uid": "owner", "controller": True}] if owner else []
    return as_pod({**raw, "status": {"phase": "Running", "startTime": "2026-01-01T00:00:00Z"}})


def cluster_of(nodes, pods):
    cluster = Cluster(SETTINGS)
    for raw in nodes:
        cluster.put_node(msgspec.convert(raw, Node))
    for each in pods:
        cluster.put_pod(each)
    return cluster


def planned(cluster, max_moves=None):
    return describe_plan(cluster, plan_for(cluster, Terms(NOW_S, 600), max_moves=max_moves), Prices())


@pytest.mark.parametrize("seed", range(25))
def test_a_plan_fits_in_any_order_and_leaves_its_nodes_empty(seed):
    draw, names = random.Random(seed), [f"n{number}" for number in range(12)]
    nodes = [node(card(f"{name}-0"), card(f"{name}-1"), name=name, labels={"zone": name[-1]}) for name in names]
    nodes[0]["spec"] = {"unschedulable": True}
    pods, taken = {}, Counter()
    for number in range(30):
        on, mem, cpu = draw.choice(names), draw.choice([2000, 6000, 12000]), draw.choice([1, 2])
        card_id = f"{on}-{draw.randrange(2)}"
        if taken[card_id] + mem <= 24000 and taken[on] + cpu <= 8:
            taken.update({card_id: mem, on: cpu})
            is_movable, selector = draw.random() < 0.9, {"zone": on[-1]} if draw.random() < 0.1 else None
            made = bound(
                f"p{number}", on, card_id, mem, cpu=cpu, labels=MOVABLE if is_movable else {}, nodeSelector=selector
            )
            pods[made.full_name] = made, mem, cpu, is_movable
    limit = draw.choice([None, 4])
    plan = planned(cluster_of(nodes, [each[0] for each in pods.values()]), limit)

    assert 0 < len(plan["moves"]) <= (limit or 30)
    for move in plan["moves"]:
        made, mem, cpu, is_movable = pods.pop(move["pod"])
        assert is_movable
        assert taken[move["to"]] > 0
        assert move["to"] not in ("n0", *plan["emptied"])
        assert made.spec.node_selector in (None, {"zone": move["to"][-1]})
        taken.update({move["devices"][0]: mem, move["to"]: cpu})
    assert all(amount <= (24000 if "-" in key else 8) for key, amount in taken.items())
    assert {each[0].spec.node_name for each in pods.values()}.isdisjoint(plan["emptied"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, ""),
        ({"volumes": [{"emptyDir": {"medium": "Memory"}}]}, ""),
        ({"labels": {}}, "neither it nor its namespace"),
        ({"owner": None}, "no controller"),
        ({"owner": "DaemonSet"}, "no controller"),
        ({"volumes": [{"emptyDir": {}}]}, "local volume"),
        ({"volumes": [{"hostPath": {"path": "/x"}}]}, "local volume"),
        ({"volumes": [{"persistentVolumeClaim": {}}]}, "its volumes"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "do-not-disrupt"),
        ({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}, "safe-to-evict"),
        ({"annotations": {"slicewise.io/preemptible": "false"}}, "not preemptible"),
    ],
)
def test_which_pods_stay(fields, cause):
    why = why_it_stays(bound("p", "n1", "a", 1000, **fields), (), is_in_a_gang=False)
    assert (bool(why), cause in why) == (bool(cause), True)


@pytest.mark.parametrize(("fields", "moves"), [({"owner": "DaemonSet"}, 1), ({}, 2), ({"labels": {}}, 0)])
def test_a_pod_without_cards_goes_with_its_node_or_moves_or_keeps_it(fields, moves):
    nodes = [node(card("a"), name="n1"), node(card("b"), name="n2")]
    pods = [bound("p", "n1", "a", 1000), bound("q", "n2", "b", 1000, labels={}), bound("cpu", "n1", **fields)]
    assert len(planned(cluster_of(nodes, pods))["moves"]) == moves


@pytest.mark.parametrize(("scheduler", "moves"), [("default-scheduler", 1), ("volcano", 0)])
def test_a_pod_moves_only_if_its_replacement_would_come_to_us(scheduler, moves):
    nodes = [node(card("a"), name="n1"), node(card("b"), name="n2")]
    pods = [bound("p", "n1", "a", 1000, schedulerName=scheduler), bound("q", "n2", "b", 1000, labels={})]
    assert len(planned(cluster_of(nodes, pods))["moves"]) == moves


def test_a_smaller_size_is_a_fifth_above_the_peak():
    report = '{"version":1,"at":1,"peakMib":{"main":%d}}'
    pods = [
        bound(name, "n1", "a", 12000, annotations={"slicewise.io/activity": report % peak})
        for name, peak in (("small", 2000), ("right", 9000))
    ]
    [row] = describe_idle(cluster_of([node(card("a"))], pods), now_s=NOW_S)["oversized"]
    assert (row["pod"].endswith("/small"), row["suggestedMiB"], row["cards"]) == (True, 2560, 0.393)
