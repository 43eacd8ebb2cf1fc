from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement.fit.budget import MAX_BACKTRACKS_PER_PASS
from placement.fit.options import DeviceSurvey
from placement.ledger.ledger import RESERVATION_LIFETIME_S
from placement.ledger.records import State
from placement.search.explain import MAX_EXPLAINED_CLAIMS, refusal_messages
from placement.state.node import Inventory
from placement.state.quota import Quota
from protocol.booking import read_booking
from protocol.devices import NOTHING
from protocol.refusals import Reason, Refusal
from tests.builders import as_pod, card, container, node, pod, share
from tests.unit.ledgers import SETTINGS, fitter_for, holding, inventory_of, ledger_of

BIG = share(20000)


def used_mib(ledger, name="n1"):
    return ledger.nodes[name].used("GPU-a").memory_mib


def test_a_pod_never_competes_with_its_own_reservation():
    ledger = ledger_of(node(card()))
    assert all(ledger.reserve(as_pod(BIG), fitter_for(BIG), ["n1"]) for _ in range(5))
    assert used_mib(ledger) == 20000


def test_cancelling_undoes_reserving():
    ledger = ledger_of(node(card()))
    ledger.reserve(as_pod(BIG), fitter_for(BIG), ["n1"])
    ledger.cancel("uid-p")
    assert (ledger.nodes["n1"].used("GPU-a"), ledger.fullness("n1"), list(ledger.uids())) == (NOTHING, 0, [])


def test_a_reservation_lapses_but_a_bind_does_not(clock):
    ledger = ledger_of(node(card()), clock=clock)
    for name in ("reserved", "binding"):
        ledger.reserve(as_pod(share(1000, name=name)), fitter_for(share(1000)), ["n1"])
    ledger.start_binding(as_pod(share(1000, name="binding")), fitter_for(share(1000)), "n1")
    clock.now += RESERVATION_LIFETIME_S - 1
    ledger.lapse()
    assert used_mib(ledger) == 2000
    clock.now += 1
    ledger.lapse()
    assert (used_mib(ledger), ledger.state("uid-binding")) == (1000, State.BINDING)


def test_a_bind_to_another_node_moves_the_booking():
    ledger = ledger_of(node(card()), node(card(), name="n2"))
    ledger.reserve(as_pod(BIG), fitter_for(BIG), ["n1"])
    assert ledger.start_binding(as_pod(BIG), fitter_for(BIG), "n2").node == "n2"
    assert (used_mib(ledger), used_mib(ledger, "n2")) == (0, 20000)


def test_a_bind_is_refused_when_the_reserved_room_has_gone():
    ledger = ledger_of(node(card()))
    ledger.reserve(as_pod(BIG), fitter_for(BIG), ["n1"])
    ledger.charge("other", read_booking(as_pod(holding("GPU-a", 10000)), SETTINGS.families))
    assert ledger.start_binding(as_pod(BIG), fitter_for(BIG), "n1") == Refusal(Reason.CARD_MEMORY, 20000, 14000)
    assert used_mib(ledger) == 10000


def test_cancelling_leaves_a_bound_pod_charged():
    ledger = ledger_of(node(card()), running=[holding("GPU-a", 5000, name="p")])
    ledger.cancel("uid-p")
    assert used_mib(ledger) == 5000


def test_bookings_outlive_the_node_s_cards_and_then_leave_nothing_behind():
    ledger = ledger_of(node(card()), running=[holding("GPU-a", 5000, name="p")])
    ledger.set_inventory("n1", Inventory())
    ledger.set_inventory("n1", inventory_of(node(card())))
    assert used_mib(ledger) == 5000
    ledger.set_inventory("n1", Inventory())
    ledger.release("uid-p")
    assert not ledger.nodes


cards = st.fixed_dictionaries(
    {
        "devmem": st.sampled_from([8000, 24000]),
        "count": st.integers(1, 3),
        "health": st.booleans(),
        "numa": st.integers(0, 1),
    }
)
asks = st.fixed_dictionaries(
    {"gpu": st.integers(1, 3)},
    optional={"mem": st.sampled_from([1000, 8000]), "percent": st.just(50), "cores": st.sampled_from([0, 60, 100])},
)


