"""Limits, guarantees, the order of service, and reclaim."""

import pytest

from placement.queues.admitting import judge_at_creation
from protocol.codecs.resize import read_wish
from protocol.errors import InputError
from scheduler import wire
from scheduler.features.resize.planning import draft_resize
from tests.builders import as_pod, container, init
from tests.unit.queues.site import Site, asking

PROTECTED = {"slicewise.io/preemptible": "false"}
POOLS = 'pools: {h100: {models: ["*H100*"]}, a100: {models: [A100]}}\n'
H100, A100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB"


def queues(head="minRuntime: 0s\n", **settings):
    """Each queue has the namespace of its name."""
    lines = (f"  {name}: {{namespaces: [{name}], {text}}}\n" for name, text in settings.items())
    return f"{head}queues:\n{''.join(lines)}"


def only_on(model, raw):
    raw["metadata"]["annotations"]["nvidia.com/use-gputype"] = model
    return raw


def verdict(site, raw):
    created = as_pod(raw)
    job = site.line.job_of(created, site.settings.fitter_for(created))
    return judge_at_creation(site.arbiter.bid_of(job), site.ledger.queues)


def test_a_pod_over_the_limit_waits_and_starts_once_there_is_room_under_it():
    site = Site(queues(a="limit: 1.5"), 2, 2)
    site.fill("a", 4, percent=50)
    assert site.held() == {"a": 1.5}
    assert "queue a is limited to 1.5 cards of pool default, holds 1.5, and this needs 0.5" in site.messages["a/p3"]
    site.after()
    site.end("a/p0")
    assert "a/p3" in site.running()


def test_a_parent_s_limit_holds_for_its_children_together():
    site = Site("queues: {r: {limit: 3}, r/a: {namespaces: [a]}, r/b: {namespaces: [b]}}", 8)
    site.fill("a", 2)
    site.fill("b", 2)
    assert site.held() == {"r": 3, "r/a": 2, "r/b": 1}
    site.end("a/p0")
    assert site.held() == {"r": 3, "r/a": 1, "r/b": 2}


def test_a_limit_on_one_pool_leaves_the_other_cards_of_a_mixed_node():
    site = Site(queues(POOLS, a="limit: {h100: 1}"), [H100, H100, A100])
    site.fill("a", 3)
    assert (site.held("h100"), site.held("a100")) == ({"a": 1}, {"a": 1})


def test_a_pod_goes_to_the_pool_where_it_is_within_its_guarantee():
    site = Site(queues(POOLS, a="guarantee: {a100: 1}"), [H100] * 2, [A100] * 4)
    site.submit(only_on("H100", asking("x/makes-n1-the-fullest")))
    site.fill("a", 2)
    assert site.running("a") == {"a/p0": "n2", "a/p1": "n1"}


def test_containers_count_by_the_cards_that_they_really_share():
    site = Site(queues(a="limit: 1"), 1)
    site.submit(asking("a/p", inits=[init(gpu=1, percent=100)]))
    assert site.held() == {"a": 1}
    site = Site(queues(a="limit: 1"), 2)
    two = asking("a/two", 1, percent=60)
    two["spec"]["containers"].append(container("other", gpu=1, percent=1, cores=60))  # Spread parts them.
    site.submit(two)
    assert (site.held(), "would pass its queue's limit" in site.messages["a/two"]) == ({}, True)


def test_two_protected_cards_of_60_percent_wait_under_a_guarantee_of_1():
    site = Site(queues(a="guarantee: 1"), 4)
    raw = asking("a/p", 2, percent=60, marks=PROTECTED)
    site.submit(raw, asking("a/borrower", 2, percent=60))
    assert (list(site.running()), verdict(site, raw).refusal) == (["a/borrower"], "")
    assert "guarantee of queue a, 1 card of pool default; they hold 0, and this needs 1.2" in site.messages["a/p"]


def test_protection_cannot_be_put_on_later_nor_the_queue_changed():
    site = Site(queues(a="", b="guarantee: 1") + "  other: {namespaces: [a], guarantee: 0}", 1)
    site.fill("a", 1)
    site.pods["a/p0"]["metadata"]["labels"] = {**PROTECTED, "slicewise.io/queue": "other"}
    site.show("a/p0")
    assert site.held() == {"a": 1}
    site.fill("b", 1)
    site.after()
    assert site.evicted == ["a/p0"]


