"""The little of CUDA's driver API that the test program needs. It takes no compiler and no toolkit."""

import ctypes
from collections.abc import Callable
from ctypes import Structure, byref, c_byte, c_int, c_size_t, c_uint, c_uint64, c_void_p

OUT_OF_MEMORY = 2
PINNED = 1
ON_DEVICE = 1

_OLDEST_VERSION = 11040  # R470, the first with allocations in graphs.


class CudaError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Location(Structure):
    _fields_ = (("type", c_uint), ("id", c_int))


class MemoryProperties(Structure):
    """CUmemPoolProps. CUmemAllocationProp is its first 32 bytes."""

    _fields_ = (("type", c_uint), ("handle_types", c_uint), ("location", Location), ("rest", c_uint64 * 9))


class AllocationNode(Structure):
    _fields_ = (("properties", MemoryProperties), ("access", c_uint64 * 2), ("size", c_size_t), ("pointer", c_uint64))


class ArrayShape(Structure):
    _fields_ = (("width", c_size_t), ("height", c_size_t), ("format", c_uint), ("channels", c_uint))


class VolumeShape(Structure):
    _fields_ = (
        ("width", c_size_t),
        ("height", c_size_t),
        ("depth", c_size_t),
        ("format", c_uint),
        ("channels", c_uint),
        ("flags", c_uint),
    )


class Cuda:
    """Looks each function up through cuGetProcAddress, as CUDA's runtime does. Its methods raise CudaError."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise CudaError(
                f"{error}; install NVIDIA's driver, or give the container the driver capability `compute`"
            ) from None
        version = c_int()
        self._library.cuDriverGetVersion(byref(version))
        self.version = version.value
        if self.version < _OLDEST_VERSION:
            raise CudaError(f"libcuda.so.1 is for CUDA version {self.version}; install driver R470 or later")
        self._functions: dict[str, Callable[..., int]] = {}

    def function(self, name: str) -> Callable[..., int]:
        if name not in self._functions:
            address = c_void_p()
            status = self._library.cuGetProcAddress(name.encode(), byref(address), _OLDEST_VERSION, c_uint64(0))
            if status or not address.value:
                raise CudaError(f"the driver has no {name}")
            self._functions[name] = ctypes.CFUNCTYPE(c_int)(address.value)
        return self._functions[name]

    def call(self, name: str, *arguments: object) -> None:
        self.check(name, self.function(name)(*arguments))

    def check(self, name: str, status: int) -> None:
        if status:
            text = ctypes.c_char_p()
            self.function("cuGetErrorString")(status, byref(text))
            raise CudaError(f"{name} gave error {status} ({(text.value or b'unknown').decode()})", status)

    def make(self, name: str, *arguments: object) -> c_uint64:
        """For a function whose first parameter receives a handle, a pointer or a size."""
        result = c_uint64()
        self.call(name, byref(result), *arguments)
        return result

    def uuid(self) -> bytes:
        """Of the first device."""
        uuid = (c_byte * 16)()
        self.call("cuDeviceGetUuid", byref(uuid), 0)
        return bytes(uuid)