@given(
    st.lists(st.lists(cards, max_size=4), max_size=20), st.lists(st.lists(asks, min_size=1, max_size=4), max_size=12)
)
def test_the_arrays_never_hide_a_node_that_fits(layouts, pods):
    nodes = [node(*(card(f"GPU-{i}", **c) for i, c in enumerate(cs)), name=f"n{n}") for n, cs in enumerate(layouts)]
    names = [each["metadata"]["name"] for each in nodes]
    ledger = ledger_of(*nodes)
    for number, containers in enumerate(pods):
        raw = pod(*(container(f"c{i}", **each) for i, each in enumerate(containers)), name=f"p{number}")
        fitter = fitter_for(raw)
        one_by_one = {name for name in names if not isinstance(ledger.place(fitter, name), Refusal)}
        assert {name for name, _ in ledger.fits(fitter, names)} == one_by_one
        ledger.reserve(as_pod(raw), fitter, names)


@pytest.mark.parametrize("asks", [{}, {"mem": 13000}], ids=["too much in all", "enough in all, but not in one piece"])
def test_a_hopeless_pod_of_many_containers_costs_bounded_work(monkeypatch, asks):
    names = [f"n{number}" for number in range(1200)]
    ledger = ledger_of(*(node(*(card(f"GPU-{i}") for i in range(8)), name=name) for name in names))
    fitter = fitter_for(pod(*(container(f"c{i}", gpu=1, cores=1 + i, **asks) for i in range(9))))
    steps, options = [], DeviceSurvey.options
    monkeypatch.setattr(DeviceSurvey, "options", lambda *args: steps.append(1) or options(*args))

    assert list(ledger.fits(fitter, names)) == []
    assert len(steps) <= (9 * len(names) + MAX_BACKTRACKS_PER_PASS if asks else 0)
    steps.clear()
    causes = Counter(message.partition(":")[0] for message in refusal_messages(ledger, fitter, names).values())
    assert causes == {"CardInsufficientMemory": 1111, "NodeNotExplained": 89}
    assert len(steps) <= MAX_EXPLAINED_CLAIMS + MAX_BACKTRACKS_PER_PASS


@given(st.lists(st.lists(cards, max_size=3), min_size=1, max_size=20), st.data())
def test_a_remembered_verdict_is_what_a_new_fit_gives(layouts, data):
    def as_inventory(name, layout):
        return inventory_of(node(*(card(f"GPU-{i}", **each) for i, each in enumerate(layout)), name=name))

    ledger, names = ledger_of(), [f"n{number}" for number in range(len(layouts))]
    shapes = data.draw(st.lists(st.lists(asks, min_size=1, max_size=2), min_size=1, max_size=2))
    for number, (name, layout) in enumerate(zip(names, layouts, strict=True)):
        ledger.set_inventory(name, as_inventory(name, layout))
        touched = data.draw(st.sampled_from(names))
        match data.draw(st.sampled_from(["leaves", "changes", "vanishes", "quota"])):
            case "leaves":
                ledger.release(f"uid-{touched}")
            case "changes":
                ledger.set_inventory(touched, as_inventory(touched, layout))
            case "vanishes":
                ledger.set_inventory(touched, Inventory())
            case "quota":
                ledger.quotas.set_quota(Quota("default", "q", {"nvidia.com/gpumem": 4000 * number}))
        for containers in shapes:
            raw = pod(*(container(f"c{i}", **each) for i, each in enumerate(containers)), name=name)
            fitter = fitter_for(raw)
            fresh = {each: got if isinstance(got := ledger.place(fitter, each), Refusal) else None for each in names}
            assert dict(ledger.verdicts(fitter, names)) == fresh
            assert set(ledger.fitting(fitter, names)) == {each for each in names if not fresh[each]}
        ledger.reserve(as_pod(raw), fitter, names)
