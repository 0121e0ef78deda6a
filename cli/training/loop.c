/* Epochs, steps and validation. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "progress.h"
#include "text.h"
#include "training/job.h"

/* Checkpoints come this often, and after an epoch unless one is that fresh. */
static const double checkpoint_seconds = 60, fresh_seconds = 1;

typedef struct sample_range {
    const size_t *samples;
    size_t count;
} sample_range;

static _Noreturn void stop(training_job *job) {
    if (job->ranks.rank && has_lost_a_rank()) fail("a rank was lost");
    save_checkpoint(job);
    if (!has_lost_a_rank()) leave_ranks();
    if (job->ranks.rank) exit(EXIT_SUCCESS); /* a failure would make mpirun end rank 0 too */
    fail("%s at step %zu; add --resume to go on from %s",
         has_lost_a_rank() ? "lost touch with a rank" : "interrupted", steps_done(job),
         job->checkpoint_path);
}

/* Adds the tallies of all ranks to `total`, and returns whether any rank is to stop. */
static bool add_up(batch_tally *total, batch_tally own) {
    double sums[] = {own.loss, own.labels, own.correct, is_asked_to_stop()};
    bool is_whole = sum_figures(sums, COUNT_OF(sums));
    total->loss += sums[0];
    total->labels += sums[1];
    total->correct += sums[2];
    return !is_whole || sums[3] > 0;
}

/* Images are augmented unless `epoch` is 0. */
static hr_tensor **make_batch(const training_job *job, hr_dataset *data, sample_range range,
                              uint64_t epoch) {
    hr_tensor **batch = allocate(hr_trainer_input_count(job->trainer), sizeof(hr_tensor *));
    require(hr_dataset_batch(data, range.samples, range.count, epoch, batch));
    return batch;
}

static void free_batch(const training_job *job, hr_tensor **batch) {
    for (size_t i = 0; i < hr_trainer_input_count(job->trainer); i++) hr_tensor_release(batch[i]);
    free((void *)batch);
}

/* The images of `next` are decoded meanwhile. */
static hr_status run_batch(const training_job *job, hr_dataset *data, sample_range range,
                           sample_range next, bool is_training, char **out_message) {
    uint64_t epoch = is_training ? job->epoch + 1 : 0;
    hr_tensor **batch = make_batch(job, data, range, epoch);
    hr_dataset_prefetch(data, next.samples, next.count, epoch);
    hr_status status = (is_training ? hr_trainer_step : hr_trainer_evaluate)(
        job->trainer, batch, hr_trainer_input_count(job->trainer));
    if (status != HR_OK && out_message) *out_message = format_text("%s", hr_last_error());
    free_batch(job, batch);
    return status;
}

/* The first sample that fails by itself, provided that another does not; or NULL. */
static const char *find_culprit(const training_job *job, hr_dataset *data, const size_t *samples,
                                size_t count) {
    const size_t *culprit = count == 1 ? samples : NULL;
    bool has_good = count == 1;
    for (size_t i = 0; i < count && !(culprit && has_good); i++) {
        bool is_good = run_batch(job, data, (sample_range){&samples[i], 1}, (sample_range){0},
                                 false, NULL) == HR_OK &&
                       isfinite(hr_trainer_metric(job->trainer, HR_METRIC_LOSS));
        has_good |= is_good;
        if (!is_good && !culprit) culprit = &samples[i];
    }
    return culprit && has_good ? hr_dataset_sample_name(data, *culprit) : NULL;
}

/* The weights may be on their way to infinity already, so no checkpoint is written here. */
static batch_tally run_or_fail(training_job *job, hr_dataset *data, sample_range range,
                               sample_range next, bool is_training) {
    char *message = NULL;
    hr_status status = run_batch(job, data, range, next, is_training, &message);
    if (status == HR_OK) {
        double labels = hr_trainer_metric(job->trainer, HR_METRIC_LABELS);
        return (batch_tally){labels > 0 ? hr_trainer_metric(job->trainer, HR_METRIC_LOSS) * labels
                                        : 0,
                             labels, hr_trainer_metric(job->trainer, HR_METRIC_CORRECT)};
    }
    if (has_lost_a_rank()) stop(job);
    const char *culprit = status == HR_INVALID || status == HR_NOT_FINITE
                              ? find_culprit(job, data, range.samples, range.count)
                              : NULL;
    if (status == HR_NOT_FINITE)
        notice("a lower --lr, --warmup-steps, --clip-norm or smaller inputs (--scale) may help");
    if (access(job->checkpoint_path, F_OK) == 0)
        notice("the last good checkpoint is kept: %s", job->checkpoint_path);
    fail("epoch %zu, %s %zu%s%s: %s", job->epoch + 1,
         is_training ? "step" : "validation after step", steps_done(job) + is_training,
         culprit ? ", at " : "", culprit ? culprit : "", message);
}

