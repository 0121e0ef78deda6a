/* Concat in whatever format its inputs have: each is copied into its part of the result,
 * unless it was written there. */
#include "kernels/simd/simd.h"

typedef struct state {
    hr_tensor *parts; /* by port: its place in the result */
    int64_t *offsets; /* in bytes */
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    int rank = node->outputs[0]->tensor.shape.rank;
    if (rank < 3 && !hr_dtype_is_float(node->outputs[0]->tensor.dtype)) return false;
    if (step->preferred_layout != HR_CHANNELS_LAST)
        return hr_step_decline(step, "a blocked layout is preferred");
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]->tensor.shape.rank != rank) return false;
        hr_step_add_input(step, node->inputs[i]);
    }
    return true;
}

/* The result takes the format that most inputs have, or else the first that is not row-major. */
static void lay_out(hr_step *step) {
    int permuted = 0;
    const int rank = step->outputs[0].value->tensor.shape.rank;
    for (int i = step->input_count - 1; i >= 0; i--) {
        hr_step_port *port = &step->inputs[i];
        port->takes_gaps = true;
        if (port->format.block) port->format = hr_channels_last(port->value);
        if (!port->format.is_permuted) continue;
        step->outputs[0].format = port->format;
        permuted++;
    }
    bool is_image = rank > 2 && hr_format_equal(step->outputs[0].format,
                                                hr_channels_last(step->outputs[0].value));
    if (!is_image && 2 * permuted <= step->input_count)
        step->outputs[0].format = HR_ROW_MAJOR_FORMAT;
    int64_t axis = hr_attr_int(step->nodes[0], "axis", 0);
    step->outputs[0].leaves_gaps = step->joins_channels =
        is_image && (axis == 1 || axis == 1 - rank);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_tensor *out = binding->out[0];
    int axis, count = binding->step->input_count;
    HR_TRY(
        hr_resolve_axis(hr_attr_int(binding->step->nodes[0], "axis", 0), out->shape.rank, &axis));
    *s = (state){hr_pool_alloc(binding->pool, count, sizeof *s->parts),
                 hr_pool_alloc(binding->pool, count + 1, sizeof *s->offsets)};
    if (!s->parts || !s->offsets) return HR_NO_MEMORY;
    for (int i = 0; i < count; i++) {
        s->parts[i] = hr_tensor_borrow(out);
        s->parts[i].shape = binding->in[i]->shape;
        s->offsets[i + 1] = s->offsets[i] + binding->in[i]->shape.dims[axis] * out->strides[axis] *
                                                (int64_t)hr_dtype_size(out->dtype);
    }
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    const state *s = binding->state;
    for (int i = 0; i < binding->step->input_count; i++) {
        s->parts[i].data = (char *)binding->out[0]->data + s->offsets[i];
        if (s->parts[i].data != binding->in[i]->data) hr_simd_copy(&s->parts[i], binding->in[i]);
    }
    return HR_OK;
}

const hr_kernel hr_simd_concat_kernel = {
    .name = "simd_concat",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Concat", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
