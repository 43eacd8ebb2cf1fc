import json
from argparse import Namespace

import jsonpatch
import pytest

from placement.state.quota import read_quota
from protocol.errors import InputError
from protocol.family import by_name
from protocol.objects import Metadata
from protocol.quota import QuotaSpec, ResourceQuota
from scheduler.settings import SchedulerSettings
from slicewise.cluster.view import Cluster
from tests.builders import as_node, as_pod, container, mlu_pod, node, pod
from tests.unit.ledgers import SETTINGS, emulated_node, fitter_for, ledger_of, placed
from vendors.cambricon.family import Cambricon
from vendors.cambricon.modes import MODES, SmluNames, least_rings, resource_of_model
from vendors.cambricon.vendor import VENDOR
from webhook.admission import WebhookSettings, admit


def admitted(raw):
    settings = WebhookSettings(SETTINGS.families)
    raw = jsonpatch.apply_patch(raw, admit(as_pod(raw), settings).operations)
    assert (admit(as_pod(raw), settings).operations, raw["spec"]["schedulerName"]) == ([], "hami-scheduler")
    return raw


def slots(ledger, raw):
    plan = ledger.reserve(as_pod(raw), fitter_for(raw), list(ledger.nodes))
    indexes = {each.id: each.index for each in ledger.nodes[plan.node].inventory.devices}
    return sorted(indexes[grant.device_id] for grant in plan.assignment[0])


@pytest.fixture(scope="module")
def every_mode():
    theirs = {"cambricon.com/mlu.smlu.vcore": "200", "cambricon.com/mlu.smlu.vmemory": "192"}
    ours = (emulated_node("2xMLU370-X8", mode=mode, name=mode) for mode in MODES)
    return ledger_of(*ours, node(name="theirs", allocatable=theirs))


WHOLE = dict.fromkeys(["default", "topology-aware", "sriov"], (24576, 100))
SMLU = "dynamic-smlu", "theirs"


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"mlu": 1}, {**WHOLE, "env-share": (0, 0)}),
        ({"mlunum": 1}, {**WHOLE, "env-share": (24576, 100)}),
        ({"mlunum": 1, "mlumem": 5000}, {"env-share": (5000, 0)}),
        ({"mlumem": 5000}, {"env-share": (5000, 0)}),
        ({"mlu_mem": 3}, {"mlu-share": (3072, 0)}),
        ({"vmlu": 1}, {**WHOLE, **dict.fromkeys(["env-share", *SMLU], (24576, 100))}),
        ({"vmlu": 1, "vmemory": 8, "vcore": 25}, dict.fromkeys(SMLU, (2048, 25))),
        ({"vmemory": 8}, dict.fromkeys(SMLU, (2048, 100))),
        ({"mlu370": 1}, {}),
    ],
    ids=str,
)
def test_each_spelling_goes_to_the_modes_that_can_serve_it(every_mode, limits, expected):
    fits = every_mode.fits(fitter_for(admitted(mlu_pod(**limits))), list(every_mode.nodes))
    assert {name: (grant.cost.memory_mib, grant.cost.cores) for name, [[grant]] in fits} == expected


def test_a_memory_limit_needs_a_370_and_gets_the_vendor_s_hook():
    raw = admitted(mlu_pod(mlumem=2048))
    assert raw["spec"]["containers"][0]["lifecycle"] == {
        "postStart": {"exec": {"command": ["/usr/bin/smlu-containerd"]}}
    }
    assert "cannot be had of such a card" in placed(ledger_of(emulated_node("1xMLU290", mode="env-share")), raw)


