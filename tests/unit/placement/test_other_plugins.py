"""Slices that another plugin advertises by profile, beside our own MIG nodes."""

import jsonpatch
import pytest

from placement.search.other_plugins import OtherPlugins
from tests.builders import as_node, as_pod, container, node, pod, slices
from tests.unit.ledgers import SETTINGS, ledger_of, placed
from tests.unit.placement.test_mig_placement import mig_cards
from webhook.admission import WebhookSettings, admit

SMALL = "nvidia.com/mig-1g.5gb"
OURS = node(*mig_cards("A100-40GB"), name="ours", labels={"pool": "ours"})
THEIRS = node(name="theirs", labels={"pool": "theirs"}, allocatable={SMALL: "2", "nvidia.com/gpu": "1"})
TAINTED = {**THEIRS, "spec": {"taints": [{"key": "mig", "effect": "NoSchedule"}]}}
FULL = [slices("1g.5gb", name="holder", nodeName="theirs"), slices("1g.5gb", name="waiter")]


def admitted(raw, nodes, others=()):
    plugins = OtherPlugins(SETTINGS.families, ledger_of(*nodes).nodes)
    for record in map(as_node, nodes):
        record.metadata.uid = record.metadata.name
        plugins.nodes.put(record)
    for other in others:
        plugins.pods.put(as_pod(other))
    settings = WebhookSettings(SETTINGS.families, is_for_another_plugin=plugins.should_serve)
    return jsonpatch.apply_patch(raw, admit(as_pod(raw), settings).operations)


@pytest.mark.parametrize(
    ("raw", "nodes", "others", "whose"),
    [
        pytest.param(slices("1g.5gb"), [THEIRS], [], "theirs", id="only they have it"),
        pytest.param(slices("1g.5gb"), [THEIRS], FULL, "theirs", id="only they have it, and are full"),
        pytest.param(slices("1g.5gb"), [OURS], [], "ours", id="only we have it"),
        pytest.param(slices("1g.5gb"), [], [], "ours", id="nobody has it yet"),
        pytest.param(slices("1g.5gb"), [OURS, THEIRS], FULL[:1], "theirs", id="theirs go first"),
        pytest.param(slices("1g.5gb"), [OURS, THEIRS], FULL, "ours", id="theirs are held or waited for"),
        pytest.param(slices(*["1g.5gb"] * 3), [OURS, THEIRS], [], "ours", id="they have too few"),
        pytest.param(slices("1g.5gb", "3g.20gb"), [OURS, THEIRS], [], "ours", id="they lack one profile"),
        pytest.param(slices("1g.5gb"), [node(*mig_cards("A30")), THEIRS], FULL, "theirs", id="we lack the profile"),
        pytest.param(slices("1g.5gb", nodeSelector={"pool": "ours"}), [OURS, THEIRS], [], "ours", id="it selects ours"),
        pytest.param(slices("1g.5gb", nodeName="theirs"), [OURS, THEIRS], FULL, "theirs", id="it names theirs"),
        pytest.param(slices("1g.5gb"), [OURS, TAINTED], [], "ours", id="their taint"),
        pytest.param(
            slices("1g.5gb", tolerations=[{"operator": "Exists"}]), [OURS, TAINTED], [], "theirs", id="a toleration"
        ),
        pytest.param(slices("1g.5gb"), [node(allocatable={SMALL: "0"})], [], "ours", id="their plugin has gone"),
        pytest.param(
            slices("1g.5gb.shared"),
            [OURS, node(allocatable={f"{SMALL}.shared": "8"})],
            [],
            "theirs",
            id="a name that only they know",
        ),
    ],
)
def test_whose_slices_a_pod_gets(raw, nodes, others, whose):
    completed = admitted(raw, nodes, others)
    if whose == "theirs":
        assert completed == raw
    else:
        assert completed["spec"]["schedulerName"] == "hami-scheduler"
        assert placed(ledger_of(OURS), completed, on="ours")[0][0][0] == "GPU-0"
    assert admitted(completed, nodes, others) == completed


def test_our_scheduler_counts_their_slices_for_a_pod_that_names_it():
    ledger = ledger_of(OURS, THEIRS, running=FULL[:1])
    assert placed(ledger, slices("1g.5gb"), on="theirs") == []
    assert f"needs 2, the best node has 1 free; the resource is {SMALL}" in placed(
        ledger, slices("1g.5gb", "1g.5gb"), on="theirs"
    )
    assert "the best node has 0 free" in placed(ledger, slices("1g.5gb"), on="ours")


def test_a_container_that_also_sizes_a_share_is_still_refused():
    with pytest.raises(ValueError, match="asks for MIG slices by profile, which says all"):
        admitted(pod(container(mem=1000, limits={SMALL: "1"})), [THEIRS])
