#include "train/trainer.h"

#include <float.h>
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
    return trainer->feed.port_count;
}

const hr_port *hr_trainer_input(const hr_trainer *trainer, size_t index) {
    return index < trainer->feed.port_count ? &trainer->feed.ports[index] : NULL;
}

hr_status hr_trainer_step(hr_trainer *trainer, hr_tensor *const *inputs, size_t input_count) {
    HR_REQUIRE(trainer);
    return hr_trainer_train_on(trainer, inputs, input_count);
}

hr_status hr_trainer_evaluate(hr_trainer *trainer, hr_tensor *const *inputs, size_t input_count) {
    HR_REQUIRE(trainer);
    return hr_trainer_evaluate_on(trainer, inputs, input_count);
}

hr_status hr_trainer_forward(hr_trainer *trainer, hr_tensor *const *inputs, size_t input_count,
                             bool is_training, hr_bundle **out_outputs) {
    HR_REQUIRE(trainer && out_outputs);
    hr_bundle *outputs;
    HR_TRY(hr_bundle_create(&outputs));
    hr_status status = hr_trainer_run_forward(trainer, inputs, input_count, is_training, outputs);
    if (status == HR_OK)
        *out_outputs = outputs;
    else
        hr_bundle_release(outputs);
    return status;
}

hr_status hr_trainer_backward(hr_trainer *trainer, const hr_bundle *gradients) {
    HR_REQUIRE(trainer && gradients);
    return hr_trainer_run_backward(trainer, gradients);
}

hr_status hr_trainer_refresh_statistics(hr_trainer *trainer, hr_tensor *const *inputs,
                                        size_t input_count, size_t earlier_batches) {
    HR_REQUIRE(trainer);
    return hr_trainer_measure_on(trainer, inputs, input_count, earlier_batches);
}

hr_status hr_trainer_set_learning_rate(hr_trainer *trainer, double rate) {
    HR_REQUIRE(trainer);
    if (!(rate >= 0 && rate <= FLT_MAX))
        return hr_fail(HR_INVALID, "the learning rate is %g; expected 0 or more", rate);
    trainer->outer_rate = rate;
    return HR_OK;
}

hr_status hr_trainer_record_validation(hr_trainer *trainer, double loss) {
    HR_REQUIRE(trainer);
    hr_trainer_note_validation(trainer, loss);
    return HR_OK;
}

void hr_trainer_cancel(hr_trainer *trainer) {
    if (!trainer) return;
    hr_context_cancel(trainer->training);
    hr_context_cancel(trainer->evaluation);
    hr_context_cancel(trainer->forward);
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
        return loss == HR_SQUARED_ERROR || loss == HR_OUTPUT_LOSS || loss == HR_CUSTOM_LOSS
                   ? NAN
                   : trainer->summary[HR_LOSS_CORRECT];
    case HR_METRIC_UPDATES:
        return (double)updates;
    case HR_METRIC_LEARNING_RATE:
        return isnan(trainer->latest_rate) ? hr_trainer_rate(trainer, updates ? updates - 1 : 0)
                                           : trainer->latest_rate;
    case HR_METRIC_GRADIENT_NORM:
        return trainer->gradient_norm;
    case HR_METRIC_BEST_LOSS:
        return trainer->progress.validations ? trainer->progress.best_loss : NAN;
    case HR_METRIC_PATIENCE:
        return trainer->settings.patience ? fmax((double)(trainer->settings.patience -
                                                          trainer->progress.stale_validations),
                                                 0)
                                          : INFINITY;
    }
    return NAN;
}

static hr_status add_copy(const hr_trainer *t, size_t index, bool of_gradient, hr_bundle *bundle) {
    const hr_parameter *parameter = &t->trainee.parameters[index];
    if (of_gradient && !hr_parameter_is_trained(parameter)) return HR_OK;
    hr_tensor *copy;
    HR_TRY(hr_tensor_new(&copy));
    hr_status status = of_gradient ? hr_arrays_copy_gradient(&t->arrays, &t->trainee, index,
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

static hr_status build_graph(const hr_trainer *t, const hr_options *options, hr_graph **out_graph) {
    const float *values = t->progress.validations ? t->arrays.best : NULL;
    if (!options || !options->outputs.count)
        return hr_trainee_build(&t->trainee, values, out_graph);
    hr_graph *whole = NULL;
    hr_status status = hr_trainee_build(&t->trainee, values, &whole);
    if (status == HR_OK) status = hr_cut_graph(whole, &options->outputs, out_graph);
    hr_graph_release(whole);
    return status;
}

hr_status hr_trainer_build(const hr_trainer *trainer, const hr_options *options,
                           hr_model **out_model) {
    HR_REQUIRE(trainer && out_model);
    hr_import origin = {.format = "built",
                        .properties = json_deep_copy(trainer->properties),
                        .metadata = json_deep_copy(trainer->metadata),
                        .modules = json_incref(trainer->modules)};
    hr_status status = build_graph(trainer, options, &origin.graph);
    if (status == HR_OK) return hr_model_of_origin(&origin, options, out_model);
    hr_import_clear(&origin);
    return status;
}

static json_t *describe_parameters(const hr_trainer *t) {
    json_t *list = json_array();
    for (size_t i = 0; i < t->trainee.parameter_count; i++) {
        const hr_parameter *p = &t->trainee.parameters[i];
        if (json_array_append_new(list,
                                  json_pack("{so so so sb sf sf}", "name", hr_json_text(p->name),
                                            "path", hr_json_text(hr_parameter_path(p)), "shape",
                                            hr_shape_to_json(&p->tensor->shape), "trained",
                                            hr_parameter_is_trained(p), "lr",
                                            hr_parameter_rate(p, &t->settings, t->outer_rate),
                                            "weight_decay", p->weight_decay)) == 0)
            continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

static json_t *describe_classifier(const hr_trainee *trainee) {
    hr_classifier last = hr_find_classifier(trainee);
    return last.weights
               ? json_pack("{so sI sb}", "name", hr_json_text(last.weights->name), "classes",
                           (json_int_t)last.classes, "trained", last.weights->changes)
               : json_null();
}

hr_status hr_trainer_describe(const hr_trainer *trainer, char **out_json) {
    HR_REQUIRE(trainer && out_json);
    const hr_trainer *t = trainer;
    char *plan = NULL;
    if (!isnan(t->gradient_scale) && hr_context_describe(t->training, &plan) == HR_NO_MEMORY)
        return HR_NO_MEMORY;
    json_int_t classes = t->task.loss.classes;
    const hr_port *labels = hr_trainer_input(t, t->trainee.input_count);
    json_t *root =
        json_pack("{ss ss so so so sb so so so so}", "loss", hr_loss_names[t->settings.loss],
                  "optimizer", hr_method_names[t->settings.method], "classes",
                  classes ? json_integer(classes) : json_null(), "classifier",
                  describe_classifier(&t->trainee), "labels",
                  hr_json_text(labels ? labels->name : NULL), "running_statistics",
                  t->task.norm_count > 0, "options", hr_describe_train_settings(&t->settings),
                  "notices", json_deep_copy(t->trainee.notices), "parameters",
                  describe_parameters(t), "plan", plan ? json_loads(plan, 0, NULL) : json_null());
    hr_text_release(plan);
    return hr_json_finish(root, out_json);
}
