/* Allocations whose size is known beforehand: linear, managed, arrays and physical handles. */
#include "../memory/records.h"

/* What dies with the current context. Without one, the driver will refuse the call. */
static struct record in_context(enum kind kind, uint64_t bytes) {
    struct record record = {kind, card_of_device(current_device()), .bytes = bytes};
    if (record.card != NO_CARD) REAL(cuCtxGetCurrent)(&record.context);
    return record;
}

static CUresult keep_or_undo(struct record record, CUresult status, uint64_t key) {
    record.key = key;
    if (status) budget_credit(record.card, record.bytes);
    else if (record.card != NO_CARD) records_add(record);
    return status;
}

/* Charges the record, makes the call, and remembers what it wrote to `*out`. */
#define ALLOCATE(record, out, call)                                        \
    ({                                                                     \
        CUresult status_ = CUDA_ERROR_OUT_OF_MEMORY;                       \
        if (charge((record).card, (record).bytes)) {                       \
            status_ = (call);                                              \
            keep_or_undo(record, status_, status_ ? 0 : (uint64_t)*(out)); \
        }                                                                  \
        status_;                                                           \
    })

/* A free is always forwarded, whether or not we know what it frees. */
#define FREE(kind, key, call)                                                                       \
    ({                                                                                              \
        uint64_t as_of_ = records_now();                                                            \
        CUresult status_ = (call);                                                                  \
        if (!status_ && as_of_ && records_release(kind, (uint64_t)(key), as_of_)) caches_refresh(); \
        status_;                                                                                    \
    })

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    struct record record = in_context(KIND_POINTER, bytes);
    return ALLOCATE(record, pointer, REAL(cuMemAlloc_v2)(pointer, bytes));
}

/* Its pages come and go, so all of them count. */
CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags) {
    struct record record = in_context(KIND_POINTER, bytes);
    return ALLOCATE(record, pointer, REAL(cuMemAllocManaged)(pointer, bytes, flags));
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned element_size) {
    struct record record = in_context(KIND_POINTER, product(width, height));
    if (!charge(record.card, record.bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult status = REAL(cuMemAllocPitch_v2)(pointer, pitch, width, height, element_size);
    if (status) return keep_or_undo(record, status, 0);
    uint64_t padding = excess(product(*pitch, height), record.bytes);
    if (!charge(record.card, padding)) {
        REAL(cuMemFree_v2)(*pointer);
        *pointer = 0;
        return keep_or_undo(record, CUDA_ERROR_OUT_OF_MEMORY, 0);
    }
    record.bytes += padding;
    return keep_or_undo(record, status, *pointer);
}

/* Each of these takes the others' pointers too. */
CUresult cuMemFree_v2(CUdeviceptr pointer) { return FREE(KIND_POINTER, pointer, REAL(cuMemFree_v2)(pointer)); }

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
    return FREE(KIND_POINTER, pointer, REAL(cuMemFreeAsync)(pointer, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream) {
    return FREE(KIND_POINTER, pointer, REAL(cuMemFreeAsync_ptsz)(pointer, stream));
}

static uint64_t bits_per_element(unsigned format, uint64_t channels) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return 8 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 16 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 32 * channels;
    case CU_AD_FORMAT_BC1_UNORM:
    case CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM:
    case CU_AD_FORMAT_BC4_SNORM: return 4;
    case CU_AD_FORMAT_NV12: return 12;
    }
    if (format >= CU_AD_FORMAT_BC1_UNORM && format <= CU_AD_FORMAT_BC7_UNORM_SRGB) return 8;
    if (format >= CU_AD_FORMAT_UNORM_INT8X1 && format <= CU_AD_FORMAT_SNORM_INT16X4) {
        unsigned place = format - CU_AD_FORMAT_UNORM_INT8X1; /* 1, 2 and 4 channels of 8 bits, then of 16; twice. */
        return (place / 3 % 2 ? 16 : 8) << place % 3;
    }
    return 32; /* The other video formats take from 12 to 64. */
}

/* An estimate, without the driver's padding. */
static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) return 0;
    bool has_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t width = shape->Width, height = shape->Height, depth = shape->Depth, elements = 0;
    for (unsigned level = 0; level == 0 || (level < levels && (width || height || (depth && !has_layers))); level++) {
        elements += at_most(product(product(width ?: 1, height ?: 1), depth ?: 1), ABSURD_BYTES);
        width /= 2, height /= 2, depth /= has_layers ? 1 : 2;
    }
    return product(elements, bits_per_element(shape->Format, shape->NumChannels)) / 8;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    if (!flat) return REAL(cuArrayCreate_v2)(array, flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    struct record record = in_context(KIND_ARRAY, array_bytes(&shape, 1));
    return ALLOCATE(record, array, REAL(cuArrayCreate_v2)(array, flat));
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    struct record record = in_context(KIND_ARRAY, array_bytes(shape, 1));
    return ALLOCATE(record, array, REAL(cuArray3DCreate_v2)(array, shape));
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    struct record record = in_context(KIND_ARRAY, array_bytes(shape, levels));
    return ALLOCATE(record, array, REAL(cuMipmappedArrayCreate)(array, shape, levels));
}

CUresult cuArrayDestroy(CUarray array) { return FREE(KIND_ARRAY, array, REAL(cuArrayDestroy)(array)); }

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
    return FREE(KIND_ARRAY, array, REAL(cuMipmappedArrayDestroy)(array));
}

/* It needs no context, and outlives any. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    if (share_state() == SHARE_BROKEN) return CUDA_ERROR_OPERATING_SYSTEM;
    int card = properties ? card_of_device(device_of_location(&properties->location)) : NO_CARD;
    struct record record = {KIND_HANDLE, card, .bytes = bytes};
    return ALLOCATE(record, handle, REAL(cuMemCreate)(handle, bytes, properties, flags));
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return FREE(KIND_HANDLE, handle, REAL(cuMemRelease)(handle));
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    CUresult status = REAL(cuMemRetainAllocationHandle)(handle, address);
    if (!status && records_now()) records_retain_handle(*handle);
    return status;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    CUresult status = REAL(cuMemMap)(address, bytes, offset, handle, flags);
    if (!status && records_now()) records_map(address, bytes, handle);
    return status;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    uint64_t as_of = records_now();
    CUresult status = REAL(cuMemUnmap)(address, bytes);
    if (!status && as_of) records_unmap(address, bytes, as_of);
    return status;
}
