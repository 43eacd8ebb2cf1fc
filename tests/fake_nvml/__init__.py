"""Two machines with the same controls: one behind the real pynvml and our fake library, and one emulated."""

import json
import os
import subprocess
from pathlib import Path

from vendors.nvidia.hardware.emulated import MODELS, EmulatedCards
from vendors.nvidia.hardware.health import XidRules
from vendors.nvidia.hardware.nvml import NvmlCards
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.nvidia.mig.nvml import NvmlMig


def build(root):
    """Return a driver root that holds the fake library."""
    (root / "usr/lib64").mkdir(parents=True)
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-Bsymbolic,-soname,libnvidia-ml.so.1"]
    source = Path(__file__).with_name("fake_nvml.c")
    subprocess.run(["cc", *flags, "-o", root / "usr/lib64/libnvidia-ml.so.1", source], check=True)
    (root / "usr/lib64/libcuda.so.550.54.15").touch()  # Under CDI, real cards take no pods without one.
    return root


def _replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def _add_to_bus(sysfs, bus, *, switch, numa):
    """Under a root port and a switch. Each NUMA node is a socket."""
    address, node = f"0000:{bus:02x}:00.0", max(numa, 0)
    folder = (
        sysfs / f"devices/pci0000:00/0000:00:0{switch}.0/0000:1{switch}:00.0/0000:2{switch}:{bus % 32:02x}.0/{address}"
    )
    _write(folder / "numa_node", numa)
    _link(sysfs / "bus/pci/devices" / address, folder)
    _write(sysfs / f"devices/system/node/node{node}/cpulist", f"{32 * node}-{32 * node + 31}")
    _write(sysfs / f"devices/system/cpu/cpu{32 * node}/topology/physical_package_id", node)
    return folder


def add_nic(sysfs, number, *, switch, numa, state="4: ACTIVE"):
    """Return the file with its port's state."""
    name, device = f"mlx5_{number}", _add_to_bus(sysfs, 0x50 + number, switch=switch, numa=numa)
    for node in (f"infiniband_verbs/uverbs{number}", f"infiniband_mad/umad{number}", f"infiniband_mad/issm{number}"):
        _write(device / node / "ibdev", name)
    _write(port := device / f"infiniband/{name}/ports/1/state", state)
    _link(device / f"infiniband/{name}/device", device)
    _link(sysfs / "class/infiniband" / name, device / "infiniband" / name)
    _write(sysfs / "class/misc/rdma_cm/dev", "10:58")
    return port


class NvmlMachine:
    def __init__(self, folder, root):
        self.folder, self.root = folder, root
        self.flags = [f"--driver-root-ctr-path={root}"]
        self.env = {"FAKE_NVML_DIR": str(folder)}

    def install(self, *models, failed=(), states=None):
        lines = []
        for index, model in enumerate(models):
            name, mib = MODELS[model]
            state = "lost" if index in failed else (states or {}).get(index, "ok")
            lines.append(f"GPU-{index:08x}-1111-2222-3333-444444444444 {mib} {0xA0 + index} {state} {name}\n")
            numa = 2 * index // len(models) if len(models) >= 4 else -1
            _add_to_bus(self.folder / "sys", 0xA0 + index, switch=index // 2, numa=numa)
        _replace(self.folder / "cards", "".join(lines))

    def unload_driver(self):
        (self.folder / "cards").unlink()

    def link(self, counts):
        """The number of NVLinks for each pair of a card's index and another's, or "switch"."""
        ends = [(a, -1) if b == "switch" else (a, b) for (a, b), count in counts.items() for _ in range(count)]
        _replace(self.folder / "links", "".join(f"{a} {b}\n" + f"{b} {a}\n" * (b >= 0) for a, b in ends))

    def reserve(self, mib):
        """What the driver keeps of each card; None for a driver that is too old to tell."""
        _replace(self.folder / "reserved", str(-1 if mib is None else mib))

    def ask_for_recovery(self, index, action):
        """Until this is called, the driver is too old to have recovery actions."""
        _replace(self.folder / f"recovery-{index}", str(action))

    def raise_xid(self, index, xid, *, outer_id=-1, inner_id=-1):
        with (self.folder / "events").open("a") as events:
            events.write(f"{index} {xid} {outer_id} {inner_id}\n")

    def hold_memory(self, mib, *, pid):
        """On the first card."""
        _replace(self.folder / "processes", f"0 {pid} {mib}\n" if mib else "")

    def mig(self, source):
        return NvmlMig(self.root)

    def lose_instances(self):
        (self.folder / "mig").unlink(missing_ok=True)

    def calls(self):
        return (self.folder / "calls").read_text().split()

    def source(self, clock, rules=None, **options):
        return NvmlCards(
            rules=rules or XidRules(), driver_root=self.root, sysfs=self.folder / "sys", clock=clock, **options
        )


class EmulatedMachine:
    def __init__(self, folder):
        self.layout = folder / "layout.json"
        self.flags = [f"--emulate={self.layout}"]
        self.env = {}

    def install(self, *models, failed=()):
        cards = [{"model": model, "fault": "GPU is lost" * (index in failed)} for index, model in enumerate(models)]
        _replace(self.layout, json.dumps({"cards": cards}))

    def unload_driver(self):
        self.layout.unlink()

    def hold_memory(self, mib, *, pid):
        layout = json.loads(self.layout.read_text())
        layout["cards"][0]["foreign_mib"] = mib
        _replace(self.layout, json.dumps(layout))

    def source(self, clock):
        return EmulatedCards(str(self.layout), node_name="n1")

    def mig(self, source):
        return EmulatedMig(source, self.layout.with_name("emulated-mig.json"))

    def lose_instances(self):
        self.layout.with_name("emulated-mig.json").unlink(missing_ok=True)
