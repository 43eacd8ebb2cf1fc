from vendors.nvidia.hardware.health import Quarantine
from vendors.nvidia.hardware.nvml import NvmlCards, T, load_library, log, opened_card

__all__ = ["NvmlCards", "Quarantine", "T", "load_library", "log", "opened_card"]
