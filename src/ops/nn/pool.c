#include "ops/nn/pool.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/emit.h"
#include "ops/rules.h"

enum { LARGEST_ADAPTIVE_OUTPUT = 1 << 20 };

typedef enum reach { SLIDING, GLOBAL, ADAPTIVE } reach;

typedef struct variant {
    reach reach;
    hr_pooling_mode mode; /* unless adaptive */
} variant;

/* ---- Geometry ---- */

static hr_status adapt_window(const hr_shape *x, const int64_t *sizes, hr_pooling *pooling) {
    int rank = (int)hr_min(x->rank - 2, HR_MAX_SPATIAL);
    pooling->window.rank = rank;
    for (int a = 0; a < HR_MAX_SPATIAL; a++) {
        int i = a - (HR_MAX_SPATIAL - rank), last = x->rank - rank + i;
        int64_t in = i < 0 ? 1 : hr_shape_product(x, i ? last : 2, last + 1),
                out = i < 0 ? 1 : sizes[i];
        if (out < 1 || out > LARGEST_ADAPTIVE_OUTPUT)
            return hr_fail(HR_INVALID,
                           "attribute 'output_size' holds %" PRId64 "; expected 1 to %d", out,
                           LARGEST_ADAPTIVE_OUTPUT);
        int64_t kernel = in < 0 ? HR_UNKNOWN : in / out;
        pooling->window.axes[a] = (hr_window_axis){in, out, kernel, out == 1 ? 1 : kernel, 1};
        pooling->is_irregular |= in == 0 || (out > 1 && (in < 0 || in % out));
    }
    return HR_OK;
}

static hr_status read_adaptive(const hr_node *node, const hr_shape *x, hr_pooling *pooling) {
    const int64_t *sizes;
    int count = hr_attr_ints(node, "output_size", &sizes), mode;
    HR_TRY(hr_attr_choice(node, "mode", (const char *const[]){"avg", "max", NULL}, &mode));
    pooling->mode = (hr_pooling_mode)mode;
    if (count < 1 || count > HR_MAX_SPATIAL || count != x->rank - 2)
        return hr_fail(HR_INVALID,
                       "attribute 'output_size' has %d values for an input %s; expected one for "
                       "each of 1 to %d spatial dimensions",
                       count, hr_shape_show(x).text, HR_MAX_SPATIAL);
    return adapt_window(x, sizes, pooling);
}

hr_status hr_pooling_of(const hr_node *node, const hr_shape *x, hr_pooling *out_pooling) {
    const variant *kind = node->op->variant;
    *out_pooling =
        (hr_pooling){kind->mode, .counts_padding = hr_attr_int(node, "count_include_pad", 0),
                     .power = hr_attr_int(node, "p", 2)};
    if (out_pooling->power < 1)
        return hr_fail(HR_INVALID, "attribute 'p' is %" PRId64 "; expected at least 1",
                       out_pooling->power);
    if (kind->reach == SLIDING) return hr_window_of(node, x, NULL, &out_pooling->window);
    if (kind->reach == ADAPTIVE) return read_adaptive(node, x, out_pooling);
    if (x->rank < 2)
        return hr_fail(HR_INVALID, "the input is %s; expected rank 2 or more",
                       hr_shape_show(x).text);
    return adapt_window(x, (const int64_t[]){1, 1, 1}, out_pooling);
}

/* How many of the taps lie less than `distance` after the first. */
static int64_t taps_within(const hr_window_axis *axis, int64_t distance) {
    if (distance > (axis->kernel - 1) * axis->dilation) return axis->kernel;
    return distance <= 0 ? 0 : hr_ceil_div(distance, axis->dilation);
}

hr_pooling_span hr_pooling_span_of(const hr_pooling *pooling, int axis, int64_t output) {
    const hr_window_axis *a = &pooling->window.axes[axis];
    if (pooling->is_irregular) {
        int64_t first = output * a->in / a->out,
                count = hr_ceil_div((output + 1) * a->in, a->out) - first;
        return (hr_pooling_span){first, count, count};
    }
    int64_t start = output * a->stride - a->pad_begin, skipped = taps_within(a, -start);
    int64_t count = taps_within(a, a->in - start) - skipped;
    return (hr_pooling_span){count ? start + skipped * a->dilation : 0, count,
                             pooling->counts_padding ? taps_within(a, a->in + a->pad_end - start)
                                                     : count};
}

/* ---- Reference kernel ---- */

