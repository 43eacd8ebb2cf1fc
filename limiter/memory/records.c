#include "records.h"

#include <stdlib.h>

struct item {
    struct record record;
    struct item *next;
    struct item *handle; /* of a mapping */
    uint64_t serial;
    unsigned references;
    bool is_listed;
};

#define FIRST_SIZE 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct item **buckets;
static size_t bucket_count, item_count;
static _Atomic uint64_t last_serial;

/* The old table is left alone, since another thread may have been changing it. */
void records_start_over(void) {
    lock = UNLOCKED;
    buckets = NULL;
    bucket_count = item_count = 0;
}

uint64_t records_now(void) { return last_serial; }

static size_t bucket_of(uint64_t key, size_t count) { return (key * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (count - 1); }

static struct item *find(enum kind kind, uint64_t key) {
    struct item *item = bucket_count ? buckets[bucket_of(key, bucket_count)] : NULL;
    while (item && (item->record.key != key || item->record.kind != kind)) item = item->next;
    return item;
}

static void link_into(struct item **table, size_t count, struct item *item) {
    struct item **bucket = &table[bucket_of(item->record.key, count)];
    item->next = *bucket;
    *bucket = item;
}

static void grow(void) {
    size_t count = bucket_count ? 2 * bucket_count : FIRST_SIZE;
    struct item **table = calloc(count, sizeof *table);
    if (!table) return;
    for (size_t bucket = 0; bucket < bucket_count; bucket++)
        for (struct item *item = buckets[bucket], *next; item; item = next) {
            next = item->next;
            link_into(table, count, item);
        }
    free(buckets);
    buckets = table;
    bucket_count = count;
}

static void unlist(struct item *item) {
    if (!item->is_listed) return;
    struct item **link = &buckets[bucket_of(item->record.key, bucket_count)];
    while (*link != item) link = &(*link)->next;
    *link = item->next;
    item->is_listed = false;
    item_count--;
}

/* Whether that was the last reference. */
static bool release(struct item *item) {
    if (--item->references) return false;
    unlist(item);
    struct record *record = &item->record;
    if (item->handle) release(item->handle);
    else if (record->cache) cache_lose_pointer(record->cache);
    else budget_credit(record->card, record->bytes);
    if (record->kind == KIND_CONTEXT) budget_note_contexts(record->card, -(int64_t)record->bytes);
    free(item);
    return true;
}

/* If the host is out of memory, the charge stays until the process ends. */
static void add(struct record record, struct item *handle) {
    struct item *stale = find(record.kind, record.key);
    if (stale) {
        unlist(stale);
        release(stale);
    }
    if (item_count >= bucket_count) grow();
    struct item *item = bucket_count ? malloc(sizeof *item) : NULL;
    if (!item) return;
    *item = (struct item){record, .handle = handle, .serial = ++last_serial, .references = 1, .is_listed = true};
    link_into(buckets, bucket_count, item);
    item_count++;
}

void records_add(struct record record) {
    pthread_mutex_lock(&lock);
    add(record, NULL);
    pthread_mutex_unlock(&lock);
}

bool records_release(enum kind kind, uint64_t key, uint64_t as_of) {
    pthread_mutex_lock(&lock);
    struct item *item = find(kind, key);
    bool cached = item && item->record.cache;
    if (item && item->serial <= as_of) release(item);
    pthread_mutex_unlock(&lock);
    return cached;
}

static void release_all(CUcontext context, uint64_t first_address, uint64_t end_address, uint64_t as_of) {
    for (size_t bucket = 0; bucket < bucket_count; bucket++)
        for (struct item *item = buckets[bucket]; item;) {
            struct record *record = &item->record;
            bool matches = context ? record->context == context
                                   : item->handle && record->key >= first_address && record->key < end_address;
            /* Releasing a mapping may take its handle out of the same chain. */
            item = matches && item->serial <= as_of && release(item) ? buckets[bucket] : item->next;
        }
}

void records_end_context(CUcontext context, uint64_t as_of) {
    pthread_mutex_lock(&lock);
    if (context) release_all(context, 0, 0, as_of);
    pthread_mutex_unlock(&lock);
}

void records_retain_handle(uint64_t handle) {
    pthread_mutex_lock(&lock);
    struct item *item = find(KIND_HANDLE, handle);
    if (item) item->references++;
    pthread_mutex_unlock(&lock);
}

void records_map(uint64_t address, uint64_t size, uint64_t handle) {
    pthread_mutex_lock(&lock);
    struct item *item = find(KIND_HANDLE, handle);
    if (item) {
        item->references++;
        add((struct record){KIND_MAPPING, NO_CARD, .key = address, .bytes = size}, item);
    }
    pthread_mutex_unlock(&lock);
}

/* One call may cover several mappings. They lie end to end, unless some are of memory that we did not charge. */
void records_unmap(uint64_t address, uint64_t size, uint64_t as_of) {
    uint64_t end = address + size;
    pthread_mutex_lock(&lock);
    for (struct item *item; address < end && (item = find(KIND_MAPPING, address)) && item->serial <= as_of;) {
        address += item->record.bytes;
        release(item);
    }
    if (address < end) release_all(NULL, address, end, as_of);
    pthread_mutex_unlock(&lock);
}
