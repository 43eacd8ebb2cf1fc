/* The types and constants of NVIDIA's driver that we touch. A test holds them to NVIDIA's own headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef WITH_NVIDIA_HEADERS
#define __CUDA_API_VERSION_INTERNAL
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cuda.h>
#include <nvml.h>
#else

typedef int CUresult, CUdevice, nvmlReturn_t;
typedef unsigned CUstreamCaptureMode, CUstreamCaptureStatus, CUmemPool_attribute, CUgraphMem_attribute;
typedef unsigned CUdriverProcAddressQueryResult;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef void *CUcontext, *CUstream, *CUevent, *CUfunction, *CUarray, *CUmipmappedArray, *CUmemoryPool;
typedef void *CUgraph, *CUgraphNode, *CUgraphExec, *nvmlDevice_t;
typedef void CUexecAffinityParam, CUctxCreateParams, CUgraphEdgeData;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_OPERATING_SYSTEM = 304,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
    CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2,
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN = 6,
    CU_MEM_ALLOCATION_TYPE_MANAGED = 2,
    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5,
    CU_MEMPOOL_ATTR_USED_MEM_CURRENT = 7,
    CU_MEMPOOL_ATTR_ALLOCATION_TYPE = 9,
    CU_MEMPOOL_ATTR_LOCATION_ID = 11,
    CU_MEMPOOL_ATTR_LOCATION_TYPE = 12,
    CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT = 2,
    CU_GRAPH_NODE_TYPE_MEM_ALLOC = 10,
    CUDA_ARRAY3D_LAYERED = 0x01,
    CUDA_ARRAY3D_CUBEMAP = 0x04,
    CUDA_ARRAY3D_SPARSE = 0x40,
    CUDA_ARRAY3D_DEFERRED_MAPPING = 0x80,
    CU_AD_FORMAT_UNSIGNED_INT8 = 0x01,
    CU_AD_FORMAT_UNSIGNED_INT16 = 0x02,
    CU_AD_FORMAT_UNSIGNED_INT32 = 0x03,
    CU_AD_FORMAT_SIGNED_INT8 = 0x08,
    CU_AD_FORMAT_SIGNED_INT16 = 0x09,
    CU_AD_FORMAT_SIGNED_INT32 = 0x0a,
    CU_AD_FORMAT_HALF = 0x10,
    CU_AD_FORMAT_FLOAT = 0x20,
    CU_AD_FORMAT_BC1_UNORM = 0x91,
    CU_AD_FORMAT_BC1_UNORM_SRGB = 0x92,
    CU_AD_FORMAT_BC4_UNORM = 0x97,
    CU_AD_FORMAT_BC4_SNORM = 0x98,
    CU_AD_FORMAT_BC7_UNORM_SRGB = 0x9e,
    CU_AD_FORMAT_NV12 = 0xb0,
    CU_AD_FORMAT_UNORM_INT8X1 = 0xc0,
    CU_AD_FORMAT_SNORM_INT16X4 = 0xcb,
    NVML_SUCCESS = 0,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_FUNCTION_NOT_FOUND = 13,
};

#define CU_STREAM_PER_THREAD ((CUstream)2)

// clang-format off
/* Those that we only read through a pointer end after the last field that we need. */
typedef struct { char bytes[16]; } CUuuid;
typedef struct { unsigned type; int id; } CUmemLocation;
typedef struct { unsigned type; unsigned requestedHandleTypes; CUmemLocation location; } CUmemAllocationProp;
typedef struct { size_t Width; size_t Height; unsigned Format; unsigned NumChannels; } CUDA_ARRAY_DESCRIPTOR;
typedef struct {
    size_t Width; size_t Height; size_t Depth; unsigned Format; unsigned NumChannels; unsigned Flags;
} CUDA_ARRAY3D_DESCRIPTOR;
typedef struct {
    unsigned allocType; unsigned handleTypes; CUmemLocation location; uint64_t unused[9];
} CUmemPoolProps;
typedef struct { CUmemPoolProps poolProps; uint64_t unused[2]; size_t bytesize; } CUDA_MEM_ALLOC_NODE_PARAMS;
typedef struct { unsigned type; int unused[3]; CUDA_MEM_ALLOC_NODE_PARAMS alloc; } CUgraphNodeParams;
typedef struct { unsigned unused[7]; CUstream hStream; } CUlaunchConfig;
typedef struct { unsigned long long total; unsigned long long free; unsigned long long used; } nvmlMemory_t;
typedef struct {
    unsigned version; unsigned long long total; unsigned long long reserved; unsigned long long free;
    unsigned long long used;
} nvmlMemory_v2_t;
typedef struct {
    unsigned pid; unsigned long long usedGpuMemory; unsigned gpuInstanceId; unsigned computeInstanceId;
} nvmlProcessInfo_t;

#endif