/* The inputs of one output. */
typedef struct box {
    int64_t output, plane_start;
    int64_t first; /* in the plane */
    int64_t counts[HR_MAX_SPATIAL], steps[HR_MAX_SPATIAL];
    double divisor;
    bool is_empty;
} box;

/* Declares `at`, which takes each offset in the plane in row-major order. */
#define FOR_EACH_OFFSET(b)                                                                         \
    for (int64_t d = 0; d < (b)->counts[0]; d++)                                                   \
        for (int64_t h = 0; h < (b)->counts[1]; h++)                                               \
            for (int64_t w = 0, at = (b)->first + d * (b)->steps[0] + h * (b)->steps[1];           \
                 w < (b)->counts[2]; w++, at += (b)->steps[2])

typedef struct job job;
typedef void box_function(const job *j, const box *b);

struct job {
    hr_pooling pooling;
    box_function *function;
    const void *x;
    void *y;          /* dy, going backward */
    void *dx;         /* NULL going forward */
    int64_t *indices; /* may be NULL */
    bool reports_column_major;
};

static int64_t reported_index(const job *j, int64_t offset) {
    if (!j->reports_column_major) return offset;
    const hr_window_axis *axes = j->pooling.window.axes;
    int64_t w = offset % axes[2].in, h = offset / axes[2].in % axes[1].in,
            d = offset / axes[2].in / axes[1].in;
    return (w * axes[1].in + h) * axes[0].in + d;
}

#define TEMPLATE "ops/nn/pool.inc"
#include "ops/common/each_float.inc"

#define T int8_t
#define TYPED(name) name##_i8
#define LOWEST INT8_MIN
#include "ops/nn/pool_max.inc"
#undef T
#undef TYPED
#undef LOWEST

#define T uint8_t
#define TYPED(name) name##_u8
#define LOWEST 0
#include "ops/nn/pool_max.inc"

static void pool_row(const job *j, hr_pooling_span depth, hr_pooling_span height, box *b) {
    const hr_window_axis *axes = j->pooling.window.axes;
    b->counts[1] = height.count;
    for (int64_t w = 0; w < axes[2].out; w++, b->output++) {
        hr_pooling_span width = hr_pooling_span_of(&j->pooling, 2, w);
        b->counts[2] = width.count;
        b->first = (depth.first * axes[1].in + height.first) * axes[2].in + width.first;
        b->divisor = (double)depth.divisor * (double)height.divisor * (double)width.divisor;
        b->is_empty = !depth.count || !height.count || !width.count;
        /* An empty tensor's other axes may be of any length, so they must not be walked. */
        b->counts[0] = b->is_empty ? 0 : depth.count;
        j->function(j, b);
    }
}

static void pool_planes(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_window_axis *axes = j->pooling.window.axes;
    box b = {.output = begin * axes[0].out * axes[1].out * axes[2].out,
             .steps = {axes[0].dilation * axes[1].in * axes[2].in, axes[1].dilation * axes[2].in,
                       axes[2].dilation}};
    for (int64_t plane = begin; plane < end; plane++) {
        b.plane_start = plane * axes[0].in * axes[1].in * axes[2].in;
        for (int64_t d = 0; d < axes[0].out; d++)
            for (int64_t h = 0; h < axes[1].out; h++)
                pool_row(j, hr_pooling_span_of(&j->pooling, 0, d),
                         hr_pooling_span_of(&j->pooling, 1, h), &b);
    }
}

static bool is_gradient(const hr_call *call) {
    return call->in_count == 2;
}

static hr_status run(const hr_call *call) {
    bool is_backward = is_gradient(call);
    const hr_tensor *x = call->in[is_backward], *y = is_backward ? call->in[0] : call->out[0];
    job j = {.x = x->data,
             .y = y->data,
             .dx = is_backward ? call->out[0]->data : NULL,
             .indices = call->out_count > 1 ? call->out[1]->data : NULL,
             .reports_column_major = hr_attr_int(call->node, "storage_order", 0)};
    HR_TRY(hr_pooling_of(call->node, &x->shape, &j.pooling));
    if (hr_dtype_is_float(x->dtype))
        j.function = FOR_FLOAT(x->dtype, functions)[j.pooling.mode][is_backward];
    else
        j.function = x->dtype == HR_I8 ? max_forward_i8 : max_forward_u8;
    if (is_backward) memset(j.dx, 0, hr_tensor_bytes(call->out[0]));
    hr_parallel_for(hr_shape_product(&x->shape, 0, 2),
                    4 * hr_shape_product(&x->shape, 2, x->shape.rank), pool_planes, &j);
    return HR_OK;
}