def test_an_instance_is_one_card_for_one_container(every_mode):
    raw = admitted(mlu_pod(vcore=10, vmemory=1))
    raw["spec"]["containers"].append({**raw["spec"]["containers"][0], "name": "second"})
    assert "only one container of a pod gets a card" in placed(every_mode, raw, "theirs")
    assert "a pod gets one card" in placed(every_mode, admitted(mlu_pod(vmlu=2, vcore=10)), "dynamic-smlu")


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"mlumem": 2048, "vcore": 10}, "name one count and one kind of share"),
        ({"mlu": 1, "mlu370": 2}, "name one count and one kind of share"),
        ({"vmlu": 1, "vcore": 0}, "from 1 to 100"),
        ({"vcore": 101}, "between 0 and 100"),
        ({"mlumem": 1000}, "1024 or more"),
    ],
)
def test_a_request_that_no_mode_serves_is_refused(limits, cause):
    with pytest.raises(InputError, match=cause):
        admitted(mlu_pod(**limits))


def test_selectors_pick_models_and_ids():
    ledger = ledger_of(emulated_node("2xMLU290,2xMLU370-X8"))
    ids = [device.id for device in ledger.nodes["n1"].inventory.devices]
    for annotations, expected in (
        ({"use-mlutype": "mlu290", "nouse-gpuuuid": ids[1]}, ids[0]),
        ({"nouse-mlutype": "290", "use-gpuuuid": f"{ids[0]}, {ids[2]}"}, ids[2]),
    ):
        raw = mlu_pod(mlu=1, annotations={f"cambricon.com/{key}": value for key, value in annotations.items()})
        assert placed(ledger, raw)[0][0][0] == expected


@pytest.mark.parametrize(("resource", "limit"), [("mlu.smlu.vmemory", 16), ("mlumem", 4096), ("mlu.smlu.vcore", 20)])
def test_a_quota_counts_in_its_own_unit(resource, limit):
    ledger = ledger_of(emulated_node("2xMLU370-X8", mode="dynamic-smlu"))
    quota = ResourceQuota(Metadata("q", "default"), QuotaSpec({f"limits.cambricon.com/{resource}": limit}))
    ledger.quotas.set_quota(read_quota(quota, SETTINGS.families))
    for name in "ab":
        slots(ledger, mlu_pod(name=name, vmemory=8, vcore=10))
    assert placed(ledger, mlu_pod(vmemory=1, vcore=1)).startswith("ResourceQuotaNotFit")


def test_an_instance_whose_pod_is_gone_still_takes_its_room():
    raw = emulated_node("1xMLU370-X8", mode="dynamic-smlu")
    [card] = json.loads(raw["metadata"]["annotations"]["hami.io/node-mlu-register"])
    orphan = {"gpuUUID": card["id"], "profile": "80c.1024m", "name": "uid-gone", "cores": 80, "memoryMib": 1024}
    raw["metadata"]["annotations"]["slicewise.io/node-mlu-instances"] = json.dumps(
        {"version": 1, "instances": [orphan]}
    )
    assert "needs 30 cores, the best card has 20 free" in placed(ledger_of(raw), mlu_pod(vcore=30, vmemory=1))


def linked(layout, policy, *, free):
    raw = emulated_node(layout, mode="topology-aware")
    cards = json.loads((annotations := raw["metadata"]["annotations"])["hami.io/node-mlu-register"])
    cards = [{**card, "mode": f"topology-aware/{policy}", "health": card["index"] in free} for card in cards]
    annotations["hami.io/node-mlu-register"] = json.dumps(cards)
    return raw


