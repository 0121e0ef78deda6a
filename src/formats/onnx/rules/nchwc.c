/* The domain com.microsoft.nchwc, which ONNX Runtime writes at its highest level of optimization.
 *
 * Its tensors have the shape [N, C, H, W], with C padded to whole blocks, but their elements are in
 * the order [N, C / block, H, W, block]. */
#include "formats/compose.h"
#include "formats/onnx/nchwc_block.h"
#include "formats/onnx/rules/fused.h"

enum { LONGEST_SEARCH = 64, MOST_OPERANDS = 32 };

static int64_t block_size(onnx_call *call) {
    onnx_reader *reader = call->scope->reader;
    if (!reader->nchwc_block && call->e->status == HR_OK)
        call->e->status = hr_onnx_find_nchwc_block(reader);
    return reader->nchwc_block ? reader->nchwc_block : 1;
}

static const char blocking[] = "nchwc_blocking"; /* names the transposition in to_blocks */

static hr_value *to_blocks(onnx_call *call, hr_value *x) {
    hr_emitter *e = call->e;
    hr_value *parts = concat(e, 0, HR_IN(HR_INTS(e, 0, -1, block_size(call)), dims_after(e, x, 1)));
    hr_value *turned = transpose(e, reshape(e, x, parts), "01342");
    hr_emit_name(e, turned, blocking);
    return reshape(e, turned, shape_of(e, x));
}

/* The same in plain order. Where `x` comes from to_blocks by way of nodes to which the order is all
 * the same, they are emitted again on plain tensors, so that no data has to move. */
static hr_value *from_blocks(onnx_call *call, hr_value *x, int *budget) {
    hr_emitter *e = call->e;
    const hr_node *node = x->is_constant ? NULL : x->producer;
    if (hr_node_is(node, "Reshape") && strcmp(node->inputs[0]->name, blocking) == 0 &&
        hr_node_is(node->inputs[0]->producer, "Transpose")) {
        const hr_node *split = node->inputs[0]->producer->inputs[0]->producer;
        if (hr_node_is(split, "Reshape")) return split->inputs[0];
    }
    bool ignores_order = node && node->input_count <= MOST_OPERANDS && --*budget > 0 &&
                         ((node->op->flags & HR_OP_ELEMENTWISE) ||
                          (hr_node_is(node, "Concat") && hr_attr_int(node, "axis", 0) == 1));
    for (int i = 0; ignores_order && i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        ignores_order = !input || input->tensor.shape.rank == 0 ||
                        (input->tensor.shape.rank == 4 && !input->is_constant);
    }
    if (!ignores_order) {
        hr_value *parts = HR_INTS(e, 0, -1, 0, 0, block_size(call));
        return reshape(e, transpose(e, reshape(e, with_rank(e, x, 4), parts), "01423"),
                       shape_of(e, x));
    }
    hr_value *inputs[MOST_OPERANDS];
    for (int i = 0; i < node->input_count; i++) {
        hr_value *input = node->inputs[i];
        inputs[i] = input && input->tensor.shape.rank ? from_blocks(call, input, budget) : input;
    }
    return hr_emit(e, node->op->name, (hr_values){inputs, node->input_count}, node->attrs);
}

static hr_value *plain_input(onnx_call *call, int index) {
    return call->in[index] ? from_blocks(call, call->in[index], &(int){LONGEST_SEARCH}) : NULL;
}

static void reorder_input(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = transpose(e, call->in[0], int_attr(call, "channels_last", 0) ? "0312" : "0123");
    hr_value *missing =
        with_number(e, "Mod", hr_emit_unary(e, "Neg", dim_of(e, x, 1)), (double)block_size(call));
    double known;
    if (!hr_value_scalar(missing, &known) || known != 0)
        x = hr_emit_binary(
            e, "Pad", x, concat(e, 0, HR_IN(HR_INTS(e, 0, 0, 0, 0, 0), missing, HR_INTS(e, 0, 0))));
    call->out[0] = to_blocks(call, x);
}

static void reorder_output(onnx_call *call) {
    hr_value *x =
        slice(call->e, plain_input(call, 0), 1, 0, hr_onnx_count_attr(call, "channels", 0));
    call->out[0] = int_attr(call, "channels_last", 0) ? transpose(call->e, x, "0231") : x;
}

/* Filters lie as [O / block, I / block, H, W, block of I, block of O]. With fewer inputs than a
 * block, as in first and depthwise layers, only O is in blocks. */
static void conv(onnx_call *call) {
    enum { X, W, SUM = 3 };
    hr_emitter *e = call->e;
    const hr_shape shape = call->in[W]->tensor.shape;
    int64_t block = block_size(call), inner = shape.rank == 4 && shape.dims[1] >= block ? block : 1;
    if (e->status != HR_OK) return;
    if (shape.rank != 4 || !hr_shape_is_known(&shape) || shape.dims[0] % block ||
        shape.dims[1] % inner) {
        ONNX_REFUSE(call, HR_UNSUPPORTED, "the filters are %s; expected blocks of %d channels",
                    hr_shape_show(&shape).text, (int)block);
        return;
    }
    hr_value *parts = HR_INTS(e, shape.dims[0] / block, shape.dims[1] / inner, -1, inner, block);
    call->in[W] = reshape(e, transpose(e, reshape(e, call->in[W], parts), "04132"),
                          hr_emit_ints(e, shape.dims, 4));
    const hr_attr *group = hr_attrs_find(call->others, "group");
    bool is_grouped = group && group->type == HR_ATTR_INT && group->integer > 1;
    if (inner > 1 || is_grouped) call->in[X] = plain_input(call, X);
    call->in[SUM] = plain_input(call, SUM);
    hr_onnx_fused_conv(call);
    call->out[0] = to_blocks(call, call->out[0]);
}

static void pool(onnx_call *call) {
    call->out[0] = to_blocks(
        call, hr_onnx_forward_one(call, call->op, HR_IN(plain_input(call, 0)), HR_NO_ATTRS));
}

static void upsample(onnx_call *call) {
    static const char placing[] = "coordinate_transformation_mode";
    hr_emitter *e = call->e;
    hr_value *scales = hr_onnx_ints_attr(call, "scales");
    hr_value *y = hr_onnx_forward_one(
        call, "Resize", HR_IN(plain_input(call, 0), NULL, hr_emit_cast(e, scales, HR_F32)),
        HR_ATTRS(hr_text(placing, hr_attr_text(&call->own, placing, "asymmetric")),
                 hr_text("nearest_mode", "floor")));
    call->out[0] = to_blocks(call, y);
}

const onnx_rule hr_onnx_nchwc_rules[] = {
    {"AveragePool", "x", "...", pool},
    {"Conv", "xx??", "activation:s activation_params:F ...", conv},
    {"GlobalAveragePool", "x", "...", pool},
    {"GlobalMaxPool", "x", "...", pool},
    {"MaxPool", "x", "...", pool},
    {"ReorderInput", "x", "channels_last:i", reorder_input},
    {"ReorderOutput", "x", "channels:i! channels_last:i", reorder_output},
    {"Upsample", "x", "coordinate_transformation_mode:s scales:I! ...", upsample},
    {0}};
