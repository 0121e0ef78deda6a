/* Sums and means over axes that are next to each other in memory, global average pooling among
 * them. */
#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/simd.h"
#include "ops/rules.h"

enum { COLUMN_GROUP = 64, FEWEST_PART_ROWS = 64 };

typedef struct params {
    uint32_t axes;
} params;

/* The input is [outer][length][inner] in memory. */
typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    int64_t outer, length, inner;
    int64_t parts; /* of the length, where there are too few sums for the threads */
    float divisor;
} state;

static bool are_adjacent(uint32_t axes, hr_format format, int rank) {
    uint32_t positions = 0;
    for (int position = 0; position < rank; position++)
        positions |= (axes >> hr_format_axis(format, position) & 1) << position;
    /* Adding its lowest bit clears a single run of bits. */
    return ((positions + (positions & -positions)) & positions) == 0;
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    params *p = step->params;
    int rank = node->inputs[0]->tensor.shape.rank;
    if (!hr_simd_takes_images(step)) return false;
    const uint32_t all = (1u << rank) - 1, batch_and_channels = 1u << 0 | 1u << 1;
    p->axes =
        hr_node_is(node, "GlobalAveragePool") ? all & ~batch_and_channels : hr_reduced_axes(node);
    if (!p->axes || !are_adjacent(p->axes, HR_ROW_MAJOR_FORMAT, rank))
        return hr_step_decline(step, "the axes are not one constant run");
    hr_step_add_input(step, node->inputs[0]);
    return true;
}

static void lay_out(hr_step *step) {
    uint32_t axes = ((const params *)step->params)->axes;
    hr_format *format = &step->inputs[0].format;
    int rank = step->inputs[0].value->tensor.shape.rank,
        out_rank = step->outputs[0].value->tensor.shape.rank;
    if (format->block || !are_adjacent(axes, *format, rank)) *format = HR_ROW_MAJOR_FORMAT;
    int order[HR_MAX_RANK], count = 0;
    for (int position = 0; position < rank; position++) {
        int axis = hr_format_axis(*format, position);
        if (out_rank == rank)
            order[count++] = axis;
        else if (!(axes >> axis & 1))
            order[count++] = axis - __builtin_popcount(axes & ((1u << axis) - 1));
    }
    step->outputs[0].format = hr_format_of_order(order, out_rank);
}

static int64_t task_count(const state *s) {
    return s->outer * s->parts * hr_ceil_div(s->inner, COLUMN_GROUP);
}

static int64_t task_cost(const state *s) {
    return s->length / s->parts * hr_min(s->inner, COLUMN_GROUP) / 2 + 4;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_step *step = binding->step;
    const hr_shape *x = &binding->in[0]->shape;
    *s = (state){hr_cpu_descriptor(), binding, 1, 1, 1, 1};
    int64_t *unreduced = &s->outer;
    for (int position = 0; position < x->rank; position++) {
        int axis = hr_format_axis(step->inputs[0].format, position);
        bool is_reduced = ((const params *)step->params)->axes >> axis & 1;
        if (is_reduced) unreduced = &s->inner;
        if (is_reduced)
            s->length *= x->dims[axis];
        else
            *unreduced *= x->dims[axis];
    }
    s->divisor = hr_node_is(step->nodes[0], "ReduceSum") ? 1 : (float)s->length;
    const int64_t tasks = hr_max(task_count(s), 1), threads = hr_threads_for(tasks * task_cost(s));
    if (s->inner > 1)
        s->parts = hr_clamp(threads / tasks, 1, hr_max(s->length / FEWEST_PART_ROWS, 1));
    if (s->parts > 1)
        binding->scratch_bytes = (size_t)(s->outer * s->parts * s->inner) * sizeof(float);
    return HR_OK;
}

/* A task is a group of the columns of one part of one outer index. */
static void sum_parts(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    float *x = s->binding->in[0]->data,
          *y = s->parts > 1 ? s->binding->scratch : s->binding->out[0]->data;
    const float divisor = s->parts > 1 ? 1 : s->divisor;
    const int64_t groups = hr_ceil_div(s->inner, COLUMN_GROUP);
    for (int64_t task = begin, count; task < end; task += count) {
        const int64_t part = task / groups, first = task % groups * COLUMN_GROUP,
                      row = part * s->length / s->parts,
                      rows = (part + 1) * s->length / s->parts - row;
        count = hr_min(end - task, groups - task % groups);
        s->simd->sum_rows(y + part * s->inner + first,
                          (hr_rows){x + row * s->inner + first, s->inner, 1}, NULL, rows,
                          hr_min(count * COLUMN_GROUP, s->inner - first), divisor);
    }
}

/* Where the reduced axes are the innermost. */
static void sum_runs(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    float *x = s->binding->in[0]->data, *y = s->binding->out[0]->data;
    for (int64_t i = begin; i < end; i++)
        y[i] = s->simd->sum(x + i * s->length, s->length) / s->divisor;
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(task_count(s), task_cost(s), s->inner == 1 ? sum_runs : sum_parts, s);
    for (int64_t i = 0; s->parts > 1 && i < s->outer; i++)
        s->simd->sum_rows(
            (float *)binding->out[0]->data + i * s->inner,
            (hr_rows){(float *)binding->scratch + i * s->parts * s->inner, s->inner, 1}, NULL,
            s->parts, s->inner, s->divisor);
    return HR_OK;
}

const hr_kernel hr_simd_reduce_kernel = {
    .name = "simd_reduce",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"GlobalAveragePool", "ReduceSum", "ReduceMean", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
