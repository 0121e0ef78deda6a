/* The loss of a language model. Its logits are by far its largest value, so the output layer, the
 * loss and their gradients are run on one part of the positions after another, and only on those
 * that have a label. */
#include "ops/common/gradient.h"
#include "ops/nn/loss.h"
#include "passes/autodiff.h"
#include "train/loss.h"

enum { PARTS = 8, MOST_NODES = 16, MOST_INPUTS = 4 };

/* What makes the logits, position by position. */
typedef struct output_layer {
    const hr_node *nodes[MOST_NODES]; /* each after those that it reads */
    int node_count;
    /* What those read, other than constants: features by position, or the same for all. */
    hr_value *sources[HR_MOST_SEEDS];
    bool has_positions[HR_MOST_SEEDS];
    int source_count;
} output_layer;

static int source_index(const output_layer *layer, const hr_value *value) {
    int index = layer->source_count - 1;
    while (index >= 0 && layer->sources[index] != value) index--;
    return index;
}

static int node_index(const output_layer *layer, const hr_value *value) {
    int index = layer->node_count - 1;
    while (index >= 0 && layer->nodes[index]->outputs[0] != value) index--;
    return index;
}

static bool add_source(output_layer *layer, hr_value *value, bool has_positions) {
    if (!value || (value->is_constant && !has_positions) || source_index(layer, value) >= 0)
        return true;
    if (layer->source_count == HR_MOST_SEEDS) return false;
    layer->has_positions[layer->source_count] = has_positions;
    layer->sources[layer->source_count++] = value;
    return true;
}

static bool is_same_for_all(const hr_value *value) {
    const hr_shape *shape = &value->tensor.shape;
    return shape->rank <= 1 || hr_shape_product(shape, 0, shape->rank - 1) == 1;
}

/* Follows elementwise nodes back to products. */
static bool gather_nodes(output_layer *layer, const hr_value *value, int depth) {
    const hr_node *node = value->producer;
    if (node_index(layer, value) >= 0) return true;
    if (!node || depth == MOST_NODES || node->output_count != 1 ||
        node->input_count > MOST_INPUTS || value->tensor.shape.rank != 3)
        return false;
    bool is_product = hr_node_is(node, "MatMulNBits") ||
                      (hr_node_is(node, "MatMul") && node->inputs[1]->tensor.shape.rank == 2);
    if (!is_product && !(node->op->flags & HR_OP_ELEMENTWISE)) return false;
    for (int i = 0; i < node->input_count; i++) {
        hr_value *input = node->inputs[i];
        bool is_source = is_product || !input || is_same_for_all(input);
        if (is_source ? !add_source(layer, input, is_product && i == 0)
                      : !gather_nodes(layer, input, depth + 1))
            return false;
    }
    if (layer->node_count == MOST_NODES) return false;
    layer->nodes[layer->node_count++] = node;
    return true;
}

static hr_value *emit_logits(hr_emitter *e, const output_layer *layer, hr_value *const *sources) {
    hr_value *made[MOST_NODES], *logits = sources[0];
    for (int n = 0; n < layer->node_count; n++) {
        const hr_node *node = layer->nodes[n];
        hr_value *inputs[MOST_INPUTS];
        for (int i = 0; i < node->input_count; i++) {
            int source = source_index(layer, node->inputs[i]),
                inner = node_index(layer, node->inputs[i]);
            inputs[i] = source >= 0 ? sources[source] : inner >= 0 ? made[inner] : node->inputs[i];
        }
        hr_emit_like(e, node, inputs, &made[n]);
        logits = made[n];
    }
    return hr_emit_cast(e, logits, HR_F32);
}

static hr_value *emit_part(hr_emitter *e, hr_value *x, hr_value *const *bounds) {
    return hr_emit(e, "Slice", HR_IN(x, bounds[0], bounds[1]), HR_NO_ATTRS);
}

static hr_value *emit_sum(hr_emitter *e, hr_value *so_far, hr_value *term) {
    return so_far && term ? hr_emit_binary(e, "Add", so_far, term) : so_far ? so_far : term;
}

typedef struct part_sums {
    hr_value *rows[HR_MOST_SEEDS];          /* of a source with positions: those with a label */
    hr_value *pieces[HR_MOST_SEEDS][PARTS]; /* their gradients */
    hr_value *labels, *count;
} part_sums;

