/* Every driver function that we replace or call: X(symbol, name for cuGetProcAddress, first version, parameters). */
#pragma once

#include "abi.h"

/* cudaTypedefs.h of this version has no later variant of a function that we replace. */
#define NEWEST_KNOWN_CUDA 13050

// clang-format off
#define LAUNCH_SHAPE CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **

/* The twin takes a null stream to mean the calling thread's own. */
#define WITH_TWIN(X, name, since, twin_since, parameters) \
    X(name, name, since, parameters) X(name##_ptsz, name, twin_since, parameters)

#define CUDA_HOOKS(X) \
    X(cuGetProcAddress, cuGetProcAddress, 11030, (const char *, void **, int, cuuint64_t)) \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000, \
      (const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *)) \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, (CUdeviceptr *, size_t)) \
    X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, (CUdeviceptr *, size_t *, size_t, size_t, unsigned)) \
    X(cuMemAllocManaged, cuMemAllocManaged, 6000, (CUdeviceptr *, size_t, unsigned)) \
    X(cuMemFree_v2, cuMemFree, 3020, (CUdeviceptr)) \
    X(cuArrayCreate_v2, cuArrayCreate, 3020, (CUarray *, const CUDA_ARRAY_DESCRIPTOR *)) \
    X(cuArray3DCreate_v2, cuArray3DCreate, 3020, (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *)) \
    X(cuArrayDestroy, cuArrayDestroy, 2000, (CUarray)) \
    X(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, \
      (CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned)) \
    X(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000, (CUmipmappedArray)) \
    X(cuMemCreate, cuMemCreate, 10020, \
      (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)) \
    X(cuMemRelease, cuMemRelease, 10020, (CUmemGenericAllocationHandle)) \
    X(cuMemMap, cuMemMap, 10020, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)) \
    X(cuMemUnmap, cuMemUnmap, 10020, (CUdeviceptr, size_t)) \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, (CUmemGenericAllocationHandle *, void *)) \
    WITH_TWIN(X, cuMemAllocAsync, 11020, 11020, (CUdeviceptr *, size_t, CUstream)) \
    WITH_TWIN(X, cuMemAllocFromPoolAsync, 11020, 11020, (CUdeviceptr *, size_t, CUmemoryPool, CUstream)) \
    WITH_TWIN(X, cuMemFreeAsync, 11020, 11020, (CUdeviceptr, CUstream)) \
    X(cuMemPoolCreate, cuMemPoolCreate, 11020, (CUmemoryPool *, const CUmemPoolProps *)) \
    X(cuMemPoolTrimTo, cuMemPoolTrimTo, 11020, (CUmemoryPool, size_t)) \
    X(cuMemPoolDestroy, cuMemPoolDestroy, 11020, (CUmemoryPool)) \
    X(cuGraphAddMemAllocNode, cuGraphAddMemAllocNode, 11040, \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUDA_MEM_ALLOC_NODE_PARAMS *)) \
    X(cuGraphAddNode, cuGraphAddNode, 12020, \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUgraphNodeParams *)) \
    X(cuGraphAddNode_v2, cuGraphAddNode, 12030, \
      (CUgraphNode *, CUgraph, const CUgraphNode *, const CUgraphEdgeData *, size_t, CUgraphNodeParams *)) \
    X(cuGraphAddNode_v3, cuGraphAddNode, 13040, \
      (CUgraphNode *, CUgraph, const CUgraphNode *, const CUgraphEdgeData *, size_t, CUgraphNodeParams *)) \
    WITH_TWIN(X, cuGraphUpload, 11010, 11010, (CUgraphExec, CUstream)) \
    X(cuDeviceGraphMemTrim, cuDeviceGraphMemTrim, 11040, (CUdevice)) \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, (CUcontext *, CUdevice)) \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, (CUdevice)) \
    X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, (CUdevice)) \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, (CUdevice)) \
    X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, (CUdevice)) \
    X(cuCtxCreate_v2, cuCtxCreate, 3020, (CUcontext *, unsigned, CUdevice)) \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, (CUcontext *, CUexecAffinityParam *, int, unsigned, CUdevice)) \
    X(cuCtxCreate_v4, cuCtxCreate, 12050, (CUcontext *, CUctxCreateParams *, unsigned, CUdevice)) \
    X(cuCtxDestroy, cuCtxDestroy, 2000, (CUcontext)) \
    X(cuCtxDestroy_v2, cuCtxDestroy, 4000, (CUcontext)) \
    X(cuMemGetInfo_v2, cuMemGetInfo, 3020, (size_t *, size_t *)) \
    X(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, (size_t *, CUdevice)) \
    WITH_TWIN(X, cuLaunchKernel, 4000, 7000, (LAUNCH_SHAPE, void **)) \
    WITH_TWIN(X, cuLaunchKernelEx, 11060, 11060, (const CUlaunchConfig *, CUfunction, void **, void **)) \
    WITH_TWIN(X, cuLaunchCooperativeKernel, 9000, 9000, (LAUNCH_SHAPE)) \
    WITH_TWIN(X, cuGraphLaunch, 10000, 10000, (CUgraphExec, CUstream)) \
    WITH_TWIN(X, cuStreamSynchronize, 2000, 7000, (CUstream)) \
    X(cuEventSynchronize, cuEventSynchronize, 2000, (CUevent)) \
    X(cuCtxSynchronize, cuCtxSynchronize, 2000, (void)) \
    X(cuCtxSynchronize_v2, cuCtxSynchronize, 13000, (CUcontext))

