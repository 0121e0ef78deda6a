/* A cache with a budget in bytes, keyed by the full description of what it holds. Entries are
 * reference-counted; those that nobody holds are evicted, least recently used first. */
#ifndef HR_BASE_CACHE_H
#define HR_BASE_CACHE_H

#include "base/error.h"

typedef struct hr_cache hr_cache;

typedef struct hr_cache_item {
    void *payload;
    size_t bytes; /* what keeping it costs */
    void (*destroy)(void *payload);
    bool is_lasting;       /* it serves many shapes, as packed weights do */
    size_t borrowed_bytes; /* of the lasting items of another cache that it holds */
} hr_cache_item;

typedef hr_status hr_cache_maker(void *argument, hr_cache_item *out_item);

/* A shared cache takes a lock; any other belongs to one thread at a time. */
hr_status hr_cache_create(size_t idle_budget, bool is_shared, hr_cache **out_cache);
/* Adds an owner to a shared cache. Each calls hr_cache_destroy. */
hr_cache *hr_cache_retain(hr_cache *cache);
/* When the last owner calls it, no item may still be held. Accepts NULL. */
void hr_cache_destroy(hr_cache *cache);

/* Finds the item, or makes it. Threads that want one item at once get one copy. Hand it back with
 * hr_cache_release. */
hr_status hr_cache_acquire(hr_cache *cache, const void *key, size_t key_size, hr_cache_maker *make,
                           void *argument, const hr_cache_item **out_item);
/* Accepts NULL. */
void hr_cache_release(const hr_cache_item *item);

/* Evicts until the items that nobody holds cost no more than `idle_bytes`. */
void hr_cache_trim(hr_cache *cache, size_t idle_bytes);
/* Evicts all that nobody holds and that is not lasting. */
void hr_cache_trim_passing(hr_cache *cache);
/* Returns whether there was an item that nobody held. */
bool hr_cache_evict_oldest(hr_cache *cache);

size_t hr_cache_budget(const hr_cache *cache);
/* What the items that nobody holds leave of the budget. */
size_t hr_cache_unused_budget(hr_cache *cache);

size_t hr_cache_lasting_bytes_held(hr_cache *cache);

/* Whether `item` was stored under this key: a check that needs no hashing and no lock. */
bool hr_cache_item_has_key(const hr_cache_item *item, const void *key, size_t key_size);

#endif
