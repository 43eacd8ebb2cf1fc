#include "pace.h"

#include "../base/numbers.h"

#define PERIOD (100 * MS)

/* These also bound what a file from before a reboot can do. */
#define LONGEST_DEBT (60000 * MS)
#define LONGEST_COMMAND (30000 * MS)

static bool commands_hold(int card, int64_t now) {
    uint64_t left = excess(PEEK(limits_of(card)->expires_ns), now);
    return left && left <= LONGEST_COMMAND;
}

enum command pace_command(int card, int64_t now) {
    uint64_t told = commands_hold(card, now) ? PEEK(limits_of(card)->command) : COMMAND_RUN;
    uint64_t policy = PEEK(share.limits->core_policy), cores = PEEK(limits_of(card)->cores);
    if (told == COMMAND_PAUSE) return COMMAND_PAUSE;
    if (policy == POLICY_DISABLE || cores == 0 || cores >= 100) return COMMAND_RUN;
    return policy == POLICY_FORCE || told == COMMAND_THROTTLE ? COMMAND_THROTTLE : COMMAND_RUN;
}

int64_t pace_wait_ns(int card, int64_t now) {
    int64_t turn = PEEK(limits_of(card)->turn) % 100 * (PERIOD / 100);
    int64_t start = now - (now + PERIOD - turn) % PERIOD;
    word *paid_until = &usage_of(card)->paid_until_ns;
    uint64_t seen = *paid_until;
    int64_t bounded;
    do { /* Time that was not used is gone. */
        bounded = (int64_t)seen < start                ? start
                  : (int64_t)seen > now + LONGEST_DEBT ? now + LONGEST_DEBT
                                                       : (int64_t)seen;
    } while ((uint64_t)bounded != seen && !atomic_compare_exchange_weak(paid_until, &seen, bounded));
    return bounded < start + PERIOD ? 0 : start + PERIOD - now;
}

int64_t pace_price(int card, int64_t gpu_ns) {
    uint64_t cores = PEEK(limits_of(card)->cores), permille = PEEK(limits_of(card)->cost_permille);
    if (!permille || permille > 1000 || !commands_hold(card, clock_ns(CLOCK_MONOTONIC))) permille = 1000;
    return cores && cores < 100 ? at_most(gpu_ns, LONGEST_DEBT) * permille / (10 * cores) : 0;
}

void pace_pay(int card, int64_t price) { usage_of(card)->paid_until_ns += (uint64_t)price; }
