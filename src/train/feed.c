/* From a caller's batch to the inputs and targets of the graphs. */
#include <inttypes.h>

#include "train/names.h"
#include "train/trainer.h"

/* ---- Ports ---- */

static bool is_past(const hr_port *port) {
    return hr_name_starts_with(port->name, "past") && port->shape.rank >= 4;
}

static bool is_positions(const hr_port *port) {
    return strcmp(port->name, "position_ids") == 0 && port->shape.rank == 2;
}

/* A language model's first matrix of integers that is nothing else, or -1. */
static int token_input(const hr_trainee *trainee) {
    for (int i = 0; i < trainee->input_count; i++)
        if (strcmp(trainee->graph->inputs[i]->name, "decoder_input_ids") == 0) return -1;
    for (int i = 0; i < trainee->input_count; i++) {
        const hr_port *port = trainee->graph->inputs[i];
        if (hr_dtype_is_integer(port->dtype) && port->shape.rank == 2 && !is_positions(port) &&
            i != hr_trainee_mask_input(trainee))
            return i;
    }
    return -1;
}

/* Each sample is a group: an anchor, its positive, and any negatives. */
static hr_status add_group_axis(hr_port *port) {
    if (port->kind != HR_DENSE || port->lod_levels || port->shape.rank < 1 ||
        port->shape.rank == HR_MAX_RANK)
        return hr_fail(HR_UNSUPPORTED,
                       "the loss contrastive cannot group the samples of input '%s'", port->name);
    for (int axis = port->shape.rank++; axis > 1; axis--) {
        port->shape.dims[axis] = port->shape.dims[axis - 1];
        port->dim_names[axis] = port->dim_names[axis - 1];
        port->dim_hints[axis] = port->dim_hints[axis - 1];
    }
    port->shape.dims[0] = port->shape.dims[1] = HR_UNKNOWN;
    port->dim_names[1] = "group";
    port->dim_hints[1] = 2;
    return HR_OK;
}

hr_status hr_feed_init(hr_trainer *trainer) {
    const hr_trainee *trainee = &trainer->trainee;
    hr_feed *feed = &trainer->feed;
    hr_port labels = trainer->task.loss.labels;
    int loss = trainer->settings.loss, tokens = token_input(trainee);
    if (loss == HR_NEXT_TOKEN && tokens < 0)
        return hr_fail(HR_INVALID,
                       "the loss next_token needs a decoder-only model with an input of "
                       "token ids, [samples, tokens]");
    feed->ports = hr_alloc(trainee->input_count + 1, sizeof(hr_port));
    feed->made = hr_alloc(trainee->input_count, sizeof(hr_tensor *));
    if (!feed->ports || !feed->made) return HR_NO_MEMORY;
    for (int i = 0; i < trainee->input_count; i++) {
        hr_port *port = &feed->ports[feed->port_count++];
        *port = *trainee->graph->inputs[i];
        HR_TRY(hr_tensor_new(&feed->made[i]));
        if (labels.name && strcmp(port->name, "labels") == 0) labels.name = "loss_labels";
        if (loss == HR_CONTRASTIVE) HR_TRY(add_group_axis(port));
        if (tokens >= 0 && (loss == HR_NEXT_TOKEN || loss == HR_CUSTOM_LOSS))
            port->is_optional |= is_past(port) || is_positions(port) ||
                                 (loss == HR_NEXT_TOKEN && i == hr_trainee_mask_input(trainee));
    }
    if (labels.name) feed->ports[feed->port_count++] = labels;
    return HR_OK;
}

void hr_feed_clear(hr_trainer *trainer) {
    hr_feed *feed = &trainer->feed;
    for (int i = 0; feed->made && i < trainer->trainee.input_count; i++)
        hr_tensor_release(feed->made[i]);
    hr_free(feed->made);
    hr_free(feed->ports);
    hr_tensor_clear(&feed->given_labels);
}

/* ---- Inputs ---- */

