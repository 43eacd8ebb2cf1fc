/* Just enough of libcndev.so, built once with -DAPI=5 and once with -DAPI=6.
 *
 * The hardware is the file $FAKE_CNDEV, read at every call, with a line per card: MODEL MIB STATE PORTS.
 * STATE is ok, bad, lost or prohibited. PORTS has a character per MLULink port: its peer's slot, or - if it is down.
 * Without the file, there is no driver. sMLU state lives as long as the process.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OK,
    NO_DRIVER,
    WRONG_API = 3,
    UNINITIALIZED,
    INVALID_ARGUMENT,
    INVALID_DEVICE,
    UNKNOWN,
    NO_SPACE = 9,
    IN_USE = 15
};
enum { HANDLE = API == 6 ? 100 : 0, CARDS = 8, MOST = 100 };

#define STRUCT(name, bytes, ...) \
    typedef struct {             \
        __VA_ARGS__;             \
    } name;                      \
    _Static_assert(sizeof(name) == (bytes), #name)

STRUCT(Number, 8, int32_t version, value);
STRUCT(Uuid, 56, int32_t version; char uuid[37]; uint64_t ncs);
STRUCT(Serials, 24, int32_t version; uint64_t card, motherboard);
#define REMOTE                     \
    int32_t version;               \
    uint64_t mc, ba;               \
    uint32_t slot, port;           \
    char ip[16], uuid[37];         \
    uint32_t ip_version, is_valid; \
    int32_t type;                  \
    uint64_t ncs
#if API == 5
STRUCT(Memory, 208, int32_t version; int64_t total, used, rest[23]);
STRUCT(Pcie, 48, int32_t version; uint32_t ids[2]; uint16_t vendors[2]; uint32_t domain, bus, device, function;
       char *physical; int32_t slot);
STRUCT(Health, 8, int32_t version, value);
STRUCT(Link, 12, int32_t version, state, serdes);
STRUCT(Remote, 112, REMOTE);
#define V2(name) name
#else
STRUCT(Memory, 176, int64_t total, used, rest[20]);
STRUCT(Pcie, 64, uint32_t ids[2]; uint16_t vendors[2]; uint32_t domain, bus, device, function, rest[9]);
STRUCT(Health, 16, int32_t version, value, device, driver);
STRUCT(Link, 44, int32_t state, rest[10]);
STRUCT(Remote, 376, REMOTE; char mac[6], port_name[256]);
STRUCT(Set, 16, int32_t version; uint32_t quota; uint64_t bytes);
STRUCT(Ids, 520, int32_t version, count, ids[128]);
STRUCT(Profile, 144, int32_t version, id; char name[100]; uint32_t capacity, room, quota[2]; uint64_t bytes[2]);
STRUCT(Smlu, 904, int32_t version, profile, id; char uuid[37]; int32_t pci[4];
       char profile_name[100], name[100], node[100]; uint32_t quota[2]; uint64_t bytes[2]; uint32_t spare[128]);
#define V2(name) name##V2
#endif

typedef struct {
    char model[32], state[16], ports[16];
    long mib;
} Card;

static int is_open;
static _Thread_local Card card;

static int scan(int slot, int *count) {
    if (!is_open) return UNINITIALIZED;
    FILE *file = fopen(getenv("FAKE_CNDEV"), "r");
    if (!file) return NO_DRIVER;
    Card each;
    for (*count = 0; fscanf(file, "%31s %ld %15s %15s", each.model, &each.mib, each.state, each.ports) == 4; ++*count)
        if (*count == slot) card = each;
    fclose(file);
    return OK;
}

static int find(int device) {
    int count, status = scan(device - HANDLE, &count);
    if (status) return status;
    if (device < HANDLE || device - HANDLE >= count) return INVALID_DEVICE;
    return strcmp(card.state, "lost") ? OK : UNKNOWN;
}

#define FIND(device)                                     \
    int slot = (device) - HANDLE, status = find(device); \
    (void)slot;                                          \
    if (status) return status
#define VERSIONED(out) \
    if ((out)->version != API) return WRONG_API

int cndevInit(int flags) { return flags ? INVALID_ARGUMENT : (is_open = 1, OK); }
int cndevRelease(void) { return is_open = 0; }
const char *cndevGetErrorString(int status) { return status == NO_DRIVER ? "no driver" : "fake failure"; }
const char *cndevGetCardNameStringByDevId(int device) { return find(device) ? NULL : card.model; }
int cndevGetMLULinkPortNumber(int device) { return find(device) ? 0 : strlen(card.ports); }

int cndevGetDeviceCount(Number *out) {
    VERSIONED(out);
    return scan(-1, &out->value);
}

int cndevGetUUID(Uuid *out, int device) {
    FIND(device);
    VERSIONED(out);
    snprintf(out->uuid, sizeof out->uuid, "u%d", slot);
    return OK;
}

int cndevGetCardSN(Serials *out, int device) {
    FIND(device);
    VERSIONED(out);
    out->card = 0xA0 + slot / 2, out->motherboard = 0xF000000000000000 + slot / 4;
    return OK;
}

/* It writes past the struct, as a later release does. */
int V2(cndevGetMemoryUsage)(Memory *out, int device) {
    FIND(device);
    memset(out, 0, sizeof *out + 8);
    out->total = card.mib, out->used = 7;
    return OK;
}

