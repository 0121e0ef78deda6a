#include "graph/infer.h"

#include "base/map.h"
#include "graph/constant.h"

enum {
    SMALL_CONSTANT = 4096, /* elements, up to which a constant is computed at once */
    DEEPEST_CONSTANT = 6,  /* nodes that one load of a constant may have to run in a row */
    LONGEST_SIZES = 2 * HR_MAX_RANK
};

/* Room for one node's call. */
typedef struct operands {
    const hr_tensor **in;
    hr_tensor **out;
    hr_tensor *in_tensors, *out_tensors;
} operands;

static uint64_t derived_id(const hr_node *node, int output) {
    uint64_t id = hr_hash((uint64_t)node->output_count << 32 | (unsigned)output, node->op->name,
                          strlen(node->op->name));
    for (int i = 0; i < node->input_count; i++) {
        uint64_t input = node->inputs[i] ? node->inputs[i]->constant_id : 0;
        id = hr_hash(id, &input, sizeof input);
    }
    return hr_attrs_hash(id, node->attrs);
}

/* Moves a computed tensor into its value. */
static void keep_result(hr_value *value, hr_tensor *result) {
    uint64_t id = hr_hash(result->dtype, result->shape.dims, result->shape.rank * sizeof(int64_t));
    value->constant_id = hr_hash(id, result->data, hr_tensor_bytes(result));
    value->is_constant = true;
    value->tensor = *result;
    *result = (hr_tensor){0};
}

static hr_status fold(const hr_node *node, const operands *room) {
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || (node->op->flags & HR_OP_READS_SHAPE_ONLY)) continue;
        HR_TRY(hr_constant_load(node->inputs[i], !hr_op_moves_input(node->op, i),
                                &room->in_tensors[i]));
        room->in[i] = &room->in_tensors[i];
    }
    HR_TRY(hr_evaluate(node, room->in, room->out_tensors));
    for (int i = 0; i < node->output_count; i++)
        keep_result(node->outputs[i], &room->out_tensors[i]);
    return HR_OK;
}

/* A row-major view of stored data is that data. */
static bool fold_view(const hr_node *node, const hr_call *call) {
    const hr_tensor *source = call->in[0];
    if (!node->op->view || node->output_count != 1 || !source->buffer) return false;
    hr_tensor view, *out = &node->outputs[0]->tensor;
    hr_call_view(call, 0, &view);
    for (int i = 0; i < view.shape.rank; i++)
        if (view.shape.dims[i] != 1 && view.strides[i] != out->strides[i]) return false;
    out->data = view.data;
    out->buffer = hr_buffer_retain(source->buffer);
    return true;
}

static hr_status mark_constant(const hr_node *node, const hr_call *call, const operands *room) {
    int depth = 1;
    bool is_small = true, is_known = true;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->constant_depth >= depth)
            depth = node->inputs[i]->constant_depth + 1;
    for (int i = 0; i < node->output_count; i++) {
        int64_t count = hr_shape_count(&node->outputs[i]->tensor.shape);
        if (node->outputs[i]->tensor.kind != HR_DENSE) return HR_OK;
        is_small &= count <= SMALL_CONSTANT;
        is_known &= count >= 0;
    }
    if (is_small || !is_known || depth > DEEPEST_CONSTANT) return fold(node, room);
    if (fold_view(node, call)) depth = 0;
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->is_constant = true;
        node->outputs[i]->constant_depth = depth;
        node->outputs[i]->constant_id = derived_id(node, i);
    }
    return HR_OK;
}

static bool holds_sizes(const hr_tensor *tensor) {
    int64_t count = hr_shape_count(&tensor->shape);
    return tensor->kind == HR_DENSE && tensor->dtype == HR_I64 && count >= 0 &&
           count <= LONGEST_SIZES;
}

