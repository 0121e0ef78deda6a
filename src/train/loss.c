#include "train/loss.h"

#include "passes/autodiff.h"
#include "train/trainee.h"

static bool only_rearranges(const hr_node *node) {
    return hr_node_is(node, "Reshape") || hr_node_is(node, "Flatten") ||
           hr_node_is(node, "Squeeze") || hr_node_is(node, "Unsqueeze") ||
           hr_node_is(node, "Transpose") || hr_node_is(node, "Identity") ||
           hr_node_is(node, "Cast") || hr_node_is(node, "LodAttach");
}

/* The last node before `output` that does more than rearrange, and the one that reads it. */
static hr_node *last_arithmetic(hr_value *output, hr_node **out_reader) {
    hr_node *node = output->producer;
    for (*out_reader = NULL; only_rearranges(node); node = node->inputs[0]->producer)
        *out_reader = node;
    return node;
}

/* Takes the final node out if it is this operator, and returns it. */
static const hr_node *skip_final(hr_loss_end *end, const char *op) {
    hr_node *reader, *node = last_arithmetic(end->scores, &reader);
    if (!hr_node_is(node, op)) return NULL;
    if (reader)
        hr_node_set_input(reader, 0, node->inputs[0]);
    else
        end->scores = node->inputs[0];
    return node;
}

/* Exp(x) / ReduceSum(Exp(x)) */
static bool is_spelled_out_softmax(const hr_node *node) {
    if (!hr_node_is(node, "Div") || !hr_node_is(node->inputs[0]->producer, "Exp")) return false;
    hr_value *divisor = node->inputs[1];
    if (hr_node_is(divisor->producer, "Expand")) divisor = divisor->producer->inputs[0];
    hr_node *reader, *sum = last_arithmetic(divisor, &reader);
    return hr_node_is(sum, "ReduceSum") && sum->inputs[0] == node->inputs[0];
}

/* Returns the node, if there was one that tells its axis. */
static const hr_node *skip_softmax(hr_loss_end *end) {
    hr_node *reader, *last = last_arithmetic(end->scores, &reader);
    if (hr_node_is(last, "Log") && hr_node_is(last_arithmetic(last->inputs[0], &reader), "Softmax"))
        skip_final(end, "Log");
    const hr_node *softmax =
        skip_final(end, hr_node_is(last, "LogSoftmax") ? "LogSoftmax" : "Softmax");
    bool is_spelled_out = is_spelled_out_softmax(last);
    if (is_spelled_out) {
        skip_final(end, "Div");
        skip_final(end, "Exp");
    }
    if (softmax || is_spelled_out) end->skipped = "softmax";
    return softmax;
}

/* Where the last layer puts its features: second after a convolution, and last after a product. */
static int feature_axis(const hr_value *value, int depth) {
    enum { DEEPEST = 8 };
    int rank = value->tensor.shape.rank, usual = rank > 3 ? 1 : rank - 1;
    const hr_node *node = value->producer;
    if (!node || rank < 3 || depth == DEEPEST) return usual;
    if (hr_is_layer(node)) return hr_node_is(node, "MatMul") ? rank - 1 : 1;
    const hr_value *input = node->input_count ? node->inputs[0] : NULL;
    if (input && hr_node_is(node, "Add") && !input->producer) input = node->inputs[1];
    if (!input || input->tensor.shape.rank != rank || hr_node_is(node, "Reshape")) return usual;
    int axis = feature_axis(input, depth + 1);
    if (!hr_node_is(node, "Transpose")) return axis;
    const int64_t *order;
    for (int i = 0, count = hr_attr_ints(node, "perm", &order); i < count; i++)
        if (order[i] == axis) return i;
    return rank - 1 - axis;
}

static int class_axis(const hr_value *scores, const hr_node *softmax) {
    const hr_shape *shape = &scores->tensor.shape;
    int axis = feature_axis(scores, 0), normalised;
    const hr_shape *before = softmax ? &softmax->inputs[0]->tensor.shape : NULL;
    if (!softmax ||
        hr_resolve_axis(hr_attr_int(softmax, "axis", -1), before->rank, &normalised) != HR_OK)
        return axis;
    if (softmax->inputs[0] == scores) return normalised;
    for (int i = shape->rank - 1; i > 0 && shape->dims[axis] != before->dims[normalised]; i--)
        if (shape->dims[i] == before->dims[normalised]) axis = i;
    return axis;
}

/* The sizes of the scores, but for the axis `left_out` and then any ones after the first. */
static hr_port label_port(hr_dtype dtype, const hr_shape *scores, int left_out) {
    hr_port port = hr_port_named("labels");
    port.dtype = dtype;
    port.shape.rank = 0;
    for (int i = 0; i < scores->rank; i++)
        if (i != left_out && (left_out < 0 || i == 0 || scores->dims[i] != 1))
            port.shape.dims[port.shape.rank++] = scores->dims[i] < 0 ? HR_UNKNOWN : scores->dims[i];
    return port;
}

