"""The arrays and their caches, against the policy as docs/concepts/policies.md states it."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement.search import waste
from protocol.refusals import Refusal
from tests.builders import as_pod, card, container, node, pod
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
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(waste, "_NEGLIGIBLE_CHANGE", 0)
        for number, shape in enumerate(arrivals):
            seen[shape] += 1
            if seen.total() >= refit_at:
                refit_at, everything = seen.total() + max(seen.total() // 2, 1), sum(sum(s[1]) for s in states.values())
                reach = {
                    each: sum(sum(s[1]) for s in states.values() if usable(each, s)) / (everything or 1)
                    for each in seen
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
