#include "train/trainee.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/integer.h"
#include "base/json.h"
#include "passes/autodiff.h"
#include "train/names.h"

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

const char *hr_trainee_claim_name(hr_trainee *trainee, hr_map *taken, const char *wanted) {
    if (!*wanted) wanted = "parameter";
    const char *name = hr_pool_format(&trainee->names, "%s", wanted);
    for (int n = 2; name && hr_map_get_text(taken, name); n++)
        name = hr_pool_format(&trainee->names, "%s.%d", wanted, n);
    return name && hr_map_put_text(taken, name, trainee) == HR_OK ? name : NULL;
}

static hr_status append_parameter(hr_trainee *trainee, hr_parameter parameter) {
    HR_TRY(hr_reserve(&trainee->parameters, &trainee->parameter_capacity,
                      trainee->parameter_count + 1, sizeof parameter));
    parameter.name = hr_trainee_claim_name(trainee, &trainee->taken_names, parameter.name);
    if (!(parameter.file_name = parameter.name)) return HR_NO_MEMORY;
    HR_TRY(hr_tensor_new(&parameter.tensor));
    trainee->parameters[trainee->parameter_count++] = parameter;
    return HR_OK;
}

hr_value *hr_trainee_add_parameter(hr_trainee *trainee, hr_emitter *e, const char *name,
                                   hr_role role, int64_t fan_in, const hr_shape *shape) {
    if (e->status == HR_OK)
        e->status = append_parameter(trainee, (hr_parameter){name, role, fan_in, .is_new = true});
    if (e->status != HR_OK) return hr_emit_failure(e, e->status);
    hr_port port = hr_port_named(trainee->parameters[trainee->parameter_count - 1].name);
    port.dtype = HR_F32;
    port.shape = *shape;
    return hr_emit_input(e, &port);
}

hr_status hr_trainee_check_pattern(const hr_trainee *trainee, const char *option,
                                   const char *pattern) {
    for (size_t i = 0; i < trainee->parameter_count; i++)
        if (hr_parameter_matches(&trainee->parameters[i], pattern)) return HR_OK;
    return hr_fail(HR_INVALID,
                   "option %s: '%s' matches no parameter; their names run from '%s' to '%s'",
                   option, pattern, hr_parameter_path(&trainee->parameters[0]),
                   hr_parameter_path(&trainee->parameters[trainee->parameter_count - 1]));
}

static hr_status check_patterns(const hr_trainee *trainee, const hr_train_settings *settings) {
    static const char *const lists[] = {"freeze", "unfreeze", "reinit", "untie"};
    const char *pattern;
    for (int i = 0; i < HR_COUNT_OF(lists); i++)
        for (size_t at = 0; (pattern = hr_train_list_next(settings, lists[i], &at));)
            HR_TRY(hr_trainee_check_pattern(trainee, lists[i], pattern));
    return HR_OK;
}

int hr_trainee_mask_input(const hr_trainee *trainee) {
    for (int i = 0; i < trainee->input_count; i++) {
        const hr_port *port = trainee->graph->inputs[i];
        if (port->shape.rank == 2 && strstr(port->name, "mask") && !strstr(port->name, "padding"))
            return i;
    }
    return -1;
}

bool hr_trainee_is_trained_on(const hr_trainee *trainee, const hr_train_settings *settings,
                              int output) {
    return output == trainee->loss_output ||
           (settings->loss == HR_CUSTOM_LOSS && !settings->loss_output);
}

/* By value id, whether a gradient can flow from the loss to it. The caller frees the array. */
static bool *find_sources(const hr_trainee *trainee, const hr_train_settings *settings) {
    const hr_graph *graph = trainee->graph;
    bool *is_source = hr_alloc(graph->value_count, sizeof(bool));
    for (int i = 0; is_source && i < graph->output_count; i++)
        is_source[graph->outputs[i]->value->id] |= hr_trainee_is_trained_on(trainee, settings, i);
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
    return !p->is_new && (settings->has_lora || hr_parameter_is_listed(p, settings, "freeze")) &&
           !hr_parameter_is_listed(p, settings, "unfreeze");
}

