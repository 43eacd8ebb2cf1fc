import json

import pytest

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.search.explain import refusal_messages
from placement.state.node import Inventory
from protocol.booking import plan_booking
from protocol.devices import Amount, Device, Kind, Offer
from protocol.objects import Role
from protocol.policy import Policy
from protocol.quota import Account
from protocol.refusals import Reason
from protocol.requests import Claim, Demand, Request
from tests.builders import ALLOCATED, LOCK, REGISTER, as_pod, card, container, init, node, pod, share, sidecar
from tests.unit.ledgers import fitter_for, holding, ledger_of, placed
from vendors.nvidia.family import Nvidia

CARD_POLICY = "hami.io/gpu-scheduler-policy"
NUMA_BIND = {"nvidia.com/numa-bind": "true"}


@pytest.mark.parametrize(
    ("asks", "on", "held", "expected"),
    [
        pytest.param({"mem": 4000}, {}, [(20000, 0)], (4000, 0), id="an exact fit is accepted"),
        pytest.param({"percent": 33}, {"devmem": 15360}, [], (5068, 0), id="a percentage rounds down"),
        pytest.param({"mem": 100, "percent": 50}, {}, [], (100, 0), id="memory wins over a percentage"),
        pytest.param({"cores": 30}, {}, [], (24000, 30), id="no memory means all of it"),
        pytest.param({}, {}, [], (24000, 100), id="a bare request is the whole card"),
        pytest.param({}, {"devcore": 50}, [], (24000, 50), id="a whole card with cores scaled down"),
        pytest.param({"mem": 100, "cores": 250}, {}, [], (100, 100), id="cores are cut to 100"),
        pytest.param({"mem": 100, "cores": 100}, {"devcore": 200}, [(100, 100)], (100, 100), id="scaled cores"),
        pytest.param({"mem": "4Gi"}, {}, [], (4096, 0), id="bytes that missed the webhook"),
    ],
)
def test_what_a_request_takes_of_a_card(asks, on, held, expected):
    ledger = ledger_of(node(card(**on)), running=[holding("GPU-a", *each) for each in held])
    assert placed(ledger, pod(container(gpu=1, **asks))) == [[("GPU-a", *expected)]]


@pytest.mark.parametrize(
    ("asks", "on", "held", "message"),
    [
        ({"mem": 4001}, {}, [(20000, 0)], "CardInsufficientMemory: needs 4001 MiB, the best card has 4000 MiB free"),
        ({"mem": 1, "cores": 31}, {}, [(1, 70)], "CardInsufficientCore: needs 31 cores, the best card has 30 free"),
        ({"mem": 1}, {"count": 2}, [(1, 0)] * 2, "CardTimeSlicingExhausted: needs 1 slot, the best card has 0 free"),
        (
            {"mem": 1, "cores": 100},
            {},
            [(1, 0)],
            "ExclusiveDeviceAllocateConflict: needs a card to itself, and each is in use",
        ),
        ({"mem": 1}, {}, [(1, 100)], "CardComputeUnitsExhausted: all cores of the cards with room are reserved"),
        ({"mem": 1}, {"health": False}, [], "CardNotHealth: its plugin reports it as unhealthy"),
        ({"mem": 1}, {"type": "MLU370"}, [], "CardTypeMismatch: no card has an allowed model and mode"),
        (
            {},
            {"devcore": 200},
            [(1000, 0)],
            "CardInsufficientMemory: needs 24000 MiB, the best card has 23000 MiB free; "
            "leaving out nvidia.com/gpumem asks for a whole card",
        ),
        ({"gpu": 2, "mem": 1}, {}, [], "NodeInsufficientDevice: needs 2 physical cards, the largest node has 1"),
    ],
    ids=lambda value: value.partition(":")[0] if isinstance(value, str) else "",
)
def test_a_refusal_carries_its_numbers(asks, on, held, message):
    ledger = ledger_of(node(card(**on)), running=[holding("GPU-a", *each) for each in held])
    assert placed(ledger, pod(container(**{"gpu": 1, **asks}))) == message


def test_a_mig_card_is_not_shared_by_software():
    assert "its MIG profiles are not known" in placed(ledger_of(node(card(mode="mig"))), share(1000))


def test_a_container_s_cards_are_distinct():
    ledger = ledger_of(node(card("GPU-a"), card("GPU-b")), running=[holding("GPU-b", 20000)])
    assert placed(ledger, share(4000, gpu=2)) == [[("GPU-a", 4000, 0), ("GPU-b", 4000, 0)]]
    assert placed(ledger, share(5000, gpu=2)) == (
        "AllocatedCardsInsufficientRequest: needs 2 cards that fit, the best node has 1; "
        "for the others, CardInsufficientMemory: needs 5000 MiB, the best card has 4000 MiB free"
    )


