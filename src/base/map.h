/* Hashing, and a map from byte strings to pointers. */
#ifndef HR_BASE_MAP_H
#define HR_BASE_MAP_H

#include "base/pool.h"

uint64_t hr_hash(uint64_t seed, const void *bytes, size_t size);

/* Starts as {0}. Keys are copied; values are the caller's. */
typedef struct hr_map {
    struct hr_map_entry *entries;
    size_t capacity, count;
    hr_pool keys;
} hr_map;

/* NULL where the key is missing. */
void *hr_map_get(const hr_map *map, const void *key, size_t size);
/* Replaces any earlier value. */
hr_status hr_map_put(hr_map *map, const void *key, size_t size, void *value);
void *hr_map_get_text(const hr_map *map, const char *key);
hr_status hr_map_put_text(hr_map *map, const char *key, void *value);
void hr_map_free(hr_map *map);

#endif
