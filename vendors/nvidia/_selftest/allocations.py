"""Each way in which a CUDA program can take a card's memory. Each returns the way to give it back."""

from collections.abc import Callable, Mapping
from ctypes import byref, c_size_t, c_uint64
from functools import partial

from vendors.common.units import MIB
from vendors.nvidia._selftest.cuda import (
    ON_DEVICE,
    PINNED,
    AllocationNode,
    ArrayShape,
    Cuda,
    CudaError,
    Location,
    MemoryProperties,
    VolumeShape,
)

Release = Callable[[], None]

_ATTACH_GLOBAL = 1
_FLOAT, _CHANNELS, _ELEMENT_BYTES = 0x20, 4, 16
_LAYERED = 1
_ROW_BYTES = 65536
_SIDE = 256  # Of a square of one MiB.


def _on_the_card() -> MemoryProperties:
    return MemoryProperties(PINNED, 0, Location(ON_DEVICE, 0))


def _linear(cuda: Cuda, size: int) -> Release:
    return partial(cuda.call, "cuMemFree", cuda.make("cuMemAlloc", c_size_t(size)))


def _managed(cuda: Cuda, size: int) -> Release:
    return partial(cuda.call, "cuMemFree", cuda.make("cuMemAllocManaged", c_size_t(size), _ATTACH_GLOBAL))


def _pitched(cuda: Cuda, size: int) -> Release:
    pitch = c_size_t()
    pointer = cuda.make("cuMemAllocPitch", byref(pitch), c_size_t(_ROW_BYTES), c_size_t(size // _ROW_BYTES), 4)
    return partial(cuda.call, "cuMemFree", pointer)


def _array(cuda: Cuda, size: int) -> Release:
    shape = ArrayShape(_ROW_BYTES // _ELEMENT_BYTES, size // _ROW_BYTES, _FLOAT, _CHANNELS)
    return partial(cuda.call, "cuArrayDestroy", cuda.make("cuArrayCreate", byref(shape)))


def _volume(cuda: Cuda, size: int) -> Release:
    shape = VolumeShape(_SIDE, _SIDE, size // MIB, _FLOAT, _CHANNELS, 0)
    return partial(cuda.call, "cuArrayDestroy", cuda.make("cuArray3DCreate", byref(shape)))


def _mipmap(cuda: Cuda, size: int) -> Release:
    layers = size // MIB * 4 // 5  # The second level adds a quarter.
    shape = VolumeShape(_SIDE, _SIDE, layers, _FLOAT, _CHANNELS, _LAYERED)
    return partial(cuda.call, "cuMipmappedArrayDestroy", cuda.make("cuMipmappedArrayCreate", byref(shape), 2))


def _physical(cuda: Cuda, size: int) -> Release:
    handle = cuda.make("cuMemCreate", c_size_t(size), byref(_on_the_card()), c_uint64(0))
    return partial(cuda.call, "cuMemRelease", handle)


def _free_in_order(cuda: Cuda, pointer: c_uint64) -> None:
    cuda.call("cuMemFreeAsync", pointer, None)
    cuda.call("cuStreamSynchronize", None)


def _stream_ordered(cuda: Cuda, size: int) -> Release:
    return partial(_free_in_order, cuda, cuda.make("cuMemAllocAsync", c_size_t(size), None))


def _pooled(cuda: Cuda, size: int) -> Release:
    pool = cuda.make("cuMemPoolCreate", byref(_on_the_card()))
    try:
        pointer = cuda.make("cuMemAllocFromPoolAsync", c_size_t(size), pool, None)
    except CudaError:
        cuda.call("cuMemPoolDestroy", pool)
        raise

    def release() -> None:
        _free_in_order(cuda, pointer)
        cuda.call("cuMemPoolDestroy", pool)

    return release


def _in_graph(cuda: Cuda, size: int) -> Release:
    graph = cuda.make("cuGraphCreate", 0)
    details = AllocationNode(properties=_on_the_card(), size=size)
    node = cuda.make("cuGraphAddMemAllocNode", graph, None, c_size_t(0), byref(details))
    cuda.make("cuGraphAddMemFreeNode", graph, byref(node), c_size_t(1), c_uint64(details.pointer))
    executable = cuda.make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    cuda.call("cuGraphLaunch", executable, None)
    cuda.call("cuStreamSynchronize", None)
    return partial(cuda.call, "cuDeviceGraphMemTrim", 0)


KINDS: Mapping[str, Callable[[Cuda, int], Release]] = {
    "linear": _linear,
    "managed": _managed,
    "pitched": _pitched,
    "array": _array,
    "3D array": _volume,
    "mipmap": _mipmap,
    "physical": _physical,
    "stream-ordered": _stream_ordered,
    "pool": _pooled,
    "graph": _in_graph,
}
