"""The soak of `make chaos`. Its name keeps it out of `make test`."""

import os
import shutil
import time

import pytest

from tests.builders import ROOT
from tests.chaos import upgrade
from tests.chaos.faults import Lengths
from tests.chaos.memory import MemoryWatch
from tests.chaos.moves import empty_nodes
from tests.chaos.releases import unpack_first_release
from tests.chaos.site import CARD_MIB
from tests.chaos.soak import soak_cluster
from tests.chaos.workload import EBB

SEED = int(os.environ.get("CHAOS_SEED", "1"))
NODES = int(os.environ.get("CHAOS_NODES", "25"))
PODS = int(os.environ.get("CHAOS_PODS", "10000"))

FIRST_PODS = 1000  # The memory is first read after these.
PODS_PER_ROUND = 3000
KILL = "kill scheduler"


@pytest.fixture
def soak(tmp_path):
    logs = ROOT / f"build/chaos-{SEED}"
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    settings = {"seed": SEED, "lengths": Lengths(outage_s=4, local_s=20), "urgent_rate": 0.2}
    with soak_cluster(logs, nodes=NODES, source=unpack_first_release(tmp_path), **settings) as started:
        yield started
        print(f"\nseed {SEED}: {started.summary()}\nlogs: {logs}")


@pytest.mark.timeout(3600)
def test_an_upgrade_and_then_one_scheduler_for_all_pods(soak):
    assert PODS >= 2 * FIRST_PODS, "CHAOS_PODS is too small for two readings of the memory"
    began_s, site, workload = time.monotonic(), soak.site, soak.workload

    def calm(after):
        assert soak.calm() == set()
        print(f"\n{time.monotonic() - began_s:4.0f} s, {workload.created:5} pods: well after {after}", end="")

    workload.gangs.is_on = workload.has_claims = False  # The first release has neither.
    met = upgrade.roll(soak, pods_per_step=3 * NODES)
    workload.gangs.is_on = workload.has_claims = True
    soak.define_queues()
    soak.churn(6 * NODES, [KILL] * 4)
    calm(f"the upgrade and the scheduler's kills; pods ran under {dict(met)}")
    assert len(met) == 4

    # From here on there is one scheduler. It is no fork, which would start with the memory of other commands.
    site.release.sources["scheduler"] = ROOT
    soak.faults.strike(KILL)
    memory, at_start = MemoryWatch(site.processes["scheduler"]), workload.created
    kinds = [kind for kind in soak.faults.kinds if kind != KILL]
    for goal in (*range(FIRST_PODS, PODS - FIRST_PODS + 1, PODS_PER_ROUND), PODS):
        pods = at_start + goal - workload.created
        soak.churn(pods // 4, kinds)
        # Now no outage excuses a wait. Pods pass much faster through a cluster that has some room.
        soak.churn(pods * 2 // 3, tide=EBB)
        soak.churn(at_start + goal - workload.created)
        calm("a round of faults")
        memory.read()
        print(f"; the scheduler has {memory.readings_mib[-1]} MiB after {workload.created - at_start} pods", end="")

    soak.assert_that_it_did_its_work()
    sizes = soak.checker.cards.all_sizes()
    assert 0 in sizes, "no plugin has reported a card that vanished"
    assert sizes & {CARD_MIB // 2, CARD_MIB // 4}, "no plugin has reported a card that shrank"
    assert soak.leaks() | soak.checker.violations == set()
    assert empty_nodes(soak) | soak.leaks() | soak.checker.violations == set()
    assert memory.problems() == set()
