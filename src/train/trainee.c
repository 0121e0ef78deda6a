#include "train/trainee.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "base/parse.h"
#include "ops/math/random.h"

void hr_trainee_notice(hr_trainee *trainee, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(trainee->notices, hr_json_text(text));
}

hr_parameter *hr_trainee_parameter(const hr_trainee *trainee, const hr_value *value) {
    if (value && hr_node_is(value->producer, "Cast")) value = value->producer->inputs[0];
    for (size_t i = 0; i < trainee->parameter_count; i++)
        if (trainee->graph->inputs[trainee->input_count + i]->value == value)
            return &trainee->parameters[i];
    return NULL;
}

void hr_emit_output_like(hr_emitter *e, const hr_port *port, hr_value *value) {
    if (e->status != HR_OK) return;
    hr_port declared = *port;
    const hr_shape *shape = &value->tensor.shape;
    for (int i = 0; i < declared.shape.rank && declared.shape.rank == shape->rank; i++) {
        int64_t was = port->value->tensor.shape.rank == shape->rank
                          ? port->value->tensor.shape.dims[i]
                          : HR_UNKNOWN;
        if (shape->dims[i] >= 0)
            declared.shape.dims[i] = shape->dims[i];
        else if (was >= 0 || i == 0)
            declared.shape.dims[i] = HR_UNKNOWN;
    }
    e->status = hr_graph_add_output(e->graph, &declared, value);
}

static hr_status find_loss_output(const hr_graph *model, const char *name, int *out_index) {
    for (*out_index = 0; *out_index < model->output_count; ++*out_index)
        if (!name || strcmp(model->outputs[*out_index]->name, name) == 0) return HR_OK;
    return hr_fail(HR_INVALID, "option loss_output: the model has no output '%s'",
                   name ? name : "");
}

/* A pattern that matches nothing is a slip, and would otherwise train the wrong things quietly. */
static hr_status check_patterns(const hr_trainee *trainee, const hr_names *given) {
    for (size_t i = 0; i + 1 < given->count; i += 2) {
        const char *option = given->items[i], *pattern = given->items[i + 1];
        bool matches = strcmp(option, "freeze") != 0 && strcmp(option, "unfreeze") != 0 &&
                       strcmp(option, "reinit") != 0;
        for (size_t k = 0; !matches && k < trainee->parameter_count; k++)
            matches = hr_pattern_matches(pattern, trainee->parameters[k].name);
        if (!matches)
            return hr_fail(
                HR_INVALID,
                "option %s: '%s' matches no parameter; their names run from '%s' to '%s'", option,
                pattern, trainee->parameters[0].name,
                trainee->parameters[trainee->parameter_count - 1].name);
    }
    return HR_OK;
}

/* Uniformly round a centre. Weights get PyTorch's bound, and tables a deviation of 0.02. */
static hr_status draw_anew(hr_parameter *parameter, const hr_shape *shape, int64_t seed) {
    hr_role role = parameter->role;
    double centre =
               role == HR_ROLE_GAIN || role == HR_ROLE_FACTOR || role == HR_ROLE_VARIANCE ? 1 : 0,
           bound = 0;
    if (role == HR_ROLE_SLOPE) centre = 0.25;
    if (role == HR_ROLE_WEIGHTS) bound = 1 / sqrt(fmax((double)parameter->fan_in, 1));
    if (role == HR_ROLE_TABLE) bound = 0.02 * sqrt(3);
    hr_tensor_clear(parameter->tensor);
    HR_TRY(hr_tensor_resize(parameter->tensor, HR_F32, shape));
    uint64_t key = hr_random_bits((uint64_t)seed, 0);
    for (const char *c = parameter->name; *c; c++) key = hr_random_bits(key, (unsigned char)*c);
    float *values = parameter->tensor->data;
    for (int64_t i = 0, count = hr_shape_count(shape); i < count; i++)
        values[i] = (float)(centre + bound * (2 * hr_random_fraction(key, i) - 1));
    return HR_OK;
}

/* By value id, whether the loss depends on it. The caller frees the array. */
static bool *find_sources(const hr_trainee *trainee) {
    const hr_graph *graph = trainee->graph;
    bool *is_source = hr_alloc(graph->value_count, sizeof(bool));
    if (is_source) is_source[graph->outputs[trainee->loss_output]->value->id] = true;
    for (const hr_node *node = graph->last; is_source && node; node = node->previous) {
        bool is_needed = false;
        for (int i = 0; i < node->output_count; i++) is_needed |= is_source[node->outputs[i]->id];
        for (int i = 0;
             is_needed && !(node->op->flags & HR_OP_READS_SHAPE_ONLY) && i < node->input_count; i++)
            if (node->inputs[i]) is_source[node->inputs[i]->id] = true;
    }
    return is_source;
}

/* A batch norm follows its batches only if both its statistics may change. */
static void pair_statistics(const hr_trainee *trainee) {
    for (const hr_node *node = trainee->graph->first; node; node = node->next) {
        if (!hr_node_is(node, "BatchNormalization")) continue;
        hr_parameter *mean = hr_trainee_parameter(trainee, node->inputs[3]),
                     *variance = hr_trainee_parameter(trainee, node->inputs[4]);
        bool both = mean && variance && mean->changes && variance->changes;
        if (mean) mean->changes = both;
        if (variance) variance->changes = both;
    }
}

