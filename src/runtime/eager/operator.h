/* An operator of the public API: a recipe, and the compiled calls that its calls have needed. */
#ifndef HR_RUNTIME_EAGER_OPERATOR_H
#define HR_RUNTIME_EAGER_OPERATOR_H

#include "runtime/eager/saved.h"

struct hr_operator {
    hr_pool pool;
    hr_recipe recipe;
    hr_options options;
    int threads;
    uint64_t serial;
    hr_cache *own_store; /* NULL where it uses the one that operators share */
    hr_executor executor;
    hr_cache *compiled_calls;
    const hr_cache_item *latest[2]; /* forward and backward */
    hr_compiled_call *last_run;
    hr_tensor *outer_lod; /* the latest that a sequence pool gave */

    /* Room for the call in progress. */
    const hr_tensor **operands;
    hr_request *requests;
    int64_t *key;
    size_t operand_capacity, request_capacity, key_capacity;
};

/* The tensors of a public call, counted and with arrays that are there. */
typedef struct hr_eager_tensors {
    hr_tensor *const *inputs;
    hr_tensor **outputs;
    const hr_request *requests; /* may be NULL */
    int input_count, output_count;
} hr_eager_tensors;

/* Release the operator even after a failure. It starts as {0}. */
hr_status hr_operator_init(hr_operator *op, const char *name, const char *attributes,
                           const hr_options *options);

/* `saved` is NULL for inference, and otherwise holds nothing. */
hr_status hr_operator_call(hr_operator *op, const hr_eager_tensors *tensors, hr_saved *saved);
/* The inputs are the gradients of the forward outputs. */
hr_status hr_operator_call_back(hr_operator *op, const hr_eager_tensors *tensors,
                                const hr_saved *saved);

#endif
