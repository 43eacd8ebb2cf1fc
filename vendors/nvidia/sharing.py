"""How a physical card is registered: its slots, and its scaled memory and cores."""

from dataclasses import dataclass

from protocol.devices import MILLI_PER_CORE, Amount, Kind, Profile
from vendors.nvidia.mig.profiles import MIG_MODE

FAMILY = "NVIDIA"
SHARED_MODE = "hami-core"
MPS_MODE = "mps"
MODES = (SHARED_MODE, MPS_MODE, MIG_MODE)
MAX_MPS_CLIENTS = 48


@dataclass(frozen=True)
class Sharing:
    split_count: int = 10
    memory_scaling: float = 1.0
    core_scaling: float = 1.0
    parts: int = 0
    """How many of AWS's shares a card has."""
    margin_mib: int = 0
    """Left unbooked on each card, for what no share is charged, such as loaded code."""

    def kind(self, name: str, memory_mib: int, *, mode: str = SHARED_MODE, most_slots: int | None = None) -> Kind:
        slots = max(self.split_count, self.parts)  # Each share may be a container of its own.
        compute_milli = _scaled(100, self.core_scaling) * MILLI_PER_CORE
        bookable_mib = _scaled(max(memory_mib - self.margin_mib, 0), self.memory_scaling)
        capacity = Amount(min(slots, most_slots or slots), bookable_mib, compute_milli)
        return Kind(FAMILY, _model(name), mode, capacity, self.parts)

    def withheld_mib(self, physical_mib: int, kind: Kind) -> int:
        """How much more the card would be registered with, if all of its memory were booked."""
        if kind.mode not in (SHARED_MODE, MPS_MODE):
            return 0
        return max(_scaled(physical_mib, self.memory_scaling) - kind.capacity.memory_mib, 0)


def sliced_kind(name: str, memory_mib: int, profiles: tuple[Profile, ...], mode: str = MIG_MODE) -> Kind:
    """Hardware cannot be over-subscribed, so nothing is scaled."""
    slots = max((len(profile.placements) for profile in profiles), default=1)
    return Kind(FAMILY, _model(name), mode, Amount(slots, memory_mib, 100 * MILLI_PER_CORE), profiles=profiles)


def _model(name: str) -> str:
    return name if name.startswith(FAMILY) else f"{FAMILY}-{name}"


def _scaled(amount: int, factor: float) -> int:
    return int(round(amount * factor, 6))  # Plain truncation would make 100 x 1.15 into 114.
