/* Checkpoints and the log. A checkpoint's note holds the position in the data, and the settings
 * that led there. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "progress.h"
#include "text.h"
#include "training/job.h"

json_t *json_figure(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *describe_sample_order(const training_job *job) {
    return json_pack("{sI sI sI sI so sb sI}", "the number of samples",
                     (json_int_t)job->training.count, "the checksum of the data",
                     (json_int_t)hr_dataset_checksum(job->training.data), "--batch",
                     (json_int_t)job->batch, "--accumulate", (json_int_t)job->accumulate, "--seed",
                     json_sprintf("%ju", (uintmax_t)job->seed), "--no-shuffle",
                     flag_value(job->args, "no-shuffle") != NULL, "the number of batches",
                     (json_int_t)job->batches);
}

/* Every flag that bears on the weights, with all its values. */
static json_t *describe_method(const training_job *job) {
    json_t *method = json_object();
    for (const argument *given = job->args->given; given < job->args->given + job->args->count;
         given++) {
        if (!given->group->are_options && !given->group->are_data_options) continue;
        char *name = format_text("--%s", given->flag->name);
        const char *earlier = text_at(method, name);
        char *values = format_text("%s%s%s", earlier, *earlier ? " " : "",
                                   *given->value ? given->value : "on");
        json_object_set_new(method, name, json_text(values));
        free(values);
        free(name);
    }
    json_object_set_new(method, "--threads", json_integer(job->threads));
    json_object_set_new(method, "the number of ranks", json_integer(job->ranks.count));
    if (strcmp(text_at(method, "--schedule"), "cosine") == 0 &&
        !flag_value(job->args, "total-steps"))
        json_object_set_new(method, "--epochs", json_integer((json_int_t)job->epochs));
    return method;
}

static char *show_setting(const json_t *value) {
    return value ? show_json(value) : format_text("not given");
}

/* Another order of samples makes the position meaningless. Another rate may be the very purpose. */
static void compare_settings(const training_job *job, const json_t *note, const char *part,
                             bool must_match) {
    json_t *before = json_object_get(note, part), *now = json_object_get(job->settings, part);
    json_t *both = json_copy(now), *unused;
    json_object_update_missing(both, before);
    const char *name;
    json_object_foreach(both, name, unused) {
        if (json_equal(json_object_get(before, name), json_object_get(now, name))) continue;
        char *was = show_setting(json_object_get(before, name)),
             *is = show_setting(json_object_get(now, name));
        if (must_match)
            fail(
                "cannot resume from %s: %s was %s, and is now %s; leave out --resume to start anew",
                job->checkpoint_path, name, was, is);
        notice("%s was %s, and is now %s, so the weights may differ from those of an unbroken run",
               name, was, is);
        free(was);
        free(is);
    }
    json_decref(both);
}

/* Returns the length that the log had, or -1. */
static off_t resume(training_job *job) {
    char *text;
    require(hr_trainer_load_checkpoint(job->trainer, job->checkpoint_path, &text));
    json_t *note = json_loads(text, 0, NULL), *correct;
    hr_text_release(text);
    json_int_t epoch, batches_done, log_bytes;
    if (!note || json_unpack(note, "{sI sI sI sF sF so}", "epoch", &epoch, "batches_done",
                             &batches_done, "log_bytes", &log_bytes, "loss", &job->tally.loss,
                             "labels", &job->tally.labels, "correct", &correct) != 0)
        fail("%s has no position in the data: it was not written by 'headrace train'",
             job->checkpoint_path);
    compare_settings(job, note, "order", true);
    compare_settings(job, note, "method", false);
    if (epoch < 0 || batches_done < 0 || (size_t)batches_done > job->batches ||
        (size_t)epoch + (batches_done > 0) > job->epochs)
        fail("%s is %" JSON_INTEGER_FORMAT " epochs and %" JSON_INTEGER_FORMAT
             " batches in, which is past --epochs %zu",
             job->checkpoint_path, epoch, batches_done, job->epochs);
    job->epoch = (size_t)epoch;
    job->batches_done = (size_t)batches_done;
    job->tally.correct = json_is_number(correct) ? json_number_value(correct) : NAN;
    json_decref(note);
    notice("resuming from %s at step %zu of %zu", job->checkpoint_path, steps_done(job),
           job->epochs * job->batches);
    return (off_t)log_bytes;
}

/* Lines written after the checkpoint are cut off, since their steps will be made again. */
static void open_log(training_job *job, const char *path, off_t kept_bytes) {
    job->log = fopen(path, "a");
    struct stat facts;
    if (!job->log || fstat(fileno(job->log), &facts) != 0 ||
        (kept_bytes >= 0 && facts.st_size > kept_bytes &&
         ftruncate(fileno(job->log), kept_bytes) != 0))
        fail("cannot write %s: %s", path, strerror(errno));
}

void write_log(const training_job *job, json_t *record) {
    if (job->log && (json_dumpf(record, job->log, JSON_REAL_PRECISION(9)) != 0 ||
                     fputc('\n', job->log) == EOF || fflush(job->log) != 0))
        fail("cannot write %s: %s", flag_value(job->args, "log"), strerror(errno));
    json_decref(record);
}

static void check_ranks_agree(const training_job *job) {
    double own[] = {number_at(json_object_get(job->settings, "order"), "the checksum of the data"),
                    (double)steps_done(job)};
    double sums[] = {own[0], own[1]};
    if (!sum_figures(sums, COUNT_OF(sums))) fail("a rank was lost");
    if (sums[0] != own[0] * job->ranks.count)
        fail("the ranks read different data; each needs the same files");
    if (sums[1] != own[1] * job->ranks.count)
        fail("the ranks resume at different steps; each needs the same %s", job->checkpoint_path);
}

void begin_job(training_job *job) {
    job->settings =
        json_pack("{so so}", "order", describe_sample_order(job), "method", describe_method(job));
    bool wants_resume = flag_value(job->args, "resume") != NULL;
    bool has_checkpoint = access(job->checkpoint_path, F_OK) == 0 || errno != ENOENT;
    off_t log_bytes = wants_resume && has_checkpoint ? resume(job) : 0;
    if (wants_resume && !has_checkpoint)
        notice("there is no %s yet; starting from the beginning", job->checkpoint_path);
    if (!wants_resume && has_checkpoint)
        notice("%s will be replaced; --resume would go on from it", job->checkpoint_path);
    check_ranks_agree(job);
    const char *log_path = flag_value(job->args, "log");
    if (log_path && !job->ranks.rank) open_log(job, log_path, log_bytes);
}

void save_checkpoint(training_job *job) {
    if (job->ranks.rank) return;
    struct stat facts;
    json_int_t log_bytes = job->log && fstat(fileno(job->log), &facts) == 0 ? facts.st_size : -1;
    json_t *note =
        json_pack("{sI sI sI sf sf so}", "epoch", (json_int_t)job->epoch, "batches_done",
                  (json_int_t)job->batches_done, "log_bytes", log_bytes, "loss", job->tally.loss,
                  "labels", job->tally.labels, "correct", json_figure(job->tally.correct));
    char *text =
        json_object_update(note, job->settings) == 0 ? json_dumps(note, JSON_COMPACT) : NULL;
    if (!text) fail("out of memory");
    require(hr_trainer_save_checkpoint(job->trainer, job->checkpoint_path, text));
    job->saved_time = seconds_now();
    free(text);
    json_decref(note);
}
