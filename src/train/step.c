/* One step. Until the last check has passed it writes only to the store's gradients. */
#include <math.h>
#include <stdio.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/math/random.h"
#include "train/optimizer.h"
#include "train/trainer.h"

/* The tally that follows the gradients counts labels at HR_OK, and failures at their status. */
_Static_assert((int)HR_NOT_FINITE < (int)HR_TALLY_SIZE, "every status has a place in the tally");

static hr_status take_labels(hr_trainer *t, const hr_tensor *labels) {
    const hr_port *port = &t->task.loss.labels;
    bool has_type =
        port->dtype == HR_I64 ? hr_dtype_is_integer(labels->dtype) : labels->dtype != HR_NO_DTYPE;
    bool has_shape =
        labels->shape.rank != port->shape.rank || hr_shape_may_equal(&labels->shape, &port->shape);
    if (labels->kind != HR_DENSE || !has_type || !has_shape)
        return hr_fail(HR_INVALID, "the labels are %s%s; expected %s%s",
                       hr_dtype_name(labels->dtype), hr_shape_show(&labels->shape).text,
                       hr_dtype_name(port->dtype), hr_shape_show(&port->shape).text);
    int64_t count = hr_shape_count(&labels->shape);
    if (!hr_tensor_is_row_major(labels)) {
        HR_TRY(hr_tensor_assign(&t->given_labels, labels));
        labels = &t->given_labels;
    }
    HR_TRY(hr_tensor_resize(t->label_vector, port->dtype, &(hr_shape){1, {count}}));
    if (count) hr_convert(t->label_vector->data, port->dtype, labels->data, labels->dtype, count);
    return HR_OK;
}

static bool has_no_rows(const hr_tensor *tensor) {
    return tensor->kind == HR_DENSE && tensor->shape.rank > 0 && tensor->shape.dims[0] == 0;
}

static hr_status take_batch(hr_trainer *t, hr_tensor *const *batch, size_t count,
                            bool *out_is_empty) {
    size_t expected = hr_trainer_input_count(t);
    if (count != expected)
        return hr_fail(HR_INVALID, "%zu inputs were given; expected %zu%s", count, expected,
                       t->label_vector ? ", with the labels last" : "");

    for (size_t i = 0; i < count; i++) {
        if (!batch || !batch[i])
            return hr_fail(HR_INVALID, "input '%s' is missing", hr_trainer_input(t, i)->name);
        if (i < (size_t)t->trainee.input_count)
            t->inputs[i] = batch[i];
        else
            HR_TRY(take_labels(t, batch[i]));
    }
    *out_is_empty =
        count > 0 && has_no_rows(batch[0]) && (!t->label_vector || has_no_rows(batch[count - 1]));
    return HR_OK;
}

/* An empty batch is not run, and leaves the summary as zeros. */
static hr_status run_batch(hr_trainer *t, hr_context *context, hr_tensor *const *batch,
                           size_t count, double *summary) {
    bool is_empty;
    HR_TRY(take_batch(t, batch, count, &is_empty));
    if (is_empty) return HR_OK;
    HR_TRY(hr_context_run_checked(context, t->inputs, t->outputs));
    memcpy(summary, t->outputs[0]->data, sizeof t->summary);
    return HR_OK;
}

hr_status hr_trainer_evaluate_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count) {
    double summary[HR_LOSS_SUMMARY_SIZE] = {0};
    HR_TRY(run_batch(trainer, trainer->evaluation, batch, count, summary));
    memcpy(trainer->summary, summary, sizeof summary);
    return HR_OK;
}

/* Turns a batch's statistic into the next running one. */
static hr_status advance(const hr_store *store, const hr_parameter *statistic, double kept,
                         double correction) {
    float *next = store->gradients + statistic->offset;
    const float *present = store->values + statistic->offset;
    for (int64_t i = 0; i < statistic->tensor->shape.dims[0]; i++) {
        next[i] = (float)(kept * present[i] + (1 - kept) * correction * next[i]);
        if (!isfinite(next[i]))
            return hr_fail(HR_NOT_FINITE, "the statistic '%s' is not finite", statistic->name);
    }
    return HR_OK;
}

/* Completes the store's gradients from the outputs that are not in place. */
static hr_status gather_outputs(const hr_trainer *t) {
    hr_tensor *const *next = t->outputs + 1;
    for (size_t i = 0; i < t->task.norm_count; i++, next += HR_OUTPUTS_PER_NORM) {
        const hr_running_norm *norm = &t->task.norms[i];
        double samples = hr_tensor_float(next[2], 0) / (double)norm->mean->tensor->shape.dims[0];
        HR_TRY(advance(&t->store, norm->mean, norm->momentum, 1));
        HR_TRY(advance(&t->store, norm->variance, norm->momentum, samples / fmax(samples - 1, 1)));
    }
    for (size_t i = 0; i < t->trainee.parameter_count; i++) {
        if (t->store.marks[i]) hr_store_set_rows(&t->store, &t->trainee, i, *next);
        next += hr_parameter_is_trained(&t->trainee.parameters[i]);
    }
    return HR_OK;
}

