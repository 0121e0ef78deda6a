#include "quant/writer.h"

#include <math.h>

#include "graph/constant.h"
#include "ops/emit.h"
#include "quant/weights.h"

/* An activation in 8 bits. */
typedef struct rounded {
    hr_value *integers, *scale, *zero;
    hr_value *floats; /* in static mode: dequantized, and still divided by its factors */
} rounded;

typedef struct writer {
    const hr_network *network;
    hr_placement placement;
    hr_emitter e;
    hr_value **copies; /* by value id */
    rounded *rounded;  /* by value id */
    hr_pool scratch;
} writer;

static void *take(writer *w, int64_t count, size_t size) {
    void *memory = hr_pool_alloc(&w->scratch, (size_t)count, size);
    if (!memory) hr_emit_failure(&w->e, HR_NO_MEMORY);
    return memory;
}

static const char *derived_name(writer *w, const char *stem, const char *suffix) {
    const char *name = *stem ? hr_pool_format(&w->scratch, "%s_%s", stem, suffix) : "";
    if (!name) hr_emit_failure(&w->e, HR_NO_MEMORY);
    return name ? name : "";
}

static hr_value *named(writer *w, hr_value *value, const char *stem, const char *suffix) {
    hr_emit_name(&w->e, value, derived_name(w, stem, suffix));
    return value;
}

/* [count, 1, 1...] with `trailing` ones, or a scalar for a count of 0. `data` may be NULL after a
 * failure. */
static hr_value *emit_vector(writer *w, hr_dtype dtype, const void *data, int64_t count,
                             int trailing) {
    hr_tensor vector = {
        .data = (void *)data, .dtype = dtype, .shape = {count ? 1 + trailing : 0, {count}}};
    for (int i = 1; i <= trailing; i++) vector.shape.dims[i] = 1;
    return hr_emit_constant(&w->e, "", &vector);
}

static int spatial_rank(const hr_layer *layer) {
    return layer->kind == HR_LAYER_CONV ? layer->weights->tensor.shape.rank - 2 : 0;
}

/* ---- Activations ---- */

/* `x` is the value, divided by its factors. */
static void emit_rounding(writer *w, const hr_value *value, hr_value *x) {
    hr_emitter *e = &w->e;
    rounded *r = &w->rounded[value->id];
    e->name = derived_name(w, value->name, "quantize");
    if (w->network->is_static) {
        hr_u8_grid grid = w->network->sites[value->id].grid;
        r->scale = hr_emit_scalar(e, HR_F32, grid.scale);
        r->zero = hr_emit_scalar(e, HR_U8, grid.zero);
        r->integers = hr_emit(e, "QuantizeLinear", HR_IN(x, r->scale, r->zero), HR_NO_ATTRS);
        e->name = derived_name(w, value->name, "dequantize");
        r->floats = named(
            w, hr_emit(e, "DequantizeLinear", HR_IN(r->integers, r->scale, r->zero), HR_NO_ATTRS),
            value->name, "dequantized");
    } else {
        hr_value *parts[3];
        hr_emit_many(e, "DynamicQuantizeLinear", HR_IN(x), HR_NO_ATTRS, parts, 3);
        *r = (rounded){parts[0], parts[1], parts[2]};
    }
    named(w, r->integers, value->name, "quantized");
    named(w, r->scale, value->name, "scale");
    named(w, r->zero, value->name, "zero_point");
    e->name = NULL;
}

/* Rounds a value when the first node needs that; the others share the result. */
static const rounded *rounded_input(writer *w, const hr_node *node, int index) {
    const hr_value *value = node->inputs[index];
    if (w->rounded[value->id].integers) return &w->rounded[value->id];
    hr_value *x = hr_emit_copy_of(&w->e, value, w->copies);
    const float *factors = w->network->sites[value->id].factors;
    if (factors) {
        const hr_layer *layer = w->network->layer_of[node->id];
        float *inverses = take(w, layer->inputs, sizeof(float));
        for (int64_t c = 0; inverses && c < layer->inputs; c++) inverses[c] = 1 / factors[c];
        x = named(
            w,
            hr_emit_binary(&w->e, "Mul", x,
                           emit_vector(w, HR_F32, inverses, layer->inputs, spatial_rank(layer))),
            value->name, "smoothed");
    }
    emit_rounding(w, value, x);
    return &w->rounded[value->id];
}

/* ---- Layers ---- */

static hr_value *emit_integers(writer *w, const hr_layer *layer) {
    hr_value *integers = hr_emit_constant(&w->e, "", &layer->integers);
    integers->constant_id = layer->integers_id;
    return named(w, integers, layer->name, "weights");
}

/* For emit_vector. */
static int64_t scale_count(const writer *w, const hr_layer *layer) {
    return w->network->settings->per_channel && layer->outputs > 1 ? layer->outputs : 0;
}