def test_only_a_pod_that_could_never_fit_is_refused_at_creation():
    site = Site(queues(POOLS, a="limit: {h100: 1, a100: 2}"), [H100] * 4, [A100] * 4)
    assert verdict(site, asking("a/p", 2)).refusal == ""
    assert (
        "needs 2 cards of pool h100, and queue a is limited to 1"
        in verdict(site, only_on("H100", asking("a/p", 2))).refusal
    )
    assert "could never start" in verdict(site, asking("a/p", 3)).refusal
    assert verdict(site, asking("a/p", 3, schedulingGates=[{"name": "kueue"}])).refusal == ""
    with pytest.raises(InputError, match="neither"):
        verdict(site, asking("a/p", marks={"slicewise.io/preemptible": "flase"}))


@pytest.mark.parametrize("key", ["slicewise.io/queue", "kai.scheduler/queue", "scheduling.volcano.sh/queue-name"])
def test_a_pod_chooses_only_among_its_namespace_s_queues(key):
    site = Site("queues: {r/day: {namespaces: [a]}, r/night: {namespaces: ['a*']}, rich: {namespaces: [b]}}", 8)
    forged = asking("a/forged", marks={key: "rich"})
    site.submit(asking("a/night", 2, marks={key: "r.night"}), forged, asking("a/out", marks={key: "default"}))
    site.submit(asking("elsewhere/p", marks={key: "rich"}))
    assert site.held() == {"r": 4, "r/night": 2, "r/day": 2, "default": 1}
    assert (
        verdict(site, forged).warning == "this namespace has no queue 'rich', only r/day, r/night; the pod joins r/day"
    )


def test_room_goes_by_guarantee_then_by_weight_then_by_priority_and_age():
    site = Site(queues("minRuntime: 99h\n", a="weight: 1", b="weight: 2", g="guarantee: 1", z="weight: 0"), 8)
    site.fill("x", 8)
    for namespace, count in (("z", 1), ("a", 3), ("b", 4), ("g", 1)):
        site.fill(namespace, count)
        site.after()
    site.submit(asking("a/urgent", priority=5))
    expected = ["g/p0", "a/urgent", "b/p0", "b/p1", "a/p0", "b/p2", "b/p3", "a/p1", "a/p2", "z/p0"]
    site.configure(
        queues(
            "minRuntime: 99h\nreserveAfter: never\nhalfLife: 0s\n",
            a="weight: 1",
            b="weight: 2",
            g="guarantee: 1",
            z="weight: 0",
        )
    )
    assert site.order() == expected
    for number, name in enumerate(expected[:8]):
        site.end(f"x/p{number}")
        assert name in site.running()


def test_what_a_queue_has_borrowed_counts_against_it_and_fades():
    text = queues("halfLife: 1h\nreserveAfter: never\n", a="", b="")
    for pause_s, first in ((0, "b/p0"), (24 * 3600, "a/p4")):
        site = Site(text, 4)
        site.fill("a", 4)
        site.after(3600)
        assert site.ledger.queues.teams["a"].history == {"default": pytest.approx(2000)}
        site.end(*site.running())
        site.fill("x", 4)
        site.after(pause_s)
        site.fill("a", 1, first=4)
        site.after()
        site.fill("b", 1)
        site.end("x/p0")
        assert site.running().keys() - site.running("x").keys() == {first}


def test_siblings_borrow_first():
    text = "minRuntime: 0s\nqueues: {r/a: {guarantee: 2}, r/b: {namespaces: [b]}, c: {namespaces: [c], weight: 9}}"
    site = Site(text, 2)
    site.fill("c", 3)
    site.fill("b", 3)
    site.after()
    assert site.held() == {"r": 2, "r/b": 2}


