#include "passes/exactness.h"

#include <math.h>

bool hr_may_count(const hr_value *weights) {
    const hr_tensor *stored = &weights->tensor;
    if (!hr_dtype_is_float(stored->dtype)) return true;
    if (stored->data) {
        for (int64_t i = 0, count = hr_shape_count(&stored->shape); i < count; i++) {
            double weight = hr_tensor_float(stored, i);
            if (weight != rint(weight)) return false;
        }
        return true;
    }
    /* A recipe is too slow to run for this, so its ingredients decide. */
    const hr_node *node = weights->producer;
    for (int i = 0; node && i < node->input_count; i++)
        if (node->inputs[i] && !hr_may_count(node->inputs[i])) return false;
    return true;
}

static bool tells_zeros_apart(const hr_node *node, int input) {
    const hr_op *op = node->op;
    if (op->flags & (HR_OP_READS_TYPE | HR_OP_HAS_BODIES)) return true;
    return (op->flags & HR_OP_SINGULAR) &&
           (!op->is_sensitive_to || op->is_sensitive_to(node, input));
}

static bool reaches_reader_of_sign(const hr_value *value, int *budget) {
    for (const hr_use *use = value->uses; use && --*budget >= 0; use = use->next) {
        const hr_node *node = use->node;
        if (!node) continue;
        if (tells_zeros_apart(node, use->index)) return true;
        bool passes_on =
            (node->op->flags & HR_OP_ELEMENTWISE) || hr_op_moves_input(node->op, use->index);
        for (int i = 0; passes_on && i < node->output_count; i++)
            if (hr_dtype_is_float(node->outputs[i]->tensor.dtype) &&
                reaches_reader_of_sign(node->outputs[i], budget))
                return true;
    }
    return false;
}

bool hr_shows_sign_of_zero(const hr_value *value) {
    enum { MOST_VISITS = 64 };
    int budget = MOST_VISITS;
    return hr_dtype_is_float(value->tensor.dtype) && reaches_reader_of_sign(value, &budget);
}