static hr_value *emit_zeros(writer *w, const hr_layer *layer, hr_dtype dtype) {
    return emit_vector(w, dtype, take(w, layer->outputs, hr_dtype_size(dtype)),
                       scale_count(w, layer), 0);
}

/* The factors of the layer's own result, if it gives that rounded. */
static const float *result_factors(const writer *w, const hr_layer *layer) {
    const hr_value *result = layer->node->outputs[0];
    const hr_node *next = hr_value_sole_user(result);
    if (hr_node_is(next, "Relu")) result = next->outputs[0];
    return w->placement.maker[result->id] == layer->node ? w->network->sites[result->id].factors
                                                         : NULL;
}

static hr_value *emit_dequantized(writer *w, const hr_layer *layer, hr_value *integers,
                                  float input_scale, int axis) {
    const float *factors = result_factors(w, layer);
    float *scales = take(w, layer->outputs, sizeof(float));
    for (int64_t n = 0; scales && n < layer->outputs; n++)
        scales[n] = layer->scales[n] / (factors ? factors[n] : 1) * input_scale;
    return hr_emit(&w->e, "DequantizeLinear",
                   HR_IN(integers, emit_vector(w, HR_F32, scales, scale_count(w, layer), 0),
                         emit_zeros(w, layer, integers->tensor.dtype)),
                   scale_count(w, layer) ? HR_ATTRS(hr_int("axis", axis)) : HR_NO_ATTRS);
}

static hr_value *emit_integer_bias(writer *w, const hr_layer *layer) {
    float input_scale = hr_layer_site(w->network, layer)->grid.scale;
    int32_t *steps = take(w, layer->outputs, sizeof(int32_t));
    for (int64_t n = 0; steps && n < layer->outputs; n++)
        steps[n] = (int32_t)llrint(layer->shifts[n] / ((double)layer->scales[n] * input_scale));
    return emit_dequantized(
        w, layer, named(w, emit_vector(w, HR_I32, steps, layer->outputs, 0), layer->name, "bias"),
        input_scale, 0);
}

static hr_value *add_float_bias(writer *w, const hr_layer *layer, hr_value *y) {
    if (!layer->bias) return y;
    w->e.name = layer->last == layer->node ? NULL : layer->last->name;
    return hr_emit_binary(
        &w->e, "Add", y,
        named(w, emit_vector(w, HR_F32, layer->shifts, layer->outputs, spatial_rank(layer)),
              layer->name, "bias"));
}

static hr_value *emit_static_layer(writer *w, const hr_layer *layer) {
    bool is_conv = layer->kind == HR_LAYER_CONV, takes_bias = hr_layer_has_integer_bias(layer);
    hr_value *x = rounded_input(w, layer->node, 0)->floats;
    hr_value *weights = emit_dequantized(w, layer, emit_integers(w, layer), 1, is_conv ? 0 : 1);
    hr_value *bias = takes_bias ? emit_integer_bias(w, layer) : NULL;
    w->e.name = layer->name;
    hr_value *y = hr_emit(&w->e,
                          is_conv      ? "Conv"
                          : takes_bias ? "Gemm"
                                       : "MatMul",
                          HR_IN(x, weights, bias), is_conv ? layer->node->attrs : HR_NO_ATTRS);
    return takes_bias ? y : add_float_bias(w, layer, y);
}

static hr_value *emit_dynamic_layer(writer *w, const hr_layer *layer) {
    hr_emitter *e = &w->e;
    bool is_conv = layer->kind == HR_LAYER_CONV;
    const rounded *x = rounded_input(w, layer->node, 0);
    hr_value *scale = hr_emit_binary(
        e, "Mul", x->scale,
        emit_vector(w, HR_F32, layer->scales, scale_count(w, layer), spatial_rank(layer)));
    hr_value *zero =
        is_conv ? hr_emit_scalar(e, HR_U8, HR_UNSIGNED_WEIGHT_ZERO) : emit_zeros(w, layer, HR_I8);
    e->name = layer->name;
    hr_value *sums = hr_emit(e, is_conv ? "ConvInteger" : "MatMulInteger",
                             HR_IN(x->integers, emit_integers(w, layer), x->zero, zero),
                             is_conv ? layer->node->attrs : HR_NO_ATTRS);
    e->name = NULL;
    return add_float_bias(w, layer, hr_emit_binary(e, "Mul", hr_emit_cast(e, sums, HR_F32), scale));
}

static hr_value *emit_table(writer *w, const hr_layer *layer) {
    hr_emitter *e = &w->e;
    hr_value *ids = hr_emit_copy_of(e, layer->node->inputs[1], w->copies);
    hr_value *scales =
        hr_emit_binary(e, "Gather", emit_vector(w, HR_F32, layer->scales, layer->outputs, 1), ids);
    e->name = layer->name;
    hr_value *rows = hr_emit_binary(e, "Gather", emit_integers(w, layer), ids);
    e->name = NULL;
    return hr_emit_binary(e, "Mul", hr_emit_cast(e, rows, HR_F32), scales);
}

