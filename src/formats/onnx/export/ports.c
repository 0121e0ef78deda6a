/* ONNX requires a type and a rank of each input, and some formats declare neither. */
#include <limits.h>

#include "formats/onnx/export/export.h"

static int rank_required_by(const hr_node *node) {
    const int64_t *sizes;
    int count = hr_attr_ints(node, "kernel_shape", &sizes);
    if (!count) count = hr_attr_ints(node, "output_size", &sizes);
    if (count) return count + 2;
    const hr_op *op = node->op;
    if ((op->flags & HR_OP_GEMM_LIKE) && hr_attrs_declared_type(op->attributes, "kernel_shape"))
        return node->inputs[1]->tensor.shape.rank;
    if (hr_attrs_declared_type(op->attributes, "hidden_size")) return 3;
    if (hr_node_is(node, "Gemm")) return 2;
    count = hr_attr_ints(node, "perm", &sizes);
    return count ? count : HR_UNKNOWN;
}

static bool keeps_rank(const hr_use *use) {
    const hr_op *op = use->node->op;
    return (op->flags & HR_OP_ELEMENTWISE) ||
           ((op->flags & HR_OP_KEEPS_RANK) && (use->index == 0 || op->max_inputs == HR_VARIADIC));
}

/* How many more axes input 0 has than the output; INT_MIN where that does not follow. */
static int lost_axes(const hr_use *use) {
    if (keeps_rank(use)) return 0;
    const hr_value *axes = use->index == 0 ? hr_node_input(use->node, 1) : NULL;
    int64_t count = axes ? hr_shape_count(&axes->tensor.shape) : 0;
    if (count < 1 || count > HR_MAX_RANK) return INT_MIN;
    if (hr_node_is(use->node, "Squeeze")) return (int)count;
    return hr_node_is(use->node, "Unsqueeze") ? (int)-count : INT_MIN;
}

/* `budget` bounds the search, which is over paths. Flatten takes any rank, and counts as needing
 * `flattened`. */
static int suggested_rank(const hr_value *value, int flattened, int *budget) {
    int rank = HR_UNKNOWN;
    for (const hr_use *use = value->uses; use && rank < 0 && --*budget > 0; use = use->next) {
        if (!use->node) continue;
        if (use->index == 0)
            rank = hr_node_is(use->node, "Flatten") ? flattened : rank_required_by(use->node);
        int lost = lost_axes(use);
        if (rank >= 0 || lost == INT_MIN) continue;
        rank = suggested_rank(use->node->outputs[0], flattened, budget);
        if (rank >= 0) rank += lost;
    }
    return rank;
}

void hr_onnx_complete_port(hr_port *input) {
    if (!input->dtype) input->dtype = HR_F32;
    if (input->kind != HR_DENSE || input->shape.rank >= 0) return;
    enum { BUDGET = 500 };
    int rank = suggested_rank(input->value, HR_UNKNOWN, &(int){BUDGET});
    if (rank < 0) rank = suggested_rank(input->value, 2, &(int){BUDGET});
    input->shape.rank = rank < 0 || rank > HR_MAX_RANK ? 2 : rank;
    for (int i = 0; i < input->shape.rank; i++) input->shape.dims[i] = HR_UNKNOWN;
}