static void emit_one_part(hr_emitter *e, const output_layer *layer, int part, part_sums *all,
                          hr_attrs attrs, hr_loss_end *end, bool wants_seed) {
    hr_value *bounds[2], *sources[HR_MOST_SEEDS] = {0}, *gradients[HR_MOST_SEEDS], *results[2];
    for (int i = 0; i < 2; i++)
        bounds[i] = hr_emit_with_scalar(e, "Div",
                                        hr_emit_with_scalar(e, "Mul", all->count, part + i), PARTS);
    /* The Identity keeps a gradient from running on into the network, as that of a tied table
     * would. */
    for (int i = 0; i < layer->source_count; i++)
        sources[i] = layer->has_positions[i] ? emit_part(e, all->rows[i], bounds)
                                             : hr_emit_unary(e, "Identity", layer->sources[i]);
    hr_value *logits = emit_logits(e, layer, sources);
    hr_emit_many(e, "CrossEntropyLoss", HR_IN(logits, emit_part(e, all->labels, bounds)), attrs,
                 results, 1 + wants_seed);
    hr_value *share = hr_emit_binary(
        e, "Div", hr_emit_cast(e, hr_emit_binary(e, "Sub", bounds[1], bounds[0]), HR_F64),
        hr_emit_cast(e, all->count, HR_F64));
    hr_value *factors =
        hr_emit(e, "Concat", HR_IN(share, hr_emit_cast(e, HR_INTS(e, 1, 1, 1), HR_F64)),
                HR_ATTRS(hr_int("axis", 0)));
    end->summary = emit_sum(e, end->summary, hr_emit_binary(e, "Mul", results[0], factors));
    if (!wants_seed) return;
    hr_emit_gradients(e, HR_IN(logits), &results[1], (hr_values){sources, layer->source_count},
                      gradients);
    share = hr_emit_unary(e, "Squeeze", share);
    for (int i = 0; i < layer->source_count; i++) {
        hr_value *gradient = gradients[i] ? gradients[i] : hr_emit_filled_like(e, sources[i], 0);
        gradient =
            hr_emit_binary(e, "Mul", gradient, hr_emit_cast(e, share, gradient->tensor.dtype));
        all->pieces[i][part] = gradient;
        if (!layer->has_positions[i]) end->seeds[i] = emit_sum(e, end->seeds[i], gradient);
    }
}

void hr_emit_next_token_loss(hr_emitter *e, hr_loss_end *end, const hr_train_settings *settings,
                             bool wants_seed) {
    _Static_assert(HR_LOSS_MEAN == 0 && HR_LOSS_SUMMARY_SIZE == 4, "only the mean is scaled");
    output_layer layer = {0};
    if (!gather_nodes(&layer, end->starts[0], 0))
        layer =
            (output_layer){.sources = {end->starts[0]}, .has_positions = {true}, .source_count = 1};
    part_sums all = {.labels = hr_emit_target(e, HR_I64, 1)};
    hr_value *positions = hr_emit_target(e, HR_I64, 1);
    all.count = hr_emit_unary(e, "Shape", all.labels);
    for (int i = 0; i < layer.source_count; i++) {
        if (!layer.has_positions[i]) continue;
        end->shaped = layer.sources[i];
        hr_value *flat = hr_emit(e, "Flatten", HR_IN(end->shaped), HR_ATTRS(hr_int("axis", 2)));
        /* A model that gives the last position only is then refused for its shape. */
        hr_value *rows = hr_emit(e, "Shape", HR_IN(flat), HR_ATTRS(hr_int("end", 1)));
        hr_value *within =
            hr_emit_binary(e, "Min", positions, hr_emit_with_scalar(e, "Sub", rows, 1));
        all.rows[i] = hr_emit_binary(e, "Gather", flat, within);
    }
    end->class_axis = 2;
    if (layer.node_count == 1 && hr_can_slice_vocabulary(layer.nodes[0]) &&
        settings->label_smoothing == 0) {
        hr_emit_loss_by_vocabulary(e, end, layer.nodes[0], all.rows[0], all.labels, wants_seed);
        return;
    }
    for (int part = 0; part < PARTS && e->status == HR_OK; part++)
        emit_one_part(e, &layer, part, &all,
                      HR_ATTRS(hr_float("label_smoothing", settings->label_smoothing)), end,
                      wants_seed);
    end->start_count = layer.source_count;
    for (int i = 0; i < layer.source_count && wants_seed && e->status == HR_OK; i++) {
        end->starts[i] = layer.has_positions[i] ? all.rows[i] : layer.sources[i];
        if (layer.has_positions[i])
            end->seeds[i] = hr_emit(e, "Concat", (hr_values){all.pieces[i], PARTS},
                                    HR_ATTRS(hr_int("axis", 0)));
    }
}
