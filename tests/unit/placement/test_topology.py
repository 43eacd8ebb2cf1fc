import json
import random
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.codecs.reports import decode_links, encode_links
from protocol.errors import InputError
from protocol.topology import build_topology, decode_topology, encode_topology
from scheduler import wire
from scheduler.extender.extender import Extender
from tests.builders import as_pod, container, pod, share
from tests.unit.ledgers import SETTINGS, emulated_node, fitter_for, holding, ledger_of, placed, plain_node

AFFINITY = "slicewise.io/device-affinity"
TOPOLOGY = "slicewise.io/node-nvidia-topology"
REQUIRED = {AFFINITY: "required"}
TWO_GROUPS = [{"link": str(n // 4), "pcie": str(n // 2), "numa": str(n // 4)} for n in range(8)]


def whole(count, annotations=None, **limits):
    return pod(container(gpu=count, limits=limits), annotations=annotations)


def busy(*numbers, on="n1"):
    return [holding(f"GPU-{number}", 24000, 100, on=on) for number in numbers]


def numbers(outcome, claim=0):
    assert not isinstance(outcome, str), outcome
    return sorted(int(device_id.rpartition("-")[2]) for device_id, _, _ in outcome[claim])


def best_node(ledger, raw):
    return next(ledger.fits(fitter_for(raw), list(ledger.nodes)))[0]


@pytest.mark.parametrize(
    ("taken", "count", "expected"),
    [
        pytest.param([6], 4, [0, 1, 2, 3], id="a whole group"),
        pytest.param([0], 2, [2, 3], id="a pair from the group that is already broken"),
        pytest.param([0], 1, [1], id="one card from the pair that is already broken"),
        pytest.param([0, 3, 5], 2, [6, 7], id="a whole pair before two halves"),
        pytest.param([0, 1, 4], 4, [3, 5, 6, 7], id="the most from one group when none is whole"),
    ],
)
def test_the_tightest_set_that_breaks_least(taken, count, expected):
    links = {(a, b): 1200 for a, b in combinations(range(8), 2) if a // 4 == b // 4}
    assert numbers(placed(ledger_of(plain_node(TWO_GROUPS, links), running=busy(*taken)), whole(count))) == expected


def test_shares_are_still_spread_and_affinity_can_be_switched_off():
    ledger = ledger_of(plain_node(TWO_GROUPS), running=[holding("GPU-6", 1000), holding("GPU-7", 1000)])
    assert numbers(placed(ledger, share(1000, gpu=2))) == [4, 5]
    ledger = ledger_of(plain_node(TWO_GROUPS), running=busy(7))
    assert numbers(placed(ledger, whole(4, {AFFINITY: " None"}))) == [3, 4, 5, 6]


def brute_force(places, links, free, count, required):
    """The documented order, with no tables. Returns the key, and every set that may be chosen."""
    everyone, dimensions = range(len(places)), list(places[0])
    groups = {
        name: [{n for n in everyone if places[n][name] == value} for value in {place[name] for place in places}]
        for name in dimensions
    }

    def fewest(name):
        return min(
            size for size in range(1, 9) for some in combinations(groups[name], size) if sum(map(len, some)) >= count
        )

    level = next((name for name in dimensions if fewest(name) == 1), dimensions[-1])

    def key(chosen):
        touched = {name: [group for group in groups[name] if group & set(chosen)] for name in dimensions}
        wider = [name for name in dimensions[dimensions.index(level) :] if fewest(name) <= fewest(level)]
        excess = [len(touched[name]) - fewest(name) for name in wider]
        larger = [group for each in touched.values() for group in each if len(group) > 1]
        return (
            sum(excess) if excess[0] else 0,
            -sum(links.get(pair, 0) for pair in combinations(sorted(chosen), 2)),
            [len(each) for each in touched.values()],
            sum(len(group) ** 2 for group in larger if group <= free),
            sum(len(group & free) for group in larger),
        )

    return key, [each for each in combinations(free, count) if not (required and key(each)[0])]


@st.composite
def nodes(draw, size):
    dimensions = draw(st.sampled_from([("numa",), ("pcie", "numa"), ("link", "pcie", "numa", "socket")]))
    places = [{name: str(draw(st.integers(0, 3))) for name in dimensions} for _ in range(size)]
    strengths = st.sampled_from([10, 50, 99] if "link" not in dimensions else [10, 50, 110, 250])
    links = {pair: draw(strengths) for pair in combinations(range(size), 2)} if draw(st.booleans()) else {}
    return places, links, draw(st.sets(st.integers(0, size - 1), max_size=size - 1))


@given(st.data(), st.integers(2, 8), st.booleans())
def test_the_choice_is_what_brute_force_finds(data, size, required):
    places, links, taken = data.draw(nodes(size))
    free = set(range(size)) - taken
    count = data.draw(st.integers(1, len(free)))
    key, allowed = brute_force(places, links, free, count, required)
    outcome = placed(
        ledger_of(plain_node(places, links), running=busy(*taken)), whole(count, REQUIRED if required else {})
    )
    if allowed:
        assert key(numbers(outcome)) == min(map(key, allowed))
    else:
        assert outcome.startswith("AffinityNotMet")


@given(st.lists(nodes(6), min_size=2, max_size=5), st.integers(2, 4), st.booleans())
def test_the_node_is_what_brute_force_finds(drawn, count, by_strength):
    raws = [plain_node(places, links, name=f"n{n}") for n, (places, links, _) in enumerate(drawn)]
    ledger = ledger_of(*raws, running=[p for n, (*_, taken) in enumerate(drawn) for p in busy(*taken, on=f"n{n}")])
    ranks = {}
    for number, (places, links, taken) in enumerate(drawn):
        key, allowed = brute_force(places, links, set(range(6)) - taken, count, False)
        if allowed:
            ranks[f"n{number}"] = (*min(map(key, allowed))[: 1 + by_strength], -len(taken), number)
    raw = whole(count, {"hami.io/gpu-scheduler-policy": "topology-aware"} if by_strength else {})
    assert [name for name, _ in ledger.fits(fitter_for(raw), list(ledger.nodes))] == sorted(ranks, key=ranks.get)


def test_a_whole_group_beats_any_number_of_fuller_nodes_also_under_soft_preferences():
    names = [f"n{number}" for number in range(200)]
    running = [*(each for name in names for each in busy(0, 1, 4, on=name)), *busy(0, on="roomy")]
    ledger = ledger_of(*(plain_node(TWO_GROUPS, name=name) for name in (*names, "roomy")), running=running)
    assert (best_node(ledger, whole(4)), best_node(ledger, whole(2))) == ("roomy", "n0")
    scores = Extender(SETTINGS, ledger, None, None).prioritize(wire.FilterArgs(as_pod(whole(4)), None, ["n0", "roomy"]))
    assert [each.score for each in scores] == [0, 10]


def test_a_node_of_more_than_sixteen_cards_gives_a_whole_group():
    places = [{"link": str(n // 8), "numa": str(n // 32)} for n in range(64)]
    taken = [n for n in random.Random(1).sample(range(64), 30) if n // 8 != 6]
    ledger = ledger_of(plain_node(places), running=busy(*taken))
    assert (numbers(placed(ledger, whole(8, REQUIRED))), best_node(ledger, whole(8))) == (list(range(48, 56)), "n1")


def test_a_required_affinity_that_cannot_be_met_names_the_largest_free_group():
    ledger = ledger_of(plain_node(TWO_GROUPS), running=busy(0, 1, 4))
    assert placed(ledger, whole(4, REQUIRED)) == (
        "AffinityNotMet: needs 4 close cards, the largest free group has 3; "
        "they must lie in one of the link groups, and that group is 1"
    )


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "does not say how its cards lie"),
        ("{", f"annotation {TOPOLOGY} is corrupt"),
        ({"GPU-0": {"numa": "0"}, "GPU-1": {}}, "dimension 'numa' has a gap: device 'GPU-1' has no value"),
        ({"GPU-0": {"numa": "0"}}, "it lacks device 'GPU-1'"),
    ],
)
def test_missing_topology_is_no_preference_unless_affinity_is_required(value, cause):
    raw = plain_node([{"numa": "0"}] * 2)
    del raw["metadata"]["annotations"][TOPOLOGY]
    if value:
        text = json.dumps({"version": 1, "dimensions": ["numa"], "devices": value})
        raw["metadata"]["annotations"][TOPOLOGY] = value if isinstance(value, str) else text
    ledger = ledger_of(raw)
    assert (numbers(placed(ledger, whole(2))), numbers(placed(ledger, whole(1, REQUIRED)))) == ([0, 1], [1])
    assert cause in placed(ledger, whole(2, REQUIRED))


@pytest.mark.parametrize("key", [AFFINITY, "slicewise.io/numa-alignment"])
def test_an_unknown_affinity_names_the_allowed_ones(key):
    with pytest.raises(InputError, match=f"invalid {key} 'strict': use one of none, preferred, required"):
        fitter_for(whole(2, {key: "strict"}))


def test_hami_s_scores_alone_give_link_groups():
    raw = emulated_node("8xA30")
    del raw["metadata"]["annotations"][TOPOLOGY]
    ids = [each["id"] for each in json.loads(raw["metadata"]["annotations"]["hami.io/node-nvidia-register"])]
    ledger = ledger_of(raw, running=[holding(ids[n], 24576) for n in (0, 2, 4, 6)])
    assert "the largest free group has 1; they must lie in one of the link groups" in placed(ledger, whole(2, REQUIRED))


def test_where_the_kubelet_aligns_ties_go_to_the_numa_node_that_it_takes_first():
    chosen = [placed(ledger_of(plain_node(TWO_GROUPS, kubelet_aligns=flag)), whole(1)) for flag in (False, True)]
    assert list(map(numbers, chosen)) == [[7], [3]]


@given(nodes(5))
def test_both_annotations_round_trip(drawn):
    places, pairs, _ = drawn
    links = {str(a): {str(b): pairs.get((min(a, b), max(a, b)), 0) for b in range(5) if b != a} for a in range(5)}
    topology = build_topology({str(n): place for n, place in enumerate(places)}, links)
    assert decode_topology(encode_topology(topology), topology.ids) == topology
    assert decode_links(encode_links(topology.links)) == links


class TestNics:
    def reserve(self, ledger, raw, name):
        raw["metadata"]["name"] = name
        plan = ledger.reserve(as_pod(raw), fitter_for(raw), list(ledger.nodes))
        indexes = {each.id: each.index for each in ledger.nodes[plan.node].inventory.devices}
        return [sorted(indexes[grant.device_id] for grant in grants) for grants in plan.assignment]

    @pytest.mark.parametrize(
        ("layout", "cards", "limits", "expected"),
        [
            ("8xT4,4xCX6", 4, {"slicewise.io/rdma-proportional": "1"}, [[4, 5, 6, 7], [2, 3]]),
            ("8xT4,4xCX6", 1, {"slicewise.io/rdma-proportional": "1"}, [[7], [3]]),
            ("8xT4,8xCX7", 2, {"slicewise.io/rdma": "2"}, [[6, 7], [6, 7]]),
            ("8xT4,8xCX7", 4, {"slicewise.io/rdma": "2"}, [[4, 5, 6, 7], [5, 7]]),
        ],
        ids=["in proportion", "rounded up", "by count", "one for each switch"],
    )
    def test_a_container_gets_the_nics_nearest_its_cards(self, layout, cards, limits, expected):
        assert self.reserve(ledger_of(emulated_node(layout)), whole(cards, **limits), "p") == expected

    def test_cards_go_near_the_nics_that_are_free(self):
        ledger = ledger_of(emulated_node("8xT4,2xCX6"))
        assert self.reserve(ledger, pod(container(limits={"slicewise.io/rdma": "1"})), "nic-only") == [[1]]
        assert self.reserve(ledger, whole(1, **{"slicewise.io/rdma": "1"}), "p") == [[1], [0]]

    def test_cards_and_nics_are_granted_together_or_not_at_all(self):
        ledger, raw = ledger_of(emulated_node("2xT4,1xCX6")), whole(1, **{"slicewise.io/rdma": "1"})
        self.reserve(ledger, raw, "first")
        raw["metadata"]["name"] = "second"
        assert (ledger.reserve(as_pod(raw), fitter_for(raw), ["n1"]), len(ledger.uids())) == (None, 1)
        assert placed(ledger, raw).endswith("these are the RDMA NICs")
        assert "serves only with --rdma" in placed(ledger_of(emulated_node("2xT4")), raw)

    @pytest.mark.parametrize(
        ("limits", "cause"),
        [
            ({"slicewise.io/rdma-proportional": "1"}, "but for no card; ask by count"),
            ({"slicewise.io/rdma-proportional": "2"}, "between 0 and 1"),
            ({"slicewise.io/rdma-proportional": "1", "slicewise.io/rdma": "1"}, "keep one"),
        ],
    )
    def test_a_request_that_makes_no_sense_is_refused(self, limits, cause):
        with pytest.raises(InputError, match=cause):
            fitter_for(pod(container(limits=limits)))

    def test_another_plugin_s_free_nics_decide_the_card_and_the_node(self):
        def with_nics(name, free):
            raw = plain_node(TWO_GROUPS, name=name)
            report = json.dumps({"version": 1, "free": {"rdma/hca": free}})
            raw["metadata"]["annotations"]["slicewise.io/node-associated-devices"] = report
            return raw

        raw = whole(2, **{"rdma/hca": "1"})
        ledger = ledger_of(
            with_nics("n1", {"0": 1, "1": 0}), with_nics("n2", {"0": 1, "1": 0}), running=busy(0, 1, 2, 3, on="n2")
        )
        assert (numbers(placed(ledger, raw)), best_node(ledger, raw), best_node(ledger, whole(2))) == (
            [2, 3],
            "n1",
            "n2",
        )
