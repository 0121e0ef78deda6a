#include "base/cache.h"

#include <pthread.h>
#include <string.h>

#include "base/map.h"
#include "base/parallel.h"

typedef struct entry {
    hr_cache_item item; /* first, so that an item leads back to its entry */
    hr_cache *cache;
    struct entry *next_in_bucket;
    struct entry *older, *newer; /* while nobody holds it */
    size_t holders;
    uint64_t hash;
    size_t key_size;
    char key[];
} entry;

struct hr_cache {
    bool is_shared;
    size_t other_owners;
    pthread_mutex_t lock; /* recursive: making one item may need another */
    entry **buckets;
    size_t bucket_count, count;
    entry *oldest, *newest;
    size_t idle_bytes, idle_budget, lasting_bytes_held;
};

enum { FIRST_BUCKET_COUNT = 16 };

static void lock(hr_cache *cache) {
    if (!cache->is_shared) return;
    hr_fork_block();
    pthread_mutex_lock(&cache->lock);
}

static void unlock(hr_cache *cache) {
    if (!cache->is_shared) return;
    pthread_mutex_unlock(&cache->lock);
    hr_fork_unblock();
}

hr_status hr_cache_create(size_t idle_budget, bool is_shared, hr_cache **out_cache) {
    hr_cache *cache = hr_alloc(1, sizeof *cache);
    entry **buckets = hr_alloc(FIRST_BUCKET_COUNT, sizeof(entry *));
    if (!cache || !buckets) {
        hr_free(cache);
        hr_free(buckets);
        return HR_NO_MEMORY;
    }
    *cache = (hr_cache){.is_shared = is_shared,
                        .buckets = buckets,
                        .bucket_count = FIRST_BUCKET_COUNT,
                        .idle_budget = idle_budget};
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&cache->lock, &kind);
    pthread_mutexattr_destroy(&kind);
    *out_cache = cache;
    return HR_OK;
}

static size_t cost_of(const entry *held) {
    return held->item.bytes + sizeof *held + held->key_size;
}

static entry **bucket_of(const hr_cache *cache, uint64_t hash) {
    return &cache->buckets[hash & (cache->bucket_count - 1)];
}

static void leave_idle_list(hr_cache *cache, entry *idle) {
    *(idle == cache->oldest ? &cache->oldest : &idle->older->newer) = idle->newer;
    *(idle == cache->newest ? &cache->newest : &idle->newer->older) = idle->older;
    cache->idle_bytes -= cost_of(idle);
}

static void evict(hr_cache *cache, entry *victim) {
    entry **link = bucket_of(cache, victim->hash);
    leave_idle_list(cache, victim);
    while (*link != victim) link = &(*link)->next_in_bucket;
    *link = victim->next_in_bucket;
    cache->count--;
    victim->item.destroy(victim->item.payload);
    hr_free(victim);
}

static void evict_down_to(hr_cache *cache, size_t budget) {
    while (cache->oldest && cache->idle_bytes > budget) evict(cache, cache->oldest);
}

void hr_cache_trim(hr_cache *cache, size_t idle_bytes) {
    lock(cache);
    evict_down_to(cache, idle_bytes);
    unlock(cache);
}

void hr_cache_trim_passing(hr_cache *cache) {
    lock(cache);
    for (entry *idle = cache->oldest, *newer; idle; idle = newer) {
        newer = idle->newer;
        if (!idle->item.is_lasting) evict(cache, idle);
    }
    unlock(cache);
}

bool hr_cache_evict_oldest(hr_cache *cache) {
    lock(cache);
    bool has_idle = cache->oldest != NULL;
    if (has_idle) evict(cache, cache->oldest);
    unlock(cache);
    return has_idle;
}

size_t hr_cache_budget(const hr_cache *cache) {
    return cache->idle_budget;
}

size_t hr_cache_lasting_bytes_held(hr_cache *cache) {
    lock(cache);
    size_t bytes = cache->lasting_bytes_held;
    unlock(cache);
    return bytes;
}

