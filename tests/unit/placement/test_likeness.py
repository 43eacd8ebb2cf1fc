"""Refusals that are worked out on the table say just what a fit on every node would."""

import random
from types import SimpleNamespace

import pytest

from placement.fit.fit_pass import FitPass
from placement.search.explain import refusal_messages
from placement.state.quota import Quota
from protocol.refusals import Refusal
from tests.builders import as_pod, card, container, mlu_pod, node, pod, share
from tests.unit.ledgers import fitter_for, holding, ledger_of

GPUMEM = "nvidia.com/gpumem"


def random_ledger(rng):
    nodes, running = [], []
    builds = [(rng.randint(1, 4), rng.choice([8000, 24000]), rng.choice([2, 10])) for _ in range(2)]
    for number in range(60):
        count, mib, slots = rng.choice(builds)
        cards = [card(f"GPU-{row}", devmem=mib, count=slots, health=rng.random() > 0.02) for row in range(count)]
        if rng.random() < 0.05:
            cards[0]["devmem"] = 16000
        nodes.append(node(*cards, name=f"n{number}"))
        for place in range(rng.randint(0, 3 * count)):
            size, cores = rng.choice([0, 1000, 3000, 7000]), rng.choice([0, 0, 30, 45, 100])
            holder = holding(f"GPU-{rng.randrange(count)}", size, cores, on=f"n{number}", name=f"h{number}-{place}")
            running.append(holder)
    running.append(share(1000, name="of-another-plugin", nodeName="n7"))
    return ledger_of(*nodes, running=running)


def random_pod(rng):
    if rng.random() < 0.05:
        return mlu_pod(mlu=1)
    memory = rng.choice([{}, {"percent": 50}, {"mem": 1000}, {"mem": 6000}, {"mem": 20000}, {"mem": 30000}])
    cores = rng.choice([{}, {"cores": 20}, {"cores": 60}, {"cores": 100}])
    annotations = rng.choice([{}, {}, {}, {"nvidia.com/use-gputype": "H100"}, {"nvidia.com/numa-bind": "true"}])
    return pod(container(gpu=rng.choice([1, 1, 2, 3, 5]), **memory, **cores), annotations=annotations)


def fitted_one_by_one(ledger):
    def verdicts(fitter, names):
        for name in names:
            outcome = ledger.place(fitter, name)
            yield name, outcome if isinstance(outcome, Refusal) else None

    no_groups = SimpleNamespace(groups=lambda fitter, names: [])
    return SimpleNamespace(nodes=ledger.nodes, fullness=ledger.fullness, verdicts=verdicts, likeness=no_groups)


@pytest.mark.parametrize("seed", range(12))
def test_the_messages_are_those_of_a_fit_on_each_node(seed):
    rng = random.Random(seed)
    ledger = random_ledger(rng)
    names, grouped = [*ledger.nodes, "unknown"], 0
    for _ in range(30):
        quota = Quota("default", "q", {})
        if rng.random() < 0.3:
            quota = quota._replace(limits={GPUMEM: ledger.quotas.used(quota, GPUMEM) + rng.choice([500, 5000, 13000])})
        ledger.quotas.set_quota(quota)
        fitter = fitter_for(random_pod(rng))
        assert refusal_messages(ledger, fitter, names) == refusal_messages(fitted_one_by_one(ledger), fitter, names)
        grouped += sum(len(group.names) for group in ledger.likeness.groups(fitter, names))
    assert grouped > 300


@pytest.fixture
def fits(monkeypatch):
    """The names of the nodes that get the exact fit."""
    names, place = [], FitPass.place
    monkeypatch.setattr(FitPass, "place", lambda self, node, *more: names.append(node.name) or place(self, node, *more))
    return names


def test_a_first_refusal_fits_only_the_best_node(fits):
    names = [f"n{number:03}" for number in range(200)]
    running = [holding("GPU-a", 9000 if name == "n042" else 10000, on=name) for name in names]
    ledger = ledger_of(*(node(card(), name=name) for name in names), running=running)
    messages = refusal_messages(ledger, fitter_for(share(20000)), names)
    expected = "CardInsufficientMemory: needs 20000 MiB, the best card has 15000 MiB free (n042)"
    assert (messages, set(fits) - {""}) == (dict.fromkeys(names, expected), {"n042"})


def test_a_retry_fits_only_what_has_changed_whatever_the_quota_s_use_and_the_container_s_name(fits):
    names = [f"n{number}" for number in range(20)]
    ledger = ledger_of(*(node(card(), name=name) for name in names))
    ledger.quotas.set_quota(Quota("default", "q", {GPUMEM: 20000}))
    list(ledger.verdicts(fitter_for(pod(container("first", gpu=1))), names))
    ledger.reserve(as_pod(share(1000)), fitter_for(share(1000)), ["n3"])
    fits.clear()
    refusals = dict(ledger.verdicts(fitter_for(pod(container("second", gpu=1))), names))
    assert (set(fits) - {""}, refusals["n0"].needed, refusals["n0"].available) == ({"n3"}, 24000, 19000)
