"""MIG on real cards. NVML numbers profiles twice: by index in the ...ProfileInfo calls, and by id in all others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_uint
from pathlib import Path
from typing import Any

import pynvml

from vendors.common.driver import DriverError
from vendors.nvidia.hardware.nvml import opened_card
from vendors.nvidia.mig.hardware import ComputeInstance, GpuInstance, Shape

_PROFILE_INDEXES = range(18)
_COMPUTE_PROFILE_INDEXES = range(pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
_SLICE_COUNTS = (1, 2, 3, 4, 6, 7, 8)
_ABSENT = (pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument)
_MOST_PLACEMENTS = 64


class NvmlMig:
    def __init__(self, driver_root: Path | None) -> None:
        self._root = driver_root

    def is_on(self, card: str) -> bool | None:
        with opened_card(self._root, card, "read the MIG mode") as handle:
            with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
                return bool(pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
            return None

    def switch_on(self, card: str) -> None:
        with opened_card(self._root, card, "switch on the MIG mode") as handle:
            if status := pynvml.nvmlDeviceSetMigMode(handle, pynvml.NVML_DEVICE_MIG_ENABLE):
                raise DriverError(f"MIG mode is pending ({pynvml.NVMLError(status)}); reset the card, or reboot")

    def shapes(self, card: str) -> Sequence[Shape]:
        shapes = []
        with opened_card(self._root, card, "list the MIG profiles") as handle:
            for index, info in _profiles(handle):
                ask = pynvml.nvmlDeviceGetGpuInstancePossiblePlacements
                if found := _listed(ask, handle, info.id, pynvml.c_nvmlGpuInstancePlacement_t, _MOST_PLACEMENTS):
                    shape = Shape(
                        nvml_index=index,
                        slice_count=info.sliceCount,
                        memory_mib=info.memorySizeMB,
                        multiprocessors=info.multiprocessorCount,
                        most=info.instanceCount,
                        size=found[0].size,
                        starts=tuple(placement.start for placement in found),
                    )
                    shapes.append(shape)
        return shapes

    def instances(self, card: str) -> Sequence[GpuInstance]:
        with opened_card(self._root, card, "list the MIG instances") as handle:
            inner = _compute_instances(handle)
            instances = []
            for index, profile in _profiles(handle):
                ask = pynvml.nvmlDeviceGetGpuInstances
                for outer in _listed(ask, handle, profile.id, pynvml.c_nvmlGpuInstance_t, profile.instanceCount):
                    info = pynvml.nvmlGpuInstanceGetInfo(outer)
                    instances.append(GpuInstance(info.id, index, info.placement.start, tuple(inner.get(info.id, ()))))
            return instances

    def create_gpu_instance(self, card: str, shape: Shape, start: int) -> int:
        with opened_card(self._root, card, "create a GPU instance") as handle:
            profile = pynvml.nvmlDeviceGetGpuInstanceProfileInfo(handle, shape.nvml_index)
            placement = pynvml.c_nvmlGpuInstancePlacement_t(start, shape.size)
            made = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(handle, profile.id, byref(placement))
            return int(pynvml.nvmlGpuInstanceGetInfo(made).id)

    def create_compute_instance(self, card: str, outer_id: int, shape: Shape) -> None:
        with opened_card(self._root, card, "create a compute instance") as handle:
            outer = pynvml.nvmlDeviceGetGpuInstanceById(handle, outer_id)
            filling = [profile for profile in _compute_profiles(outer) if profile.sliceCount == shape.slice_count]
            if not filling:
                raise DriverError(f"no compute profile of {card} has {shape.slice_count} slices; ask for another size")
            # Revisions of a profile differ in multiprocessors. Of equals, `max` takes the first.
            largest = max(filling, key=lambda profile: profile.multiprocessorCount)
            pynvml.nvmlGpuInstanceCreateComputeInstance(outer, largest.id)

    def destroy_compute_instance(self, card: str, outer_id: int, inner_id: int) -> None:
        with opened_card(self._root, card, "destroy a compute instance") as handle:
            outer = pynvml.nvmlDeviceGetGpuInstanceById(handle, outer_id)
            pynvml.nvmlComputeInstanceDestroy(pynvml.nvmlGpuInstanceGetComputeInstanceById(outer, inner_id))

    def destroy_gpu_instance(self, card: str, outer_id: int) -> None:
        with opened_card(self._root, card, "destroy a GPU instance") as handle:
            pynvml.nvmlGpuInstanceDestroy(pynvml.nvmlDeviceGetGpuInstanceById(handle, outer_id))


def _compute_instances(handle: Any) -> dict[int, list[ComputeInstance]]:
    """By the id of their GPU instance."""
    by_outer_id: dict[int, list[ComputeInstance]] = {}
    for position in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(pynvml.NVMLError_NotFound):
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, position)
            instance = ComputeInstance(
                id=pynvml.nvmlDeviceGetComputeInstanceId(device),
                slice_count=pynvml.nvmlDeviceGetAttributes(device).computeInstanceSliceCount,
                uuid=pynvml.nvmlDeviceGetUUID(device),
            )
            by_outer_id.setdefault(pynvml.nvmlDeviceGetGpuInstanceId(device), []).append(instance)
    return by_outer_id


def _profiles(handle: Any) -> Iterator[tuple[int, Any]]:
    for index in _PROFILE_INDEXES:
        try:
            info = pynvml.nvmlDeviceGetGpuInstanceProfileInfo(handle, index)
        except _ABSENT:
            continue
        if info.sliceCount in _SLICE_COUNTS:
            yield index, info


def _compute_profiles(outer: Any) -> Iterator[Any]:
    engines = pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
    for index in _COMPUTE_PROFILE_INDEXES:
        with suppress(*_ABSENT):
            yield pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo(outer, index, engines)


def _listed(ask: Callable[..., object], handle: Any, profile_id: int, kind: Any, most: int) -> list[Any]:
    items, count = (kind * most)(), c_uint(most)
    ask(handle, profile_id, items, byref(count))
    return list(items[: count.value])
