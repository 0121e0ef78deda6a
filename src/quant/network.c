#include "quant/network.h"

#include <math.h>

#include "base/parse.h"
#include "formats/onnx/export/export.h"
#include "passes/rewrite.h"
#include "quant/tables.h"

/* ---- The simplified graph ---- */

static hr_port typed_port(const hr_port *declared, const hr_tensor *sample) {
    hr_port port = *declared;
    if (port.kind != HR_DENSE || port.is_optional) return port;
    if (!sample) {
        hr_onnx_complete_port(&port);
        /* Only windows fix a rank. Matrix multiplications take any, so that stays open. */
        if (port.shape.rank <= 2) port.shape = declared->shape;
        return port;
    }
    if (!port.dtype) port.dtype = sample->dtype;
    if (port.shape.rank >= 0) return port;
    port.shape.rank = sample->shape.rank;
    for (int i = 0; i < port.shape.rank; i++) port.shape.dims[i] = HR_UNKNOWN;
    return port;
}

/* The passes put nodes of unknown rank into calls, where their weights would be out of sight. */
static hr_status inline_calls(hr_graph *graph) {
    hr_emitter e = {graph};
    for (hr_node *node = graph->first; node && e.status == HR_OK; node = node->next) {
        if (!hr_node_is(node, "Call")) continue;
        hr_value **outputs = hr_pool_alloc(&graph->pool, node->output_count, sizeof(hr_value *));
        if (!outputs) return HR_NO_MEMORY;
        e.before = node;
        hr_emit_graph(&e, hr_attr_graph(node, "body"), node->inputs, outputs);
        HR_TRY(e.status);
        for (int i = 0; i < node->output_count; i++)
            hr_graph_replace_uses(graph, node->outputs[i], outputs[i]);
        hr_graph_remove_node(graph, node);
    }
    return e.status;
}

static hr_status simplify(const hr_graph *source, hr_tensor *const *sample, hr_graph **out_graph) {
    hr_known_input *inputs = hr_alloc(source->input_count, sizeof *inputs);
    if (!inputs) return HR_NO_MEMORY;
    for (int i = 0; i < source->input_count; i++)
        inputs[i].port = typed_port(source->inputs[i], sample ? sample[i] : NULL);
    hr_pass_settings settings = {.optimises = true, .widens_f16 = true, .widens_bf16 = true};
    hr_status status = hr_run_passes(source, inputs, &settings, out_graph);
    hr_free(inputs);
    return status == HR_OK ? inline_calls(*out_graph) : status;
}

/* ---- Layers ---- */

static bool is_recurrent(const hr_node *node) {
    return node->op->flags & HR_OP_RECURRENT;
}

static bool multiplies(const hr_node *node) {
    return (node->op->flags & HR_OP_MATMUL) || is_recurrent(node) || hr_node_is(node, "Conv") ||
           hr_node_is(node, "ConvTranspose");
}

static bool reads_quantizable_table(const hr_node *node) {
    enum { SHORTEST_ROW = 16 };
    if (!hr_reads_large_table(node)) return false;
    const hr_tensor *table = &node->inputs[0]->tensor;
    return table->dtype == HR_F32 && table->shape.dims[1] >= SHORTEST_ROW;
}

/* Whether the value is a constant with one number for all columns, or one for each. */
static bool is_row(const hr_value *value, int64_t columns, int highest_rank) {
    const hr_shape *shape = &value->tensor.shape;
    if (!value->is_constant || shape->rank > highest_rank) return false;
    int64_t count = hr_shape_count(shape);
    return count == 1 || (count == columns && shape->dims[shape->rank - 1] == columns);
}

static void take_following_bias(hr_layer *layer) {
    const hr_value *product = layer->node->outputs[0];
    const hr_node *sum = hr_value_sole_user(product);
    if (!hr_node_is(sum, "Add")) return;
    const hr_value *term = sum->inputs[sum->inputs[0] == product];
    if (!is_row(term, layer->outputs,
                product->tensor.shape.rank > 1 ? product->tensor.shape.rank : 1))
        return;
    layer->bias = term;
    layer->last = sum;
}

static const char *read_matmul(hr_layer *layer) {
    const hr_shape *shape = &layer->weights->tensor.shape;
    if (shape->rank != 2) return "its weights are not a matrix";
    if (hr_attr_int(layer->node, "transA", 0)) return "its input is transposed";
    bool is_transposed = hr_attr_int(layer->node, "transB", 0);
    layer->inputs = shape->dims[is_transposed];
    layer->outputs = shape->dims[!is_transposed];
    if (hr_node_is(layer->node, "MatMul")) take_following_bias(layer);
    return !layer->bias || is_row(layer->bias, layer->outputs, HR_MAX_RANK)
               ? NULL
               : "its bias is not a constant row";
}

