#include "budget.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../base/log.h"

#define NO_SLOT (-1)
#define MIB (UINT64_C(1) << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int file = -1, slot = NO_SLOT;
static ino_t inode;
static uint64_t held[MAX_CARDS], held_by_contexts[MAX_CARDS];
static bool has_warned;

/* The descriptor is kept, but a child inherits none of its locks. */
void budget_start_over(void) {
    lock = UNLOCKED;
    slot = NO_SLOT;
    memset(held, 0, sizeof held);
    memset(held_by_contexts, 0, sizeof held_by_contexts);
}

static bool set_lock(int index, short kind) {
    struct flock range = {.l_type = kind, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
    return !fcntl(file, F_SETLK, &range);
}

static void publish(int card) {
    if (slot == NO_SLOT) return;
    POKE(usage_of(card)->held_by_contexts[slot], held_by_contexts[card]);
    usage_of(card)->held_bytes[slot] = held[card];
}

static bool take_slot(int index) {
    if (!set_lock(index, F_WRLCK)) return false;
    uint64_t touched = share.usage->slots_touched;
    while (touched <= (uint64_t)index &&
           !atomic_compare_exchange_weak(&share.usage->slots_touched, &touched, index + 1))
        continue;
    slot = index;
    for (unsigned card = 0; card < share.card_count; card++) publish(card);
    return true;
}

/* Also mends what a program does by closing descriptors that are not its own. */
static void check_slot(bool needed) {
    struct stat status;
    if (file < 0 || fstat(file, &status) || status.st_ino != inode) {
        file = share_open_usage();
        inode = fstat(file, &status) ? 0 : status.st_ino;
    }
    if (slot == NO_SLOT ? !needed : take_slot(slot)) return;
    slot = NO_SLOT;
    for (int index = 0; index < MAX_PROCESSES && file >= 0 && !take_slot(index); index++) continue;
}

static int slots_touched(void) { return at_most(share.usage->slots_touched, MAX_PROCESSES); }

static uint64_t sum(int card) {
    uint64_t total = 0;
    for (int index = slots_touched(); index--;) total += at_most(usage_of(card)->held_bytes[index], ABSURD_BYTES);
    return total;
}

static uint64_t sum_of_the_living(int card) {
    check_slot(false);
    for (int index = slots_touched(); index--;) {
        if (index == slot || !usage_of(card)->held_bytes[index] || !set_lock(index, F_WRLCK)) continue;
        usage_of(card)->held_by_contexts[index] = usage_of(card)->held_bytes[index] = 0;
        set_lock(index, F_UNLCK);
    }
    return sum(card);
}

static bool has_room(int card, uint64_t bytes) {
    uint64_t limit = memory_limit(card);
    return bytes <= limit && (sum(card) <= limit - bytes || sum_of_the_living(card) <= limit - bytes);
}

static void change(int card, uint64_t more, uint64_t less) {
    held[card] = excess(held[card] + at_most(more, ABSURD_BYTES), at_most(less, ABSURD_BYTES));
    publish(card);
}

bool budget_try(int card, uint64_t bytes) {
    if (!bytes) return true;
    bool fits = false;
    pthread_mutex_lock(&lock);
    if (slot == NO_SLOT) check_slot(true);
    /* Looking first keeps a hopeless request from crowding others out, even for a moment. */
    while (!fits && slot != NO_SLOT && has_room(card, bytes)) {
        change(card, bytes, 0);
        if ((fits = sum(card) <= memory_limit(card))) break;
        change(card, 0, bytes);
        sched_yield();
    }
    pthread_mutex_unlock(&lock);
    return fits;
}

bool budget_has_room(int card, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    bool fits = !bytes || has_room(card, bytes);
    pthread_mutex_unlock(&lock);
    return fits;
}

bool budget_overrun(int card, uint64_t bytes) {
    bool allowed = PEEK(share.limits->observe_only);
    usage_of(card)->refusals++;
    pthread_mutex_lock(&lock);
    check_slot(true);
    uint64_t used = sum(card);
    bool has_slot = slot != NO_SLOT;
    enum level level = has_warned ? LOG_INFO : LOG_WARNING; /* Allocators run into the limit as a matter of course. */
    has_warned = true;
    if (allowed) change(card, bytes, 0);
    pthread_mutex_unlock(&lock);

    const char *verb = allowed ? "would refuse" : "refused";
    if (has_slot)
        say(level, "%s %" PRIu64 " MiB of %.64s: the container holds %" PRIu64 " of its %" PRIu64 " MiB", verb,
            bytes / MIB + (bytes % MIB > 0), limits_of(card)->uuid, used / MIB, memory_limit(card) / MIB);
    else
        say(level, "%s GPU memory: the file `usage` cannot be locked, or %d processes already use it", verb,
            MAX_PROCESSES);
    return allowed;
}

void budget_credit(int card, uint64_t bytes) {
    if (card == NO_CARD || !bytes) return;
    pthread_mutex_lock(&lock);
    change(card, 0, bytes);
    pthread_mutex_unlock(&lock);
}

void budget_note_contexts(int card, int64_t bytes) {
    pthread_mutex_lock(&lock);
    if (slot == NO_SLOT) check_slot(true); /* Even for no bytes: the node knows our processes by their slots. */
    held_by_contexts[card] += bytes;
    publish(card);
    pthread_mutex_unlock(&lock);
}

uint64_t budget_of_container(int card) {
    pthread_mutex_lock(&lock);
    uint64_t total = sum_of_the_living(card);
    pthread_mutex_unlock(&lock);
    return total;
}

uint64_t budget_of_process(int card) {
    pthread_mutex_lock(&lock);
    uint64_t total = held[card];
    pthread_mutex_unlock(&lock);
    return total;
}
