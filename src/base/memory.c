#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/counters.h"

enum { HUGE_PAGE = 2 << 20, FIRST_BLOCK = 2048, LARGEST_BLOCK = 64 << 10 };

/* No machine has this much; refusing it here keeps sums of sizes from overflowing. */
static const size_t largest_allocation = (size_t)1 << 46;

static void *counted(void *memory, size_t bytes) {
    if (!memory) return hr_fail(NULL, "out of memory: %zu bytes were needed", bytes);
    hr_counter_add(HR_COUNTER_ALLOCATIONS, 1);
    return memory;
}

static size_t saturated_product(size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

void *hr_alloc(size_t count, size_t size) {
    size_t bytes = saturated_product(count, size);
    return counted(bytes > largest_allocation ? NULL : calloc(bytes ? bytes : 1, 1), bytes);
}

void *hr_alloc_aligned(size_t bytes) {
    /* Huge pages spare large buffers most of their page faults and TLB misses. */
    bool is_huge = bytes >= HUGE_PAGE;
    void *memory = NULL;
    if (bytes > largest_allocation ||
        posix_memalign(&memory, is_huge ? HUGE_PAGE : HR_ALIGNMENT, bytes ? bytes : 1) != 0)
        return counted(NULL, bytes);
    if (is_huge) madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return counted(memory, bytes);
}

char *hr_copy_text(const char *text, size_t length) {
    char *copy = hr_alloc(length + 1, 1);
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

void hr_free(void *memory) {
    free(memory);
}

hr_status hr_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity) return HR_OK;
    size_t larger = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *old, *grown = hr_alloc(larger, size);
    if (!grown) return HR_NO_MEMORY;
    memcpy(&old, array_pointer, sizeof old);
    if (old) memcpy(grown, old, *capacity * size);
    hr_free(old);
    memcpy(array_pointer, &grown, sizeof grown);
    *capacity = larger;
    return HR_OK;
}

struct hr_pool_block {
    struct hr_pool_block *next;
    _Alignas(16) char bytes[];
};

void *hr_pool_alloc(hr_pool *pool, size_t count, size_t size) {
    size_t bytes = saturated_product(count, size);
    if (bytes > largest_allocation) return counted(NULL, bytes);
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
