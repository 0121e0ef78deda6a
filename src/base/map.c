#include "base/map.h"

#include <string.h>

struct hr_map_entry {
    uint64_t hash;
    const char *key; /* NULL in a free entry */
    size_t size;
    void *value;
};

static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 32)) * 0x9e3779b97f4a7c15u;
    return x ^ (x >> 29);
}

uint64_t hr_hash(uint64_t seed, const void *bytes, size_t size) {
    const char *next = bytes;
    uint64_t hash = mix(mix(seed) + size), word;
    for (; size >= sizeof word; next += sizeof word, size -= sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash ^ word);
    }
    word = 0;
    if (size) memcpy(&word, next, size);
    return mix(mix(hash ^ word));
}

/* The entry that holds the key, or the free one where it belongs. */
static struct hr_map_entry *probe(const hr_map *map, uint64_t hash, const void *key, size_t size) {
    for (size_t i = hash;; i++) {
        struct hr_map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key) return entry;
        if (entry->hash == hash && entry->size == size &&
            (!size || memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

static hr_status grow(hr_map *map) {
    hr_map larger = *map;
    larger.capacity = map->capacity ? 2 * map->capacity : 16;
    larger.entries = hr_alloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries) return HR_NO_MEMORY;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct hr_map_entry *entry = &map->entries[i];
        if (entry->key) *probe(&larger, entry->hash, entry->key, entry->size) = *entry;
    }
    hr_free(map->entries);
    *map = larger;
    return HR_OK;
}

void *hr_map_get(const hr_map *map, const void *key, size_t size) {
    return map->count ? probe(map, hr_hash(0, key, size), key, size)->value : NULL;
}

hr_status hr_map_put(hr_map *map, const void *key, size_t size, void *value) {
    if (2 * map->count >= map->capacity) HR_TRY(grow(map));
    uint64_t hash = hr_hash(0, key, size);
    struct hr_map_entry *entry = probe(map, hash, key, size);
    if (!entry->key) {
        const char *copy = hr_pool_text(&map->keys, key, size);
        if (!copy) return HR_NO_MEMORY;
        *entry = (struct hr_map_entry){.hash = hash, .key = copy, .size = size};
        map->count++;
    }
    entry->value = value;
    return HR_OK;
}

void *hr_map_get_text(const hr_map *map, const char *key) {
    return hr_map_get(map, key, strlen(key));
}

hr_status hr_map_put_text(hr_map *map, const char *key, void *value) {
    return hr_map_put(map, key, strlen(key), value);
}

void hr_map_free(hr_map *map) {
    hr_free(map->entries);
    hr_pool_free(&map->keys);
    *map = (hr_map){0};
}
