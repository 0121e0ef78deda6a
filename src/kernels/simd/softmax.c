/* Softmax and LogSoftmax along any axis. */
#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/simd.h"

enum { BLOCK_FLOATS = 2048, MOST_ROWS = 64, FEWEST_COLUMNS = 8, TASK_COLUMNS = 256 };

/* The data is [outer][length][inner] in memory. */
typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    int64_t outer, length, inner;
    bool is_log;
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

/* Unless the axes inside it fill vectors, the axis becomes the innermost. */
static void lay_out(hr_step *step) {
    const hr_shape *shape = &step->inputs[0].value->tensor.shape;
    hr_format *format = &step->inputs[0].format;
    int axis = softmax_axis(step), order[HR_MAX_RANK], count = 0;
    double inner = 0;
    for (int position = 0; position < shape->rank; position++) {
        const int own = hr_format_axis(*format, position);
        if (own != axis) order[count++] = own;
        inner = own == axis
                    ? 1
                    : inner * (shape->dims[own] < 0 ? FEWEST_COLUMNS : (double)shape->dims[own]);
    }
    order[count] = axis;
    if (format->block || inner < FEWEST_COLUMNS) *format = hr_format_of_order(order, shape->rank);
    step->outputs[0].format = *format;
    step->in_place = 1;
}

static hr_status reshape(hr_binding *binding) {
    const hr_step *step = binding->step;
    const hr_shape *shape = &binding->in[0]->shape;
    const int axis = softmax_axis(step);
    int64_t inner = 1;
    for (int position = shape->rank - 1; hr_format_axis(step->inputs[0].format, position) != axis;
         position--)
        inner *= shape->dims[hr_format_axis(step->inputs[0].format, position)];
    *(state *)binding->state =
        (state){hr_cpu_descriptor(), binding, hr_shape_count(shape) / shape->dims[axis] / inner,
                shape->dims[axis],   inner,   hr_node_is(step->nodes[0], "LogSoftmax")};
    return HR_OK;
}

static void softmax_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const int64_t most = hr_clamp(BLOCK_FLOATS / s->length, 1, MOST_ROWS);
    float largest[MOST_ROWS], sums[MOST_ROWS];
    for (int64_t row = begin; row < end; row += most) {
        const int64_t rows = hr_min(most, end - row);
        const hr_rows x = {(float *)s->binding->in[0]->data + row * s->length, s->length, 1},
                      y = {(float *)s->binding->out[0]->data + row * s->length, s->length, 1},
                      all_sums = {sums, 0, 1};
        if (s->is_log) {
            s->simd->log_softmax(y.data, x.data, rows, s->length);
            continue;
        }
        s->simd->exponentials(y, x, rows, s->length, 1, largest, sums);
        s->simd->activate((hr_activation){HR_ACT_RECIPROCAL}, all_sums, all_sums, 1, rows);
        s->simd->combine(HR_POST_MUL, y, y, (hr_rows){sums, 1, 0}, rows, s->length);
    }
}

static void softmax_columns(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const int64_t across = hr_ceil_div(s->inner, TASK_COLUMNS);
    for (int64_t task = begin; task < end; task++) {
        const int64_t column = task % across * TASK_COLUMNS,
                      at = task / across * s->length * s->inner + column;
        s->simd->softmax_columns(s->is_log, (float *)s->binding->out[0]->data + at,
                                 (hr_rows){(float *)s->binding->in[0]->data + at, s->inner, 1},
                                 s->length, hr_min(TASK_COLUMNS, s->inner - column));
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->outer * hr_ceil_div(s->inner, TASK_COLUMNS),
                    3 * s->length * hr_min(s->inner, TASK_COLUMNS) + 16,
                    s->inner == 1 ? softmax_rows : softmax_columns, s);
    return HR_OK;
}

const hr_kernel hr_simd_softmax_kernel = {
    .name = "simd_softmax",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Softmax", "LogSoftmax", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