static hr_status find_gradients(hr_trainer *t, hr_tensor *const *batch, size_t count,
                                double *summary) {
    uint64_t key = hr_random_bits(hr_random_bits((uint64_t)t->progress.seed, t->settings.replica),
                                  t->progress.batches);
    memcpy(t->key->data, &key, sizeof key);
    HR_TRY(run_batch(t, t->training, batch, count, summary));
    if (!isfinite(summary[HR_LOSS_MEAN]))
        return hr_fail(HR_NOT_FINITE,
                       "the loss is %s, which is not finite: look for NaN in the batch, or lower "
                       "the learning rate",
                       isnan(summary[HR_LOSS_MEAN]) ? "NaN" : "infinite");
    return summary[HR_LOSS_TERMS] > 0 ? gather_outputs(t) : HR_OK;
}

/* What the store's gradients stand for. */
typedef struct share {
    int64_t labels;
    double scale; /* to their mean over those labels */
} share;

/* Every process takes part whatever became of its own batch, so that none waits for ever. */
static hr_status exchange(const hr_trainer *t, hr_status own, share *batch) {
    const hr_store *store = &t->store;
    float *all = store->gradients, *tally = all + store->size;
    float weight = own == HR_OK ? (float)batch->labels : 0;
    hr_blend(all, weight, all, NULL, store->size);
    memset(tally, 0, HR_TALLY_SIZE * sizeof(float));
    tally[own] = own == HR_OK ? weight : 1;
    hr_store_mark_all_rows(store);
    /* The hook may call the library, and so replace the message. */
    char cause[1024] = "";
    if (own != HR_OK) snprintf(cause, sizeof cause, "%s", hr_last_error());
    bool has_summed = t->hook(t->hook_user, all, store->size + HR_TALLY_SIZE);
    if (own != HR_OK) return hr_fail(own, "%s", cause);
    if (!has_summed) return hr_fail(HR_IO_ERROR, "the gradient hook failed");
    for (int status = HR_OK + 1; status < HR_TALLY_SIZE; status++)
        if (tally[status] != 0)
            return hr_fail((hr_status)status, "the step failed in another process");
    *batch = (share){llroundf(tally[HR_OK]), 1 / fmax(tally[HR_OK], 1)};
    float *statistics = all + store->trained_size;
    hr_blend(statistics, (float)batch->scale, statistics, NULL, store->size - store->trained_size);
    return HR_OK;
}

/* Writes the sum over all labels since the latest update. */
static void add_pending(const hr_trainer *t, float *to, share batch) {
    const hr_store *store = &t->store;
    hr_blend(to, (float)((double)batch.labels * batch.scale), store->gradients,
             t->progress.pending_batches ? store->accumulated : NULL, store->trained_size);
}

static void update(hr_trainer *t, double norm) {
    const double margin = 1e-6; /* PyTorch's */
    double limit = t->settings.clip_norm,
           clipping = limit > 0 ? fmin(1, limit / (norm + margin)) : 1;
    hr_update_parameters(&t->store, &t->settings, t->progress.updates++,
                         t->gradient_scale * clipping);
    t->gradient_norm = norm;
}

static void keep_statistics(const hr_store *store) {
    memcpy(store->values + store->trained_size, store->gradients + store->trained_size,
           (store->size - store->trained_size) * sizeof(float));
}

static hr_status apply(hr_trainer *t, share batch) {
    const hr_store *store = &t->store;
    hr_progress *progress = &t->progress;
    bool is_last = progress->pending_batches + 1 >= t->settings.accumulate;
    share all = {progress->pending_labels + batch.labels, batch.scale};
    if (is_last && progress->pending_batches) {
        add_pending(t, store->gradients, batch);
        hr_store_mark_all_rows(store);
        all.scale = 1 / (double)hr_max(all.labels, 1);
    } else if (!batch.labels) {
        hr_blend(store->gradients, 0, store->gradients, NULL, store->trained_size);
    }
    double norm;
    HR_TRY(hr_measure_gradients(store, &norm));
    t->gradient_scale = all.scale;
    if (!is_last)
        add_pending(t, store->accumulated, batch);
    else if (all.labels)
        update(t, norm * all.scale);
    if (batch.labels) keep_statistics(store);
    progress->batches++;
    progress->pending_batches = is_last ? 0 : progress->pending_batches + 1;
    progress->pending_labels = is_last ? 0 : all.labels;
    return HR_OK;
}

hr_status hr_trainer_train_on(hr_trainer *trainer, hr_tensor *const *batch, size_t count) {
    double summary[HR_LOSS_SUMMARY_SIZE] = {0};
    trainer->gradient_scale = NAN;
    hr_status status = find_gradients(trainer, batch, count, summary);
    share own = {(int64_t)summary[HR_LOSS_TERMS], 1};
    hr_thread_scope scope;
    hr_threads_enter(&scope, trainer->options.threads, trainer->options.workers_sleep);
    if (trainer->hook) status = exchange(trainer, status, &own);
    if (status == HR_OK) status = apply(trainer, own);
    hr_threads_leave(&scope);
    if (status == HR_OK) memcpy(trainer->summary, summary, sizeof summary);
    return status;
}
