/* Sums, means and extremes over axes that are next to each other in memory, global pooling among
 * them. A square that only such a sum reads joins it. */
#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/simd.h"
#include "ops/rules.h"

enum { COLUMN_GROUP = 64, FEWEST_PART_ROWS = 64 };

typedef struct params {
    uint32_t axes;
    hr_fold fold;
    bool is_mean;
} params;

/* The input is [outer][length][inner] in memory. */
typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    int64_t outer, length, inner;
    int64_t parts; /* of the length, where there are too few sums for the threads */
    hr_fold fold;
    float divisor;
} state;

static bool are_adjacent(uint32_t axes, hr_format format, int rank) {
    uint32_t positions = 0;
    for (int position = 0; position < rank; position++)
        positions |= (axes >> hr_format_axis(format, position) & 1) << position;
    /* Adding its lowest bit clears a single run of bits. */
    return ((positions + (positions & -positions)) & positions) == 0;
}

/* Returns false for any other node. */
static bool describe(const hr_node *node, params *p) {
    static const struct {
        const char *op;
        hr_fold fold;
        bool is_mean, is_pool;
    } kinds[] = {{"ReduceSum", HR_FOLD_SUM},
                 {"ReduceMean", HR_FOLD_SUM, true},
                 {"ReduceMax", HR_FOLD_MAX},
                 {"ReduceMin", HR_FOLD_MIN},
                 {"GlobalAveragePool", HR_FOLD_SUM, true, true},
                 {"GlobalMaxPool", HR_FOLD_MAX, false, true}};
    for (int i = 0; i < HR_COUNT_OF(kinds); i++) {
        if (!hr_node_is(node, kinds[i].op)) continue;
        const uint32_t all = (1u << node->inputs[0]->tensor.shape.rank) - 1,
                       batch_and_channels = 1u << 0 | 1u << 1;
        *p = (params){kinds[i].is_pool ? all & ~batch_and_channels : hr_reduced_axes(node),
                      kinds[i].fold, kinds[i].is_mean};
        return true;
    }
    return false;
}

static bool accepts(hr_step *step) {
    hr_node *node = step->nodes[0];
    params *p = step->params;
    hr_activation square;
    if (!describe(node, p)) {
        if (!hr_activation_of(node, &square) || square.kind != HR_ACT_SQUARE) return false;
        node = hr_step_follower(step);
        if (!describe(node, p) || p->fold != HR_FOLD_SUM || node->inputs[0] != hr_step_result(step))
            return false;
        p->fold = HR_FOLD_SQUARES;
        hr_step_add_node(step, node);
    }
    if (!hr_simd_takes_images(step)) return false;
    if (!p->axes || !are_adjacent(p->axes, HR_ROW_MAJOR_FORMAT, node->inputs[0]->tensor.shape.rank))
        return hr_step_decline(step, "the axes are not one constant run");
    hr_step_add_input(step, step->nodes[0]->inputs[0]);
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
    const params *p = step->params;
    const hr_shape *x = &binding->in[0]->shape;
    *s = (state){hr_cpu_descriptor(), binding, 1, 1, 1, 1, p->fold};
    int64_t *unreduced = &s->outer;
    for (int position = 0; position < x->rank; position++) {
        int axis = hr_format_axis(step->inputs[0].format, position);
        bool is_reduced = p->axes >> axis & 1;
        if (is_reduced) unreduced = &s->inner;
        if (is_reduced)
            s->length *= x->dims[axis];
        else
            *unreduced *= x->dims[axis];
    }
    s->divisor = p->is_mean ? (float)s->length : 1;
    const int64_t tasks = hr_max(task_count(s), 1), threads = hr_threads_for(tasks * task_cost(s));
    if (s->inner > 1)
        s->parts = hr_clamp(threads / tasks, 1, hr_max(s->length / FEWEST_PART_ROWS, 1));
    if (s->parts > 1)
        binding->scratch_bytes = (size_t)(s->outer * s->parts * s->inner) * sizeof(float);
    return HR_OK;
}

/* A task is a group of the columns of one part of one outer index. */
static void fold_parts(void *argument, int64_t begin, int64_t end, int thread) {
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
        s->simd->fold_columns(s->fold, y + part * s->inner + first,
                              (hr_rows){x + row * s->inner + first, s->inner, 1}, NULL, rows,
                              hr_min(count * COLUMN_GROUP, s->inner - first), divisor);
    }
}

/* Where the reduced axes are the innermost. */
static void fold_runs(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    float *x = s->binding->in[0]->data, *y = s->binding->out[0]->data;
    s->simd->fold_rows(s->fold, y + begin, (hr_rows){x + begin * s->length, s->length}, NULL,
                       end - begin, s->length, s->divisor);
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(task_count(s), task_cost(s), s->inner == 1 ? fold_runs : fold_parts, s);
    for (int64_t i = 0; s->parts > 1 && i < s->outer; i++)
        s->simd->fold_columns(
            s->fold == HR_FOLD_SQUARES ? HR_FOLD_SUM : s->fold,
            (float *)binding->out[0]->data + i * s->inner,
            (hr_rows){(float *)binding->scratch + i * s->parts * s->inner, s->inner, 1}, NULL,
            s->parts, s->inner, s->divisor);
    return HR_OK;
}

const hr_kernel hr_simd_reduce_kernel = {
    .name = "simd_reduce",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"GlobalAveragePool", "ReduceSum", "GlobalMaxPool", "ReduceMean",
                                 "ReduceMax", "ReduceMin", "Mul", "Pow", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
