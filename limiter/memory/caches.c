#include "caches.h"

#include <stdlib.h>

enum life { OPEN, CLOSING, DESTROYED };

struct cache {
    struct cache *next;
    CUmemoryPool pool; /* null for a device's graph memory */
    CUdevice device;
    int card;
    enum life life;
    uint64_t charged;
    _Atomic long pointers; /* a destroyed pool keeps its memory until these are freed */
};

_Atomic bool graphs_allocate;

/* Held while a reading is taken and applied, so that an older one never replaces a newer one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cache *caches;
static _Atomic bool any_charged;

void caches_start_over(void) {
    lock = UNLOCKED;
    caches = NULL;
    graphs_allocate = any_charged = false;
}

static CUstreamCaptureMode enter(void) {
    pthread_mutex_lock(&lock);
    return relax_capture();
}

static void leave(CUstreamCaptureMode mode) {
    restore_capture(mode);
    pthread_mutex_unlock(&lock);
}

static uint64_t reserved_by(const struct cache *cache) {
    cuuint64_t bytes = cache->charged;
    if (cache->life != OPEN) return cache->life == DESTROYED && !cache->pointers ? 0 : bytes;
    if (cache->pool) REAL(cuMemPoolGetAttribute)(cache->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    else REAL(cuDeviceGetGraphMemAttribute)(cache->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return bytes;
}

/* Returns by how much the cache is above its charge. */
static uint64_t settle(struct cache *cache) {
    uint64_t reserved = reserved_by(cache);
    budget_credit(cache->card, excess(cache->charged, reserved));
    cache->charged = at_most(cache->charged, reserved);
    return reserved - cache->charged;
}

static void trim(int card, const struct cache *except) {
    for (struct cache *cache = caches; cache; cache = cache->next) {
        if (cache == except || cache->card == NO_CARD || (card != NO_CARD && cache->card != card)) continue;
        if (cache->life == OPEN && cache->pool) REAL(cuMemPoolTrimTo)(cache->pool, 0);
        if (!cache->pool) REAL(cuDeviceGraphMemTrim)(cache->device);
        settle(cache);
    }
}

static bool admit(struct cache *cache) {
    uint64_t growth = settle(cache);
    if (!budget_try(cache->card, growth)) {
        trim(cache->card, cache->pool ? NULL : cache); /* That would undo the upload that we are asked about. */
        growth = settle(cache);
        if (!budget_try(cache->card, growth) && !budget_overrun(cache->card, growth)) return false;
    }
    if ((cache->charged += growth)) any_charged = true;
    return true;
}

bool charge(int card, uint64_t bytes) {
    if (card == NO_CARD || budget_try(card, bytes)) return true;
    if (any_charged) {
        CUstreamCaptureMode mode = enter();
        trim(card, NULL);
        leave(mode);
        if (budget_try(card, bytes)) return true;
    }
    return budget_overrun(card, bytes);
}

static struct cache *find(CUmemoryPool pool, CUdevice device) {
    struct cache *cache = caches;
    while (cache && (cache->life != OPEN || cache->pool != pool || (!pool && cache->device != device)))
        cache = cache->next;
    return cache;
}

static struct cache *find_or_add(CUmemoryPool pool, CUdevice device) {
    int card = card_of_device(device);
    pthread_mutex_lock(&lock);
    struct cache *cache = find(pool, device);
    if (!cache && (cache = malloc(sizeof *cache))) {
        *cache = (struct cache){.next = caches, .pool = pool, .device = device, .card = card};
        caches = cache;
    }
    pthread_mutex_unlock(&lock);
    return card == NO_CARD ? NULL : cache;
}

struct cache *cache_add_pool(CUmemoryPool pool, CUdevice device) { return find_or_add(pool, device); }

CUdevice cache_device(const struct cache *cache) { return cache->device; }

struct cache *cache_of_pool(CUmemoryPool pool, bool *is_known) {
    pthread_mutex_lock(&lock);
    struct cache *cache = find(pool, NO_DEVICE);
    pthread_mutex_unlock(&lock);
    *is_known = cache;
    return cache && cache->card != NO_CARD ? cache : NULL;
}

struct cache *cache_close_pool(CUmemoryPool pool) {
    pthread_mutex_lock(&lock);
    struct cache *cache = pool ? find(pool, NO_DEVICE) : NULL;
    if (cache) cache->life = CLOSING;
    pthread_mutex_unlock(&lock);
    return cache;
}

static void refresh(void) {
    bool any = false;
    for (struct cache **link = &caches, *cache; (cache = *link);) {
        if (cache->charged) settle(cache);
        any |= cache->charged > 0;
        if (cache->life == DESTROYED && !cache->pointers && !cache->charged) {
            *link = cache->next;
            free(cache);
        } else {
            link = &cache->next;
        }
    }
    any_charged = any;
}

void cache_finish_closing(struct cache *cache, bool was_destroyed) {
    if (!cache) return;
    CUstreamCaptureMode mode = enter();
    cache->life = was_destroyed ? DESTROYED : OPEN;
    refresh();
    leave(mode);
}

static uint64_t least_growth(struct cache *cache, uint64_t bytes) {
    cuuint64_t used = 0;
    settle(cache);
    REAL(cuMemPoolGetAttribute)(cache->pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    return excess(bytes, excess(cache->charged, used));
}

bool cache_may_serve(struct cache *cache, uint64_t bytes) {
    if (PEEK(share.limits->observe_only)) return true; /* It is counted afterwards. */
    CUstreamCaptureMode mode = enter();
    bool may = budget_has_room(cache->card, least_growth(cache, bytes));
    if (!may) {
        trim(cache->card, NULL);
        uint64_t growth = least_growth(cache, bytes);
        may = budget_has_room(cache->card, growth);
        if (!may && (may = budget_overrun(cache->card, growth))) budget_credit(cache->card, growth);
    }
    leave(mode);
    return may;
}

bool cache_take_pointer(struct cache *cache) {
    CUstreamCaptureMode mode = enter();
    bool admitted = admit(cache);
    cache->pointers += admitted;
    leave(mode);
    return admitted;
}

void cache_lose_pointer(struct cache *cache) { cache->pointers--; }

void caches_expect_graphs(CUdevice device) {
    if (card_of_device(device) != NO_CARD && find_or_add(NULL, device)) graphs_allocate = true;
}

bool caches_admit_graphs(void) {
    bool admitted = true;
    CUstreamCaptureMode mode = enter();
    for (struct cache *cache = caches; cache && admitted; cache = cache->next)
        if (!cache->pool) admitted = admit(cache);
    leave(mode);
    return admitted;
}

void caches_refresh(void) {
    if (!PEEK(any_charged)) return;
    CUstreamCaptureMode mode = enter();
    refresh();
    leave(mode);
}

void caches_trim(void) {
    CUstreamCaptureMode mode = enter();
    trim(NO_CARD, NULL);
    leave(mode);
}
