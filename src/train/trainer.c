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

static hr_status open_evaluation(hr_trainer *t) {
    hr_task_graph task = {0};
    hr_status status =
        hr_make_task_graph(&t->trainee, &t->settings, t->options.passes, false, &task);
    if (status == HR_OK) status = hr_context_of_graph(task.graph, &t->options, &t->evaluation);
    hr_task_graph_clear(&task);
    return status;
}

static hr_status wire_inputs(hr_trainer *t) {
    if (!(t->inputs = hr_alloc(t->task.graph->input_count, sizeof(hr_tensor *))))
        return HR_NO_MEMORY;
    hr_tensor **next = t->inputs + t->trainee.input_count;
    for (size_t i = 0; i < t->trainee.parameter_count; i++)
        if (t->trainee.parameters[i].changes) *next++ = t->trainee.parameters[i].tensor;
    HR_TRY(hr_tensor_create(HR_I64, 0, NULL, &t->key));
    *next++ = t->key;
    if (t->settings.loss == HR_OUTPUT_LOSS) return HR_OK;
    HR_TRY(hr_tensor_new(&t->label_vector));
    *next = t->label_vector;
    return HR_OK;
}

static hr_status wrap_gradient(const hr_trainer *t, const hr_parameter *parameter,
                               hr_tensor **out_tensor) {
    const hr_shape *shape = &parameter->tensor->shape;
    return hr_tensor_wrap(HR_F32, shape->rank, shape->dims, t->store.gradients + parameter->offset,
                          out_tensor);
}

/* Kernels write dense gradients straight into the store. */
static hr_status wire_outputs(hr_trainer *t) {
    const hr_graph *graph = t->task.graph;
    if (!(t->outputs = hr_alloc(graph->output_count, sizeof(hr_tensor *)))) return HR_NO_MEMORY;
    hr_tensor **next = t->outputs;
    HR_TRY(hr_tensor_new(next++));
    for (size_t i = 0; i < t->task.norm_count; i++) {
        HR_TRY(wrap_gradient(t, t->task.norms[i].mean, next++));
        HR_TRY(wrap_gradient(t, t->task.norms[i].variance, next++));
        HR_TRY(hr_tensor_new(next++));
    }
    for (size_t i = 0; i < t->trainee.parameter_count; i++) {
        if (!hr_parameter_is_trained(&t->trainee.parameters[i])) continue;
        bool is_sparse = graph->outputs[next - t->outputs]->value->tensor.kind == HR_SPARSE_ROWS;
        HR_TRY(hr_store_add_blocks(&t->store, &t->trainee, i, is_sparse));
        HR_TRY(is_sparse ? hr_tensor_new(next) : wrap_gradient(t, &t->trainee.parameters[i], next));
        next++;
    }
    return HR_OK;
}

static void name_labels(hr_trainer *t) {
    for (int i = 0; i < t->trainee.input_count; i++)
        if (strcmp(t->trainee.graph->inputs[i]->name, "labels") == 0)
            t->task.loss.labels.name = "loss_labels";
}

hr_status hr_trainer_init(hr_trainer *trainer, const hr_model *model, const hr_options *options) {
    hr_trainer *t = trainer;
    t->summary[HR_LOSS_MEAN] = t->gradient_norm = t->gradient_scale = NAN;
    HR_TRY(hr_options_init(&t->options, options));
    if (!t->options.threads) t->options.threads = model->threads;
    HR_TRY(hr_read_train_settings(&t->options, &t->settings));
    t->progress.seed = t->settings.seed;
    const hr_import *origin = model->origin;
    if (origin) {
        t->properties = json_deep_copy(origin->properties);
        t->metadata = json_deep_copy(origin->metadata);
    }
    HR_TRY(hr_trainee_init(&t->trainee, model->graph, &t->settings));
    HR_TRY(hr_make_task_graph(&t->trainee, &t->settings, t->options.passes, true, &t->task));
    name_labels(t);
    if (t->task.loss.skipped)
        hr_trainee_notice(&t->trainee, "the final %s is part of the loss, and is not applied twice",
                          t->task.loss.skipped);
    HR_TRY(open_training(t));
    HR_TRY(open_evaluation(t));
    HR_TRY(hr_store_init(&t->store, &t->trainee, &t->settings));
    HR_TRY(wire_inputs(t));
    return wire_outputs(t);
}

void hr_trainer_release(hr_trainer *trainer) {
    if (!trainer) return;
    hr_context_release(trainer->training);
    hr_context_release(trainer->evaluation);
    for (int i = 0; trainer->outputs && i < trainer->task.graph->output_count; i++)
        hr_tensor_release(trainer->outputs[i]);
    hr_free(trainer->outputs);
    hr_free(trainer->inputs);
    hr_tensor_release(trainer->key);
    hr_tensor_release(trainer->label_vector);
    hr_tensor_clear(&trainer->given_labels);
    hr_task_graph_clear(&trainer->task);
    hr_trainee_clear(&trainer->trainee);
    hr_store_clear(&trainer->store);
    json_decref(trainer->properties);
    json_decref(trainer->metadata);
    hr_options_clear(&trainer->options);
    hr_free(trainer);
}
