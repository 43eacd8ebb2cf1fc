"""The short soak, and faults that are planted to see the checker find them. They share a cluster."""

import json
import os
import subprocess
import sys

import pytest

from tests.builders import LOCK, SLICES, container, member, pod, share
from tests.chaos.checker.pods import NOMINATION, REPLIES
from tests.chaos.faults import Lengths
from tests.chaos.memory import MemoryWatch
from tests.chaos.moves import empty_nodes
from tests.chaos.site import MAIN
from tests.chaos.soak import soak_cluster
from tests.cluster import BY_HAND, Space, eventually

SEED = int(os.environ.get("CHAOS_SEED", "1"))
CORDON = "hami.io/device-cordon"


class MainSpace(Space):
    def __init__(self, plane, writer):
        """The soak has made its namespace already."""
        self.plane, self.api, self.writer = plane, plane.client, writer
        self.name, self.pods = MAIN, f"/api/v1/namespaces/{MAIN}/pods"


@pytest.fixture(scope="module")
def soak(tmp_path_factory):
    lengths = Lengths(outage_s=2, local_s=6)
    with soak_cluster(tmp_path_factory.mktemp("soak"), nodes=10, seed=SEED, lengths=lengths, urgent_rate=0.3) as it:
        yield it


@pytest.fixture
def space(soak):
    """For planting faults in an empty cluster, of which nothing has been reported yet."""
    site = soak.site
    soak.clear()
    soak.remove_queues()
    soak.checker.violations = set()
    soak.disturbances.forget()
    return MainSpace(site.plane, site.plane.client_for(site.release.scheduler_token))


def assert_found(soak, violations):
    eventually(lambda: len(soak.checker.violations) >= len(violations))
    assert soak.checker.violations == violations


@pytest.mark.timeout(900)
def test_nothing_is_over_committed_misplaced_leaked_or_left_waiting(soak):
    soak.define_queues()
    soak.churn(280, soak.faults.kinds)
    problems = soak.calm() or soak.claim_a_guarantee()
    print(f"\nseed {SEED}: {soak.summary()}")
    assert problems == set()
    soak.assert_that_it_did_its_work()
    assert empty_nodes(soak) | soak.leaks() | soak.checker.violations == set()


def test_the_checker_finds_a_card_that_cannot_be_had_a_pod_left_waiting_and_a_lock(soak, space, monkeypatch):
    node = soak.site.nodes[0]
    space.annotate_node(node, {CORDON: space.cards(node)[0]["id"]})  # The checker does not know cordons.
    assert soak.leaks(within_s=0) != set()
    [waits] = eventually(lambda: len(wrong := soak.checker.unsettled()) == 1 and "fits" in min(wrong) and wrong)
    name = waits.removesuffix(" waits although it fits")
    assert soak.cards_not_had() == {"1 cards cannot be had although nobody holds them"}

    monkeypatch.setattr(soak.checker.waits, "patience_s", 1)
    assert_found(soak, {f"{name} waited although it fitted on {node}"})

    space.annotate_node(node, {LOCK: "2025-03-01T10:00:00Z"})
    eventually(lambda: soak.checker.unsettled() == {waits, f"lock left on {node}"})
    soak.clear()
    space.annotate_node(node, {LOCK: None, CORDON: None})


def test_the_checker_finds_wrong_assignments(soak, space):
    node, sliced = soak.site.nodes[0], soak.site.sliced[0]
    card_id, foreign_id, sliced_id = (space.cards(name)[0]["id"] for name in (node, soak.site.nodes[1], sliced))
    for name, assigned_id in (("a", card_id), ("b", card_id), ("c", foreign_id)):
        space.bind_by_hand(share(20000, name=name), node, f"{assigned_id},NVIDIA,20000,0:;")
    for name, start in (("d", 0), ("e", 1)):
        entry = {"gpuUUID": sliced_id, "profile": "2g.12gb", "placement": {"start": start, "size": 2}}
        raw = pod(container(gpu=1, limits={"nvidia.com/mig-2g.12gb": "1"}), name=name)
        space.bind_by_hand(raw, sliced, f"{sliced_id},NVIDIA,11968,50:;", {SLICES: json.dumps([entry])})
    replies = json.loads(space.running("a")["metadata"]["annotations"][REPLIES])
    replies["main"]["NVIDIA_VISIBLE_DEVICES"] = foreign_id
    space.api.patch(f"{space.pods}/a", {"metadata": {"annotations": {REPLIES: json.dumps(replies)}}})
    assert_found(
        soak,
        {
            f"over-commit of devmem on {node}",
            "the plugin had to refuse b, which would have over-committed a card",
            f"over-commit of 1 on {sliced}",
            "the plugin had to refuse e, which would have over-committed a card",
            "wrong card assigned to c",
            "wrong slice assigned to e",
            "wrong card handed to a",
        },
    )


