/* Many small allocations that are freed together. They fail as those of base/memory.h do. */
#ifndef HR_BASE_POOL_H
#define HR_BASE_POOL_H

#include "base/memory.h"

/* Starts as {0}. */
typedef struct hr_pool {
    struct hr_pool_block *blocks;
    size_t used, room; /* of the newest block */
    size_t bytes;      /* of all blocks */
} hr_pool;

/* Zeroed, and aligned to 16 bytes. */
void *hr_pool_alloc(hr_pool *pool, size_t count, size_t size);
void *hr_pool_copy(hr_pool *pool, const void *data, size_t count, size_t size);
char *hr_pool_text(hr_pool *pool, const char *text, size_t length);
char *hr_pool_format(hr_pool *pool, const char *format, ...) HR_PRINTF(2);
void hr_pool_free(hr_pool *pool);

#endif