static hr_status choose_what_changes(hr_trainee *trainee, const hr_train_settings *settings) {
    bool *is_source = find_sources(trainee, settings), trains_any = false;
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
                                         "only through integers, as in a quantized model, which "
                                         "the option lora can adapt"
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

static hr_status open_model(hr_trainee *trainee, const hr_graph *model, int64_t batch,
                            const hr_train_settings *settings, hr_graph **out_graph) {
    bool has_changed = false;
    HR_TRY(hr_open_batch(model, batch, out_graph));
    if (settings->has_lora) HR_TRY(hr_dequantize_activations(*out_graph, &has_changed));
    if (!has_changed) return HR_OK;
    hr_trainee_notice(trainee, "activations are no longer quantized, in the saved model either, "
                               "since no gradient passes through integers");
    hr_graph *edited = *out_graph;
    *out_graph = NULL;
    hr_status status = hr_open_batch(edited, 0, out_graph);
    hr_graph_release(edited);
    return status;
}

static hr_status take_model(hr_trainee *trainee, const hr_graph *model, json_t *modules,
                            int64_t batch, const hr_train_settings *settings) {
    if (!(trainee->notices = json_array())) return hr_fail(HR_NO_MEMORY, "out of memory");
    HR_TRY(find_loss_output(model, settings->loss_output, &trainee->loss_output));
    HR_TRY(hr_paths_init(&trainee->paths, model, modules));
    hr_graph *opened = NULL;
    hr_status status = open_model(trainee, model, batch, settings, &opened);
    if (status == HR_OK) status = hr_lift_parameters(trainee, opened, settings);
    if (status == HR_OK && batch && !settings->trusts_free_batch)
        status = hr_probe_batch(trainee, model, batch, settings->threads);
    hr_graph_release(opened);
    return status;
}

static hr_status take_at_any_batch(hr_trainee *trainee, const hr_graph *model, json_t *modules,
                                   const hr_train_settings *settings) {
    const hr_shape *first = model->input_count ? &model->inputs[0]->shape : NULL;
    int64_t batch = first && first->rank > 0 ? first->dims[0] : 0;
    if (batch <= 0) return take_model(trainee, model, modules, 0, settings);
    hr_status status = take_model(trainee, model, modules, batch, settings);
    if (status == HR_OK)
        hr_trainee_notice(trainee, "the batch size was fixed at %" PRId64 ", and is now free",
                          batch);
    if (status == HR_OK || status == HR_NO_MEMORY) return status;
    char cause[256] = "the graph depends on it";
    if (status == HR_MISMATCH) snprintf(cause, sizeof cause, "%s", hr_last_error());
    hr_trainee_clear(trainee);
    *trainee = (hr_trainee){0};
    HR_TRY(take_model(trainee, model, modules, 0, settings));
    hr_trainee_notice(trainee,
                      "the batch size stays %" PRId64
                      ", as %s; for larger ones, use the option accumulate or export with a free "
                      "size",
                      batch, cause);
    return HR_OK;
}

static hr_status add_layers(hr_trainee *trainee, const hr_train_settings *settings) {
    int head = settings->head;
    if (!head && settings->loss == HR_CONTRASTIVE) {
        int rank = trainee->graph->outputs[trainee->loss_output]->value->tensor.shape.rank;
        if (rank > 2) head = rank == 3 ? HR_MEAN_HEAD : HR_SPATIAL_HEAD;
    }
    if (head)
        HR_TRY(hr_add_head(trainee, head, settings->classes));
    else if (settings->classes)
        HR_TRY(hr_replace_classifier(trainee, settings->classes));
    return settings->has_lora ? hr_add_adapters(trainee, settings) : HR_OK;
}

/* Those of recurrent layers and of folded batch norms live on in other tensors. */
static bool has_been_dropped(hr_trainee *trainee, const char *path) {
    const char *last = hr_name_last_part(path);
    const char *mean =
        hr_pool_format(&trainee->names, "%.*srunning_mean", (int)(last - path), path);
    if (!mean || json_object_get(trainee->paths.tensors, mean) ||
        hr_name_mentions(last, HR_WORDS("_ih", "_hh")))
        return false;
    for (size_t i = 0; i < trainee->parameter_count; i++)
        if (hr_parameter_matches(&trainee->parameters[i], path)) return false;
    return true;
}

static void notice_dropped(hr_trainee *trainee) {
    json_t *declared = trainee->paths.tensors;
    const char *first = NULL;
    int count = 0;
    for (void *entry = json_object_iter(declared); entry;
         entry = json_object_iter_next(declared, entry))
        if (json_is_true(json_object_iter_value(entry)) &&
            has_been_dropped(trainee, json_object_iter_key(entry)) && !count++)
            first = json_object_iter_key(entry);
    if (count)
        hr_trainee_notice(trainee,
                          "the file lacks %d of its network's parameters, starting with '%s': the "
                          "exporter drops unused ones and biases of zeros, and folds some into "
                          "constants, unless it is given optimize=False",
                          count, first);
}

static hr_status check_twins(const hr_trainee *trainee) {
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        const hr_parameter *p = &trainee->parameters[i], *twin = trainee->parameters;
        if (!p->twin) continue;
        while (twin->name != p->twin) twin++;
        if (!p->is_new && !twin->is_new && (p->changes || twin->changes))
            return hr_fail(HR_INVALID,
                           "'%s' and '%s' are equal, and the file does not tell whether they are "
                           "one tied parameter or copies; name either in the option keep_tied or "
                           "untie ('*' stands for all), or export without constant folding",
                           hr_parameter_path(twin), hr_parameter_path(p));
    }
    return HR_OK;
}

