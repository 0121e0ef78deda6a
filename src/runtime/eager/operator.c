#include "runtime/eager/operator.h"

#include "base/parallel.h"
#include "tensor/lod.h"

enum { COMPILED_CALL_BUDGET = 64 << 20, SHARED_STORE_BUDGET = 128 << 20 };

/* Equal primitives and packed weights serve all operators. It lasts as long as the process. */
static hr_status find_shared_store(hr_cache **out_store) {
    static _Atomic(hr_cache *) shared;
    if ((*out_store = atomic_load(&shared))) return HR_OK;
    hr_cache *made;
    HR_TRY(hr_cache_create(SHARED_STORE_BUDGET, true, &made));
    if (atomic_compare_exchange_strong(&shared, out_store, made))
        *out_store = made;
    else
        hr_cache_destroy(made);
    return HR_OK;
}

hr_status hr_operator_init(hr_operator *op, const char *name, const char *attributes,
                           const hr_options *options) {
    static atomic_uint_least64_t last_serial;
    op->serial = atomic_fetch_add(&last_serial, 1) + 1;
    HR_TRY(hr_recipe_init(&op->recipe, &op->pool, name, attributes));
    HR_TRY(hr_options_init(&op->options, options));
    op->options.keeps_layouts = true;
    op->threads = hr_options_threads(&op->options);
    bool has_budget = op->options.cache_bytes >= 0;
    size_t budget = has_budget ? (size_t)op->options.cache_bytes / 2 : COMPILED_CALL_BUDGET;
    if (has_budget) HR_TRY(hr_cache_create(budget, true, &op->own_store));
    hr_cache *store = op->own_store;
    if (!store) HR_TRY(find_shared_store(&store));
    /* A compiled call's runner holds its plan, and a plan must not outlast its compiled call. */
    HR_TRY(hr_executor_init(&op->executor, store, 0));
    return hr_cache_create(budget, false, &op->compiled_calls);
}

void hr_operator_release(hr_operator *op) {
    if (!op) return;
    hr_cache_release(op->latest[0]);
    hr_cache_release(op->latest[1]);
    hr_cache_destroy(op->compiled_calls);
    hr_executor_clear(&op->executor);
    hr_cache_destroy(op->own_store);
    hr_options_clear(&op->options);
    hr_tensor_release(op->outer_lod);
    hr_pool_free(&op->pool);
    hr_free(op->operands);
    hr_free(op->requests);
    hr_free(op->key);
    hr_free(op);
}

/* ---- Requests ---- */

static bool is_input(const hr_eager_tensors *tensors, const hr_tensor *tensor) {
    for (int i = 0; tensor && i < tensors->input_count; i++)
        if (tensors->inputs[i] == tensor) return true;
    return false;
}

static hr_status settle_request(const hr_eager_tensors *tensors, int index, hr_request *request) {
    const hr_tensor *output = tensors->outputs[index];
    if ((unsigned)*request > HR_ADD_TO)
        return hr_fail(HR_INVALID, "request %d is %d, which is no write request", index,
                       (int)*request);
    if (*request == HR_ADD_TO && !output) *request = HR_WRITE;
    if (*request != HR_IN_PLACE) return HR_OK;
    if (!is_input(tensors, output))
        return hr_fail(HR_INVALID, "output %d is to be in place, but is none of the inputs", index);
    /* An empty term of a sum has no memory to work in. */
    if (output->kind == HR_DENSE && hr_shape_count(&output->shape) == 0) *request = HR_WRITE;
    return HR_OK;
}

static hr_status settle_requests(hr_operator *op, const hr_eager_tensors *tensors) {
    if ((size_t)tensors->output_count > op->request_capacity)
        HR_TRY(hr_reserve(&op->requests, &op->request_capacity, tensors->output_count,
                          sizeof(hr_request)));
    for (int i = 0; i < tensors->output_count; i++) {
        op->requests[i] = tensors->requests ? tensors->requests[i] : HR_WRITE;
        if (op->requests[i] == HR_SKIP) continue;
        HR_TRY(settle_request(tensors, i, &op->requests[i]));
        for (int k = 0; tensors->outputs[i] && k < i; k++)
            if (tensors->outputs[k] == tensors->outputs[i] && op->requests[k] != HR_SKIP)
                return hr_fail(HR_INVALID, "outputs %d and %d are the same tensor", k, i);
    }
    return HR_OK;
}

