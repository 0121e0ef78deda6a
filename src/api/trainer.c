#include "train/trainer.h"

#include <math.h>

#include "api/arguments.h"
#include "api/origin.h"
#include "base/json.h"
#include "formats/tensors/safetensors.h"

hr_status hr_trainer_create(const hr_model *model, const hr_options *options,
                            hr_trainer **out_trainer) {
    HR_REQUIRE(model && out_trainer);
    hr_trainer *trainer = hr_alloc(1, sizeof *trainer);
    if (!trainer) return HR_NO_MEMORY;
    hr_status status = hr_trainer_init(trainer, model, options);
    if (status == HR_OK)
        *out_trainer = trainer;
    else
        hr_trainer_release(trainer);
    return status;
}

size_t hr_trainer_input_count(const hr_trainer *trainer) {
    return (size_t)trainer->trainee.input_count + (trainer->settings.loss != HR_OUTPUT_LOSS);
}

const hr_port *hr_trainer_input(const hr_trainer *trainer, size_t index) {
    if (index < (size_t)trainer->trainee.input_count) return trainer->trainee.graph->inputs[index];
    return index < hr_trainer_input_count(trainer) ? &trainer->task.loss.labels : NULL;
}

hr_status hr_trainer_step(hr_trainer *trainer, hr_tensor *const *inputs, size_t input_count) {
    HR_REQUIRE(trainer);
    return hr_trainer_train_on(trainer, inputs, input_count);
}

hr_status hr_trainer_evaluate(hr_trainer *trainer, hr_tensor *const *inputs, size_t input_count) {
    HR_REQUIRE(trainer);
    return hr_trainer_evaluate_on(trainer, inputs, input_count);
}

void hr_trainer_cancel(hr_trainer *trainer) {
    if (!trainer) return;
    hr_context_cancel(trainer->training);
    hr_context_cancel(trainer->evaluation);
}

double hr_trainer_metric(const hr_trainer *trainer, hr_metric metric) {
    int loss = trainer->settings.loss;
    int64_t updates = trainer->progress.updates;
    switch (metric) {
    case HR_METRIC_LOSS:
        return trainer->summary[HR_LOSS_MEAN];
    case HR_METRIC_LABELS:
        return trainer->summary[HR_LOSS_TERMS];
    case HR_METRIC_CORRECT:
        return loss == HR_SQUARED_ERROR || loss == HR_OUTPUT_LOSS
                   ? NAN
                   : trainer->summary[HR_LOSS_CORRECT];
    case HR_METRIC_UPDATES:
        return (double)updates;
    case HR_METRIC_LEARNING_RATE:
        return hr_learning_rate(&trainer->settings, updates ? updates - 1 : 0);
    case HR_METRIC_GRADIENT_NORM:
        return trainer->gradient_norm;
    }
    return NAN;
}

static hr_status add_copy(const hr_trainer *t, size_t index, bool of_gradient, hr_bundle *bundle) {
    const hr_parameter *parameter = &t->trainee.parameters[index];
    if (of_gradient && !hr_parameter_is_trained(parameter)) return HR_OK;
    hr_tensor *copy;
    HR_TRY(hr_tensor_new(&copy));
    hr_status status = of_gradient ? hr_store_copy_gradient(&t->store, &t->trainee, index,
                                                            (float)t->gradient_scale, copy)
                                   : hr_tensor_assign(copy, parameter->tensor);
    if (status == HR_OK) status = hr_bundle_add(bundle, parameter->name, copy);
    hr_tensor_release(copy);
    return status;
}

static hr_status copy_all(const hr_trainer *t, bool of_gradients, hr_bundle **out_bundle) {
    hr_bundle *bundle;
    HR_TRY(hr_bundle_create(&bundle));
    hr_status status = HR_OK;
    for (size_t i = 0; status == HR_OK && i < t->trainee.parameter_count; i++)
        status = add_copy(t, i, of_gradients, bundle);
    if (status == HR_OK)
        *out_bundle = bundle;
    else
        hr_bundle_release(bundle);
    return status;
}

hr_status hr_trainer_parameters(const hr_trainer *trainer, hr_bundle **out_bundle) {
    HR_REQUIRE(trainer && out_bundle);
    return copy_all(trainer, false, out_bundle);
}

hr_status hr_trainer_gradients(const hr_trainer *trainer, hr_bundle **out_bundle) {
    HR_REQUIRE(trainer && out_bundle);
    if (isnan(trainer->gradient_scale))
        return hr_fail(HR_INVALID,
                       "there are no gradients: they last from a successful step to the next step");
    return copy_all(trainer, true, out_bundle);
}

hr_status hr_trainer_set_gradient_hook(hr_trainer *trainer, hr_gradient_hook *hook, void *user) {
    HR_REQUIRE(trainer);
    trainer->hook = hook;
    trainer->hook_user = user;
    return HR_OK;
}

hr_status hr_trainer_save_checkpoint(const hr_trainer *trainer, const char *path,
                                     const char *note) {
    HR_REQUIRE(trainer && path);
    return hr_checkpoint_save(trainer, path, note);
}

hr_status hr_trainer_load_checkpoint(hr_trainer *trainer, const char *path, char **out_note) {
    HR_REQUIRE(trainer && path);
    return hr_checkpoint_load(trainer, path, out_note);
}

hr_status hr_trainer_build(const hr_trainer *trainer, const hr_options *options,
                           hr_model **out_model) {
    HR_REQUIRE(trainer && out_model);
    const hr_trainee *trainee = &trainer->trainee;
    hr_emitter e = {0};
    HR_TRY(hr_graph_create(&e.graph));
    hr_emit_with_constants(&e, trainee->graph, trainee->input_count, trainee->parameters);
    if (e.status != HR_OK) {
        hr_graph_release(e.graph);
        return e.status;
    }
    hr_import origin = {.graph = e.graph,
                        .format = "built",
                        .properties = json_deep_copy(trainer->properties),
                        .metadata = json_deep_copy(trainer->metadata)};
    return hr_model_of_origin(&origin, options, out_model);
}

static json_t *describe_parameters(const hr_trainee *trainee) {
    json_t *list = json_array();
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        const hr_parameter *p = &trainee->parameters[i];
        if (json_array_append_new(list, json_pack("{so so sb}", "name", hr_json_text(p->name),
                                                  "shape", hr_shape_to_json(&p->tensor->shape),
                                                  "trained", hr_parameter_is_trained(p))) == 0)
            continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

hr_status hr_trainer_describe(const hr_trainer *trainer, char **out_json) {
    HR_REQUIRE(trainer && out_json);
    char *plan = NULL;
    if (!isnan(trainer->gradient_scale) &&
        hr_context_describe(trainer->training, &plan) == HR_NO_MEMORY)
        return HR_NO_MEMORY;
    json_int_t classes = trainer->task.loss.classes;
    json_t *root = json_pack("{ss ss so so so so}", "loss", hr_loss_names[trainer->settings.loss],
                             "optimizer", hr_method_names[trainer->settings.method], "classes",
                             classes ? json_integer(classes) : json_null(), "notices",
                             json_deep_copy(trainer->trainee.notices), "parameters",
                             describe_parameters(&trainer->trainee), "plan",
                             plan ? json_loads(plan, 0, NULL) : json_null());
    hr_text_release(plan);
    return hr_json_finish(root, out_json);
}
