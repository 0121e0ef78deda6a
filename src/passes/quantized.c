/* What lies between quantized layers: it stays in 8 bits where that is exact, and in floats
 * where it is neither fed by integers nor feeds them. */
#include "ops/quant/grid.h"
#include "ops/quant/lookup.h"
#include "passes/exactness.h"
#include "passes/rewrite.h"

enum { MOST_INPUTS = 5 };

/* Whether each element of the result is an element of input 0, picked by position or as the
 * largest. */
static bool picks_elements(const hr_node *node) {
    if (!node || node->output_count != 1 || node->input_count > MOST_INPUTS) return false;
    if (hr_node_is(node, "Resize"))
        return strcmp(hr_attr_text(node, "mode", "nearest"), "nearest") == 0 &&
               strcmp(hr_attr_text(node, "coordinate_transformation_mode", ""),
                      "tf_crop_and_resize") != 0;
    return hr_node_is(node, "MaxPool") || node->op->view;
}

/* The same node on another first input. */
static hr_value *emit_on(hr_emitter *e, const hr_node *node, hr_value *x) {
    hr_value *inputs[MOST_INPUTS] = {x};
    for (int i = 1; i < node->input_count; i++) inputs[i] = node->inputs[i];
    return hr_emit(e, node->op->name, (hr_values){inputs, node->input_count}, node->attrs);
}

static const hr_node *dequantizer_of(const hr_value *value) {
    const hr_node *node = value ? hr_made_by(value, "DequantizeLinear") : NULL;
    return hr_dequantizes_bytes(node) ? node : NULL;
}

/* The bytes that a quantizer would only restore from `x`, or NULL. */
static hr_value *restored(const hr_node *quantizer, const hr_value *x) {
    const hr_node *inverse = dequantizer_of(x);
    hr_uniform_grid from, to;
    if (!inverse || inverse->inputs[0]->tensor.dtype != quantizer->outputs[0]->tensor.dtype)
        return NULL;
    hr_uniform_grid_of(inverse, &from);
    hr_uniform_grid_of(quantizer, &to);
    return from.scale == to.scale && from.zero == to.zero ? inverse->inputs[0] : NULL;
}

static hr_value *concatenate_bytes(hr_emitter *e, const hr_node *quantizer) {
    const hr_node *concat = hr_made_by(quantizer->inputs[0], "Concat");
    bool has_bytes = false;
    for (int i = 0; concat && i < concat->input_count; i++)
        has_bytes |= dequantizer_of(concat->inputs[i]) != NULL;
    if (!has_bytes || !hr_value_sole_user(concat->outputs[0])) return NULL;
    hr_value **parts = hr_alloc(concat->input_count, sizeof(hr_value *));
    if (!parts) return hr_emit_failure(e, HR_NO_MEMORY);
    for (int i = 0; i < concat->input_count; i++)
        if (!(parts[i] = restored(quantizer, concat->inputs[i])))
            parts[i] = emit_on(e, quantizer, concat->inputs[i]);
    e->name = concat->name;
    hr_value *joined = hr_emit(e, "Concat", (hr_values){parts, concat->input_count}, concat->attrs);
    hr_free(parts);
    return joined;
}

hr_value *hr_keep_bytes(hr_emitter *e, const hr_node *node) {
    if (hr_quantizes_to_bytes(node)) {
        hr_value *bytes = restored(node, node->inputs[0]);
        return bytes ? bytes : concatenate_bytes(e, node);
    }
    const hr_node *dequantizer = dequantizer_of(hr_node_input(node, 0));
    if (!dequantizer) return NULL;
    if (hr_node_is(node, "Shape")) return emit_on(e, node, dequantizer->inputs[0]);
    if (!picks_elements(node)) return NULL;
    hr_value *picked = emit_on(e, node, dequantizer->inputs[0]);
    if (e->status == HR_OK) picked->tensor.shape = node->outputs[0]->tensor.shape;
    return emit_on(e, dequantizer, picked);
}

hr_value *hr_dequantize_at_use(hr_emitter *e, const hr_node *node) {
    if (hr_node_is(node, "AveragePool") || hr_node_is(node, "GlobalAveragePool")) {
        const hr_node *shared = dequantizer_of(node->inputs[0]);
        return shared ? emit_on(e, node, emit_on(e, shared, shared->inputs[0])) : NULL;
    }
    if (!(node->op->flags & HR_OP_ELEMENTWISE) || node->input_count != 2 ||
        node->inputs[0] == node->inputs[1])
        return NULL;
    hr_value *inputs[2];
    for (int i = 0; i < 2; i++) {
        const hr_node *dequantizer = dequantizer_of(node->inputs[i]);
        inputs[i] = dequantizer ? emit_on(e, dequantizer, dequantizer->inputs[0]) : node->inputs[i];
    }
    if (inputs[0] == node->inputs[0] && inputs[1] == node->inputs[1]) return NULL;
    return hr_emit(e, node->op->name, (hr_values){inputs, 2}, node->attrs);
}

/* ---- Tables ---- */

static bool is_pointwise(const hr_node *node) {
    if (hr_quantizes_to_bytes(node) || hr_dequantizes_bytes(node)) return true;
    return node && (node->op->flags & HR_OP_ELEMENTWISE) && !(node->op->flags & HR_OP_RANDOM) &&
           node->outputs[0]->tensor.dtype == HR_F32 && node->input_count <= MOST_INPUTS;
}

static bool is_scalar(const hr_value *value) {
    double scalar;
    return !value || hr_value_scalar(value, &scalar);
}

/* The earliest bytes of which each element of `value` is a function of the same one, or NULL. It
 * visits at most `*budget` nodes. */
