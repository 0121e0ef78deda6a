#include <float.h>
#include <math.h>

#include "base/integer.h"
#include "formats/onnx/export/export.h"
#include "formats/recipes.h"

/* The newest for which ONNX Runtime has long had every kernel. */
enum { USUAL_OPSET = 21 };
enum { MOST_ATTRIBUTES = 16, MOST_POOLED_AXES = 3 };

typedef struct step {
    hr_emitter *e;
    const hr_node *node; /* of the source graph */
    hr_value **in, **out;
    int *opset;
} step;

static void lower_graph(hr_emitter *e, const hr_graph *graph, hr_value *const *inputs,
                        hr_value **outputs, int *opset);

static void require_opset(const step *s, int version) {
    *s->opset = (int)hr_max(*s->opset, version);
}

static hr_status lower_body(const hr_graph *body, int *opset, hr_graph **out_body);

/* Attributes that only we have, or that concern types which we lack. */
static bool is_dropped(const hr_node *node, const char *name) {
    return strcmp(name, "keep_last_window") == 0 || strcmp(name, "round_mode") == 0 ||
           strcmp(name, "saturate") == 0 ||
           (hr_node_is(node, "Range") && strcmp(name, "stash_type") == 0);
}

static void keep(const step *s) {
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

static void pass_on(const step *s) {
    s->out[0] = s->in[0];
}

static void call(const step *s) {
    lower_graph(s->e, hr_attr_graph(s->node, "body"), s->in, s->out, s->opset);
}

static void swish(const step *s) {
    s->out[0] = multiply(
        s->e, s->in[0],
        hr_emit_unary(s->e, "Sigmoid", times(s->e, s->in[0], hr_attr_float(s->node, "alpha", 1))));
}

static void sum(const step *s) {
    const double *scales;
    int scale_count = hr_attr_floats(s->node, "scales", &scales);
    for (int i = 0; i < s->node->input_count; i++) {
        hr_value *term = times(s->e, s->in[i], i < scale_count ? scales[i] : 1);
        s->out[0] = i ? add(s->e, s->out[0], term) : term;
    }
}

/* Before opset 28, a float's remainder always has the sign of the dividend. */
static void modulo(const step *s) {
    if (hr_attr_int(s->node, "fmod", 0) || !hr_dtype_is_float(s->in[1]->tensor.dtype))
        keep(s);
    else
        s->out[0] = hr_emit_floored_remainder(s->e, s->in[0], s->in[1]);
}

static void embedding(const step *s) {
    hr_emitter *e = s->e;
    int64_t padding = hr_attr_int(s->node, "padding_idx", -1);
    hr_value *ids = hr_emit_cast(e, s->in[1], HR_I64),
             *rows = s->out[0] = gather(e, s->in[0], 0, ids);
    if (padding < 0) return;
    hr_value *is_padding =
        unsqueeze(e, hr_emit_binary(e, "Equal", ids, hr_emit_int(e, padding)), -1);
    s->out[0] = where(e, is_padding, hr_emit_scalar_like(e, rows, 0), rows);
}

static void split(const step *s) {
    if (hr_node_input(s->node, 1))
        keep(s);
    else
        hr_emit_many(s->e, "Split", HR_IN(s->in[0]),
                     HR_ATTRS(hr_int("axis", hr_attr_int(s->node, "axis", 0)),
                              hr_int("num_outputs", s->node->output_count)),
                     s->out, s->node->output_count);
}

/* Opset 28 gave several operators more types. */
static void with_newer_types(const step *s) {
    hr_dtype dtype = s->in[hr_node_is(s->node, "OneHot") ? 2 : 0]->tensor.dtype;
    bool is_newer = dtype == HR_BF16;
    if (hr_node_is(s->node, "Celu") || hr_node_is(s->node, "Range"))
        is_newer = hr_dtype_is_half(dtype);
    if (hr_node_is(s->node, "BitShift")) is_newer = hr_dtype_is_signed_integer(dtype);
    if (is_newer) require_opset(s, 28);
    keep(s);
}

static void with_i64_indices(const step *s) {
    s->in[1] = hr_emit_cast(s->e, s->in[1], HR_I64);
    keep(s);
}

static void scatter(const step *s) {
    if (strcmp(hr_attr_text(s->node, "reduction", "none"), "mean") == 0) require_opset(s, 29);
    with_i64_indices(s);
}

static void quantization(const step *s) {
    if (hr_attrs_find(s->node->attrs,
                      hr_node_is(s->node, "QuantizeLinear") ? "precision" : "output_dtype"))
        require_opset(s, 23);
    keep(s);
}

/* Gathers each bin's elements along an axis that has `trailing` others after it. A bin that is
 * shorter than the longest repeats its last element, which an average leaves out. */
static hr_value *pool_into_bins(hr_emitter *e, hr_value *x, int trailing, int64_t count,
                                bool is_max) {
    static const int64_t last_axes[MOST_POOLED_AXES] = {-1, -2, -3};
    hr_value *size = size_of(e, x, -1 - trailing), *bins = hr_emit_int(e, count);
    hr_value *scaled = multiply(e, unsqueeze(e, range(e, 0, bins), 1), size),
             *starts = divide(e, scaled, bins);
    hr_value *lengths =
        subtract(e, divide(e, plus(e, add(e, scaled, size), (double)(count - 1)), bins), starts);
    hr_value *steps = range(e, 0, reduce(e, "ReduceMax", lengths, NULL, false));
    hr_value *elements = gather(
        e, x, -1 - trailing, add(e, starts, hr_emit_binary(e, "Min", steps, plus(e, lengths, -1))));
    if (is_max) return reduce(e, "ReduceMax", elements, HR_INTS(e, -1 - trailing), false);
    hr_value *weights = divide(e, cast_like(e, hr_emit_binary(e, "Less", steps, lengths), x),
                               cast_like(e, lengths, x));
    if (trailing)
        weights = hr_emit_binary(e, "Unsqueeze", weights, hr_emit_ints(e, last_axes, trailing));
    return reduce(e, "ReduceSum", multiply(e, elements, weights), HR_INTS(e, -1 - trailing), false);
}

static void adaptive_pool(const step *s) {
    const int64_t *sizes;
    int count = (int)hr_min(hr_attr_ints(s->node, "output_size", &sizes), MOST_POOLED_AXES);
    bool is_max = strcmp(hr_attr_text(s->node, "mode", "avg"), "max") == 0, is_global = true,
         is_regular = true;
    const hr_shape *shape = &s->in[0]->tensor.shape;
    int64_t kernel[MOST_POOLED_AXES];
    for (int i = 0; i < count; i++) {
        int64_t size = shape->rank == count + 2 ? shape->dims[2 + i] : HR_UNKNOWN;
        is_global &= sizes[i] == 1;
        is_regular = is_regular && size > 0 && sizes[i] > 0 && size % sizes[i] == 0;
        kernel[i] = is_regular ? size / sizes[i] : 0;
    }
    hr_value *y = s->in[0];
    if (is_global)
        y = hr_emit_unary(s->e, is_max ? "GlobalMaxPool" : "GlobalAveragePool", y);
    else if (is_regular)
        y = hr_emit(
            s->e, is_max ? "MaxPool" : "AveragePool", HR_IN(y),
            HR_ATTRS(hr_ints("kernel_shape", kernel, count), hr_ints("strides", kernel, count)));
    else
        for (int i = 0; i < count; i++)
            y = pool_into_bins(s->e, y, count - 1 - i, sizes[i], is_max);
    s->out[0] = y;
}

static int64_t entry_of(const hr_node *node, const char *list, int index, int64_t fallback) {
    const int64_t *values;
    return index < hr_attr_ints(node, list, &values) ? values[index] : fallback;
}

/* A pool's lists, in full. */
typedef struct window {
    int rank;
    int64_t kernel[MOST_POOLED_AXES], strides[MOST_POOLED_AXES], dilations[MOST_POOLED_AXES],
        axes[MOST_POOLED_AXES];
    int64_t pads[2 * MOST_POOLED_AXES],
        overhang[2 * MOST_POOLED_AXES]; /* the latter for rounding up */
    bool may_start_outside;
} window;

static window window_of(const hr_node *node, const hr_shape *x) {
    const int64_t *kernel;
    window w = {(int)hr_min(hr_attr_ints(node, "kernel_shape", &kernel), MOST_POOLED_AXES)};
    for (int i = 0; i < w.rank; i++) {
        w.axes[i] = 2 + i;
        w.kernel[i] = kernel[i];
        w.dilations[i] = entry_of(node, "dilations", i, 1);
        int64_t stride = w.strides[i] = hr_max(entry_of(node, "strides", i, 1), 1);
        int64_t before = w.pads[i] = entry_of(node, "pads", i, 0);
        int64_t after = w.pads[w.rank + i] = entry_of(node, "pads", w.rank + i, 0);
        w.overhang[w.rank + i] = stride - 1;
        double extent = ((double)kernel[i] - 1) * (double)w.dilations[i] + 1,
               reach = (double)stride - 1;
        if (x->rank == w.rank + 2 && x->dims[2 + i] >= 0) {
            double room = (double)x->dims[2 + i] + (double)before + (double)after - extent;
            reach = ceil(room / (double)stride) * (double)stride - room;
        }
        w.may_start_outside |= (double)after + reach >= extent;
    }
    return w;
}

static hr_value *pad_space(hr_emitter *e, hr_value *x, const window *w, const int64_t *pads,
                           double value) {
    return hr_emit(e, "Pad",
                   HR_IN(x, hr_emit_ints(e, pads, 2 * w->rank), hr_emit_scalar_like(e, x, value),
                         hr_emit_ints(e, w->axes, w->rank)),
                   HR_NO_ATTRS);
}

/* Pads with `value`, and with `beyond` where rounding up reaches further. */
static hr_value *pool_padded(const step *s, hr_value *x, const window *w, double value,
                             double beyond) {
    x = pad_space(s->e, pad_space(s->e, x, w, w->pads, value), w, w->overhang, beyond);
    return hr_emit(s->e, s->node->op->name, HR_IN(x),
                   HR_ATTRS(hr_ints("kernel_shape", w->kernel, w->rank),
                            hr_ints("strides", w->strides, w->rank),
                            hr_ints("dilations", w->dilations, w->rank)));
}

/* ONNX drops a last window that starts outside the input, and says so since opset 22. */
static void pool(const step *s) {
    hr_emitter *e = s->e;
    hr_value *x = s->in[0];
    window w = window_of(s->node, &x->tensor.shape);
    bool is_affected = w.may_start_outside && hr_attr_int(s->node, "ceil_mode", 0);
    if (!is_affected || !hr_attr_int(s->node, "keep_last_window", 0)) {
        if (is_affected) require_opset(s, 22);
        keep(s);
    } else if (s->node->output_count > 1) {
        hr_emit_failure(
            e, hr_node_fail(s->node, hr_fail(HR_UNSUPPORTED,
                                             "ONNX cannot express indices with keep_last_window")));
    } else if (hr_node_is(s->node, "LpPool")) {
        s->out[0] = pool_padded(s, x, &w, 0, 0);
    } else if (hr_node_is(s->node, "MaxPool")) {
        s->out[0] = pool_padded(s, x, &w, -FLT_MAX, -FLT_MAX);
    } else {
        hr_value *ones = expand(e, hr_emit_scalar_like(e, x, 1),
                                concat(e, 0, HR_IN(HR_INTS(e, 1, 1), dims_after(e, x, 1))));
        hr_value *share =
            pool_padded(s, ones, &w, hr_attr_int(s->node, "count_include_pad", 0) != 0, 0);
        s->out[0] = divide(e, pool_padded(s, x, &w, 0, 0),
                           hr_emit_binary(e, "Max", share, hr_emit_scalar_like(e, x, 1e-7)));
    }
}

static const struct lowering {
    const char *op;
    void (*lower)(const step *s);
    int opset; /* that it needs */
} lowerings[] = {{"AdaptivePool", adaptive_pool},
                 {"AveragePool", pool},
                 {"BitCast", keep, 26},
                 {"BitShift", with_newer_types},
                 {"Call", call},
                 {"Celu", with_newer_types},
                 {"Compress", with_newer_types},
                 {"CumProd", keep, 26},
                 {"DequantizeLinear", quantization},
                 {"Einsum", with_newer_types},
                 {"Embedding", embedding},
                 {"GatherND", with_i64_indices},
                 {"LodAttach", pass_on},
                 {"LpPool", pool},
                 {"MaxPool", pool},
                 {"Mod", modulo},
                 {"OneHot", with_newer_types},
                 {"QuantizeLinear", quantization},
                 {"Range", with_newer_types},
                 {"ReverseSequence", with_newer_types},
                 {"ScatterElements", scatter},
                 {"ScatterND", scatter},
                 {"Split", split},
                 {"Sum", sum},
                 {"Swish", swish},
                 {"TensorScatter", keep, 24},
                 {"Unique", with_newer_types}};

/* An operator that ONNX lacks is kept too: the encoder refuses it if the outputs still need it. */
static void lower_node(const step *s) {
    for (int i = 0; i < HR_COUNT_OF(lowerings); i++) {
        if (!hr_node_is(s->node, lowerings[i].op)) continue;
        require_opset(s, lowerings[i].opset);
        lowerings[i].lower(s);
        return;
    }
    keep(s);
}

static hr_value *copy_of(hr_emitter *e, const hr_value *value, hr_value **copies) {
    if (value && !copies[value->id]) copies[value->id] = hr_emit_constant_copy(e, value);
    return value ? copies[value->id] : NULL;
}

static hr_status lower_nodes(hr_emitter *e, const hr_graph *graph, const bool *is_needed,
                             hr_value **copies, int *opset) {
    for (const hr_node *node = graph->first; node && e->status == HR_OK; node = node->next) {
        if (!is_needed[node->id]) continue;
        hr_value **values = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *));
        if (!values) return HR_NO_MEMORY;
        step s = {e, node, values, values + node->input_count, opset};
        for (int i = 0; i < node->input_count; i++) s.in[i] = copy_of(e, node->inputs[i], copies);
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
        outputs[i] = status == HR_OK ? copy_of(e, graph->outputs[i]->value, copies)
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
