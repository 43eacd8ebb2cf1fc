"""Cards' compute modes. An exclusive card admits only the MPS server, so no client can run past it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pynvml

from vendors.driver import DriverError
from vendors.nvidia.nvml import load_library

EXCLUSIVE: int = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS


class ComputeModes:
    """Each method raises DriverError."""

    def __init__(self, driver_root: Path | None) -> None:
        self._driver_root = driver_root

    def get(self, uuid: str) -> int:
        with self._card(uuid, "read the compute mode") as handle:
            return int(pynvml.nvmlDeviceGetComputeMode(handle))

    def set(self, uuid: str, mode: int) -> None:
        with self._card(uuid, "set the compute mode") as handle:
            pynvml.nvmlDeviceSetComputeMode(handle, mode)

    def has_clients(self, uuid: str) -> bool:
        with self._card(uuid, "list the MPS clients") as handle:
            with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
                return bool(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3(handle))
            return False

    @contextmanager
    def _card(self, uuid: str, purpose: str) -> Iterator[Any]:
        load_library(self._driver_root)
        try:
            pynvml.nvmlInit()
            try:
                yield pynvml.nvmlDeviceGetHandleByUUID(uuid)
            finally:
                pynvml.nvmlShutdown()
        except pynvml.NVMLError as error:
            cure = "; it needs root and CAP_SYS_ADMIN" * (error.value == pynvml.NVML_ERROR_NO_PERMISSION)
            raise DriverError(f"cannot {purpose} of {uuid}: {error}{cure}") from None