static bool is_left_out(const hr_tensor *tensor) {
    return !tensor || tensor->kind == HR_ABSENT;
}

/* An empty KV cache, the positions from 0 on, or a mask of ones. */
static hr_status fill_in(const hr_port *port, const hr_tensor *tokens, hr_tensor *made) {
    if (tokens->kind != HR_DENSE || tokens->shape.rank != 2)
        return hr_fail(HR_INVALID, "the token ids are %s; expected [samples, tokens]",
                       hr_shape_show(&tokens->shape).text);
    hr_shape shape = is_past(port) ? port->shape : tokens->shape;
    for (int axis = 0, has_batch = false; axis < shape.rank; axis++) {
        if (shape.dims[axis] >= 0) continue;
        shape.dims[axis] = has_batch || axis >= shape.rank - 2 ? 0 : tokens->shape.dims[0];
        has_batch = true;
    }
    HR_TRY(hr_tensor_resize(made, port->dtype, &shape));
    for (int64_t i = 0, position = 0, count = hr_shape_count(&shape); i < count; i++) {
        hr_tensor_set_float(made, i, (double)(is_positions(port) ? position : !is_past(port)));
        if (++position == shape.dims[1]) position = 0;
    }
    return HR_OK;
}

static hr_status merge_groups(const hr_port *port, const hr_tensor *given, const hr_tensor *first,
                              hr_tensor *made) {
    const hr_shape *shape = &given->shape;
    if (given->kind != HR_DENSE || shape->rank != port->shape.rank || shape->dims[1] < 2 ||
        shape->dims[0] != first->shape.dims[0] || shape->dims[1] != first->shape.dims[1])
        return hr_fail(HR_INVALID,
                       "input '%s' is %s; the loss contrastive expects %s, with an anchor, its "
                       "positive and any negatives along axis 1 of every input",
                       port->name, hr_shape_show(shape).text, hr_shape_show(&port->shape).text);
    HR_TRY(hr_tensor_assign(made, given));
    hr_shape merged = {shape->rank - 1, {shape->dims[0] * shape->dims[1]}};
    for (int axis = 1; axis < merged.rank; axis++) merged.dims[axis] = shape->dims[axis + 1];
    hr_tensor view = hr_tensor_describe(made->dtype, &merged, made->data);
    made->shape = merged;
    memcpy(made->strides, view.strides, sizeof view.strides);
    return HR_OK;
}

static hr_status take_input(hr_trainer *t, hr_tensor *const *batch, int index) {
    const hr_port *port = &t->feed.ports[index];
    hr_tensor *given = batch[index], *made = t->inputs[index] = t->feed.made[index];
    if (is_left_out(given) && port->is_optional && !t->trainee.graph->inputs[index]->is_optional)
        return fill_in(port, batch[token_input(&t->trainee)], made);
    if (!given) return hr_fail(HR_INVALID, "input '%s' is missing", port->name);
    if (t->settings.loss == HR_CONTRASTIVE) return merge_groups(port, given, batch[0], made);
    if (t->settings.loss == HR_CUSTOM_LOSS) return hr_tensor_assign(made, given);
    t->inputs[index] = given;
    return HR_OK;
}

/* ---- Targets ---- */

static hr_status resize_vector(hr_tensor *target, int64_t length) {
    return hr_tensor_resize(target, target->dtype, &(hr_shape){1, {length}});
}

