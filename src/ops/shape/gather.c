/* Gather, GatherElements and GatherND, and the scatters that mirror them. */
#include "ops/shape/rows.h"
#include "ops/shape/scatter.h"
#include "tensor/copy.h"

/* A way of indexing: the `variant` of a record. */
typedef struct indexing {
    hr_status (*infer_list)(hr_call *call, const hr_shape *table, hr_shape *out_list);
    hr_status (*map)(const hr_call *call, const hr_shape *table, hr_row_map *out_map);
    const char *gradient_op;
} indexing;

static const indexing by_axis = {hr_infer_axis_list, hr_map_axis, "GatherGrad"};
static const indexing by_element = {hr_infer_element_list, hr_map_elements, "GatherElementsGrad"};
static const indexing by_tuple = {hr_infer_tuple_list, hr_map_tuples, "GatherNDGrad"};

static const indexing *indexing_of(const hr_call *call) {
    return call->node->op->variant;
}

static hr_status infer_gather(hr_call *call) {
    call->out[0]->dtype = call->in[0]->dtype;
    return indexing_of(call)->infer_list(call, &call->in[0]->shape, &call->out[0]->shape);
}

static hr_status run_gather(const hr_call *call) {
    hr_row_map map;
    HR_TRY(indexing_of(call)->map(call, &call->in[0]->shape, &map));
    hr_take_rows(&map, call->out[0], call->in[0]);
    return HR_OK;
}

/* In the order of hr_combination, and then the mean. */
static const char *const reductions[] = {"none", "add", "mul", "max", "min", "mean", NULL};
enum { MEAN = HR_COMBINE_MIN + 1 };

static hr_status infer_scatter(hr_call *call) {
    const hr_tensor *table = call->in[0];
    hr_shape list;
    int how;
    HR_TRY(hr_attr_choice(call->node, "reduction", reductions, &how));
    HR_TRY(hr_expect_type(call, 2, HR_TYPE(table->dtype)));
    HR_TRY(indexing_of(call)->infer_list(call, &table->shape, &list));
    if (how == MEAN) {
        HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
        call->scratch_bytes += (size_t)hr_max(hr_shape_count(&table->shape), 0) * sizeof(int64_t);
    }
    hr_set_output(call, 0, table->dtype, &table->shape);
    return hr_expect_shape(call, 2, &list);
}

static hr_status run_scatter(const hr_call *call) {
    hr_row_map map;
    int how;
    HR_TRY(hr_attr_choice(call->node, "reduction", reductions, &how));
    HR_TRY(indexing_of(call)->map(call, &call->in[0]->shape, &map));
    if (call->out[0]->data != call->in[0]->data) hr_tensor_copy(call->out[0], call->in[0]);
    if (how == MEAN)
        hr_average_rows(&map, call->out[0], call->in[2]);
    else
        hr_put_rows(&map, call->out[0], call->in[2], (hr_combination)how);
    return HR_OK;
}

/* The kernel sees widened copies of f16 and bf16. */
bool hr_scatters_in_place(const hr_node *node) {
    return node && node->op->run == run_scatter && !hr_dtype_is_half(node->inputs[0]->tensor.dtype);
}

/* The gradient of a gather takes (gradient, indices, shape of the data), and adds rows to zeros. */
static hr_status infer_gather_grad(hr_call *call) {
    hr_shape table, list;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_shape_of_operand(call, 2, &table));
    hr_set_output(call, 0, call->in[0]->dtype, &table);
    if (table.rank < 0) return HR_OK;
    HR_TRY(indexing_of(call)->infer_list(call, &table, &list));
    return hr_expect_shape(call, 0, &list);
}

static hr_status run_gather_grad(const hr_call *call) {
    hr_row_map map;
    HR_TRY(indexing_of(call)->map(call, &call->out[0]->shape, &map));
    hr_tensor_fill(call->out[0], NULL);
    hr_put_rows(&map, call->out[0], call->in[0], HR_COMBINE_ADD);
    return HR_OK;
}

static void gather_gradient(hr_backward *b) {
    const indexing *way = b->node->op->variant;
    hr_value *shape = hr_emit_unary(b->emitter, "Shape", b->node->inputs[0]);
    b->in_grads[0] = hr_emit(b->emitter, way->gradient_op,
                             HR_IN(b->out_grads[0], b->node->inputs[1], shape), b->node->attrs);
}

