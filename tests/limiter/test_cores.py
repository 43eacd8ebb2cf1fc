"""Shares of a card's time, in the fake driver's model. Half a minute passes on a virtual clock."""

import select
import time

import pytest

from vendors.nvidia.limits.files import Command, CorePolicy

DIRECT, TWINS = ("direct",), ("proc12", "twins")
SHORT, LONG = ("kernel", 500, 20), ("kernel", 50_000, 1)


@pytest.fixture
def compete(shipped, virtual_time):
    return lambda *jobs, seconds=30, **options: shipped.compete(jobs, seconds=seconds, clock=virtual_time, **options)


def about(*percents, points=3):
    return pytest.approx(list(percents), abs=points)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (SHORT, SHORT),
        (("kernel", 2000, 1), ("kernel", 2000, 1)),
        (("wide", 500, 20), ("kernel", 5000, 200)),
        (("graph", 8000, 4), ("ex", 500, 20)),
        (LONG, LONG),
        (LONG, SHORT),
    ],
    ids=["short", "each one awaited", "wide grid, deep queue", "graph", "long", "long and short"],
)
def test_shares_of_20_and_60_hold(shipped, compete, first, second):
    jobs = (shipped.box(1000, cores=20), DIRECT, *first), (shipped.box(1000, cores=60), TWINS, *second)
    assert compete(*jobs) == about(20, 60, points=5)


@pytest.mark.parametrize("route", [DIRECT, TWINS], ids="-".join)
@pytest.mark.parametrize("how", ["kernel", "ex", "cooperative", "graph"])
def test_force_throttles_a_lone_container_at_every_entry_point_with_no_monitor(node, virtual_time, how, route):
    node.configure(core_policy=CorePolicy.FORCE)
    jobs = [(node.box(1000, cores=30), route, how, 2000, 5)]
    if node.library:  # The sanitizers have their own clock functions, so only the mechanism is exercised.
        client = jobs[0][0].start(*route)
        client.do("work", how, 2000, 5, 120)
        assert (node.boxes[0].usage().delays > 0, node.boxes[0].usage().measured_ns > 0) == (True, True)
    else:
        assert node.compete(jobs, seconds=10, clock=virtual_time, supervised=False) == about(30, points=1)


def test_a_pod_with_two_cards_has_its_share_of_each(shipped, compete):
    jobs = [(shipped.box(1000, 1000, cores=30), DIRECT, *SHORT), (shipped.box(1000, 1000, cores=60), DIRECT, *SHORT)]
    assert compete(*jobs) == about(30, 60, points=5)


def test_a_container_s_processes_split_one_share(shipped, compete):
    box = shipped.box(1000, cores=40, GPU_CORE_UTILIZATION_POLICY="force")
    assert sum(compete((box, DIRECT, *SHORT), (box, DIRECT, *SHORT))) == pytest.approx(40, abs=5)


def test_streams_that_run_side_by_side_pay_once(shipped, compete):
    box = shipped.box(1000, cores=30, GPU_CORE_UTILIZATION_POLICY="force")
    assert compete((box, DIRECT, "streams", 1000, 10)) == about(60)


def test_a_neighbour_without_a_share_does_not_eat_into_ours(shipped, compete):
    jobs = (shipped.box(1000, cores=40), DIRECT, *SHORT), (shipped.box(1000), DIRECT, *SHORT)
    assert compete(*jobs) == about(40, 60, points=5)


def test_a_container_below_its_share_never_waits(shipped, compete):
    box = shipped.box(1000, cores=20, GPU_CORE_UTILIZATION_POLICY="force")
    assert (compete((box, DIRECT, "kernel", 1000, 2, 18_000)), box.usage().delays) == (about(10, points=0.2), 0)


@pytest.mark.parametrize(
    ("settings", "env", "expected"),
    [
        ({}, {}, 100),
        ({"core_policy": CorePolicy.FORCE}, {"GPU_CORE_UTILIZATION_POLICY": "disable"}, 20),
        (
            {"core_policy": CorePolicy.FORCE, "opt_out_namespaces": {"default"}},
            {"GPU_CORE_UTILIZATION_POLICY": "disable"},
            100,
        ),
        ({"core_policy": CorePolicy.FORCE, "observe_only": True}, {}, 100),
    ],
    ids=["default", "a pod cannot disable it", "unless it may opt out", "observing"],
)
def test_whether_a_lone_container_may_pass_its_share(shipped, compete, settings, env, expected):
    shipped.configure(**settings)
    box = shipped.box(1000, cores=20, **env)
    assert compete((box, DIRECT, *SHORT), seconds=5) == about(expected)
    assert (box.usage().delays > 0) == (expected == 20 or "observe_only" in settings)


def test_disable_leaves_neighbours_to_the_driver(shipped, compete):
    shipped.configure(core_policy=CorePolicy.DISABLE)
    jobs = (shipped.box(1000, cores=20), DIRECT, *SHORT), (shipped.box(1000, cores=60), DIRECT, *SHORT)
    assert compete(*jobs, seconds=5) == about(50, 50)


def test_a_low_priority_yields_to_a_high_one(shipped, compete):
    high, low = shipped.box(1000, cores=30, CUDA_TASK_PRIORITY=0), shipped.box(1000, cores=70)
    assert compete((high, DIRECT, *SHORT), (low, DIRECT, *SHORT)) == about(98, 2)


def test_a_pause_ends_by_itself_when_the_monitor_has_died(node):
    box = node.box(1000)
    client = box.start()
    box.rewrite(command=Command.PAUSE, expires_ns=(expires_ns := time.monotonic_ns() + 3 * 10**8))
    client.do("launch", 10)
    assert time.monotonic_ns() >= expires_ns
    box.rewrite(expires_ns=time.monotonic_ns() + 3600 * 10**9)  # As one from before a reboot may be.
    client.do("launch", 10)


def test_a_capture_is_neither_held_nor_broken(node):
    node.configure(core_policy=CorePolicy.FORCE)
    box = node.box(1000, cores=50)
    client = box.start()
    assert client.do("capture", 50) == [1]
    box.rewrite(command=Command.PAUSE, expires_ns=time.monotonic_ns() + 25 * 10**9)
    assert (client.do("capture", 0), time.monotonic_ns() < box.limits().cards[0].expires_ns) == ([1], True)
    client.send("launch", 10)
    assert select.select([client.process.stdout], [], [], 0.1)[0] == []
    box.rewrite(command=Command.RUN)
    assert client.answer() == [0]


def test_activity_is_recorded_on_the_right_card_while_nothing_is_throttled(node):
    box = node.box(1000, 1000)
    client = box.start(opened=(0, 1))
    for _ in range(2):
        before_ns = time.monotonic_ns()
        client.do("launch", 10), client.do("launch", 10)
        assert [box.usage(position).last_launch_ns > before_ns for position in (0, 1)] == [False, True]
        node.supervise()
    assert box.usage(1).measured_ns == 0


@pytest.mark.parametrize("driver", [{}, {"FAKE_NO_IDS": "1"}], ids=["CUDA 12", "CUDA 11"])
def test_throttled_threads_survive_contexts_that_come_and_go(node, driver):
    node.configure(core_policy=CorePolicy.FORCE)
    box = node.box(900, cores=90)
    client = box.start(opened=(), **driver)
    for seed in range(3):
        client.do("open", 0), client.do("churn", 4, 200, seed), client.do("launch", 10), client.do("close", 0)
    assert (box.usage().held_bytes, box.usage().measured_ns > 0) == (0, True)
