#include "census.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "budget.h"

/* A larger reading is of something else, or is NVML's "not available". */
#define LARGEST_CONTEXT (UINT64_C(4) << 30)
#define TRIES 4

static nvmlProcessInfo_t *list_processes(nvmlDevice_t device, unsigned *count) {
    *count = 0;
    for (int try = 0; try < TRIES && *count < 1 << 16; try++) {
        *count = 2 * *count + 64;
        nvmlProcessInfo_t *list = calloc(2 * *count, sizeof *list); /* Some drivers write longer records. */
        if (!list) break;
        nvmlReturn_t status = REAL(nvmlDeviceGetComputeRunningProcesses_v2)(device, count, list);
        if (status == NVML_SUCCESS) return list;
        free(list);
        if (status != NVML_ERROR_INSUFFICIENT_SIZE) break;
    }
    return NULL;
}

struct census census_begin(int card) {
    struct census census = {.nvml_is_open = !REAL(nvmlInit_v2)(), .card = card, .charged = budget_of_process(card)};
    char uuid[sizeof limits_of(card)->uuid + 1] = "";
    memcpy(uuid, limits_of(card)->uuid, sizeof uuid - 1);
    if (census.nvml_is_open && !REAL(nvmlDeviceGetHandleByUUID)(uuid, &census.device))
        census.processes = list_processes(census.device, &census.count);
    return census;
}

static const nvmlProcessInfo_t *find(const struct census *census, unsigned pid) {
    for (unsigned i = 0; i < census->count; i++)
        if (census->processes[i].pid == pid) return &census->processes[i];
    return NULL;
}

/* Older drivers list the host's process ids, in which we cannot know our own. We need not: a process that has just
 * appeared holds a context like ours, and the smallest of them holds nothing else. */
uint64_t census_end(struct census *before) {
    unsigned count, us = getpid();
    nvmlProcessInfo_t *after = before->processes ? list_processes(before->device, &count) : NULL;
    uint64_t by_other_threads = excess(budget_of_process(before->card), before->charged), ours = 0, smallest = 0;
    for (unsigned i = 0; after && i < count; i++) {
        const nvmlProcessInfo_t *earlier = find(before, after[i].pid);
        uint64_t growth = excess(after[i].usedGpuMemory, earlier ? earlier->usedGpuMemory : 0);
        if (after[i].pid == us) growth = excess(growth, by_other_threads);
        if (!growth || growth > LARGEST_CONTEXT) continue;
        if (after[i].pid == us) ours = growth;
        if (!earlier && (!smallest || growth < smallest)) smallest = growth;
    }
    free(after);
    free(before->processes);
    if (before->nvml_is_open) REAL(nvmlShutdown)();
    return ours ?: smallest;
}