int cndevGetNUMANodeIdByDevId(Number *out, int device) {
    FIND(device);
    VERSIONED(out);
    out->value = slot / 2 - (slot == 0);
    return OK;
}

int V2(cndevGetPCIeInfo)(Pcie *out, int device) {
    FIND(device);
    out->bus = 0xA0 + slot;
    return OK;
}

int cndevGetCardHealthState(Health *out, int device) {
    FIND(device);
    VERSIONED(out);
    out->value = strcmp(card.state, "bad") != 0;
    return OK;
}

int V2(cndevGetMLULinkStatus)(Link *out, int device, int port) {
    FIND(device);
    out->state = card.ports[port] != '-';
    return OK;
}

int cndevGetMLULinkRemoteInfo(Remote *out, int device, int port) {
    FIND(device);
    VERSIONED(out);
    snprintf(out->uuid, sizeof out->uuid, "u%c", card.ports[port] == '-' ? '0' : card.ports[port]);
    return OK;
}

#if API == 6
static struct {
    int is_on;
    Set profiles[MOST];
    Smlu instances[MOST];
} smlus[CARDS];

int cndevGetDeviceHandleByIndex(int slot, int *device) { return find(*device = HANDLE + slot); }

int cndevGetComputeMode(Number *out, int device) {
    FIND(device);
    out->value = strcmp(card.state, "prohibited") ? 0 : 2;
    return OK;
}

int cndevGetSMLUMode(Number *out, int device) {
    FIND(device);
    VERSIONED(out);
    out->value = smlus[slot].is_on;
    return OK;
}

int cndevSetSMLUMode(Number *mode, int device) {
    FIND(device);
    VERSIONED(mode);
    smlus[slot].is_on = mode->value;
    return OK;
}

int cndevCreateSMluProfileInfo(Set *size, int *id, int device) {
    FIND(device);
    VERSIONED(size);
    if (!smlus[slot].is_on || !size->quota || !size->bytes) return INVALID_ARGUMENT;
    for (*id = 0; smlus[slot].profiles[*id].quota;) ++*id;
    smlus[slot].profiles[*id] = *size;
    return OK;
}

int cndevDestroySMluProfileInfo(int id, int device) {
    FIND(device);
    for (Smlu *each = smlus[slot].instances; each < smlus[slot].instances + MOST; each++)
        if (each->id && each->profile == id) return IN_USE;
    smlus[slot].profiles[id] = (Set){0};
    return OK;
}

int cndevGetSMluProfileIdInfo(Ids *out, int device) {
    FIND(device);
    VERSIONED(out);
    for (int id = 0; id < MOST; id++)
        if (smlus[slot].profiles[id].quota) out->ids[out->count++] = id;
    return OK;
}

int cndevGetSMluProfileInfo(Profile *out, int id, int device) {
    FIND(device);
    VERSIONED(out);
    Set size = smlus[slot].profiles[id];
    uint64_t quota = 100, bytes = card.mib << 20;
    for (Smlu *each = smlus[slot].instances; each < smlus[slot].instances + MOST; each++)
        quota -= each->quota[0], bytes -= each->bytes[0];
    quota /= size.quota, bytes /= size.bytes;
    *out = (Profile){.id = id, .room = quota < bytes ? quota : bytes, .quota = {size.quota}, .bytes = {size.bytes}};
    return OK;
}

int cndevCreateSMluInstanceByProfileId(int *handle, unsigned profile, int device, char *name) {
    FIND(device);
    Set size = smlus[slot].profiles[profile];
    int id = 1;
    while (smlus[slot].instances[id].id) id++;
    Smlu *made = &smlus[slot].instances[id];
    *made = (Smlu){.profile = profile, .id = id, .quota = {size.quota}, .bytes = {size.bytes}};
    snprintf(made->name, sizeof made->name, "%s", name);
    snprintf(made->node, sizeof made->node, "/dev/cambricon-caps/cap_dev%d_mi%d", slot, id);
    *handle = id << 8 | slot;
    return OK;
}

int cndevDestroySMluInstanceByHandle(int handle) {
    FIND(HANDLE + (handle & 0xFF));
    if (!strcmp(card.state, "bad")) return IN_USE;
    smlus[handle & 0xFF].instances[handle >> 8] = (Smlu){0};
    return OK;
}

int cndevGetAllSMluInstanceInfo(int *count, Smlu *out, int device) {
    FIND(device);
    VERSIONED(out);
    int room = *count;
    *count = 0;
    for (Smlu *each = smlus[slot].instances; each < smlus[slot].instances + MOST; each++)
        if (each->id && ++*count <= room) out[*count - 1] = *each;
    return *count > room ? NO_SPACE : OK;
}
#endif
