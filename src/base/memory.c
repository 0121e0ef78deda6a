#include "base/memory.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/counters.h"
#include "base/machine.h"

enum { HUGE_PAGE = 2 << 20, LARGEST_SMALL = 64 << 10 /* bytes, which no limit refuses */ };

static _Thread_local size_t ceiling;
static _Thread_local uint64_t failures;
static atomic_uint_least64_t allocations_until_fault;

size_t hr_memory_set_ceiling(size_t bytes) {
    size_t before = ceiling;
    ceiling = bytes;
    return before;
}

uint64_t hr_memory_failures(void) {
    return failures;
}

uint64_t hr_memory_plant_fault(uint64_t nth) {
    return atomic_exchange(&allocations_until_fault, nth);
}

static bool is_planted_fault(void) {
    uint64_t left = atomic_load_explicit(&allocations_until_fault, memory_order_relaxed);
    while (left && !atomic_compare_exchange_weak(&allocations_until_fault, &left, left - 1)) {
    }
    return left == 1;
}

/* The system may grant more than it has, and kill the process later. The limit also keeps sums of
 * sizes from overflowing. */
static bool may_allocate(size_t bytes) {

    if (bytes <= LARGEST_SMALL) return true;
    if (ceiling && bytes > ceiling)
        return hr_fail(false, "%zu bytes were needed at once, which is beyond the option run_bytes",
                       bytes);
    if (bytes <= hr_machine_bytes()) return true;
    return hr_fail(false, "out of memory: %zu bytes were needed; this machine has %zu", bytes,
                   hr_machine_bytes());
}

static void *counted(void *memory, size_t bytes) {
    if (memory && is_planted_fault()) {
        free(memory);
        memory = NULL;
    }
    if (!memory) {
        failures++;
        return hr_fail(NULL, "out of memory: %zu bytes were needed", bytes);
    }
    hr_counter_add(HR_COUNTER_ALLOCATIONS, 1);
    return memory;
}

void *hr_alloc(size_t count, size_t size) {
    size_t bytes = hr_saturated_product(count, size);
    return may_allocate(bytes) ? counted(calloc(bytes ? bytes : 1, 1), bytes) : NULL;
}

void *hr_alloc_aligned(size_t bytes) {
    /* Huge pages spare large buffers most of their page faults and TLB misses. */
    bool is_huge = bytes >= HUGE_PAGE;
    void *memory = NULL;
    if (!may_allocate(bytes)) return NULL;
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE : HR_ALIGNMENT, bytes ? bytes : 1) != 0)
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

void hr_free_pages(void *memory, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)memory % page;
    if (bytes > LARGEST_SMALL + skipped)
        madvise((char *)memory + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
    free(memory);
}

void hr_return_free_memory(void) {
#if defined(__GLIBC__)
    malloc_trim(0);
#endif
}

hr_status hr_check_headroom(size_t bytes, const char *purpose) {
    void *probe = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (probe == MAP_FAILED)
        return hr_fail(HR_NO_MEMORY, "out of memory: %zu bytes of address space must be free %s",
                       bytes, purpose);
    munmap(probe, bytes);
    return HR_OK;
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
