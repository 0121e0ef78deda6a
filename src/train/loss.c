#include "train/loss.h"

#include "ops/common/gradient.h"
#include "passes/autodiff.h"
#include "train/trainee.h"

static bool only_rearranges(const hr_node *node) {
    return node && (node->op->rearranges || hr_node_is(node, "Cast"));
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
    hr_node *reader, *node = last_arithmetic(end->starts[0], &reader);
    if (!hr_node_is(node, op)) return NULL;
    if (reader)
        hr_node_set_input(reader, 0, node->inputs[0]);
    else
        end->starts[0] = node->inputs[0];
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
    hr_node *reader, *last = last_arithmetic(end->starts[0], &reader);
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

static int feature_axis(const hr_value *value, int depth) {
    enum { DEEPEST = 8 };
    int rank = value->tensor.shape.rank, usual = rank > 3 ? 1 : rank - 1;
    const hr_node *node = value->producer;
    if (!node || rank < 3 || depth == DEEPEST) return usual;
    if (hr_is_layer(node)) return hr_node_is(node, "MatMul") ? rank - 1 : 1;
    if (hr_node_is(node, "LayerNormalization")) return rank - 1;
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

int hr_feature_axis(const hr_value *value) {
    return feature_axis(value, 0);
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

hr_value *hr_emit_target(hr_emitter *e, hr_dtype dtype, int rank) {
    hr_port port = hr_port_named("labels");
    port.dtype = dtype;
    port.shape = (hr_shape){rank, {HR_UNKNOWN, HR_UNKNOWN}};
    return hr_emit_input(e, &port);
}

static hr_value *emit_class_weights(hr_emitter *e, const hr_train_settings *s) {
    if (!s->class_weights) return NULL;
    hr_tensor weights = {0};
    hr_status status = hr_parse_class_weights(s->class_weights, &weights);
    hr_value *constant = status == HR_OK ? hr_emit_constant(e, "class_weights", &weights)
                                         : hr_emit_failure(e, status);
    hr_tensor_clear(&weights);
    return constant;
}

static void emit_against_labels(hr_emitter *e, hr_loss_end *end, const char *op, hr_values targets,
                                hr_attrs attrs, bool wants_seed) {
    hr_value *inputs[4] = {end->starts[0] = hr_emit_cast(e, end->starts[0], HR_F32)},
             *results[2] = {0};
    for (int i = 0; i < targets.count; i++) inputs[1 + i] = targets.items[i];
    hr_emit_many(e, op, (hr_values){inputs, 1 + targets.count}, attrs, results, 1 + wants_seed);
    end->summary = results[0];
    end->seeds[0] = results[1];
}

/* Takes a final softmax out, and returns the axis of the classes, or -1 after a failure. */
static int find_classes(hr_emitter *e, hr_loss_end *end, const hr_train_settings *s) {
    const hr_node *softmax = skip_softmax(end);
    const hr_shape *shape = &end->starts[0]->tensor.shape;
    int axis = class_axis(end->starts[0], softmax);
    bool takes_sequences = s->loss == HR_CTC || s->loss == HR_NEXT_TOKEN;
    if (takes_sequences && shape->rank != 3)
        hr_emit_failure(e, hr_fail(HR_INVALID,
                                   "the output is %s; %s needs [samples, positions, classes]",
                                   hr_shape_show(shape).text, hr_loss_names[s->loss]));
    else if (axis < 0 || shape->dims[axis] == 1)
        hr_emit_failure(e, hr_fail(HR_INVALID,
                                   "the output is %s; %s needs two classes or more: try "
                                   "the loss binary_cross_entropy, mse or output",
                                   hr_shape_show(shape).text, hr_loss_names[s->loss]));
    if (e->status != HR_OK) return -1;
    end->classes = shape->dims[axis] > 0 ? shape->dims[axis] : 0;
    return axis;
}

static void emit_cross_entropy(hr_emitter *e, hr_loss_end *end, const hr_train_settings *s,
                               bool wants_seed) {
    int axis = end->class_axis = find_classes(e, end, s);
    if (axis < 0) return;
    const hr_shape *shape = &(end->shaped = end->starts[0])->tensor.shape;
    end->labels = s->loss == HR_CROSS_ENTROPY ? label_port(HR_I64, shape, axis)
                                              : label_port(HR_F32, shape, -1);
    hr_value *classes = hr_emit_target(e, HR_I64, 1), *probabilities = hr_emit_target(e, HR_F32, 1);
    emit_against_labels(
        e, end, "CrossEntropyLoss", HR_IN(classes, probabilities, emit_class_weights(e, s)),
        HR_ATTRS(hr_int("axis", axis), hr_float("label_smoothing", s->label_smoothing),
                 hr_int("ignore_label", s->ignore_label)),
        wants_seed);
}

/* The frames come first in some models, which shows where the batch size has travelled. */
static void emit_ctc(hr_emitter *e, hr_loss_end *end, const hr_train_settings *s, bool wants_seed) {
    int axis = find_classes(e, end, s);
    if (axis < 0) return;
    const hr_shape *shape = &end->starts[0]->tensor.shape,
                   *input = &e->graph->inputs[0]->value->tensor.shape;
    int64_t order[] = {axis == 0, axis == 2 ? 1 : 2, axis};
    if (input->rank > 0 && shape->dims[order[0]] != input->dims[0] &&
        (shape->dims[order[1]] == input->dims[0] || shape->dims[order[0]] > 0)) {
        order[0] = order[1];
        order[1] = axis == 0;
    }
    end->starts[0] =
        hr_emit(e, "Transpose", HR_IN(end->starts[0]), HR_ATTRS(hr_ints("perm", order, 3)));
    end->labels = label_port(HR_I64, &(hr_shape){2, {HR_UNKNOWN, HR_UNKNOWN}}, -1);
    emit_against_labels(e, end, "CtcLoss", HR_IN(hr_emit_target(e, HR_I64, 2)),
                        HR_ATTRS(hr_int("blank", s->blank)), wants_seed);
}

/* The rows `first` to `end` of each group, as one matrix. */
static hr_value *emit_members(hr_emitter *e, hr_value *groups, int64_t first, int64_t end) {
    hr_value *part = hr_emit(
        e, "Slice", HR_IN(groups, HR_INTS(e, first), HR_INTS(e, end), HR_INTS(e, 1)), HR_NO_ATTRS);
    return hr_emit(e, "Flatten", HR_IN(part), HR_ATTRS(hr_int("axis", 2)));
}

/* Each anchor must pick its positive among all that are not anchors, by the cosine. */
static void emit_contrastive(hr_emitter *e, hr_loss_end *end, const hr_train_settings *s,
                             bool wants_seed) {
    const double least_square = 1e-24;
    hr_value *x = hr_emit_cast(e, end->starts[0], HR_F32),
             *positives = hr_emit_target(e, HR_I64, 1);
    if (x->tensor.shape.rank != 2)
        hr_emit_failure(e, hr_fail(HR_INVALID,
                                   "the output is %s; contrastive needs [samples, features]",
                                   hr_shape_show(&x->tensor.shape).text));
    hr_value *squares =
        hr_emit_binary(e, "ReduceSum", hr_emit_binary(e, "Mul", x, x), HR_INTS(e, 1));
    x = hr_emit_binary(
        e, "Div", x,
        hr_emit_unary(e, "Sqrt", hr_emit_with_scalar(e, "Max", squares, least_square)));
    hr_value *width = hr_emit(e, "Shape", HR_IN(x), HR_ATTRS(hr_int("start", 1)));
    hr_value *sizes =
        hr_emit(e, "Concat", HR_IN(hr_emit_unary(e, "Shape", positives), HR_INTS(e, -1), width),
                HR_ATTRS(hr_int("axis", 0)));
    hr_value *groups = hr_emit_binary(e, "Reshape", x, sizes),
             *anchors = emit_members(e, groups, 0, 1);
    end->starts[0] = hr_emit(e, "Gemm", HR_IN(anchors, emit_members(e, groups, 1, INT32_MAX)),
                             HR_ATTRS(hr_int("transB", 1), hr_float("alpha", 1 / s->temperature)));
    emit_against_labels(e, end, "CrossEntropyLoss", HR_IN(positives),
                        HR_ATTRS(hr_float("label_smoothing", s->label_smoothing)), wants_seed);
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
    end->labels = label_port(HR_F32, &end->starts[0]->tensor.shape, -1);
    if (skip_final(end, "Sigmoid"))
        end->skipped = "sigmoid";
    else if (hr_node_is(last_arithmetic(end->starts[0], &reader), "Softmax"))
        end->starts[0] = emit_logit(e, hr_emit_cast(e, end->starts[0], HR_F32));
    end->shaped = end->starts[0];
    hr_value *labels = hr_emit_target(e, HR_F32, 1);
    emit_against_labels(e, end, "BinaryCrossEntropyLoss",
                        HR_IN(labels, NULL, emit_class_weights(e, s)),
                        HR_ATTRS(hr_float("label_smoothing", s->label_smoothing),
                                 hr_int("ignore_label", s->ignore_label)),
                        wants_seed);
}

static void emit_own_loss(hr_emitter *e, hr_loss_end *end) {
    const hr_shape *shape = &end->starts[0]->tensor.shape;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] > 1)
            hr_emit_failure(e, hr_fail(HR_INVALID,
                                       "the output is %s; expected a scalar for the loss 'output'",
                                       hr_shape_show(shape).text));
    end->starts[0] =
        hr_emit(e, "ReduceMean",
                HR_IN(hr_emit_binary(e, "Reshape", end->starts[0], HR_INTS(e, -1))), HR_NO_ATTRS);
    end->seeds[0] = hr_emit_filled_like(e, end->starts[0], 1);
    end->summary = hr_emit(e, "Concat",
                           HR_IN(hr_emit_cast(e, end->starts[0], HR_F64),
                                 hr_emit_cast(e, HR_INTS(e, 1, 0, 1), HR_F64)),
                           HR_ATTRS(hr_int("axis", 0)));
}

hr_loss_end hr_emit_loss(hr_emitter *e, hr_value *output, const hr_train_settings *settings,
                         bool wants_seed) {
    hr_loss_end end = {.starts = {output}, .start_count = 1, .class_axis = -1};
    e->name = "loss";
    switch (settings->loss) {
    case HR_BINARY_CROSS_ENTROPY:
        emit_binary_cross_entropy(e, &end, settings, wants_seed);
        break;
    case HR_SQUARED_ERROR:
        end.labels = label_port(HR_F32, &(end.shaped = output)->tensor.shape, -1);
        emit_against_labels(e, &end, "SquaredErrorLoss", HR_IN(hr_emit_target(e, HR_F32, 1)),
                            HR_NO_ATTRS, wants_seed);
        break;
    case HR_CTC:
        emit_ctc(e, &end, settings, wants_seed);
        break;
    case HR_CONTRASTIVE:
        emit_contrastive(e, &end, settings, wants_seed);
        break;
    case HR_NEXT_TOKEN:
        end.labels = label_port(HR_I64, &(hr_shape){2, {HR_UNKNOWN, HR_UNKNOWN}}, -1);
        end.labels.is_optional = true;
        if (find_classes(e, &end, settings) >= 0)
            hr_emit_next_token_loss(e, &end, settings, wants_seed);
        break;
    case HR_OUTPUT_LOSS:
        emit_own_loss(e, &end);
        break;
    default:
        emit_cross_entropy(e, &end, settings, wants_seed);
    }
    return end;
}
