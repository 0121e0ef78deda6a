/* One step. Until the last check has passed it writes only to the arrays' gradients. */
#include <math.h>
#include <stdio.h>

#include "base/float_state.h"
#include "base/parallel.h"
#include "ops/math/random.h"
#include "train/optimizer.h"
#include "train/trainer.h"

/* The tally that follows the gradients counts labels at HR_OK, and failures at their status. */
_Static_assert((int)HR_NOT_FINITE < (int)HR_TALLY_SIZE, "every status has a place in the tally");

/* An empty batch is not run, and leaves the summary as zeros. */
static hr_status run_batch(const hr_trainer *t, hr_context *context, bool is_empty,
                           double *summary) {
    if (is_empty) return HR_OK;
    HR_TRY(hr_context_run_checked(context, t->inputs, t->outputs));
    HR_TRY(hr_feed_check_labels(t));
    memcpy(summary, t->outputs[HR_SUMMARY_OUTPUT]->data, sizeof t->summary);
    return HR_OK;
}

static hr_status refuse_custom(const hr_trainer *t) {
    return t->forward ? hr_fail(HR_INVALID,
                                "the loss is custom, so a batch goes through forward and backward")
                      : HR_OK;
}

hr_status hr_trainer_evaluate_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count) {
    double summary[HR_LOSS_SUMMARY_SIZE] = {0};
    bool is_empty;
    HR_TRY(refuse_custom(trainer));
    HR_TRY(hr_feed_batch(trainer, batch, count, &is_empty));
    HR_TRY(run_batch(trainer, trainer->evaluation, is_empty, summary));
    memcpy(trainer->summary, summary, sizeof summary);
    return HR_OK;
}

/* Turns a batch's statistic into the next running one. */
static hr_status advance(const hr_parameter_arrays *arrays, const hr_parameter *statistic,
                         double kept, double correction) {
    float *next = arrays->gradients + statistic->offset;
    const float *present = arrays->values + statistic->offset;
    for (int64_t i = 0; i < statistic->tensor->shape.dims[0]; i++) {
        next[i] = (float)(kept * present[i] + (1 - kept) * correction * next[i]);
        if (!isfinite(next[i]))
            return hr_fail(HR_NOT_FINITE, "the statistic '%s' is not finite", statistic->name);
    }
    return HR_OK;
}

/* A momentum above PyTorch's usual one suits a long run only, and 1 stands for a plain mean. The
 * statistics would lag behind the weights, so they follow the latest batches from the start. */
static double share_to_keep(double momentum, int64_t batches) {
    const double most = 0.9, rounding = 1e-6;
    return momentum <= most + rounding ? momentum
                                       : fmin(most, (double)batches / ((double)batches + 3));
}

/* `kept` is the share of the running statistics that stays, or NaN to go by their momentum. */
static hr_status gather_statistics(const hr_trainer *t, double kept) {
    hr_tensor *const *next = t->outputs + t->task.first_norm_output;
    for (size_t i = 0; i < t->task.norm_count; i++, next += HR_OUTPUTS_PER_NORM) {
        const hr_running_norm *norm = &t->task.norms[i];
        double samples = hr_tensor_float(next[2], 0) / (double)norm->mean->tensor->shape.dims[0];
        if (samples < 2)
            return hr_fail(HR_INVALID,
                           "the batch norm of '%s' has one value per channel, and so no variance; "
                           "use larger batches, or the option batch_norm=frozen",
                           norm->mean->name);
        double share = isnan(kept) ? share_to_keep(norm->momentum, t->progress.batches) : kept;
        HR_TRY(advance(&t->arrays, norm->mean, share, 1));
        HR_TRY(advance(&t->arrays, norm->variance, share, samples / (samples - 1)));
    }
    return HR_OK;
}

/* Completes the gradients from the outputs that are not in place. */
static void gather_sparse_rows(const hr_trainer *t) {
    hr_tensor *const *next =
        t->outputs + t->task.first_norm_output + t->task.norm_count * HR_OUTPUTS_PER_NORM;
    for (size_t i = 0; i < t->trainee.parameter_count; i++) {
        if (t->arrays.marks[i]) hr_arrays_set_rows(&t->arrays, &t->trainee, i, *next);
        next += hr_parameter_is_trained(&t->trainee.parameters[i]);
    }
}

void hr_trainer_set_key(const hr_trainer *trainer, int64_t batch) {
    uint64_t key = hr_random_bits(
        hr_random_bits((uint64_t)trainer->progress.seed, trainer->settings.replica), batch);
    memcpy(trainer->inputs[trainer->task.first_target - 1]->data, &key, sizeof key);
}

static hr_status find_gradients(hr_trainer *t, bool is_empty, double kept, double *summary) {
    HR_TRY(run_batch(t, t->training, is_empty, summary));
    if (!isfinite(summary[HR_LOSS_MEAN]))
        return hr_fail(HR_NOT_FINITE,
                       "the loss is %s, which is not finite: look for NaN in the batch, or lower "
                       "the learning rate",
                       isnan(summary[HR_LOSS_MEAN]) ? "NaN" : "infinite");
    if (summary[HR_LOSS_WEIGHT] == 0) return HR_OK;
    gather_sparse_rows(t);
    return gather_statistics(t, kept);
}

/* What the arrays' gradients stand for. */
typedef struct share {
    double labels; /* their weight */
    double scale;  /* to their mean over those labels */
} share;

static share share_of_sum(double labels) {
    return (share){labels, labels > 0 ? 1 / labels : 1};
}