/* Leaves room for `extra` operands besides the inputs. */
static hr_status start_call(hr_operator *op, const hr_eager_tensors *tensors, int extra,
                            hr_eager_call *call) {
    size_t count = (size_t)tensors->input_count + extra;
    if (count > op->operand_capacity)
        HR_TRY(hr_reserve(&op->operands, &op->operand_capacity, count, sizeof(hr_tensor *)));
    HR_TRY(settle_requests(op, tensors));
    *call = (hr_eager_call){&op->recipe, .operands = op->operands, tensors->outputs, op->requests,
                            (int)count,  tensors->output_count};
    return HR_OK;
}

/* ---- Finding the compiled call ---- */

static int64_t *put_type(int64_t *key, const hr_tensor *tensor) {
    *key++ = tensor->kind | tensor->dtype << 8 | tensor->shape.rank << 16;
    for (int axis = 0; axis < tensor->shape.rank; axis++) *key++ = tensor->shape.dims[axis];
    return key;
}

static int64_t *put_operand(int64_t *key, const hr_eager_call *call, int index) {
    const hr_tensor *operand = call->operands[index];
    if (!operand) {
        *key = -1;
        return key + 1;
    }
    key = put_type(key, operand);
    *key++ = (int64_t)hr_operand_constant_id(call, index);
    bool is_literal = hr_operand_is_literal(call, index);
    *key++ = is_literal;
    if (!is_literal) return key;
    int64_t count = hr_shape_count(&operand->shape);
    memset(key, 0, (size_t)count * sizeof *key);
    hr_copy_literal(operand, key);
    return key + count;
}

/* The key holds all that a compiled call is made from. Layouts are its runner's business. */
static hr_status build_key(hr_operator *op, const hr_eager_call *call, size_t *out_size) {
    enum { MOST_PER_TENSOR = 4 + HR_MAX_RANK + HR_LONGEST_LITERAL };
    int kept_count = call->trace ? call->trace->kept_count : 0;
    size_t most =
        4 + kept_count + ((size_t)call->operand_count + call->output_count) * MOST_PER_TENSOR;
    if (most > op->key_capacity)
        HR_TRY(hr_reserve(&op->key, &op->key_capacity, most, sizeof(int64_t)));
    int64_t *key = op->key;
    *key++ = call->pass | (int64_t)kept_count << 8;
    *key++ = call->operand_count | (int64_t)call->output_count << 32;
    if (call->trace) *key++ = call->trace->output_count;
    for (int i = 0; i < kept_count; i++) *key++ = call->trace->kept[i].id;
    for (int i = 0; i < call->operand_count; i++) key = put_operand(key, call, i);
    for (int i = 0; i < call->output_count; i++) {
        *key++ = call->requests[i];
        if (call->requests[i] == HR_ADD_TO) key = put_type(key, call->outputs[i]);
    }
    *out_size = (size_t)(key - op->key) * sizeof *key;
    return HR_OK;
}

typedef struct order {
    hr_operator *op;
    const hr_eager_call *call;
} order;

static hr_status make_compiled_call(void *argument, hr_cache_item *out_item) {
    const order *made = argument;
    return hr_compiled_call_create(made->call, &made->op->executor, &made->op->options, out_item);
}

/* The compiled call that this one replaces is to be released only after the run, so that the
 * weights which it has packed are still there to be found. */
static hr_status choose_compiled_call(hr_operator *op, const hr_eager_call *call,
                                      const hr_cache_item **out_replaced) {
    const hr_cache_item **latest = &op->latest[call->pass == HR_PASS_BACKWARD], *before = *latest;
    size_t size;
    HR_TRY(build_key(op, call, &size));
    if (!before || !hr_cache_item_has_key(before, op->key, size)) {
        HR_TRY(hr_cache_acquire(op->compiled_calls, op->key, size, make_compiled_call,
                                &(order){op, call}, latest));
        *out_replaced = before;
    }
    op->last_run = (*latest)->payload;
    return HR_OK;
}

/* ---- Forward ---- */

static bool is_outer_part(const hr_tensor *outer, const hr_tensor *lod) {
    return outer && outer->item_count + 1 == lod->item_count &&
           memcmp(outer->items, lod->items, outer->item_count * sizeof(hr_tensor *)) == 0;
}