def test_a_guarantee_is_taken_back_from_the_youngest_of_lowest_priority_and_no_further():
    site = Site(queues(a="guarantee: 2", b="guarantee: 2"), 4)
    for number, priority in enumerate((0, 0, 7, 900)):
        site.submit(asking(f"a/p{number}", priority=priority))
        site.after(10)
    site.fill("b", 1)
    site.after()
    assert site.evicted == ["a/p1"]
    site.fill("b", 2, first=1)
    site.after()
    assert (site.evicted, site.held()) == (["a/p1", "a/p0"], {"a": 2, "b": 2})


def test_backfill_goes_first_and_the_very_young_are_spared():
    site = Site(queues("minRuntime: 10m\n", b="guarantee: 2"), 2)
    site.submit(asking("a/plain"), asking("a/willing", priority=9, marks={"slicewise.io/backfill": "true"}))
    site.fill("b", 2)
    site.after(590)
    assert site.evicted == ["a/willing"]
    site.after(20)
    assert site.evicted == ["a/willing", "a/plain"]


def test_a_borrower_that_holds_only_shares_gives_up_one_card():
    site = Site(queues(b="guarantee: 1"), 2)
    site.fill("a", 8, percent=25)
    site.fill("b", 1)
    site.after()
    assert (len(site.evicted), site.held()) == (4, {"default": 1, "b": 1})


def test_a_queue_falls_below_its_guarantee_only_by_one_job_that_straddles_it():
    for sizes, evicted in (((1, 1, 1), []), ((2, 1), ["a/p0"])):
        site = Site(queues(a="guarantee: 2", b="guarantee: 2"), 2, 1, 1)
        for number, size in enumerate(sizes):
            site.submit(asking(f"a/p{number}", size))
        site.submit(asking("b/p", 2))
        site.after()
        assert site.evicted == evicted


def test_two_equal_queues_that_want_everything_settle():
    site = Site(queues(a="guarantee: 1", b="guarantee: 1"), 8)
    site.recreates = True
    site.fill("a", 12)
    site.fill("b", 12)
    for _ in range(200):
        site.after(3600)
    assert (site.held(), len(site.evicted)) == ({"a": 4, "b": 4}, 4)


def test_history_alone_evicts_nobody_and_borrowers_can_be_told_not_to():
    for head, evictions in (("", 3), ("borrowersReclaim: no\n", 1)):
        site = Site(queues(f"minRuntime: 0s\nhalfLife: 1h\n{head}", a="guarantee: 1", b="guarantee: 1"), 6)
        site.fill("a", 6)
        site.after(36000)
        site.fill("b", 6)
        site.after()
        assert len(site.evicted) == evictions


def test_a_file_without_guarantees_evicts_nobody():
    site = Site(queues(a="weight: 1", b="weight: 9"), 4)
    site.fill("a", 4)
    site.fill("b", 4)
    site.after(9999)
    assert site.evicted == []


def test_others_borrow_what_the_owner_s_job_cannot_use():
    site = Site(queues("minRuntime: 0s\nreserveAfter: 0s\n", b="guarantee: 4"), 2, 2)
    site.submit(asking("b/fits-no-node", 4))
    site.after()
    site.fill("a", 4)
    site.after(9999)
    assert (site.held(), site.evicted, site.reserved()) == ({"default": 4}, [], {})


def test_guarantees_are_scaled_when_nodes_fail():
    site = Site(queues(a="guarantee: 6", b="guarantee: 2"), 4, 4)
    site.feed.drop_node("n2")
    site.fill("a", 4)
    site.fill("b", 2)
    site.after()
    assert (site.held(), site.ledger.queues.short_pools()) == ({"a": 3, "b": 1}, ["default"])
    site.add_node("n2", 4)
    assert site.ledger.queues.teams["a"].guarantee == {"default": 6000}


def test_a_lowered_limit_evicts_nobody_and_new_pods_wait():
    site = Site(queues(a="guarantee: 1, limit: 3"), 4)
    site.fill("a", 3)
    site.configure(queues(a="guarantee: 1, limit: 1"))
    site.fill("a", 1, first=3)
    site.after()
    site.end("a/p0")
    assert (site.evicted, site.held()) == ([], {"a": 2})
    site.configure(queues(a="guarantee: 1, limit: 3"))
    site.after()
    assert site.held() == {"a": 3}