def test_app_containers_add_up():
    two = pod(container("a", gpu=1, mem=13000), container("b", gpu=1, mem=12000))
    assert placed(ledger_of(node(card())), two) == (
        "CardInsufficientMemory: needs 12000 MiB, the best card has 11000 MiB free; for container b"
    )


def test_an_early_container_gives_way_when_a_later_one_needs_its_card():
    ledger = ledger_of(node(card("GPU-a"), card("GPU-b")), running=[holding("GPU-b", 19000)])
    two = pod(container("small", gpu=1, mem=5000), container("large", gpu=1, mem=24000))
    assert placed(ledger, two) == [[("GPU-b", 5000, 0)], [("GPU-a", 24000, 0)]]


@pytest.mark.parametrize(
    ("inits", "booked_mib"),
    [
        pytest.param([init(gpu=1, mem=10000)], 10000, id="an init container's peak"),
        pytest.param([init(gpu=1, mem=1000)], 6000, id="the app's peak"),
        pytest.param([sidecar(gpu=1, mem=4000)], 10000, id="a sidecar adds to the app"),
        pytest.param([sidecar(gpu=1, mem=4000), init(gpu=1, mem=10000)], 14000, id="and to a later init container"),
        pytest.param([init(gpu=1, mem=11000), sidecar(gpu=1, mem=4000)], 11000, id="but not to an earlier one"),
    ],
)
def test_a_pod_is_charged_the_most_that_it_ever_uses(inits, booked_mib):
    raw = pod(container(gpu=1, mem=6000), inits=inits)
    ledger = ledger_of(node(card(devmem=booked_mib)))
    assert ledger.reserve(as_pod(raw), fitter_for(raw), ["n1"])
    assert ledger.nodes["n1"].used("GPU-a").memory_mib == booked_mib
    assert "CardInsufficientMemory" in placed(ledger_of(node(card(devmem=booked_mib - 1))), raw)


@pytest.mark.parametrize(
    ("value", "booked_mib"),
    [
        pytest.param("GPU-a,NVIDIA,8000,0:;GPU-a,NVIDIA,3000,0:;;", 8000, id="with its init container"),
        pytest.param("GPU-a,NVIDIA,3000,0:;,,0,0:;", 3000, id="without, as before v2.9"),
        pytest.param("GPU-a,NVIDIA,1,0:;GPU-a,NVIDIA,2,0:;GPU-a,NVIDIA,4,0:;", 7, id="unmatched segments all add up"),
    ],
)
def test_a_running_pod_is_charged_from_its_annotation(value, booked_mib):
    containers = container(gpu=1, mem=3000), container("plain")
    raw = pod(*containers, inits=[init(gpu=1, mem=8000)], annotations={ALLOCATED: value}, nodeName="n1")
    assert ledger_of(node(card()), running=[raw]).nodes["n1"].used("GPU-a").memory_mib == booked_mib


@pytest.mark.parametrize(
    ("annotations", "allowed"),
    [
        ({"use-gputype": "a10"}, "ab"),
        ({"use-gputype": " T4 , A100"}, "bc"),
        ({"nouse-gputype": "a100,t4"}, "a"),
        ({"use-gputype": "A10", "nouse-gputype": "A100"}, "a"),
        ({"use-gpuuuid": "GPU-c, GPU-a"}, "ac"),
        ({"use-gpuuuid": "gpu-a"}, ""),
        ({"use-gpuuuid": "GPU-a,GPU-b", "nouse-gpuuuid": "GPU-a"}, "b"),
        ({"use-gputype": " ", "nouse-gputype": "", "use-gpuuuid": "", "nouse-gpuuuid": ","}, "abc"),
        ({"vgpu-mode": "hami-core,mig"}, "abc"),
        ({"vgpu-mode": "mig"}, ""),
    ],
    ids=str,
)
def test_annotations_select_cards(annotations, allowed):
    models = {"a": "NVIDIA A10", "b": "NVIDIA A100-SXM4-40GB", "c": "NVIDIA-Tesla T4"}
    ledger = ledger_of(*(node(card(f"GPU-{name}", type=model), name=name) for name, model in models.items()))
    fitter = fitter_for(share(1000, annotations={f"nvidia.com/{key}": value for key, value in annotations.items()}))
    assert "".join(name for name, _ in ledger.fits(fitter, models)) == allowed


@pytest.mark.parametrize("entry", ["1", " 01 ", "gpu-5f3a9c1e-77", "GPU-5f3a", "GPU-5f3a9c…", "7,1"])
def test_a_cordon_may_name_a_card_by_its_index_or_the_start_of_its_id(entry):
    cards = card("GPU-5f300000-77"), card("GPU-5f3a9c1e-77")
    ledger = ledger_of(node(*cards, annotations={"hami.io/device-cordon": entry}))
    assert ledger.nodes["n1"].inventory.cordoned == {"GPU-5f3a9c1e-77"}


