"""Long calls go in short steps, and what happens between two steps cannot make their answers wrong."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest
from msgspec import Raw, json

from placement.ledger.ledger import TRIES_AT_ONCE
from placement.ledger.records import State
from placement.search import waste
from placement.state.quota import Quota
from placement.steps import run_to_end
from protocol.errors import InputError
from scheduler import wire
from scheduler.line.pacing import paced
from scheduler.line.turns import Turns
from scheduler.line.waiting import News
from scheduler.settings import Timings
from tests.builders import as_node, as_pod, card, container, node, pod, share
from tests.unit.ledgers import fitter_for
from tests.unit.scheduler.test_line import Site

NODES = [f"n{number:03}" for number in range(100)]
PREFERS = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}}


def uneven_node(name, *, small_mib=4000):
    return node(card("GPU-a"), card("GPU-b", devmem=small_mib), name=name)


def awkward(name="p", **spec):
    """The table cannot tell that it does not fit an uneven node."""
    return as_pod(pod(container("a", gpu=1, mem=13000), container("b", gpu=1, mem=13000), name=name, **spec))


@pytest.fixture
def site():
    site = Site()
    site.names = NODES
    for name in NODES:
        site.feed.put_node(as_node(uneven_node(name)))
    return site


def work_by_step(steps, done):
    """How much `done` grows in each."""
    work = []
    with suppress(StopIteration):
        while True:
            done.clear()
            try:
                next(steps)
            finally:
                work.append(len(done))
    return work


def halfway(steps, fits):
    while len(set(fits)) < len(NODES) // 2:
        next(steps)
    return steps


def handing_out(site):
    site.extender.place(awkward(schedulerName="ours"), NODES[:1])
    site.feed.put_node(as_node(uneven_node(NODES[-1], small_mib=24000)))
    return Turns(site.line, site.ledger, Timings(), scheduler_name="ours").hand_out(News(nodes=set(NODES)))


def trying(site):
    nodes = wire.NodeList([Raw(json.encode(uneven_node(name))) for name in NODES])
    return site.extender.trying(wire.FilterArgs(awkward(), nodes))


def preempting(site):
    proposals = {name: wire.MetaVictims() for name in NODES}
    return site.extender.preempting(wire.PreemptArgs(awkward(), node_name_to_meta_victims=proposals))


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda site: site.extender.placing(awkward(), NODES), id="a refusal"),
        pytest.param(
            lambda site: site.extender.placing(as_pod(share(1000, affinity=PREFERS)), NODES), id="preferences"
        ),
        pytest.param(preempting, id="/preempt"),
        pytest.param(trying, id="a trial"),
        pytest.param(handing_out, id="a turn"),
    ],
)
def test_no_step_fits_many_nodes(site, fits, call):
    work = work_by_step(call(site), fits)
    assert sum(work) >= len(NODES)
    assert max(work) <= TRIES_AT_ONCE


def test_a_retry_fits_few_nodes(site, fits):
    site.extender.place(awkward(), NODES)
    fits.clear()
    assert site.extender.place(awkward(), NODES).failed_nodes.keys() == set(NODES)
    assert len(fits) <= TRIES_AT_ONCE


def test_a_search_ends_at_the_best_node_that_fits(site, fits):
    for name in ("n030", "n060"):
        site.feed.put_node(as_node(uneven_node(name, small_mib=24000)))
    assert (site.extender.place(awkward(), NODES).node_names, max(fits)) == (["n030"], "n030")


def test_the_best_node_is_not_passed_over_for_needing_many_tries():
    site = Site()
    sizes = {"best": [24000] + [13000] * 4, "other": [24000] * 5}
    for name, mibs in sizes.items():
        site.feed.put_node(
            as_node(node(*(card(f"GPU-{n}", devmem=mib, index=9 - n) for n, mib in enumerate(mibs)), name=name))
        )
    small = [container(f"c{number}", gpu=1, mem=13000) for number in range(4)]
    raw = pod(*small, container("large", gpu=1, mem=24000))
    assert site.ledger.reserve(as_pod(raw), fitter_for(raw), list(sizes), at_once=True) is None
    assert site.extender.place(as_pod(raw), list(sizes)).node_names == ["best"]


def test_room_that_comes_free_behind_the_search_is_found(site, fits):
    steps = halfway(site.extender.placing(awkward(), NODES), fits)
    site.feed.put_node(as_node(uneven_node("n000", small_mib=24000)))
    assert run_to_end(steps).node_names == ["n000"]


def test_room_that_is_taken_behind_the_search_is_not_offered(site, fits):
    steps = halfway(site.extender.placing(as_pod(share(20000, affinity=PREFERS)), NODES), fits)
    site.run("quicker", "n000", 20000)
    assert run_to_end(steps).node_names == NODES[1:]


def test_a_quota_that_is_used_up_during_the_search_holds(site, fits):
    site.feed.put_node(as_node(uneven_node("n099", small_mib=24000)))
    site.ledger.quotas.set_quota(Quota("default", "q", {"nvidia.com/gpumem": 26000}))
    steps = halfway(site.extender.placing(awkward(), NODES), fits)
    site.run("quicker", "n000", 1000)
    assert run_to_end(steps).failed_nodes["n099"].startswith("ResourceQuotaNotFit")


def test_a_pod_whose_bind_begins_during_the_search_keeps_its_booking(site, fits):
    steps = halfway(site.extender.placing(awkward(), NODES), fits)
    site.ledger.start_binding(as_pod(share(1000)), fitter_for(share(1000)), "n000")
    with pytest.raises(InputError, match="already binding"):
        run_to_end(steps)
    assert site.ledger.state("uid-p") is State.BINDING


def test_a_pod_that_goes_during_its_retry_stays_out_of_the_line(site, fits):
    site.extender.place(awkward(), NODES[:1])
    steps = halfway(site.extender.placing(awkward(), NODES), fits)
    site.feed.drop_pod("uid-p")
    run_to_end(steps)
    assert not site.line.uids()


def test_a_pod_that_goes_during_its_turn_gets_no_hold(site, fits):
    steps = halfway(handing_out(site), fits)
    site.feed.drop_pod("uid-p")
    run_to_end(steps)
    assert site.ledger.all_holds() == {}


def test_least_waste_scores_few_nodes_in_a_step(monkeypatch):
    names = [f"n{number}" for number in range(400)]
    site, scored, least_costs = Site(*names), [], waste.least_costs
    monkeypatch.setattr(
        waste, "least_costs", lambda batch, *more: scored.extend(batch.columns) or least_costs(batch, *more)
    )
    frugal = as_pod(share(1000, annotations={"hami.io/node-scheduler-policy": "least-waste"}))
    work = work_by_step(site.extender.placing(frugal, names), scored)
    assert (sum(work), max(work)) == (400, 128)


def test_work_ends_when_the_check_after_a_pause_raises():
    done = []

    def steps():
        for number in range(4):
            done.append(number)
            yield

    def deposed():
        raise InputError("this replica is not the leader")

    with pytest.raises(InputError):
        asyncio.run(paced(steps(), turn_s=2, clock=count().__next__, after_pause=deposed))
    assert done == [0, 1]
