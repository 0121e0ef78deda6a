/* Operators that make a pattern: Range, EyeLike, OneHot and Trilu. */
#include <math.h>

#include "base/parallel.h"
#include "ops/shape/common.h"

/* Any count above the limit stands for all of them. */
static int64_t integer_range_count(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start) return 0;
    uint64_t span =
        delta > 0 ? (uint64_t)limit - (uint64_t)start : (uint64_t)start - (uint64_t)limit;
    uint64_t count = (span - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
    return count > HR_MAX_ELEMENTS ? HR_MAX_ELEMENTS + 1 : (int64_t)count;
}

static hr_status count_range(const hr_tensor *const *bounds, int64_t *out_count) {
    double delta = hr_tensor_float(bounds[2], 0);
    if (delta == 0) return hr_fail(HR_INVALID, "delta is 0");
    if (!hr_dtype_is_float(bounds[0]->dtype)) {
        *out_count = integer_range_count(hr_tensor_int(bounds[0], 0), hr_tensor_int(bounds[1], 0),
                                         hr_tensor_int(bounds[2], 0));
        return HR_OK;
    }
    double count = ceil((hr_tensor_float(bounds[1], 0) - hr_tensor_float(bounds[0], 0)) / delta);
    if (!(count <= (double)HR_MAX_ELEMENTS))
        return hr_fail(HR_INVALID, "the range would have %g elements", count);
    *out_count = (int64_t)fmax(count, 0);
    return HR_OK;
}

static bool is_constant_equal(const hr_tensor *scalar, double value) {
    return scalar->data && hr_tensor_float(scalar, 0) == value;
}

static hr_status infer_range(hr_call *call) {
    const hr_tensor *const *in = call->in;
    int64_t count = HR_UNKNOWN;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS | HR_INDICES | HR_TYPE(HR_I16)));
    HR_TRY(hr_expect_same_type(call, 0, 3));
    for (int i = 0; i < 3; i++) HR_TRY(hr_expect_count(call, i, 1));
    if (in[0]->data && in[1]->data && in[2]->data)
        HR_TRY(count_range(in, &count));
    else if (is_constant_equal(in[0], 0) && is_constant_equal(in[2], 1))
        hr_operand_size(in[1], 0, &count);
    hr_set_output(call, 0, in[0]->dtype, &(hr_shape){1, {count}});
    return HR_OK;
}

/* Works in i64 or f64, a part at a time. */
static hr_status run_range(const hr_call *call) {
    enum { PART = 256 };
    const hr_tensor *y = call->out[0];
    bool is_float = hr_dtype_is_float(y->dtype);
    double real_start = hr_tensor_float(call->in[0], 0),
           real_delta = hr_tensor_float(call->in[2], 0);
    uint64_t start = hr_tensor_int(call->in[0], 0), delta = hr_tensor_int(call->in[2], 0);
    union {
        double reals[PART];
        uint64_t integers[PART];
    } part;
    for (int64_t done = 0; done < y->shape.dims[0]; done += PART) {
        int count = (int)hr_min(PART, y->shape.dims[0] - done);
        if (is_float)
            for (int i = 0; i < count; i++)
                part.reals[i] = real_start + ((double)done + i) * real_delta;
        else
            for (int i = 0; i < count; i++) part.integers[i] = start + (done + i) * delta;
        hr_convert(hr_element_at(y, done), y->dtype, &part, is_float ? HR_F64 : HR_I64, count);
    }
    return HR_OK;
}

static hr_status infer_eye_like(hr_call *call) {
    hr_dtype dtype;
    HR_TRY(hr_expect_rank(call, 0, 2, 2));
    HR_TRY(hr_attr_dtype(call->node, "dtype", call->in[0]->dtype, HR_ANY_TYPE, &dtype));
    hr_set_output(call, 0, dtype, &call->in[0]->shape);
    return HR_OK;
}

static hr_status run_eye_like(const hr_call *call) {
    const hr_tensor *y = call->out[0];
    int64_t rows = y->shape.dims[0], columns = y->shape.dims[1];
    int64_t shift = hr_clamp(hr_attr_int(call->node, "k", 0), -rows, columns);
    hr_tensor_fill(y, NULL);
    for (int64_t row = hr_max(-shift, 0); row < hr_min(rows, columns - shift); row++)
        hr_tensor_set_float(call->out[0], row * columns + row + shift, 1);
    return HR_OK;
}

