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
} hr_cache_item;

typedef hr_status hr_cache_maker(void *argument, hr_cache_item *out_item);

/* A shared cache takes a lock; any other belongs to one thread at a time. */
hr_status hr_cache_create(size_t idle_budget, bool is_shared, hr_cache **out_cache);
/* No item may still be held. Accepts NULL. */
void hr_cache_destroy(hr_cache *cache);

/* Finds the item, or makes it. Threads that want one item at once get one copy. Hand it back with
 * hr_cache_release. */
hr_status hr_cache_acquire(hr_cache *cache, const void *key, size_t key_size, hr_cache_maker *make,
                           void *argument, const hr_cache_item **out_item);
/* Accepts NULL. */
void hr_cache_release(const hr_cache_item *item);

/* Whether `item` was stored under this key: a check that needs no hashing and no lock. */
bool hr_cache_item_has_key(const hr_cache_item *item, const void *key, size_t key_size);

#endif