/* Every process takes part whatever became of its own batch, so that none waits for ever. */
static hr_status exchange(const hr_trainer *t, hr_status own, share *batch) {
    const hr_parameter_arrays *arrays = &t->arrays;
    float *all = arrays->gradients, *tally = all + arrays->size;
    float weight = own == HR_OK ? (float)batch->labels : 0;
    hr_blend(all, weight, all, NULL, arrays->size);
    memset(tally, 0, HR_TALLY_SIZE * sizeof(float));
    tally[own] = own == HR_OK ? weight : 1;
    hr_arrays_mark_all_rows(arrays);
    /* The hook may call the library, and so replace the message. */
    char cause[1024] = "";
    if (own != HR_OK) snprintf(cause, sizeof cause, "%s", hr_last_error());
    bool has_summed = t->hook(t->hook_user, all, arrays->size + HR_TALLY_SIZE);
    if (own != HR_OK) return hr_fail(own, "%s", cause);
    if (!has_summed) return hr_fail(HR_IO_ERROR, "the gradient hook failed");
    for (int status = HR_OK + 1; status < HR_TALLY_SIZE; status++)
        if (tally[status] != 0)
            return hr_fail((hr_status)status, "the step failed in another process");
    *batch = share_of_sum(tally[HR_OK]);
    float *statistics = all + arrays->trained_size;
    hr_blend(statistics, (float)batch->scale, statistics, NULL,
             arrays->size - arrays->trained_size);
    return HR_OK;
}

/* Writes the sum over all labels since the latest update. */
static void add_pending(const hr_trainer *t, float *to, share batch) {
    const hr_parameter_arrays *arrays = &t->arrays;
    hr_blend(to, (float)(batch.labels * batch.scale), arrays->gradients,
             t->progress.pending_batches ? arrays->accumulated : NULL, arrays->trained_size);
}

static void update(hr_trainer *t, double norm) {
    const double margin = 1e-6; /* PyTorch's */
    double limit = t->settings.clip_norm,
           clipping = limit > 0 ? fmin(1, limit / (norm + margin)) : 1;
    t->latest_rate = hr_trainer_rate(t, t->progress.updates);
    hr_update_parameters(&t->arrays, &t->settings, t->progress.updates++,
                         t->gradient_scale * clipping, t->outer_rate);
    t->gradient_norm = norm;
}

static void keep_statistics(const hr_parameter_arrays *arrays) {
    memcpy(arrays->values + arrays->trained_size, arrays->gradients + arrays->trained_size,
           (arrays->size - arrays->trained_size) * sizeof(float));
}

static hr_status apply(hr_trainer *t, share batch) {
    const hr_parameter_arrays *arrays = &t->arrays;
    hr_progress *progress = &t->progress;
    bool is_last = progress->pending_batches + 1 >= t->settings.accumulate;
    share all = {progress->pending_labels + batch.labels, batch.scale};
    if (is_last && progress->pending_batches) {
        add_pending(t, arrays->gradients, batch);
        hr_arrays_mark_all_rows(arrays);
        all = share_of_sum(all.labels);
    } else if (batch.labels == 0) {
        hr_blend(arrays->gradients, 0, arrays->gradients, NULL, arrays->trained_size);
    }
    double norm;
    HR_TRY(hr_measure_gradients(arrays, &norm));
    t->gradient_scale = all.scale;
    if (!is_last)
        add_pending(t, arrays->accumulated, batch);
    else if (all.labels > 0)
        update(t, norm * all.scale);
    if (batch.labels > 0) keep_statistics(arrays);
    progress->batches++;
    progress->pending_batches = is_last ? 0 : progress->pending_batches + 1;
    progress->pending_labels = is_last ? 0 : all.labels;
    return HR_OK;
}

/* With `kept` other than NaN, only the running statistics change. */
static hr_status finish(hr_trainer *t, hr_status status, bool is_empty, double kept) {
    double summary[HR_LOSS_SUMMARY_SIZE] = {0};
    t->gradient_scale = NAN;
    if (status == HR_OK) status = find_gradients(t, is_empty, kept, summary);
    share own = {summary[HR_LOSS_WEIGHT], 1};
    hr_thread_scope scope;
    hr_threads_enter(&scope, t->options.threads, t->options.workers_sleep);
    if (t->hook) status = exchange(t, status, &own);
    /* The moments of dead units decay into denormals, which are slow. */
    hr_flush_denormals(true);
    if (status == HR_OK && isnan(kept)) status = apply(t, own);
    if (status == HR_OK && !isnan(kept) && own.labels > 0) keep_statistics(&t->arrays);
    hr_threads_leave(&scope);
    if (t->forward) summary[HR_LOSS_MEAN] = NAN;
    if (status == HR_OK) memcpy(t->summary, summary, sizeof summary);
    return status;
}

hr_status hr_trainer_finish_step(hr_trainer *trainer, hr_status status, bool is_empty) {
    hr_trainer_set_key(trainer, trainer->progress.batches);
    return finish(trainer, status, is_empty, NAN);
}

hr_status hr_trainer_train_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count) {
    bool is_empty;
    HR_TRY(refuse_custom(trainer));
    hr_status status = hr_feed_batch(trainer, batch, count, &is_empty);
    return hr_trainer_finish_step(trainer, status, is_empty);
}

hr_status hr_trainer_measure_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count,
                                size_t earlier) {
    bool is_empty;
    HR_TRY(refuse_custom(trainer));
    hr_status status = hr_feed_batch(trainer, batch, count, &is_empty);
    hr_trainer_set_key(trainer, trainer->progress.batches + (int64_t)earlier);
    return finish(trainer, status, is_empty, (double)earlier / ((double)earlier + 1));
}