static const char *read_conv(hr_layer *layer) {
    const hr_shape *shape = &layer->weights->tensor.shape;
    int64_t groups = hr_attr_int(layer->node, "group", 1);
    /* The shape rule has not seen a node whose input has no rank. */
    if (shape->rank < 3 || groups < 1 || shape->dims[0] % groups)
        return "its weights do not fit its groups";
    layer->groups = groups;
    layer->outputs = shape->dims[0];
    layer->inputs = shape->dims[1] * groups;
    layer->taps = hr_shape_product(shape, 2, shape->rank);
    return !layer->bias || is_row(layer->bias, layer->outputs, 1)
               ? NULL
               : "its bias is not a constant row";
}

static bool is_dequantized(const hr_value *value) {
    return hr_node_is(value->producer, "DequantizeLinear");
}

/* Returns the obstacle. */
static const char *read_layer(hr_layer *layer, int largest_weight) {
    const hr_node *node = layer->node;
    if (hr_node_is(node, "Gather")) {
        layer->kind = HR_LAYER_TABLE;
        layer->weights = node->inputs[0];
        layer->outputs = layer->weights->tensor.shape.dims[0];
        layer->inputs = layer->weights->tensor.shape.dims[1];
        return NULL;
    }
    layer->kind = node->op->flags & HR_OP_MATMUL ? HR_LAYER_MATMUL
                  : hr_node_is(node, "Conv")     ? HR_LAYER_CONV
                                                 : HR_LAYER_OTHER;
    layer->weights = node->inputs[1];
    if (layer->kind == HR_LAYER_OTHER) return "runtimes have no 8-bit kernel for this operator";
    if (is_dequantized(node->inputs[0]) &&
        (is_dequantized(layer->weights) || layer->weights->is_constant))
        return "the model quantizes it already";
    if (!layer->weights->is_constant) return "its second operand is not constant";
    if (layer->weights->tensor.dtype != HR_F32) return "it is not in f32";
    if (hr_shape_count(&layer->weights->tensor.shape) <= 0) return "it has no weights";
    layer->bias = hr_node_input(node, 2);
    const char *obstacle = layer->kind == HR_LAYER_CONV ? read_conv(layer) : read_matmul(layer);
    /* Half of the accumulator is for the bias. */
    if (!obstacle && hr_layer_depth(layer) > INT32_MAX / 2 / UINT8_MAX / largest_weight)
        return "its sums could overflow 32 bits";
    return obstacle;
}

static void find_twin(hr_network *network, hr_layer *layer) {
    for (hr_layer *other = network->layers; other < layer && !layer->twin; other++)
        if (!other->obstacle && other->weights == layer->weights &&
            other->node->op == layer->node->op &&
            hr_attrs_equal(other->node->attrs, layer->node->attrs))
            layer->twin = other->twin = other;
}

static hr_status add_layer(hr_network *network, const hr_node *node) {
    hr_layer *layer = network->layer_of[node->id] = &network->layers[network->layer_count++];
    *layer = (hr_layer){.node = node, .last = node, .groups = 1, .taps = 1, .error = NAN};
    layer->name = *node->name ? node->name : node->outputs[0]->name;
    if (!*layer->name && !(layer->name = hr_pool_format(&network->graph->pool, "%s_%d",
                                                        node->op->name, network->layer_count - 1)))
        return HR_NO_MEMORY;
    layer->obstacle = read_layer(layer, network->settings->largest_weight);
    if (!layer->obstacle && hr_network_keeps(network, node)) layer->obstacle = "keep_f32 names it";
    if (!layer->obstacle) find_twin(network, layer);
    return HR_OK;
}

static int count_nested_layers(const hr_node *outer) {
    int count = 0;
    for (int i = 0; i < outer->attrs.count; i++) {
        const hr_attr *attr = &outer->attrs.items[i];
        for (const hr_node *node = attr->type == HR_ATTR_GRAPH ? attr->graph->first : NULL; node;
             node = node->next)
            count += multiplies(node) + count_nested_layers(node);
    }
    return count;
}

static bool is_layer(const hr_node *node) {
    return !node->outputs[0]->is_constant && (multiplies(node) || reads_quantizable_table(node));
}

static hr_status find_layers(hr_network *network) {
    const hr_graph *graph = network->graph;
    size_t count = 0;
    for (const hr_node *node = graph->first; node; node = node->next) count += is_layer(node);
    network->layers = hr_alloc(count, sizeof(hr_layer));
    network->layer_of = hr_alloc(graph->node_count, sizeof(hr_layer *));
    network->sites = hr_alloc(graph->value_count, sizeof(hr_site));
    if (!network->layers || !network->layer_of || !network->sites) return HR_NO_MEMORY;
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (is_layer(node)) HR_TRY(add_layer(network, node));
        network->nested_count += count_nested_layers(node);
    }
    return HR_OK;
}

