/* Finds (x - mean) / sqrt(variance + epsilon) over the last axes, with any scale and bias after. */
#include "ops/activation.h"
#include "ops/rules.h"
#include "passes/rewrite.h"

typedef struct normalisation {
    hr_value *x;
    uint32_t axes;
    double epsilon;
} normalisation;

static hr_value *input_of_activation(const hr_value *value, hr_activation_kind kind) {
    hr_activation activation;
    const hr_node *node = value->is_constant ? NULL : value->producer;
    return node && hr_activation_of(node, &activation) && activation.kind == kind ? node->inputs[0]
                                                                                  : NULL;
}

/* What `value` is the mean of, over `*axes` if those are set already. */
static hr_value *input_of_mean(const hr_value *value, uint32_t *axes) {
    const hr_node *mean = hr_made_by(value, "ReduceMean");
    if (!mean || !hr_attr_int(mean, "keepdims", 1)) return NULL;
    uint32_t reduced = hr_reduced_axes(mean);
    if (!reduced || (*axes && *axes != reduced)) return NULL;
    *axes = reduced;
    return mean->inputs[0];
}

static bool is_centred(const hr_value *value, normalisation *found) {
    const hr_node *difference = hr_made_by(value, "Sub");
    if (!difference || input_of_mean(difference->inputs[1], &found->axes) != difference->inputs[0])
        return false;
    if (found->x && found->x != difference->inputs[0]) return false;
    found->x = difference->inputs[0];
    return true;
}

static bool is_variance_plus_epsilon(const hr_value *value, normalisation *found) {
    const hr_node *sum = hr_made_by(value, "Add");
    for (int side = 0; sum && side < 2; side++) {
        if (!hr_value_scalar(sum->inputs[1 - side], &found->epsilon)) continue;
        const hr_value *squares = input_of_mean(sum->inputs[side], &found->axes);
        const hr_value *deviation = squares ? input_of_activation(squares, HR_ACT_SQUARE) : NULL;
        return deviation && is_centred(deviation, found);
    }
    return false;
}

static bool is_deviation(const hr_value *value, normalisation *found) {
    const hr_value *under_root = value ? input_of_activation(value, HR_ACT_SQRT) : NULL;
    return under_root && is_variance_plus_epsilon(under_root, found);
}

/* Reciprocal(Sqrt(v)), 1 / Sqrt(v) or Pow(v, -0.5). */
static bool is_inverse_deviation(const hr_value *value, normalisation *found) {
    const hr_node *quotient = hr_made_by(value, "Div"), *power = hr_made_by(value, "Pow");
    double scalar;
    if (quotient)
        return hr_value_scalar(quotient->inputs[0], &scalar) && scalar == 1 &&
               is_deviation(quotient->inputs[1], found);
    if (power)
        return hr_value_scalar(power->inputs[1], &scalar) && scalar == -0.5 &&
               is_variance_plus_epsilon(power->inputs[0], found);
    return is_deviation(input_of_activation(value, HR_ACT_RECIPROCAL), found);
}

static bool is_normalised(const hr_value *value, normalisation *found) {
    const hr_node *quotient = hr_made_by(value, "Div"), *product = hr_made_by(value, "Mul");
    *found = (normalisation){0};
    if (quotient)
        return is_centred(quotient->inputs[0], found) && is_deviation(quotient->inputs[1], found);
    for (int side = 0; product && side < 2; side++) {
        *found = (normalisation){0};
        if (is_centred(product->inputs[side], found) &&
            is_inverse_deviation(product->inputs[1 - side], found))
            return true;
    }
    return false;
}

/* Splits op(value, constant), in either order. */
static hr_value *peel_constant(hr_value *value, const char *op, hr_value **out_constant) {
    const hr_node *node = hr_made_by(value, op);
    for (int side = 0; node && side < 2; side++) {
        if (!node->inputs[side]->is_constant) continue;
        *out_constant = node->inputs[side];
        return node->inputs[1 - side];
    }
    return value;
}

/* TensorFlow's x * k + (bias - mean * k), where k = scale / deviation. */
static bool is_distributed_form(const hr_node *sum, normalisation *found, hr_value **out_scale,
                                hr_value **out_bias) {
    for (int side = 0; hr_node_is(sum, "Add") && side < 2; side++) {
        const hr_node *scaled = hr_made_by(sum->inputs[side], "Mul"),
                      *shift = hr_made_by(sum->inputs[1 - side], "Sub");
        const hr_node *scaled_mean = shift ? hr_made_by(shift->inputs[1], "Mul") : NULL;
        if (!scaled || !scaled_mean || !shift->inputs[0]->is_constant) continue;
        for (int order = 0; order < 4; order++) {
            hr_value *factor = scaled->inputs[order & 1];
            *found = (normalisation){scaled->inputs[1 - (order & 1)]};
            *out_scale = NULL;
            *out_bias = shift->inputs[0];
            if (scaled_mean->inputs[order >> 1] == factor &&
                input_of_mean(scaled_mean->inputs[1 - (order >> 1)], &found->axes) == found->x &&
                is_inverse_deviation(peel_constant(factor, "Mul", out_scale), found))
                return true;
        }
    }
    return false;
}

/* Whether a scale or bias has just the normalised axes, apart from leading ones of size 1. */
static bool fits(const hr_value *parameter, const hr_shape *x, int axis) {
    if (!parameter) return true;
    const hr_shape *shape = &parameter->tensor.shape;
    if (shape->rank > x->rank || shape->rank < x->rank - axis) return false;
    for (int back = 1; back <= shape->rank; back++)
        if (shape->dims[shape->rank - back] !=
            (x->rank - back >= axis ? x->dims[x->rank - back] : 1))
            return false;
    return true;
}

hr_value *hr_recognise_layer_norm(hr_emitter *e, const hr_node *node) {
    normalisation found;
    hr_value *scale = NULL, *bias = NULL;
    if (!is_distributed_form(node, &found, &scale, &bias)) {
        scale = bias = NULL;
        if (!is_normalised(
                peel_constant(peel_constant(node->outputs[0], "Add", &bias), "Mul", &scale),
                &found))
            return NULL;
    }
    const hr_tensor *x = &found.x->tensor;
    int rank = x->shape.rank, axis = __builtin_ctz(found.axes);
    if (found.axes != (1u << rank) - (1u << axis) || x->dtype != HR_F32 ||
        node->outputs[0]->tensor.shape.rank != rank)
        return NULL;
    if (hr_shape_product(&x->shape, axis, rank) <= 0 || !fits(scale, &x->shape, axis) ||
        !fits(bias, &x->shape, axis))
        return NULL;
    hr_value *sizes = hr_emit_ints(e, x->shape.dims + axis, rank - axis);
    scale = scale ? hr_emit_binary(e, "Reshape", scale, sizes)
                  : hr_emit_binary(e, "Expand", hr_emit_scalar(e, x->dtype, 1), sizes);
    if (bias) bias = hr_emit_binary(e, "Reshape", bias, sizes);
    return hr_emit(e, "LayerNormalization", HR_IN(found.x, scale, bias),
                   HR_ATTRS(hr_int("axis", axis), hr_float("epsilon", found.epsilon)));
}
