#include "train/trainer.h"

#include <math.h>

#include "formats/import.h"

/* Check mode compares each step, but not the gradients of a whole plain run: where rounding takes
 * one ReLU across zero, those of a deep network rightly differ by more than the tolerance. */
static hr_status open_training(hr_trainer *t) {
    HR_TRY(hr_context_of_graph(t->task.graph, &t->options, &t->training));
    hr_runner_destroy(t->training->plain_runner);
    t->training->plain_runner = NULL;
    return HR_OK;
}

static hr_status open_task(const hr_trainer *t, hr_task_kind kind, hr_context **out_context) {
    hr_task_graph task = {0};
    hr_status status =
        hr_make_task_graph(&t->trainee, &t->settings, t->options.passes, kind, &task);
    if (status == HR_OK) status = hr_context_of_graph(task.graph, &t->options, out_context);
    hr_task_graph_clear(&task);
    return status;
}

static hr_status wire_inputs(hr_trainer *t) {
    const hr_graph *graph = t->task.graph;
    if (!(t->inputs = hr_alloc(graph->input_count, sizeof(hr_tensor *)))) return HR_NO_MEMORY;
    hr_tensor **next = t->inputs + t->trainee.input_count;
    for (size_t i = 0; i < t->trainee.parameter_count; i++)
        if (t->trainee.parameters[i].changes) *next++ = t->trainee.parameters[i].tensor;
    /* The key, and the targets, which start empty. */
    for (int i = t->task.first_target - 1; i < graph->input_count; i++) {
        HR_TRY(hr_tensor_new(&t->inputs[i]));
        HR_TRY(hr_tensor_resize(t->inputs[i], graph->inputs[i]->dtype,
                                &(hr_shape){graph->inputs[i]->shape.rank}));
    }
    hr_trainer_set_key(t, 0);
    return HR_OK;
}

static hr_status wrap_gradient(const hr_trainer *t, const hr_parameter *parameter,
                               hr_tensor **out_tensor) {
    return hr_parameter_wrap(parameter, t->arrays.gradients, out_tensor);
}

/* Kernels write dense gradients straight into the arrays. */
static hr_status wire_outputs(hr_trainer *t) {
    const hr_graph *graph = t->task.graph;
    if (!(t->outputs = hr_alloc(graph->output_count, sizeof(hr_tensor *)))) return HR_NO_MEMORY;
    hr_tensor **next = t->outputs;
    for (int i = 0; i < t->task.first_norm_output; i++) HR_TRY(hr_tensor_new(next++));
    for (size_t i = 0; i < t->task.norm_count; i++) {
        HR_TRY(wrap_gradient(t, t->task.norms[i].mean, next++));
        HR_TRY(wrap_gradient(t, t->task.norms[i].variance, next++));
        HR_TRY(hr_tensor_new(next++));
    }
    for (size_t i = 0; i < t->trainee.parameter_count; i++) {
        if (!hr_parameter_is_trained(&t->trainee.parameters[i])) continue;
        bool is_sparse = graph->outputs[next - t->outputs]->value->tensor.kind == HR_SPARSE_ROWS;
        HR_TRY(hr_arrays_add_chunks(&t->arrays, &t->trainee, i, is_sparse));
        HR_TRY(is_sparse ? hr_tensor_new(next) : wrap_gradient(t, &t->trainee.parameters[i], next));
        next++;
    }
    return HR_OK;
}

/* A new classifier has other classes than those that the file names. */
static void keep_origin(hr_trainer *t, const hr_import *origin) {
    t->properties = json_deep_copy(origin->properties);
    t->metadata = json_deep_copy(origin->metadata);
    t->modules = json_incref(origin->modules);
    if (t->settings.classes || t->settings.head) json_object_del(t->metadata, "headrace.classes");
}

hr_status hr_trainer_init(hr_trainer *trainer, const hr_model *model, const hr_options *options) {
    hr_trainer *t = trainer;
    t->summary[HR_LOSS_MEAN] = t->gradient_norm = t->gradient_scale = NAN;
    t->outer_rate = t->latest_rate = NAN;
    HR_TRY(hr_options_init(&t->options, options));
    if (!t->options.threads) t->options.threads = model->threads;
    HR_TRY(hr_read_train_settings(&t->options, &t->settings));
    t->progress.seed = t->settings.seed;
    if (model->origin) keep_origin(t, model->origin);
    HR_TRY(hr_trainee_init(&t->trainee, model->graph, t->modules, &t->settings));
    HR_TRY(
        hr_make_task_graph(&t->trainee, &t->settings, t->options.passes, HR_TASK_TRAIN, &t->task));
    if (t->task.loss.skipped)
        hr_trainee_notice(&t->trainee, "the final %s is part of the loss, and is not applied twice",
                          t->task.loss.skipped);
    HR_TRY(open_training(t));
    HR_TRY(open_task(t, HR_TASK_EVALUATE, &t->evaluation));
    if (t->settings.loss == HR_CUSTOM_LOSS) {
        HR_TRY(open_task(t, HR_TASK_FORWARD, &t->forward));
        if (!(t->forward_shapes = hr_alloc(t->task.heard_count, sizeof(hr_shape))))
            return HR_NO_MEMORY;
    }
    HR_TRY(hr_arrays_init(&t->arrays, &t->trainee, &t->settings));
    HR_TRY(hr_feed_init(t));
    HR_TRY(wire_inputs(t));
    return wire_outputs(t);
}

double hr_trainer_rate(const hr_trainer *trainer, int64_t updates) {
    return (isnan(trainer->outer_rate) ? trainer->settings.rate : trainer->outer_rate) *
           hr_schedule_factor(&trainer->settings, updates);
}

void hr_trainer_note_validation(hr_trainer *trainer, double loss) {
    hr_progress *progress = &trainer->progress;
    const hr_parameter_arrays *arrays = &trainer->arrays;
    bool is_best = isfinite(loss) && (!progress->validations || loss < progress->best_loss);
    progress->validations += isfinite(loss) != 0;
    progress->stale_validations = is_best ? 0 : progress->stale_validations + 1;
    if (is_best) progress->best_loss = loss;
    if (is_best && arrays->best) memcpy(arrays->best, arrays->values, arrays->size * sizeof(float));
}

void hr_trainer_release(hr_trainer *trainer) {
    if (!trainer) return;
    hr_context_release(trainer->training);
    hr_context_release(trainer->evaluation);
    hr_context_release(trainer->forward);
    for (int i = 0; trainer->outputs && i < trainer->task.graph->output_count; i++)
        hr_tensor_release(trainer->outputs[i]);
    hr_free(trainer->outputs);
    for (int i = trainer->task.first_target - 1;
         trainer->inputs && i < trainer->task.graph->input_count; i++)
        hr_tensor_release(trainer->inputs[i]);
    hr_free(trainer->inputs);
    hr_free(trainer->forward_shapes);
    hr_feed_clear(trainer);
    hr_task_graph_clear(&trainer->task);
    hr_trainee_clear(&trainer->trainee);
    hr_arrays_clear(&trainer->arrays);
    json_decref(trainer->properties);
    json_decref(trainer->metadata);
    json_decref(trainer->modules);
    hr_options_clear(&trainer->options);
    hr_free(trainer);
}
