"""How cards reach a container: the choice of a strategy, what stands in its way, and what the CDI spec holds."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from protocol.devices import Amount, Grant
from protocol.errors import InputError
from slicewise.cli.drivers import drivers_for
from slicewise.cli.entry import build_parser
from tests.builders import as_pod, pod
from tests.driver_roots import ALL_HOOKS, VERSION, fill, fill_proc
from vendors.common.cdi import GUARD, GUARD_LIFTED
from vendors.common.driver import DriverError, Occupancy, Tenant
from vendors.common.runtime import Runtime, parse_runtime
from vendors.nvidia.delivery.choice import choose_delivery
from vendors.nvidia.delivery.listing import CDI_FILE, Listing
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.cards import Card

CARD = Card("GPU-a", 0, "A30", 24576, minor=4, driver_version=VERSION)
SLICE = replace(CARD, uuid="MIG-a", instance=(1, 0))
LIBCUDA = f"usr/lib64/libcuda.so.{VERSION}"
HOOK = "usr/bin/nvidia-cdi-hook"
NODES = ("dev/nvidiactl", "dev/nvidia-uvm", "dev/nvidia4")
CONTAINERD_2 = parse_runtime("containerd", "v2.1.4-k3s1")


@pytest.fixture
def host(tmp_path):
    root = fill(tmp_path / "host", LIBCUDA, HOOK, *NODES)
    (root / HOOK).write_text(ALL_HOOKS)
    return root


@pytest.fixture
def listing(host, tmp_path):
    places = {"cdi_folder": tmp_path / "cdi", "dev_root": None, "mounted_root": host, "host_root": host}
    return Listing(("cdi-cri",), sysfs=tmp_path / "sys", **places, **fill_proc(tmp_path / "proc"))


def spec_of(listing, *cards):
    listing.write_cdi_spec(cards or [CARD])
    return json.loads((listing.cdi_folder / CDI_FILE).read_text())


def mounts_of(listing):
    return {mount["containerPath"]: mount["hostPath"] for mount in spec_of(listing)["containerEdits"]["mounts"]}


def hooks_of(listing):
    return [(hook["path"], " ".join(hook["args"])) for hook in spec_of(listing)["containerEdits"]["hooks"]]


def automatic(listing, runtime=CONTAINERD_2):
    return choose_delivery(replace(listing, strategies=("auto",)), runtime, [CARD]).status


@pytest.mark.parametrize(
    ("name", "version", "has_cdi_on", "chosen", "when_asked_for", "words"),
    [
        ("containerd", "1.6.20~ds1", None, "envvar", "fault", "containerd 1.6.20 ignores CDI; upgrade"),
        ("containerd", "1.7.1", True, "envvar", "fault", "1.7.2 or later"),
        ("containerd", "1.7.24", False, "envvar", "fault", "switched off; set `enable_cdi = true`"),
        ("containerd", "1.7.24", None, "envvar", "warning", "could not be asked; set devicePlugin.runtimeSocket"),
        ("containerd", "1.7.24", True, "cdi-cri", "reason", "says that it has CDI on"),
        ("containerd", "2.0.0-rc.1", None, "cdi-cri", "reason", "on by default"),
        ("containerd", "2.1.4", False, "envvar", "fault", "switched off"),
        ("cri-o", "1.30.3-2.rhaos4.17", None, "cdi-cri", "reason", "always honours"),
        ("docker", "27.1", None, "envvar", "warning", "docker 27.1.0 is not known to honour CDI"),
        ("", "", None, "envvar", "warning", "not known to honour CDI"),
    ],
)
def test_the_runtime_decides(listing, name, version, has_cdi_on, chosen, when_asked_for, words):
    runtime = replace(parse_runtime(name, version), has_cdi_on=has_cdi_on, cdi_folders=(str(listing.cdi_folder),))
    by_auto = automatic(listing, runtime)
    assert (by_auto.strategy, by_auto.fault, by_auto.warning) == (chosen, "", "")
    asked_for = choose_delivery(listing, runtime, [CARD]).status
    assert words in getattr(asked_for, when_asked_for)
    assert bool(asked_for.fault) == (when_asked_for == "fault")


def test_a_runtime_must_read_our_folder_under_either_of_its_names(listing):
    def reason(*folders):
        runtime = Runtime("containerd", (1, 7, 24), True, folders)
        return automatic(replace(listing, cdi_folder=Path("/var/run/cdi")), runtime).reason

    assert "reads no CDI specs from /var/run/cdi" in reason("/etc/cdi")
    assert "reads no CDI specs" not in reason("/etc/cdi", "/run/cdi/")


@pytest.mark.parametrize(
    ("change", "is_guarded"),
    [
        pytest.param({"assume_cdi": True}, False, id="the operator knows better"),
        pytest.param({"strategies": ("envvar", "cdi-cri")}, False, id="the variable is there too"),
        pytest.param(
            {"strategies": ("cdi-annotations",), "cdi_annotation_prefix": "nvidia.cdi.k8s.io/"},
            True,
            id="NVIDIA's runtime reads the annotations",
        ),
    ],
)
def test_an_old_runtime_is_no_fault_if_something_else_delivers(listing, change, is_guarded):
    delivery = choose_delivery(replace(listing, **change), parse_runtime("containerd", "1.6.20"), [CARD])
    assert (delivery.status.fault, delivery.hand_over([CARD]).mounts) == ("", list(GUARD) if is_guarded else [])


@pytest.mark.parametrize(("name", "is_guarded"), [("containerd", True), ("docker", True), ("cri-o", False)])
def test_the_guard_goes_with_the_mount_that_lifts_it(listing, name, is_guarded):
    delivery = choose_delivery(listing, parse_runtime(name, "2.0.0"), [CARD])
    assert (delivery.hand_over([CARD]).mounts == list(GUARD)) == is_guarded
    assert (GUARD_LIFTED in spec_of(delivery.listing)["containerEdits"]["mounts"]) == is_guarded


@pytest.mark.parametrize(
    ("missing", "when_asked_for", "words"),
    [
        (LIBCUDA, "fault", f"there is no libcuda.so.{VERSION} under the driver's root /"),
        (HOOK, "fault", "the host has no /usr/bin/nvidia-cdi-hook"),
        ("dev/nvidia-uvm", "warning", "the host has no /dev/nvidia-uvm"),
        ("dev/nvidia4", "warning", "the host has no /dev/nvidia4"),
    ],
)
def test_auto_keeps_the_variable_unless_cdi_has_all_that_it_needs(listing, host, missing, when_asked_for, words):
    assert automatic(listing).strategy == "cdi-cri"
    (host / missing).unlink()
    status = automatic(listing)
    assert (status.strategy, status.fault, words in status.reason) == ("envvar", "", True)
    cause, _, cure = getattr(choose_delivery(listing, CONTAINERD_2, [CARD]).status, when_asked_for).partition("; ")
    assert words in cause
    assert cure


def test_auto_needs_to_see_the_host_and_to_write_its_spec(listing, host):
    assert "cannot be seen" in automatic(replace(listing, host_root=None)).reason
    assert "no CDI spec can be written" in automatic(replace(listing, cdi_folder=host / HOOK / "cdi")).reason


def test_auto_stands_alone(tmp_path):
    flags = f"device-plugin --node-name=n --emulate=1xT4 --state-dir={tmp_path} --device-list-strategy=auto,envvar"
    with pytest.raises(InputError, match="give it alone"):
        drivers_for(build_parser().parse_args(flags.split()))


def test_the_host_s_root_serves_for_the_driver_and_the_hook(host, nvml_machine, tmp_path):
    nvml_machine.install("A30")
    fill(host, "usr/lib/os-release", links={"etc/os-release": "/usr/lib/os-release"})
    (host / "usr/lib64/libnvidia-ml.so.1").symlink_to(nvml_machine.root / "usr/lib64/libnvidia-ml.so.1")
    flags = f"--state-dir={tmp_path} --cdi-dir={tmp_path} --driver-root-ctr-path={host} --sysfs-root={tmp_path}/sys"
    args = build_parser().parse_args(f"device-plugin --node-name=n --device-list-strategy=auto {flags}".split())
    [driver] = drivers_for(args)
    driver.set_runtime(CONTAINERD_2)
    driver.poll()
    driver.close()
    assert driver.status().strategy == "cdi-cri"


def test_under_the_variable_a_driver_with_nvml_and_no_libcuda_is_a_fault(listing, host):
    by_variable = replace(listing, strategies=("envvar",))
    fill(host, f"usr/lib64/libnvidia-ml.so.{VERSION}")
    assert choose_delivery(by_variable, Runtime(), [CARD]).status.fault == ""
    (host / LIBCUDA).unlink()
    assert "there is no libcuda" in choose_delivery(by_variable, Runtime(), [CARD]).status.fault


def test_an_empty_driver_root_withdraws_the_cards_until_the_driver_arrives(listing, host, nvml_machine, clock):
    nvml_machine.install("A30")
    (root := host / "run/nvidia/driver").mkdir(parents=True)
    listing = replace(listing, driver_root=Path("/run/nvidia/driver"), mounted_root=root)
    settings = DriverSettings(listing=listing)
    driver = NvidiaDriver(nvml_machine.source(clock), Nvidia().names, settings, lambda: int(clock() * 1e9))
    [device] = driver.poll()
    tenant = Tenant(as_pod(pod()), "main", [Grant(device.id, Amount(1, 100))])
    assert "under the driver's root /run/nvidia/driver; install" in device.fault
    with pytest.raises(DriverError, match="there is no libcuda"):
        driver.hand_over(tenant)

    fill(root, LIBCUDA, *NODES)
    clock.now += 10
    assert [device.fault for device in driver.poll()] == [""]
    driver.hand_over(tenant)
    driver.close()
    [listed] = json.loads((listing.cdi_folder / CDI_FILE).read_text())["devices"]
    assert listed["containerEdits"]["deviceNodes"][0]["hostPath"] == "/run/nvidia/driver/dev/nvidia4"


def test_when_auto_gives_cdi_up_the_spec_stays_for_the_containers_that_have_it(listing, nvml_machine, clock):
    nvml_machine.install("A30")
    settings = DriverSettings(listing=replace(listing, strategies=("auto",)))
    driver = NvidiaDriver(nvml_machine.source(clock), Nvidia().names, settings)
    driver.set_runtime(CONTAINERD_2)
    [device] = driver.poll()
    tenant = Tenant(as_pod(pod()), "main", [Grant(device.id, Amount(1, 100))])
    assert driver.hand_over(tenant).cdi_devices == [f"k8s.device-plugin.nvidia.com/gpu={device.id}"]
    spec = (listing.cdi_folder / CDI_FILE).read_text()

    driver.set_runtime(replace(CONTAINERD_2, has_cdi_on=False))
    driver.poll()
    driver.supervise(Occupancy([tenant], frozenset({"uid-p"})))
    later = driver.hand_over(tenant)
    driver.close()
    assert (later.cdi_devices, later.mounts, later.env["NVIDIA_VISIBLE_DEVICES"]) == ([], [], device.id)
    assert (listing.cdi_folder / CDI_FILE).read_text() == spec


def test_the_hooks_make_the_links_and_then_the_loader_s_cache(listing):
    library = f"libcuda.so.{VERSION}"
    assert [arguments.removeprefix("nvidia-cdi-hook ") for _, arguments in hooks_of(listing)] == [
        f"create-symlinks --link {library}::/usr/lib64/libcuda.so.1 --link {library}::/usr/lib64/libcuda.so",
        f"enable-cuda-compat --host-driver-version={VERSION}",
        "update-ldcache --folder=/usr/lib64",
        "disable-device-node-modification",
        "update-application-profile",
    ]


@pytest.mark.parametrize(
    ("installed", "given", "program"),
    [
        ("opt/toolkit/nvidia-ctk", "/opt/toolkit/nvidia-ctk", "nvidia-ctk hook"),
        ("opt/toolkit/nvidia-ctk", "/opt/toolkit/nvidia-cdi-hook", "nvidia-ctk hook"),
        ("usr/bin/nvidia-ctk", f"/{HOOK}", "nvidia-ctk hook"),
        ("usr/local/nvidia/toolkit/nvidia-cdi-hook", f"/{HOOK}", "nvidia-cdi-hook"),
    ],
)
def test_an_old_toolkit_is_found_and_asked_only_for_what_it_knows(listing, host, installed, given, program):
    (host / HOOK).unlink()
    fill(host, installed, f"{installed}.real")
    (host / f"{installed}.real").write_bytes(b"\0chmodcreate-symlinksupdate-ldcache\0")
    assert [
        (path, arguments.partition(" --")[0]) for path, arguments in hooks_of(replace(listing, cdi_hook=given))
    ] == [
        (f"/{installed}", f"{program} create-symlinks"),
        (f"/{installed}", f"{program} update-ldcache"),
    ]
    by_auto = automatic(replace(listing, cdi_hook=given))
    assert (by_auto.strategy, "too old" in by_auto.reason) == ("envvar", True)


def test_a_hook_that_cannot_be_seen_is_taken_on_trust(listing):
    hooks = hooks_of(replace(listing, host_root=None, cdi_hook="/opt/toolkit/nvidia-ctk"))
    assert hooks[-1] == ("/opt/toolkit/nvidia-ctk", "nvidia-ctk hook update-ldcache --folder=/usr/lib64")


@pytest.mark.parametrize(
    "folder", ["usr/lib/x86_64-linux-gnu/nvidia/current", "usr/local/glibc/usr/lib", "usr/lib/nvidia/tesla", "opt/own"]
)
def test_the_driver_is_found_where_distributions_put_it(listing, host, folder):
    (host / LIBCUDA).unlink()
    library = f"{folder}/libcuda.so.{VERSION}"
    links = {"usr/bin/nvidia-smi": "/etc/alternatives/smi", "etc/alternatives/smi": "../../opt/smi", "lib": "/usr/lib"}
    fill(
        host, library, "opt/smi", "etc/ld.so.conf.d/own.conf", links=links | {f"{folder}/libloop.so.1": "libloop.so.1"}
    )
    (host / "etc/ld.so.conf.d/own.conf").write_text("# ours\r\n /opt/own\r\n")
    assert mounts_of(listing) == {f"/{library}": f"/{library}", "/usr/bin/nvidia-smi": "/opt/smi"}


@pytest.mark.parametrize("folder", ["home/kubernetes/bin/nvidia", "usr/local/nvidia"])
@pytest.mark.parametrize("is_the_root", [True, False])
def test_gke_s_driver_goes_where_cuda_s_images_look_and_needs_no_toolkit(listing, host, folder, is_the_root):
    shutil.rmtree(host / "usr")
    fill(host / folder, f"lib64/libcuda.so.{VERSION}", "bin/nvidia-smi", "vulkan/icd.d/nvidia_icd.json")
    if is_the_root:
        listing = replace(listing, driver_root=Path("/", folder), mounted_root=host / folder)
    assert automatic(listing).strategy == "cdi-cri"
    assert hooks_of(listing) == []
    library = f"/{folder}/lib64/libcuda.so.{VERSION}"
    assert mounts_of(listing) == {
        **{f"/usr/local/nvidia/lib64/libcuda.so{end}": library for end in ("", ".1", f".{VERSION}")},
        "/usr/local/nvidia/bin/nvidia-smi": f"/{folder}/bin/nvidia-smi",
        "/etc/vulkan/icd.d/nvidia_icd.json": f"/{folder}/vulkan/icd.d/nvidia_icd.json",
    }


def test_a_slice_s_nodes_are_given_by_number_and_an_unlisted_one_is_an_error(listing):
    assert spec_of(listing, SLICE)["devices"][0]["containerEdits"]["deviceNodes"] == [
        {"path": "/dev/nvidia4", "hostPath": "/dev/nvidia4"},
        {"path": "/dev/nvidia-caps/nvidia-cap12", "type": "c", "major": 237, "minor": 12},
        {"path": "/dev/nvidia-caps/nvidia-cap13", "type": "c", "major": 237, "minor": 13},
    ]
    with pytest.raises(OSError, match="does not list gpu4/gi2/access"):
        spec_of(listing, replace(SLICE, instance=(2, 0)))


def test_the_kubelet_is_passed_no_node_that_the_host_lacks(listing, host):
    fill(host, "dev/nvidia-caps/nvidia-cap12")
    passed = replace(listing, pass_device_specs=True).hand_over([SLICE]).device_nodes
    assert [node.host_path for node in passed] == [f"/{node}" for node in (*NODES, "dev/nvidia-caps/nvidia-cap12")]


def test_a_card_brings_its_own_graphics_nodes_and_a_slice_none(listing, host):
    links = {f"dev/dri/by-path/pci-0000:{bus}:00.0-render": f"../renderD{n}" for bus, n in (("a0", 128), ("a1", 129))}
    fill(host, "dev/dri/renderD128", "dev/dri/renderD129", links=links)
    for bus, minor, node in (("a0", 41, "renderD128"), ("a1", 4, "renderD129")):
        fill(listing.sysfs, f"bus/pci/devices/0000:{bus}:00.0/drm/{node}")
        fill(listing.proc, information := f"driver/nvidia/gpus/0000:{bus}:00.0/information")
        (listing.proc / information).write_text(f"Model: \t\t A30\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n")
    of_card, of_slice = (device["containerEdits"] for device in spec_of(listing, CARD, SLICE)["devices"])
    assert [node["path"] for node in of_card["deviceNodes"]] == ["/dev/nvidia4", "/dev/dri/renderD129"]
    assert of_card["hooks"][0]["args"][2:] == ["--link", "../renderD129::/dev/dri/by-path/pci-0000:a1:00.0-render"]
    assert "dri" not in str(of_slice)


@pytest.mark.parametrize(
    ("feature", "nodes", "files"),
    [
        ("GDRCOPY", ["/dev/gdrdrv"], []),
        ("GDS", ["/dev/nvidia-fs0"], ["/etc/cufile.json"]),
        ("MOFED", ["/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"], []),
    ],
)
def test_a_feature_brings_its_devices(listing, host, feature, nodes, files):
    fill(host, "dev/gdrdrv", "dev/nvidia-fs0", "dev/infiniband/uverbs0", "dev/infiniband/rdma_cm", "etc/cufile.json")
    listing = replace(listing, features=(feature,))
    assert [node["path"] for node in spec_of(listing)["containerEdits"]["deviceNodes"]][2:] == nodes
    assert list(mounts_of(listing))[1:] == files


def test_an_emulated_card_arrives_as_a_node_and_needs_no_driver(tmp_path):
    listing, card = Listing(("auto",), cdi_folder=tmp_path), Card("GPU-e", 0, "T4", 15360)
    delivery = choose_delivery(listing, CONTAINERD_2, [card])
    assert delivery.hand_over([card]).cdi_devices == ["k8s.device-plugin.nvidia.com/gpu=GPU-e"]
    [device] = spec_of(delivery.listing, card)["devices"]
    assert device["containerEdits"]["deviceNodes"] == [{"path": "/dev/emulated-gpus/GPU-e", "hostPath": "/dev/null"}]