def test_the_checker_finds_pods_on_cards_that_have_shrunk_or_vanished(soak, space, monkeypatch):
    monkeypatch.setattr(soak.checker.cards, "lag_s", 0)
    shrunk, bereft = soak.site.nodes[2:4]
    ids = {node: space.cards(node)[-1]["id"] for node in (shrunk, bereft)}
    soak.site.set_cards(shrunk, last_mib=6000)
    soak.site.set_cards(bereft, last_mib=0)
    cards = soak.checker.cards.now
    eventually(lambda: cards[shrunk][ids[shrunk]]["devmem"] == 6000 and ids[bereft] not in cards[bereft])
    for name, node in (("f", shrunk), ("g", bereft)):
        space.bind_by_hand(share(7000, name=name), node, f"{ids[node]},NVIDIA,7000,0:;")
    expected = {f"over-commit of devmem on {shrunk}", "g was given a card that has vanished"}
    eventually(lambda: soak.checker.violations >= expected)


def test_the_checker_finds_gangs_that_are_left_partly_bound(soak, space, monkeypatch):
    monkeypatch.setattr(soak.checker.gangs, "patience_s", 1)
    node = soak.site.nodes[5]
    assignment = f"{space.cards(node)[0]['id']},NVIDIA,1000,1:;"
    small = {"asks": {"gpu": 1, "mem": 1000, "cores": 1}}
    space.bind_by_hand(member("early", 0, 2, **small), node, assignment)
    space.create(member("half", 1, 2, schedulerName=BY_HAND, **small))
    space.bind_by_hand(member("half", 0, 2, **small), node, assignment)
    expected = {"early-0 was bound while its gang had 1 of 2 pods"}
    assert_found(soak, expected | {f"gang {name} was left partly bound" for name in ("early", "half")})
    assert "gang half is partly bound" in soak.checker.unsettled()


def test_the_checker_finds_a_queue_that_passes_its_limit(soak, space, monkeypatch):
    monkeypatch.setattr("tests.chaos.checker.queues.LAG_S", 0)
    soak.checker.queues.define({MAIN: {"guarantee": 1, "limit": 1}})
    node = soak.site.nodes[6]
    for name, card in zip("hi", space.cards(node), strict=False):
        assert not soak.checker.queues.borrows(MAIN)
        space.bind_by_hand(share(1000, cores=60, name=name), node, f"{card['id']},NVIDIA,1000,60:;")
        space.running(name)
    assert_found(soak, {f"queue {MAIN} passed its limit with i"})
    assert soak.checker.queues.borrows(MAIN)
    monkeypatch.setattr("tests.chaos.checker.queues.DECISION_S", 0)
    space.delete("i")
    eventually(lambda: not soak.checker.queues.borrows(MAIN))
    soak.checker.queues.define({})


def test_the_checker_finds_evictions_that_helped_nobody(soak, space, monkeypatch):
    monkeypatch.setattr(soak.checker.evictions, "lag_s", 0)
    node = soak.site.nodes[4]
    held_id, other_id = (card["id"] for card in space.cards(node)[:2])
    for name, card_id in {"aside": other_id, "late": held_id, "wasted": held_id, "unnamed": held_id}.items():
        space.bind_by_hand(share(1000, name=name), node, f"{card_id},NVIDIA,1000,0:;")
        space.running(name)
    for name in ("first", "second", "third"):
        space.create(share(24000, name=name, priorityClassName="urgent", schedulerName=BY_HAND))
    soak.site.processes.stop("scheduler")  # It would act on the nominations.

    def nominate(name, victim):
        victims = [{"namespace": space.name, "name": victim}]
        record = victim and json.dumps({"node": node, "loads": {held_id: []}, "victims": victims})
        space.writer.patch(f"{space.pods}/{name}", {"metadata": {"annotations": {NOMINATION: record}}})

    def evict(name):
        space.api.post(f"{space.pods}/{name}/eviction", {"metadata": {"name": name}})

    nominate("first", "aside")
    evict("aside")
    nominate("second", "late")
    space.delete("second")
    evict("late")
    nominate("third", "wasted")
    evict("wasted")
    nominate("third", None)
    evict("unnamed")
    assert_found(
        soak,
        {
            "aside was evicted in vain: it was not in the way of first",
            "late was evicted in vain: second no longer waited",
            "pods were evicted in vain for third: its room was given up",
            "unnamed was evicted for no pod that has the right",
        },
    )
    assert soak.checker.unsettled() >= {"pods were evicted in vain for first: it still waits"}


def test_the_memory_watch_finds_a_process_that_grows():
    hoarder = "kept = []\nwhile True: print(flush=True); kept.append(b'x' * int(input()))"
    with subprocess.Popen([sys.executable, "-c", hoarder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watch = MemoryWatch(process)
        process.stdout.readline()

        def keep(mib):
            os.write(process.stdin.fileno(), b"%d\n" % (mib * 2**20))
            process.stdout.readline()
            watch.read()

        keep(100)
        keep(5)
        assert watch.problems() == set()
        keep(10)
        assert len(watch.problems()) == 1
        process.kill()
