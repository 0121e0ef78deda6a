#include "train/trainee.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "base/parse.h"
#include "ops/math/random.h"
#include "passes/autodiff.h"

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

static double starting_centre(hr_role role) {
    if (role == HR_ROLE_SLOPE) return 0.25;
    return role == HR_ROLE_GAIN || role == HR_ROLE_FACTOR || role == HR_ROLE_OPERAND ||
           role == HR_ROLE_VARIANCE;
}

/* Weights get PyTorch's bound, and tables a deviation of 0.02. */
static double starting_bound(const hr_parameter *parameter) {
    if (parameter->role == HR_ROLE_TABLE) return 0.02 * sqrt(3);
    return parameter->role == HR_ROLE_WEIGHTS ? 1 / sqrt(fmax((double)parameter->fan_in, 1)) : 0;
}

/* Uniformly round a centre, from a key that follows from the parameter's name. */
static hr_status draw_anew(hr_parameter *parameter, const hr_shape *shape, int64_t seed) {
    double centre = starting_centre(parameter->role), bound = starting_bound(parameter);
    hr_tensor_clear(parameter->tensor);
    HR_TRY(hr_tensor_resize(parameter->tensor, HR_F32, shape));
    uint64_t key = hr_random_bits((uint64_t)seed, 0);
    for (const char *c = parameter->name; *c; c++) key = hr_random_bits(key, (unsigned char)*c);
    float *values = parameter->tensor->data;
    for (int64_t i = 0, count = hr_shape_count(shape); i < count; i++)
        values[i] = (float)(centre + bound * (2 * hr_random_fraction(key, i) - 1));
    return HR_OK;
}

/* By value id, whether a gradient can flow from the loss to it. The caller frees the array. */
static bool *find_sources(const hr_trainee *trainee) {
    const hr_graph *graph = trainee->graph;
    bool *is_source = hr_alloc(graph->value_count, sizeof(bool));
    if (is_source) is_source[graph->outputs[trainee->loss_output]->value->id] = true;
    for (const hr_node *node = graph->last; is_source && node; node = node->previous) {
        bool is_needed = false;
        for (int i = 0; i < node->output_count; i++) is_needed |= is_source[node->outputs[i]->id];
        if (!is_needed || (node->op->flags & HR_OP_READS_SHAPE_ONLY)) continue;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && hr_may_have_gradient(node->inputs[i]))
                is_source[node->inputs[i]->id] = true;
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

static bool is_frozen(const hr_parameter *p, const hr_train_settings *settings) {
    if (hr_role_is_statistic(p->role) && settings->freezes_batch_norm) return true;
    return !p->is_new && hr_train_list_matches(settings, "freeze", p->name) &&
           !hr_train_list_matches(settings, "unfreeze", p->name);
}

static hr_status choose_what_changes(hr_trainee *trainee, const hr_train_settings *settings) {
    bool *is_source = find_sources(trainee), trains_any = false;
    if (!is_source) return HR_NO_MEMORY;
    const char *first_unreached = NULL;
    int unreached_count = 0;
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        if (is_frozen(p, settings)) continue;
        p->changes = is_source[trainee->graph->inputs[trainee->input_count + i]->value->id];
        trains_any |= hr_parameter_is_trained(p);
        if (!p->changes && !hr_role_is_statistic(p->role) && !unreached_count++)
            first_unreached = p->name;
    }
    hr_free(is_source);
    pair_statistics(trainee);
    if (!trains_any)
        return hr_fail(HR_INVALID, "there is nothing to train: %s",
                       unreached_count ? "the loss depends on no parameter that may change, or "
                                         "only through integers, as in a quantised model"
                                       : "every parameter is frozen");
    if (unreached_count)
        hr_trainee_notice(trainee,
                          "%d parameter%s not trained, starting with '%s': the loss does not "
                          "depend on %s, or only through integers",
                          unreached_count, unreached_count == 1 ? " is" : "s are", first_unreached,
                          unreached_count == 1 ? "it" : "them");
    return HR_OK;
}

static bool has_nested_layers(const hr_graph *graph, bool is_body) {
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (is_body && hr_is_layer(node)) return true;
        for (int i = 0; i < node->attrs.count; i++) {
            const hr_attr *attr = &node->attrs.items[i];
            if (attr->type == HR_ATTR_GRAPH && has_nested_layers(attr->graph, true)) return true;
        }
    }
    return false;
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
    bool has_nested = has_nested_layers(trainee->graph, false);
    if (!trainee->parameter_count)
        return hr_fail(HR_INVALID,
                       "there is nothing to train: the model has no floating-point parameters%s",
                       has_nested ? " outside branches and loops" : "");
    if (has_nested) hr_trainee_notice(trainee, "layers within branches and loops are not trained");
    HR_TRY(check_patterns(trainee, settings->given));
    if (settings->classes) HR_TRY(hr_replace_classifier(trainee, settings->classes));
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        /* No one value suits every divisor, exponent and bound, so those start from the file's. */
        bool is_drawn =
            p->role != HR_ROLE_OPERAND && hr_train_list_matches(settings, "reinit", p->name);
        if (p->is_new || is_drawn)
            HR_TRY(draw_anew(p, &trainee->graph->inputs[trainee->input_count + i]->shape,
                             settings->seed));
    }
    return choose_what_changes(trainee, settings);
}

void hr_trainee_drop_graph(hr_trainee *trainee) {
    while (trainee->parameter_count)
        hr_tensor_release(trainee->parameters[--trainee->parameter_count].tensor);
    hr_graph_release(trainee->graph);
    trainee->graph = NULL;
}

void hr_trainee_clear(hr_trainee *trainee) {
    hr_trainee_drop_graph(trainee);
    hr_free(trainee->parameters);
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
