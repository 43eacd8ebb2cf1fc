"""NVIDIA's own programs and libraries, which run without a GPU as far as these tests need.

They are under NVIDIA's licence, so they are fetched into the lab's cache and never committed.
"""

import platform
from pathlib import Path

from lab._debian import debian_root
from lab.errors import LabError
from lab.tools import conda_prefix
from tests.needs import cannot_run

BRANCHES = (535, 575, 590, 595)

_FROM_CONDA = {575: "575.57.08", 590: "590.48.01", 595: "595.45.04"}
_FROM_DEBIAN = ("libcuda1", "libnvidia-ml1", "nvidia-smi", "nvidia-cuda-mps")


def debian_driver() -> Path:
    """A driver root with R535's libcuda, NVML, nvidia-smi and MPS programs, in Debian's own folders."""
    try:
        return debian_root(_FROM_DEBIAN, suite="bookworm", component="non-free")
    except LabError as error:
        return cannot_run(f"this test needs NVIDIA's driver packages: {error}")


def debian_libraries() -> Path:
    """The folder with R535's libcuda.so.1 and libnvidia-ml.so.1."""
    return debian_driver() / f"usr/lib/{platform.machine()}-linux-gnu/nvidia/current"


def nvidia_smi() -> Path:
    """It needs `debian_libraries` on LD_LIBRARY_PATH."""
    return debian_driver() / "usr/lib/nvidia/current/nvidia-smi"


def libcuda_folder(branch: int) -> Path:
    """The folder with libcuda.so.1 of one of BRANCHES."""
    if branch == 535:
        return debian_libraries()
    try:
        prefix = conda_prefix([f"cuda-compat-impl=={_FROM_CONDA[branch]}"])
    except LabError as error:
        return cannot_run(f"this test needs NVIDIA's libcuda: {error}")
    return next(prefix.rglob("libcuda.so.1")).parent
