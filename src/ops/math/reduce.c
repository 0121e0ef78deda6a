/* The Reduce operators, and Unbroadcast(dy, shape), which sums dy over the axes along which that
 * shape was stretched. */
#include <inttypes.h>

#include "ops/common/gradient.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduction.h"

typedef struct reduce_variant {
    hr_reducer reducer;
    unsigned types;
} reduce_variant;

static bool keeps_dims(const hr_node *node) {
    return hr_attr_int(node, "keepdims", 1) != 0;
}

static int64_t listed_axis_count(const hr_tensor *list) {
    return list ? hr_shape_count(&list->shape) : 0;
}

/* `list` is NULL or empty, or has data. */
static hr_status read_axes(const hr_node *node, const hr_tensor *list, int rank,
                           uint32_t *out_axes) {
    *out_axes = 0;
    if (listed_axis_count(list) == 0) {
        if (!hr_attr_int(node, "noop_with_empty_axes", 0)) *out_axes = ~0u;
        return HR_OK;
    }
    int64_t values[HR_MAX_RANK];
    int count, axis;
    HR_TRY(hr_read_ints(list, values, &count));
    for (int i = 0; i < count; i++) { /* exporters do name an axis twice */
        HR_TRY(hr_resolve_axis(values[i], rank, &axis));
        *out_axes |= 1u << axis;
    }
    return HR_OK;
}

static hr_shape shape_for_unknown_axes(const hr_call *call) {
    const hr_shape *x = &call->in[0]->shape;
    hr_shape shape = {x->rank};
    if (!keeps_dims(call->node)) {
        int64_t count = listed_axis_count(call->in[1]);
        shape.rank = count < 0 || count > x->rank ? HR_UNKNOWN : x->rank - (int)count;
    }
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = HR_UNKNOWN;
    return shape;
}

static hr_status infer_reduce(hr_call *call) {
    const reduce_variant *self = call->node->op->variant;
    const hr_tensor *x = call->in[0], *list = hr_call_input(call, 1);
    HR_TRY(hr_expect_type(call, 0, self->types));
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    call->out[0]->dtype = x->dtype;
    if (listed_axis_count(list) != 0 && !list->data) {
        call->out[0]->shape = shape_for_unknown_axes(call);
        return HR_OK;
    }
    uint32_t axes;
    HR_TRY(read_axes(call->node, list, x->shape.rank, &axes));
    call->out[0]->shape = hr_reduced_shape(&x->shape, axes, keeps_dims(call->node));
    call->scratch_bytes = hr_reduce_scratch_bytes(&x->shape, axes);
    return HR_OK;
}

static hr_status run_reduce(const hr_call *call) {
    const reduce_variant *self = call->node->op->variant;
    uint32_t axes;
    HR_TRY(read_axes(call->node, hr_call_input(call, 1), call->in[0]->shape.rank, &axes));
    hr_reduce(self->reducer, call->in[0], axes, call->out[0]->data, call->scratch);
    return HR_OK;
}

/* The node's axes as Unsqueeze takes them: a vector that names none twice. */
static hr_value *emit_distinct_axes(hr_emitter *e, const hr_node *node) {
    hr_value *list = node->inputs[1];
    int rank = node->inputs[0]->tensor.shape.rank, count = 0;
    uint32_t axes;
    if (!list->tensor.data || rank < 0 || read_axes(node, &list->tensor, rank, &axes) != HR_OK)
        return list;
    int64_t distinct[HR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        if (axes >> axis & 1) distinct[count++] = axis;
    return hr_emit_ints(e, distinct, count);
}

/* Makes a value of the output's shape broadcast against the input. */
static hr_value *restore_axes(hr_emitter *e, const hr_node *node, hr_value *reduced) {
    hr_value *list = hr_node_input(node, 1);
    if (keeps_dims(node) || !list || listed_axis_count(&list->tensor) == 0) return reduced;
    return hr_emit_binary(e, "Unsqueeze", reduced, emit_distinct_axes(e, node));
}

static hr_value *spread(hr_emitter *e, const hr_node *node, hr_value *reduced) {
    return hr_emit_binary(e, "Expand", restore_axes(e, node, reduced),
                          hr_emit_unary(e, "Shape", node->inputs[0]));
}

/* Over the node's own axes. */
static hr_value *reduce_alike(hr_emitter *e, const char *op, const hr_node *node, hr_value *x) {
    int64_t is_noop = hr_attr_int(node, "noop_with_empty_axes", 0);
    return hr_emit(e, op, HR_IN(x, hr_node_input(node, 1)),
                   HR_ATTRS(hr_int("noop_with_empty_axes", is_noop)));
}

static void sum_gradient(hr_backward *backward) {
    backward->in_grads[0] = spread(backward->emitter, backward->node, backward->out_grads[0]);
}

static void mean_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *dy = backward->out_grads[0];
    hr_value *terms = hr_emit_binary(e, "Div", hr_emit_unary(e, "Size", node->inputs[0]),
                                     hr_emit_unary(e, "Size", dy));
    /* A count soon overflows f16, while its reciprocal only loses digits. */
    hr_dtype dtype = dy->tensor.dtype;
    hr_value *weight =
        hr_emit_unary(e, "Reciprocal", hr_emit_cast(e, terms, hr_working_type(dtype)));
    backward->in_grads[0] =
        spread(e, node, hr_emit_binary(e, "Mul", dy, hr_emit_cast(e, weight, dtype)));
}