/* The LoD of output 0, or NULL. */
static hr_status find_lod(hr_operator *op, const hr_eager_call *call, hr_tensor **out_lod) {
    int source = op->last_run->lod_source;
    hr_tensor *lod =
        source < 0 || call->requests[0] == HR_SKIP ? NULL : call->operands[source]->lod;
    *out_lod = op->recipe.lod == HR_LOD_OUTER_LEVELS ? NULL : lod;
    if (*out_lod || !lod || lod->item_count == 1) return HR_OK;
    if (!is_outer_part(op->outer_lod, lod)) {
        hr_tensor_release(op->outer_lod);
        op->outer_lod = NULL;
        HR_TRY(hr_lod_outer_levels(lod, &op->outer_lod));
    }
    *out_lod = op->outer_lod;
    return HR_OK;
}

static hr_status run_forward(hr_operator *op, const hr_eager_call *call, hr_saved *saved) {
    hr_tensor *lod;
    HR_TRY(find_lod(op, call, &lod));
    if (saved) HR_TRY(hr_saved_take_operands(saved, op->last_run, call));
    hr_tensor_retain(lod); /* its tensor may be the output */
    hr_status status = hr_compiled_call_run(op->last_run, call);
    if (lod && status == HR_OK) hr_tensor_share_lod(call->outputs[0], lod);
    hr_tensor_release(lod);
    if (!saved || status != HR_OK) return status;
    HR_TRY(hr_saved_take_outputs(saved, call));
    saved->owner = op->serial;
    return HR_OK;
}

/* ---- Backward ---- */

static hr_status run_backward(hr_operator *op, const hr_eager_call *call) {
    HR_TRY(hr_compiled_call_run(op->last_run, call));
    for (int i = 0; i < call->output_count; i++)
        if (call->requests[i] != HR_SKIP && call->outputs[i]->kind == HR_DENSE)
            hr_tensor_share_lod(call->outputs[i], call->operands[i]->lod);
    return HR_OK;
}

static hr_status run(hr_operator *op, const hr_eager_call *call, hr_saved *saved) {
    const hr_cache_item *replaced = NULL;
    hr_thread_scope scope;
    hr_threads_enter(&scope, op->threads, op->options.workers_sleep);
    hr_status status = choose_compiled_call(op, call, &replaced);
    if (status == HR_OK)
        status = call->trace ? run_backward(op, call) : run_forward(op, call, saved);
    hr_threads_leave(&scope);
    hr_cache_release(replaced);
    return status;
}

hr_status hr_operator_call(hr_operator *op, const hr_eager_tensors *tensors, hr_saved *saved) {
    hr_eager_call call;
    HR_TRY(start_call(op, tensors, op->recipe.takes_offsets, &call));
    call.pass = saved ? HR_PASS_FORWARD : HR_PASS_INFERENCE;
    for (int i = 0; i < tensors->input_count; i++) op->operands[i] = tensors->inputs[i];
    if (op->recipe.takes_offsets) {
        const hr_tensor *lod =
            tensors->input_count && tensors->inputs[0] ? tensors->inputs[0]->lod : NULL;
        if (!lod) return hr_fail(HR_INVALID, "input 0 has no LoD to cut it into sequences");
        op->operands[tensors->input_count] = lod->items[lod->item_count - 1];
    }
    return run(op, &call, saved);
}

hr_status hr_operator_call_back(hr_operator *op, const hr_eager_tensors *tensors,
                                const hr_saved *saved) {
    if (saved->owner != op->serial)
        return hr_fail(HR_INVALID, saved->owner ? "the saved state is another operator's"
                                                : "the saved state is empty");
    int input_count = saved->trace.operand_count - op->recipe.takes_offsets;
    if (tensors->input_count != saved->trace.output_count || tensors->output_count != input_count)
        return hr_fail(
            HR_INVALID, "gradients of %d outputs and %d inputs; the forward call had %d and %d",
            tensors->input_count, tensors->output_count, saved->trace.output_count, input_count);
    hr_eager_call call;
    HR_TRY(start_call(op, tensors, saved->value_count, &call));
    call.pass = HR_PASS_BACKWARD;
    call.trace = &saved->trace;
    for (int i = 0; i < saved->value_count; i++)
        op->operands[i] = saved->values[i].is_present ? saved->values[i].tensor : NULL;
    for (int i = 0; i < tensors->input_count; i++)
        op->operands[saved->value_count + i] = tensors->inputs[i];
    return run(op, &call, NULL);
}
