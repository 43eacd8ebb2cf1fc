/* What this process has been charged for, so that a free credits the right bytes to the right card.
 *
 * No lock is held across a call to the driver, which may reuse an address before the thread that freed it gets back
 * to us. So a free passes what `records_now` gave before its call, and leaves newer records alone. And a new record
 * under a known key shows that the old one is gone.
 */
#pragma once

#include "caches.h"

enum kind { KIND_POINTER = 1, KIND_ARRAY, KIND_CONTEXT, KIND_HANDLE, KIND_MAPPING };

struct record {
    enum kind kind;
    int card;
    uint64_t key;
    uint64_t bytes;
    CUcontext context;   /* whose end frees it, if any */
    struct cache *cache; /* that pays for it, if any */
};

uint64_t records_now(void);
void records_add(struct record record);

/* Drops one reference. Returns whether a cache paid for it. */
bool records_release(enum kind kind, uint64_t key, uint64_t as_of);
void records_end_context(CUcontext context, uint64_t as_of);

/* Physical memory lives until its handle's last reference and last mapping are gone. */
void records_retain_handle(uint64_t handle);
void records_map(uint64_t address, uint64_t size, uint64_t handle);
void records_unmap(uint64_t address, uint64_t size, uint64_t as_of);

/* In a forked child. */
void records_start_over(void);
