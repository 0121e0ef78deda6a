/* Convolution along sequences. The context of row t is the `context_length` rows from
 * t + `context_start` on, side by side, with zeros for those outside the sequence.
 *
 *   SequenceContext(x [T, D], offsets)                  [T, length * D]
 *   SequenceContextGrad(dy [T, length * D], offsets)    [T, D]
 *   SequenceConv(x, offsets, filter [length * D, N])    the contexts times the filter */
#include <inttypes.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/emit.h"
#include "ops/lod/offsets.h"

enum { LONGEST_CONTEXT = 1 << 20 };

typedef struct context_job {
    const void *in, *filter;
    void *out;
    const hr_tensor *offsets;
    int64_t start, length, width, filters;
    size_t element_size;
} context_job;

typedef struct row_range {
    int64_t begin, end;
} row_range;

/* Of the job's `length` rows from row + shift on, those in the same sequence as `row`. */
static row_range rows_within_sequence(const context_job *job, int64_t row, int64_t shift) {
    const int64_t *bounds =
        (const int64_t *)job->offsets->data + hr_sequence_of_row(job->offsets, row);
    return (row_range){hr_max(row + shift, bounds[0]),
                       hr_min(row + shift + job->length, bounds[1])};
}

#define TEMPLATE "ops/lod/conv.inc"
#include "ops/common/each_float.inc"

static void copy_contexts(void *argument, int64_t begin, int64_t end, int thread) {
    const context_job *job = argument;
    size_t row_bytes = job->width * job->element_size;
    for (int64_t row = begin; row < end; row++) {
        row_range context = rows_within_sequence(job, row, job->start);
        char *out = (char *)job->out + row * job->length * row_bytes;
        if (context.end - context.begin < job->length) memset(out, 0, job->length * row_bytes);
        if (context.end > context.begin)
            memcpy(out + (context.begin - row - job->start) * row_bytes,
                   (const char *)job->in + context.begin * row_bytes,
                   (context.end - context.begin) * row_bytes);
    }
}

/* Checks what the three operators share, and gives the context's length. */
static hr_status check_context(const hr_call *call, int64_t *out_length) {
    int64_t sequences, start = hr_attr_int(call->node, "context_start", 0);
    *out_length = hr_attr_int(call->node, "context_length", 0);
    if (*out_length < 1 || *out_length > LONGEST_CONTEXT || start < -LONGEST_CONTEXT ||
        start > LONGEST_CONTEXT)
        return hr_fail(HR_INVALID,
                       "a context of %" PRId64 " rows from %" PRId64
                       "; expected a positive length, and both within %d",
                       *out_length, start, LONGEST_CONTEXT);
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 2, 2));
    return hr_expect_offsets(call, 1, &sequences);
}

static hr_status infer_context(hr_call *call) {
    const hr_tensor *x = call->in[0], *filter = hr_call_input(call, 2);
    int64_t length;
    HR_TRY(check_context(call, &length));
    int64_t width = x->shape.dims[1] < 0 ? HR_UNKNOWN : x->shape.dims[1] * length;
    HR_TRY(hr_expect_type(call, 2, HR_TYPE(x->dtype)));
    HR_TRY(hr_expect_shape(call, 2, &(hr_shape){2, {width, HR_UNKNOWN}}));
    hr_set_output(call, 0, x->dtype,
                  &(hr_shape){2, {x->shape.dims[0], filter ? filter->shape.dims[1] : width}});
    return HR_OK;
}

static hr_status infer_context_grad(hr_call *call) {
    const hr_tensor *dy = call->in[0];
    int64_t length;
    HR_TRY(check_context(call, &length));
    int64_t width = dy->shape.dims[1];
    if (width >= 0 && width % length)
        return hr_fail(HR_INVALID, "contexts are %" PRId64 " wide; expected a multiple of %" PRId64,
                       width, length);
    hr_set_output(call, 0, dy->dtype,
                  &(hr_shape){2, {dy->shape.dims[0], width < 0 ? HR_UNKNOWN : width / length}});
    return HR_OK;
}

/* `rows` is whichever tensor is [T, D]. */
static hr_status run_rows(const hr_call *call, const hr_tensor *rows, hr_range_function *loop) {
    const hr_tensor *filter = hr_call_input(call, 2);
    HR_TRY(hr_check_sequences(call->in[1], rows));
    context_job job = {.in = call->in[0]->data,
                       .filter = filter ? filter->data : NULL,
                       .out = call->out[0]->data,
                       .offsets = call->in[1],
                       .start = hr_attr_int(call->node, "context_start", 0),
                       .length = hr_attr_int(call->node, "context_length", 0),
                       .width = rows->shape.dims[1],
                       .filters = filter ? filter->shape.dims[1] : 1,
                       .element_size = hr_dtype_size(rows->dtype)};
    hr_parallel_for(rows->shape.dims[0], job.length * job.width * job.filters, loop, &job);
    return HR_OK;
}

static hr_status run_context(const hr_call *call) {
    return run_rows(call, call->in[0], copy_contexts);
}

static hr_status run_context_grad(const hr_call *call) {
    return run_rows(call, call->out[0], FOR_FLOAT(call->in[0]->dtype, fold_contexts));
}

static hr_status run_conv(const hr_call *call) {
    return run_rows(call, call->in[0], FOR_FLOAT(call->in[0]->dtype, convolve));
}

static void context_gradient(hr_backward *backward) {
    const hr_node *node = backward->node;
    backward->in_grads[0] = hr_emit(backward->emitter, "SequenceContextGrad",
                                    HR_IN(backward->out_grads[0], node->inputs[1]), node->attrs);
}

static void conv_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *dy = backward->out_grads[0], *offsets = node->inputs[1];
    if (backward->is_wanted[0]) {
        hr_value *contexts =
            hr_emit(e, "Gemm", HR_IN(dy, node->inputs[2]), HR_ATTRS(hr_int("transB", 1)));
        backward->in_grads[0] =
            hr_emit(e, "SequenceContextGrad", HR_IN(contexts, offsets), node->attrs);
    }
    if (backward->is_wanted[2]) {
        hr_value *contexts =
            hr_emit(e, "SequenceContext", HR_IN(node->inputs[0], offsets), node->attrs);
        backward->in_grads[2] =
            hr_emit(e, "Gemm", HR_IN(contexts, dy), HR_ATTRS(hr_int("transA", 1)));
    }
}

static double conv_flops(const hr_call *call) {
    return 2 * (double)call->in[0]->shape.dims[0] * (double)hr_shape_count(&call->in[2]->shape);
}

static const char attributes[] = "context_start:i context_length:i!";
enum { FLAGS = HR_OP_NOT_ONNX | HR_OP_KEEPS_ROWS };

const hr_op hr_lod_conv_ops[] = {
    {"SequenceContext", attributes, 2, 2, .flags = FLAGS | HR_OP_TAKES_HALF, .infer = infer_context,
     .run = run_context, .gradient = context_gradient},
    {"SequenceContextGrad", attributes, 2, 2, .flags = FLAGS, .infer = infer_context_grad,
     .run = run_context_grad, .is_gradient = true},
    {"SequenceConv", attributes, 3, 3, .flags = FLAGS | HR_OP_GEMM_LIKE, .infer = infer_context,
     .run = run_conv, .gradient = conv_gradient, .flops = conv_flops, .roles = "--w"},
    {0},
};
