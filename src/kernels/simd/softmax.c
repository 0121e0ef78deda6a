/* Softmax along any axis, which is made the innermost in memory. */
#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/simd.h"

enum { BLOCK_FLOATS = 2048, MOST_ROWS = 64 };

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    int64_t rows, length;
} state;

static int softmax_axis(const hr_step *step) {
    int rank = step->nodes[0]->inputs[0]->tensor.shape.rank;
    return (int)((hr_attr_int(step->nodes[0], "axis", -1) + rank) % rank);
}

static bool accepts(hr_step *step) {
    if (!hr_simd_takes_images(step)) return false;
    const hr_shape *shape = &step->nodes[0]->inputs[0]->tensor.shape;
    if (shape->rank == 0) return false;
    hr_step_add_input(step, step->nodes[0]->inputs[0]);
    return true;
}

/* The axis becomes the innermost, and the others keep their order. */
static void lay_out(hr_step *step) {
    int rank = step->inputs[0].value->tensor.shape.rank, axis = softmax_axis(step),
        order[HR_MAX_RANK], count = 0;
    for (int position = 0; position < rank; position++)
        if (hr_format_axis(step->inputs[0].format, position) != axis)
            order[count++] = hr_format_axis(step->inputs[0].format, position);
    order[count] = axis;
    step->inputs[0].format = step->outputs[0].format = hr_format_of_order(order, rank);
    step->in_place = 1;
}

static hr_status reshape(hr_binding *binding) {
    const hr_shape *shape = &binding->in[0]->shape;
    int64_t length = shape->dims[softmax_axis(binding->step)];
    *(state *)binding->state =
        (state){hr_cpu_descriptor(), binding, hr_shape_count(shape) / length, length};
    return HR_OK;
}

static void softmax_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const int64_t most = hr_clamp(BLOCK_FLOATS / s->length, 1, MOST_ROWS);
    float largest[MOST_ROWS], factors[MOST_ROWS];
    for (int64_t row = begin; row < end; row += most) {
        const int64_t rows = hr_min(most, end - row);
        const hr_rows x = {(float *)s->binding->in[0]->data + row * s->length, s->length, 1},
                      y = {(float *)s->binding->out[0]->data + row * s->length, s->length, 1};
        s->simd->exponentials(y, x, rows, s->length, 1, largest, factors);
        for (int64_t i = 0; i < rows; i++) factors[i] = 1 / factors[i];
        s->simd->combine(HR_POST_MUL, y, y, (hr_rows){factors, 1, 0}, rows, s->length);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->rows, 3 * s->length + 16, softmax_rows, s);
    return HR_OK;
}

const hr_kernel hr_simd_softmax_kernel = {
    .name = "simd_softmax",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Softmax", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