/* Checks what can be told before a run, and makes the labels row-major. */
static hr_status admit_labels(hr_trainer *t, const hr_tensor **labels) {
    const hr_port *port = &t->feed.ports[t->feed.port_count - 1];
    const hr_tensor *given = *labels;
    int loss = t->settings.loss;
    t->feed.are_soft = loss == HR_SOFT_CROSS_ENTROPY ||
                       (loss == HR_CROSS_ENTROPY && hr_dtype_is_float(given->dtype) &&
                        given->shape.rank == t->task.loss.shaped->tensor.shape.rank);
    bool has_type = port->dtype == HR_I64 && !t->feed.are_soft ? hr_dtype_is_integer(given->dtype)
                                                               : given->dtype != HR_NO_DTYPE;
    bool has_shape = given->shape.rank == port->shape.rank
                         ? hr_shape_may_equal(&given->shape, &port->shape)
                         : loss != HR_CTC && loss != HR_NEXT_TOKEN;
    if (given->kind != HR_DENSE || !has_type || !has_shape)
        return hr_fail(HR_INVALID, "the labels are %s%s; expected %s%s",
                       hr_dtype_name(given->dtype), hr_shape_show(&given->shape).text,
                       hr_dtype_name(port->dtype), hr_shape_show(&port->shape).text);
    if (loss != HR_CTC) t->feed.label_shape = given->shape;
    if (hr_tensor_is_row_major(given)) return HR_OK;
    *labels = &t->feed.given_labels;
    return hr_tensor_assign(&t->feed.given_labels, given);
}

static hr_status take_labels(hr_trainer *t, const hr_tensor *labels) {
    HR_TRY(admit_labels(t, &labels));
    int64_t count = hr_shape_count(&labels->shape);
    hr_tensor *target = hr_trainer_target(t, t->feed.are_soft);
    if (t->settings.loss <= HR_SOFT_CROSS_ENTROPY)
        HR_TRY(resize_vector(hr_trainer_target(t, !t->feed.are_soft), 0));
    HR_TRY(t->settings.loss == HR_CTC ? hr_tensor_resize(target, HR_I64, &labels->shape)
                                      : resize_vector(target, count));
    if (count) hr_convert(target->data, target->dtype, labels->data, labels->dtype, count);
    for (int64_t i = 0; t->settings.loss == HR_CTC && i < count; i++)
        if (((int64_t *)target->data)[i] == t->settings.ignore_label)
            ((int64_t *)target->data)[i] = -1;
    return HR_OK;
}

static hr_status number_positives(const hr_trainer *t, const hr_shape *groups) {
    hr_tensor *positives = hr_trainer_target(t, 0);
    HR_TRY(resize_vector(positives, groups->dims[0]));
    for (int64_t i = 0; i < groups->dims[0]; i++)
        ((int64_t *)positives->data)[i] = i * (groups->dims[1] - 1);
    return HR_OK;
}

static bool is_token(const hr_tensor *mask, int64_t index) {
    return !mask || hr_tensor_float(mask, index) != 0;
}

/* Each position predicts the label of the next, unless either is padding. */
static hr_status shift_labels(hr_trainer *t, const hr_tensor *labels, bool *out_is_empty) {
    const hr_tensor *tokens = t->inputs[token_input(&t->trainee)], *mask = NULL;
    if (is_left_out(labels)) labels = tokens;
    HR_TRY(admit_labels(t, &labels));
    int index = hr_trainee_mask_input(&t->trainee);
    if (index >= 0 && !hr_tensor_is_row_major(t->inputs[index])) {
        HR_TRY(hr_tensor_assign(t->feed.made[index], t->inputs[index]));
        t->inputs[index] = t->feed.made[index];
    }
    if (index >= 0) mask = t->inputs[index];
    if (!hr_shape_equal(&labels->shape, &tokens->shape) ||
        (mask && (mask->kind != HR_DENSE || !hr_shape_equal(&mask->shape, &tokens->shape))))
        return hr_fail(HR_INVALID, "the token ids are %s; expected labels and a mask of that shape",
                       hr_shape_show(&tokens->shape).text);
    hr_tensor *classes = hr_trainer_target(t, 0), *positions = hr_trainer_target(t, 1);
    int64_t count = hr_shape_count(&labels->shape), kept = 0, highest = t->task.loss.classes - 1;
    HR_TRY(resize_vector(classes, count));
    HR_TRY(resize_vector(positions, count));
    for (int64_t i = 1; i < count; i++) {
        int64_t label = hr_tensor_int(labels, i);
        if (i % labels->shape.dims[1] == 0 || label == t->settings.ignore_label ||
            !is_token(mask, i) || !is_token(mask, i - 1))
            continue;
        if (label < 0 || (highest >= 0 && label > highest))
            return hr_fail(HR_INVALID,
                           "label %" PRId64 " of the batch is %" PRId64 "; expected 0 to %" PRId64,
                           i, label, highest);
        ((int64_t *)classes->data)[kept] = label;
        ((int64_t *)positions->data)[kept++] = i - 1;
    }
    classes->shape.dims[0] = positions->shape.dims[0] = kept;
    *out_is_empty = kept == 0;
    return HR_OK;
}

