"""A CUDA program that does what it is told: a line of JSON in, and a line of JSON out. It stands for a workload."""

import json
import sys
import time
from ctypes import byref, c_int64, c_size_t, c_void_p, pointer
from functools import cached_property, partial
from typing import Any, NamedTuple
from uuid import UUID

from vendors.common.units import MIB
from vendors.nvidia._selftest.allocations import KINDS, Release
from vendors.nvidia._selftest.cuda import OUT_OF_MEMORY, Cuda, CudaError

# It counts rather than watch a clock, so it does the same work however often it is interrupted.
_KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 count) {
    .reg .u64 %left;
    .reg .u32 %tick;
    .reg .pred %holds;
    ld.param.u64 %left, [count];
again:
    mov.u32 %tick, %clock;
    setp.eq.u32 %holds, %tick, 0;
    @%holds membar.cta;
    sub.s64 %left, %left, 16;
    setp.gt.s64 %holds, %left, 0;
    @%holds bra again;
    ret;
}
"""
_QUEUE_DEPTH = 10


class _Memory(NamedTuple):
    free_mib: float
    total_mib: float


class Workload:
    """Each public method is a command."""

    def __init__(self) -> None:
        self._held: list[Release] = []
        self._count = c_int64()
        self._arguments = (c_void_p * 1)(c_void_p.from_buffer(pointer(self._count)))

    @cached_property
    def _cuda(self) -> Cuda:
        return Cuda()

    @cached_property
    def _launch(self) -> "partial[int]":
        module = self._cuda.make("cuModuleLoadData", _KERNEL)
        kernel = self._cuda.make("cuModuleGetFunction", module, b"spin")
        return partial(self._cuda.function("cuLaunchKernel"), kernel, 1, 1, 1, 1, 1, 1, 0, None, self._arguments, None)

    def open(self) -> dict[str, object]:
        self._cuda.call("cuInit", 0)
        self._cuda.call("cuCtxSetCurrent", self._cuda.make("cuDevicePrimaryCtxRetain", 0))
        return {"uuid": f"GPU-{UUID(bytes=self._cuda.uuid())}", "version": self._cuda.version}

    def free_mib(self) -> float:
        return self._memory().free_mib

    def sizes_mib(self, uuid: str) -> dict[str, float]:
        """The card's size, by each way of asking for it."""
        import pynvml

        pynvml.nvmlInit()
        return {
            "cuMemGetInfo": self._memory().total_mib,
            "cuDeviceTotalMem": self._cuda.make("cuDeviceTotalMem", 0).value / MIB,
            "NVML": pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(uuid)).total / MIB,
        }

    def allocate(self, kind: str, mib: float) -> bool:
        """False if it is refused for want of memory."""
        try:
            self._held.append(KINDS[kind](self._cuda, int(mib * MIB)))
        except CudaError as error:
            if error.status == OUT_OF_MEMORY:
                return False
            raise
        return True

    def release_all(self) -> None:
        while self._held:
            self._held.pop()()

    def time_launches(self, count: int, launches: int) -> float:
        """Seconds for so many launches, and for their kernels to end."""
        self._count.value = count
        launch = self._launch
        start = time.perf_counter()
        for _ in range(launches):
            if status := launch():
                self._cuda.check("cuLaunchKernel", status)
        self._cuda.call("cuCtxSynchronize")
        return time.perf_counter() - start

    def work(self, count: int, warm_up_s: float, length_s: float) -> float:
        """Keeps the card as busy as it may. Returns the kernels a second after the warm-up."""
        self._kernels_a_second(count, warm_up_s)
        return self._kernels_a_second(count, length_s)

    def _memory(self) -> _Memory:
        free, total = c_size_t(), c_size_t()
        self._cuda.call("cuMemGetInfo", byref(free), byref(total))
        return _Memory(free.value / MIB, total.value / MIB)

    def _kernels_a_second(self, count: int, length_s: float) -> float:
        kernels, spent_s = 0, 0.0
        while spent_s < length_s:
            spent_s += self.time_launches(count, _QUEUE_DEPTH)
            kernels += _QUEUE_DEPTH
        return kernels / spent_s


def main() -> None:
    workload = Workload()
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        answer: dict[str, Any]
        try:
            answer = {"result": getattr(workload, command)(*arguments)}
        except CudaError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
