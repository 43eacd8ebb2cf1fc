from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement.steps import run_to_end
from placement.victims.job import Job, Member
from placement.victims.search import make_room
from protocol.booking import Booking
from protocol.devices import Amount
from protocol.quota import Account
from protocol.refusals import Refusal
from scheduler.features.preemption.feature import LowerPriority
from tests.builders import ALLOCATED, as_pod, card, node, share, slices
from tests.unit.ledgers import fitter_for, holding, ledger_of
from tests.unit.placement.test_mig_placement import mig_cards

RULE = LowerPriority(wall_clock=lambda: 0.0, bearable_wait_s=60)


def victims_for(ledger, raw, *, priority, spared=()):
    urgent = as_pod({**raw, "spec": {**raw["spec"], "priority": priority}})
    urgent.metadata.uid = "new"
    job = Job.of_pod(urgent, Member(urgent, fitter_for(raw), ["n1"]))
    draft = run_to_end(make_room(ledger.draft(), job, RULE, spared=spared))
    return draft and list(draft.removed.values())


holders = st.tuples(
    st.sampled_from("ab"), st.sampled_from([2000, 4000, 8000]), st.sampled_from([0, 30]), st.integers(0, 3)
)


@given(
    st.lists(holders, max_size=7), st.sampled_from([6000, 12000, 16000]), st.sampled_from([0, 80]), st.integers(1, 2)
)
def test_the_victims_are_the_cheapest_that_brute_force_finds(held, mib, cores, cards):
    running = [holding(f"GPU-{on}", size, c, name=f"p{number}") for number, (on, size, c, _) in enumerate(held)]
    for raw, (*_, priority) in zip(running, held, strict=True):
        raw["spec"]["priority"] = priority
    ledger = ledger_of(node(card("GPU-a", devmem=16000), card("GPU-b", devmem=16000)), running=running)
    fitter = fitter_for(share(mib, cores=cores, gpu=cards))
    lower = [number for number, each in enumerate(held) if each[3] < 3 and number != 1]
    costs = [
        (max(held[n][3] for n in chosen), size, sum(held[n][3] for n in chosen), sum(held[n][1] for n in chosen))
        for size in range(1, len(lower) + 1)
        for chosen in combinations(lower, size)
        if not isinstance(ledger.place(fitter, "n1", without={f"uid-p{n}" for n in chosen}), Refusal)
    ]
    found = victims_for(ledger, share(mib, cores=cores, gpu=cards), priority=3, spared={"uid-p1"})
    if isinstance(ledger.place(fitter, "n1"), Refusal):
        assert (found and RULE.cost(found)) == min(costs, default=None)


@pytest.mark.parametrize("aside", "ac")
def test_every_victim_is_in_the_way_though_a_hold_ends_during_the_search(aside):
    held, other = sorted(set("abc") - {aside})
    wide = holding("GPU-b", 14000, name="wide")
    wide["metadata"]["annotations"][ALLOCATED] = f"GPU-{held},NVIDIA,14000,0:GPU-{other},NVIDIA,14000,0:;"
    raw = share(15000, gpu=2, priority=1)
    job = Job.of_pod(as_pod(raw), Member(as_pod(raw), fitter_for(raw), ["n1"]))
    outcomes = set()
    for steps_before in range(30):
        cards = (card(f"GPU-{name}", devmem=24000) for name in "abc")
        ledger = ledger_of(node(*cards), running=[wide, holding(f"GPU-{aside}", 14000, name="aside")])
        ledger.hold("turn", Booking("n1", "default/turn", {f"GPU-{held}": Amount(1, 10000)}, (), Account(), {}))

        steps = make_room(ledger.draft(), job, RULE)
        try:
            for _ in range(steps_before):
                next(steps)
            ledger.unhold("turn")
            draft = run_to_end(steps)
        except StopIteration as ended:
            draft = ended.value
        [place] = draft.places.values()
        assert all(place.booking.loads.keys() & victim.booking.loads.keys() for victim in draft.removed.values())
        outcomes.add(len(draft.removed))
    assert outcomes == {1, 2}


def test_only_the_slices_in_the_way_are_evicted():
    ledger = ledger_of(node(*mig_cards("A30")))
    for name, priority in zip("abcd", (1, 1, 5, 0), strict=True):
        small = slices("1g.6gb", name=name, priority=priority)
        small["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "1"
        ledger.reserve(as_pod(small), fitter_for(small), ["n1"])
        ledger.charge(f"uid-{name}", ledger.nodes["n1"].bookings[f"uid-{name}"])
    large = slices("2g.12gb")
    large["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "1"
    assert {victim.uid for victim in victims_for(ledger, large, priority=9)} == {"uid-a", "uid-b"}


def test_held_room_is_kept_from_others_until_its_pod_is_bound(clock):
    ledger, newcomer, other = ledger_of(node(card()), clock=clock), share(20000, name="new"), share(10000)
    ledger.hold("uid-new", Booking("n1", "default/new", {"GPU-a": Amount(1, 20000)}, (), Account(), {}))

    def reserve(raw):
        return bool(ledger.reserve(as_pod(raw), fitter_for(raw), ["n1"]))

    assert (reserve(other), reserve(newcomer), reserve(share(4000, name="small"))) == (False, True, True)
    clock.now += 60
    ledger.lapse()
    assert (reserve(other), ledger.start_binding(as_pod(newcomer), fitter_for(newcomer), "n1").node) == (False, "n1")
    ledger.cancel("uid-new")
    assert not reserve(other)
    ledger.unhold("uid-new")
    assert reserve(other)
