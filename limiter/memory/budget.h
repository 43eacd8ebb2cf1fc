/* The memory that the container's processes hold of each card, against its limit.
 *
 * No process ever waits for another. Each writes only its own slot, and then adds all the slots up: of two that race
 * for the last room, at least one sees the other and steps back. A slot whose lock is free belongs to a dead process.
 */
#pragma once

#include "../base/numbers.h"
#include "../base/share.h"

/* More than any card has, and small enough that sums cannot wrap. */
#define ABSURD_BYTES (UINT64_C(1) << 50)

/* Charges `bytes` if they fit. */
bool budget_try(int card, uint64_t bytes);
bool budget_has_room(int card, uint64_t bytes);

/* Counts a refusal. On a node that only observes, it charges the bytes after all and returns true. */
bool budget_overrun(int card, uint64_t bytes);

void budget_credit(int card, uint64_t bytes);

/* Says how much of what is charged is for contexts. */
void budget_note_contexts(int card, int64_t change);

uint64_t budget_of_container(int card);
uint64_t budget_of_process(int card);

/* The card's limit. */
static inline uint64_t memory_limit(int card) {
    uint64_t bytes = PEEK(limits_of(card)->memory_bytes);
    return bytes ? at_most(bytes, ABSURD_BYTES - 1) : ABSURD_BYTES - 1;
}

/* In a forked child. */
void budget_start_over(void);
