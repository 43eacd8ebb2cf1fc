"""The device nodes that a container needs beside its cards' own. Paths are relative, such as dev/nvidiactl."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vendors.nvidia.delivery.host_folder import HostFolder
from vendors.nvidia.hardware.cards import Card

NEEDED_BY_CUDA = ("dev/nvidiactl", "dev/nvidia-uvm")
CONTROL_NODES = (*NEEDED_BY_CUDA, "dev/nvidia-uvm-tools", "dev/nvidia-modeset")

_OF_FEATURE = {
    "GDRCOPY": [("dev", "gdrdrv")],
    "GDS": [("dev", "nvidia-fs*")],
    "MOFED": [("dev/infiniband", "uverbs*"), ("dev/infiniband", "rdma_cm")],
}


def feature_nodes(dev_root: HostFolder, features: Iterable[str]) -> list[str]:
    return [path for feature in features for place in _OF_FEATURE[feature] for path in dev_root.find(*place)]


def capability_minors(card: Card, mig_minors: Path) -> dict[str, int]:
    """Of the nodes that give access to a MIG device, by path. Raises OSError."""
    if card.instance is None:
        return {}
    minors = dict(re.findall(r"^(\S+) +([0-9]+)$", mig_minors.read_text(), re.MULTILINE))
    outer_id, inner_id = card.instance
    outer = f"gpu{card.minor}/gi{outer_id}"
    keys = f"{outer}/access", f"{outer}/ci{inner_id}/access"
    if missing := [key for key in keys if key not in minors]:
        raise OSError(f"{mig_minors} does not list {missing[0]}")
    return {f"dev/nvidia-caps/nvidia-cap{minors[key]}": int(minors[key]) for key in keys}


def capability_major(proc: Path) -> int | None:
    with suppress(OSError):
        if found := re.search(r"^ *([0-9]+) nvidia-caps$", (proc / "devices").read_text(), re.MULTILINE):
            return int(found[1])
    return None


def graphics_nodes(card: Card, dev_root: HostFolder, proc: Path, sysfs: Path) -> list[str]:
    """For EGL and Vulkan. A MIG device has none."""
    if card.instance:
        return []
    for information in proc.glob("driver/nvidia/gpus/*/information"):
        with suppress(OSError):
            if re.search(rf"^Device Minor:\s*{card.minor}$", information.read_text(), re.MULTILINE):
                listed = (sysfs / "bus/pci/devices" / information.parent.name / "drm").iterdir()
                return sorted(filter(dev_root.has, (f"dev/dri/{path.name}" for path in listed)))
    return []