static short_text show_figure(const char *format, double value) {
    short_text shown = {""};
    if (!isnan(value)) snprintf(shown.text, sizeof shown.text, format, value);
    return shown;
}

/* For free(). */
static char *show_tally(batch_tally tally) {
    return format_text("loss %.4g%s", tally.loss / tally.labels,
                       show_figure(", accuracy %.2f%%", 100 * tally.correct / tally.labels).text);
}

static void show_progress(progress_bar *bar, size_t samples, batch_tally tally) {
    char *figures = show_tally(tally);
    advance_progress(bar, samples, figures);
    free(figures);
}

static json_t *start_record(const training_job *job, const char *event, batch_tally tally) {
    return json_pack("{ss sI sI so so}", "event", event, "epoch", (json_int_t)job->epoch + 1,
                     "step", (json_int_t)steps_done(job), "loss",
                     json_figure(tally.loss / tally.labels), "accuracy",
                     json_figure(tally.correct / tally.labels));
}

static void log_step(const training_job *job, batch_tally tally) {
    json_t *record = start_record(job, "step", tally);
    bool has_updated = steps_done(job) % job->accumulate == 0;
    double rate = hr_trainer_metric(job->trainer, HR_METRIC_LEARNING_RATE),
           norm = hr_trainer_metric(job->trainer, HR_METRIC_GRADIENT_NORM);
    json_object_set_new(record, "lr", json_figure(has_updated ? rate : NAN));
    json_object_set_new(record, "gradient_norm", json_figure(has_updated ? norm : NAN));
    write_log(job, record);
}

/* Returns whether any rank is to stop. A rank's share may be empty. */
static bool take_step(training_job *job, sample_range range, sample_range next) {
    batch_tally all = {0};
    bool is_stopping = add_up(&all, run_or_fail(job, job->training.data, range, next, true));
    job->batches_done++;
    job->tally = (batch_tally){job->tally.loss + all.loss, job->tally.labels + all.labels,
                               job->tally.correct + all.correct};
    if (job->log) log_step(job, all);
    return is_stopping;
}

static bool is_checkpoint_due(const training_job *job, double started) {
    size_t interval = (size_t)flag_number(job->args, "checkpoint-every", 0);
    if (interval) return steps_done(job) % interval == 0;
    return seconds_now() - fmax(job->saved_time, started) >= checkpoint_seconds;
}

/* How many samples the epoch's first `batches` hold. */
static size_t samples_in(const training_job *job, size_t batches) {
    return batches == job->batches ? job->samples_used : batches * job->batch;
}

/* This rank's share of the epoch's batch `index`; none past the last. */
static sample_range share_of_batch(const training_job *job, const size_t *order, size_t index) {
    if (index >= job->batches) return (sample_range){0};
    size_t start = samples_in(job, index), count = samples_in(job, index + 1) - start;
    size_t ranks = (size_t)job->ranks.count, rank = (size_t)job->ranks.rank;
    size_t first = count * rank / ranks;
    return (sample_range){order + start + first, count * (rank + 1) / ranks - first};
}

/* Running statistics trail the weights. Where that makes the saved model worse than the epoch has
 * reported, they are measured anew. */
static void settle_statistics(training_job *job, const size_t *order) {
    enum { TRIAL_BATCHES = 8, MEASURED_BATCHES = 32 };
    const double lag = 0.05, reported = job->tally.loss / job->tally.labels;
    hr_dataset *data = job->training.data;
    batch_tally trial = {0};
    for (size_t i = 0; i < TRIAL_BATCHES && i < job->batches; i++) {
        batch_tally own = run_or_fail(job, data, share_of_batch(job, order, i),
                                      share_of_batch(job, order, i + 1), false);
        if (add_up(&trial, own)) stop(job);
    }
    if (trial.loss <= (reported + lag * fabs(reported)) * trial.labels) return;
    /* A short last batch would count as much as the others. */
    size_t whole =
        job->batches - (job->batches > 1 && job->samples_used < job->batches * job->batch);
    for (size_t i = 0; i < MEASURED_BATCHES && i < whole; i++) {
        hr_tensor **batch = make_batch(job, data, share_of_batch(job, order, i), 0);
        require(hr_trainer_refresh_statistics(job->trainer, batch,
                                              hr_trainer_input_count(job->trainer), i));
        free_batch(job, batch);
    }
}

