#include "ops/activation.h"

#include <math.h>

#include "base/integer.h"
#include "ops/math/unary.h"

static bool clip_of(const hr_node *node, hr_activation *out_activation) {
    double low = -INFINITY, high = INFINITY;
    if (hr_node_input(node, 1) && !hr_value_scalar(node->inputs[1], &low)) return false;
    if (hr_node_input(node, 2) && !hr_value_scalar(node->inputs[2], &high)) return false;
    *out_activation = (hr_activation){HR_ACT_CLIP, (float)low, (float)high};
    return low <= high;
}

static bool power_of(const hr_node *node, hr_activation *out_activation) {
    static const struct {
        double exponent;
        hr_activation_kind kind;
    } powers[] = {{2, HR_ACT_SQUARE},
                  {3, HR_ACT_CUBE},
                  {0.5, HR_ACT_SQRT},
                  {-0.5, HR_ACT_INVERSE_SQRT},
                  {-1, HR_ACT_RECIPROCAL}};
    double exponent;
    if (!hr_value_scalar(node->inputs[1], &exponent)) return false;
    for (int i = 0; i < HR_COUNT_OF(powers); i++) {
        *out_activation = (hr_activation){powers[i].kind};
        if (exponent == powers[i].exponent) return true;
    }
    return false;
}

bool hr_activation_of(const hr_node *node, hr_activation *out_activation) {
    if (!(node->op->flags & HR_OP_ELEMENTWISE)) return false;
    if (node->inputs[0]->tensor.shape.rank != node->outputs[0]->tensor.shape.rank) return false;
    if (hr_node_is(node, "Clip")) return clip_of(node, out_activation);
    if (hr_node_is(node, "Pow")) return power_of(node, out_activation);
    if (hr_node_is(node, "Mul")) {
        *out_activation = (hr_activation){HR_ACT_SQUARE};
        return node->inputs[0] == node->inputs[1];
    }
    return hr_unary_activation(node, out_activation);
}
