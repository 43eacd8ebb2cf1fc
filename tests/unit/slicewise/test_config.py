import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import InputError
from slicewise.cli.entry import build_parser
from slicewise.config.files import apply_device_config, apply_node_config
from slicewise.serving.startup import start_up

DEVICE_CONFIG = """nvidia:
  resourceCountName: example.com/gpu
  overwriteEnv: true
  defaultMemory: 2000
  deviceSplitCount: 4
  deviceMemoryScaling: 1.5
  runtimeClassName: ""
"""
NODE_ENTRY = {
    "name": "n1",
    "operatingmode": "hami-core",
    "devicesplitcount": 7,
    "devicememoryscaling": 0,
    "libcudaloglevel": "3",
    "migstrategy": "none",
    "filterdevices": {"uuid": ["GPU-a"], "index": [3]},
}


@pytest.fixture
def started(tmp_path):
    def start(command, *flags, device=None, node=None):
        for name, data in (("device", device), ("node", node)):
            if data is not None:
                (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
                flags = (*flags, f"--{name}-config-file={tmp_path / name}")
        args = build_parser().parse_args([command, *flags, *["--node-name=n1"] * (command == "device-plugin")])
        start_up(args)
        return args

    return start


def node_config(*entries):
    return json.dumps({"nodeconfig": entries})


@pytest.mark.parametrize(
    "data",
    [
        DEVICE_CONFIG,
        DEVICE_CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        DEVICE_CONFIG.encode("utf-16"),
        DEVICE_CONFIG.replace("  ", "\t")
        .replace("defaultMemory: 2000", "DEFAULTMEMORY : ' 02000.0 '")
        .replace("true", "Yes"),
        '// mine\n{"nvidia": {"resourceCountName": "example.com/gpu", "overwriteEnv": "true", '
        '"defaultMemory": 2000, "x": null}}',
    ],
    ids=["plain", "Windows", "UTF-16", "tabs, case and spaces", "JSON"],
)
def test_the_device_config_as_people_save_it(started, caplog, data):
    args = started("scheduler", device=data)
    assert (args.resource_name, args.overwrite_env, args.default_mem, caplog.text) == (
        "example.com/gpu",
        True,
        2000,
        "",
    )


def test_a_flag_wins_over_the_device_config_and_the_node_config_over_both(started, caplog):
    others = {"name": "n2", "devicesplitcount": "not ours to judge"}
    flags = "--device-memory-scaling=2", "--device-split-count=5"
    args = started("device-plugin", *flags, device=DEVICE_CONFIG, node=node_config(others, NODE_ENTRY))
    assert (args.resource_name, args.device_memory_scaling, args.device_split_count) == ("example.com/gpu", 2, 7)
    assert (args.libcuda_log_level, args.filter_devices, caplog.text) == (3, ("GPU-a", "3"), "")


def test_nulls_and_zeros_set_nothing_and_an_entry_for_all_nodes_is_named(started, caplog):
    own = {"name": "n1", "devicecorescaling": None, "filterdevices": None, "devicesplitcount": 0}
    args = started("device-plugin", node=node_config({"name": "*", "devicesplitcount": 2}, own))
    assert (args.device_cores_scaling, args.device_split_count, args.filter_devices) == (1, 10, ())
    assert "the entry for `*` has no effect" in caplog.text


def test_limits_and_modes_can_be_set_per_node_and_per_card(started, caplog):
    entry = {
        "name": "n1",
        "operatingmode": "MPS",
        "observeOnly": True,
        "vgpu": 8,
        "cardModes": {0: "hami-core", "GPU-A": "mps"},
    }
    args = started("device-plugin", device="nvidia: {optOutNamespaces: [ml, Ops]}", node=node_config(entry))
    assert (args.operating_mode, args.observe_only, args.vgpu, caplog.text) == ("mps", True, 8, "")
    assert (args.card_modes, args.opt_out_namespaces) == ({"0": "hami-core", "gpu-a": "mps"}, ("ml", "ops"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"device": "nvidia: {deviceSplitCount: -1}"},
            "device: nvidia: deviceSplitCount: '-1' is not a whole number from 1 to 500",
        ),
        (
            {"device": "nvidia: {disableCoreLimit: maybe}"},
            "device: nvidia: disableCoreLimit: 'maybe' is not true or false",
        ),
        (
            {"device": "nvidia: {deviceMemoryScaling: '1,5'}"},
            "deviceMemoryScaling: '1,5' is not a number from 0.01 to 1000",
        ),
        ({"device": "nvidia:\ndeviceSplitCount: 4"}, "device has no section `nvidia:`"),
        ({"device": "nvidia: {a: 1, A: 2}"}, "device: key 'a' is given twice"),
        (
            {"node": node_config({"name": "n1", "operatingmode": "x"})},
            "node: node n1: operatingMode: 'x' is not allowed; use one of",
        ),
        (
            {"node": node_config({"name": "n1", "filterdevices": {"index": ["x"]}})},
            "node n1: filterdevices takes lists",
        ),
        ({"node": '{"nodes": []}'}, "node: Object contains unknown field `nodes`"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_wrong_value_names_the_file_the_key_and_what_is_allowed(started, files, message):
    with pytest.raises(InputError, match=message):
        started("device-plugin", **files)


def test_what_has_no_effect_says_so(started, caplog, monkeypatch):
    monkeypatch.setenv("DEVICE_DISCOVERY_STRATEGY", "tegra")
    device = "nvidia: {migProfileAllowlist: [{models: [A30]}], enableNumaTopology: true}\nhygon: {a: b}"
    started(
        "device-plugin",
        "--imex-required=false",
        device=device,
        node=node_config({"name": "n1", "operatingmode": "mig"}),
    )
    assert [record.getMessage().rpartition("device: ")[2].partition(" no effect")[0] for record in caplog.records] == [
        "nvidia: key 'migprofileallowlist' has",
        "sections 'hygon' have",
        "--device-discovery-strategy=tegra has",
    ]


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        (
            "scheduler",
            "--resource-name=a.b/c --resource-mem=a.b/m --resource-mem-percentage=a.b/p --resource-cores=a.b/k "
            "--resource-priority=vgputaskpriority --overwrite-env --default-mem=0 --default-cores=0 "
            "--default-gpu=1 --debug -v=4",
        ),
        (
            "scheduler",
            "--http_bind=0.0.0.0:443 --scheduler-name= --metrics-bind-address=:9395 --node-label-selector=a=b "
            "--kube-qps=5 --kube-burst=10 --kube-timeout=0 --node-lock-timeout=5m --node-lock-retry-timeout=28s "
            "--leader-elect=true --leader-elect-resource-name=hami-scheduler "
            "--leader-elect-resource-namespace=kube-system --legacy-metrics --profiling "
            "--force-overwrite-default-scheduler=true --gpu-scheduler-policy=topology-aware",
        ),
        (
            "device-plugin",
            "--mig-strategy=none --fail-on-init-error=true --nvidia-driver-root=/ --pass-device-specs "
            "--device-id-strategy=index --device-list-strategy=envvar --device-list-strategy=cdi-cri "
            "--device-discovery-strategy=auto --kubelet-socket=/k.sock --cdi-annotation-prefix=x/ "
            "--nvidia-cdi-hook-path=/h --gdrcopy-enabled --gds-enabled --mofed-enabled --dev-root=/ "
            "--imex-channel-ids=0 --imex-required --driver-root-ctr-path=/d -v=4 --device-split-count=2 "
            "--disable-core-limit=false",
        ),
    ],
    ids=["v2.4", "v2.10", "plugin"],
)
def test_hami_s_flags_are_all_taken(started, command, flags):
    args = started(command, *flags.split())
    assert len(args.given) >= len({flag.partition("=")[0] for flag in flags.split()})
    assert command == "scheduler" or args.device_list_strategy == ("envvar", "cdi-cri")


WORDS = ["nvidia", "nodeconfig", "name", "n1", "deviceSplitCount", "filterdevices", "index", "true", "1e999", "0"]
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
)
fragments = st.lists(
    st.sampled_from([*WORDS, ": ", "\n", "  ", "- ", "? ", "[", "]", "{", "}", ",", "!!", "!!set ", "&a ", "<<", "\0"])
)


@given(
    documents.map(lambda each: json.dumps(each).encode())
    | fragments.map(lambda each: "".join(each).encode())
    | st.binary()
)
def test_any_file_is_either_read_or_refused_in_one_line(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path.write_bytes(data)
    args = build_parser().parse_args(["device-plugin", "--node-name=n1"])
    for apply in (apply_device_config, apply_node_config):
        try:
            said = apply(path, args, args.options)
        except InputError as error:
            said = [str(error)]
        assert all(line.startswith(str(path)) and "\n" not in line for line in said)
