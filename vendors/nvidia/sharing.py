"""How a physical card is registered: its slots, and its scaled memory and cores."""

from dataclasses import dataclass

from protocol.devices import MILLI_PER_CORE, Amount, Kind

FAMILY = "NVIDIA"
SHARED_MODE = "hami-core"


@dataclass(frozen=True)
class Sharing:
    split_count: int = 10
    memory_scaling: float = 1.0
    core_scaling: float = 1.0

    def kind(self, name: str, memory_mib: int) -> Kind:
        compute_milli = _scaled(100, self.core_scaling) * MILLI_PER_CORE
        capacity = Amount(self.split_count, _scaled(memory_mib, self.memory_scaling), compute_milli)
        return Kind(FAMILY, name if name.startswith(FAMILY) else f"{FAMILY}-{name}", SHARED_MODE, capacity)


def _scaled(amount: int, factor: float) -> int:
    return int(round(amount * factor, 6))  # Plain truncation would make 100 x 1.15 into 114.