static hr_status infer_one_hot(hr_call *call) {
    hr_shape shape = call->in[0]->shape;
    int64_t depth;
    int axis;
    HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    HR_TRY(hr_expect_type(call, 1, HR_NUMBERS));
    HR_TRY(hr_expect_count(call, 1, 1));
    HR_TRY(hr_expect_count(call, 2, 2));
    HR_TRY(hr_axis_of(call, -1, shape.rank + 1, &axis));
    if (hr_operand_size(call->in[1], 0, &depth) && depth < 0)
        return hr_fail(HR_INVALID, "the depth is %" PRId64 "; expected 0 or more", depth);
    call->scratch_bytes = (size_t)hr_max(hr_shape_count(&shape), 0) * sizeof(int64_t);
    HR_TRY(hr_shape_insert(&shape, axis, depth));
    hr_set_output(call, 0, call->in[2]->dtype, &shape);
    return HR_OK;
}

/* An index out of range leaves its whole line at the off value. */
static hr_status run_one_hot(const hr_call *call) {
    const hr_tensor *y = call->out[0], *values = call->in[2];
    hr_lines sizes = hr_lines_along(&y->shape, hr_checked_axis(call, -1, y->shape.rank));
    int64_t *indices = call->scratch, size = (int64_t)hr_dtype_size(y->dtype);
    const char *on = hr_element_at(values, 1);
    hr_convert(indices, HR_I64, call->in[0]->data, call->in[0]->dtype, sizes.outer * sizes.inner);
    hr_tensor_fill(y, values->data);
    for (int64_t outer = 0; outer < sizes.outer; outer++) {
        for (int64_t inner = 0; inner < sizes.inner; inner++, indices++) {
            int64_t index = *indices < 0 ? *indices + sizes.length : *indices;
            if (index < 0 || index >= sizes.length) continue;
            memcpy((char *)y->data + ((outer * sizes.length + index) * sizes.inner + inner) * size,
                   on, size);
        }
    }
    return HR_OK;
}

static hr_status infer_trilu(hr_call *call) {
    HR_TRY(hr_expect_rank(call, 0, 2, HR_MAX_RANK));
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    HR_TRY(hr_expect_count(call, 1, 1));
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[0]->shape);
    return HR_OK;
}

typedef struct triangle_job {
    const char *from;
    char *to;
    int64_t rows, columns, shift, size;
    bool is_upper;
} triangle_job;

static void copy_triangle_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const triangle_job *job = argument;
    int64_t bytes = job->columns * job->size;
    for (int64_t row = begin; row < end; row++) {
        int64_t diagonal = row % job->rows + job->shift;
        int64_t left = hr_clamp(diagonal + !job->is_upper, 0, job->columns) * job->size;
        int64_t kept = job->is_upper ? bytes - left : left;
        int64_t first_kept = row * bytes + (job->is_upper ? left : 0);
        memcpy(job->to + first_kept, job->from + first_kept, kept);
        memset(job->to + row * bytes + (job->is_upper ? 0 : left), 0, bytes - kept);
    }
}

static hr_status run_trilu(const hr_call *call) {
    const hr_tensor *x = call->in[0], *shift = hr_call_input(call, 1);
    int last = x->shape.rank - 1;
    int64_t rows = x->shape.dims[last - 1], columns = x->shape.dims[last];
    triangle_job job = {x->data,
                        call->out[0]->data,
                        rows,
                        columns,
                        .shift = shift ? hr_clamp(hr_tensor_int(shift, 0), -rows, columns) : 0,
                        .size = (int64_t)hr_dtype_size(x->dtype),
                        .is_upper = hr_attr_int(call->node, "upper", 1)};
    hr_parallel_for(hr_shape_product(&x->shape, 0, last), columns, copy_triangle_rows, &job);
    return HR_OK;
}

static void trilu_gradient(hr_backward *b) {
    b->in_grads[0] = hr_emit(b->emitter, "Trilu", HR_IN(b->out_grads[0], hr_node_input(b->node, 1)),
                             b->node->attrs);
}

const hr_op hr_generate_ops[] = {
    {"Range", "stash_type:i", 3, 3, .flags = HR_OP_TAKES_HALF,
     .shape_operands = 1 << 0 | 1 << 1 | 1 << 2, .infer = infer_range, .run = run_range},
    {"EyeLike", "dtype:i k:i", 1, 1, .flags = HR_OP_READS_SHAPE_ONLY, .infer = infer_eye_like,
     .run = run_eye_like},
    {"OneHot", "axis:i", 3, 3, .flags = HR_OP_TAKES_HALF, .shape_operands = 1 << 1,
     .infer = infer_one_hot, .run = run_one_hot},
    {"Trilu", "upper:i", 1, 2, .flags = HR_OP_MOVES_DATA, .infer = infer_trilu, .run = run_trilu,
     .gradient = trilu_gradient},
    {0},
};
