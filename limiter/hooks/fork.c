/* A forked child has none of its parent's memory, threads or locks, so each part forgets what it knew. */
#include "../compute/meter.h"
#include "../memory/records.h"
#include "contexts.h"

static void start_over(void) {
    budget_start_over();
    records_start_over();
    caches_start_over();
    contexts_start_over();
    meters_start_over();
}

/* It only leaves an address. Forks are watched once the share is open, so a program without a GPU pays nothing. */
static __attribute__((constructor)) void prepare_for_forks(void) { share.in_forked_child = start_over; }
