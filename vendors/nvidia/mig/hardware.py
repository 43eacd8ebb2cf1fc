"""The seam between slicing and a card, real or emulated. Each method is one step of the driver's."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

SUFFIXES = MappingProxyType(
    {
        7: "+me",
        8: "+me",
        10: "+gfx",
        11: "+gfx",
        12: "+gfx",
        13: "-me",
        14: "-me",
        15: "+me.all",
        16: "+me.all",
        17: "+gfx",
    }
)
"""By NVML's profile index."""


class Shape(NamedTuple):
    """A profile, as the driver describes it."""

    nvml_index: int
    slice_count: int
    memory_mib: int
    multiprocessors: int
    most: int
    size: int
    starts: tuple[int, ...]


class ComputeInstance(NamedTuple):
    id: int
    slice_count: int
    uuid: str


class GpuInstance(NamedTuple):
    id: int
    nvml_index: int
    start: int
    inner: tuple[ComputeInstance, ...] = ()


class MigHardware(Protocol):
    """`card` is a UUID. Each method raises DriverError, with the driver's reason."""

    def is_on(self, card: str) -> bool | None:
        """None for a card that has no MIG."""

    def switch_on(self, card: str) -> None: ...

    def shapes(self, card: str) -> Sequence[Shape]: ...

    def instances(self, card: str) -> Sequence[GpuInstance]: ...

    def create_gpu_instance(self, card: str, shape: Shape, start: int) -> int: ...

    def create_compute_instance(self, card: str, outer_id: int, shape: Shape) -> None: ...

    def destroy_compute_instance(self, card: str, outer_id: int, inner_id: int) -> None: ...

    def destroy_gpu_instance(self, card: str, outer_id: int) -> None: ...
