"""Which vendors are on, their settings from flags and the device config, and a family of the operator's own."""

import pytest

from protocol.codecs.published_settings import PublishedSettings
from protocol.errors import InputError
from scheduler.settings import SchedulerSettings
from slicewise.cli.entry import build_parser
from slicewise.cli.shared_settings import _spelled_flags, complete_args
from slicewise.cluster.view import Cluster
from slicewise.config.families import families_for
from slicewise.config.files import apply_device_config_text
from slicewise.diagnosis.hami.vendors import families_unlike_ours, vendors_that_are_off
from tests.builders import ROOT, as_node, as_pod
from tests.unit.vendors.site import FAMILIES, Site, asking, node_of

CONFIG = (ROOT / "examples/vendors/device-config.yaml").read_text()


def configured(*flags, config=""):
    args = build_parser().parse_args(["scheduler", *flags])
    warnings = apply_device_config_text(config, args, args.options, source="config") if config else []
    return args, warnings


def families(*flags, config=""):
    return {
        word: each for word, each in families_for(configured(*flags, config=config)[0]).items() if each.is_third_party
    }


def test_with_none_on_their_pods_are_left_alone():
    args, _ = configured()
    raw = asking({"amd.com/gpu": 1}, {"aws.amazon.com/neuron": 1}, annotations={"predicate-time": "1"})
    assert Site(families=families_for(args)).admitted(raw) == raw


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--vendors=hygon, AMD"], {"DCU", "HCU", "AMD"}),
        (["--vendors=nvidia,metax", "--vendors=biren"], {"Metax-GPU", "Metax-SGPU", "Biren"}),
        (["--enable-iluvatar=true", "--enable-ascend=false"], {"MR-V100", "MR-V50", "BI-V150", "BI-V100"}),
        (["--vendors=all"], {word for word, family in FAMILIES.items() if family.is_third_party}),
    ],
)
def test_flags_turn_vendors_on(flags, expected):
    assert families(*flags).keys() == expected


def test_ascend_has_three_spellings_and_an_unknown_vendor_is_refused_with_the_known(capsys):
    assert {len(families(flag)) for flag in ("--enable-ascend", "--vendors=vnpus", "--vendors=ascend")} == {7}
    with pytest.raises((SystemExit, InputError)) as raised:
        configured("--vendors=huawei")
    assert "'huawei' is no vendor; use all, or ascend, hygon" in capsys.readouterr().err + str(raised.value)


def test_the_section_of_a_vendor_that_is_off_is_not_even_checked():
    _, warnings = configured(config="vnpus: {configs: [{a: b}]}\namd: {resourceCountName: '?'}")
    assert warnings == ["config: sections 'vnpus, amd' have no effect until --vendors names them"]


@pytest.mark.parametrize(
    ("flags", "section", "expected"),
    [
        ([], "{resourceCountName: a.example/dcu}", {"DCU": "a.example/dcu", "HCU": "hygon.com/hcunum"}),
        (
            ["--dcu-name=b.example/n"],
            "{resourceCountName: a.example/n}",
            {"DCU": "b.example/n", "HCU": "hygon.com/hcunum"},
        ),
        (
            [],
            "{resourceCountName: hygon.com/hcunum, resourceMemoryName: hygon.com/hcumem, "
            "resourceCoreName: hygon.com/hcucores}",
            {"DCU": "hygon.com/dcunum", "HCU": "hygon.com/hcunum"},
        ),
        (["--hcu-name=hygon.com/dcunum"], "{}", {"HCU": "hygon.com/dcunum"}),
    ],
)
def test_both_of_hygon_s_generations_are_served(flags, section, expected):
    served = families("--vendors=hygon", *flags, config=f"hygon: {section}")
    assert {word: family.names.count_resource for word, family in served.items()} == expected


CHIP = "{commonWord: Ascend9, resourceName: a.example/n, resourceMemoryName: a.example/m, memoryAllocatable: 8192, "
CHIP += "memoryFactor: 1024, aiCPU: 7, runtimeClassName: npu, "
CHIP += "templates: [{name: b, memory: 4369}, {name: a, memory: 2184}]}"