def test_a_cordoned_card_gets_no_new_pod():
    ledger = ledger_of(node(card("GPU-a"), card("GPU-b"), annotations={"hami.io/device-cordon": "GPU-x, GPU-b"}))
    assert placed(ledger, share(1000)) == [[("GPU-a", 1000, 0)]]


def test_numa_bind_keeps_a_container_on_one_numa_node():
    cards = [card(f"GPU-{name}", numa=numa) for name, numa in zip("abcd", (0, 0, 1, 1), strict=True)]
    ledger = ledger_of(node(*cards), running=[holding("GPU-c", 24000), holding("GPU-a", 100)])
    assert placed(ledger, share(1000, gpu=2)) == [[("GPU-d", 1000, 0), ("GPU-b", 1000, 0)]]
    assert placed(ledger, share(1000, gpu=2, annotations=NUMA_BIND)) == [[("GPU-b", 1000, 0), ("GPU-a", 1000, 0)]]
    assert placed(ledger, share(1000, gpu=3, annotations=NUMA_BIND)) == (
        "NumaNotFit: needs 3 cards that fit on one NUMA node, the best has 2"
    )


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({}, "GPU-idle"),
        ({CARD_POLICY: "no-such-policy"}, "GPU-idle"),
        ({CARD_POLICY: "binpack"}, "GPU-cores"),
        ({CARD_POLICY: "binpack", "hami.io/device-scoring-weights": "memory=3,slot=1,core=1"}, "GPU-memory"),
        ({CARD_POLICY: "numa,binpack"}, "GPU-memory"),
        ({CARD_POLICY: "mutex,binpack"}, "GPU-idle"),
        ({CARD_POLICY: "binpack", **NUMA_BIND}, "GPU-cores"),
        ({CARD_POLICY: "spread", **NUMA_BIND}, "GPU-memory"),
    ],
    ids=str,
)
def test_card_policies(annotations, expected):
    cards = card("GPU-idle"), card("GPU-cores"), card("GPU-memory", numa=1)
    ledger = ledger_of(node(*cards), running=[holding("GPU-cores", 100, 80), holding("GPU-memory", 12000)])
    assert placed(ledger, share(1000, annotations=annotations)) == [[(expected, 1000, 0)]]


@pytest.mark.parametrize(
    ("count", "corrupt", "expected"), [(1, False, "b"), (2, False, "ca"), (3, False, "dca"), (2, True, "dc")]
)
def test_topology_aware_takes_the_best_linked_set_or_the_loneliest_card(count, corrupt, expected):
    pairs = {"ac": 230, "cd": 50, "ad": 30, "ab": 10}
    scores = [
        {"uuid": f"GPU-{one}", "score": {f"GPU-{pair.replace(one, '')}": n for pair, n in pairs.items() if one in pair}}
        for one in "abcd"
    ]
    annotations = {"hami.io/node-nvidia-score": "{" if corrupt else json.dumps(scores)}
    ledger = ledger_of(node(*(card(f"GPU-{name}") for name in "abcd"), annotations=annotations))
    [cards] = placed(ledger, share(1000, gpu=count, annotations={CARD_POLICY: "topology-aware"}))
    assert "".join(card_id[-1] for card_id, _, _ in cards) == expected


@pytest.mark.parametrize(("policy", "order"), [("binpack", "bca"), ("spread", "acb"), ("Spread", "bca")])
def test_node_policies(policy, order):
    running = [holding("GPU-a", 12000, on="b"), holding("GPU-a", 6000, on="c")]
    ledger = ledger_of(*(node(card(), name=name) for name in "abc"), running=running)
    fitter = fitter_for(share(1000, annotations={"hami.io/node-scheduler-policy": policy}))
    assert "".join(name for name, _ in ledger.fits(fitter, "abc")) == order


def test_other_resources_of_the_group_count_against_allocatable():
    asking = pod(container(limits={"nvidia.com/hostdev": "2"}))
    ledger = ledger_of(node(allocatable={"nvidia.com/hostdev": "3"}))
    assert ledger.reserve(as_pod(asking), fitter_for(asking), ["n1"])
    assert placed(ledger, asking) == (
        "NodeInsufficientResource: needs 2, the best node has 1 free; the resource is nvidia.com/hostdev"
    )


