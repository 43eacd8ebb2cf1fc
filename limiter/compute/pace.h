/* How much of a card's time the container may still use, and what the node has told it to do.
 *
 * Work moves `paid_until_ns` on by its length divided by the share. A launch may go while that lies before the end of
 * the current period. Each container's periods start at its own turn, so busy neighbours run one after the other,
 * while a container below its share never waits.
 */
#pragma once

#include <time.h>

#include "../base/share.h"

#define MS INT64_C(1000000)

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

/* What holds now, given the policy and the node's latest command. */
enum command pace_command(int card, int64_t now);

/* 0 if a launch may go. */
int64_t pace_wait_ns(int card, int64_t now);

/* What so much time on the card costs. */
int64_t pace_price(int card, int64_t gpu_ns);

/* A negative price is a refund. */
void pace_pay(int card, int64_t price);