@pytest.mark.parametrize("section", [f"[{CHIP}]", f"{{hamiVnpuCore: no, configs: [{CHIP}]}}"], ids=["to v2.8", "since"])
def test_configured_chips_replace_the_usual_ones(section):
    args, warnings = configured("--enable-ascend", config=f"vnpus: {section}")
    served = families_for(args)
    assert ([word for word in served if "Ascend" in word], warnings) == (["Ascend9"], [])
    site = Site(node_of(served["Ascend9"], 1), families=served)
    assert site.bind(asking({"a.example/n": 1, "a.example/m": 3}))
    assert site.written["huawei.com/Ascend9"] == '[{"UUID":"n1-dev0","temp":"b","memory":4369}]'
    spec = site.bound[0]["spec"]
    assert (spec["runtimeClassName"], spec["containers"][0]["resources"]["limits"]["a.example/m"]) == ("npu", "4")


def test_npus_are_hidden_only_from_containers_that_ask_for_no_chip():
    site = Site(families=families_for(configured("--enable-ascend", config="vnpus: {overwriteEnv: true}")[0]))
    hidden = [{"name": "ASCEND_VISIBLE_DEVICES", "value": ""}]
    assert site.admitted(asking({}))["spec"]["containers"][0]["env"] == hidden
    containers = site.admitted(asking({"huawei.com/Ascend310P": 1}, {}))["spec"]["containers"]
    assert [each.get("env") for each in containers] == [None, hidden]


def test_moore_threads_cards_of_two_sizes():
    served = families_for(configured("--vendors=mthreads", config="mthreads: {memoryPerCard: [96, 160]}")[0])
    raw = node_of(served["Mthreads"], 2)
    raw["status"]["capacity"]["mthreads.com/sgpu-memory"] = "320"
    site = Site(raw, families=served)
    plans = [site.bind(asking({"mthreads.com/vgpu": 1, **more})) for more in ({}, {"mthreads.com/sgpu-memory": 128})]
    assert [plan.assignment[0][0].cost.memory_mib for plan in plans] == [81920, 65536]


def test_the_tools_learn_the_vendors_and_their_lists_from_a_scheduler_without_the_chart():
    args, _ = configured("--enable-ascend", "--vendors=mthreads", config=f"{CONFIG}\nvnpus: [{CHIP}]")
    tool = build_parser().parse_args(["top"])
    complete_args(tool, PublishedSettings(_spelled_flags(args), "kube-system"))
    described = [{word: family.description for word, family in families_for(each).items()} for each in (args, tool)]
    assert described[0] == described[1]
    assert {"Ascend9", "Acme", "Mthreads"} <= described[1].keys()


PURE_DATA = """
deviceFamilies:
- {commonWord: DCU, annotationStem: dcu, defaultCores: 100,
   resourceCountName: hygon.com/dcunum, resourceMemoryName: hygon.com/dcumem, resourceCoreName: hygon.com/dcucores,
   registerAnnotation: hami.io/node-dcu-register, handshakeAnnotation: hami.io/node-handshake-dcu,
   useTypeAnnotation: hygon.com/use-dcutype, noUseTypeAnnotation: hygon.com/nouse-dcutype,
   useUuidAnnotation: hygon.com/use-gpuuuid, noUseUuidAnnotation: hygon.com/nouse-gpuuuid}
- {commonWord: Biren, resourceCountName: birentech.com/gpu, deviceCores: 100,
   registerAnnotation: hami.io/node-biren-register, handshakeAnnotation: hami.io/node-handshake-biren,
   useTypeAnnotation: birentech.com/use-biren, noUseTypeAnnotation: birentech.com/nouse-biren,
   useUuidAnnotation: birentech.com/use-gpuuuid, noUseUuidAnnotation: birentech.com/nouse-gpuuuid}
- {commonWord: GCU, annotationStem: enflame-gcu, resourceCountName: enflame.com/gcu, wholeDevices: true,
   deviceId: "{node}-GCU-{index}", deviceMemory: 100, nodeLock: false}
- {commonWord: Vastai, resourceCountName: vastaitech.com/va, deviceCores: 100,
   registerAnnotation: hami.io/node-va-register, handshakeAnnotation: hami.io/node-handshake-va,
   useTypeAnnotation: vastaitech.com/use-va, noUseTypeAnnotation: vastaitech.com/nouse-va,
   useUuidAnnotation: vastaitech.com/use-gpuuuid, noUseUuidAnnotation: vastaitech.com/nouse-gpuuuid}
"""


