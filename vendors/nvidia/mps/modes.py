"""Cards' compute modes. An exclusive card admits only the MPS server, so no client can run past it."""

from contextlib import suppress
from pathlib import Path

import pynvml

from vendors.nvidia.hardware.nvml import opened_card

EXCLUSIVE: int = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS


class ComputeModes:
    """Each method raises DriverError."""

    def __init__(self, driver_root: Path | None) -> None:
        self._driver_root = driver_root

    def get(self, uuid: str) -> int:
        with opened_card(self._driver_root, uuid, "read the compute mode") as handle:
            return int(pynvml.nvmlDeviceGetComputeMode(handle))

    def set(self, uuid: str, mode: int) -> None:
        with opened_card(self._driver_root, uuid, "set the compute mode") as handle:
            pynvml.nvmlDeviceSetComputeMode(handle, mode)

    def has_clients(self, uuid: str) -> bool:
        with opened_card(self._driver_root, uuid, "list the MPS clients") as handle:
            with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
                return bool(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3(handle))
            return False