static hr_value *find_source(hr_value *value, int *budget) {
    const hr_node *node = value->is_constant ? NULL : value->producer;
    hr_value *source = NULL;
    bool is_function = node && is_pointwise(node) && --*budget >= 0;
    for (int i = 0; is_function && i < node->input_count; i++) {
        if (is_scalar(node->inputs[i])) continue;
        hr_value *own = find_source(node->inputs[i], budget);
        is_function = own && (!source || own == source);
        source = own;
    }
    if (is_function && source) return source;
    return hr_holds_bytes(value) ? value : NULL;
}

static hr_value *emit_table(hr_emitter *e, hr_value *value, const hr_value *source) {
    if (value == source) {
        uint8_t keys[HR_TABLE_ENTRIES];
        for (int i = 0; i < HR_TABLE_ENTRIES; i++) keys[i] = (uint8_t)i;
        hr_tensor all =
            hr_tensor_describe(source->tensor.dtype, &(hr_shape){1, {HR_TABLE_ENTRIES}}, keys);
        return hr_emit_constant(e, "", &all);
    }
    if (is_scalar(value)) return value;
    const hr_node *node = value->producer;
    hr_value *inputs[MOST_INPUTS];
    for (int i = 0; i < node->input_count; i++) inputs[i] = emit_table(e, node->inputs[i], source);
    return hr_emit(e, node->op->name, (hr_values){inputs, node->input_count}, node->attrs);
}

/* Vectors do one simple operation sooner than a table does. */
static bool is_simple(const hr_value *value, const hr_value *source) {
    const hr_node *node = value->producer;
    if (hr_dequantizes_bytes(node)) return node->inputs[0] == source;
    if (!hr_node_is(node, "Relu") && !hr_node_is(node, "Clip") && !hr_node_is(node, "Add") &&
        !hr_node_is(node, "Mul"))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const hr_node *dequantizer = dequantizer_of(node->inputs[i]);
        if (!is_scalar(node->inputs[i]) && (!dequantizer || dequantizer->inputs[0] != source))
            return false;
    }
    return true;
}

hr_value *hr_tabulate(hr_emitter *e, const hr_node *node) {
    enum { MOST_VISITS = 48 };
    int budget = MOST_VISITS;
    hr_value *result = node->outputs[0],
             *source = hr_quantizes_to_bytes(node) ? find_source(result, &budget) : result;
    if (source == result || source->tensor.shape.rank != result->tensor.shape.rank ||
        is_simple(node->inputs[0], source))
        return NULL;
    return hr_emit_binary(e, "LookUpBytes", source, emit_table(e, result, source));
}

/* ---- Floats ---- */

/* Whether integers are at most `reach` elementwise nodes before the value. */
static bool is_fed_by_integers(const hr_value *value, int reach) {
    const hr_node *node = !value || value->is_constant ? NULL : value->producer;
    if (dequantizer_of(value) || hr_node_is(node, "ConvInteger") ||
        hr_node_is(node, "MatMulInteger"))
        return true;
    if (!node || reach == 0 || !(node->op->flags & HR_OP_ELEMENTWISE)) return false;
    return is_fed_by_integers(node->inputs[0], reach - 1) ||
           is_fed_by_integers(hr_node_input(node, 1), reach - 1);
}

static hr_value *emit_rounding(hr_emitter *e, const hr_node *quantizer, hr_uniform_grid from,
                               hr_uniform_grid to, bool clears_sign) {
    hr_dtype dtype = quantizer->outputs[0]->tensor.dtype;
    double levels = hr_dtype_size(dtype) == 1 ? 256 : 65536,
           lowest = hr_dtype_is_signed_integer(dtype) ? -levels / 2 : 0;
    hr_value *steps = quantizer->inputs[0];
    if (from.scale != 1)
        steps = hr_emit_binary(e, "Div", steps, hr_emit_scalar(e, HR_F32, from.scale));
    steps = hr_emit_unary(e, "Round", steps);
    hr_value *low = hr_emit_scalar(e, HR_F32, lowest - from.zero),
             *high = hr_emit_scalar(e, HR_F32, lowest + levels - 1 - from.zero);
    steps = hr_emit(e, "Clip", HR_IN(steps, low, high), HR_NO_ATTRS);
    if (from.zero != to.zero || clears_sign)
        steps = hr_emit_binary(e, "Add", steps, hr_emit_scalar(e, HR_F32, from.zero - to.zero));
    return to.scale == 1 ? steps
                         : hr_emit_binary(e, "Mul", steps, hr_emit_scalar(e, HR_F32, to.scale));
}

hr_value *hr_round_in_floats(hr_emitter *e, const hr_node *node) {
    enum { MOST_BETWEEN = 4, REACH = 8 };
    const hr_node *between[MOST_BETWEEN];
    int count = 0;
    hr_uniform_grid from, to;
    if (!hr_node_is(node, "DequantizeLinear") || !hr_uniform_grid_of(node, &to)) return NULL;
    const hr_value *integers = node->inputs[0];
    while (count < MOST_BETWEEN && hr_value_sole_user(integers) &&
           picks_elements(integers->producer)) {
        between[count++] = integers->producer;
        integers = integers->producer->inputs[0];
    }
    const hr_node *quantizer = hr_made_by(integers, "QuantizeLinear");
    if (!quantizer || hr_dtype_size(integers->tensor.dtype) > 2 ||
        !hr_uniform_grid_of(quantizer, &from))
        return NULL;
    if (hr_holds_bytes(integers) &&
        (!hr_value_sole_user(integers) || is_fed_by_integers(quantizer->inputs[0], REACH)))
        return NULL;
    hr_value *rounded =
        emit_rounding(e, quantizer, from, to, hr_shows_sign_of_zero(node->outputs[0]));
    while (count--) rounded = emit_on(e, between[count], rounded);
    return rounded;
}