hr_status hr_trainee_init(hr_trainee *trainee, const hr_graph *model, json_t *modules,
                          const hr_train_settings *settings) {
    HR_TRY(take_at_any_batch(trainee, model, modules, settings));
    bool has_nested = has_nested_layers(trainee->graph, false);
    if (trainee->parameter_count || settings->head || settings->has_lora)
        HR_TRY(add_layers(trainee, settings));
    if (!trainee->parameter_count)
        return hr_fail(HR_INVALID,
                       "there is nothing to train: the model has no floating-point parameters%s",
                       has_nested ? " outside branches and loops" : "");
    if (has_nested) hr_trainee_notice(trainee, "layers within branches and loops are not trained");
    if (!settings->has_lora) notice_dropped(trainee);
    HR_TRY(check_patterns(trainee, settings));
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        /* No one value suits every divisor, exponent and bound, so those start from the file's. */
        if (p->is_new ||
            (p->role != HR_ROLE_OPERAND && hr_parameter_is_listed(p, settings, "reinit")))
            HR_TRY(hr_parameter_draw(p, &trainee->graph->inputs[trainee->input_count + i]->shape,
                                     settings->seed));
    }
    HR_TRY(choose_what_changes(trainee, settings));
    HR_TRY(check_twins(trainee));
    HR_TRY(hr_assign_rates(trainee, settings));
    return trainee->paths.status;
}

void hr_trainee_drop_graph(hr_trainee *trainee) {
    while (trainee->parameter_count)
        hr_tensor_release(trainee->parameters[--trainee->parameter_count].tensor);
    hr_map_free(&trainee->taken_names);
    trainee->taken_names = (hr_map){0};
    hr_graph_release(trainee->graph);
    trainee->graph = NULL;
}

void hr_trainee_clear(hr_trainee *trainee) {
    hr_trainee_drop_graph(trainee);
    hr_graph_release(trainee->merged_graph);
    hr_free(trainee->parameters);
    hr_free(trainee->adapters);
    hr_paths_clear(&trainee->paths);
    json_decref(trainee->notices);
    hr_pool_free(&trainee->names);
}