/* Returns the samples per second. */
static double train_epoch(training_job *job) {
    size_t count = job->training.count, *order = allocate(count, sizeof *order);
    memcpy(order, job->training.samples, count * sizeof *order);
    if (!flag_value(job->args, "no-shuffle"))
        hr_samples_shuffle(order, count, job->seed, job->epoch + 1);
    progress_bar bar = start_progress(samples_in(job, job->batches_done), job->samples_used,
                                      "epoch %zu/%zu", job->epoch + 1, job->epochs);
    bar.later = (double)(job->epochs - job->epoch - 1) * (double)job->samples_used;
    while (job->batches_done < job->batches) {
        size_t size = samples_in(job, job->batches_done + 1) - bar.done;
        bool is_stopping = take_step(job, share_of_batch(job, order, job->batches_done),
                                     share_of_batch(job, order, job->batches_done + 1));
        show_progress(&bar, size, job->tally);
        if (is_stopping) stop(job);
        if (is_checkpoint_due(job, bar.start)) save_checkpoint(job);
    }
    double rate = samples_per_second(&bar);
    if (job->has_statistics) settle_statistics(job, order);
    free(order);
    return rate;
}

/* This rank's share of the validation samples from `start` on, which may be none. */
static sample_range share_to_validate(const training_job *job, size_t start, size_t share) {
    size_t first = start + share * (size_t)job->ranks.rank, count = job->validation.count;
    if (first >= count) return (sample_range){0};
    return (sample_range){job->validation.samples + first,
                          count - first < share ? count - first : share};
}

static batch_tally validate(training_job *job) {
    const sample_set *set = &job->validation;
    size_t ranks = (size_t)job->ranks.count, share = (job->batch + ranks - 1) / ranks;
    progress_bar bar = start_progress(0, set->count, "validating");
    batch_tally total = {0};
    while (bar.done < set->count) {
        size_t left = set->count - bar.done;
        sample_range range = share_to_validate(job, bar.done, share);
        batch_tally own = {0};
        if (range.count)
            own = run_or_fail(job, set->data, range,
                              share_to_validate(job, bar.done + share * ranks, share), false);
        if (add_up(&total, own)) stop(job);
        show_progress(&bar, left < share * ranks ? left : share * ranks, total);
    }
    return total;
}

static void report_epoch(training_job *job, double rate) {
    json_t *record = start_record(job, "epoch", job->tally);
    json_object_set_new(record, "samples_per_second", json_figure(rate));
    char *trained = show_tally(job->tally), *validated = NULL;
    if (job->validation.count) {
        batch_tally tally = validate(job);
        validated = show_tally(tally);
        require(hr_trainer_record_validation(job->trainer, tally.loss / tally.labels));
        json_object_set_new(record, "val_loss", json_figure(tally.loss / tally.labels));
        json_object_set_new(record, "val_accuracy", json_figure(tally.correct / tally.labels));
    }
    print_line("epoch %zu/%zu: %s%s%s", job->epoch + 1, job->epochs, trained,
               validated ? "; validation " : "", validated ? validated : "");
    fflush(stdout);
    write_log(job, record);
    free(trained);
    free(validated);
}

static bool is_done(const training_job *job) {
    return job->epoch == job->epochs || hr_trainer_metric(job->trainer, HR_METRIC_PATIENCE) <= 0;
}

void run_epochs(training_job *job) {
    catch_stop_requests();
    /* Rank 0 may be the one that is lost. */
    if (job->ranks.count > 1 && !steps_done(job)) save_checkpoint(job);
    while (!is_done(job)) {
        report_epoch(job, train_epoch(job));
        job->epoch++;
        job->batches_done = 0;
        job->tally = (batch_tally){0};
        bool is_due = job->saved_time == 0 || seconds_now() - job->saved_time >= fresh_seconds;
        if (is_due || is_done(job)) save_checkpoint(job);
    }
    if (job->epoch < job->epochs)
        print_line("stopped after epoch %zu, as the validation loss no longer falls", job->epoch);
    if (flag_value(job->args, "keep-best") || flag_value(job->args, "patience"))
        print_line("keeping the model with the validation loss %.4g",
                   hr_trainer_metric(job->trainer, HR_METRIC_BEST_LOSS));
}
