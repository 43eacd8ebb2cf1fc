"""Two machines with the same controls: one behind the real pynvml and our fake library, and one emulated."""

import json
import subprocess
from pathlib import Path

from vendors.nvidia.emulated import MODELS, EmulatedCards
from vendors.nvidia.health import XidRules
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.nvidia.mig.nvml import NvmlMig
from vendors.nvidia.nvml import NvmlCards


def build(root):
    """Return a driver root that holds the fake library."""
    (root / "usr/lib64").mkdir(parents=True)
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-Bsymbolic,-soname,libnvidia-ml.so.1"]
    source = Path(__file__).with_name("fake_nvml.c")
    subprocess.run(["cc", *flags, "-o", root / "usr/lib64/libnvidia-ml.so.1", source], check=True)
    return root


def _replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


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
            numa = self.folder / f"sys/bus/pci/devices/0000:{0xA0 + index:02x}:00.0/numa_node"
            numa.parent.mkdir(parents=True, exist_ok=True)
            numa.write_text(f"{2 * index // len(models) if len(models) >= 4 else -1}\n")
        _replace(self.folder / "cards", "".join(lines))

    def unload_driver(self):
        (self.folder / "cards").unlink()

    def raise_xid(self, index, xid):
        with (self.folder / "events").open("a") as events:
            events.write(f"{index} {xid}\n")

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
