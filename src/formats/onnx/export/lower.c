#include "formats/onnx/export/lower.h"

#include "formats/onnx/export/export.h"

/* The newest for which ONNX Runtime has long had every kernel. */
enum { USUAL_OPSET = 21 };
enum { MOST_ATTRIBUTES = 16 };

static void lower_graph(hr_emitter *e, const hr_graph *graph, hr_value *const *inputs,
                        hr_value **outputs, int *opset);

static hr_status lower_body(const hr_graph *body, int *opset, hr_graph **out_body);

/* Attributes that only we have, or that concern types which we lack. */
static bool is_dropped(const hr_node *node, const char *name) {
    return strcmp(name, "keep_last_window") == 0 || strcmp(name, "round_mode") == 0 ||
           strcmp(name, "saturate") == 0 ||
           (hr_node_is(node, "Range") && strcmp(name, "stash_type") == 0);
}

void hr_onnx_keep_node(const onnx_lowering *s) {
    hr_attr attrs[MOST_ATTRIBUTES];
    int count = 0;
    for (int i = 0; i < s->node->attrs.count && count < MOST_ATTRIBUTES; i++) {
        const hr_attr *attr = &s->node->attrs.items[i];
        if (is_dropped(s->node, attr->name)) continue;
        attrs[count++] = *attr;
        if (attr->type != HR_ATTR_GRAPH) continue;
        attrs[count - 1].graph = NULL;
        if (s->e->status == HR_OK)
            s->e->status = lower_body(attr->graph, s->opset, &attrs[count - 1].graph);
    }
    hr_emit_many(s->e, s->node->op->name, (hr_values){s->in, s->node->input_count},
                 (hr_attrs){attrs, count}, s->out, s->node->output_count);
    for (int i = 0; i < count; i++)
        if (attrs[i].type == HR_ATTR_GRAPH) hr_graph_release(attrs[i].graph);
}

void hr_onnx_cannot_express(const onnx_lowering *s, const char *what) {
    hr_status status = hr_fail(HR_UNSUPPORTED, "ONNX cannot express %s", what);
    hr_emit_failure(s->e, hr_node_fail(s->node, status));
}

static void pass_on(const onnx_lowering *s) {
    s->out[0] = s->in[0];
}

static void swish(const onnx_lowering *s) {
    s->out[0] = multiply(
        s->e, s->in[0],
        hr_emit_unary(s->e, "Sigmoid", times(s->e, s->in[0], hr_attr_float(s->node, "alpha", 1))));
}

static void sum(const onnx_lowering *s) {
    const double *scales;
    int scale_count = hr_attr_floats(s->node, "scales", &scales);
    for (int i = 0; i < s->node->input_count; i++) {
        hr_value *term = times(s->e, s->in[i], i < scale_count ? scales[i] : 1);
        s->out[0] = i ? add(s->e, s->out[0], term) : term;
    }
}

/* Before opset 28, a float's remainder always has the sign of the dividend. */
static void modulo(const onnx_lowering *s) {
    if (hr_attr_int(s->node, "fmod", 0) || !hr_dtype_is_float(s->in[1]->tensor.dtype))
        hr_onnx_keep_node(s);
    else
        s->out[0] = hr_emit_floored_remainder(s->e, s->in[0], s->in[1]);
}

static void embedding(const onnx_lowering *s) {
    hr_emitter *e = s->e;
    int64_t padding = hr_attr_int(s->node, "padding_idx", -1);
    hr_value *ids = hr_emit_cast(e, s->in[1], HR_I64),
             *rows = s->out[0] = gather(e, s->in[0], 0, ids);
    if (padding < 0) return;
    hr_value *is_padding =
        unsqueeze(e, hr_emit_binary(e, "Equal", ids, hr_emit_int(e, padding)), -1);
    s->out[0] = where(e, is_padding, hr_emit_scalar_like(e, rows, 0), rows);
}

static void split(const onnx_lowering *s) {
    if (hr_node_input(s->node, 1))
        hr_onnx_keep_node(s);
    else
        hr_emit_many(s->e, "Split", HR_IN(s->in[0]),
                     HR_ATTRS(hr_int("axis", hr_attr_int(s->node, "axis", 0)),
                              hr_int("num_outputs", s->node->output_count)),
                     s->out, s->node->output_count);
}

static void celu(const onnx_lowering *s) {
    hr_dtype dtype = s->in[0]->tensor.dtype;
    if (dtype && dtype != HR_F32) require_opset(s, 28);
    hr_onnx_keep_node(s);
}

