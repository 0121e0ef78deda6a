#include "passes/decoder.h"

static hr_value *transposed(hr_emitter *e, hr_value *matrix) {
    return hr_emit_unary(e, "Transpose", matrix);
}

/* Looks past a widening Cast and a Transpose. */
static const hr_node *find_dequantizer(const hr_value *weights, bool *out_is_transposed) {
    const hr_node *node = weights->producer;
    *out_is_transposed = false;
    for (;; node = node->inputs[0]->producer) {
        const int64_t *order;
        if (hr_node_is(node, "Transpose"))
            *out_is_transposed ^= !hr_attr_ints(node, "perm", &order) || (order[0] & 1);
        else if (!hr_node_is(node, "Cast") || node->outputs[0]->tensor.dtype != HR_F32)
            return hr_node_is(node, "DequantizeLinear") ? node : NULL;
    }
}

/* Scales or zero points as [N, blocks]. */
static hr_value *by_column(hr_emitter *e, hr_value *parameters, bool has_blocks, int depth_axis) {
    if (!has_blocks) return parameters;
    return depth_axis == 0 ? transposed(e, parameters) : parameters;
}

hr_value *hr_keep_weights_in_blocks(hr_emitter *e, const hr_node *node) {
    if (!hr_node_is(node, "MatMul") || !node->inputs[1]->is_constant ||
        node->inputs[1]->tensor.shape.rank != 2 || node->inputs[0]->tensor.dtype == HR_F64)
        return NULL;
    bool is_transposed;
    const hr_node *dequantizer = find_dequantizer(node->inputs[1], &is_transposed);
    if (!dequantizer) return NULL;
    hr_value *codes = dequantizer->inputs[0], *scales = dequantizer->inputs[1];
    const hr_dtype dtype = codes->tensor.dtype;
    const int64_t bits =
        hr_node_is(codes->producer, "UnpackBits") ? hr_attr_int(codes->producer, "bits", 0) : 8;
    const int64_t *dims = node->inputs[1]->tensor.shape.dims;
    const int64_t block_size = hr_attr_int(dequantizer, "block_size", 0);
    const int depth_axis = is_transposed, axis = (int)(hr_attr_int(dequantizer, "axis", 1) & 1);
    /* Bytes with a scale per column are left to the integer kernels. */
    const bool has_blocks = block_size > 0 && axis == depth_axis;
    const bool has_columns = block_size == 0 && axis != depth_axis && bits < 8;
    if ((dtype != HR_I8 && dtype != HR_U8) || (!has_blocks && !has_columns) ||
        hr_shape_count(&scales->tensor.shape) <= 1 || scales->tensor.dtype == HR_F64 ||
        hr_shape_count(&codes->tensor.shape) == 0)
        return NULL;

    const int64_t size = has_blocks && block_size < dims[0] ? block_size : dims[0];
    hr_value *zeros = hr_node_input(dequantizer, 2);
    if (!zeros && dtype == HR_U8)
        zeros = hr_emit_binary(e, "Expand", hr_emit_scalar(e, HR_U8, 0),
                               hr_emit_unary(e, "Shape", scales));
    if (zeros) {
        zeros = hr_emit_binary(e, "Reshape", by_column(e, zeros, has_blocks, depth_axis),
                               HR_INTS(e, dims[1], -1));
        zeros = hr_emit(
            e, "PackBlocks", HR_IN(zeros),
            HR_ATTRS(hr_int("bits", bits), hr_int("block_size", (dims[0] + size - 1) / size)));
    }
    codes = hr_emit(e, "PackBlocks", HR_IN(by_column(e, codes, true, depth_axis)),
                    HR_ATTRS(hr_int("bits", bits), hr_int("block_size", size)));
    return hr_emit(
        e, "MatMulNBits",
        HR_IN(node->inputs[0], codes, by_column(e, scales, has_blocks, depth_axis), zeros),
        HR_ATTRS(hr_int("K", dims[0]), hr_int("N", dims[1]), hr_int("bits", bits),
                 hr_int("block_size", size)));
}
