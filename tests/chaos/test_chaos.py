"""`make chaos` makes this the long run."""

import json
import os
from collections import Counter

import pytest

from tests.builders import LOCK, SLICES, container, pod, share
from tests.chaos.checker import REPLIES
from tests.chaos.soak import soak_cluster
from tests.cluster import eventually

SEED = int(os.environ.get("CHAOS_SEED", "1"))
NODES = int(os.environ.get("CHAOS_NODES", "10"))
PODS = int(os.environ.get("CHAOS_PODS", "300"))


@pytest.fixture(scope="module")
def soak():
    with soak_cluster(seed=SEED, nodes=NODES) as started:
        yield started


@pytest.mark.timeout(3600)
def test_nothing_is_over_committed_misplaced_leaked_or_left_waiting(soak):
    soak.churn(PODS, pods_per_fault=min(PODS // 6, 100))
    problems = soak.settle(within_s=90)
    ran = len(soak.checker.ran)
    problems |= soak.leaks(within_s=90) | soak.checker.violations
    failures = Counter(message.partition("due to ")[2][:60] for message in soak.checker.failures.values())
    print(f"\nseed {SEED}: {ran} of {PODS} pods ran on {NODES} nodes")
    print(f"{len(soak.checker.evicted)} were evicted, and {len(soak.checker.resized)} resized")
    print(f"faults: {dict(soak.faults)}\nfailed at the kubelet: {dict(failures)}")

    assert problems == set()
    assert len(soak.faults) == 8
    assert ran > 0.6 * PODS
    assert min(len(soak.checker.evicted), len(soak.checker.resized)) > PODS / 150
    assert len(soak.checker.places_by_uuid) > 4 * len(soak.sliced)
    # A kubelet fails a pod whose plugin is dead. The plugin's own last-ditch refusals must never be needed.
    assert [message for message in soak.checker.failures.values() if "over-commit" in message] == []
    assert "Traceback" not in soak.processes.log("scheduler")


def test_the_checker_finds_planted_faults(soak):
    space, checker, node = soak.space, soak.checker, soak.nodes[0]
    card_id, foreign_id = (space.cards(name)[0]["id"] for name in soak.nodes[:2])
    space.annotate_node(node, {"hami.io/device-cordon": card_id})  # The checker does not know cordons.
    assert soak.leaks(within_s=5 + NODES // 2) == {"1 cards cannot be had although nobody holds them"}
    space.annotate_node(node, {LOCK: "2025-03-01T10:00:00Z"})
    assert sorted(each.rpartition(" ")[2] for each in soak.settle(within_s=1)) == ["fits", node]

    space.clear()
    for name, assigned_id in (("a", card_id), ("b", card_id), ("c", foreign_id)):
        space.bind_by_hand(share(20000, name=name), node, f"{assigned_id},NVIDIA,20000,0:;")
    sliced_id = space.cards(soak.sliced[0])[0]["id"]
    for name, start in (("d", 0), ("e", 1)):
        entry = {"gpuUUID": sliced_id, "profile": "2g.12gb", "placement": {"start": start, "size": 2}}
        raw = pod(container(gpu=1, limits={"nvidia.com/mig-2g.12gb": "1"}), name=name)
        space.bind_by_hand(raw, soak.sliced[0], f"{sliced_id},NVIDIA,11968,50:;", {SLICES: json.dumps([entry])})
    replies = json.loads(space.running("a")["metadata"]["annotations"][REPLIES])
    replies["main"]["NVIDIA_VISIBLE_DEVICES"] = foreign_id
    space.api.patch(f"{space.pods}/a", {"metadata": {"annotations": {REPLIES: json.dumps(replies)}}})
    eventually(lambda: len(checker.violations) >= 5)
    assert checker.violations == {
        f"over-commit of devmem on {node}",
        f"over-commit of 1 on {soak.sliced[0]}",
        "wrong card assigned to c",
        "wrong slice assigned to e",
        "wrong card handed to a",
    }