/* Equal extremes share the gradient. */
static void extreme_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *x = node->inputs[0], *y = restore_axes(e, node, node->outputs[0]);
    hr_value *hits = hr_emit_cast(e, hr_emit_binary(e, "Equal", x, y), x->tensor.dtype);
    hr_value *share = hr_emit_binary(e, "Div", restore_axes(e, node, backward->out_grads[0]),
                                     reduce_alike(e, "ReduceSum", node, hits));
    backward->in_grads[0] = hr_emit_binary(e, "Mul", hits, share);
}

/* The product of the other terms: 0 if one of them is, and otherwise found by division. */
static void product_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *x = node->inputs[0];
    hr_value *zeros = hr_emit_cast(e, hr_emit_with_scalar(e, "Equal", x, 0), x->tensor.dtype);
    hr_value *nonzero = hr_emit_binary(e, "Add", x, zeros);
    hr_value *others =
        hr_emit_binary(e, "Div", reduce_alike(e, "ReduceProd", node, nonzero), nonzero);
    hr_value *counts = hr_emit_binary(e, "Equal", reduce_alike(e, "ReduceSum", node, zeros), zeros);
    hr_value *slope = hr_emit_binary(e, "Mul", others, hr_emit_cast(e, counts, x->tensor.dtype));
    backward->in_grads[0] =
        hr_emit_binary(e, "Mul", slope, restore_axes(e, node, backward->out_grads[0]));
}

static void log_sum_exp_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *shifted =
        hr_emit_binary(e, "Sub", node->inputs[0], restore_axes(e, node, node->outputs[0]));
    backward->in_grads[0] = hr_emit_binary(e, "Mul", hr_emit_unary(e, "Exp", shifted),
                                           restore_axes(e, node, backward->out_grads[0]));
}

/* The axes of `wide` that `narrow` lacks or has as 1. */
static uint32_t stretched_axes(const hr_shape *wide, const hr_shape *narrow) {
    uint32_t axes = 0;
    for (int axis = 0, own = narrow->rank - wide->rank; axis < wide->rank; axis++, own++)
        if (own < 0 || narrow->dims[own] == 1) axes |= 1u << axis;
    return axes;
}

static hr_status infer_unbroadcast(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    HR_TRY(hr_expect_type(call, 1, HR_TYPE(HR_I64)));
    HR_TRY(hr_expect_rank(call, 1, 1, 1));
    const hr_shape *wide = &call->in[0]->shape;
    int64_t rank = call->in[1]->shape.dims[0];
    if (rank > HR_MAX_RANK)
        return hr_fail(HR_INVALID, "rank %" PRId64 " is beyond %d", rank, HR_MAX_RANK);
    hr_shape narrow = {rank < 0 ? HR_UNKNOWN : (int)rank};
    bool may_be_empty = rank < 0, fits = rank <= wide->rank;
    for (int axis = 0; axis < narrow.rank; axis++) {
        int64_t *size = &narrow.dims[axis];
        if (hr_operand_size(call->in[1], axis, size) && *size < 0)
            return hr_fail(HR_INVALID, "dimension %d is negative: %" PRId64, axis, *size);
        may_be_empty |= *size <= 0;
        fits = fits &&
               (*size == 1 || hr_dim_may_equal(*size, wide->dims[wide->rank - narrow.rank + axis]));
    }
    /* Sum skips inputs without elements, whose gradients have none either. */
    if (!fits && !may_be_empty)
        return hr_fail(HR_INVALID, "shape %s does not broadcast to %s", hr_shape_show(&narrow).text,
                       hr_shape_show(wide).text);
    hr_set_output(call, 0, call->in[0]->dtype, &narrow);
    if (!may_be_empty)
        call->scratch_bytes = hr_reduce_scratch_bytes(wide, stretched_axes(wide, &narrow));
    return HR_OK;
}

static hr_status run_unbroadcast(const hr_call *call) {
    const hr_tensor *dy = call->in[0], *dx = call->out[0];
    hr_reduce(HR_REDUCE_SUM, dy, stretched_axes(&dy->shape, &dx->shape), dx->data, call->scratch);
    return HR_OK;
}

#define REDUCE(name, rule, ...)                                                                    \
    {                                                                                              \
        name, "keepdims:i noop_with_empty_axes:i", 1, 2,                                           \
            .flags = HR_OP_KEEPS_COUNTS | HR_OP_REDUCES, .shape_operands = 1 << 1,                 \
            .variant = &(const reduce_variant){__VA_ARGS__}, .infer = infer_reduce,                \
            .run = run_reduce, .gradient = (rule)                                                  \
    }

const hr_op hr_reduce_ops[] = {
    REDUCE("ReduceSum", sum_gradient, HR_REDUCE_SUM, HR_NUMBERS),
    REDUCE("ReduceMean", mean_gradient, HR_REDUCE_MEAN, HR_NUMBERS),
    REDUCE("ReduceProd", product_gradient, HR_REDUCE_PRODUCT, HR_NUMBERS),
    REDUCE("ReduceMax", extreme_gradient, HR_REDUCE_MAX, HR_ANY_TYPE),
    REDUCE("ReduceMin", extreme_gradient, HR_REDUCE_MIN, HR_ANY_TYPE),
    REDUCE("ReduceLogSumExp", log_sum_exp_gradient, HR_REDUCE_LOG_SUM_EXP, HR_FLOATS),
    {"Unbroadcast", "", 2, 2, .flags = HR_OP_NOT_ONNX, .shape_operands = 1 << 1,
     .infer = infer_unbroadcast, .run = run_unbroadcast},
    {0},
};
