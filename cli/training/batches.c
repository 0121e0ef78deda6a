/* Which samples are trained on, and in batches of what size. */
#include <math.h>
#include <stdlib.h>

#include "training/job.h"

enum { DEFAULT_BATCH = 32 };

void split_samples(training_job *job, hr_dataset *data, hr_dataset *held_out) {
    size_t total = hr_dataset_count(data), held = held_out ? hr_dataset_count(held_out) : 0;
    job->training = (sample_set){data, count_up(total), total};
    job->validation = (sample_set){held_out, count_up(held), held};
    double fraction = flag_number(job->args, "val-split", 0);
    if (fraction == 0) return;
    size_t count = (size_t)fmax(round(fraction * (double)total), 1);
    if (count >= total)
        fail("--val-split %g leaves none of the %zu samples to train on", fraction, total);
    free(job->validation.samples);
    job->validation = (sample_set){data, count_up(total), count};
    hr_samples_shuffle(job->validation.samples, total, job->seed, 0);
    for (size_t i = 0; i < count; i++) job->training.samples[job->validation.samples[i]] = SIZE_MAX;
    job->training.count = 0;
    for (size_t i = 0; i < total; i++)
        if (job->training.samples[i] != SIZE_MAX) job->training.samples[job->training.count++] = i;
}

/* How many of the samples fill whole batches. A `batch` of 0 stands for any size. */
static size_t whole_batches(size_t count, size_t batch, const char *purpose) {
    if (!batch) return count;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): it was tested just above. */
    const size_t left_over = count % batch;
    if (count < batch)
        fail("the model takes batches of exactly %zu, but there are %zu samples to %s on", batch,
             count, purpose);
    if (left_over)
        notice(
            "the model takes batches of exactly %zu, so %zu of the samples to %s on are left over",
            batch, left_over, purpose);
    return count - left_over;
}

void read_trainer_facts(training_job *job) {
    json_t *description = describe_trainer(job->trainer);
    const json_t *options = json_object_get(description, "options");
    job->seed = (uint64_t)json_integer_value(json_object_get(options, "seed"));
    job->accumulate = (size_t)number_at(options, "accumulate");
    job->has_statistics = json_is_true(json_object_get(description, "running_statistics"));
    json_decref(description);
}

void cut_batches(training_job *job) {
    size_t ranks = (size_t)job->ranks.count, fixed = hr_dataset_fixed_batch(job->training.data);
    size_t usual = ranks > DEFAULT_BATCH ? ranks : DEFAULT_BATCH;
    job->batch = (size_t)flag_number(job->args, "batch", (double)(fixed ? fixed * ranks : usual));
    if (job->batch < ranks)
        fail_usage("--batch %zu cannot be shared among %zu ranks", job->batch, ranks);
    if (fixed && job->batch != fixed * ranks)
        fail("--batch is %zu, but the model takes batches of exactly %zu; --accumulate joins "
             "several into one update",
             job->batch, fixed * ranks);
    job->samples_used = whole_batches(job->training.count, fixed * ranks, "train");
    if (job->validation.count)
        job->validation.count = whole_batches(job->validation.count, fixed, "validate");
    job->batches = (job->samples_used + job->batch - 1) / job->batch;
    /* One sample has no variance, so a batch that would leave a rank that few joins the one before.
     */
    size_t rest = job->samples_used % job->batch;
    if (job->batches > 1 && job->has_statistics && rest && rest < 2 * ranks) job->batches--;
    if (job->epochs * job->batches < job->accumulate)
        fail("--accumulate %zu would make no update in %zu steps", job->accumulate,
             job->epochs * job->batches);
}
