"""Refusals that are worked out on the table say just what a fit on every node would."""

import random

import pytest

from placement.fit.options import DeviceSurvey
from placement.search.explain import refusal_messages
from placement.state.node import Inventory
from placement.state.quota import Quota
from placement.steps import run_to_end
from protocol.refusals import Reason, Refusal
from tests.builders import as_pod, card, container, mlu_pod, node, pod, share, slices
from tests.unit.ledgers import fitter_for, holding, ledger_of
from tests.unit.placement.test_mig_placement import mig_cards
from tests.unit.webhook.test_webhook import admitted

GPUMEM = "nvidia.com/gpumem"


def random_ledger(rng, nodes=60):
    raws, running = [], []
    builds = [(rng.randint(1, 4), rng.choice([8000, 24000]), rng.choice([2, 10])) for _ in range(2)]
    for number in range(nodes):
        count, mib, slots = rng.choice(builds)
        cards = [card(f"GPU-{row}", devmem=mib, count=slots, health=rng.random() > 0.02) for row in range(count)]
        if rng.random() < 0.05:
            cards[0]["devmem"] = 16000
        raws.append(node(*cards, name=f"n{number}"))
        for place in range(rng.randint(0, 3 * count)):
            size, cores = rng.choice([0, 1000, 3000, 7000]), rng.choice([0, 0, 30, 45, 100])
            holder = holding(f"GPU-{rng.randrange(count)}", size, cores, on=f"n{number}", name=f"h{number}-{place}")
            running.append(holder)
    running.append(share(1000, name="of-another-plugin", nodeName="n7"))
    return ledger_of(*raws, running=running)


def random_container(rng, name="main", *, most_cards=5):
    memory = rng.choice([{}, {"percent": 50}, {"mem": 1000}, {"mem": 6000}, {"mem": 20000}, {"mem": 30000}])
    cores = rng.choice([{}, {"cores": 20}, {"cores": 60}, {"cores": 100}])
    return container(name, gpu=min(rng.choice([1, 1, 2, 3, 5]), most_cards), **memory, **cores)


def random_pod(rng):
    if rng.random() < 0.05:
        return mlu_pod(mlu=1)
    rules = [
        {"nvidia.com/use-gputype": "H100"},
        {"nvidia.com/numa-bind": "true"},
        {"nvidia.com/use-gpuuuid": rng.choice(["GPU-3", "GPU-2,GPU-0", "GPU-none"])},
        {"nvidia.com/nouse-gpuuuid": rng.choice(["GPU-3", "GPU-0", "GPU-none"])},
        {"hami.io/gpu-scheduler-policy": "mutex"},
    ]
    return pod(random_container(rng), annotations=rng.choice([{}, rng.choice(rules)]))


def fitted_one_by_one(ledger, fitter, names):
    """The nodes of each cause, and the message of the nearest."""
    causes = {}
    for name in names:
        if isinstance(refusal := ledger.place(fitter, name), Refusal):
            causes.setdefault((refusal.reason, refusal.detail), {})[name] = refusal
    messages = {}
    for refusals in causes.values():
        name, best = max(refusals.items(), key=lambda item: (item[1].nearness, item[0]))
        messages |= dict.fromkeys(
            refusals, str(best) if best.reason is Reason.NODE_UNREGISTERED else f"{best} ({name})"
        )
    return messages


def set_random_quota(rng, ledger):
    quota = Quota("default", "q", {})
    if rng.random() < 0.3:
        quota = quota._replace(limits={GPUMEM: ledger.quotas.used(quota, GPUMEM) + rng.choice([500, 5000, 13000])})
    ledger.quotas.set_quota(quota)


@pytest.mark.parametrize("seed", range(12))
def test_the_messages_are_those_of_a_fit_on_each_node(seed, fits):
    rng = random.Random(seed)
    ledger = random_ledger(rng)
    names, spared = [*ledger.nodes, "unknown"], 0
    for _ in range(30):
        set_random_quota(rng, ledger)
        fitter = fitter_for(random_pod(rng))
        expected = fitted_one_by_one(ledger, fitter, names)
        fits.clear()
        assert refusal_messages(ledger, fitter, names) == expected
        spared += len(expected.keys() - set(fits))
    assert spared > 300


