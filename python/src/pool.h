/* A model's contexts: one for each call in progress, made on demand. The GIL guards the pool. */
#ifndef HR_PYTHON_POOL_H
#define HR_PYTHON_POOL_H

#include "support.h"

typedef struct hrpy_slot {
    struct hrpy_slot *next;
    hr_context *context;
    bool busy;
    const void *token;    /* by which the run in progress can be cancelled alone, or NULL */
    hr_tensor *tensors[]; /* room for the inputs, then the outputs; NULL between runs */
} hrpy_slot;

/* The oldest idle slot, so that a lone caller always meets its own plans. The caller clears
 * `busy` when it is done. */
hrpy_slot *hrpy_pool_take(hrpy_slot **pool, hr_model *model);

/* Runs the context on the slot's tensors, without the GIL. Ctrl-C interrupts it. */
int hrpy_slot_run(hrpy_slot *slot, size_t input_count, size_t output_count);

void hrpy_pool_free(hrpy_slot *pool);

#endif
