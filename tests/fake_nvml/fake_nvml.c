/* Just enough of NVML for the node agent, with the signatures that pynvml calls.
 *
 * The hardware is a folder, named by $FAKE_NVML_DIR and read at every call:
 *   cards   a line per card: UUID MIB PCI_BUS STATE NAME, where STATE is ok, lost, mig, remap or nomem.
 *           Without this file, the driver is not loaded.
 *   events  a line per Xid: CARD_INDEX XID. Only lines added after the event set was made are delivered.
 *   processes  a line per process: CARD_INDEX PID MIB.
 *   calls   written by us: a line for each init and shutdown.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, TOO_SMALL = 7, NOT_LOADED = 9, TIMEOUT = 10, LOST = 15 };
enum { XID_EVENT = 8 };

typedef struct { char uuid[96], state[16], name[96]; unsigned long long mib; unsigned bus; } Card;
typedef struct { long offset; uint64_t subscribed; } EventSet;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } PciInfo;
typedef struct { void *device; unsigned long long type, data; unsigned gpu_instance, compute_instance; } Event;

typedef struct { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; } Process;

static int sessions;

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    const char *folder = getenv("FAKE_NVML_DIR");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "/nonexistent", name);
    return fopen(path, mode);
}

static void note(const char *call) {
    FILE *file = open_file("calls", "a");
    if (!file) return;
    fprintf(file, "%s\n", call);
    fclose(file);
}

/* Counts the cards, and fills in the one at `wanted`. */
static int scan(size_t wanted, Card *card, unsigned *count) {
    if (!sessions) return UNINITIALIZED;
    FILE *file = open_file("cards", "r");
    if (!file) return NOT_LOADED;
    Card each;
    for (*count = 0; fscanf(file, "%95s %llu %u %15s %95[^\n]", each.uuid, &each.mib, &each.bus, each.state, each.name) == 5; ++*count)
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

#define FIND(handle) Card card; do { int status = find(handle, &card); if (status) return status; } while (0)

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    FILE *file = open_file("cards", "r");
    if (!file) return NOT_LOADED;
    fclose(file);
    sessions++;
    note("init");
    return OK;
}

int nvmlShutdown(void) {
    if (!sessions) return UNINITIALIZED;
    sessions--;
    note("shutdown");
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

int nvmlDeviceGetUUID(void *handle, char *out, unsigned size) {
    FIND(handle);
    snprintf(out, size, "%s", card.uuid);
    return OK;
}

int nvmlDeviceGetName(void *handle, char *out, unsigned size) {
    FIND(handle);
    snprintf(out, size, "%s", card.name);
    return OK;
}

int nvmlDeviceGetMemoryInfo(void *handle, Memory *memory) {
    FIND(handle);
    *memory = (Memory){.total = card.mib << 20, .free = card.mib << 20};
    return strcmp(card.state, "nomem") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetPciInfo_v3(void *handle, PciInfo *pci) {
    FIND(handle);
    *pci = (PciInfo){.bus = card.bus};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", card.bus);
    return OK;
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending) {
    FIND(handle);
    *current = *pending = !strcmp(card.state, "mig");
    return strstr(card.name, "T4") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetRemappedRows(void *handle, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    FIND(handle);
    *corrected = *uncorrected = *failed = 0;
    *pending = !strcmp(card.state, "remap");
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
    FILE *file = open_file("processes", "r");
    if (!file) return OK;
    while (fscanf(file, "%u %u %llu", &index, &pid, &mib) == 3)
        if (index + 1 == (uintptr_t)handle && ++*count <= room) out[*count - 1] = (Process){.pid = pid, .used = mib << 20};
    fclose(file);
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

int nvmlDeviceRegisterEvents(void *handle, unsigned long long types, EventSet *set) {
    FIND(handle);
    if (types & XID_EVENT) set->subscribed |= 1ULL << ((uintptr_t)handle - 1);
    return OK;
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned timeout_ms) {
    (void)timeout_ms;
    FILE *file = open_file("events", "r");
    if (!file) return TIMEOUT;
    int status = TIMEOUT;
    unsigned index, xid;
    fseek(file, set->offset, SEEK_SET);
    while (status && fscanf(file, "%u %u", &index, &xid) == 2) {
        set->offset = ftell(file);
        *event = (Event){.device = (void *)((uintptr_t)index + 1), .type = XID_EVENT, .data = xid};
        if (set->subscribed >> index & 1) status = OK;
    }
    fclose(file);
    return status;
}