static void number_range(const onnx_lowering *s) {
    if (hr_dtype_is_half(s->in[0]->tensor.dtype)) require_opset(s, 27);
    hr_onnx_keep_node(s);
}

static void bit_shift(const onnx_lowering *s) {
    if (hr_dtype_is_signed_integer(s->in[0]->tensor.dtype)) require_opset(s, 28);
    hr_onnx_keep_node(s);
}

/* Opset 13 dropped a mapping that lies half a pixel after half_pixel. Another rounding makes up
 * for that. */
static void resize(const onnx_lowering *s) {
    static const char mapping[] = "coordinate_transformation_mode", old[] = "tf_half_pixel_for_nn";
    if (strcmp(hr_attr_text(s->node, mapping, ""), old) != 0) {
        hr_onnx_keep_node(s);
        return;
    }
    const char *rounding = hr_attr_text(s->node, "nearest_mode", "round_prefer_floor");
    if (strcmp(hr_attr_text(s->node, "mode", "nearest"), "nearest") != 0 ||
        !strstr(rounding, "floor")) {
        hr_onnx_cannot_express(s, "this use of tf_half_pixel_for_nn");
        return;
    }
    rounding = strcmp(rounding, "floor") == 0 ? "round_prefer_ceil" : "ceil";
    s->out[0] =
        hr_emit(s->e, "Resize", (hr_values){s->in, s->node->input_count},
                HR_ATTRS(hr_text(mapping, "half_pixel"), hr_text("nearest_mode", rounding)));
}

static void with_i64_indices(const onnx_lowering *s) {
    s->in[1] = hr_emit_cast(s->e, s->in[1], HR_I64);
    hr_onnx_keep_node(s);
}

static void scatter(const onnx_lowering *s) {
    if (strcmp(hr_attr_text(s->node, "reduction", "none"), "mean") == 0) require_opset(s, 29);
    with_i64_indices(s);
}

/* Before opset 23, the floats have the type of the scale. */
static void quantize(const onnx_lowering *s) {
    hr_dtype dtype = s->in[0]->tensor.dtype, scale = s->in[1]->tensor.dtype;
    if (hr_attrs_find(s->node->attrs, "precision") || (dtype && scale && dtype != scale))
        require_opset(s, 23);
    hr_onnx_keep_node(s);
}

static void dequantize(const onnx_lowering *s) {
    if (hr_attrs_find(s->node->attrs, "output_dtype")) require_opset(s, 23);
    hr_onnx_keep_node(s);
}

typedef struct lowering_rule {
    const char *op;
    void (*lower)(const onnx_lowering *s);
    int opset;      /* that it needs */
    int bf16_opset; /* that it needs for bf16, where that is not BF16_OPSET */
} lowering_rule;

/* The first in which most operators take bf16. */
enum { BF16_OPSET = 22 };

static const lowering_rule rules[] = {
    {"AdaptivePool", hr_onnx_lower_adaptive_pool},
    {"AveragePool", hr_onnx_lower_sliding_pool},
    {"BitCast", hr_onnx_keep_node, 26},
    {"BitShift", bit_shift},
    {"CacheUpdate", hr_onnx_lower_cache_update},
    {"Cast", hr_onnx_keep_node, .bf16_opset = USUAL_OPSET},
    {"Celu", celu},
    {"Compress", hr_onnx_keep_node, .bf16_opset = 28},
    {"CumProd", hr_onnx_keep_node, 26},
    {"DequantizeLinear", dequantize},
    {"Einsum", hr_onnx_keep_node, .bf16_opset = 28},
    {"Embedding", embedding},
    {"GatherND", with_i64_indices},
    {"LodAttach", pass_on},
    {"LpPool", hr_onnx_lower_sliding_pool},
    {"MaxPool", hr_onnx_lower_sliding_pool},
    {"Mod", modulo},
    {"OneHot", hr_onnx_keep_node, .bf16_opset = 28},
    {"Optional", hr_onnx_keep_node, .bf16_opset = 28},
    {"OptionalGetElement", hr_onnx_keep_node, .bf16_opset = 28},
    {"OptionalHasElement", hr_onnx_keep_node, .bf16_opset = 28},
    {"PackBlocks", hr_onnx_lower_pack_blocks},
    {"QuantizeLinear", quantize},
    {"Range", number_range},
    {"Resize", resize},
    {"ReverseSequence", hr_onnx_keep_node, .bf16_opset = 28},
    {"RotaryEmbedding", hr_onnx_lower_rotary, 23},
    {"ScaledDotProductAttention", hr_onnx_lower_attention},
    {"ScatterElements", scatter},
    {"ScatterND", scatter},
    {"Split", split},
    {"SplitToSequence", hr_onnx_keep_node, .bf16_opset = 24},
    {"Sum", sum},
    {"Swish", swish},
    {"TensorScatter", hr_onnx_keep_node, 24},
    {"TopK", hr_onnx_keep_node, .bf16_opset = 24},
    {"Unique", hr_onnx_keep_node, .bf16_opset = 28},
    {"UnpackBits", hr_onnx_lower_unpack_bits},
};

