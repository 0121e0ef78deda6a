/* The linker sends the library's allocations through here. Large ones fail, which keeps every input
 * quick and tries the paths of failure. What comes from a pool gets a guard that ASan watches. */
#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <string.h>

#include "base/pool.h"

enum { LARGEST_ALLOCATION = 2 << 20, GUARD = 16 };

void *__real_calloc(size_t count, size_t size);
int __real_posix_memalign(void **out_memory, size_t alignment, size_t size);
void *__real_hr_pool_alloc(hr_pool *pool, size_t count, size_t size);

static bool is_too_large(size_t count, size_t size) {
    return size && count > LARGEST_ALLOCATION / size;
}

void *__wrap_calloc(size_t count, size_t size) {
    return is_too_large(count, size) ? NULL : __real_calloc(count, size);
}

int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t size) {
    return is_too_large(1, size) ? ENOMEM : __real_posix_memalign(out_memory, alignment, size);
}

void *__wrap_hr_pool_alloc(hr_pool *pool, size_t count, size_t size) {
    if (is_too_large(count, size)) return __real_hr_pool_alloc(pool, count, size);
    char *memory = __real_hr_pool_alloc(pool, count * size + GUARD, 1);
    if (memory) ASAN_POISON_MEMORY_REGION(memory + count * size, GUARD);
    return memory;
}

void *__wrap_hr_pool_copy(hr_pool *pool, const void *data, size_t count, size_t size) {
    void *copy = __wrap_hr_pool_alloc(pool, count, size);
    if (copy && count) memcpy(copy, data, count * size);
    return copy;
}
