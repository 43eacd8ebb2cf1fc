import weakref

import pytest

from placement.ledger.ledger import Change
from placement.state.quota import Quota
from protocol.refusals import Refusal
from tests.builders import as_node, as_pod, card, container, node, pod, share, slices
from tests.unit.ledgers import fitter_for, holding, ledger_of
from tests.unit.placement.test_mig_placement import mig_cards

BOTH = ["n1", "n2"]


def place(draft, raw, names=BOTH):
    outcome = draft.place(as_pod(raw), fitter_for(raw), names)
    return str(outcome) if isinstance(outcome, Refusal) else outcome.node


def with_cpus(cpus, name):
    return pod(container(gpu=1, mem=1000, limits={"cpu": str(cpus)}), name=name)


def test_a_draft_counts_the_cpu_of_the_members_that_kube_scheduler_has_not_seen():
    draft = ledger_of(node(card()), node(card(), name="n2")).draft()
    assert sorted(place(draft, with_cpus(6, name)) for name in "ab") == BOTH
    assert place(draft, with_cpus(6, "c")) == (
        "NodeInsufficientResource: needs 6000, the best node has 2000 free; the resource is cpu, in thousandths"
    )


@pytest.mark.parametrize(
    ("node_fields", "pod_fields", "cause"),
    [
        ({"taints": [{"key": "k", "effect": "NoSchedule"}]}, {}, "the pod does not tolerate the taint k:NoSchedule"),
        ({"unschedulable": True}, {}, "the node is cordoned"),
        ({}, {"nodeSelector": {"zone": "b"}}, "the node lacks the label zone=b"),
    ],
)
def test_a_draft_obeys_taints_and_selectors(node_fields, pod_fields, cause):
    ledger = ledger_of(node(card()))
    ledger.set_rules(as_node({**node(labels={"zone": "a"}), "spec": node_fields}))
    draft = ledger.draft()
    assert place(draft, share(1000, **pod_fields)) == f"NodeRuledOut: {cause}"
    assert place(draft, share(1000, tolerations=[{"operator": "Exists"}])) == "n1"


def test_a_commit_holds_all_or_nothing():
    ledger = ledger_of(node(card()), node(card(), name="n2"))
    draft = ledger.draft()
    assert sorted(place(draft, share(20000, name=name)) for name in "ab") == BOTH
    ledger.reserve(as_pod(share(5000)), fitter_for(share(5000)), ["n2"])
    refusal = ledger.commit(draft, reason="Test")
    assert (refusal.needed, refusal.available, ledger.holds()) == (20000, 19000, {})
    ledger.cancel("uid-p")
    assert isinstance(ledger.commit(draft, reason="Test"), Change)
    assert ledger.holds().keys() == {"uid-a", "uid-b"}


def test_victims_stay_charged_so_that_a_hold_lets_nobody_in_early():
    ledger, urgent = ledger_of(node(card()), running=[holding("GPU-a", 20000, name="low")]), share(20000)
    draft = ledger.draft()
    draft.remove("uid-low")
    place(draft, urgent)
    [victim] = ledger.commit(draft, reason="Test").holds["uid-p"].awaited
    assert (victim.full_name, ledger.reserve(as_pod(urgent), fitter_for(urgent), BOTH)) == ("default/low", None)
    ledger.release("uid-low")
    assert ledger.reserve(as_pod(urgent), fitter_for(urgent), BOTH).node == "n1"


def test_held_cpu_keeps_out_a_pod_that_kube_scheduler_has_let_through():
    ledger, other = ledger_of(node(card())), with_cpus(4, "other")
    draft = ledger.draft()
    place(draft, with_cpus(6, "held"))
    ledger.commit(draft, reason="Test")
    assert ledger.reserve(as_pod(other), fitter_for(other), ["n1"]) is None
    [(_, refusal)] = ledger.verdicts(fitter_for(other), ["n1"])
    assert "some is held for a pod that waits" in str(refusal)
    assert ledger.start_binding(as_pod(other), fitter_for(other), "n1") == refusal


def test_a_hold_ends_at_its_deadline(clock):
    ledger = ledger_of(node(card()), clock=clock)
    draft = ledger.draft()
    place(draft, share(1000))
    ledger.commit(draft, reason="Test", lasts_s=10)
    for seconds, holds in ((9, 1), (1, 0)):
        clock.now += seconds
        ledger.lapse_holds()
        assert len(ledger.holds()) == holds


def test_slices_of_one_draft_never_overlap():
    ledger = ledger_of(node(*mig_cards("A30")))
    draft, outcomes = ledger.draft(), []
    for name in "abc":
        raw = slices("2g.12gb", name=name)
        raw["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "1"
        outcomes.append(place(draft, raw).partition(":")[0])
    assert outcomes == ["n1", "n1", "CardMigTopologyInfeasible"]
    masks = [
        load.mask for hold in ledger.commit(draft, reason="Test").holds.values() for load in hold.booking.loads.values()
    ]
    assert sorted(masks) == [0b0011, 0b1100]


def test_a_second_search_with_the_same_fitter_leaves_the_first_one_s_quota_alone():
    ledger = ledger_of(node(card()), node(card(), name="n2"), running=[holding("GPU-a", 10000, name="low")])
    ledger.quotas.set_quota(Quota("default", "q", {"nvidia.com/gpumem": 20000}))
    fitter = fitter_for(pod(container(gpu=1, percent=50)))
    first = ledger.fits(fitter, BOTH)
    assert not isinstance(ledger.place(fitter, "n1", without=["uid-low"]), Refusal)
    assert list(first) == []


def test_a_dropped_draft_is_freed_without_the_garbage_collector():
    """The scheduler leaves long-lived objects out of its collections."""
    draft = ledger_of(node(card())).draft()
    assert [place(draft, share(1000, name=name)) for name in "ab"] == ["n1", "n1"]
    dropped = weakref.ref(draft)
    del draft
    assert dropped() is None
