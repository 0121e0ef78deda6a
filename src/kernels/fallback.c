#include "kernels/fallback.h"

#include "graph/constant.h"
#include "tensor/copy.h"

/* The row-major form of one value of the step. */
typedef struct operand {
    const hr_value *value;
    hr_tensor tensor;
    const hr_tensor *source; /* where an input is copied from */
    bool is_in_scratch;
    size_t offset;
} operand;

typedef struct state {
    operand *operands;
    int operand_count;
    hr_call *calls;
    size_t operand_bytes; /* of scratch; the kernels' own follows */
} state;

static hr_status find_operand(state *s, const hr_value *value, const hr_tensor *bound,
                              bool is_input, hr_tensor **out_tensor) {
    for (int i = 0; i < s->operand_count; i++) {
        *out_tensor = &s->operands[i].tensor;
        if (s->operands[i].value == value) return HR_OK;
    }
    operand *added = &s->operands[s->operand_count++];
    *out_tensor = &added->tensor;
    added->value = value;
    if (is_input && value->is_constant) return hr_constant_load(value, true, &added->tensor);
    added->tensor = hr_tensor_describe(bound->dtype, &bound->shape, NULL);
    added->source = is_input ? bound : NULL;
    added->is_in_scratch = true;
    added->offset = s->operand_bytes;
    s->operand_bytes += hr_align(hr_tensor_bytes(&added->tensor));
    return HR_OK;
}

static hr_status restate_call(hr_binding *binding, const hr_call *bound, hr_call *call) {
    const hr_node *node = bound->node;
    hr_tensor **tensors =
        hr_pool_alloc(binding->pool, node->input_count + node->output_count, sizeof(hr_tensor *));
    if (!tensors) return HR_NO_MEMORY;
    *call = *bound;
    call->in = (const hr_tensor *const *)tensors;
    call->out = tensors + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            HR_TRY(find_operand(binding->state, node->inputs[i], bound->in[i], true, &tensors[i]));
    for (int i = 0; i < node->output_count; i++)
        HR_TRY(find_operand(binding->state, node->outputs[i], bound->out[i], false,
                            &tensors[node->input_count + i]));
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_step *step = binding->step;
    size_t most_operands = 1, kernel_bytes = 0;
    for (int n = 0; n < step->node_count; n++)
        most_operands += step->nodes[n]->input_count + step->nodes[n]->output_count;
    s->operands = hr_pool_alloc(binding->pool, most_operands, sizeof *s->operands);
    s->calls = hr_pool_alloc(binding->pool, step->node_count, sizeof *s->calls);
    if (!s->operands || !s->calls) return HR_NO_MEMORY;
    hr_tensor *reordered;
    if (step->node_count == 0)
        HR_TRY(find_operand(s, step->inputs[0].value, binding->in[0], true, &reordered));
    for (int n = 0; n < step->node_count; n++) {
        HR_TRY(restate_call(binding, &binding->calls[n], &s->calls[n]));
        if (s->calls[n].scratch_bytes > kernel_bytes) kernel_bytes = s->calls[n].scratch_bytes;
    }
    binding->scratch_bytes = s->operand_bytes + kernel_bytes;
    return HR_OK;
}

static void nudge_input(const hr_call *call, float nudge) {
    if (!hr_node_is(call->node, "Round") || call->in[0]->dtype != HR_F32) return;
    float *x = call->in[0]->data;
    for (int64_t i = 0, count = hr_shape_count(&call->in[0]->shape); i < count; i++) x[i] += nudge;
}

hr_status hr_fallback_recompute(const hr_binding *binding, float nudge) {
    const state *s = binding->state;
    for (int n = 0; n < binding->step->node_count; n++) {
        hr_call *call = &s->calls[n];
        if (nudge != 0 && n > 0) nudge_input(call, nudge);
        call->scratch = (char *)binding->scratch + s->operand_bytes;
        HR_TRY(hr_call_run(call));
    }
    return HR_OK;
}

hr_status hr_fallback_compute(const hr_binding *binding) {
    const state *s = binding->state;
    for (int i = 0; i < s->operand_count; i++) {
        operand *each = &s->operands[i];
        if (each->is_in_scratch) each->tensor.data = (char *)binding->scratch + each->offset;
        if (each->source) hr_tensor_copy(&each->tensor, each->source);
    }
    return hr_fallback_recompute(binding, 0);
}

hr_tensor *hr_fallback_input(const hr_binding *binding, int index) {
    const state *s = binding->state;
    for (int i = 0; i < s->operand_count; i++)
        if (s->operands[i].source && index-- == 0) return &s->operands[i].tensor;
    return NULL;
}

const hr_tensor *hr_fallback_result(const hr_binding *binding, int index) {
    const state *s = binding->state;
    int node_count = binding->step->node_count;
    return node_count ? s->calls[node_count - 1].out[index] : &s->operands[0].tensor;
}

static hr_status run(const hr_binding *binding) {
    HR_TRY(hr_fallback_compute(binding));
    for (int i = 0; i < binding->step->output_count; i++)
        hr_tensor_copy(binding->out[i], hr_fallback_result(binding, i));
    return HR_OK;
}

static void release(hr_binding *binding) {
    state *s = binding->state;
    for (int i = 0; i < s->operand_count; i++) hr_tensor_clear(&s->operands[i].tensor);
}

const hr_kernel hr_fallback_kernel = {
    .name = "fallback",
    .provider = HR_PROVIDER_PLAIN,
    .state_size = sizeof(state),
    .reshape = reshape,
    .run = run,
    .release = release,
};
