#include "quant/placement.h"

#include <math.h>

#include "base/integer.h"

static bool is_any_of(const hr_node *node, const char *const *ops) {
    while (*ops && !hr_node_is(node, *ops)) ops++;
    return *ops;
}

/* Each element of its results is one of its input, so both can have one grid. */
static bool picks_elements(const hr_node *node) {
    if (hr_node_is(node, "Resize"))
        return strcmp(hr_attr_text(node, "mode", "nearest"), "nearest") == 0 &&
               hr_attr_float(node, "extrapolation_value", 0) == 0;
    return node->op->view || (hr_node_is(node, "MaxPool") && node->output_count == 1);
}

/* Worth doing on 8 bits between two layers, though not worth rounding for. */
static bool carries_integers(const hr_node *node) {
    static const char *const ops[] = {"Add", "Concat", "AveragePool", "GlobalAveragePool", NULL};
    return picks_elements(node) || is_any_of(node, ops);
}

int hr_activation_count(const hr_node *node) {
    if (hr_node_is(node, "Gather")) return 0;
    return hr_node_is(node, "Add") || hr_node_is(node, "Concat") ? node->input_count : 1;
}

bool hr_clamp_bounds(const hr_node *node, hr_interval *out_bounds) {
    bool is_relu = hr_node_is(node, "Relu");
    double bounds[2] = {is_relu ? 0 : -INFINITY, INFINITY};
    if (!is_relu && !hr_node_is(node, "Clip")) return false;
    for (int i = 0; i < 2; i++)
        if (hr_node_input(node, 1 + i) && !hr_value_scalar(node->inputs[1 + i], &bounds[i]))
            return false;
    *out_bounds = (hr_interval){(float)bounds[0], (float)bounds[1]};
    return bounds[0] <= 0 && bounds[1] > 0;
}

bool hr_is_rounded(const hr_placement *placement, const hr_value *value) {
    for (const hr_use *use = value->uses; use; use = use->next)
        if (use->node && placement->is_integer[use->node->id] &&
            use->index < hr_activation_count(use->node))
            return true;
    return placement->maker[value->id];
}

/* ---- Placing ---- */

typedef struct placer {
    const hr_network *network;
    hr_placement *placement;
    bool is_trial;
    /* By value id. */
    bool *is_wanted; /* a quantized layer reads it, perhaps through nodes that carry integers */
    bool *is_inner;  /* some layer depends on it */
} placer;

static const hr_value *after_clamp(const placer *p, const hr_value *value) {
    const hr_node *next = hr_value_sole_user(value);
    hr_interval bounds;
    return hr_clamp_bounds(next, &bounds) && !hr_network_keeps(p->network, next) ? next->outputs[0]
                                                                                 : value;
}

static void trace_back(const placer *p, const hr_node *node) {
    const hr_layer *layer = p->network->layer_of[node->id];
    bool is_inner = layer, is_wanted = false;
    for (int i = 0; i < node->output_count; i++) {
        is_inner |= p->is_inner[node->outputs[i]->id];
        is_wanted |= p->is_wanted[after_clamp(p, node->outputs[i])->id];
    }
    bool wants_integers =
        layer ? p->placement->is_integer[node->id] : is_wanted && carries_integers(node);
    for (int i = 0; i < node->input_count && !(node->op->flags & HR_OP_READS_SHAPE_ONLY); i++) {
        if (!node->inputs[i]) continue;
        p->is_inner[node->inputs[i]->id] |= is_inner;
        p->is_wanted[node->inputs[i]->id] |= wants_integers && i < hr_activation_count(node);
    }
}

typedef struct readers {
    int outputs, others;
    int left_out, unfit; /* layers in f32: by this choice, and by any */
} readers;

static readers readers_of(const placer *p, const hr_value *value) {
    readers count = {0};
    for (const hr_use *use = value->uses; use; use = use->next) {
        if (!use->node)
            count.outputs++;
        else if (!hr_layer_reading(p->network, use))
            count.others++;
        else if (hr_layer_reading(p->network, use)->obstacle)
            count.unfit++;
        else
            count.left_out += !p->placement->is_integer[use->node->id];
    }
    return count;
}

/* A layer that stays in f32 gets f32, not least because ONNX Runtime would otherwise quantize
 * it. */
static bool may_stay_rounded(const placer *p, const hr_value *value) {
    readers count = readers_of(p, value);
    bool pretends = p->is_trial && !p->network->sites[value->id].factors;
    return !count.outputs && !count.unfit && (pretends || !count.left_out);
}

/* Runtimes run a convolution on integers only if its result is rounded. A matrix multiplication
 * needs no such thing, and the last layers keep their precision. */
static void place_layer(const placer *p, const hr_layer *layer) {
    if (!p->placement->is_integer[layer->node->id] || layer->kind == HR_LAYER_TABLE ||
        layer->last != layer->node)
        return;
    const hr_value *result = after_clamp(p, layer->node->outputs[0]);
    bool gains = layer->kind == HR_LAYER_CONV || !readers_of(p, result).others;
    if (gains && p->is_inner[result->id] && may_stay_rounded(p, result))
        p->placement->maker[result->id] = layer->node;
}