static void write_layer(writer *w, const hr_layer *layer) {
    const hr_value *result = layer->last->outputs[0];
    hr_value *y = layer->kind == HR_LAYER_TABLE ? emit_table(w, layer)
                  : w->network->is_static       ? emit_static_layer(w, layer)
                                                : emit_dynamic_layer(w, layer);
    hr_emit_name(&w->e, w->copies[result->id] = y, result->name);
}

/* ---- Other nodes ---- */

/* Weights into which a batch norm was folded go into the file as they are now. */
static void store_computed_weights(writer *w, const hr_node *node) {
    for (int i = 1; i < node->input_count && w->e.status == HR_OK; i++) {
        const hr_value *value = node->inputs[i];
        if (!value || !value->is_constant || w->copies[value->id] || value->tensor.data ||
            !hr_node_is(value->producer, "Mul"))
            continue;
        hr_tensor computed;
        w->e.status = hr_constant_load(value, true, &computed);
        w->copies[value->id] = hr_emit_constant(&w->e, value->name, &computed);
        hr_tensor_clear(&computed);
    }
}

static bool is_needless_clamp(const writer *w, const hr_node *node) {
    hr_interval bounds;
    int id = node->outputs[0]->id;
    return w->placement.maker[id] && hr_clamp_bounds(node, &bounds) &&
           hr_grid_lies_within(w->network->sites[id].grid, bounds);
}

static void write_other(writer *w, const hr_node *node) {
    hr_value **in = take(w, node->input_count + node->output_count, sizeof(hr_value *));
    if (!in) return;
    hr_value **out = in + node->input_count;
    int rounded_count = w->placement.is_integer[node->id] ? hr_activation_count(node) : 0;
    for (int i = 0; i < node->input_count; i++)
        in[i] = i < rounded_count ? rounded_input(w, node, i)->floats
                                  : hr_emit_copy_of(&w->e, node->inputs[i], w->copies);
    if ((node->op->flags & HR_OP_READS_SHAPE_ONLY) && w->placement.maker[node->inputs[0]->id])
        in[0] = w->rounded[node->inputs[0]->id].integers;
    if (is_needless_clamp(w, node))
        out[0] = in[0];
    else
        hr_emit_like(&w->e, node, in, out);
    for (int i = 0; i < node->output_count; i++) w->copies[node->outputs[i]->id] = out[i];
}

static void write_node(writer *w, const hr_node *node) {
    const hr_layer *layer = w->network->layer_of[node->id];
    w->e.name = NULL;
    if (layer && w->placement.is_integer[node->id]) {
        write_layer(w, layer);
    } else {
        if (layer) store_computed_weights(w, node);
        write_other(w, node);
    }
    for (int i = 0; i < node->output_count && w->e.status == HR_OK; i++) {
        const hr_value *value = node->outputs[i];
        if (!w->placement.maker[value->id]) continue;
        emit_rounding(w, value, w->copies[value->id]);
        w->copies[value->id] = w->rounded[value->id].floats;
    }
}

static hr_status write_graph(writer *w) {
    const hr_graph *source = w->network->graph;
    w->copies = take(w, source->value_count, sizeof(hr_value *));
    w->rounded = take(w, source->value_count, sizeof(rounded));
    if (!w->copies || !w->rounded) return HR_NO_MEMORY;
    for (int i = 0; i < source->input_count; i++)
        HR_TRY(hr_graph_add_input(w->e.graph, source->inputs[i],
                                  &w->copies[source->inputs[i]->value->id]));
    /* Constants are copied when they are read, and a bias has come with its layer. */
    for (const hr_node *node = source->first; node && w->e.status == HR_OK; node = node->next)
        if (!node->outputs[0]->is_constant && !w->copies[node->outputs[0]->id]) write_node(w, node);
    for (int i = 0; i < source->output_count && w->e.status == HR_OK; i++) {
        hr_value *output = hr_emit_copy_of(&w->e, source->outputs[i]->value, w->copies);
        HR_TRY(w->e.status);
        HR_TRY(hr_graph_add_output(w->e.graph, source->outputs[i], output));
    }
    return w->e.status;
}

hr_status hr_write_quantized(const hr_network *network, hr_choice choice, hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    writer w = {network, .e = {*out_graph}};
    hr_status status = hr_placement_of(network, choice, &w.placement);
    if (status == HR_OK) status = write_graph(&w);
    hr_placement_clear(&w.placement);
    hr_pool_free(&w.scratch);
    return status;
}