@pytest.mark.parametrize("seed", range(3))
def test_rough_groups_hold_no_node_that_fits(seed, fits):
    rng = random.Random(seed)
    ledger = random_ledger(rng, nodes=240)
    names, spared = list(ledger.nodes), 0
    for _ in range(12):
        set_random_quota(rng, ledger)
        containers = [random_container(rng, f"c{number}", most_cards=2) for number in range(rng.randint(1, 3))]
        inits = [random_container(rng, "init", most_cards=1)] if rng.random() < 0.3 else []
        fitter = fitter_for(pod(*containers, inits=inits))
        refusing = fitted_one_by_one(ledger, fitter, names).keys()
        fits.clear()
        assert refusal_messages(ledger, fitter, names).keys() == refusing
        spared += len(refusing - set(fits))
        assert set(ledger.fitting(fitter, names)) == set(names) - refusing
    assert spared > 500


@pytest.mark.parametrize("seed", range(3))
def test_the_messages_for_slices_are_those_of_a_fit_on_each_node(seed):
    rng, names = random.Random(seed), [f"n{number}" for number in range(30)]
    ledger = ledger_of(*(node(*mig_cards("A30", "A30"), name=name) for name in names))
    for number in range(150):
        raw = admitted(
            slices(*rng.choices(["1g.6gb", "2g.12gb", "4g.24gb"], k=rng.choice([1, 1, 2])), name=f"p{number}")
        )
        fitter = fitter_for(raw)
        if number % 10 == 9:
            assert refusal_messages(ledger, fitter, names) == fitted_one_by_one(ledger, fitter, names)
        ledger.reserve(as_pod(raw), fitter, [rng.choice(names)])


def test_a_first_refusal_fits_only_the_best_node(fits):
    names = [f"n{number:03}" for number in range(200)]
    running = [holding("GPU-a", 9000 if name == "n042" else 10000, on=name) for name in names]
    ledger = ledger_of(*(node(card(), name=name) for name in names), running=running)
    messages = refusal_messages(ledger, fitter_for(share(20000)), names)
    expected = "CardInsufficientMemory: needs 20000 MiB, the best card has 15000 MiB free (n042)"
    assert (messages, set(fits) - {""}) == (dict.fromkeys(names, expected), {"n042"})


@pytest.mark.parametrize(
    ("raw", "cause", "named"),
    [
        pytest.param(
            pod(container("a", gpu=1, mem=1000), container("b", gpu=1, mem=20000)),
            "CardInsufficientMemory",
            [],
            id="one container of several is too large",
        ),
        pytest.param(
            pod(*(container(name, gpu=1, mem=9000) for name in "abc")),
            "CardInsufficientMemory",
            [],
            id="each container fits, and so does their sum, but they do not fit together",
        ),
        pytest.param(
            pod(*(container(f"c{number}", gpu=1, mem=3500) for number in range(9))),
            "CardInsufficientMemory",
            [],
            id="many containers of one size",
        ),
        pytest.param(
            share(20000, annotations={"nvidia.com/nouse-gpuuuid": "GPU-7-0,GPU-9-1"}),
            "CardInsufficientMemory",
            ["n7", "n9"],
            id="cards are shunned",
        ),
        pytest.param(
            share(1000, gpu=2, annotations={"nvidia.com/use-gpuuuid": "GPU-7-0,GPU-9-1"}),
            "CardUuidMismatch",
            ["n7", "n9"],
            id="cards are listed",
        ),
        pytest.param(pod(container(gpu=1, percent=50)), "ResourceQuotaNotFit", [], id="a percentage is over the quota"),
    ],
)
def test_a_first_refusal_fits_one_node_besides_those_of_listed_cards(fits, raw, cause, named):
    names = [f"n{number}" for number in range(100)]
    nodes = [node(card(f"GPU-{n}-0", devmem=16000), card(f"GPU-{n}-1", devmem=16000), name=f"n{n}") for n in range(100)]
    ledger = ledger_of(*nodes)
    ledger.quotas.set_quota(Quota("default", "q", {GPUMEM: 7000} if "Quota" in cause else {}))
    messages = refusal_messages(ledger, fitter_for(raw), names)
    assert (messages["n0"].partition(":")[0], len(messages), sorted(fits)) == (cause, 100, [*named, "n99"])


