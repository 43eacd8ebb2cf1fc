"""Room for jobs that have waited, and who may use it meanwhile."""

from placement.queues.reservations import LEFT_EMPTY_S
from placement.steps import run_to_end
from placement.victims.job import Job, Member
from protocol.gangs.wishes import Wishes
from tests.builders import as_pod
from tests.unit.queues.site import EPOCH_S, Site, asking
from tests.unit.queues.test_sharing import A100, H100, POOLS, PROTECTED, only_on, queues

AT_ONCE = "reserveAfter: 0s\nminRuntime: 0s\n"
BACKFILL = {"slicewise.io/backfill": "true"}
PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}}


def on(site, node_name):
    return [name for name, where in site.running().items() if where == node_name]


def test_a_big_job_starts_although_small_ones_never_stop_coming():
    for text, starts in (("reserveAfter: 10m", True), ("reserveAfter: never", False)):
        site = Site(text, 4, 4)
        site.fill("a", 8)
        site.submit(asking("a/big", 4))
        for number in range(8, 60):
            site.after(60)
            site.fill("a", 1, first=number)
            site.end(next(name for name in site.running() if name != "a/big"))
            assert number > 15 or not site.reserved()
        assert ("a/big" in site.running()) == starts


def test_the_reservation_moves_to_the_freest_node_and_frees_the_last():
    site = Site(AT_ONCE, 4, 4)
    site.fill("a", 8)
    site.submit(asking("a/big", 4))
    site.after()
    site.end(on(site, "n1")[0])
    site.submit(asking("a/small"))
    assert "CardReserved: the cards with room are kept for pod a/big" in site.messages["a/small"]
    site.end(*on(site, "n2")[:2])
    assert (site.running()["a/small"], site.reserved()) == ("n1", {"a/big": ["n2-0", "n2-1", "n2-2", "n2-3"]})


def test_a_whole_card_among_shares_reserves_one_card_also_against_soft_preferences():
    site = Site(AT_ONCE, 2)
    site.submit(asking("a/p0", percent=50), asking("a/p1", percent=20), asking("a/whole"))
    site.after()
    site.submit(asking("a/soft", percent=30, affinity=PREFERENCE), asking("a/more", percent=30))
    assert (site.reserved(), "a/soft" in site.running(), "a/more" in site.running()) == (
        {"a/whole": ["n1-0"]},
        True,
        False,
    )
    site.end("a/p1")
    assert "a/whole" in site.running()


def test_a_pod_that_ends_in_time_runs_there_and_the_start_is_known():
    site = Site(AT_ONCE, 2)
    site.submit(asking("a/first", activeDeadlineSeconds=1000), asking("a/big", 2))
    site.after(100)
    site.submit(
        asking("a/open"), asking("a/long", activeDeadlineSeconds=901), asking("a/short", activeDeadlineSeconds=400)
    )
    site.submit(asking("a/next", activeDeadlineSeconds=400))
    assert list(site.running()) == ["a/first", "a/short"]
    assert [each.starts_by_s for each in site.arbiter.reservations.all.values()] == [EPOCH_S + 1000]
    site.after(400)
    site.end("a/short")
    assert list(site.running()) == ["a/first", "a/next"]


def test_with_deadlines_it_takes_the_node_that_is_sure_to_be_free_first():
    site = Site(AT_ONCE, 2, 2)
    site.fill("a", 2, activeDeadlineSeconds=100)
    site.submit(asking("a/long", activeDeadlineSeconds=9000), asking("a/big", 2))
    site.after()
    assert site.reserved() == {"a/big": ["n1-0", "n1-1"]}


def test_backfill_is_evicted_only_once_that_lets_the_job_start():
    site = Site("reserveAfter: 0s", 2)
    site.submit(asking("a/first"), asking("a/big", 2))
    site.after()
    site.submit(asking("a/willing", marks=BACKFILL))
    site.after(9999)
    assert (list(site.running()), site.evicted) == (["a/first", "a/willing"], [])
    site.end("a/first")
    site.submit(asking("a/late", marks=BACKFILL))
    site.after()
    assert (list(site.running()), site.evicted) == (["a/big"], ["a/willing"])


def test_a_job_that_waits_for_h100s_keeps_nobody_off_a100s():
    site = Site(AT_ONCE + POOLS, [H100] * 2, [A100] * 2)
    site.submit(only_on("H100", asking("a/p")), only_on("H100", asking("a/big", 2)))
    site.after()
    site.fill("b", 3)
    site.submit(only_on("A100", asking("c/p")))
    site.after()
    assert (site.running("b"), len(site.reserved())) == ({"b/p0": "n2", "b/p1": "n2"}, 2)


def test_nothing_is_reserved_past_a_limit_or_of_what_protected_pods_hold():
    site = Site(queues(AT_ONCE, a="limit: 2", p="guarantee: 1"), 2, 2)
    site.submit(asking("a/one"), asking("x/p"), asking("p/forever", marks=PROTECTED), asking("a/big", 2))
    site.after()
    assert site.reserved() == {}
    site.submit(asking("b/big", 2))
    site.after()
    assert site.reserved() == {"b/big": ["n1-0", "n1-1"]}


def test_a_guarantee_and_a_higher_priority_pass_a_reservation():
    site = Site(queues("reserveAfter: 0s\n", g="guarantee: 1"), 4)
    site.submit(asking("a/first"), asking("a/big", 4))
    site.after()
    site.submit(asking("a/urgent", priority=5))
    site.fill("g", 2)
    assert list(site.running()) == ["a/first", "a/urgent", "g/p0"]


def test_all_of_a_node_is_kept_where_its_other_pods_would_take_the_cpu():
    site = Site(AT_ONCE, 4)
    small, big = asking("a/small"), asking("a/big", schedulerName="hami-scheduler")
    for raw, cpu in ((small, "3"), (big, "6")):
        raw["spec"]["containers"][0]["resources"]["limits"]["cpu"] = cpu
    site.submit(small)
    waiting = as_pod(big)
    site.line.join_unasked(Job.of_pod(waiting, Member(waiting, site.settings.fitter_for(waiting))))
    site.after()
    assert len(site.reserved()["a/big"]) == 4


def test_cards_that_stay_empty_are_given_up():
    site = Site(AT_ONCE, 2)
    site.submit(asking("a/first"), asking("a/big", 2))
    site.after()
    site.line.waiter(site.pods["a/big"]["metadata"]["uid"]).is_woken = True  # And kube-scheduler never comes.
    site._schedule = lambda name: None
    site.end("a/first")
    assert site.reserved()
    site.after(LEFT_EMPTY_S + 1)
    assert not site.reserved()


def test_a_gang_s_reservation_keeps_to_one_rack():
    site = Site(AT_ONCE)
    for name, rack in (("n1", "a"), ("n2", "b"), ("n3", "b"), ("n4", "a")):
        site.add_node(name, 2, labels={"rack": rack})
    site.fill("a", 8)
    site.end(*on(site, "n1"), on(site, "n2")[0], *on(site, "n3"))
    pods = [as_pod(asking(f"a/g{rank}", 2)) for rank in range(2)]
    members = tuple(Member(each, site.settings.fitter_for(each)) for each in pods)
    site.arbiter.put(Job("gang/a/g", members, "a", 0, 0.0, wishes=Wishes(within="rack")), is_alone=True)
    run_to_end(site.arbiter.keep_time())
    assert site.reserved() == {"a/g0": ["n2-0", "n2-1", "n3-0", "n3-1"]}
