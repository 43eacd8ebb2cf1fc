"""The operator's file, the unit, and what is stored."""

import json
import math
import random

import pytest

from protocol.codecs.queue_state import QueueState, StoredHistory, StoredReservation, decode_state, encode_state
from protocol.devices import Amount, Kind, Profile
from protocol.errors import InputError
from protocol.queues.cards import charge_on
from protocol.queues.in_force import in_force
from protocol.queues.reading import read_queues
from vendors.nvidia.sharing import sliced_kind

EXAMPLE = """\
pools:                       # a card is in the first that matches, else in "default"
  h100: {models: ["*H100*"]}
queues:
  research: {guarantee: {h100: 32}, limit: {h100: 48}, weight: 2}
  research/vision: {guarantee: {h100: 8}, namespaces: ["vision-*"]}
halfLife: 24h
minRuntime: 10m
reserveAfter: 10m
"""


def test_the_example():
    config = read_queues(EXAMPLE)
    assert list(config.queues) == ["research", "research/vision", "default"]
    assert (config.queues["research"].limit, config.queues["research"].weight) == ({"h100": 48000}, 2)
    assert [config.queues_of(name)[0].name for name in ("vision-a", "vision")] == ["research/vision", "default"]
    assert (config.half_life_s, config.min_runtime_s, config.reserve_after_s) == (86400, 600, 600)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("  h100", "\th100").replace("  research", "\tresearch"),
        "---\n" + EXAMPLE.replace("guarantee", "Guarantee").replace("halfLife", "half_life") + "---\n",
        EXAMPLE.replace("{h100: 32}", '{H100: "32.0"}').replace('["vision-*"]', "Vision-*").replace("8}", "8000m}"),
        EXAMPLE.replace("research: {", "research: {<<: {weight: 5}, "),
        "kind: ConfigMap\ndata:\n  queues.yaml: |\n" + "".join(f"    {line}\n" for line in EXAMPLE.splitlines()),
    ],
)
def test_as_people_write_it(text):
    assert read_queues(text) == read_queues(EXAMPLE)


