/* The one allocation entry point. A function that returns NULL has set the message, so its caller
 * only returns HR_NO_MEMORY. */
#ifndef HR_BASE_MEMORY_H
#define HR_BASE_MEMORY_H

#include "base/error.h"

enum { HR_ALIGNMENT = 64 };

/* Zeroed room for `count` elements; never NULL on success, even for none. */
void *hr_alloc(size_t count, size_t size);
/* Uninitialised and aligned to HR_ALIGNMENT: for tensor data. */
void *hr_alloc_aligned(size_t bytes);
char *hr_copy_text(const char *text, size_t length);
void hr_free(void *memory);
/* As hr_free, and the pages go back to the system even if the allocator keeps the addresses. */
void hr_free_pages(void *memory, size_t bytes);
/* Asks the allocator to give the system all that is free. */
void hr_return_free_memory(void);

/* Fails unless this much more could be mapped: for calls into code that dies when it cannot.
 * `purpose` starts with "to". */
hr_status hr_check_headroom(size_t bytes, const char *purpose);

/* Makes this thread's larger allocations fail for the sake of run_bytes; 0 for none. Returns the
 * ceiling before. */
size_t hr_memory_set_ceiling(size_t bytes);

/* How many of this thread's allocations have failed: for callers of code that takes a failure for a
 * "no", such as the probing of files. */
uint64_t hr_memory_failures(void);

/* For tests: makes the nth allocation from now fail, once; 0 for none. Returns what was left of the
 * count before, which is 0 if that fault has struck. */
uint64_t hr_memory_plant_fault(uint64_t nth);

/* Makes room for `needed` elements in the array that `array_pointer` points to, doubling its
 * capacity. New elements are zeroed. On failure the array is as it was. */
hr_status hr_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t size);

static inline size_t hr_saturated_product(size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

static inline size_t hr_align(size_t bytes) {
    return (bytes + HR_ALIGNMENT - 1) / HR_ALIGNMENT * HR_ALIGNMENT;
}

#endif