static void emit_against_labels(hr_emitter *e, hr_loss_end *end, const char *op, hr_attrs attrs,
                                bool wants_seed) {
    hr_port vector = end->labels;
    vector.shape = (hr_shape){1, {HR_UNKNOWN}};
    hr_value *results[2] = {0};
    end->scores = hr_emit_cast(e, end->scores, HR_F32);
    hr_emit_many(e, op, HR_IN(end->scores, hr_emit_input(e, &vector)), attrs, results,
                 1 + wants_seed);
    end->summary = results[0];
    end->seed = results[1];
}

static void emit_cross_entropy(hr_emitter *e, hr_loss_end *end, const hr_train_settings *s,
                               bool wants_seed) {
    const hr_node *softmax = skip_softmax(end);
    const hr_shape *shape = &end->scores->tensor.shape;
    int axis = class_axis(end->scores, softmax);
    if (axis < 0 || shape->dims[axis] == 1) {
        hr_emit_failure(e, hr_fail(HR_INVALID,
                                   "the output is %s; cross_entropy needs two classes or more: try "
                                   "the loss binary_cross_entropy, mse or output",
                                   hr_shape_show(shape).text));
        return;
    }
    end->classes = shape->dims[axis] > 0 ? shape->dims[axis] : 0;
    end->labels = label_port(HR_I64, shape, axis);
    emit_against_labels(e, end, "CrossEntropyLoss",
                        HR_ATTRS(hr_int("axis", axis),
                                 hr_float("label_smoothing", s->label_smoothing),
                                 hr_int("ignore_label", s->ignore_label)),
                        wants_seed);
}

static hr_value *emit_logit(hr_emitter *e, hr_value *probability) {
    const double margin = 1e-7;
    hr_value *p = hr_emit(e, "Clip",
                          HR_IN(probability, hr_emit_scalar_like(e, probability, margin),
                                hr_emit_scalar_like(e, probability, 1 - margin)),
                          HR_NO_ATTRS);
    return hr_emit_unary(
        e, "Log",
        hr_emit_binary(e, "Div", p, hr_emit_binary(e, "Sub", hr_emit_scalar_like(e, p, 1), p)));
}

static void emit_binary_cross_entropy(hr_emitter *e, hr_loss_end *end, const hr_train_settings *s,
                                      bool wants_seed) {
    hr_node *reader;
    end->labels = label_port(HR_F32, &end->scores->tensor.shape, -1);
    if (skip_final(end, "Sigmoid"))
        end->skipped = "sigmoid";
    else if (hr_node_is(last_arithmetic(end->scores, &reader), "Softmax"))
        end->scores = emit_logit(e, hr_emit_cast(e, end->scores, HR_F32));
    emit_against_labels(e, end, "BinaryCrossEntropyLoss",
                        HR_ATTRS(hr_float("label_smoothing", s->label_smoothing),
                                 hr_int("ignore_label", s->ignore_label)),
                        wants_seed);
}

static void emit_own_loss(hr_emitter *e, hr_loss_end *end) {
    const hr_shape *shape = &end->scores->tensor.shape;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] > 1)
            hr_emit_failure(e, hr_fail(HR_INVALID,
                                       "the output is %s; expected a scalar for the loss 'output'",
                                       hr_shape_show(shape).text));
    end->scores =
        hr_emit(e, "ReduceMean", HR_IN(hr_emit_binary(e, "Reshape", end->scores, HR_INTS(e, -1))),
                HR_NO_ATTRS);
    end->seed = hr_emit_filled_like(e, end->scores, 1);
    end->summary = hr_emit(
        e, "Concat",
        HR_IN(hr_emit_cast(e, end->scores, HR_F64), hr_emit_cast(e, HR_INTS(e, 1, 0), HR_F64)),
        HR_ATTRS(hr_int("axis", 0)));
}

hr_loss_end hr_emit_loss(hr_emitter *e, hr_value *output, const hr_train_settings *settings,
                         bool wants_seed) {
    hr_loss_end end = {.scores = output};
    e->name = "loss";
    if (settings->loss == HR_CROSS_ENTROPY) emit_cross_entropy(e, &end, settings, wants_seed);
    if (settings->loss == HR_BINARY_CROSS_ENTROPY)
        emit_binary_cross_entropy(e, &end, settings, wants_seed);
    if (settings->loss == HR_OUTPUT_LOSS) emit_own_loss(e, &end);
    if (settings->loss == HR_SQUARED_ERROR) {
        end.labels = label_port(HR_F32, &output->tensor.shape, -1);
        emit_against_labels(e, &end, "SquaredErrorLoss", HR_NO_ATTRS, wants_seed);
    }
    return end;
}
