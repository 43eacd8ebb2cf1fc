/* Just enough of NVML for the node agent, with the signatures that pynvml calls.
 *
 * The hardware is a folder, named by $FAKE_NVML_DIR and read at every call:
 *   cards   a line per card: UUID MIB PCI_BUS STATE NAME, where STATE is ok, lost, mig, remap, nomem or
 *           pascal.
 *           Without this file, the driver is not loaded.
 *   reserved  the MiB that the driver keeps of each card, or -1 for a driver that does not tell. Else it keeps none.
 *   recovery-N  card N's recovery action. Without this file, the driver is too old to have that field.
 *   events  a line per Xid: CARD_INDEX XID GPU_INSTANCE COMPUTE_INSTANCE, where -1 names no instance. Only lines
 *           added after the event set was made are delivered.
 *   processes  a line per process: CARD_INDEX PID MIB.
 *   model   the fake CUDA's processes, which are listed too; with $FAKE_HOST_PIDS, under other ids than their own.
 *   links   a line per NVLink and end: CARD_INDEX PEER_INDEX, where a peer of -1 is an NVSwitch.
 *   calls   written by us: a line for the first init and the last shutdown.
 *   mps-clients     a line per client: CARD_INDEX PID.
 *   compute-mode-N  card N's, if it has been set.
 *   cgroup-limits   if it exists, the driver has such limits, and we add a line for each: CARD_INDEX PATH SOFT HARD.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../fake_cuda/model.h"

enum {
    OK = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    TOO_SMALL = 7,
    NOT_LOADED = 9,
    TIMEOUT = 10,
    FUNCTION_NOT_FOUND = 13,
    LOST = 15,
    OPERATING_SYSTEM = 17
};
enum { XID_EVENT = 8, RECOVERY_ACTION_FIELD = 230, UNSIGNED_INT = 1 };

typedef struct {
    char uuid[96], state[16], name[96];
    unsigned long long mib;
    unsigned bus;
} Card;
typedef struct {
    long offset;
    uint64_t subscribed;
} EventSet;
typedef struct {
    unsigned long long total, free, used;
} Memory;
typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory2;
typedef struct {
    unsigned pid;
    unsigned long long time_us;
    unsigned sm, memory, encoder, decoder;
} Sample;
typedef struct {
    const char *cgroup;
    unsigned long long soft, hard;
} Limits;
typedef struct {
    char legacy[16];
    unsigned domain, bus, device, id, subsystem;
    char bus_id[32];
} PciInfo;
typedef struct {
    void *device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
} Event;
typedef struct {
    unsigned id, scope;
    long long time_us, latency_us;
    int type, status;
    unsigned long long value;
} Field;

typedef struct {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
} Process;

static _Atomic int sessions;

/* Mapped anew at each call, since one test's process sees many machines. */
static void unmap(struct model **model) {
    if (*model) munmap(*model, sizeof **model);
}
#define WITH_GPU(handle)                                                \
    __attribute__((cleanup(unmap))) struct model *model = map_model(0); \
    struct gpu *gpu = model && (uintptr_t)handle <= CARDS ? &model->cards[(uintptr_t)handle - 1] : NULL
#define EACH_USER(user)                                                                                   \
    for (struct user *user = gpu ? gpu->users : NULL; gpu && user < gpu->users + gpu->user_count; user++) \
        if (is_alive(user))

static void note(const char *call) {
    FILE *file = open_file("calls", "a");
    if (!file) return;
    fprintf(file, "%s\n", call);
    fclose(file);
}

static int number_in(const char *name, int otherwise) {
    int number;
    FILE *file = open_file(name, "r");
    if (!file || fscanf(file, "%d", &number) != 1) number = otherwise;
    if (file) fclose(file);
    return number;
}

/* Counts the cards, and fills in the one at `wanted`. */
static int scan(size_t wanted, Card *card, unsigned *count) {
    if (!sessions) return UNINITIALIZED;
    FILE *file = open_file("cards", "r");
    if (!file) return NOT_LOADED;
    Card each;
    for (*count = 0;
         fscanf(file, "%95s %llu %u %15s %95[^\n]", each.uuid, &each.mib, &each.bus, each.state, each.name) == 5;
         ++*count)
        if (*count == wanted) *card = each;
    fclose(file);
    return OK;
}

/* A handle is the card's index plus one. */
static int find(void *handle, Card *card) {
    unsigned count;
    size_t index = (uintptr_t)handle - 1;
    int status = scan(index, card, &count);
    if (status) return status;
    if (index >= count) return INVALID_ARGUMENT;
    return strcmp(card->state, "lost") ? OK : LOST;
}

#define FIND(handle)                      \
    Card card;                            \
    do {                                  \
        int status = find(handle, &card); \
        if (status) return status;        \
    } while (0)

#include "mig.h"

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    FILE *file = open_file("cards", "r");
    if (!file) return NOT_LOADED;
    fclose(file);
    if (!sessions++) note("init");
    return OK;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

