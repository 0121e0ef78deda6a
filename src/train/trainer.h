/* The trainer: a trainee, its two graphs with a context each, and a store. */
#ifndef HR_TRAIN_TRAINER_H
#define HR_TRAIN_TRAINER_H

#include "ops/nn/loss.h"
#include "runtime/model.h"
#include "train/graphs.h"
#include "train/store.h"

/* All that a checkpoint holds beside tensors. */
typedef struct hr_progress {
    int64_t seed, batches, updates;
    int64_t pending_batches, pending_labels; /* accumulated since the latest update */
} hr_progress;

struct hr_trainer {
    hr_options options;
    hr_train_settings settings;
    hr_trainee trainee;
    hr_task_graph task; /* of training */
    hr_store store;
    hr_progress progress;
    hr_context *training, *evaluation;
    json_t *properties, *metadata; /* of the model's file; may be NULL */

    /* As graphs.h lays them out. The model's inputs are borrowed during a step. */
    hr_tensor **inputs, **outputs;
    hr_tensor *key, *label_vector;
    hr_tensor given_labels; /* a row-major copy */

    hr_gradient_hook *hook;
    void *hook_user;

    double summary[HR_LOSS_SUMMARY_SIZE], gradient_norm;
    double gradient_scale; /* from the store's gradients to true ones; NaN while there are none */
};

/* Leaves the trainer, which starts as zeros, to be released even after a failure. */
hr_status hr_trainer_init(hr_trainer *trainer, const hr_model *model, const hr_options *options);

hr_status hr_trainer_train_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count);
hr_status hr_trainer_evaluate_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count);

hr_status hr_checkpoint_save(const hr_trainer *trainer, const char *path, const char *note);
/* `out_note` may be NULL. */
hr_status hr_checkpoint_load(hr_trainer *trainer, const char *path, char **out_note);

#endif
