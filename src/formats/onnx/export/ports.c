/* ONNX requires a type and a rank of each input, and some formats declare neither. */
#include "formats/onnx/export/export.h"

static int rank_required_by(const hr_node *node) {
    const int64_t *sizes;
    int count = hr_attr_ints(node, "kernel_shape", &sizes);
    if (!count) count = hr_attr_ints(node, "output_size", &sizes);
    if (count) return count + 2;
    if (hr_node_is(node, "Conv") || hr_node_is(node, "ConvTranspose"))
        return node->inputs[1]->tensor.shape.rank;
    if (hr_node_is(node, "RNN") || hr_node_is(node, "GRU") || hr_node_is(node, "LSTM")) return 3;
    if (hr_node_is(node, "Gemm")) return 2;
    count = hr_attr_ints(node, "perm", &sizes);
    return count ? count : HR_UNKNOWN;
}

static bool keeps_rank(const hr_use *use) {
    const hr_op *op = use->node->op;
    return (op->flags & HR_OP_ELEMENTWISE) ||
           ((op->flags & HR_OP_KEEPS_RANK) && (use->index == 0 || op->max_inputs == HR_VARIADIC));
}

/* `budget` bounds the search, which is over paths. */
static int suggested_rank(const hr_value *value, int *budget) {
    int rank = HR_UNKNOWN;
    for (const hr_use *use = value->uses; use && rank < 0 && --*budget > 0; use = use->next) {
        if (use->node && use->index == 0) rank = rank_required_by(use->node);
        if (use->node && rank < 0 && keeps_rank(use))
            rank = suggested_rank(use->node->outputs[0], budget);
    }
    return rank;
}

void hr_onnx_complete_port(hr_port *input) {
    if (!input->dtype) input->dtype = HR_F32;
    if (input->kind != HR_DENSE || input->shape.rank >= 0) return;
    int budget = 500, rank = suggested_rank(input->value, &budget);
    input->shape.rank = rank < 0 || rank > HR_MAX_RANK ? 2 : rank;
    for (int i = 0; i < input->shape.rank; i++) input->shape.dims[i] = HR_UNKNOWN;
}
