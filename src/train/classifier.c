/* Finds the layer that makes the classes, by walking back from the output, and resizes it. */
#include <inttypes.h>

#include "train/trainee.h"

typedef struct head {
    hr_trainee *trainee;
    int64_t old_classes, classes;
} head;

/* The parameter that a value is, or is a rearrangement of; otherwise NULL. */
static hr_parameter *parameter_behind(const hr_trainee *trainee, const hr_value *value) {
    while (value && value->producer && (value->producer->op->flags & HR_OP_MOVES_DATA) &&
           !hr_node_is(value->producer, "Gather") && !hr_node_is(value->producer, "Embedding") &&
           !hr_node_is(value->producer, "Concat"))
        value = value->producer->inputs[0];
    return hr_trainee_parameter(trainee, value);
}

/* Whether the value follows from parameters and constants alone, as exp(logit_scale) does. */
static bool is_stored_or_derived(const hr_trainee *trainee, const hr_value *value, int depth) {
    enum { DEEPEST = 4 };
    if (!value || value->is_constant || parameter_behind(trainee, value)) return true;
    const hr_node *node = value->producer;
    if (!node || depth == DEEPEST) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!is_stored_or_derived(trainee, node->inputs[i], depth + 1)) return false;
    return true;
}

/* The operand through which the classes reach a node that treats them all alike, or NULL. */
static const hr_value *passed_operand(const hr_trainee *trainee, const hr_node *node) {
    if (node->op->rearranges || node->op->keeps_channels || (node->op->flags & HR_OP_REDUCES))
        return node->inputs[0];
    if (!(node->op->flags & HR_OP_ELEMENTWISE) && !hr_node_is(node, "Sum")) return NULL;
    const hr_value *passed = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        if (is_stored_or_derived(trainee, input, 0)) continue;
        if (passed && passed != input) return NULL;
        passed = input;
    }
    return passed;
}

static int last_axis_of_size(const hr_shape *shape, int64_t size) {
    int axis = shape->rank - 1;
    while (axis >= 0 && shape->dims[axis] != size) axis--;
    return axis;
}

/* Where a node is given its output's sizes as a constant. */
static hr_status resize_target(const head *h, hr_node *node) {
    int index = hr_node_is(node, "Reshape") ? 1 : 3;
    const hr_value *sizes =
        index == 1 || hr_node_is(node, "Resize") ? hr_node_input(node, index) : NULL;
    if (!sizes || hr_shape_count(&sizes->tensor.shape) > HR_MAX_RANK) return HR_OK;
    hr_shape target = {(int)hr_shape_count(&sizes->tensor.shape)};
    for (int i = 0; i < target.rank; i++)
        if (!hr_operand_size(&sizes->tensor, i, &target.dims[i])) target.dims[i] = HR_UNKNOWN;
    int axis =
        target.rank > 2 && target.dims[1] == h->old_classes && (index == 3 || h->old_classes == 1)
            ? 1
            : last_axis_of_size(&target, h->old_classes);
    if (axis < 0) return HR_OK;
    hr_emitter e = {h->trainee->graph, node, node->name};
    hr_value *resized = hr_emit_with_size(&e, node->inputs[index], axis, HR_INTS(&e, h->classes));
    if (e.status == HR_OK) hr_node_set_input(node, index, resized);
    return e.status;
}

/* The classes lie along `axis` of the value. */
static hr_status resize_parameter(const head *h, const hr_value *value, int axis) {
    for (hr_node *node = value->producer; node && axis >= 0; node = value->producer) {
        const int64_t *order;
        value = node->inputs[0];
        if (hr_node_is(node, "Transpose"))
            axis = hr_attr_ints(node, "perm", &order) ? (int)order[axis]
                                                      : value->tensor.shape.rank - 1 - axis;
        else if (!hr_shape_equal(&value->tensor.shape, &node->outputs[0]->tensor.shape))
            axis = last_axis_of_size(&value->tensor.shape, h->old_classes);
        HR_TRY(resize_target(h, node));
    }
    hr_parameter *parameter = hr_trainee_parameter(h->trainee, value);
    if (!parameter || axis < 0)
        return hr_fail(HR_UNSUPPORTED,
                       "the classifier's parameters are computed, or have no axis of %" PRId64
                       " classes",
                       h->old_classes);
    h->trainee->graph->inputs[h->trainee->input_count + (parameter - h->trainee->parameters)]
        ->shape.dims[axis] = h->classes;
    parameter->is_new = true;
    return HR_OK;
}

