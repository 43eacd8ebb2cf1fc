"""The arrays and their caches, against the policy as docs/concepts/policies.md states it."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement.search.table import RoomTable
from placement.search.waste import WasteModel
from placement.state.node import Inventory, NodeState
from protocol.booking import Booking
from protocol.devices import Amount, Device, Kind
from protocol.quota import Account
from protocol.refusals import Refusal
from protocol.requests import Host
from tests.builders import as_pod, card, container, node, pod, share
from tests.unit.ledgers import fitter_for, ledger_of

shapes = st.tuples(
    st.sampled_from([1, 4, 9]), st.integers(1, 2), st.sampled_from([250, 400, 1000]), st.sampled_from(["", "T4"])
)
layouts = st.lists(
    st.tuples(st.sampled_from([8, 16, 32]), st.integers(1, 4), st.sampled_from(["T4", "A30"])), min_size=2, max_size=5
)


def asking(number, shape, policy):
    cpu, cards, milli, model = shape
    annotations = {"hami.io/node-scheduler-policy": policy, "nvidia.com/use-gputype": model}
    return pod(
        container(gpu=cards, mem=milli, cores=milli // 10, limits={"cpu": str(cpu)}),
        name=f"p{number}",
        annotations=annotations,
    )


def usable(shape, state):
    (cpu, cards, milli, wanted), (cpu_left, free, model) = shape, state
    with_room = [each for each in free if each >= milli]
    return sum(with_room) / 1000 if cpu <= cpu_left and len(with_room) >= cards and wanted in ("", model) else 0


def wasted(state, weights, cpu_per_card):
    free = sum(state[1]) / 1000
    stranded = free**2 / (free + max(state[0], 0) / cpu_per_card) if free else 0
    return free - sum(weight * usable(shape, state) for shape, weight in weights.items()) + stranded


def choices(shape, state):
    (cpu, cards, milli, _), (cpu_left, free, model) = shape, state
    fitting = sorted((index for index, each in enumerate(free) if each >= milli), key=free.__getitem__)
    for taken in [[each] for each in fitting] if cards == 1 else [fitting[:cards]]:
        yield cpu_left - cpu, [each - milli * (index in taken) for index, each in enumerate(free)], model


def cluster_of(layout):
    cards = (
        [card(f"GPU-{i}", devmem=1000, type=f"NVIDIA {model}") for i in range(count)] for _, count, model in layout
    )
    return ledger_of(
        *(node(*each, name=f"n{n}", allocatable={"cpu": str(layout[n][0])}) for n, each in enumerate(cards))
    )


@settings(max_examples=100)
@given(layouts, st.lists(shapes, max_size=14))
def test_least_waste_decides_as_a_plain_implementation_does(layout, arrivals):
    ledger, seen, refit_at = cluster_of(layout), Counter(), 0
    states = {f"n{n}": (cpu, [1000] * count, model) for n, (cpu, count, model) in enumerate(layout)}
    ledger.waste.negligible_change = 0
    for number, shape in enumerate(arrivals):
        seen[shape] += 1
        if seen.total() >= refit_at:
            refit_at, everything = seen.total() + max(seen.total() // 2, 1), sum(sum(s[1]) for s in states.values())
            reach = {
                each: sum(sum(s[1]) for s in states.values() if usable(each, s)) / (everything or 1) for each in seen
            }
            raw = {each: count / (reach[each] + 0.1) ** 2 for each, count in seen.items() if reach[each]}
            weights = {each: weight / sum(raw.values()) for each, weight in raw.items()}
            ratio = sum(each[0] * n for each, n in seen.items()) / sum(
                each[1] * each[2] / 1000 * n for each, n in seen.items()
            )
        costs = [
            wasted(after, weights, ratio) - wasted(state, weights, ratio)
            for state in states.values()
            if usable(shape, state)
            for after in choices(shape, state)
        ]

        fitter = fitter_for(manifest := asking(number, shape, "least-waste"))
        ledger.waste.observe(fitter.shape)
        plan = ledger.reserve(as_pod(manifest), fitter, None)
        assert bool(plan) == bool(costs)
        if plan:
            (cpu_left, free, model), taken = states[plan.node], {grant.device_id for grant in plan.assignment[0]}
            after = (
                cpu_left - shape[0],
                [each - shape[2] * (f"GPU-{i}" in taken) for i, each in enumerate(free)],
                model,
            )
            cost = wasted(after, weights, ratio) - wasted(states[plan.node], weights, ratio)
            assert cost == pytest.approx(min(costs), abs=1e-4)
            states[plan.node] = after


@settings(max_examples=100)
@given(layouts, st.lists(st.tuples(shapes, st.sampled_from(["binpack", "spread"]), st.booleans()), max_size=20))
def test_the_other_policies_decide_as_a_walk_over_every_node_does(layout, arrivals):
    ledger = cluster_of(layout)
    for number, (shape, policy, one_leaves) in enumerate(arrivals):
        fitter = fitter_for(manifest := asking(number, shape, policy))
        outcomes = {name: ledger.place(fitter, name) for name in ledger.nodes}

        def fullness(name):
            state = ledger.nodes[name]
            used = [state.used(each.id) for each in state.inventory.devices]
            return sum(each[0] / 10 + each[1] / 1000 + each[2] / 1000 for each in used) / len(used)

        scores = {name: fullness(name) for name, outcome in outcomes.items() if not isinstance(outcome, Refusal)}
        plan = ledger.reserve(as_pod(manifest), fitter, list(ledger.nodes))
        assert bool(plan) == bool(scores)
        if plan:
            best = (max if policy == "binpack" else min)(scores.values())
            assert (scores[plan.node], plan.assignment) == (pytest.approx(best), outcomes[plan.node])
        if one_leaves:
            ledger.release(f"uid-p{number // 2}")


def gpu(number, mib, model="T4"):
    return Device(f"GPU-{number}", Kind("NVIDIA", f"NVIDIA {model}", "hami-core", Amount(10, mib, 1000)), number)


def sized(mib, model=""):
    return fitter_for(share(mib, annotations={"nvidia.com/use-gputype": model}))


def model_of(*nodes, seen):
    table = RoomTable()
    for number, devices in enumerate(nodes):
        table.set_node(NodeState(f"n{number}", Inventory(devices=tuple(devices))))
    model = WasteModel(table)
    for fitter in seen:
        model.observe(fitter.shape)
    return table, model


def costs_of(table, model, fitter):
    costs, rows = model.costs(fitter, table.possible(fitter, check_hosts=False))
    return costs.tolist(), rows.tolist()


@pytest.mark.parametrize(
    ("scarce", "other", "expected_pod"),
    [
        pytest.param(gpu(0, 16000), gpu(1, 8000), sized(16000), id="the only card that is large enough"),
        pytest.param(gpu(0, 8000, "A30"), gpu(1, 8000), sized(8000, "A30"), id="the only card of a model"),
    ],
)
def test_on_a_mixed_node_it_spares_the_card_that_expected_pods_need(scarce, other, expected_pod):
    table, model = model_of([scarce, other], [other, scarce], seen=[expected_pod])
    costs, rows = costs_of(table, model, sized(2000))
    assert rows == [1, 0]
    assert costs == pytest.approx([-0.25, -0.25])  # A quarter of a card that nobody was going to use.


def test_a_nic_changes_no_cost_wherever_it_is_listed():
    nic, cards = Device("mlx5_0", Kind("RDMA", "CX6", "", Amount(slots=8))), [gpu(0, 8000), gpu(1, 8000)]
    table, model = model_of(cards, [nic, *cards], [*cards, nic], seen=[sized(8000)])
    costs, rows = costs_of(table, model, sized(2000))
    assert (costs, rows) == (pytest.approx([0.75] * 3), [0, 1, 0])


def take(table, name, devices, mib):
    state = NodeState(name, Inventory(devices=tuple(devices)))
    state.add("uid", Booking(name, "default/p", {"GPU-0": Amount(1, mib)}, (), Account(), {}))
    table.update(state, ["GPU-0"])


def test_a_copy_and_its_original_keep_their_own_costs():
    cards, small = [gpu(0, 8000)], sized(2000)
    table, model = model_of(cards, cards, seen=[sized(4000)])
    assert costs_of(table, model, small)[0] == [0, 0]

    copy = table.copy()
    on_copy = model.on_copy(copy)
    take(copy, "n0", cards, 4000)
    take(table, "n0", cards, 6000)  # The same column changes as often in both.
    assert costs_of(table, model, small)[0] == [-0.25, 0]
    assert costs_of(copy, on_copy, small)[0] == [0.25, 0]
    assert costs_of(table, model, small)[0] == [-0.25, 0]


def test_what_a_copy_learns_stays_in_the_copy():
    cards, small = [gpu(0, 8000)], sized(2000)
    table, model = model_of(cards, seen=[sized(4000)])
    before = costs_of(table, model, small)

    copy = table.copy()
    on_copy = model.on_copy(copy)
    assert copy.need(small, small.shape.request) is table.need(small, small.shape.request)
    copy.set_node(NodeState("new", Inventory(devices=(gpu(0, 1000, "A2"),))))
    for _ in range(10):
        on_copy.observe(sized(8000).shape)

    assert copy.possible(small, check_hosts=False).tolist() == [True, False]
    assert costs_of(copy, on_copy, small)[0][0] > 0.5
    assert (table.names, costs_of(table, model, small)) == (["n0"], before)


@pytest.mark.parametrize("changed", ["original", "copy"])
def test_no_change_to_a_table_or_its_copy_reaches_the_other(changed):
    def contents(table):
        return {name: repr(value) for name, value in vars(table).items() if isinstance(value, np.ndarray | list | dict)}

    cards = [gpu(0, 8000), gpu(1, 8000)]
    original, _ = model_of(cards, cards, cards, seen=[])
    one, other = (original, original.copy()) if changed == "original" else (original.copy(), original)
    before = contents(other)

    take(one, "n0", cards, 4000)
    one.set_host("n0", Host(1000, 1024))
    one.remove("n1")
    one.set_node(NodeState("n2", Inventory(devices=(gpu(0, 1000, "A2"), gpu(1, 2000, "A2")))))
    assert contents(other) == before != contents(one)
