/* The trainer: a trainee, its graphs with a context each, and the parameter arrays. */
#ifndef HR_TRAIN_TRAINER_H
#define HR_TRAIN_TRAINER_H

#include "formats/tensors/bundle.h"
#include "ops/nn/loss.h"
#include "runtime/model.h"
#include "train/arrays.h"
#include "train/graphs.h"

/* All that a checkpoint holds beside tensors. */
typedef struct hr_progress {
    int64_t seed, batches, updates;
    int64_t pending_batches;   /* accumulated since the latest update */
    double pending_labels;     /* the weight of those */
    int64_t validations;       /* recorded with a finite loss */
    int64_t stale_validations; /* since the best */
    double best_loss;
} hr_progress;

/* From a caller's batch to the inputs of the graphs. */
typedef struct hr_feed {
    hr_port *ports; /* the model's inputs as the caller gives them, then any labels */
    size_t port_count;
    hr_tensor **made;       /* by the model's inputs: for those that are copied or filled in */
    hr_tensor given_labels; /* a row-major copy */
    hr_shape label_shape;   /* of the latest batch; of unknown rank if there is nothing to check */
    bool are_soft;          /* those labels */
} hr_feed;

struct hr_trainer {
    hr_options options;
    hr_train_settings settings;
    hr_trainee trainee;
    hr_task_graph task; /* of training */
    hr_parameter_arrays arrays;
    hr_progress progress;
    hr_context *training, *evaluation;
    hr_context *forward;                     /* only with a custom loss */
    json_t *properties, *metadata, *modules; /* of the model's file; may be NULL */

    /* As graphs.h lays them out. The model's inputs are borrowed, from the caller or the feed. */
    hr_tensor **inputs, **outputs;
    hr_feed feed;
    hr_shape *forward_shapes; /* of the outputs of the forward pass that awaits its gradients */
    bool awaits_gradients;

    hr_gradient_hook *hook;
    void *hook_user;

    double summary[HR_LOSS_SUMMARY_SIZE], gradient_norm;
    double gradient_scale; /* from the arrays' gradients to true ones; NaN while there are none */
    double outer_rate;     /* NaN until the caller sets one */
    double latest_rate;    /* NaN before this trainer's first update */
};

static inline hr_tensor *hr_trainer_target(const hr_trainer *trainer, int index) {
    return trainer->inputs[trainer->task.first_target + index];
}

/* Leaves the trainer, which starts as zeros, to be released even after a failure. */
hr_status hr_trainer_init(hr_trainer *trainer, const hr_model *model, const hr_options *options);

/* The common rate of the update that follows `updates` others. */
double hr_trainer_rate(const hr_trainer *trainer, int64_t updates);
void hr_trainer_note_validation(hr_trainer *trainer, double loss);

/* ---- feed.c ---- */

hr_status hr_feed_init(hr_trainer *trainer);
void hr_feed_clear(hr_trainer *trainer);
/* Sets the graphs' inputs and targets. With a custom loss, the inputs are copied. */
hr_status hr_feed_batch(hr_trainer *trainer, hr_tensor *const *batch, size_t count,
                        bool *out_is_empty);
/* After a run, which has shown the shape of the scores. */
hr_status hr_feed_check_labels(const hr_trainer *trainer);

/* ---- step.c ---- */

hr_status hr_trainer_train_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count);
hr_status hr_trainer_evaluate_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count);
hr_status hr_trainer_measure_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count,
                                size_t earlier);
/* Gives dropout the key of this batch, counted from the first. */
void hr_trainer_set_key(const hr_trainer *trainer, int64_t batch);
/* The step of the inputs and targets that are set, unless setting them ended in `status`. */
hr_status hr_trainer_finish_step(hr_trainer *trainer, hr_status status, bool is_empty);

/* ---- custom.c ---- */

hr_status hr_trainer_run_forward(hr_trainer *trainer, hr_tensor *const *batch, size_t count,
                                 bool trains, hr_bundle *outputs);
hr_status hr_trainer_run_backward(hr_trainer *trainer, const hr_bundle *gradients);

/* ---- checkpoint.c ---- */

hr_status hr_checkpoint_save(const hr_trainer *trainer, const char *path, const char *note);
/* `out_note` may be NULL. */
hr_status hr_checkpoint_load(hr_trainer *trainer, const char *path, char **out_note);

#endif