/* Biases, and whatever else has a number per class. */
static hr_status resize_vectors(const head *h, hr_node *node, int first) {
    for (int i = first; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        int axis = parameter_behind(h->trainee, input)
                       ? last_axis_of_size(&input->tensor.shape, h->old_classes)
                       : -1;
        if (axis >= 0) HR_TRY(resize_parameter(h, input, axis));
    }
    return resize_target(h, node);
}

static int class_axis_of_weights(const hr_node *layer) {
    if (hr_node_is(layer, "Conv") || hr_attr_int(layer, "transB", 0)) return 0;
    return hr_node_is(layer, "MatMul") ? layer->inputs[1]->tensor.shape.rank - 1 : 1;
}

/* Everything is inferred anew for the new shapes. */
static hr_status infer_again(hr_trainee *trainee) {
    hr_graph *old = trainee->graph;
    trainee->graph = NULL;
    hr_status status = hr_copy_graph(old, &trainee->graph);
    hr_graph_release(old);
    return status;
}

hr_classifier hr_find_classifier(const hr_trainee *trainee) {
    const hr_value *made = trainee->graph->outputs[trainee->loss_output]->value;
    while (made && made->producer && !hr_is_layer(made->producer))
        made = passed_operand(trainee, made->producer);
    hr_node *layer = made ? made->producer : NULL;
    const hr_parameter *weights = layer ? parameter_behind(trainee, layer->inputs[1]) : NULL;
    if (!weights || layer->inputs[1]->tensor.shape.rank < 2 || hr_attr_int(layer, "group", 1) != 1)
        return (hr_classifier){0};
    const hr_node *sum = hr_value_sole_user(made);
    const hr_value *bias = hr_node_input(layer, 2);
    if (!bias && hr_node_is(sum, "Add")) bias = sum->inputs[sum->inputs[0] == made];
    return (hr_classifier){layer, weights, parameter_behind(trainee, bias),
                           layer->inputs[1]->tensor.shape.dims[class_axis_of_weights(layer)]};
}

hr_status hr_replace_classifier(hr_trainee *trainee, int64_t classes) {
    const hr_port *port = trainee->graph->outputs[trainee->loss_output];
    hr_classifier old = hr_find_classifier(trainee);
    hr_node *layer = old.layer;
    if (!layer)
        return hr_fail(HR_UNSUPPORTED,
                       "option classes: output '%s' does not come from one Gemm, MatMul or Conv "
                       "with stored weights; the option head adds a classifier after it",
                       port->name);
    if (old.weights->role == HR_ROLE_TABLE)
        return hr_fail(HR_INVALID,
                       "option classes: the classifier is tied to the embedding '%s'; name that in "
                       "the option untie",
                       old.weights->name);
    const hr_value *output = port->value, *made = layer->outputs[0];
    int axis = class_axis_of_weights(layer);
    head h = {trainee, old.classes, classes};
    for (const hr_value *value = output; value != made;
         value = passed_operand(trainee, value->producer))
        HR_TRY(resize_vectors(&h, value->producer, 0));
    HR_TRY(resize_parameter(&h, layer->inputs[1], axis));
    HR_TRY(resize_vectors(&h, layer, 2));
    hr_trainee_notice(
        trainee, "the classifier '%s' of %" PRId64 " classes was replaced with one of %" PRId64,
        hr_parameter_path(old.weights), h.old_classes, classes);
    hr_status status = infer_again(trainee);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "option classes");
}
