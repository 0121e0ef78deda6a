#include "pool.h"

#include "interrupt.h"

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

typedef struct {
    hrpy_slot *slot;
    size_t input_count, output_count;
} slot_run;

static hr_status run_context(void *state) {
    const slot_run *run = state;
    hr_tensor **tensors = run->slot->tensors;
    return hr_context_run(run->slot->context, tensors, run->input_count, tensors + run->input_count,
                          run->output_count);
}

static void cancel_context(void *state) {
    hr_context_cancel(((slot_run *)state)->slot->context);
}

int hrpy_slot_run(hrpy_slot *slot, size_t input_count, size_t output_count) {
    slot_run run = {slot, input_count, output_count};
    return hrpy_work_run(&(hrpy_work){run_context, cancel_context, &run});
}

void hrpy_pool_free(hrpy_slot *pool) {
    while (pool) {
        hrpy_slot *next = pool->next;
        hr_context_release(pool->context);
        PyMem_Free(pool);
        pool = next;
    }
}