def test_a_few_nodes_of_a_large_cluster_cost_no_backtracks_either(monkeypatch):
    ledger = ledger_of(*(node(*(card(f"GPU-{row}") for row in range(4)), name=f"n{number}") for number in range(64)))
    fitter = fitter_for(pod(*(container(name, gpu=1, mem=13000) for name in "abcde")))
    surveys, options = [], DeviceSurvey.options
    monkeypatch.setattr(DeviceSurvey, "options", lambda *args: surveys.append(1) or options(*args))
    assert (run_to_end(ledger.fits_any(fitter, ["n1", "n2"])), len(surveys)) == (False, 5)


def test_a_first_refusal_of_a_slice_fits_one_node(fits):
    names, cards = [f"n{number}" for number in range(10)], mig_cards("A30")
    ledger = ledger_of(*(node(*cards, name=name) for name in names))
    for name in names:
        small = admitted(slices("1g.6gb", name=name))
        ledger.reserve(as_pod(small), fitter_for(small), [name])
    fits.clear()
    messages = refusal_messages(ledger, fitter_for(admitted(slices("4g.24gb"))), names)
    assert (messages["n0"].partition(":")[0], fits) == ("CardMigTopologyInfeasible", ["n9"])


@pytest.mark.parametrize("seed", range(8))
def test_a_survey_that_the_ledger_has_changed_under_is_right_once_it_is_updated(seed):
    rng = random.Random(seed)
    ledger = random_ledger(rng, nodes=40)
    names, inventories = [*ledger.nodes, "new"], [state.inventory for state in ledger.nodes.values()]

    def change():
        name, raw = rng.choice(names), share(rng.choice([1000, 7000]), name=f"p{rng.random()}")
        match rng.randrange(5):
            case 0:
                ledger.reserve(as_pod(raw), fitter_for(raw), [name])
            case 1:
                ledger.release(rng.choice(list(ledger.uids())))
            case 2:
                ledger.set_inventory(name, rng.choice(inventories))
            case 3:
                for uid in list(ledger.nodes[name].bookings) if name in ledger.nodes else ():
                    ledger.release(uid)
                ledger.set_inventory(name, Inventory())
            case 4:
                set_random_quota(rng, ledger)

    for _ in range(10):
        fitter = fitter_for(random_pod(rng))
        survey = ledger.survey(fitter, names)
        for _ in survey.update():
            if rng.random() < 0.3:
                change()
        run_to_end(survey.update())
        refusing = fitted_one_by_one(ledger, fitter, names).keys()
        assert set(survey.fitting()) == set(names) - refusing
        assert survey.fitting() or run_to_end(survey.findings.messages()).keys() == refusing


def test_a_retry_fits_only_what_has_changed_whatever_the_quota_s_use_and_the_container_s_name(fits):
    names = [f"n{number}" for number in range(20)]
    ledger = ledger_of(*(node(card(), name=name) for name in names))
    ledger.quotas.set_quota(Quota("default", "q", {GPUMEM: 20000}))
    list(ledger.verdicts(fitter_for(pod(container("first", gpu=1))), names))
    ledger.reserve(as_pod(share(1000)), fitter_for(share(1000)), ["n3"])
    fits.clear()
    refusals = dict(ledger.verdicts(fitter_for(pod(container("second", gpu=1))), names))
    assert (set(fits) - {""}, refusals["n0"].needed, refusals["n0"].available) == ({"n3"}, 24000, 19000)
