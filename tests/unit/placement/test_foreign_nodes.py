"""Nodes that NVIDIA's own plugin serves, and nodes of ours that must not be taken for such."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement.ledger.feed import Feed
from placement.state.quota import Quota
from protocol import keys
from tests.builders import ALLOCATED, ASSIGNED_NODE, HANDSHAKE, as_node, as_pod, card, container, node, pod, share
from tests.unit.ledgers import SETTINGS, holding, ledger_of, placed

DISCOVERED = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}
OUR_PLUGIN = {"app.kubernetes.io/name": "slicewise", "app.kubernetes.io/component": "device-plugin"}


def foreign(count=2, *, labels=DISCOVERED, healthy=None, **fields):
    raw = node(allocatable={"nvidia.com/gpu": str(count)}, labels=labels, **fields)
    if healthy is not None:
        raw["status"]["allocatable"] = {**raw["status"]["allocatable"], "nvidia.com/gpu": str(healthy)}
    return as_node(raw)


def whole(count=1, **fields):
    return pod(container(gpu=count), **fields)


def running(raw):
    return as_pod({**raw, "spec": {**raw["spec"], "nodeName": "n1"}}, phase="Running")


def fed(*objects, **settings):
    ledger = ledger_of()
    feed = Feed(replace(SETTINGS, **settings), ledger)
    for each in objects:
        (feed.put_pod if hasattr(each, "full_name") else feed.put_node)(each)
    return ledger, feed


def fits(ledger, raw):
    return not isinstance(placed(ledger, raw), str)


@pytest.mark.parametrize(
    ("raw", "refusal"),
    [
        (whole(2), ""),
        (pod(container(gpu=1, percent=100, cores=100)), ""),
        (whole(annotations={"nvidia.com/use-gputype": "H100 80GB"}), ""),
        (whole(3), "NodeInsufficientDevice"),
        (share(1000), "gives out only whole cards"),
        (share(81559), "gives out only whole cards"),
        (pod(container(gpu=1, cores=50)), "gives out only whole cards"),
        (whole(annotations={"nvidia.com/use-gputype": "T4"}), "CardTypeMismatch"),
        (whole(annotations={"nvidia.com/nouse-gpuuuid": "GPU-a"}), "lets nobody choose"),
    ],
)
def test_it_takes_whole_cards_and_no_share(raw, refusal):
    outcome = placed(fed(foreign())[0], raw)
    assert refusal in outcome if refusal else isinstance(outcome, list), outcome


def test_it_can_be_turned_off():
    assert placed(fed(foreign(), foreign_nodes=False)[0], whole()).startswith("node unregistered")


def test_a_card_that_the_kubelet_no_longer_counts_is_not_given():
    ledger, _ = fed(foreign(3, healthy=2), running(whole(name="a")))
    assert (fits(ledger, whole(1)), fits(ledger, whole(2))) == (True, False)


def test_its_cards_count_in_quotas_at_their_labelled_size():
    ledger, _ = fed(foreign(), running(whole(2)))
    quota = Quota("default", "q", {})
    assert [ledger.quotas.used(quota, f"nvidia.com/{name}") for name in ("gpu", "gpumem", "gpucores")] == [
        2,
        163118,
        200,
    ]


def plugin_pod(namespace):
    made = running(pod(container(), name="plugin", labels=OUR_PLUGIN))
    made.metadata.namespace = namespace
    return made


@pytest.mark.parametrize(
    "history",
    [
        pytest.param([foreign(10), plugin_pod("kube-system")], id="our plugin's pod is there"),
        pytest.param([plugin_pod("kube-system"), foreign(10)], id="and was seen first"),
        pytest.param([foreign(10, annotations={HANDSHAKE: "Deleted_2026-01-01 00:00:00"})], id="it has a handshake"),
        pytest.param([foreign(10), running(holding("GPU-a", 1000))], id="a pod has a share there"),
        pytest.param([as_node(node(card())), foreign(10)], id="its register was wiped"),
    ],
)
def test_a_node_of_ours_with_a_late_or_lost_register_is_not_taken_for_one(history):
    ledger, _ = fed(*history, rival_namespaces=frozenset({"kube-system"}))
    assert placed(ledger, whole()).startswith("node unregistered")


def test_a_tenant_cannot_close_it_with_our_plugin_s_labels():
    assert fits(fed(foreign(), plugin_pod("tenant"), rival_namespaces=frozenset({"kube-system"}))[0], whole())


def test_a_node_that_goes_back_keeps_counting_its_adopted_pod():
    booked = {ALLOCATED: "GPU-a,NVIDIA,24000,100:;", ASSIGNED_NODE: "n1", keys.ADOPTED: "1"}
    ledger, feed = fed(as_node(node(card("GPU-a"), card("GPU-b"))), running(whole(name="a", annotations=booked)))
    assert placed(ledger, whole()) == [[("GPU-b", 24000, 100)]]
    feed.put_node(foreign(20, healthy=0))
    feed.put_node(foreign(2))
    assert (fits(ledger, whole(1)), fits(ledger, whole(2))) == (True, False)


def test_our_cards_are_not_given_while_a_pod_of_the_other_plugin_is_not_adopted():
    ledger, feed = fed(foreign(), running(whole(name="a")), as_node(node(card("GPU-a"), card("GPU-b"))))
    assert "default/a" in placed(ledger, share(1000))
    feed.drop_pod("uid-a")
    assert fits(ledger, share(1000))


@given(st.lists(st.tuples(st.sampled_from(["size", "a", "b", "c", "d"]), st.integers(0, 4)), max_size=20))
def test_what_fits_is_always_the_allocatable_less_what_its_pods_hold(events):
    ledger, feed = fed(foreign(4))
    size, held = 4, {}
    for what, count in events:
        if what == "size":
            size = count
            feed.put_node(foreign(4, healthy=size))
            continue
        feed.drop_pod(f"uid-{what}")
        held[what] = count
        if count:
            feed.put_pod(running(whole(count, name=what)))
    most = max((count for count in range(1, 5) if fits(ledger, whole(count))), default=0)
    assert most == max(size - sum(held.values()), 0)