static void place_carrier(const placer *p, const hr_node *node) {
    const hr_site *sites = p->network->sites;
    bool follows_integers = false, is_wanted = false;
    for (int i = 0; i < hr_activation_count(node); i++) {
        if (!hr_is_rounded(p->placement, node->inputs[i]) || sites[node->inputs[i]->id].factors)
            return;
        follows_integers |= p->placement->maker[node->inputs[i]->id] != NULL;
    }
    for (int i = 0; i < node->output_count; i++) {
        const hr_value *result = after_clamp(p, node->outputs[i]);
        if (!may_stay_rounded(p, result) || sites[result->id].factors) return;
        is_wanted |= p->is_wanted[result->id];
    }
    if (!follows_integers || !is_wanted || hr_network_keeps(p->network, node)) return;
    p->placement->is_integer[node->id] = true;
    for (int i = 0; i < node->output_count; i++)
        p->placement->maker[after_clamp(p, node->outputs[i])->id] = node;
}

hr_status hr_placement_of(const hr_network *network, hr_choice choice,
                          hr_placement *out_placement) {
    const hr_graph *graph = network->graph;
    *out_placement = (hr_placement){hr_alloc(graph->node_count, sizeof(bool)),
                                    hr_alloc(graph->value_count, sizeof(hr_node *))};
    if (!out_placement->is_integer || !out_placement->maker) return HR_NO_MEMORY;
    for (int i = 0; i < network->layer_count; i++)
        out_placement->is_integer[network->layers[i].node->id] =
            !network->layers[i].obstacle && (!choice.is_quantized || choice.is_quantized[i]);
    if (!network->is_static) return HR_OK;
    bool *marks = hr_alloc(graph->value_count, 2 * sizeof(bool));
    if (!marks) return HR_NO_MEMORY;
    placer p = {network, out_placement, choice.is_trial, marks, marks + graph->value_count};
    for (const hr_node *node = graph->last; node; node = node->previous) trace_back(&p, node);
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (network->layer_of[node->id])
            place_layer(&p, network->layer_of[node->id]);
        else if (carries_integers(node))
            place_carrier(&p, node);
    }
    hr_free(marks);
    return HR_OK;
}

void hr_placement_clear(hr_placement *placement) {
    hr_free(placement->is_integer);
    hr_free(placement->maker);
}

/* ---- Grids ---- */

/* Outside these limits the value's only reader is flat, to within a thousandth. */
static hr_interval limits_that_matter(const hr_value *value) {
    static const struct {
        const char *op;
        hr_interval limits;
    } flat_ends[] = {{"HardSwish", {-3, INFINITY}}, {"Gelu", {-4, INFINITY}},
                     {"Swish", {-10, INFINITY}},    {"Mish", {-10, INFINITY}},
                     {"Sigmoid", {-8, 8}},          {"Tanh", {-4, 4}}};
    const hr_node *reader = hr_value_sole_user(value);
    for (int i = 0; i < HR_COUNT_OF(flat_ends); i++)
        if (hr_node_is(reader, flat_ends[i].op) && hr_attr_float(reader, "alpha", 1) >= 1)
            return flat_ends[i].limits;
    return HR_UNBOUNDED;
}

static hr_u8_grid own_grid(const hr_site *site, const hr_value *value) {
    return hr_grid_over(site->factors
                            ? hr_summary_range(site->summary, site->factors)
                            : hr_summary_best_range(site->summary, limits_that_matter(value)));
}

/* A value that is only moved takes the grid of where it ends, and so is rounded once. */
static void share_with_inputs(hr_network *network, const hr_placement *placement,
                              const hr_value *result) {
    const hr_node *node = placement->maker[result->id];
    if (!node || node->output_count > 1 || !(picks_elements(node) || hr_node_is(node, "Concat")))
        return;
    hr_u8_grid grid = network->sites[result->id].grid;
    for (int i = 0; i < hr_activation_count(node); i++) {
        const hr_value *input = node->inputs[i];
        hr_interval bounds;
        if (hr_value_sole_user(input) &&
            (!hr_clamp_bounds(input->producer, &bounds) || hr_grid_lies_within(grid, bounds)))
            network->sites[input->id].grid = grid;
    }
}

void hr_choose_grids(hr_network *network, const hr_placement *placement) {
    const hr_graph *graph = network->graph;
    for (const hr_value *value = graph->newest_value; value; value = value->older)
        if (network->sites[value->id].summary)
            network->sites[value->id].grid = own_grid(&network->sites[value->id], value);
    for (const hr_node *node = graph->last; node; node = node->previous)
        share_with_inputs(network, placement, node->outputs[0]);
    for (const hr_node *node = graph->first; node; node = node->next)
        for (int i = 0; picks_elements(node) && i < node->output_count; i++)
            if (placement->maker[node->outputs[i]->id])
                network->sites[node->outputs[i]->id].grid =
                    network->sites[node->inputs[0]->id].grid;
}