@pytest.mark.parametrize(
    ("broken", "running", "cause"),
    [
        ({"annotations": {REGISTER: "[{"}}, [], f"NodeStateUnreadable: annotation {REGISTER} is corrupt"),
        ({"annotations": {LOCK: "junk"}}, [], f"NodeStateUnreadable: annotation {LOCK} is corrupt: 'junk'"),
        ({"allocatable": {"nvidia.com/gpu": "0"}}, [], "NodePluginDown: the kubelet reports no allocatable"),
        ({}, [holding("GPU-a", "x", name="bad")], f"NodeStateUnreadable: pod default/bad has a corrupt {ALLOCATED}"),
        (
            {},
            [share(1, nodeName="n1")],
            "NodeStateUnreadable: pod default/p runs on a card that another plugin gave it",
        ),
    ],
    ids=["register", "lock", "allocatable", "assignment", "foreign pod"],
)
def test_what_cannot_be_trusted_closes_that_node_only(broken, running, cause):
    ledger = ledger_of(node(card(), **broken), node(card(), name="n2"), running=running)
    assert placed(ledger, share(1000)).startswith(cause)
    assert [name for name, _ in ledger.fits(fitter_for(share(1000)), ["n1", "n2"])] == ["n2"]


def test_nodes_with_one_cause_share_the_message_of_the_best():
    nodes = [node(card(devmem=mib), name=name) for name, mib in (("a", 5000), ("b", 6000))]
    ledger = ledger_of(*nodes, node(card(type="NVIDIA T4"), name="c"))
    fitter = fitter_for(share(8000, annotations={"nvidia.com/use-gputype": "A30"}))
    too_small = "CardInsufficientMemory: needs 8000 MiB, the best card has 6000 MiB free (b)"
    assert refusal_messages(ledger, fitter, "abcd") == {
        "a": too_small,
        "b": too_small,
        "c": "CardTypeMismatch: no card has an allowed model and mode (c)",
        "d": "node unregistered: no device plugin has registered cards",
    }


def test_the_same_fit_serves_a_family_with_hardware_partitions():
    class Quarters:
        names = Nvidia().names

        def offers(self, kind, request):
            return [Offer(Amount(1, 1, 0, mask=1 << start), profile="quarter") for start in range(4)]

        def advice(self, request, refusal):
            return ""

    def asking(count):
        return Fitter(Demand((Claim("main", Role.APP, Request("Q", count)),)), Policy(), {"Q": Quarters()}, Account())

    ledger = Ledger(clock=lambda: 0)
    ledger.set_inventory("n1", Inventory((Device("q0", Kind("Q", "q", "slices", Amount(9, 9))),)))
    [(_, assignment)] = ledger.fits(asking(3), ["n1"])
    assert [grant.cost.mask for grant in assignment[0]] == [1, 2, 4]

    ledger.charge("three", plan_booking(as_pod(pod()), "n1", asking(3).demand, assignment, {}))
    assert ledger.place(asking(2), "n1").reason is Reason.CARD_PLACEMENT
    assert ledger.reserve(as_pod(pod()), asking(1), ["n1"]).assignment[0][0].cost.mask == 8
    assert ledger.place(asking(1), "n1").reason is Reason.CARD_PLACEMENT


def in_parts(parts, **fields):
    return card(slicewise={"version": 1, "parts": parts}, **fields)


@pytest.mark.parametrize(
    ("shares", "cards", "expected"),
    [
        pytest.param(3, [in_parts(10)], [[("GPU-a", 7200, 30)]], id="k of N"),
        pytest.param(1, [in_parts(48)], [[("GPU-a", 500, 2)]], id="rounded down"),
        pytest.param(3, [in_parts(3)], [[("GPU-a", 24000, 100)]], id="all of them"),
        pytest.param(2, [card("GPU-b"), in_parts(4)], [[("GPU-a", 12000, 50)]], id="only where they are served"),
        pytest.param(1, [card()], "only a plugin with --vgpu serves k8s.amazonaws.com/vgpu", id="nowhere"),
        pytest.param(
            5, [in_parts(4), in_parts(4, id="GPU-b")], "needs 5 shares, the largest card has 4", id="one card"
        ),
    ],
)
def test_what_aws_s_shares_take(shares, cards, expected):
    ledger = ledger_of(node(*cards, allocatable={"k8s.amazonaws.com/vgpu": "48"}))
    outcome = placed(ledger, pod(container(vgpu=shares)))
    assert expected in outcome if isinstance(expected, str) else outcome == expected


def test_a_container_s_cards_are_all_in_one_mode():
    ledger = ledger_of(node(card("GPU-a", mode="mps"), card("GPU-b"), card("GPU-c", mode="mps")))
    assert sorted(card_id for card_id, _, _ in placed(ledger, share(1000, gpu=2))[0]) == ["GPU-a", "GPU-c"]
    assert "the best node has 2; they must all be in one mode" in placed(ledger, share(1000, gpu=3))