#define CUDA_CALLS(X) \
    X(cuCtxGetCurrent, , , (CUcontext *)) \
    X(cuCtxGetDevice, , , (CUdevice *)) \
    X(cuCtxGetId, , , (CUcontext, unsigned long long *)) \
    X(cuDeviceGetCount, , , (int *)) \
    X(cuDeviceGetUuid, , , (CUuuid *, CUdevice)) \
    X(cuDeviceGetUuid_v2, , , (CUuuid *, CUdevice)) \
    X(cuDevicePrimaryCtxGetState, , , (CUdevice, unsigned *, int *)) \
    X(cuDeviceGetMemPool, , , (CUmemoryPool *, CUdevice)) \
    X(cuDeviceGetDefaultMemPool, , , (CUmemoryPool *, CUdevice)) \
    X(cuMemPoolGetAttribute, , , (CUmemoryPool, CUmemPool_attribute, void *)) \
    X(cuDeviceGetGraphMemAttribute, , , (CUdevice, CUgraphMem_attribute, void *)) \
    X(cuStreamGetCtx, , , (CUstream, CUcontext *)) \
    X(cuCtxPushCurrent_v2, , , (CUcontext)) \
    X(cuCtxPopCurrent_v2, , , (CUcontext *)) \
    X(cuStreamIsCapturing, , , (CUstream, CUstreamCaptureStatus *)) \
    X(cuThreadExchangeStreamCaptureMode, , , (CUstreamCaptureMode *)) \
    X(cuEventCreate, , , (CUevent *, unsigned)) \
    X(cuEventRecord, , , (CUevent, CUstream)) \
    X(cuEventQuery, , , (CUevent)) \
    X(cuEventElapsedTime, , , (float *, CUevent, CUevent))

#define NVML_HOOKS(X) \
    X(nvmlDeviceGetMemoryInfo, , 0, (nvmlDevice_t, nvmlMemory_t *)) \
    X(nvmlDeviceGetMemoryInfo_v2, , 0, (nvmlDevice_t, nvmlMemory_v2_t *))

#define NVML_CALLS(X) \
    X(nvmlInit_v2, , , (void)) \
    X(nvmlShutdown, , , (void)) \
    X(nvmlDeviceGetUUID, , , (nvmlDevice_t, char *, unsigned)) \
    X(nvmlDeviceGetHandleByUUID, , , (const char *, nvmlDevice_t *)) \
    X(nvmlDeviceGetComputeRunningProcesses_v2, , , (nvmlDevice_t, unsigned *, nvmlProcessInfo_t *))

#define EXPORTED __attribute__((visibility("default")))

#define X(symbol, name, since, parameters) EXPORTED CUresult symbol parameters;
CUDA_HOOKS(X) CUDA_CALLS(X)
#undef X
#define X(symbol, name, since, parameters) EXPORTED nvmlReturn_t symbol parameters;
NVML_HOOKS(X) NVML_CALLS(X)
#undef X

/* Hooks come first, and NVML's stand together. */
#define ALL_ENTRIES(X) CUDA_HOOKS(X) NVML_HOOKS(X) NVML_CALLS(X) CUDA_CALLS(X)

#define X(symbol, ...) ENTRY_##symbol,
enum entry { ALL_ENTRIES(X) ENTRY_COUNT };
#undef X

#define X(...) +1
enum {
    CUDA_HOOK_COUNT = 0 CUDA_HOOKS(X),
    HOOK_COUNT = CUDA_HOOK_COUNT NVML_HOOKS(X),
    NVML_END = HOOK_COUNT NVML_CALLS(X),
};
#undef X
