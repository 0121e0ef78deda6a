/* ArgMax, ArgMin and Hardmax: a reduction finds each line's extreme, and a search its place. NaN
 * beats every number. */
#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/elements.h"
#include "ops/common/lines.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduction.h"

typedef struct search {
    hr_lines lines;
    const void *x, *extremes;
    int64_t *places;
    bool wants_last;
} search;

#define TEMPLATE "ops/math/argmax.inc"
#include "ops/common/each_type.inc"

/* Room for 64 bits per line. */
static size_t bytes_per_lines(const hr_shape *shape, int axis) {
    hr_shape left = hr_reduced_shape(shape, 1u << axis, false);
    return hr_align(hr_max(hr_shape_count(&left), 0) * sizeof(int64_t));
}

static size_t search_scratch_bytes(const hr_shape *shape, int axis) {
    return bytes_per_lines(shape, axis) + hr_reduce_scratch_bytes(shape, 1u << axis);
}

static void find_extremes(const hr_tensor *x, int axis, hr_reducer reducer, search *job,
                          char *scratch) {
    static hr_range_function *const by_type[] = HR_BY_TYPE(search_lines);
    hr_reduce(reducer, x, 1u << axis, scratch, scratch + bytes_per_lines(&x->shape, axis));
    job->lines = hr_lines_along(&x->shape, axis);
    job->x = x->data;
    job->extremes = scratch;
    hr_parallel_for(job->lines.outer * job->lines.inner, job->lines.length, by_type[x->dtype], job);
}

static hr_status infer_arg(hr_call *call) {
    const hr_shape *x = &call->in[0]->shape;
    int axis;
    HR_TRY(hr_axis_of(call, 0, x->rank, &axis));
    hr_shape shape = hr_reduced_shape(x, 1u << axis, hr_attr_int(call->node, "keepdims", 1));
    if (x->dims[axis] == 0 && hr_shape_count(&shape) > 0)
        return hr_fail(HR_INVALID, "axis %d of %s is empty; expected at least one element", axis,
                       hr_shape_show(x).text);
    hr_set_output(call, 0, HR_I64, &shape);
    call->scratch_bytes = search_scratch_bytes(x, axis);
    return HR_OK;
}

static hr_status run_arg(const hr_call *call) {
    const hr_reducer *reducer = call->node->op->variant;
    int axis = hr_checked_axis(call, 0, call->in[0]->shape.rank);
    search job = {.places = call->out[0]->data,
                  .wants_last = hr_attr_int(call->node, "select_last_index", 0)};
    find_extremes(call->in[0], axis, *reducer, &job, call->scratch);
    return HR_OK;
}

static hr_status infer_hardmax(hr_call *call) {
    const hr_shape *x = &call->in[0]->shape;
    int axis;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_axis_of(call, -1, x->rank, &axis));
    hr_set_output(call, 0, call->in[0]->dtype, x);
    if (x->dims[axis] > 0)
        call->scratch_bytes = bytes_per_lines(x, axis) + search_scratch_bytes(x, axis);
    return HR_OK;
}

static hr_status run_hardmax(const hr_call *call) {
    hr_tensor *y = call->out[0];
    int axis = hr_checked_axis(call, -1, y->shape.rank);
    search job = {.places = call->scratch};
    find_extremes(call->in[0], axis, HR_REDUCE_MAX, &job,
                  (char *)call->scratch + bytes_per_lines(&y->shape, axis));
    memset(y->data, 0, hr_tensor_bytes(y));
    for (int64_t line = 0; line < job.lines.outer * job.lines.inner; line++) {
        int64_t offset = hr_line_start(job.lines, line) + job.places[line] * job.lines.inner;
        hr_set_real(y, offset, 1);
    }
    return HR_OK;
}

const hr_op hr_argmax_ops[] = {
    {"ArgMax", "axis:i keepdims:i select_last_index:i", 1, 1,
     .variant = &(const hr_reducer){HR_REDUCE_MAX}, .infer = infer_arg, .run = run_arg},
    {"ArgMin", "axis:i keepdims:i select_last_index:i", 1, 1,
     .variant = &(const hr_reducer){HR_REDUCE_MIN}, .infer = infer_arg, .run = run_arg},
    {"Hardmax", "axis:i", 1, 1, .flags = HR_OP_KEEPS_ROWS, .infer = infer_hardmax,
     .run = run_hardmax},
    {0},
};
