/* A monotonic clock for several processes that moves only while all of them sleep, so that half a minute of GPU work
 * takes a moment and comes out the same on a busy machine. It is the file `clock`, which starts with their number. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>

#include "model.h"

enum { AWAKE = 0, MOST = 16 };
#define START 1000000000000LL
#define NEVER INT64_MAX

static struct clock {
    int64_t members;
    _Atomic int64_t elapsed, joined, awake_or_absent;
    struct {
        _Atomic int64_t wakes_at;
        _Atomic int is_asleep;
    } sleepers[MOST];
} *shared;
static int us = -1;

int64_t virtual_now(void) { return START + shared->elapsed; }

void virtual_join(void) {
    FILE *file = open_file("clock", "r+");
    if (!file || ftruncate(fileno(file), sizeof *shared)) abort();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    fclose(file);
    us = shared->joined++;
}

/* The last one to fall asleep wakes the next, so only one runs at a time. */
static void sleep_until(int64_t elapsed) {
    shared->sleepers[us].wakes_at = elapsed;
    shared->sleepers[us].is_asleep = 1;
    if (--shared->awake_or_absent == -shared->members) {
        int next = 0;
        for (int i = 0; i < shared->members; i++)
            if (shared->sleepers[i].wakes_at < shared->sleepers[next].wakes_at) next = i;
        if (shared->sleepers[next].wakes_at == NEVER) return;
        shared->elapsed = shared->sleepers[next].wakes_at;
        shared->awake_or_absent++;
        shared->sleepers[next].is_asleep = 0;
        if (next != us) syscall(SYS_futex, &shared->sleepers[next].is_asleep, FUTEX_WAKE, 1);
    }
    while (elapsed != NEVER && shared->sleepers[us].is_asleep)
        syscall(SYS_futex, &shared->sleepers[us].is_asleep, FUTEX_WAIT, 1, NULL);
}

void virtual_sleep(int64_t ns) { sleep_until(shared->elapsed + ns); }

__attribute__((destructor)) void virtual_leave(void) {
    if (us >= 0) sleep_until(NEVER);
    us = -1;
}

int nanosleep(const struct timespec *length, struct timespec *left) {
    if (!shared) virtual_join();
    return virtual_sleep(length->tv_sec * 1000000000LL + length->tv_nsec), 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!shared) virtual_join();
    return *now = (struct timespec){virtual_now() / 1000000000, virtual_now() % 1000000000}, 0;
}
