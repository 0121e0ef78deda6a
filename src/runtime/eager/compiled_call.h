/* A compiled call: the small graph of one eager call, made for its types, shapes and write
 * requests.
 *
 * The graph's inputs are the operands that are there, and then the outputs that are added to. Its
 * outputs are those that are not skipped, and then the inner values that backward will read. */
#ifndef HR_RUNTIME_EAGER_COMPILED_CALL_H
#define HR_RUNTIME_EAGER_COMPILED_CALL_H

#include "runtime/eager/recipe.h"
#include "runtime/executor.h"
#include "tensor/copy.h"

/* A forward value that the gradient reads. A recipe that is emitted again for the same operands
 * gives its values the same ids. */
typedef struct hr_kept {
    int id;
    int operand, output; /* which of the call's it is; both -1 for an inner value */
} hr_kept;

/* What the backward call must know of the forward one. */
typedef struct hr_trace {
    int operand_count, output_count;
    hr_kept *kept; /* operands first */
    int kept_count;
} hr_trace;

typedef enum hr_pass { HR_PASS_INFERENCE, HR_PASS_FORWARD, HR_PASS_BACKWARD } hr_pass;

/* Backward, the operands are the forward operands (without data unless kept), the other kept
 * values, and the gradients of the forward outputs. Its outputs are the gradients of the inputs. */
typedef struct hr_eager_call {
    const hr_recipe *recipe;
    hr_pass pass;
    const hr_trace *trace;            /* backward */
    const hr_tensor *const *operands; /* NULL where one is left out */
    hr_tensor **outputs;
    const hr_request *requests;
    int operand_count, output_count;
} hr_eager_call;

/* Where one output of the graph goes during a run. */
typedef struct hr_target {
    int index;          /* among the call's outputs */
    hr_tensor *tensor;  /* the caller's, or a new one */
    hr_tensor *staging; /* takes the result of a run that may fail */
    /* Stand for the tensor as memory of a fixed layout, if its request keeps that. */
    hr_tensor pinned;
    hr_buffer pinned_buffer;
    hr_buffer *replacement; /* of a buffer that something else still reads */
} hr_target;

typedef struct hr_compiled_call {
    hr_pool pool;
    hr_unit *unit;
    hr_runner *runner;
    hr_trace trace; /* of a forward pass */
    int lod_source; /* an operand, or -1 */
    bool may_fail;  /* on its data, once it has begun to write */
    hr_target *targets;
    int target_count;
    const hr_tensor **feeds; /* by graph input */
    hr_tensor **results;     /* by graph output */
} hr_compiled_call;

/* The payload of the item is the compiled call. The executor and the options must outlive it. */
hr_status hr_compiled_call_create(const hr_eager_call *call, hr_executor *executor,
                                  const hr_options *options, hr_cache_item *out_item);

/* Runs within a thread scope. The caller has put tensors for the inner values into `results`. */
hr_status hr_compiled_call_run(hr_compiled_call *compiled, const hr_eager_call *call);

enum { HR_LONGEST_LITERAL = 2 * HR_MAX_RANK }; /* elements */

/* Whether the operand's content decides shapes, and so belongs to the compiled call's description.
 */
static inline bool hr_operand_is_literal(const hr_eager_call *call, int index) {
    const hr_tensor *operand = call->operands[index];
    return index < 32 && (call->recipe->shape_operands >> index & 1) &&
           (!call->trace || index < call->trace->operand_count) && operand->kind == HR_DENSE &&
           hr_shape_count(&operand->shape) <= HR_LONGEST_LITERAL;
}

/* A row-major copy of such an operand, in `room`. */
static inline hr_tensor hr_copy_literal(const hr_tensor *operand,
                                        int64_t room[HR_LONGEST_LITERAL]) {
    hr_tensor copy = hr_tensor_describe(operand->dtype, &operand->shape, room);
    hr_tensor_copy(&copy, operand);
    return copy;
}

/* The identity of an operand that the compiled call holds as a constant; otherwise 0. */
static inline uint64_t hr_operand_constant_id(const hr_eager_call *call, int index) {
    const hr_tensor *operand = call->operands[index];
    if (!operand->constant_id || call->trace) return 0;
    for (int i = 0; i < call->output_count; i++)
        if (call->outputs[i] == operand) return 0;
    return operand->constant_id;
}

#endif