/* ---- Records ---- */

static hr_status infer(hr_call *call) {
    const hr_tensor *x = call->in[is_gradient(call)];
    hr_pooling pooling;
    HR_TRY(hr_pooling_of(call->node, &x->shape, &pooling));
    bool takes_bytes = pooling.mode == HR_POOLING_MAX && !is_gradient(call);
    HR_TRY(
        hr_expect_type(call, 0, HR_FLOATS | (takes_bytes ? HR_TYPE(HR_I8) | HR_TYPE(HR_U8) : 0)));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    hr_shape y = hr_window_output(&pooling.window, x->shape.dims[0], x->shape.dims[1]);
    while (y.rank < x->shape.rank) y.dims[y.rank++] = 1;
    if (pooling.is_irregular && hr_shape_count(&x->shape) == 0 && hr_shape_count(&y) > 0)
        return hr_fail(HR_INVALID, "the input is %s; expected something to pool",
                       hr_shape_show(&x->shape).text);
    hr_set_output(call, 0, x->dtype, is_gradient(call) ? &x->shape : &y);
    hr_set_output(call, 1, HR_I64, &y);
    return is_gradient(call) ? hr_expect_shape(call, 0, &y) : HR_OK;
}

static double flops(const hr_call *call) {
    const hr_shape *x = &call->in[is_gradient(call)]->shape;
    hr_pooling pooling;
    if (hr_pooling_of(call->node, x, &pooling) != HR_OK) return 0;
    double count = (double)hr_shape_product(x, 0, 2);
    for (int a = 0; a < HR_MAX_SPATIAL; a++)
        count *=
            (double)pooling.window.axes[a].out * (double)hr_max(pooling.window.axes[a].kernel, 1);
    return count;
}

static void gradient(hr_backward *b) {
    char name[32];
    snprintf(name, sizeof name, "%sGrad", b->node->op->name);
    if (b->out_grads[0])
        b->in_grads[0] =
            hr_emit(b->emitter, name, HR_IN(b->out_grads[0], b->node->inputs[0]), b->node->attrs);
}

#define WINDOW                                                                                     \
    "auto_pad:s ceil_mode:i dilations:I keep_last_window:i kernel_shape:I! pads:I strides:I "
#define KERNEL(reach, mode)                                                                        \
    .variant = &(const variant){reach, mode}, .infer = infer, .run = run, .flops = flops
#define POOL(name, attributes, outputs, flags, reach, mode)                                        \
    {                                                                                              \
        name, attributes, 1, 1, outputs,                                                           \
            HR_OP_KEEPS_ROWS | HR_OP_KEEPS_COUNTS | HR_OP_REDUCES | (flags), KERNEL(reach, mode),  \
            .gradient = gradient                                                                   \
    }
#define POOL_GRAD(name, attributes, reach, mode)                                                   \
    { name "Grad", attributes, 2, 2, 1, HR_OP_NOT_ONNX, KERNEL(reach, mode), .is_gradient = true }
#define POOL_AND_GRAD(name, attributes, outputs, flags, reach, mode)                               \
    POOL(name, attributes, outputs, flags, reach, mode), POOL_GRAD(name, attributes, reach, mode)

const hr_op hr_pool_ops[] = {
    POOL_AND_GRAD("MaxPool", WINDOW "storage_order:i", 2, HR_OP_SUITS_BF16, SLIDING,
                  HR_POOLING_MAX),
    POOL_AND_GRAD("AveragePool", WINDOW "count_include_pad:i", 1, HR_OP_SUITS_BF16, SLIDING,
                  HR_POOLING_AVERAGE),
    POOL_AND_GRAD("LpPool", WINDOW "p:i", 1, 0, SLIDING, HR_POOLING_LP),
    POOL_AND_GRAD("GlobalMaxPool", "", 1, 0, GLOBAL, HR_POOLING_MAX),
    POOL_AND_GRAD("GlobalAveragePool", "", 1, HR_OP_SUITS_BF16, GLOBAL, HR_POOLING_AVERAGE),
    POOL_AND_GRAD("AdaptivePool", "mode:s output_size:I!", 1, HR_OP_NOT_ONNX, ADAPTIVE,
                  HR_POOLING_AVERAGE),
    {0},
};
