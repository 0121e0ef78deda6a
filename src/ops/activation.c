#include "ops/activation.h"

#include <math.h>

#include "base/integer.h"

/* With the defaults of the attributes "alpha" and "beta". */
static const struct {
    const char *op;
    hr_activation activation;
} by_operator[] = {
    {"Relu", {HR_ACT_RELU}},
    {"LeakyRelu", {HR_ACT_LEAKY_RELU, 0.01f}},
    {"Sigmoid", {HR_ACT_SIGMOID}},
    {"HardSigmoid", {HR_ACT_HARD_SIGMOID, 0.2f, 0.5f}},
    {"HardSwish", {HR_ACT_HARD_SWISH, 1.0f / 6, 0.5f}},
    {"Swish", {HR_ACT_SWISH, 1}},
    {"Tanh", {HR_ACT_TANH}},
    {"Elu", {HR_ACT_ELU, 1}},
    {"Softplus", {HR_ACT_SOFTPLUS}},
    {"Mish", {HR_ACT_MISH}},
    {"Exp", {HR_ACT_EXP}},
    {"Log", {HR_ACT_LOG}},
    {"Sqrt", {HR_ACT_SQRT}},
    {"Reciprocal", {HR_ACT_RECIPROCAL}},
    {"Erf", {HR_ACT_ERF}},
    {"Abs", {HR_ACT_ABS}},
    {"Round", {HR_ACT_ROUND}},
    {"Sin", {HR_ACT_SIN}},
    {"Cos", {HR_ACT_COS}},
    {"Neg", {HR_ACT_LINEAR, -1, -0.0f}},
};

static bool clip_of(const hr_node *node, hr_activation *out_activation) {
    double low = -INFINITY, high = INFINITY;
    if (hr_node_input(node, 1) && !hr_value_scalar(node->inputs[1], &low)) return false;
    if (hr_node_input(node, 2) && !hr_value_scalar(node->inputs[2], &high)) return false;
    *out_activation = (hr_activation){HR_ACT_CLIP, (float)low, (float)high};
    return low <= high;
}

static bool power_of(const hr_node *node, hr_activation *out_activation) {
    double exponent;
    if (!hr_value_scalar(node->inputs[1], &exponent)) return false;
    *out_activation = (hr_activation){exponent == 2 ? HR_ACT_SQUARE : HR_ACT_SQRT};
    return exponent == 2 || exponent == 0.5;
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
    if (hr_node_is(node, "Gelu")) {
        bool is_tanh = strcmp(hr_attr_text(node, "approximate", "none"), "tanh") == 0;
        *out_activation = (hr_activation){is_tanh ? HR_ACT_GELU_TANH : HR_ACT_GELU_ERF};
        return true;
    }
    for (int i = 0; i < HR_COUNT_OF(by_operator); i++) {
        if (!hr_node_is(node, by_operator[i].op)) continue;
        const hr_activation *usual = &by_operator[i].activation;
        *out_activation =
            (hr_activation){usual->kind, (float)hr_attr_float(node, "alpha", usual->alpha),
                            (float)hr_attr_float(node, "beta", usual->beta)};
        return true;
    }
    return false;
}