/* Stands encoded symbols in for what is unknown of the inputs, or returns HR_UNSUPPORTED. */
static hr_status encode_inputs(hr_graph *graph, const hr_node *node, const operands *room) {
    for (int i = 0; i < node->input_count; i++) {
        const hr_tensor *input = room->in[i];
        if (!input || (input->data && hr_tensor_is_aligned(input))) continue;
        if (!hr_op_moves_input(node->op, i) || !holds_sizes(input)) return HR_UNSUPPORTED;
        int64_t count = hr_shape_count(&input->shape);
        int64_t *elements = hr_pool_alloc(&graph->pool, count, sizeof *elements);
        if (!elements) return HR_NO_MEMORY;
        for (int64_t k = 0; k < count; k++)
            if (!hr_operand_size(input, k, &elements[k])) elements[k] += HR_SYMBOL_BASE;
        room->in_tensors[i] = hr_tensor_describe(HR_I64, &input->shape, elements);
        room->in[i] = &room->in_tensors[i];
    }
    return HR_OK;
}

/* An operator that only moves elements moves symbols just as well as numbers. */
static hr_status follow_sizes(hr_graph *graph, const hr_node *node, const operands *room) {
    for (int i = 0; i < node->output_count; i++)
        if (!holds_sizes(&node->outputs[i]->tensor)) return HR_OK;
    if (node->op->flags & HR_OP_READS_SHAPE_ONLY) {
        hr_shape *shape = &room->in_tensors[0].shape;
        *shape = room->in[0]->shape;
        for (int i = 0; i < shape->rank; i++)
            if (shape->dims[i] < 0) shape->dims[i] += HR_SYMBOL_BASE;
        room->in_tensors[0].dtype = room->in[0]->dtype;
        room->in[0] = &room->in_tensors[0];
    } else {
        hr_status status = encode_inputs(graph, node, room);
        if (status != HR_OK) return status == HR_UNSUPPORTED ? HR_OK : status;
    }
    HR_TRY(hr_evaluate(node, room->in, room->out_tensors));
    for (int i = 0; i < node->output_count; i++) {
        hr_tensor *result = &room->out_tensors[i], *known = &node->outputs[i]->tensor;
        int64_t count = hr_shape_count(&result->shape), symbols = 0;
        for (int64_t k = 0; k < count; k++)
            symbols += hr_is_encoded_symbol(hr_tensor_int(result, k));
        if (!symbols)
            keep_result(node->outputs[i], result);
        else if (!(known->symbols =
                       hr_pool_copy(&graph->pool, result->data, count, sizeof(int64_t))))
            return HR_NO_MEMORY;
    }
    return HR_OK;
}

static hr_status infer(hr_graph *graph, hr_node *node, const operands *room) {
    unsigned flags = node->op->flags;
    bool is_constant = !(flags & (HR_OP_RANDOM | HR_OP_READS_LOD));
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        room->in[i] = &node->inputs[i]->tensor;
        if (!hr_tensor_is_typed(room->in[i])) return HR_OK;
        is_constant &= node->inputs[i]->is_constant;
    }
    for (int i = 0; i < node->output_count; i++) {
        room->out[i] = &node->outputs[i]->tensor;
        room->out[i]->shape.rank = 0;
    }
    hr_call call = {node, room->in, room->out, node->input_count, node->output_count};
    HR_TRY(hr_call_infer(&call));
    node->is_dynamic = call.is_dynamic;
    for (int i = 0; i < node->output_count; i++) hr_graph_name_dims(graph, &room->out[i]->shape);

    if ((flags & HR_OP_READS_SHAPE_ONLY) && room->in[0]->kind == HR_DENSE &&
        hr_shape_is_known(&room->in[0]->shape))
        return fold(node, room);
    if (is_constant) return mark_constant(node, &call, room);
    return (flags & HR_OP_MOVES_DATA) && !call.is_dynamic ? follow_sizes(graph, node, room) : HR_OK;
}

hr_status hr_infer_node(hr_graph *graph, hr_node *node) {
    if (node->op->flags & HR_OP_HAS_BODIES) {
        node->is_dynamic = true;
        return HR_OK;
    }
    int count = node->input_count + node->output_count;
    hr_tensor *tensors = hr_alloc(count, sizeof(hr_tensor) + sizeof(hr_tensor *));
    if (!tensors) return HR_NO_MEMORY;
    hr_tensor **pointers = (hr_tensor **)(tensors + count);
    operands room = {(const hr_tensor **)pointers, pointers + node->input_count, tensors,
                     tensors + node->input_count};
    hr_status status = infer(graph, node, &room);
    for (int i = 0; i < count; i++) hr_tensor_clear(&tensors[i]);
    hr_free(tensors);
    return status;
}