static hr_status choose_what_changes(hr_trainee *trainee, const hr_train_settings *settings) {
    bool *is_source = find_sources(trainee), trains_any = false;
    if (!is_source) return HR_NO_MEMORY;
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        bool is_frozen = !p->is_new && hr_train_list_matches(settings, "freeze", p->name) &&
                         !hr_train_list_matches(settings, "unfreeze", p->name);
        if (hr_role_is_statistic(p->role) && settings->freezes_batch_norm) is_frozen = true;
        p->changes =
            !is_frozen && is_source[trainee->graph->inputs[trainee->input_count + i]->value->id];
        trains_any |= hr_parameter_is_trained(p);
    }
    hr_free(is_source);
    pair_statistics(trainee);
    return trains_any ? HR_OK
                      : hr_fail(HR_INVALID, "there is nothing to train: every parameter that the "
                                            "loss depends on is frozen");
}

static hr_status take_model(hr_trainee *trainee, const hr_graph *model, int64_t batch,
                            const hr_train_settings *settings) {
    if (!(trainee->notices = json_array())) return hr_fail(HR_NO_MEMORY, "out of memory");
    HR_TRY(find_loss_output(model, settings->loss_output, &trainee->loss_output));
    hr_graph *opened = NULL;
    hr_status status = hr_open_batch(model, batch, &opened);
    if (status == HR_OK) status = hr_lift_parameters(trainee, opened, settings);
    hr_graph_release(opened);
    return status == HR_OK && batch ? hr_probe_batch(trainee, model, batch, settings->threads)
                                    : status;
}

static hr_status take_at_any_batch(hr_trainee *trainee, const hr_graph *model,
                                   const hr_train_settings *settings) {
    const hr_shape *first = model->input_count ? &model->inputs[0]->shape : NULL;
    int64_t batch = first && first->rank > 0 ? first->dims[0] : 0;
    if (batch <= 0) return take_model(trainee, model, 0, settings);
    hr_status status = take_model(trainee, model, batch, settings);
    if (status == HR_OK)
        hr_trainee_notice(trainee, "the batch size was fixed at %" PRId64 ", and is now free",
                          batch);
    if (status == HR_OK || status == HR_NO_MEMORY) return status;
    hr_trainee_clear(trainee);
    *trainee = (hr_trainee){0};
    HR_TRY(take_model(trainee, model, 0, settings));
    hr_trainee_notice(trainee,
                      "the batch size stays %" PRId64
                      ", as the graph depends on it; for larger ones, use the option accumulate or "
                      "export with a free size",
                      batch);
    return HR_OK;
}

hr_status hr_trainee_init(hr_trainee *trainee, const hr_graph *model,
                          const hr_train_settings *settings) {
    HR_TRY(take_at_any_batch(trainee, model, settings));
    if (!trainee->parameter_count)
        return hr_fail(HR_INVALID,
                       "there is nothing to train: the model has no floating-point parameters");
    HR_TRY(check_patterns(trainee, settings->given));
    if (settings->classes) HR_TRY(hr_replace_classifier(trainee, settings->classes));
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        if (p->is_new || hr_train_list_matches(settings, "reinit", p->name))
            HR_TRY(draw_anew(p, &trainee->graph->inputs[trainee->input_count + i]->shape,
                             settings->seed));
    }
    return choose_what_changes(trainee, settings);
}

void hr_trainee_clear(hr_trainee *trainee) {
    for (size_t i = 0; i < trainee->parameter_count; i++)
        hr_tensor_release(trainee->parameters[i].tensor);
    hr_free(trainee->parameters);
    hr_graph_release(trainee->graph);
    json_decref(trainee->notices);
    hr_pool_free(&trainee->names);
}

static hr_value *emit_present_values(hr_emitter *e, const hr_parameter *parameter) {
    if (!parameter->changes) return hr_emit_constant(e, parameter->name, parameter->tensor);
    hr_tensor copy = {0};
    hr_status status = hr_tensor_assign(&copy, parameter->tensor);
    hr_value *constant =
        status == HR_OK ? hr_emit_constant(e, parameter->name, &copy) : hr_emit_failure(e, status);
    hr_tensor_clear(&copy);
    return constant;
}

void hr_emit_with_constants(hr_emitter *e, const hr_graph *graph, int input_count,
                            const hr_parameter *parameters) {
    hr_value **inputs = hr_alloc(graph->input_count + graph->output_count, sizeof(hr_value *));
    if (!inputs) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    hr_value **outputs = inputs + graph->input_count;
    for (int i = 0; i < graph->input_count; i++)
        inputs[i] = i < input_count ? hr_emit_input(e, graph->inputs[i])
                                    : emit_present_values(e, &parameters[i - input_count]);
    hr_emit_graph(e, graph, inputs, outputs);
    for (int i = 0; i < graph->output_count; i++)
        hr_emit_output_like(e, graph->outputs[i], outputs[i]);
    hr_free(inputs);
}

hr_value *hr_emit_input(hr_emitter *e, const hr_port *port) {
    hr_value *value = NULL;
    hr_status status = e->status == HR_OK ? hr_graph_add_input(e->graph, port, &value) : e->status;
    return status == HR_OK ? value : hr_emit_failure(e, status);
}

hr_value *hr_emit_with_size(hr_emitter *e, hr_value *sizes, int axis, hr_value *size) {
    hr_value *before =
                 hr_emit(e, "Slice", HR_IN(sizes, HR_INTS(e, 0), HR_INTS(e, axis)), HR_NO_ATTRS),
             *after =
                 hr_emit(e, "Slice", HR_IN(sizes, HR_INTS(e, axis + 1), HR_INTS(e, HR_MAX_RANK)),
                         HR_NO_ATTRS);
    return hr_emit(e, "Concat", axis ? HR_IN(before, size, after) : HR_IN(size, after),
                   HR_ATTRS(hr_int("axis", 0)));
}
