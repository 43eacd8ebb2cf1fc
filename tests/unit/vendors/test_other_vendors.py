"""Each vendor's own rules. The annotations that are spelled out here are those that HAMi v2.10 writes."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement.state.inventory import read_inventory
from placement.state.shares import share_totals
from placement.steps import run_to_end
from protocol import keys
from protocol.errors import InputError
from protocol.family import families_concerned
from scheduler.service.liveness import Liveness
from scheduler.service.metrics import rendering
from slicewise.cluster.smaller_requests import smaller_requests
from slicewise.cluster.view import Cluster
from tests.builders import as_node, as_pod, node, share
from tests.unit.vendors.site import FAMILIES, Site, asking, node_of

NPU, NPU_MEMORY, NPU_CORES = (f"huawei.com/Ascend910B3{ending}" for ending in ("", "-memory", "-core"))
PAIR, PAIR_MEMORY = "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}
MT, MT_MEMORY, MT_CORES = (f"mthreads.com/{name}" for name in ("vgpu", "sgpu-memory", "sgpu-core"))
SGPU, VMEMORY, VCORE = (f"metax-tech.com/{name}" for name in ("sgpu", "vmemory", "vcore"))
CLASS, QOS = "metax-tech.com/sgpu-app-class", "metax-tech.com/sgpu-qos-policy"
XPU, VXPU, VXPU_MEMORY = (f"kunlunxin.com/{name}" for name in ("xpu", "vxpu", "vxpu-memory"))
NEURON, CORE = "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"
DRS, GCU_MEMORY, GCU_CORES = (f"enflame.com/{name}" for name in ("drs-gcu", "gcu-memory", "gcu-core"))
BI = "iluvatar.ai/BI-V150"


def site_of(word, devices=1, **fields):
    return Site(node_of(FAMILIES[word], devices, **fields))


def without(site, *indexes):
    """The same node, with those devices cordoned."""
    [raw] = site.nodes
    raw["metadata"]["annotations"][keys.DEVICE_CORDON] = ",".join(site.devices[index].id for index in indexes)
    return Site(raw)


def with_register(raw, change):
    [key] = (key for key in raw["metadata"]["annotations"] if "node" in key)
    entries = json.loads(raw["metadata"]["annotations"][key])
    raw["metadata"]["annotations"][key] = json.dumps([entry | change(index) for index, entry in enumerate(entries)])
    return raw


def twice(stem, assignment):
    return {f"hami.io/{stem}-devices-{ending}": assignment for ending in ("allocated", "to-allocate")}


SECONDS, NANOSECONDS = "0" * 10, "0" * 19
# fmt: off
WRITTEN = [
    ("Ascend910B3", [{}, {NPU: 1, NPU_MEMORY: 2000}], {}, {
        **twice("Ascend910B3", ";n1-dev0,Ascend910B3,16384,0:;"), "predicate-time": SECONDS,
        "huawei.com/Ascend910B3": '[{"UUID":"n1-dev0","temp":"vir05_1c_16g","memory":16384}]'}),
    ("Ascend910B3", [{NPU: 1}], {}, {
        **twice("Ascend910B3", "n1-dev0,Ascend910B3,65536,0:;"), "predicate-time": SECONDS,
        "huawei.com/Ascend910B3": '[{"UUID":"n1-dev0","memory":65536}]'}),
    ("Ascend910B3", [{NPU: 1, NPU_MEMORY: 16384, NPU_CORES: 45}], SOFT, {
        **twice("Ascend910B3", "n1-dev0,Ascend910B3,16384,45:;"), "predicate-time": SECONDS,
        "huawei.com/Ascend910B3": '[{"UUID":"n1-dev0","memory":16384,"core":45}]'}),
    ("DCU", [{"hygon.com/dcunum": 1, "hygon.com/dcumem": 2000}], {}, twice("dcu", "n1-dev0,DCU,2000,100:;")),
    ("AMD", [{"amd.com/gpu": 1, "amd.com/gpumem": 1024, "amd.com/gpucores": 33}], {},
        twice("amd", "n1-dev0,AMD_Instinct_MI300X,1024,100:;")),
    ("BI-V150", [{f"{BI}-vgpu": 1, f"{BI}.vMem": 64, f"{BI}.vCore": 50}], {},
        twice("BI-V150", "n1-dev0,BI-V150,16384,50:;")),
    ("Mthreads", [{MT: 1, MT_MEMORY: 32, MT_CORES: 8}], {}, {
        "hami.io/mthreads-vgpu-devices-allocated": "n1-mthreads-0,Mthreads,16384,8:;", "mthreads.com/gpu-index": "0",
        "mthreads.com/predicate-node": "n1", "mthreads.com/predicate-time": NANOSECONDS}),
    ("Metax-GPU", [{"metax-tech.com/gpu": 1}], {}, twice("metax-gpu", "n1-metax-0,Metax-GPU,65536,100:;")),
    ("Metax-SGPU", [{SGPU: 1, VMEMORY: "2048Mi", VCORE: 60}, {}], {}, {
        **twice("metax-sgpu", "n1-dev0,Metax-SGPU,2048,60:;;"), "metax-tech.com/predicate-time": NANOSECONDS,
        "metax-tech.com/gpu-devices-allocated": '[[{"uuid":"n1-dev0","compute":60,"vRam":2048}],[]]'}),
    ("Metax-SGPU", [{SGPU: 1, VMEMORY: 4}], {CLASS: "online"}, {
        **twice("metax-sgpu", "n1-dev0,Metax-SGPU,4096,0:;"), "metax-tech.com/predicate-time": NANOSECONDS,
        "metax-tech.com/gpu-devices-allocated": '[[{"uuid":"n1-dev0","vRam":4096}]]'}),
    ("GCU", [{"enflame.com/gcu": 1}], {}, twice("enflame-gcu", "n1-GCU-0,GCU,100,100:;")),
    ("Enflame", [{GCU_MEMORY: 20480, GCU_CORES: 40}, {DRS: 1}], {}, {
        "hami.io/enflame-vgpu-devices-allocated":
            "n1-enflame-drs-0,Enflame,20480,50:;n1-enflame-drs-0,Enflame,6144,17:;",
        "enflame.com/gcu-assigned": "false", "enflame.com/gcu-assigned-time": NANOSECONDS,
        "enflame.com/gcu-assigned-id": "0", "enflame.com/gcu-assigned-index": "0",
        "enflame.com/gcu-assigned-minor": "0", "enflame.com/gcu-request-size": "3",
        "assigned-containers": '{"c0":{"allocated":false,"request":3,"profileID":"1","profileName":"3g.20gb"},'
                               '"c1":{"allocated":false,"request":1,"profileID":"0","profileName":"1g.6gb"}}'}),
    ("kunlun", [{XPU: 1}], {}, {
        "hami.io/kunlun-allocated": "n1-kunlun-0,kunlun,98304,100:;", "BAIDU_COM_DEVICE_IDX": "0"}),
    ("XPU", [{VXPU: 1, VXPU_MEMORY: 30000}], {}, twice("xpu", "n1-dev0,XPU,49152,50:;")),
    ("AWSNeuron", [{CORE: 1}, {CORE: 1}], {}, {
        "hami.io/aws-neuron-devices-allocated": "n1-AWSNeuron-0,AWSNeuron,0,1:;n1-AWSNeuron-0,AWSNeuron,0,2:;",
        "AWS_NEURON_IDS": "0,1", "NEURON_ALLOCATED": "false", "NEURON_ALLOC_TIME": NANOSECONDS,
        "NEURON_RESOURCE_TYPE": CORE, "aws.amazon.com/predicate-node": "n1"}),
    ("AWSNeuron", [{NEURON: 1}], {}, {
        "hami.io/aws-neuron-devices-allocated": "n1-AWSNeuron-0,AWSNeuron,0,3:;", "AWS_NEURON_IDS": "0",
        "NEURON_ALLOCATED": "false", "NEURON_ALLOC_TIME": NANOSECONDS, "aws.amazon.com/predicate-node": "n1"}),
    ("Biren", [{"birentech.com/gpu": 1}], {}, twice("Biren", "n1-dev0,Biren,0,0:;")),
    ("Vastai", [{"vastaitech.com/va": 1}], {}, twice("Vastai", "n1-dev0,Vastai,0,0:;")),
]
# fmt: on


@pytest.mark.parametrize(("word", "containers", "annotations", "expected"), WRITTEN, ids=[row[0] for row in WRITTEN])
def test_its_plugin_is_told_what_hami_tells_it(word, containers, annotations, expected):
    site = site_of(word, annotations={"hami-vnpu-core": str(annotations == SOFT).lower()})
    assert site.bind(asking(*containers, annotations=dict(annotations)))
    own = {key: value for key, value in site.written.items() if key not in keys.SYSTEM_POD_ANNOTATIONS}
    assert {
        key: re.sub(r"\d", "0", value) if "time" in key.lower() else value for key, value in own.items()
    } == expected


@pytest.mark.parametrize(
    ("limits", "annotations", "changed"),
    [
        ({NPU: 1, NPU_MEMORY: 16385}, {}, {NPU_MEMORY: 32768}),
        ({NPU: 1, NPU_MEMORY: 0}, {}, {NPU_MEMORY: 16384}),
        ({NPU: 2}, {}, {NPU_MEMORY: 65536}),
        ({NPU: 2, NPU_MEMORY: 100, NPU_CORES: 10}, SOFT, {}),
        (
            {"huawei.com/Ascend310P": 1, "huawei.com/Ascend310P-memory": 24576},
            {},
            {"huawei.com/Ascend310P-memory": 21527},
        ),
        ({PAIR: 1, PAIR_MEMORY: 16384}, {}, {PAIR: 2}),
        ({f"{BI}-vgpu": 2, f"{BI}.vCore": 50}, {}, {f"{BI}.vCore": 200}),
        ({MT: 1}, {}, {MT_MEMORY: 96, MT_CORES: 16}),
        ({MT: 2, MT_MEMORY: 3}, {}, {MT_MEMORY: 192, MT_CORES: 32}),
        ({VXPU: 1, VXPU_MEMORY: 49153}, {}, {VXPU_MEMORY: 98304}),
        ({"hygon.com/dcunum": 0, "hygon.com/dcumem": 2000}, {}, {}),
    ],
)
def test_admission_completes_the_limits(limits, annotations, changed):
    spec = Site().admitted(asking(limits, annotations=dict(annotations)))["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {key: str(n) for key, n in (limits | changed).items()}
    assert spec["schedulerName"] == "hami-scheduler"


def test_admission_adds_what_the_plugins_look_for():
    admitted = Site().admitted(asking({MT: 2}, {SGPU: 1}, {f"{BI}-vgpu": 1}))
    assert admitted["metadata"]["annotations"] == {"mthreads.com/request-gpu-num": "2", QOS: "best-effort"}
    assert [each.get("env") for each in admitted["spec"]["containers"]] == [
        None,
        None,
        [{"name": "SOL_CONTINER_NAME", "value": "c2"}],
    ]


@pytest.mark.parametrize(
    ("limits", "annotations", "words"),
    [
        ({NPU: 1, NPU_MEMORY: 65537}, {}, "the sizes of this chip are 16384, 32768, 65536"),
        ({NPU: 1, NPU_MEMORY: "16Gi"}, {}, "in MiB and with no suffix"),
        ({NPU: 2, NPU_MEMORY: 16384}, {}, "several NPUs come only whole; leave it out, or ask for 65536"),
        ({NPU: 1, NPU_CORES: 10}, {}, "annotate the pod with huawei.com/vnpu-mode: hami-core"),
        ({PAIR: 3}, {}, "must be 1 or even"),
        ({"amd.com/gpu": 1, "amd.com/gpucores": 0}, {}, "from 1 to 100"),
        ({"hygon.com/dcunum": 1, "hygon.com/dcucores": 101}, {}, "between 0 and 100"),
        ({f"{BI}-vgpu": 1, f"{BI}.vMem": 16384}, {}, "in units of 256 MiB"),
        ({MT: 1, MT_MEMORY: 48}, {}, "the sizes are 2, 4, 8, 16, 32, 64, 96, in units of 512 MiB"),
        ({MT: 1, MT_MEMORY: 2, MT_CORES: 50}, {}, "between 0 and 16"),
        ({MT: 0}, {}, "must be 1 or more"),
        ({SGPU: 1, VMEMORY: "4k"}, {}, "write GiB as a bare number"),
        ({SGPU: 1, VMEMORY: 4096}, {}, "write GiB as a bare number"),
        ({SGPU: 1}, {QOS: "fast"}, "use one of best-effort, fixed-share, burst-share"),
        ({SGPU: 1}, {CLASS: "Online"}, "use one of online, offline"),
        ({SGPU: 2}, {CLASS: "offline"}, "must be 1 in a pod with"),
        ({DRS: 0}, {}, "must be 1 or more"),
        ({GCU_CORES: 101}, {}, "between 0 and 100"),
        ({XPU: 3}, {}, "sets of 1, 2, 4, 8"),
        ({VXPU: 1, VXPU_MEMORY: 98305}, {}, "the sizes are 24576, 49152, 98304"),
        ({CORE: 3}, {}, "must be 1, or a multiple of 2"),
    ],
)
def test_what_a_vendor_cannot_give_is_refused_with_what_it_can(limits, annotations, words):
    with pytest.raises(InputError, match=re.escape(words)):
        Site().admitted(asking(limits, annotations=annotations))


def test_ascend_shares_in_software_only_where_the_node_allows_it():
    soft = asking({NPU: 1, NPU_MEMORY: 1000, NPU_CORES: 60}, annotations=SOFT)
    assert site_of("Ascend910B3").indexes(soft).startswith("ModeNotFit: ")
    site = site_of("Ascend910B3", annotations={"hami-vnpu-core": "true"})
    assert site.indexes(soft) == [[0]]
    assert site.indexes(asking({NPU: 1, NPU_MEMORY: 1000, NPU_CORES: 60}, annotations=SOFT)).startswith(
        "CardInsufficientCore: needs 60 cores, the best card has 40 free"
    )


def test_several_npus_lie_in_one_network_and_such_a_node_wins():
    assert without(site_of("Ascend910B3", 8), 6, 7).indexes(asking({NPU: 3}))[0][-1] <= 3
    site = Site(*(node_of(FAMILIES["Ascend910B3"], 8, name=name) for name in ("n1", "n2")))
    for index in (0, 1, 2, 4, 5, 6):  # Binpack would then prefer n1.
        site.bind(asking({NPU: 1}, annotations={"hami.io/use-Ascend910B3-uuid": f"n1-dev{index}"}))
    assert site.bind(asking({NPU: 2})).node == "n2"


def test_the_two_npus_of_a_910c_card_go_together():
    site = without(site_of("Ascend910C", 16), 0, 3, 4, 7, 9, 10)
    assert site.indexes(asking({PAIR: 6})).endswith("the best node has 4; only both NPUs of a card count")
    assert site.indexes(asking({PAIR: 4})) == [[12, 13, 14, 15]]


def test_amd_s_compute_units_are_booked_whole_and_exported_as_percent():
    site = Site(with_register(node_of(FAMILIES["AMD"], 1), lambda index: {"devcore": 48}))
    percents = [98, 1, 1]
    plans = [site.bind(asking({"amd.com/gpu": 1, "amd.com/gpumem": 1, "amd.com/gpucores": n})) for n in percents]
    assert [plan and plan.assignment[0][0].cost.cores for plan in plans] == [47, 1, None]
    steps = rendering(site.ledger, legacy=False, per_pod=True, is_dropped=lambda: False, families=FAMILIES)
    text = b"".join(run_to_end(steps)).decode()
    assert re.findall(r"^hami_v?gpu_core_\w+\{.*\} (\d+)", text, re.MULTILINE) == ["100", "100", "98", "2"]
    assert share_totals(site.ledger.nodes["n1"].inventory, FAMILIES) == {}


def test_the_containers_of_a_moore_threads_pod_share_one_card():
    site, half = site_of("Mthreads", 2), {MT: 1, MT_MEMORY: 32, MT_CORES: 8}
    assert site.indexes(asking(half, half, half)).startswith("CardNotFoundCustomFilterRule")
    assert site.indexes(asking({MT: 1, MT_MEMORY: 2, MT_CORES: 1})) == [[1]]
    assert site.indexes(asking(half, half, annotations={keys.CARD_POLICY: "binpack"})) == [[0], [0]]
    assert site_of("Mthreads", 4).indexes(asking({MT: 2}, inits=[half])) == [[3], [2, 3]]


@pytest.mark.parametrize(("policy", "expected"), [("binpack", "n2"), ("spread", "n3")])
def test_a_metax_node_is_chosen_by_its_own_ratings(policy, expected):
    def rated(name, loss, score):
        ratings = {"losses": json.dumps({"1": 0, "2": loss}), "scores": json.dumps({"1": 0, "2": score})}
        annotations = {f"metax-tech.com/gpu.topology.{key}": value for key, value in ratings.items()}
        return node_of(FAMILIES["Metax-GPU"], name=name, annotations=annotations)

    site = Site(rated("n1", "garbage", "garbage"), rated("n2", 10, 110), rated("n3", 200, 300), rated("n4", 50, 200))
    assert site.bind(asking({"metax-tech.com/gpu": 2}, annotations={keys.NODE_POLICY: policy})).node == expected


ONLINE, OFFLINE, FIXED = {CLASS: "online"}, {CLASS: "offline"}, {QOS: "fixed-share"}


@pytest.mark.parametrize(
    ("tenant", "cores", "newcomer", "expected"),
    [
        ({}, 30, {}, ""),
        (FIXED, 30, FIXED, ""),
        (FIXED, 30, {}, "CardQosPolicyMismatch"),
        ({}, 30, ONLINE, "CardAppClassMismatch"),
        (OFFLINE, 30, {}, "CardAppClassMismatch"),
        (ONLINE, 30, OFFLINE, "CardAppClassMismatch"),
        (OFFLINE, 30, OFFLINE, ""),
        (ONLINE, 100, ONLINE, ""),
        (OFFLINE | FIXED, 100, ONLINE, ""),
    ],
)
def test_who_shares_an_sgpu_also_after_a_restart(tenant, cores, newcomer, expected):
    site = site_of("Metax-SGPU")
    assert site.bind(asking({SGPU: 1, VMEMORY: 4, VCORE: cores}, annotations=dict(tenant)))
    for _ in range(2):
        outcome = site.refusal(asking({SGPU: 1, VMEMORY: 4, VCORE: 30}, annotations=dict(newcomer)))
        assert (outcome.reason.label if hasattr(outcome, "reason") else "") == expected
        site.restart()


def test_a_running_pod_s_spoilt_annotation_keeps_its_booking_and_the_register_s_policy_counts():
    site = Site(with_register(node_of(FAMILIES["Metax-SGPU"], 1), lambda index: {"qosPolicy": "fixed-share"}))
    site.bind(asking({SGPU: 1, VMEMORY: 4, VCORE: 30}, annotations=dict(FIXED)))
    site.bound[0]["metadata"]["annotations"][QOS] = "nonsense"
    site.restart()
    assert site.ledger.nodes["n1"].booked("n1-dev0").memory_mib == 4096
    assert site.indexes(asking({SGPU: 1, VMEMORY: 4, VCORE: 30})).startswith("CardQosPolicyMismatch")
    assert site.indexes(asking({SGPU: 1, VMEMORY: 4, VCORE: 30}, annotations=dict(FIXED))) == [[0]]


def test_an_online_pod_keeps_off_offline_ones_while_it_can():
    site = Site(*(node_of(FAMILIES["Metax-SGPU"], 1, name=name) for name in ("n1", "n2")))
    nodes = [
        site.bind(asking({SGPU: 1, VMEMORY: 4}, annotations=dict(each))).node for each in (OFFLINE, ONLINE, ONLINE)
    ]
    assert nodes == ["n1", "n2", "n2"]


def test_whole_sgpus_take_the_smallest_zone_and_a_linked_node_on_request():
    assert site_of("Metax-SGPU", 6).indexes(asking({SGPU: 2})) == [[4, 5]]
    unlinked = with_register(node_of(FAMILIES["Metax-SGPU"]), lambda index: {"linkZone": 0})
    for wish, expected in (("false", "n1"), ("true", "n2")):
        site = Site(unlinked, node_of(FAMILIES["Metax-SGPU"], name="n2"))
        assert site.bind(asking({SGPU: 2}, annotations={"metax-tech.com/sgpu-topology-aware": wish})).node == expected


@pytest.mark.parametrize(
    ("limits", "mib"),
    [({GCU_MEMORY: 6}, 6144), ({GCU_MEMORY: 7}, 20480), ({GCU_MEMORY: 81}, 6144), ({GCU_CORES: 51}, 40960)],
)
def test_drs_takes_the_smallest_slice_that_is_enough(limits, mib):
    assert site_of("Enflame").bind(asking(limits)).assignment[0][0].cost.memory_mib == mib


def test_drs_names_the_slices_that_exist_and_gives_no_more_than_a_card_has():
    assert site_of("Enflame").indexes(asking({DRS: 2})).endswith("they are 1g.6gb, 3g.20gb, 6g.40gb")
    raw = node_of(FAMILIES["Enflame"], 1)
    raw["metadata"]["annotations"] = {
        k: v.replace('"capacity": 6', '"capacity": "3"') for k, v in raw["metadata"]["annotations"].items()
    }
    site = Site(raw)
    assert [bool(site.bind(asking({DRS: size}))) for size in (6, 3, 1)] == [False, True, False]


@pytest.mark.parametrize(
    ("taken", "count", "expected"),
    [
        ((), 8, [list(range(8))]),
        ((4,), 1, [[5]]),
        ((0, 1, 4), 1, [[5]]),
        ((0, 4, 5), 2, [[6, 7]]),
        ((0, 1, 2, 4, 5, 6), 2, [[3, 7]]),
        ((0, 5), 4, [[2, 3, 6, 7]]),
        ((0, 1, 2, 4, 5, 7), 2, "NumaNotFit"),
        ((0, 1, 6), 4, "NumaNotFit"),
    ],
)
def test_xpus_lie_in_one_wing_or_are_twins(taken, count, expected):
    outcome = without(site_of("kunlun", 8), *taken).indexes(asking({XPU: count}))
    assert (outcome.partition(":")[0] if isinstance(outcome, str) else outcome) == expected


def test_both_spellings_of_kunlun_s_selectors_apply():
    wishes = {"hami.io/use-xpu-uuid": "n1-kunlun-1,n1-kunlun-2", "baidu.com/use-gpuuuid": "n1-kunlun-2,n1-kunlun-3"}
    site = site_of("kunlun", 8)
    assert site.indexes(asking({XPU: 1}, annotations=dict(wishes))) == [[2]]
    assert isinstance(site.indexes(asking({XPU: 1}, annotations=dict(wishes))), str)


def test_a_virtual_xpu_joins_only_slices_of_its_size():
    site = site_of("XPU")
    outcomes = [site.indexes(asking({VXPU: 1, VXPU_MEMORY: mib})) for mib in (24576, 49152, 24576)]
    assert outcomes[0] == outcomes[2] == [[0]]
    assert outcomes[1].endswith("a card is cut into slices of one size")


@pytest.mark.parametrize(
    ("instance", "taken", "count", "expected"),
    [
        ("inf2.48xlarge", (0, 3), 3, [[4, 5, 6]]),
        ("inf2.48xlarge", (1, 3, 5, 7, 9, 11, 13, 15), 2, "NumaNotFit"),
        ("trn1.32xlarge", (0,), 4, [[4, 5, 6, 7]]),
        ("trn1.32xlarge", (0, 15), 8, "NumaNotFit"),
        ("trn1.32xlarge", (), 2, "NumaNotFit"),
    ],
)
def test_neuron_devices_lie_in_a_row(instance, taken, count, expected):
    site = without(site_of("AWSNeuron", 16, labels={"node.kubernetes.io/instance-type": instance}), *taken)
    outcome = site.indexes(asking({NEURON: count}))
    assert (outcome.partition(":")[0] if isinstance(outcome, str) else outcome) == expected


@pytest.mark.parametrize("cores_a_device", [2, 4])
def test_no_neuron_core_is_given_twice_also_after_a_restart(cores_a_device):
    site, ids = Site(node(allocatable={NEURON: "2", CORE: str(2 * cores_a_device)})), []
    assert site.bind(asking({NEURON: 1}))
    whole_device = int(site.written["AWS_NEURON_IDS"])
    while site.bind(asking({CORE: 1})):
        ids.append(site.written["AWS_NEURON_IDS"])
        site.restart()
    assert sorted(int(each) for each in ids) == [(1 - whole_device) * cores_a_device + n for n in range(cores_a_device)]
    site.end(site.bound[1])
    assert not site.bind(asking({NEURON: 1}))
    assert site.bind(asking({CORE: 1}))
    assert site.written["AWS_NEURON_IDS"] == ids[0]


def test_an_init_container_s_whole_neuron_device_stays_the_pod_s():
    site = site_of("AWSNeuron")
    assert site.bind(asking({CORE: 1}, inits=[{NEURON: 1}]))
    assert site.indexes(asking({CORE: 1})).startswith("CardInsufficientCore")


def test_vastai_s_dies_keep_to_a_board_and_mutex_takes_an_idle_one():
    def as_die(index):
        return {"custominfo": {"DeviceStrategy": "die", "AIC": f"board-{index % 2}"}}

    site = Site(with_register(node_of(FAMILIES["Vastai"], 6), as_die))
    [[first, second]] = site.indexes(asking({"vastaitech.com/va": 2}))
    alone = [site.indexes(asking({"vastaitech.com/va": 1}, annotations={keys.CARD_POLICY: "mutex"})) for _ in range(2)]
    assert first % 2 == second % 2 != alone[0][0][0] % 2
    assert alone[1].startswith("ExclusiveDeviceAllocateConflict")


def test_two_families_that_list_one_id_do_not_share_its_booking():
    raw = node_of(FAMILIES["Biren"], annotations=FAMILIES["Vastai"].sample_node("n1", 1).annotations)
    inventory = read_inventory(as_node(raw), FAMILIES)
    assert "another family has a device 'n1-dev0' too" in str(inventory.closed["Vastai"])
    assert {device.kind.family for device in inventory.devices} == {"Biren"}


def test_a_vendor_s_plugin_is_asked_but_lives_by_its_allocatable_count(clock):
    family = FAMILIES["DCU"]
    liveness, writes = Liveness(clock=clock, may_stay_silent={"DCU"}), []
    for said in ("Reported now", "Requesting_then", "Deleted_then"):
        raw = node_of(family, annotations={family.names.handshake: said})
        assert not read_inventory(as_node(raw), FAMILIES, is_alive=liveness.observe).closed
        clock.now += 600
        writes.append(write.state.value if (write := liveness.next_write()) else None)
    assert writes == ["Requesting", None, "Requesting"]
    raw["status"]["allocatable"]["hygon.com/dcunum"] = "0"
    assert "no allocatable hygon.com/dcunum" in str(read_inventory(as_node(raw), FAMILIES).closed["DCU"])


@pytest.mark.parametrize(
    ("word", "devices", "held", "asked", "expected"),
    [
        ("Ascend310P", 1, {"": 1, "-memory": 12288}, {"": 1}, ["Ascend310P-memory 6144"]),
        ("Mthreads", 1, {MT: 1, MT_MEMORY: 8}, {MT: 1, MT_MEMORY: 96}, ["sgpu-memory 64"]),
        ("kunlun", 8, {XPU: 1}, {XPU: 8}, ["xpu 4"]),
        ("Ascend910C", 4, {PAIR: 2}, {PAIR: 4}, ["Ascend910C 2"]),
    ],
)
def test_explain_suggests_only_what_can_be_asked_for(word, devices, held, asked, expected):
    def named(limits):
        return asking({key if "/" in key else f"huawei.com/{word}{key}": value for key, value in limits.items()})

    site = site_of(word, devices)
    assert site.bind(named(held))
    cluster = Cluster(site.settings)
    cluster.put_node(as_node(site.nodes[0]))
    cluster.put_pod(as_pod(site.bound[0], phase="Running"))
    suggestions = smaller_requests(cluster, site.settings.fitter_for(as_pod(site.admitted(named(asked)))), ["n1"])
    assert [each.text.removesuffix(" fits now on n1") for each in suggestions] == expected


def test_only_the_families_that_a_pod_names_are_asked_about_it():
    def asked(raw):
        return [word for word, family in families_concerned(as_pod(raw), FAMILIES).items() if family.is_third_party]

    assert asked(share(1000)) == []
    assert asked(asking({}, inits=[{SGPU: 1}])) == ["Metax-GPU", "Metax-SGPU"]


_SCALARS = (
    st.none() | st.booleans() | st.integers(-2, 2**33) | st.sampled_from(["", "0", "6", "²", "a,b", "die", "1g.6gb"])
)
_KEYS = st.sampled_from(
    [
        "id",
        "uuid",
        "count",
        "capacity",
        "index",
        "minor",
        "devices",
        "profiles",
        "1g.6gb",
        "totalVRam",
        "linkZone",
        "custominfo",
        "NetworkID",
        "AIC",
        "type",
    ]
)
_JSON = st.recursive(_SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4))


@settings(max_examples=150)
@given(
    word=st.sampled_from(["Ascend910C", "Metax-SGPU", "Enflame", "XPU", "Vastai", "AMD"]),
    key=_KEYS,
    value=_JSON,
    in_every_entry=st.booleans(),
)
def test_whatever_a_register_holds_the_family_is_served_or_closed_with_a_reason(word, key, value, in_every_entry):
    family = FAMILIES[word]
    raw = node_of(family)
    annotations = raw["metadata"]["annotations"]
    register = json.loads(annotations[family.names.register])
    entries = [register, *register["devices"]] if isinstance(register, dict) else register
    for entry in entries[1:] if in_every_entry else entries[:1]:
        entry[key] = value
    annotations[family.names.register] = json.dumps(register)
    site = Site(raw)
    outcome = site.indexes(asking({family.names.count_resource: 1}))
    assert isinstance(outcome, list) or re.match(r"[A-Z]\w+: |node unregistered", outcome)