/* ---- keep_f32 ---- */

static bool names_node(const char *pattern, const hr_node *node) {
    return hr_pattern_matches(pattern, *node->name ? node->name : node->outputs[0]->name);
}

static bool names_any_node(const char *pattern, const hr_graph *graph) {
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (names_node(pattern, node)) return true;
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.items[i].type == HR_ATTR_GRAPH &&
                names_any_node(pattern, node->attrs.items[i].graph))
                return true;
    }
    return false;
}

bool hr_network_keeps(const hr_network *network, const hr_node *node) {
    const hr_layer *layer = network->layer_of[node->id];
    const char *pattern;
    for (size_t i = 0; (pattern = hr_quant_kept_pattern(network->settings, i)); i++)
        if (layer ? hr_pattern_matches(pattern, layer->name) : names_node(pattern, node))
            return true;
    return false;
}

hr_status hr_check_kept_patterns(const hr_network *network, const hr_graph *source) {
    const char *pattern;
    for (size_t i = 0; (pattern = hr_quant_kept_pattern(network->settings, i)); i++) {
        bool is_found = names_any_node(pattern, source);
        for (int k = 0; k < network->layer_count; k++)
            is_found |= hr_pattern_matches(pattern, network->layers[k].name);
        if (!is_found)
            return hr_fail(HR_INVALID, "option keep_f32: no node of the model matches '%s'",
                           pattern);
    }
    return HR_OK;
}

/* ---- The whole ---- */

hr_status hr_network_init(hr_network *network, const hr_graph *source, hr_tensor *const *sample,
                          const hr_quant_settings *settings) {
    *network = (hr_network){.settings = settings,
                            .is_static = sample && settings->mode != HR_QUANT_DYNAMIC};
    HR_TRY(simplify(source, sample, &network->graph));
    HR_TRY(find_layers(network));
    for (hr_layer *layer = network->layers;
         !network->is_static && layer < network->layers + network->layer_count; layer++)
        if (!layer->obstacle && layer->groups > 1 && layer->groups == layer->inputs)
            layer->obstacle = "a depthwise convolution gains nothing in dynamic mode";
    return hr_check_kept_patterns(network, source);
}

void hr_network_clear(hr_network *network) {
    for (int i = 0; i < network->layer_count; i++) {
        hr_tensor_clear(&network->layers[i].integers);
        hr_free(network->layers[i].scales);
        hr_free(network->layers[i].shifts);
    }
    for (int i = 0; network->sites && i < network->graph->value_count; i++) {
        hr_free(network->sites[i].summary);
        hr_free(network->sites[i].factors);
    }
    hr_free(network->layers);
    hr_free(network->layer_of);
    hr_free(network->sites);
    hr_graph_release(network->graph);
    *network = (hr_network){0};
}

static double size_between(const hr_shape *shape, int begin, int end) {
    double size = 1;
    for (int i = begin < 0 ? 0 : begin; i < end; i++)
        size *= shape->dims[i] < 0 ? 1 : (double)shape->dims[i];
    return size;
}

static double size_from(const hr_shape *shape, int axis) {
    return size_between(shape, axis, shape->rank);
}

double hr_layer_multiply_adds(const hr_layer *layer, const hr_shape *input,
                              const hr_shape *output) {
    const hr_node *node = layer->node;
    const hr_shape *weights = &layer->weights->tensor.shape;
    if (layer->kind == HR_LAYER_TABLE) return 0;
    if (input->rank < 0 || output->rank < 0) return size_from(weights, 0);
    if (is_recurrent(node))
        return size_between(input, 0, input->rank - 1) *
               (size_from(weights, 0) + size_from(&node->inputs[2]->tensor.shape, 0));
    if (layer->kind != HR_LAYER_MATMUL)
        return size_from(layer->kind == HR_LAYER_CONV ? output : input, 0) * size_from(weights, 1);
    if (layer->inputs) return size_from(output, 0) * (double)layer->inputs;
    return size_from(output, 0) * (hr_attr_int(node, "transA", 0)
                                       ? size_between(input, 0, 1)
                                       : size_from(input, input->rank - 1));
}

const hr_value_summary *hr_layer_input_summary(const hr_network *network, const hr_layer *layer) {
    const hr_value_summary *summary =
        layer->kind == HR_LAYER_TABLE ? NULL : hr_layer_site(network, layer)->summary;
    return summary && summary->count_per_channel > 0 && summary->axis == hr_layer_axis(layer) &&
                   summary->channel_count == layer->inputs
               ? summary
               : NULL;
}
