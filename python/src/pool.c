#include "pool.h"

#include <time.h>

#include "interrupt.h"

/* Watching for Ctrl-C takes system calls, which a stream of runs shorter than this is spared. */
static const double quick_seconds = 1e-3;

static hrpy_slot *create_slot(hr_model *model) {
    const size_t port_count = hr_model_input_count(model) + hr_model_output_count(model);
    hrpy_slot *slot = PyMem_Calloc(1, sizeof *slot + port_count * sizeof(hr_tensor *));
    if (!slot) {
        PyErr_NoMemory();
        return NULL;
    }
    if (hrpy_check(hr_context_create(model, &slot->context)) == 0) return slot;
    PyMem_Free(slot);
    return NULL;
}

hrpy_slot *hrpy_pool_take(hrpy_slot **pool, hr_model *model) {
    while (*pool && (*pool)->busy) pool = &(*pool)->next;
    hrpy_slot *slot = *pool ? *pool : create_slot(model);
    if (!slot) return NULL;
    slot->busy = true;
    *pool = slot;
    return slot;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int hrpy_slot_run(hrpy_slot *slot, size_t input_count, size_t output_count) {
    for (;;) {
        const bool is_watched = !slot->was_quick && hrpy_interrupt_watch(slot->context);
        PyThreadState *thread = PyEval_SaveThread();
        const double start = now();
        const hr_status status = hr_context_run(slot->context, slot->tensors, input_count,
                                                slot->tensors + input_count, output_count);
        slot->was_quick = now() - start < quick_seconds;
        const bool was_interrupted = is_watched && hrpy_interrupt_unwatch();
        PyEval_RestoreThread(thread);
        if (status != HR_CANCELLED || !was_interrupted) return hrpy_check(status);
        /* A handler that raises nothing wants the program to go on, so the run starts again. */
        if (PyErr_CheckSignals() < 0) return -1;
    }
}

void hrpy_pool_free(hrpy_slot *pool) {
    while (pool) {
        hrpy_slot *next = pool->next;
        hr_context_release(pool->context);
        PyMem_Free(pool);
        pool = next;
    }
}
