/* Memory that the driver keeps for reuse: each pool's, and each device's for graphs.
 *
 * A cache is charged what the driver says that it has reserved. A new reading replaces the last one.
 */
#pragma once

#include "budget.h"

struct cache;

/* Charges `bytes`, emptying this process's caches first if need be, as the driver does on a full card. */
bool charge(int card, uint64_t bytes);

/* Null for a pool that we do not know, or that is not on a limited card. */
struct cache *cache_of_pool(CUmemoryPool pool, bool *is_known);
struct cache *cache_add_pool(CUmemoryPool pool, CUdevice device);
CUdevice cache_device(const struct cache *cache);

/* Call these around the driver's call, since the pool must not be read once it is destroyed. */
struct cache *cache_close_pool(CUmemoryPool pool);
void cache_finish_closing(struct cache *cache, bool was_destroyed);

/* Before the driver's call: false if `bytes` are certain not to fit. */
bool cache_may_serve(struct cache *cache, uint64_t bytes);

/* After it: charges what the cache has grown by. If that fails, undo the call and then trim. */
bool cache_take_pointer(struct cache *cache);
void cache_lose_pointer(struct cache *cache);

void caches_expect_graphs(CUdevice device);
bool caches_admit_graphs(void);
extern _Atomic bool graphs_allocate;

/* Credits what the driver has given back. */
void caches_refresh(void);
void caches_trim(void);

/* In a forked child. */
void caches_start_over(void);
