#include "plan/denormals.h"

#include <float.h>
#include <math.h>

#include "ops/sensitivity.h"

static bool is_denormal(double number) {
    return number != 0 && fabs(number) < FLT_MIN;
}

/* Nothing but denormals and zeros. A few among ordinary numbers are the scales of dead channels. */
static bool is_guard(const hr_value *value) {
    const hr_tensor *tensor = &value->tensor;
    if (!value->is_constant || !tensor->data || !hr_dtype_is_float(tensor->dtype)) return false;
    bool has_denormal = false;
    for (int64_t i = 0, count = hr_shape_count(&tensor->shape); i < count; i++) {
        double number = hr_tensor_float(tensor, i);
        if (number != 0 && !is_denormal(number)) return false;
        has_denormal |= number != 0;
    }
    return has_denormal;
}

static bool needs_denormals(const hr_node *node) {
    const hr_op *op = node->op;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        if (is_guard(node->inputs[i])) return true;
        if ((op->flags & (HR_OP_DISCONTINUOUS | HR_OP_SINGULAR)) && !node->inputs[i]->is_constant &&
            (!op->is_sensitive_to || op->is_sensitive_to(node, i)))
            return true;
    }
    return false;
}

bool hr_step_may_flush_denormals(const hr_step *step) {
    bool has_gemm = false;
    for (int i = 0; i < step->node_count; i++)
        has_gemm |= (step->nodes[i]->op->flags & HR_OP_GEMM_LIKE) != 0;
    for (int i = 0; has_gemm && i < step->node_count; i++)
        if (!(step->nodes[i]->op->flags & HR_OP_GEMM_LIKE) && needs_denormals(step->nodes[i]))
            return false;
    return has_gemm && !hr_feeds_sensitive_op(hr_step_result(step));
}
