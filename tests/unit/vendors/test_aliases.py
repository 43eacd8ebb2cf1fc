import jsonpatch
import pytest

from protocol.errors import InputError
from scheduler.settings import SchedulerSettings
from tests.builders import as_pod, card, container, node, pod
from tests.unit.ledgers import ledger_of, placed
from vendors.catalog import all_families
from webhook.admission import WebhookSettings, admit

ALIASES = {"example.com/gpu": "nvidia.com/gpu", "nvidia.com/a30": "nvidia.com/gpu", "x.io/nic": "slicewise.io/rdma"}
FAMILIES = all_families(aliases=ALIASES)
KATALYST = "resource.katalyst.kubewharf.io/gpu_memory"


def admitted(name="p", **limits):
    raw = pod(container(limits=limits), name=name)
    raw = jsonpatch.apply_patch(raw, admit(as_pod(raw), WebhookSettings(FAMILIES)).operations)
    assert admit(as_pod(raw), WebhookSettings(FAMILIES)).operations == []
    return raw


def test_every_name_draws_on_one_pool():
    ledger = ledger_of(node(card("GPU-a"), card("GPU-b")))
    pods = [as_pod(admitted(name, **{name: "1"})) for name in ("example.com/gpu", "nvidia.com/a30", "nvidia.com/gpu")]
    plans = [ledger.reserve(each, SchedulerSettings(FAMILIES).fitter_for(each), ["n1"]) for each in pods]
    assert [plan and plan.assignment[0][0].device_id for plan in plans] == ["GPU-b", "GPU-a", None]


def test_an_alias_of_another_family_gets_that_family_s_name():
    spec = admitted(**{"x.io/nic": "2"})["spec"]
    assert (spec["schedulerName"], spec["containers"][0]["resources"]["limits"]["slicewise.io/rdma"]) == (
        "hami-scheduler",
        "2",
    )


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({KATALYST: "25"}, [6000]),
        ({KATALYST: "100", "example.com/gpu": "2"}, [12000, 12000]),
        ({KATALYST: "8Gi", "nvidia.com/gpu": "2"}, [4096, 4096]),
    ],
)
def test_katalyst_s_memory_is_split_over_the_cards(limits, expected):
    raw = admitted(**limits)
    raw["spec"]["containers"][0]["resources"]["limits"].pop("example.com/gpu", None)
    assert [mib for _, mib, _ in placed(ledger_of(node(card("GPU-a"), card("GPU-b"))), raw)[0]] == expected


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"example.com/gpu": "1", "nvidia.com/gpu": "2"}, "example.com/gpu and nvidia.com/gpu, the same devices"),
        ({"example.com/gpu": "1", "nvidia.com/a30": "1"}, "example.com/gpu and nvidia.com/a30, the same devices"),
        ({KATALYST: "101"}, "a card has 100, so ask for more nvidia.com/gpu"),
        ({KATALYST: "10", "nvidia.com/gpumem": "10"}, "asked for twice"),
    ],
)
def test_a_contradiction_is_refused(limits, cause):
    with pytest.raises(InputError, match=cause):
        admitted(**limits)


def test_an_alias_that_missed_the_webhook_gets_no_card():
    with pytest.raises(InputError, match=r"missed the webhook; add nvidia\.com/gpu: 1"):
        SchedulerSettings(FAMILIES).fitter_for(as_pod(pod(container(limits={"example.com/gpu": "1"}))))


@pytest.mark.parametrize(
    ("aliases", "cause"),
    [
        ({"a.io/b": "amd.com/gpu"}, "'a.io/b' is for unknown 'amd.com/gpu'"),
        ({"nvidia.com/gpumem": "nvidia.com/gpu"}, "already"),
    ],
)
def test_a_wrong_alias_is_named(aliases, cause):
    with pytest.raises(InputError, match=cause):
        all_families(aliases=aliases)
