#include "base/pool.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_BLOCK = 2048, LARGEST_BLOCK = 64 << 10 };

struct hr_pool_block {
    struct hr_pool_block *next;
    _Alignas(16) char bytes[];
};

void *hr_pool_alloc(hr_pool *pool, size_t count, size_t size) {
    size_t bytes = hr_saturated_product(count, size);
    if (bytes > SIZE_MAX / 2)
        bytes = SIZE_MAX / 2; /* still refused, and the sums below cannot wrap */
    bytes = (bytes + 15) / 16 * 16;
    if (!pool->blocks || bytes > pool->room - pool->used) {
        size_t room = pool->bytes < LARGEST_BLOCK ? pool->bytes + FIRST_BLOCK : LARGEST_BLOCK;
        if (room < bytes) room = bytes;
        struct hr_pool_block *block = hr_alloc(1, sizeof *block + room);
        if (!block) return NULL;
        block->next = pool->blocks;
        *pool = (hr_pool){.blocks = block, .room = room, .bytes = pool->bytes + room};
    }
    pool->used += bytes;
    return pool->blocks->bytes + pool->used - bytes;
}

void *hr_pool_copy(hr_pool *pool, const void *data, size_t count, size_t size) {
    void *copy = hr_pool_alloc(pool, count, size);
    if (copy && count) memcpy(copy, data, count * size);
    return copy;
}

char *hr_pool_text(hr_pool *pool, const char *text, size_t length) {
    char *copy = hr_pool_alloc(pool, length + 1, 1);
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

char *hr_pool_format(hr_pool *pool, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = hr_pool_alloc(pool, size, 1);
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void hr_pool_free(hr_pool *pool) {
    while (pool->blocks) {
        struct hr_pool_block *next = pool->blocks->next;
        hr_free(pool->blocks);
        pool->blocks = next;
    }
    *pool = (hr_pool){0};
}
