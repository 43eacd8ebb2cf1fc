/* Programs size themselves by what a card has, so they are shown the share. Neighbours do not move the figures. */
#include "../memory/caches.h"

struct view {
    uint64_t total, free;
};

static struct view view_of(int card, uint64_t drivers_total, uint64_t drivers_free) {
    caches_refresh();
    uint64_t limit = memory_limit(card), total = at_most(limit, drivers_total);
    uint64_t free = excess(total, budget_of_container(card));
    /* A driver that reports our very limit has it from the cgroup, and sees what we cannot, such as modules. */
    return (struct view){total, drivers_total == limit ? at_most(free, drivers_free) : free};
}

static bool is_limited(int card) { return card != NO_CARD && PEEK(limits_of(card)->memory_bytes); }

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    int card = card_of_device(current_device());
    if (!is_limited(card)) return REAL(cuMemGetInfo_v2)(free, total);
    size_t drivers_free, drivers_total;
    CUresult status = REAL(cuMemGetInfo_v2)(&drivers_free, &drivers_total);
    if (status) return status;
    struct view view = view_of(card, drivers_total, drivers_free);
    if (free) *free = view.free;
    if (total) *total = view.total;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    CUresult status = REAL(cuDeviceTotalMem_v2)(total, device);
    int card = status ? NO_CARD : card_of_device(device);
    if (is_limited(card)) *total = at_most(*total, memory_limit(card));
    return status;
}

static bool show_share(nvmlDevice_t device, unsigned long long *total, unsigned long long *free,
                       unsigned long long *used) {
    char uuid[96];
    int card = REAL(nvmlDeviceGetUUID)(device, uuid, sizeof uuid) ? NO_CARD : card_of_uuid(uuid);
    if (!is_limited(card)) return false;
    struct view view = view_of(card, *total, *free);
    *total = view.total;
    *free = view.free;
    *used = view.total - view.free;
    return true;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlReturn_t status = REAL(nvmlDeviceGetMemoryInfo)(device, memory);
    if (!status) show_share(device, &memory->total, &memory->free, &memory->used);
    return status;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlReturn_t status = REAL(nvmlDeviceGetMemoryInfo_v2)(device, memory);
    if (!status && show_share(device, &memory->total, &memory->free, &memory->used)) memory->reserved = 0;
    return status;
}
