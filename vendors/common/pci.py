"""Where a PCI device sits, from sysfs."""

import re
from contextlib import suppress
from pathlib import Path

from protocol.topology import NUMA, PCIE, SOCKET

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_ROOT = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")


def pci_folder(sysfs: Path, address: str) -> Path:
    """Drivers pad the domain to 8 digits, and sysfs to 4."""
    domain, _, rest = address.lower().partition(":")
    return sysfs / f"bus/pci/devices/{domain.lstrip('0'):0>4}:{rest}"


def pci_place(sysfs: Path, folder: Path) -> dict[str, str]:
    """Leaves out what sysfs does not tell."""
    place: dict[str, str] = {}
    with suppress(OSError, ValueError):
        # Root port, a switch's upstream and downstream ports, perhaps more switches, and the device. The outermost
        # switch counts, because traffic under it never passes the CPU.
        chain = [part for part in folder.resolve(strict=True).parts if _ADDRESS.fullmatch(part)]
        if chain:
            place[PCIE] = chain[1] if len(chain) >= 4 else chain[-1]
        place[NUMA] = str(max(int((folder / "numa_node").read_text()), 0))  # It is -1 on a machine with only one.
        cpus = (sysfs / f"devices/system/node/node{place[NUMA]}/cpulist").read_text()
        first_cpu = int(re.split("[-,]", cpus)[0])
        package = sysfs / f"devices/system/cpu/cpu{first_cpu}/topology/physical_package_id"
        place[SOCKET] = str(max(int(package.read_text()), 0))
    return place


def pci_root(folder: Path) -> str:
    """The root complex above a device, such as pci0000:3a. Empty if sysfs does not tell."""
    return next((part for part in folder.resolve().parts if _ROOT.fullmatch(part)), "")


def has_vendor(sysfs: Path, vendor: str) -> bool:
    """Whether any device on the bus has that id, such as 0x10de."""
    for file in sysfs.glob("bus/pci/devices/*/vendor"):
        with suppress(OSError):
            if file.read_text().strip() == vendor:
                return True
    return False