static size_t lasting_bytes(const entry *held) {
    return held->item.is_lasting ? held->item.bytes : 0;
}

hr_cache *hr_cache_retain(hr_cache *cache) {
    lock(cache);
    cache->other_owners++;
    unlock(cache);
    return cache;
}

size_t hr_cache_unused_budget(hr_cache *cache) {
    lock(cache);
    const size_t budget = cache->idle_budget, idle = cache->idle_bytes;
    unlock(cache);
    return idle < budget ? budget - idle : 0;
}

void hr_cache_destroy(hr_cache *cache) {
    if (!cache) return;
    lock(cache);
    const bool is_last = cache->other_owners == 0;
    cache->other_owners -= !is_last;
    unlock(cache);
    if (!is_last) return;
    evict_down_to(cache, 0);
    pthread_mutex_destroy(&cache->lock);
    hr_free(cache->buckets);
    hr_free(cache);
}

static void link_into_bucket(hr_cache *cache, entry *added) {
    entry **bucket = bucket_of(cache, added->hash);
    added->next_in_bucket = *bucket;
    *bucket = added;
}

static hr_status double_buckets(hr_cache *cache) {
    entry **old = cache->buckets, **larger = hr_alloc(2 * cache->bucket_count, sizeof(entry *));
    if (!larger) return HR_NO_MEMORY;
    size_t old_count = cache->bucket_count;
    cache->buckets = larger;
    cache->bucket_count *= 2;
    for (size_t i = 0; i < old_count; i++) {
        for (entry *moved = old[i], *next; moved; moved = next) {
            next = moved->next_in_bucket;
            link_into_bucket(cache, moved);
        }
    }
    hr_free(old);
    return HR_OK;
}

bool hr_cache_item_has_key(const hr_cache_item *item, const void *key, size_t key_size) {
    const entry *held = (const entry *)item;
    return held->key_size == key_size && memcmp(held->key, key, key_size) == 0;
}

static hr_status acquire_locked(hr_cache *cache, const void *key, size_t key_size,
                                hr_cache_maker *make, void *argument,
                                const hr_cache_item **out_item) {
    uint64_t hash = hr_hash(0, key, key_size);
    for (entry *found = *bucket_of(cache, hash); found; found = found->next_in_bucket) {
        if (found->hash != hash || !hr_cache_item_has_key(&found->item, key, key_size)) continue;
        if (found->holders++ == 0) {
            leave_idle_list(cache, found);
            cache->lasting_bytes_held += lasting_bytes(found);
        }
        *out_item = &found->item;
        return HR_OK;
    }
    if (cache->count >= cache->bucket_count) HR_TRY(double_buckets(cache));
    entry *added = hr_alloc(1, sizeof *added + key_size);
    if (!added) return HR_NO_MEMORY;
    *added = (entry){.cache = cache, .holders = 1, .hash = hash, .key_size = key_size};
    memcpy(added->key, key, key_size);
    hr_status status = make(argument, &added->item);
    if (status != HR_OK) {
        hr_free(added);
        return status;
    }
    link_into_bucket(cache, added);
    cache->count++;
    cache->lasting_bytes_held += lasting_bytes(added);
    *out_item = &added->item;
    return HR_OK;
}

hr_status hr_cache_acquire(hr_cache *cache, const void *key, size_t key_size, hr_cache_maker *make,
                           void *argument, const hr_cache_item **out_item) {
    lock(cache);
    hr_status status = acquire_locked(cache, key, key_size, make, argument, out_item);
    unlock(cache);
    return status;
}

void hr_cache_release(const hr_cache_item *item) {
    if (!item) return;
    entry *held = (entry *)item;
    hr_cache *cache = held->cache;
    lock(cache);
    if (--held->holders == 0) {
        held->older = cache->newest;
        held->newer = NULL;
        *(cache->newest ? &cache->newest->newer : &cache->oldest) = held;
        cache->newest = held;
        cache->idle_bytes += cost_of(held);
        cache->lasting_bytes_held -= lasting_bytes(held);
        evict_down_to(cache, cache->idle_budget);
    }
    unlock(cache);
}