int nvmlShutdown(void) {
    if (!sessions) return UNINITIALIZED;
    if (!--sessions) note("shutdown");
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    Card unused;
    return scan(0, &unused, count);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) {
    *handle = (void *)((uintptr_t)index + 1);
    FIND(*handle);
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
    Card card;
    unsigned count = 1;
    for (size_t index = 0; index < count && !scan(index, &card, &count); index++)
        if (index < count && !strcmp(card.uuid, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, handle);
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(void *handle, char *out, unsigned size) {
    if ((uintptr_t)handle >= MIG_DEVICE) return uuid_of_instance(handle, out, size);
    FIND(handle);
    snprintf(out, size, "%s", card.uuid);
    return OK;
}

int nvmlDeviceGetName(void *handle, char *out, unsigned size) {
    FIND(handle);
    snprintf(out, size, "%s", card.name);
    return OK;
}

static unsigned long long reserved_bytes(void) {
    int mib = number_in("reserved", 0);
    return mib < 0 ? 0 : (unsigned long long)mib << 20;
}

/* This version counts what is reserved as used. */
int nvmlDeviceGetMemoryInfo(void *handle, Memory *memory) {
    FIND(handle);
    WITH_GPU(handle);
    unsigned long long used = reserved_bytes();
    EACH_USER(user) used += user->bytes;
    *memory = (Memory){card.mib << 20, (card.mib << 20) - used, used};
    return strcmp(card.state, "nomem") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo_v2(void *handle, Memory2 *memory) {
    if (number_in("reserved", 0) < 0) return FUNCTION_NOT_FOUND;
    Memory plain = {0};
    unsigned long long reserved = reserved_bytes();
    int status = nvmlDeviceGetMemoryInfo(handle, &plain);
    *memory = (Memory2){memory->version, plain.total, reserved, plain.free, plain.used - reserved};
    return status;
}

/* Since the last call, whatever time is asked for. pynvml first asks only for the count. */
int nvmlDeviceGetProcessUtilization(void *handle, Sample *samples, unsigned *count, unsigned long long since_us) {
    (void)since_us;
    WITH_GPU(handle);
    if (!gpu || gpu->now == gpu->sampled_at) return NOT_FOUND;
    if (!samples) return *count = USERS, TOO_SMALL;
    lock_model(model);
    *count = 0;
    EACH_USER(user) {
        unsigned percent = 100.0 * (user->served - user->served_at_sample) / (gpu->now - gpu->sampled_at) + 0.5;
        if (percent) samples[(*count)++] = (Sample){.pid = user->pid, .time_us = gpu->now / 1000, .sm = percent};
        user->served_at_sample = user->served;
    }
    gpu->sampled_at = gpu->now;
    pthread_mutex_unlock(&model->lock);
    return OK;
}

int nvmlDeviceGetUtilizationRates(void *handle, unsigned rates[2]) {
    FIND(handle);
    rates[0] = 37, rates[1] = 11;
    return OK;
}

int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    FIND(handle);
    *major = strcmp(card.state, "pascal") ? 8 : 6, *minor = 0;
    return OK;
}

static FILE *open_compute_mode(void *handle, const char *mode) {
    char name[64];
    snprintf(name, sizeof name, "compute-mode-%d", (int)(uintptr_t)handle - 1);
    return open_file(name, mode);
}

int nvmlDeviceGetComputeMode(void *handle, unsigned *mode) {
    FIND(handle);
    FILE *file = open_compute_mode(handle, "r");
    if (!file || fscanf(file, "%u", mode) != 1) *mode = 0;
    return file ? fclose(file) : OK;
}

int nvmlDeviceSetComputeMode(void *handle, unsigned mode) {
    FIND(handle);
    FILE *file = open_compute_mode(handle, "w");
    if (!file) return NO_PERMISSION;
    fprintf(file, "%u", mode);
    return fclose(file);
}

int nvmlDeviceSetMemoryLimits_v1(void *handle, Limits *limits) {
    FIND(handle);
    FILE *file = open_file("cgroup-limits", "r+");
    if (!file) return NOT_SUPPORTED;
    int status = limits->hard != ~0ULL && limits->hard > card.mib << 20 ? INVALID_ARGUMENT
                 : access(limits->cgroup, F_OK)                         ? OPERATING_SYSTEM
                                                                        : OK;
    fseek(file, 0, SEEK_END);
    if (!status)
        fprintf(file, "%d %s %llu %llu\n", (int)(uintptr_t)handle - 1, limits->cgroup, limits->soft, limits->hard);
    fclose(file);
    return status;
}

int nvmlDeviceGetPciInfo_v3(void *handle, PciInfo *pci) {
    FIND(handle);
    *pci = (PciInfo){.bus = card.bus};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", card.bus);
    return OK;
}

/* Cards sit in pairs under a PCIe switch, and in fours on a NUMA node. */
int nvmlDeviceGetTopologyCommonAncestor(void *one, void *other, unsigned *level) {
    uintptr_t differing = ((uintptr_t)one - 1) ^ ((uintptr_t)other - 1);
    *level = differing < 2 ? 10 : differing < 4 ? 40 : 50;
    return OK;
}

static int find_peer(void *handle, unsigned link, int *peer) {
    FIND(handle);
    FILE *file = open_file("links", "r");
    if (!file) return NOT_SUPPORTED;
    int status = INVALID_ARGUMENT;
    for (unsigned index; status && fscanf(file, "%u %d", &index, peer) == 2;)
        if (index + 1 == (uintptr_t)handle && !link--) status = OK;
    fclose(file);
    return status;
}

int nvmlDeviceGetNvLinkState(void *handle, unsigned link, unsigned *is_active) {
    int peer;
    *is_active = 1;
    return find_peer(handle, link, &peer);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void *handle, unsigned link, unsigned *type) {
    int peer = 0, status = find_peer(handle, link, &peer);
    *type = peer < 0 ? 2 : 0;
    return status;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void *handle, unsigned link, PciInfo *pci) {
    int peer = 0, status = find_peer(handle, link, &peer);
    return status ? status : peer < 0 ? NOT_SUPPORTED : nvmlDeviceGetPciInfo_v3((void *)(uintptr_t)(peer + 1), pci);
}

int nvmlDeviceGetRemappedRows(void *handle, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                              unsigned *failed) {
    FIND(handle);
    *corrected = *uncorrected = *failed = 0;
    *pending = !strcmp(card.state, "remap");
    return OK;
}

int nvmlDeviceGetFieldValues(void *handle, int count, Field *fields) {
    FIND(handle);
    char name[64];
    snprintf(name, sizeof name, "recovery-%d", (int)(uintptr_t)handle - 1);
    for (Field *field = fields; field < fields + count; field++) {
        int action = field->id == RECOVERY_ACTION_FIELD ? number_in(name, -1) : -1;
        *field = (Field){field->id, .type = UNSIGNED_INT, .status = action < 0 ? NOT_SUPPORTED : OK, .value = action};
    }
    return OK;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    snprintf(out, size, "550.54.15");
    return OK;
}

/* On real machines, too, the minor number need not be the index. */
int nvmlDeviceGetMinorNumber(void *handle, unsigned *minor) {
    FIND(handle);
    *minor = (uintptr_t)handle + 3;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, Process *out) {
    FIND(handle);
    unsigned room = *count, index, pid;
    unsigned long long mib;
    *count = 0;
    WITH_GPU(handle);
    EACH_USER(user)
        if (user->bytes && ++*count <= room)
            out[*count - 1] =
                (Process){.pid = user->pid + (getenv("FAKE_HOST_PIDS") ? 1 << 23 : 0), .used = user->bytes};
    FILE *file = open_file("processes", "r");
    while (file && fscanf(file, "%u %u %llu", &index, &pid, &mib) == 3)
        if (index + 1 == (uintptr_t)handle && ++*count <= room)
            out[*count - 1] = (Process){.pid = pid, .used = mib << 20};
    if (file) fclose(file);
    return *count > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *handle, unsigned *count, Process *out) {
    return nvmlDeviceGetComputeRunningProcesses_v3(handle, count, out);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(void *handle, unsigned *count, Process *out) {
    FIND(handle);
    unsigned room = *count, index, pid;
    *count = 0;
    FILE *file = open_file("mps-clients", "r");
    while (file && fscanf(file, "%u %u", &index, &pid) == 2)
        if (index + 1 == (uintptr_t)handle && ++*count <= room) out[*count - 1] = (Process){.pid = pid};
    if (file) fclose(file);
    return *count > room ? TOO_SMALL : OK;
}

int nvmlEventSetCreate(EventSet **set) {
    if (!sessions) return UNINITIALIZED;
    *set = calloc(1, sizeof **set);
    FILE *file = open_file("events", "r");
    if (file) {
        fseek(file, 0, SEEK_END);
        (*set)->offset = ftell(file);
        fclose(file);
    }
    return OK;
}

int nvmlEventSetFree(EventSet *set) {
    free(set);
    return OK;
}

int nvmlDeviceGetSupportedEventTypes(void *handle, unsigned long long *types) {
    FIND(handle);
    *types = XID_EVENT;
    return OK;
}

int nvmlDeviceRegisterEvents(void *handle, unsigned long long types, EventSet *set) {
    FIND(handle);
    if (types & XID_EVENT) set->subscribed |= 1ULL << ((uintptr_t)handle - 1);
    return OK;
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned timeout_ms) {
    FILE *file = open_file("events", "r");
    if (!file) {
        if (timeout_ms) usleep(10000); /* Else NVIDIA's plugin spins. */
        return TIMEOUT;
    }
    int status = TIMEOUT;
    unsigned index, xid;
    int outer, inner;
    fseek(file, set->offset, SEEK_SET);
    while (status && fscanf(file, "%u %u %d %d", &index, &xid, &outer, &inner) == 4) {
        set->offset = ftell(file);
        *event = (Event){(void *)((uintptr_t)index + 1), XID_EVENT, xid, outer, inner};
        if (set->subscribed >> index & 1) status = OK;
    }
    fclose(file);
    return status;
}