static bool has_bf16(hr_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] && values[i]->tensor.dtype == HR_BF16) return true;
    return false;
}

/* An operator that ONNX lacks is kept too: the encoder refuses it if the outputs still need it. */
static void lower_node(const onnx_lowering *s) {
    lowering_rule rule = {.lower = hr_onnx_keep_node};
    for (int i = 0; i < HR_COUNT_OF(rules); i++)
        if (hr_node_is(s->node, rules[i].op)) rule = rules[i];
    rule.lower(s);
    require_opset(s, rule.opset);
    if (has_bf16(s->in, s->node->input_count) || has_bf16(s->out, s->node->output_count))
        require_opset(s, rule.bf16_opset ? rule.bf16_opset : BF16_OPSET);
}

static hr_status lower_nodes(hr_emitter *e, const hr_graph *graph, const bool *is_needed,
                             hr_value **copies, int *opset) {
    for (const hr_node *node = graph->first; node && e->status == HR_OK; node = node->next) {
        if (!is_needed[node->id]) continue;
        hr_value **values = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *));
        if (!values) return HR_NO_MEMORY;
        onnx_lowering s = {e, node, values, values + node->input_count, opset};
        for (int i = 0; i < node->input_count; i++)
            s.in[i] = hr_emit_copy_of(e, node->inputs[i], copies);
        int first_new_id = e->graph->value_count;
        e->name = node->name;
        lower_node(&s);
        for (int i = 0; i < node->output_count && e->status == HR_OK; i++) {
            copies[node->outputs[i]->id] = s.out[i];
            if (s.out[i]->id >= first_new_id) hr_emit_name(e, s.out[i], node->outputs[i]->name);
        }
        hr_free((void *)values);
    }
    return e->status;
}

static void lower_graph(hr_emitter *e, const hr_graph *graph, hr_value *const *inputs,
                        hr_value **outputs, int *opset) {
    hr_value **copies = hr_alloc(graph->value_count, sizeof(hr_value *));
    bool *is_needed = hr_graph_needed_nodes(graph);
    for (int i = 0; copies && i < graph->input_count; i++)
        copies[graph->inputs[i]->value->id] = inputs[i];
    hr_status status =
        copies && is_needed ? lower_nodes(e, graph, is_needed, copies, opset) : HR_NO_MEMORY;
    for (int i = 0; i < graph->output_count; i++)
        outputs[i] = status == HR_OK ? hr_emit_copy_of(e, graph->outputs[i]->value, copies)
                                     : hr_emit_failure(e, status);
    hr_free((void *)copies);
    hr_free(is_needed);
}

static hr_status lower_whole(const hr_graph *graph, bool completes_inputs, hr_graph *lowered,
                             int *opset) {
    hr_value **inputs =
        hr_pool_alloc(&lowered->pool, graph->input_count + graph->output_count, sizeof(hr_value *));
    if (!inputs) return HR_NO_MEMORY;
    hr_value **outputs = inputs + graph->input_count;
    for (int i = 0; i < graph->input_count; i++) {
        hr_port port = *graph->inputs[i];
        if (completes_inputs) hr_onnx_complete_port(&port);
        HR_TRY(hr_graph_add_input(lowered, &port, &inputs[i]));
    }
    hr_emitter e = {lowered};
    lower_graph(&e, graph, inputs, outputs, opset);
    HR_TRY(e.status);
    for (int i = 0; i < graph->output_count; i++)
        HR_TRY(hr_graph_add_output(lowered, graph->outputs[i], outputs[i]));
    return HR_OK;
}

static hr_status lower_body(const hr_graph *body, int *opset, hr_graph **out_body) {
    HR_TRY(hr_graph_create(out_body));
    return lower_whole(body, false, *out_body, opset);
}

hr_status hr_onnx_lower(const hr_graph *graph, bool completes_inputs, hr_graph *lowered,
                        int *out_opset) {
    *out_opset = USUAL_OPSET;
    return lower_whole(graph, completes_inputs, lowered, out_opset);
}
