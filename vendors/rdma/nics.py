"""RDMA NICs as sysfs shows them, and emulated ones."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from protocol.topology import Place
from vendors.common.driver import DeviceNode, DriverError
from vendors.common.layout import emulated_place, one_by_one, read_layout
from vendors.common.pci import pci_place

MODELS = MappingProxyType({"CX6": "MT4123", "CX7": "MT4129"})

_DEV = "/dev/infiniband"


class Nic(NamedTuple):
    name: str
    model: str
    place: Place
    device_nodes: tuple[DeviceNode, ...]
    fault: str = ""


def sysfs_nics(sysfs: Path) -> list[Nic]:
    """Those on the PCI bus; software devices have nothing to be near to. Raises DriverError."""
    try:
        folders = [folder for folder in (sysfs / "class/infiniband").iterdir() if (folder / "device").exists()]
    except OSError as error:
        raise DriverError(f"cannot list {error.filename}: {error.strerror}; load the NICs' driver") from None
    manager = ["rdma_cm"] if (sysfs / "class/misc/rdma_cm").exists() else []
    in_natural_order = sorted(folders, key=lambda folder: (len(folder.name), folder.name))
    return [_sysfs_nic(sysfs, folder, manager) for folder in in_natural_order]


def _sysfs_nic(sysfs: Path, folder: Path, manager: list[str]) -> Nic:
    # Not issm, which would let a container act as the subnet manager.
    verbs = _nodes(folder, "infiniband_verbs/uverbs*")
    management = _nodes(folder, "infiniband_mad/umad*")
    return Nic(
        name=folder.name,
        model=_text(folder / "hca_type") or "NIC",
        place=pci_place(sysfs, folder / "device"),
        device_nodes=tuple(DeviceNode(f"{_DEV}/{name}", f"{_DEV}/{name}") for name in (*verbs, *management, *manager)),
        fault=_port_fault(folder) if verbs else "it has no verbs device; load the module ib_uverbs",
    )


def emulated_nics(layout: str, *, other_models: Collection[str] = ()) -> list[Nic]:
    """/dev/null stands in for their device nodes, so that a real container starts. Raises InputError."""
    nics = one_by_one(read_layout(layout, models=MODELS, other_models=other_models))
    return [
        Nic(
            f"mlx5_{index}",
            MODELS[nic.model],
            emulated_place(nics, index, split_from=2),
            tuple(DeviceNode(f"{_DEV}/{name}", "/dev/null") for name in (f"uverbs{index}", f"umad{index}", "rdma_cm")),
            nic.fault,
        )
        for index, nic in enumerate(nics)
    ]


def _nodes(folder: Path, pattern: str) -> list[str]:
    """One PCI function can carry several NICs."""
    return sorted(node.name for node in (folder / "device").glob(pattern) if _text(node / "ibdev") == folder.name)


def _port_fault(folder: Path) -> str:
    states = [_text(state).rpartition(" ")[2] for state in sorted(folder.glob("ports/*/state"))]
    return "" if "ACTIVE" in states else f"no port is active: {', '.join(states) or 'it has none'}"


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