def test_the_pods_of_a_removed_queue_run_on_under_default():
    site = Site(queues(a="guarantee: 2"), 4)
    site.fill("a", 2)
    site.configure("queues: {heir: {namespaces: [a]}}")
    site.after()
    assert (site.evicted, site.held()) == ([], {"default": 2})


def test_without_the_file_nothing_is_capped_and_pods_that_ran_before_it_count():
    site = Site(None, 4)
    site.fill("a", 2)
    site.configure(queues(a="limit: 2"))
    site.fill("a", 1, first=2)
    assert site.held() == {"a": 2}
    site.configure(None)
    site.line.room_on("n1")
    site.after()
    assert len(site.running()) == 3


def test_a_victim_that_hangs_stays_charged_and_nobody_else_goes_for_it():
    site = Site(queues(b="guarantee: 1"), 2)

    def hang(victim):
        site.evicted.append(victim.pod)
        site.pods[victim.pod]["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
        site.show(victim.pod)

    site.evict = hang
    site.fill("a", 2)
    site.fill("b", 1)
    for _ in range(5):
        site.after(600)
    assert (len(site.evicted), site.held()) == (1, {"default": 2})
    site.end(*site.evicted)
    assert site.held() == {"default": 1, "b": 1}


def test_a_share_that_grows_is_checked_like_a_new_pod():
    site = Site(queues(a="limit: 0.5"), 1)
    raw = asking("a/p", percent=1)
    raw["spec"]["containers"] = [container(gpu=1, mem=2400, cores=40)]
    site.submit(raw)
    site.ledger.nodes["n1"].inventory.__dict__["has_agent"] = True

    def grow(wish):
        running = as_pod(site.pods["a/p"], phase="Running")
        return draft_resize(site.ledger.draft(), running, read_wish(wish), site.settings.families)

    assert grow("gpumem=12000").target.memory_mib == 12000
    with pytest.raises(InputError, match=r"limited to 0\.5 cards of pool default, holds 0\.4, and this needs 0\.2"):
        grow("gpumem=14400")


def test_priority_preempts_only_within_a_queue_also_at_its_limit():
    site = Site(queues(a="limit: 1", b=""), 3, preempts=True)
    site.submit(asking("a/low"), asking("b/low", priority=-5), asking("a/high", priority=5))
    site.after()
    assert site.evicted == ["a/low"]
    site.submit(asking("b/other"), asking("c/highest", priority=99))
    site.after()
    assert site.evicted == ["a/low"]


def test_kube_scheduler_may_not_preempt_in_another_queue():
    site = Site(queues(a="guarantee: 1", b=""), 1, 1)
    site.submit(asking("a/p"), asking("b/p"))
    nodes = site.running()
    victims = {nodes[name]: {"Pods": [{"UID": raw["metadata"]["uid"]}]} for name, raw in site.pods.items()}
    urgent = asking("b/urgent", priority=9)
    args = wire.msgspec.convert({"Pod": urgent, "NodeNameToMetaVictims": victims}, wire.PreemptArgs)
    assert list(site.extender.preempt(args).node_name_to_meta_victims) == [nodes["b/p"]]


def test_a_queue_of_kueue_s_has_its_limit_but_neither_takes_nor_gives():
    site = Site(queues(k="managedBy: Kueue, limit: 2", k2="managedBy: kueue, guarantee: 1", b="guarantee: 2"), 3)
    site.fill("k", 3)
    site.fill("a", 1)
    site.fill("k2", 1)
    site.after()
    assert (site.held(), site.evicted) == ({"k": 2, "default": 1}, [])
    site.end("k2/p0")
    site.fill("b", 2)
    site.after()
    assert (site.held(), site.evicted) == ({"k": 2, "b": 1}, ["a/p0"])


def test_a_waiting_pod_that_kube_scheduler_retries_first_does_not_pass_those_ahead():
    site = Site(queues(a="", b=""), 2)
    site.fill("a", 3)
    site.fill("b", 1)
    site.feed.drop_pod(site.pods.pop("a/p0")["metadata"]["uid"])
    site._schedule("a/p2")
    assert "QueueWaiting" in site.messages["a/p2"]
    site.after()
    assert list(site.running()) == ["a/p1", "b/p0"]
