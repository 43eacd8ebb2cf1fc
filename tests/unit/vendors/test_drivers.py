"""Tests that take `machine` are the contract that real and emulated cards both keep."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from protocol.devices import Amount, Grant, Kind
from protocol.errors import InputError
from tests.builders import ROOT, as_pod, share
from vendors.common.driver import DeviceNode, DriverError, Handover, Mount, Tenant
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import EmulatedCards
from vendors.nvidia.hardware.health import FIRST_QUARANTINE_S, XidRules
from vendors.nvidia.sharing import Sharing


@pytest.fixture
def open_driver(clock):
    opened = []

    def make(machine, *source_args, **settings):
        opened.append(NvidiaDriver(machine.source(clock, *source_args), Nvidia().names, DriverSettings(**settings)))
        return opened[-1]

    yield make
    for driver in opened:
        driver.close()


def faults(driver):
    return [device.fault for device in driver.poll()]


def test_cards_are_discovered(machine, open_driver):
    machine.install("A100-40GB", "A100-40GB", "H100-80GB", "T4")
    devices = open_driver(machine).poll()
    assert [(device.index, device.numa, device.healthy, device.kind) for device in devices] == [
        (0, 0, True, Kind("NVIDIA", "NVIDIA A100-SXM4-40GB", "hami-core", Amount(10, 40960, 1000))),
        (1, 0, True, Kind("NVIDIA", "NVIDIA A100-SXM4-40GB", "hami-core", Amount(10, 40960, 1000))),
        (2, 1, True, Kind("NVIDIA", "NVIDIA H100 80GB HBM3", "hami-core", Amount(10, 81559, 1000))),
        (3, 1, True, Kind("NVIDIA", "NVIDIA-Tesla T4", "hami-core", Amount(10, 15360, 1000))),
    ]
    assert len({device.id for device in devices if re.fullmatch(r"GPU-\w{8}(-\w{4}){3}-\w{12}", device.id)}) == 4
    assert open_driver(machine).poll() == devices


def test_scaling_is_applied_to_what_is_registered(machine, open_driver):
    machine.install("H100-80GB")
    [device] = open_driver(machine, sharing=Sharing(4, 1.5, 1.15)).poll()
    assert device.kind.capacity == Amount(4, 122338, 1150)


def test_only_the_lost_card_is_withdrawn_and_it_returns(machine, open_driver, clock):
    machine.install("A30", "A30")
    driver = open_driver(machine)
    before = driver.poll()
    machine.install("A30", "A30", failed=[1])
    for _ in range(2):
        assert ["GPU is lost" in fault for fault in faults(driver)] == [False, True]
        clock.now += 60
    machine.install("A30", "A30")
    assert driver.poll() == before


def test_a_card_that_is_no_longer_listed_stays_as_unhealthy(machine, open_driver):
    machine.install("A30", "A30")
    driver = open_driver(machine)
    driver.poll()
    machine.install("A30")
    assert faults(driver) == ["", "the driver no longer lists it"]


def test_all_cards_go_and_come_with_the_driver(machine, open_driver):
    machine.install("A30", "A30")
    driver = open_driver(machine)
    driver.poll()
    machine.unload_driver()
    assert [bool(fault) for fault in faults(driver)] == [True, True]
    machine.install("A30", "A30")
    assert faults(driver) == ["", ""]


def handed_over(driver):
    """The second card, then the first."""
    first, second = driver.poll()
    grants = [Grant(second.id, Amount(1, 3000, 300)), Grant(first.id, Amount(1, 5000, 300))]
    return driver.hand_over(Tenant(as_pod(share(3000)), "main", grants))


def test_what_a_container_gets(machine, open_driver):
    machine.install("A30", "A30")
    first, second = open_driver(machine).poll()
    handover = handed_over(open_driver(machine))
    plain = handover.env
    assert handover == Handover(plain)
    assert re.fullmatch(r"/usr/local/vgpu/[0-9a-f-]{36}\.cache", plain.pop("CUDA_DEVICE_MEMORY_SHARED_CACHE"))
    assert plain == {
        "NVIDIA_VISIBLE_DEVICES": f"{second.id},{first.id}",
        "CUDA_DEVICE_MEMORY_LIMIT_0": "3000m",
        "CUDA_DEVICE_MEMORY_LIMIT_1": "5000m",
        "CUDA_DEVICE_SM_LIMIT": "30",
        "LIBCUDA_LOG_LEVEL": "1",
    }
    tuned = handed_over(
        open_driver(machine, sharing=Sharing(memory_scaling=2), disable_core_limit=True, features=("GDS",))
    ).env
    assert {name: value for name, value in tuned.items() if name not in plain and "CACHE" not in name} == {
        "CUDA_OVERSUBSCRIBE": "true",
        "GPU_CORE_UTILIZATION_POLICY": "disable",
        "NVIDIA_GDS": "enabled",
    }


def test_the_device_list_strategies(machine, open_driver, tmp_path, fake_nvml_root):
    machine.install("A30", "A30")

    def under(*strategies):
        listing = Listing(strategies, by_index=True, cdi_folder=tmp_path / "cdi", mounted_root=fake_nvml_root)
        return handed_over(open_driver(machine, listing=listing))

    assert under("envvar").env["NVIDIA_VISIBLE_DEVICES"] == "1,0"
    mounted = under("volume-mounts")
    assert mounted.env["NVIDIA_VISIBLE_DEVICES"] == "/var/run/nvidia-container-devices"
    assert mounted.mounts == [Mount(f"/var/run/nvidia-container-devices/{index}", "/dev/null") for index in (1, 0)]

    cdi, names = under("cdi-annotations", "cdi-cri"), [f"k8s.device-plugin.nvidia.com/gpu={index}" for index in (1, 0)]
    [(key, value)] = cdi.annotations.items()
    assert (key[:-36], value, cdi.cdi_devices) == ("cdi.k8s.io/nvidia-device-plugin_", ",".join(names), names)
    assert ("NVIDIA_VISIBLE_DEVICES" in cdi.env, cdi.env["CUDA_DEVICE_MEMORY_LIMIT_0"]) == (False, "3000m")
    spec = json.loads((tmp_path / "cdi/k8s.device-plugin.nvidia.com-gpu.json").read_text())
    assert {f"{spec['kind']}={device['name']}" for device in spec["devices"]} == set(names)


def test_device_nodes_and_libraries_are_named_by_their_paths_on_the_host(nvml_machine, open_driver, tmp_path):
    nvml_machine.install("A30", "A30")
    for file in ("dev/nvidiactl", "usr/lib64/libcuda.so.550.54.15", "usr/lib64/libother.so.1"):
        (tmp_path / "root" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / file).touch()
    (tmp_path / "root/lib64").symlink_to("usr/lib64")
    roots = {"driver_root": Path("/host"), "dev_root": Path("/host"), "mounted_root": tmp_path / "root"}
    listing = Listing(("cdi-cri",), pass_device_specs=True, cdi_folder=tmp_path, **roots)
    nodes = handed_over(open_driver(nvml_machine, listing=listing)).device_nodes
    # The fake's minor numbers are its indexes plus 4.
    expected = [DeviceNode(f"/dev/{name}", f"/host/dev/{name}") for name in ("nvidiactl", "nvidia5", "nvidia4")]
    assert [nodes[0], *nodes[-2:]] == expected
    common = json.loads((tmp_path / "k8s.device-plugin.nvidia.com-gpu.json").read_text())["containerEdits"]
    assert [mount["hostPath"] for mount in common["mounts"]] == ["/host/usr/lib64/libcuda.so.550.54.15"]
    assert common["hooks"][-1]["args"] == ["nvidia-cdi-hook", "update-ldcache", "--folder=/usr/lib64"]


def test_hidden_cards_are_not_listed(machine, open_driver):
    machine.install("A30", "A30", "A30")
    first, _, third = open_driver(machine).poll()
    assert open_driver(machine, hidden=frozenset({first.id, "1"})).poll() == [third]


def test_a_card_whose_memory_nvml_cannot_report_gets_the_configured_size(nvml_machine, clock):
    nvml_machine.install("A30", "A30", states={0: "nomem"})
    source = nvml_machine.source(clock, fallback_memory_mib=5000)
    assert [card.memory_mib for card in source.read()] == [5000, 24576]
    source.close()


def test_a_missing_driver_is_named_and_found_later(nvml_machine, open_driver):
    driver = open_driver(nvml_machine)
    with pytest.raises(DriverError, match=r"Driver Not Loaded.*install the driver"):
        driver.poll()
    nvml_machine.install("T4")
    assert faults(driver) == [""]
    driver.close()
    assert nvml_machine.calls() == ["init", "shutdown"]


@pytest.mark.parametrize(
    ("xid", "disable", "enable", "withdrawn"),
    [
        (48, "", "", True),
        (31, "", "", False),
        (48, "48, 79", "", False),
        (48, "XIDS", "", False),
        (31, "", "31", True),
        (48, "all", "48", False),
        (31, "all", "all", True),
    ],
)
def test_which_xids_withdraw_a_card(nvml_machine, open_driver, xid, disable, enable, withdrawn):
    nvml_machine.install("A30", "A30")
    driver = open_driver(nvml_machine, XidRules.parse(disable=disable, enable=enable))
    driver.poll()
    nvml_machine.raise_xid(1, xid)
    assert faults(driver) == ["", f"critical error Xid {xid}" * withdrawn]


def test_a_card_returns_after_a_quiet_spell_that_doubles_on_a_relapse(nvml_machine, open_driver, clock):
    nvml_machine.install("A30")
    driver = open_driver(nvml_machine)
    driver.poll()
    for spell_s in (FIRST_QUARANTINE_S, 2 * FIRST_QUARANTINE_S):
        nvml_machine.raise_xid(0, 48)
        driver.poll()
        clock.now += spell_s - 1
        assert faults(driver) == ["critical error Xid 48"]
        clock.now += 1
        assert faults(driver) == [""]


def test_a_card_that_needs_a_reset_does_not_return_by_waiting(nvml_machine, open_driver, clock):
    nvml_machine.install("A30", states={0: "remap"})
    driver = open_driver(nvml_machine)
    driver.poll()
    nvml_machine.raise_xid(0, 95)
    driver.poll()
    clock.now += 10_000
    assert faults(driver) == ["critical error Xid 95; the card needs a reset"]


@pytest.mark.parametrize(
    ("action", "cure"),
    [(1, "--gpu-reset"), (2, "reboot it"), (3, "end its pods"), (4, "--gpu-reset"), (7, "reboot it"), (99, "smi -q")],
)
def test_a_card_is_out_for_as_long_as_the_driver_asks_for_a_recovery(nvml_machine, open_driver, clock, action, cure):
    nvml_machine.install("A30", "A30")
    nvml_machine.ask_for_recovery(0, 0)
    nvml_machine.ask_for_recovery(1, action)
    driver = open_driver(nvml_machine)  # As after a restart: it has seen no Xid.
    for _ in range(2):
        sound, broken = faults(driver)
        assert (sound, cure in broken.partition("; ")[2]) == ("", True)
        clock.now += 10_000
    for ignored in ("all", "154"):
        assert faults(open_driver(nvml_machine, XidRules.parse(disable=ignored, enable=""))) == ["", ""]
    nvml_machine.ask_for_recovery(1, 0)
    assert faults(driver) == ["", ""]


@pytest.mark.parametrize("xid", [62, 119])
def test_only_a_driver_with_no_recovery_actions_leaves_the_reset_to_us(nvml_machine, open_driver, clock, xid):
    nvml_machine.install("A30", "A30")
    nvml_machine.ask_for_recovery(0, 0)
    driver = open_driver(nvml_machine)
    driver.poll()
    nvml_machine.raise_xid(0, xid)
    nvml_machine.raise_xid(1, xid)
    assert all(faults(driver))
    clock.now += 10_000
    assert [fault.partition(";")[0] for fault in faults(driver)] == ["", f"critical error Xid {xid} calls for a reset"]
    nvml_machine.ask_for_recovery(1, 0)  # It had only failed to answer.
    assert faults(driver) == ["", ""]


def test_a_reset_is_remembered_across_restarts_until_a_reboot_or_the_cure(nvml_machine, clock, tmp_path):
    def fault_after_restart(xid=None):
        with closing(nvml_machine.source(clock, marks_folder=tmp_path / "marks")) as source:
            source.read()
            if xid:
                nvml_machine.raise_xid(0, xid)
            return source.read()[0].fault

    nvml_machine.install("A30")
    fault = fault_after_restart(xid=119)
    assert fault_after_restart() == fault
    mark = Path(fault.rpartition("delete ")[2])
    mark.unlink()
    assert fault_after_restart() == ""

    earlier_boot = (ROOT / "tests/fixtures/needs-reset-v1.json").read_text()
    mark.write_text(earlier_boot)
    assert fault_after_restart() == ""
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    mark.write_text(json.dumps(json.loads(earlier_boot) | {"boot_id": this_boot}))
    assert fault_after_restart() == fault


def test_rows_that_failed_before_we_started_keep_a_card_out(nvml_machine, open_driver):
    nvml_machine.install("A30", states={0: "remap"})
    assert "are not remapped; " in faults(open_driver(nvml_machine))[0]


def test_an_xid_with_instance_ids_withdraws_a_card_that_is_not_in_mig_mode(nvml_machine, open_driver):
    nvml_machine.install("A30")
    driver = open_driver(nvml_machine)
    driver.poll()
    nvml_machine.raise_xid(0, 94, outer_id=0, inner_id=0)
    assert faults(driver) == ["critical error Xid 94"]


def test_cards_that_cannot_be_shared_do_not_stop_the_others(nvml_machine, open_driver, caplog):
    nvml_machine.install("A30", "A30", "A30", "A30", failed=[3], states={0: "mig", 1: "nomem"})
    driver = open_driver(nvml_machine, mig=nvml_machine.mig(None))
    assert {device.index: device.fault[:14] for device in driver.poll()} == {
        0: "MIG mode is on",
        2: "",
    }
    assert "card 1 is left out" in caplog.text
    assert "card 3 is left out" in caplog.text


def test_emulated_ids_differ_between_nodes():
    assert len({card.uuid for name in ("n1", "n2") for card in EmulatedCards("2xT4", node_name=name).read()}) == 4


LAYOUT = "cards:\n  - model: T4\n    count: 2\n  - model: A30\n"


@pytest.mark.parametrize(
    "data",
    [
        LAYOUT.encode("utf-8-sig"),
        LAYOUT.encode("utf-16"),
        LAYOUT.replace("\n", "\r\n").encode(),
        LAYOUT.replace("  ", "\t").encode(),
        f"# café\n{LAYOUT}".encode("cp1252"),
        LAYOUT.upper().replace("T4", "t4 ").replace("2", '"2"').encode(),
        b'{\n\t"version": 1,\n\t"cards": [{"model": "T4", "count": 2}, {"model": "A30"}]}',
    ],
    ids=["BOM", "UTF-16", "CRLF", "tabs", "code page", "case and quotes", "JSON"],
)
def test_layout_files_as_people_save_them(tmp_path, data):
    (tmp_path / "layout").write_bytes(data)
    shorthand = EmulatedCards("2xt4, 1 X A30", node_name="n").read()
    assert EmulatedCards(str(tmp_path / "layout"), node_name="n").read() == shorthand


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("cards: [{model: T4, Model: A30}]", "key 'model' is given twice"),
        ("cards: [{model: V100}]", "unknown model 'V100'; use one of T4, L4, A30"),
        ("cards: [{model: T4, cuont: 2}]", r"unknown field `cuont` - at `\$.cards\[0\]`"),
        ("cards: [{model: T4, count: 100}, {model: T4, count: 100}]", "from 1 to 128 cards"),
        ("version: 2\ncards: [{model: T4}]", r"\$.version"),
        ("cards: [", "line 1"),
        ("a: &a [*a]", "aliases"),
        ("[" * 5000, "nested"),
        ("#" * 2**21, "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_layout_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "layout").write_text(text)
    with pytest.raises(InputError, match=f"layout.*{cause}"):
        EmulatedCards(str(tmp_path / "layout"), node_name="n")