def test_the_device_config_can_say_all_that_the_vendors_of_pure_data_do():
    described = families(config=PURE_DATA)
    assert list(described) == ["DCU", "Biren", "GCU", "Vastai"]
    for word, family in described.items():
        assert (family.description.names, family.description.devices) == (
            FAMILIES[word].names,
            FAMILIES[word].description.devices,
        )
        for part in ("memory", "cores", "whole_devices", "selectors", "lock"):
            assert getattr(family.description, part) == getattr(FAMILIES[word].description, part)


def test_a_family_of_the_operator_s_own_is_placed():
    served = families_for(configured(config=CONFIG)[0])
    site = Site(node_of(served["Acme"], 1), families=served)
    plans = [site.bind(asking({"acme.example/npu": 1, "acme.example/npu-memory": 6})) for _ in range(3)]
    assert [bool(plan) for plan in plans] == [True, True, False]
    assert (site.written["hami.io/Acme-devices-allocated"], site.locks) == ("n1-acme-0,Acme,6144,25:;", [])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("", "give either registerAnnotation, or deviceId"),
        ("registerAnnotation: a b", r"Expected an annotation's key, such as \S+ - at `\$\[0\].registerannotation`"),
        ("deviceId: card", r"write deviceId like \{node\}-acme-\{index\}"),
        ("deviceId: '{node}{index}{x}'", "write deviceId like"),
        ("deviceId: '{node}{index}', resourceMemoryName: a.example/m", "needs deviceMemory"),
        ("registerAnnotation: a/b, deviceMemory: 5", "come from the register"),
        ("registerAnnotation: a/b, defaultCores: 101", r"<= 100 - at `\$\[0\].defaultcores`"),
        ("registerAnnotation: a/b, resourceCoreName: a.example/n", "different names"),
        ("registerAnnotation: a/b, lock: true", "unknown field `lock`"),
        ("registerAnnotation: a/b, resourceCoreName: nvidia.com/gpucores", "already has a meaning"),
        ("registerAnnotation: hami.io/node-nvidia-register", "two device families have"),
    ],
)
def test_a_wrong_description_is_refused_with_the_cause(keys, words):
    with pytest.raises(InputError, match=words):
        families(config=f"deviceFamilies: [{{commonWord: A, resourceCountName: a.example/n, {keys}}}]")


def test_the_doctor_names_a_vendor_that_is_present_and_off():
    cluster = Cluster(SchedulerSettings(families_for(configured("--vendors=hygon")[0])))
    for number, word in enumerate(("DCU", "Ascend310P", "AWSNeuron", "kunlun")):
        cluster.put_node(as_node(node_of(FAMILIES[word], name=f"n{number}")))
    cluster.put_pod(as_pod(asking({"kunlunxin.com/xpu": 1}, annotations={"hami.io/kunlun-allocated": "x"})))
    assert [(off.finding.problem, off.is_missed) for off in vendors_that_are_off(cluster)] == [
        ("vendor ascend is off, and has devices on 1 node, such as n1", True),
        ("vendor kunlun is off, and has devices on 1 node, such as n3", True),
        ("vendor awsneuron is off, and has devices on 1 node, such as n2", False),
    ]


def test_the_doctor_names_a_chip_that_only_hami_s_config_has():
    ours = families_for(configured("--vendors=ascend,mthreads")[0])
    hami = f"vnpus: [{CHIP}]\nmthreads: {{memoryPerCard: 160}}\namd: {{resourceCountName: a.example/off}}"
    assert families_unlike_ours(hami, ours) == ["Ascend9", "Mthreads"]
    assert families_unlike_ours("nvidia: {}", ours) == families_unlike_ours("[", ours) == []