static bool has_no_rows(const hr_tensor *tensor) {
    return tensor && tensor->kind == HR_DENSE && tensor->shape.rank > 0 &&
           tensor->shape.dims[0] == 0;
}

hr_status hr_feed_batch(hr_trainer *trainer, hr_tensor *const *batch, size_t count,
                        bool *out_is_empty) {
    hr_trainer *t = trainer;
    bool has_labels = t->feed.port_count > (size_t)t->trainee.input_count;
    t->awaits_gradients = *out_is_empty = false;
    t->feed.label_shape.rank = HR_UNKNOWN;
    if (count != t->feed.port_count)
        return hr_fail(HR_INVALID, "%zu inputs were given; expected %zu%s", count,
                       t->feed.port_count, has_labels ? ", with the labels last" : "");
    for (size_t i = 0; i < count; i++)
        if (!batch || (!batch[i] && !t->feed.ports[i].is_optional))
            return hr_fail(HR_INVALID, "input '%s' is missing", t->feed.ports[i].name);
    if (!count) return HR_OK;
    for (int i = 0; i < t->trainee.input_count; i++) HR_TRY(take_input(t, batch, i));
    if (t->settings.loss == HR_NEXT_TOKEN) return shift_labels(t, batch[count - 1], out_is_empty);
    *out_is_empty = has_no_rows(batch[0]) && (!has_labels || has_no_rows(batch[count - 1]));
    if (t->settings.loss == HR_CONTRASTIVE) return number_positives(t, &batch[0]->shape);
    return has_labels ? take_labels(t, batch[count - 1]) : HR_OK;
}

/* Whether joining neighbouring axes of `fine` gives `coarse`, but for axes of one. */
static bool is_coarser(const hr_shape *coarse, const hr_shape *fine) {
    int64_t product = 1;
    for (int axis = 0, other = 0; axis < coarse->rank; axis++) {
        int64_t wanted = hr_shape_product(coarse, 0, axis + 1);
        while (product < wanted && other < fine->rank) product *= fine->dims[other++];
        if (product != wanted) return false;
    }
    return product == hr_shape_count(fine);
}

hr_status hr_feed_check_labels(const hr_trainer *trainer) {
    const hr_shape *given = &trainer->feed.label_shape;
    const hr_tensor *sizes = trainer->outputs[HR_LABEL_SHAPE_OUTPUT];
    if (hr_shape_count(given) <= 0) return HR_OK;
    hr_shape expected = {0};
    for (int axis = 0; axis < sizes->shape.dims[0]; axis++)
        if (axis != trainer->task.loss.class_axis || trainer->feed.are_soft)
            expected.dims[expected.rank++] = hr_tensor_int(sizes, axis);
    if (is_coarser(given, &expected) || is_coarser(&expected, given)) return HR_OK;
    if (trainer->settings.loss == HR_NEXT_TOKEN)
        return hr_fail(HR_INVALID,
                       "the model gives logits for %s of the %s tokens; next_token needs an export "
                       "that gives all",
                       hr_shape_show(&expected).text, hr_shape_show(given).text);
    return hr_fail(HR_INVALID, "the labels are %s; expected %s, as the output is laid out",
                   hr_shape_show(given).text, hr_shape_show(&expected).text);
}