def test_an_empty_file_has_the_defaults_and_a_parent_need_not_be_written():
    assert (list(read_queues("# nothing yet\n").queues), read_queues("").reserve_after_s) == (["default"], 600)
    assert read_queues("reserveAfter: never").reserve_after_s == math.inf
    config = read_queues("queues: {a/b: {guarantee: 1}, a/c: {guarantee: 0.5, namespaces: 'x, y'}}")
    assert (config.queues["a"].guarantee, config.queues["a/c"].namespaces) == ({"default": 1500}, ("x", "y"))
    assert config.warnings == ["line 1: queue a/b lists no namespaces, so no pod can join it"]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("limit", "limits", "line 4: there is no key 'limits' here; did you mean limit?"),
        ("{h100: 8}", "{h10: 8}", "line 5: there is no pool 'h10' under pools; did you mean h100?"),
        ("{h100: 8}", "{h100: 33}", "line 4: the children of research are guaranteed 33 cards of pool h100, and it"),
        ("{h100: 48}", "{h100: 31}", "line 4: queue research is guaranteed 32 cards of pool h100, but limited to 31"),
        ("{h100: 8}", "{h100: -8}", "line 5: h100: '-8' is not a number of 0 or more"),
        ("{h100: 8}", "{h100: .nan}", "line 5: h100: '.nan' is not a number"),
        ("{h100: 8}", "8", "line 5: guarantee must say of which pool"),
        ("weight: 2", "namespaces: [x]", "line 4: queue research has children, and only leaves hold pods"),
        ("research/vision", "Research", "line 5: 'Research' is on line 4 too"),
        ("research/vision", "research//vision", "line 5: 'research//vision' cannot be the name of a queue"),
        ("research/vision", "default/x", "line 5: queue default holds the pods of all other namespaces"),
        ('"*H100*"', "*H100*", "line 2: this is not YAML: .* in quotes"),
        ('["vision-*"]', '["a/b"]', "line 5: 'a/b' is no namespace"),
        ("24h", "1 day", "line 6: halfLife: '1 day' is not a duration"),
        ("weight: 2", "managedBy: volcano", "line 4: managedBy: 'volcano' is not kueue"),
        ("halfLife: 24h", "version: 2", "line 6: this release reads only version 1"),
        ("halfLife: 24h", "---\nhalfLife: 24h", "line 7: a second document"),
        ("24h", "\x00", "line 6: this is not YAML"),
        ("24h", "[" * 100_000, "line 6: .*nest"),
        ("24h", "x" * 2**18, "is larger than the limit of 256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_pointed_at(old, new, error):
    with pytest.raises(InputError, match=error):
        read_queues(EXAMPLE.replace(old, new))


def test_aliases_cannot_make_it_huge_or_endless():
    names = ", ".join(f"n{number}" for number in range(5000))
    copies = "".join(f"  q{number}: {{namespaces: *all}}\n" for number in range(1000))
    for text in (f"queues:\n  first: {{namespaces: &all [{names}]}}\n{copies}", "queues: &a {<<: [*a, *a, *a, *a]}"):
        with pytest.raises(InputError, match="line"):
            read_queues(text)


def test_any_damage_gives_the_queues_or_a_clear_error():
    rng = random.Random(1)
    pieces = [
        "",
        "{",
        "}",
        "[",
        "]",
        ":",
        "\n",
        "  ",
        "- ",
        "&a ",
        "*a",
        "!!set ",
        "? ",
        "null",
        "1e9",
        "é",
        "'",
        "<<: ",
    ]
    outcomes = set()
    for _ in range(1500):
        start = rng.randrange(len(EXAMPLE))
        text = EXAMPLE[:start] + rng.choice(pieces) + EXAMPLE[start + rng.randrange(8) :]
        now = in_force({"queues.yaml": text}, last_good=EXAMPLE)
        assert now.config
        assert now.text == text or now.problem.startswith("queues.yaml line ")
        outcomes.add(bool(now.problem))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("pattern", "model", "matches"),
    [
        ("*H100*", "NVIDIA H100 80GB HBM3", True),
        ("a100", "NVIDIA-A100-SXM4-40GB", True),
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("A100*80GB", "NVIDIA A100-SXM4-80GB", True),
        ("Tesla T4", "NVIDIA-Tesla-T4", True),
    ],
)
def test_models_match_by_whole_words(pattern, model, matches):
    assert (read_queues(json.dumps({"pools": {"p": {"models": [pattern]}}})).pool_of(model) == "p") == matches


def test_a_share_is_charged_its_largest_part():
    kind = Kind("NVIDIA", "A30", "hami-core", Amount(10, 24000, 1000))
    loads = [Amount(1, 6000, 400), Amount(1, 24000, 1000), Amount(1, 100, 0), Amount(1, 8000, 0), Amount(3, 100, 0)]
    assert [charge_on(kind, load) for load in loads] == [400, 1000, 100, 333, 300]
    assert charge_on(kind._replace(capacity=Amount(10, 81559, 1000)), Amount(1, 81559 * 60 // 100, 0)) == 600
    assert charge_on(Kind("RDMA", "nic", "", Amount(slots=1)), Amount(slots=1)) == 0


def test_a_slice_is_charged_the_larger_of_its_memory_and_its_compute():
    sizes = {1: (4864, 15), 3: (19968, 43), 4: (19968, 58), 7: (40192, 100)}  # Of an A100, by sevenths.
    profiles = tuple(Profile(f"{count}g", mib, cores, count, ((0, count),)) for count, (mib, cores) in sizes.items())
    kind = sliced_kind("A100", 40960, profiles)
    charges = [charge_on(kind, Amount(1, mib, 10 * cores, mask=1)) for mib, cores in sizes.values()]
    assert charges == [142, 487, 571, 1000]


def test_the_stored_state_of_version_1_opens():
    stored = {
        "version": "1",
        "queues.yaml": "reserveAfter: 1m",
        "history": '{"atS":1800000000.0,"borrowed":{"a/b":{"h100":1500.5}}}',
        "reservations": '[{"job":"gang/a/g","nodes":["n1"],"startsByS":null}]',
    }
    state = QueueState(
        "reserveAfter: 1m", StoredHistory(1.8e9, {"a/b": {"h100": 1500.5}}), (StoredReservation("gang/a/g", ["n1"]),)
    )
    assert (decode_state(stored), encode_state(state), decode_state({})) == (state, stored, QueueState())
    with pytest.raises(InputError, match="later release"):
        decode_state({**stored, "version": "2"})