@pytest.mark.parametrize(
    ("layout", "policy", "free", "count", "expected"),
    [
        ("8xMLU290", "restricted", [0, 2, 4, 5, 6, 7], 4, [4, 5, 6, 7]),
        ("8xMLU290", "restricted", [0, 1, 4, 5], 4, "needs 4 rings over its cards, the best free set has 2"),
        ("8xMLU290", "guaranteed", [0, 1, 4, 5], 4, [0, 1, 4, 5]),
        ("8xMLU290", "guaranteed", [0, 2], 2, "needs 1 rings over its cards, the best free set has 0"),
        ("8xMLU290", "best-effort", [0, 2, 7], 2, [2, 7]),
        ("8xMLU290", "best-effort", [0, 2], 2, [0, 2]),
        ("8xMLU370-X8", "restricted", [1, 3, 4, 5], 2, [4, 5]),
        ("8xMLU370-X8", "restricted", [1, 3], 2, "needs 2 rings over its cards, the best free set has 1"),
        ("8xMLU370-X8", "restricted", [0, 3, 5], 3, [0, 3, 5]),
    ],
)
def test_the_link_policy_decides_whatever_the_pod_s_own_affinity(layout, policy, free, count, expected):
    ledger = ledger_of(linked(layout, policy, free=free))
    raw = mlu_pod(mlu=count, annotations={"slicewise.io/device-affinity": "none"})
    assert expected in placed(ledger, raw) if isinstance(expected, str) else slots(ledger, raw) == expected


def test_the_node_with_more_rings_is_chosen():
    fewer, more = (linked("8xMLU290", "best-effort", free=free) for free in ([0, 4], [0, 1]))
    more["metadata"]["name"] = "n2"
    assert [name for name, _ in ledger_of(fewer, more).fits(fitter_for(mlu_pod(mlu=2)), ["n1", "n2"])] == ["n2", "n1"]


@pytest.mark.parametrize(
    ("model", "expected"), [("MLU370-M8", "0214111100"), ("MLU370-X8", "0201010100"), ("MLU270", "0101010101")]
)
def test_the_rings_that_each_size_needs(model, expected):
    assert "".join(str(least_rings(model, "restricted", size)) for size in range(1, 11)) == expected


def test_resources_named_after_the_model():
    assert [resource_of_model(each)[14:] for each in ("MLU370-X8", "MLU270-X5K", "MLU290")] == [
        "mlu370",
        "mlu270-x5k",
        "mlu290",
    ]


BY_MODEL = SmluNames("cambricon.com/mlu370.smlu.vmemory", "cambricon.com/mlu370.smlu.vcore")
INVENTED = SmluNames("example.com/mlu-units", "example.com/mlu-percent")


@pytest.mark.parametrize(("configured", "used"), [(BY_MODEL, BY_MODEL), (None, BY_MODEL), (INVENTED, INVENTED)])
@pytest.mark.parametrize("count", [{}, {"cambricon.com/vmlu": "1"}, {"cambricon.com/mlu": "1"}], ids=str)
@pytest.mark.parametrize("cores", [25, None])
def test_an_instance_can_be_asked_for_by_other_names(configured, used, count, cores):
    cluster = Cluster(SchedulerSettings(by_name(Cambricon(smlu=configured))))
    usual = SmluNames()
    cluster.put_node(as_node(node(name="usual", allocatable={usual.memory: "96", usual.cores: "100"})))
    cluster.put_node(as_node(node(name="named", allocatable={used.memory: "96", used.cores: "100", usual.cores: "0"})))
    asking = as_pod(pod(container(limits={**count, used.memory: "16", **({used.cores: str(cores)} if cores else {})})))
    admit(asking, WebhookSettings(cluster.settings.families))

    assert asking.spec.containers[0].resources.limits.keys().isdisjoint(usual)
    fits = cluster.ledger.fits(cluster.settings.fitter_for(asking), ["usual", "named"])
    assert [(name, grant.cost.memory_mib, grant.cost.cores) for name, [[grant]] in fits] == [
        ("named", 4096, cores or 100)
    ]


def test_names_of_instances_that_clash_are_refused():
    with pytest.raises(InputError, match=r"mixes cambricon.com/mlu.smlu and cambricon.com/mlu370.smlu"):
        admitted(pod(container(limits={BY_MODEL.memory: "16", SmluNames().cores: "25"})))
    with pytest.raises(InputError, match="already has a meaning"):
        VENDOR.family(Namespace(cambricon_mlu_memory="cambricon.com/mlumem"))
