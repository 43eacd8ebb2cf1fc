/* Stream-ordered allocation. */
#include "../memory/records.h"
#include "graphs.h"

static CUdevice device_of_kind(unsigned allocation_type, const CUmemLocation *location) {
    CUdevice device = device_of_location(location);
    return device == NO_DEVICE && allocation_type == CU_MEM_ALLOCATION_TYPE_MANAGED ? current_device() : device;
}

/* For a pool that the driver made itself. Only drivers from CUDA 13 on can be asked where one lies. */
static CUdevice device_of_pool(CUmemoryPool pool) {
    int count = 0;
    REAL(cuDeviceGetCount)(&count);
    for (CUdevice device = 0; device < count; device++) {
        CUmemoryPool its;
        if (!REAL(cuDeviceGetDefaultMemPool)(&its, device) && its == pool) return device;
    }
    unsigned allocation_type = 0;
    CUmemLocation location = {0};
    REAL(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_ALLOCATION_TYPE, &allocation_type);
    REAL(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_LOCATION_TYPE, &location.type);
    REAL(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_LOCATION_ID, &location.id);
    return device_of_kind(allocation_type, &location);
}

struct order {
    CUresult refusal;
    struct cache *cache;
};

/* A null `pool` stands for the current one of the stream's device. */
static struct order before(size_t bytes, CUmemoryPool pool, CUstream stream) {
    if (share_state() != SHARE_OPEN) return (struct order){0};
    bool captured = is_capturing(stream), is_known;
    CUdevice device = pool ? NO_DEVICE : captured ? current_device() : device_of_stream(stream);
    if (!pool && !captured && REAL(cuDeviceGetMemPool)(&pool, device)) return (struct order){0};

    struct cache *cache = pool ? cache_of_pool(pool, &is_known) : NULL;
    if (pool && !is_known) {
        CUstreamCaptureMode mode = relax_capture();
        cache = cache_add_pool(pool, device == NO_DEVICE ? device_of_pool(pool) : device);
        restore_capture(mode);
    }
    if (captured) return (struct order){.refusal = expect_graph_memory(cache ? cache_device(cache) : device, bytes)};
    return (struct order){cache && !cache_may_serve(cache, bytes) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS, cache};
}

/* A pool grows in steps of its own choosing, so only now is the cost known. */
static CUresult after(struct order order, CUdeviceptr *pointer, CUresult status) {
    if (status || !order.cache || !*pointer) return status;
    if (cache_take_pointer(order.cache)) {
        records_add((struct record){KIND_POINTER, NO_CARD, .key = *pointer, .cache = order.cache});
        return CUDA_SUCCESS;
    }
    CUstreamCaptureMode mode = relax_capture();
    REAL(cuMemFree_v2)(*pointer); /* For a pool's pointer this does not wait for the stream. */
    restore_capture(mode);
    *pointer = 0;
    caches_trim();
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    struct order order = before(bytes, NULL, stream);
    return order.refusal ?: after(order, pointer, REAL(cuMemAllocAsync)(pointer, bytes, stream));
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    struct order order = before(bytes, NULL, own_if_null(stream));
    return order.refusal ?: after(order, pointer, REAL(cuMemAllocAsync_ptsz)(pointer, bytes, stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream) {
    struct order order = before(bytes, pool, stream);
    return order.refusal ?: after(order, pointer, REAL(cuMemAllocFromPoolAsync)(pointer, bytes, pool, stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream) {
    struct order order = before(bytes, pool, own_if_null(stream));
    return order.refusal ?: after(order, pointer, REAL(cuMemAllocFromPoolAsync_ptsz)(pointer, bytes, pool, stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    CUresult status = REAL(cuMemPoolCreate)(pool, properties);
    if (!status && share_state() == SHARE_OPEN)
        cache_add_pool(*pool, device_of_kind(properties->allocType, &properties->location));
    return status;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t bytes_to_keep) {
    CUresult status = REAL(cuMemPoolTrimTo)(pool, bytes_to_keep);
    caches_refresh();
    return status;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    struct cache *cache = share_state() == SHARE_OPEN ? cache_close_pool(pool) : NULL;
    CUresult status = REAL(cuMemPoolDestroy)(pool);
    cache_finish_closing(cache, !status);
    return status;
}