/* The elements of `x` at the places that a scatter writes. */
static hr_value *gather_back(hr_emitter *e, const hr_node *scatter, hr_value *x) {
    if (scatter->op->variant == &by_tuple)
        return hr_emit_binary(e, "GatherND", x, scatter->inputs[1]);
    return hr_emit(e, "GatherElements", HR_IN(x, scatter->inputs[1]),
                   HR_ATTRS(hr_int("axis", hr_attr_int(scatter, "axis", 0))));
}

/* Whether no later update replaces each one: the updates' numbers are scattered and read back. */
static hr_value *is_last_update(hr_emitter *e, const hr_node *scatter) {
    hr_value *updates = scatter->inputs[2], *zero = hr_emit_int(e, 0);
    hr_value *numbers = hr_emit(
        e, "Range", HR_IN(zero, hr_emit_unary(e, "Size", updates), hr_emit_int(e, 1)), HR_NO_ATTRS);
    numbers = hr_emit(e, "Reshape", HR_IN(numbers, hr_emit_unary(e, "Shape", updates)),
                      HR_ATTRS(hr_int("allowzero", 1)));
    hr_value *blank = hr_emit_zeros_shaped(e, numbers, scatter->inputs[0]);
    hr_value *kept =
        hr_emit(e, scatter->op->name, HR_IN(blank, scatter->inputs[1], numbers), scatter->attrs);
    return hr_emit_binary(e, "Equal", gather_back(e, scatter, kept), numbers);
}

static void scatter_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    const hr_node *node = b->node;
    const char *reduction = hr_attr_text(node, "reduction", "none");
    bool adds = strcmp(reduction, "add") == 0;
    if (!adds && strcmp(reduction, "none") != 0) {
        hr_emit_failure(
            e,
            hr_node_fail(node, hr_fail(HR_UNSUPPORTED,
                                       "the reduction is %s; expected none or add for a gradient",
                                       reduction)));
        return;
    }
    hr_value *dy = b->out_grads[0], *indices = node->inputs[1];
    b->in_grads[2] = gather_back(e, node, dy);
    if (!adds && b->is_wanted[2])
        b->in_grads[2] = hr_emit_where(e, is_last_update(e, node), b->in_grads[2],
                                       hr_emit_scalar_like(e, dy, 0));
    hr_value *zeros = hr_emit_zeros_shaped(e, dy, node->inputs[2]);
    b->in_grads[0] = adds ? dy : hr_emit(e, node->op->name, HR_IN(dy, indices, zeros), node->attrs);
}

const hr_op hr_gather_ops[] = {
    {"Gather", "axis:i", 2, 2, .flags = HR_OP_MOVES_DATA, .variant = &by_axis,
     .infer = infer_gather, .run = run_gather, .gradient = gather_gradient, .roles = "t-"},
    {"GatherElements", "axis:i", 2, 2, .flags = HR_OP_MOVES_DATA, .variant = &by_element,
     .infer = infer_gather, .run = run_gather, .gradient = gather_gradient},
    {"GatherND", "batch_dims:i", 2, 2, .flags = HR_OP_MOVES_DATA, .variant = &by_tuple,
     .infer = infer_gather, .run = run_gather, .gradient = gather_gradient},
    {"ScatterElements", "axis:i reduction:s", 3, 3, .flags = HR_OP_KEEPS_COUNTS,
     .variant = &by_element, .infer = infer_scatter, .run = run_scatter,
     .gradient = scatter_gradient},
    {"ScatterND", "reduction:s", 3, 3, .flags = HR_OP_KEEPS_COUNTS, .variant = &by_tuple,
     .infer = infer_scatter, .run = run_scatter, .gradient = scatter_gradient},
    {"GatherGrad", "axis:i", 3, 3, .flags = HR_OP_NOT_ONNX, .shape_operands = 1 << 2,
     .variant = &by_axis, .infer = infer_gather_grad, .run = run_gather_grad, .is_gradient = true},
    {"GatherElementsGrad", "axis:i", 3, 3, .flags = HR_OP_NOT_ONNX, .shape_operands = 1 << 2,
     .variant = &by_element, .infer = infer_gather_grad, .run = run_gather_grad,
     .is_gradient = true},
    {"GatherNDGrad", "batch_dims:i", 3, 3, .flags = HR_OP_NOT_ONNX, .shape_operands = 1 << 2,
     .variant = &by_tuple, .infer = infer_gather_grad, .run = run_gather_grad, .is_gradient = true},
    {0},
};
