/* Softmax and layer normalisation, along whatever is contiguous in memory. */
#include "base/parallel.h"
#include "kernels/simd/simd.h"
#include "ops/nn/layer_norm.h"

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    int64_t rows, length;
    float epsilon;
} state;

static int softmax_axis(const hr_step *step) {
    int rank = step->nodes[0]->inputs[0]->tensor.shape.rank;
    return (int)((hr_attr_int(step->nodes[0], "axis", -1) + rank) % rank);
}

static bool accepts_softmax(hr_step *step) {
    if (!hr_simd_takes_pictures(step)) return false;
    const hr_shape *shape = &step->nodes[0]->inputs[0]->tensor.shape;
    if (shape->rank == 0) return false;
    hr_step_add_input(step, step->nodes[0]->inputs[0]);
    return true;
}

/* The axis becomes the innermost, and the others keep their order. */
static void lay_out_softmax(hr_step *step) {
    int rank = step->inputs[0].value->tensor.shape.rank, axis = softmax_axis(step),
        order[HR_MAX_RANK], count = 0;
    for (int position = 0; position < rank; position++)
        if (hr_format_axis(step->inputs[0].format, position) != axis)
            order[count++] = hr_format_axis(step->inputs[0].format, position);
    order[count] = axis;
    step->inputs[0].format = step->outputs[0].format = hr_format_of_order(order, rank);
    step->in_place = 1;
}

static hr_status reshape_softmax(hr_binding *binding) {
    const hr_shape *shape = &binding->in[0]->shape;
    int64_t length = shape->dims[softmax_axis(binding->step)];
    *(state *)binding->state =
        (state){hr_simd_routines(), binding, hr_shape_count(shape) / length, length};
    return HR_OK;
}

static void softmax_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    s->simd->softmax((float *)s->binding->out[0]->data + begin * s->length,
                     (const float *)s->binding->in[0]->data + begin * s->length, end - begin,
                     s->length);
}

static hr_status run_softmax(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->rows, 3 * s->length + 16, softmax_rows, s);
    return HR_OK;
}

const hr_kernel hr_simd_softmax_kernel = {"simd_softmax",
                                          HR_PROVIDER_SIMD,
                                          (const char *const[]){"Softmax", NULL},
                                          0,
                                          sizeof(state),
                                          accepts_softmax,
                                          lay_out_softmax,
                                          reshape_softmax,
                                          run_softmax};

static bool accepts_layer_norm(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *x = &node->inputs[0]->tensor.shape;
    hr_layer_norm norm;
    if (!hr_simd_takes_type(step) || hr_layer_norm_of(node, x, &norm) != HR_OK) return false;
    for (int i = 1; i < node->output_count; i++)
        if (node->outputs[i]->uses) return hr_step_decline(step, "it gives no statistics");
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        if (i && !hr_layer_norm_is_per_column(&norm, x, &node->inputs[i]->tensor.shape))
            return hr_step_decline(step, "the scale or the bias broadcasts");
        hr_step_add_input(step, node->inputs[i]);
    }
    return true;
}

static void lay_out_layer_norm(hr_step *step) {
    for (int i = 0; i < step->input_count; i++) step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
    step->in_place = 1;
}

static hr_status reshape_layer_norm(hr_binding *binding) {
    hr_layer_norm norm;
    HR_TRY(hr_layer_norm_of(binding->step->nodes[0], &binding->in[0]->shape, &norm));
    for (int i = 1; i < binding->step->input_count; i++)
        if (!hr_layer_norm_is_per_column(&norm, &binding->in[0]->shape, &binding->in[i]->shape))
            return hr_fail(HR_UNSUPPORTED, "the scale or the bias broadcasts");
    *(state *)binding->state =
        (state){hr_simd_routines(), binding, norm.rows, norm.columns, (float)norm.epsilon};
    return HR_OK;
}

static void layer_norm_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    hr_tensor *const *in = s->binding->in;
    s->simd->layer_norm((float *)s->binding->out[0]->data + begin * s->length,
                        (const float *)in[0]->data + begin * s->length, in[1]->data,
                        s->binding->step->input_count > 2 ? in[2]->data : NULL, s->epsilon,
                        end - begin, s->length);
}

static hr_status run_layer_norm(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->rows, 2 * s->length + 16, layer_norm_rows, s);
    return HR_OK;
}

const hr_kernel hr_simd_layer_norm_kernel = {"simd_layer_norm",
                                             HR_PROVIDER_SIMD,
                                             (const char *const[]){"LayerNormalization", NULL},
                                             0,
                                             sizeof(state),
                                             accepts_layer_norm,
                                             lay_out_layer_norm,
                                             reshape_layer_norm,
                                             run_layer_norm};
