"""What a card says of itself that only DRA selectors ask about. The words are those of NVIDIA's own DRA driver."""

from types import MappingProxyType
from typing import NamedTuple

BRANDS = (
    *("Unknown", "Quadro", "Tesla", "NVS", "Grid", "GeForce", "Titan", "NvidiaVApps", "NvidiaVPC", "NvidiaVCS"),
    *("NvidiaVWS", "NvidiaCloudGaming", "QuadroRTX", "NvidiaRTX", "Nvidia", "GeForceRTX", "TitanRTX"),
)
"""By NVML's number, like ARCHITECTURES."""
ARCHITECTURES = MappingProxyType(
    dict(
        enumerate(
            ("Kepler", "Maxwell", "Pascal", "Volta", "Turing", "Ampere", "Ada Lovelace", "Hopper", "Blackwell"), 2
        )
    )
)


class Identity(NamedTuple):
    """Empty or 0 is what the driver does not tell."""

    brand: str = ""
    architecture: str = ""
    cuda_version: int = 0
    """As 12040 for 12.4."""
    bus_id: str = ""
    """As 0000:3b:00.0."""
    pcie_root: str = ""
    """As pci0000:3a."""
