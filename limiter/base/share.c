#include "share.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "log.h"

struct share share;

/* Of the process that is opening the share. Unlike a mutex, a child can tell that this is not its own. */
static _Atomic pid_t opener;

/* What pthread_atfork calls. Before glibc 2.34, that name would bring libpthread into every process. */
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void), void *library);

static int open_beside_us(const char *name, int flags) {
    Dl_info us;
    char path[PATH_MAX];
    if (!dladdr(&share, &us)) return -1;
    const char *slash = strrchr(us.dli_fname, '/');
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - us.dli_fname) : 0, us.dli_fname, name);
    return open(path, flags | O_CLOEXEC);
}

int share_open_usage(void) {
    int file = open_beside_us("usage", O_RDWR);
    if (file < 0 || file > STDERR_FILENO) return file;
    int higher = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); /* Or the program's output would land in it. */
    close(file);
    return higher;
}

/* Closes `file`. Null unless it is whole and of our version. */
static void *map_file(int file, const char *magic, size_t head_size, size_t card_size, int access, unsigned *cards) {
    struct header header = {0};
    void *mapped = MAP_FAILED;
    if (file < 0) return NULL;
    if (pread(file, &header, sizeof header, 0) == sizeof header && !memcmp(header.magic, magic, sizeof header.magic) &&
        header.version == FORMAT_VERSION && header.card_count <= MAX_CARDS) {
        size_t size = head_size + header.card_count * card_size;
        if (lseek(file, 0, SEEK_END) >= (off_t)size) mapped = mmap(NULL, size, access, MAP_SHARED, file, 0);
    }
    close(file);
    *cards = header.card_count;
    return mapped == MAP_FAILED ? NULL : mapped;
}

static void start_over(void) {
    for (int device = 0; device < MAX_CARDS; device++) share.cards_by_device[device] = 0;
    if (share.in_forked_child) share.in_forked_child();
}

static enum share_state read_files(void) {
    if (!has_libdl()) return SHARE_NONE; /* Then there is no driver to limit. */
    int file = open_beside_us("limits", O_RDONLY);
    if (file < 0 && errno == ENOENT) return SHARE_NONE;
    unsigned usage_cards = 0;
    share.limits =
        map_file(file, "SWLIMITS", sizeof(struct limits), sizeof(struct card_limits), PROT_READ, &share.card_count);
    share.usage = map_file(share_open_usage(), "SWUSAGE", sizeof(struct usage), sizeof(struct card_usage),
                           PROT_READ | PROT_WRITE, &usage_cards);
    bool are_whole = share.limits && share.usage && usage_cards == share.card_count;
    if (are_whole && !__register_atfork(NULL, NULL, start_over, NULL)) return SHARE_OPEN;
    say(LOG_ERROR,
        "the GPU cannot be used, because the file `%s` beside the limiter is unreadable or damaged; "
        "create the pod again",
        share.limits ? "usage" : "limits");
    return SHARE_BROKEN;
}

enum share_state share_open(void) {
    pid_t us = getpid();
    if (atomic_exchange(&opener, us) != us && share.state == SHARE_UNREAD) share.state = read_files();
    while (share.state == SHARE_UNREAD) usleep(100);
    return share.state;
}

int card_of_uuid(const char *uuid) {
    for (unsigned card = 0; share_state() == SHARE_OPEN && card < share.card_count; card++)
        if (!strncasecmp(uuid, limits_of(card)->uuid, sizeof limits_of(card)->uuid)) return card;
    return NO_CARD;
}

int ask_card_of_device(CUdevice device) {
    CUuuid id;
    if (device < 0 || device >= MAX_CARDS || share_state() != SHARE_OPEN) return NO_CARD;
    if (REAL(cuDeviceGetUuid_v2)(&id, device) && REAL(cuDeviceGetUuid)(&id, device)) return NO_CARD;
    char text[48] = "GPU", *end = text + strlen(text);
    for (int i = 0; i < 16; i++)
        end += sprintf(end, i % 2 || i == 2 || i > 10 ? "%02x" : "-%02x", (unsigned char)id.bytes[i]);
    int card = card_of_uuid(text);
    share.cards_by_device[device] = card + 2;
    return card;
}

CUdevice device_of_stream(CUstream stream) {
    CUcontext current = NULL, its = NULL;
    REAL(cuCtxGetCurrent)(&current);
    if (REAL(cuStreamGetCtx)(stream, &its) || its == current || REAL(cuCtxPushCurrent_v2)(its)) return current_device();
    CUdevice device = current_device();
    REAL(cuCtxPopCurrent_v2)(&its);
    return device;
}

CUdevice device_of_location(const CUmemLocation *location) {
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        return location->id & 0xff; /* Then the domain. */
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : NO_DEVICE;
}
