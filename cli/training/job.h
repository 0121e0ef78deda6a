/* One run of `headrace train`: what it trains, on what, and how far it is. */
#ifndef CLI_TRAINING_JOB_H
#define CLI_TRAINING_JOB_H

#include "description.h"
#include "samples.h"
#include "session.h"
#include "training/ranks.h"

typedef struct sample_set {
    hr_dataset *data;
    size_t *samples, count;
} sample_set;

/* Sums over batches. `correct` is NaN for a loss that has no accuracy. */
typedef struct tally {
    double loss, labels, correct;
} batch_tally;

typedef struct training_job {
    const arguments *args;
    hr_trainer *trainer;
    rank_facts ranks;
    int threads;
    uint64_t seed;
    sample_set training, validation; /* the second may be empty */
    size_t epochs, batch;            /* the batch of all ranks together */
    size_t batches;                  /* to an epoch; the last ends at `samples_used` */
    size_t samples_used, accumulate;
    bool has_statistics; /* steps change the running statistics of a batch norm */

    size_t epoch, batches_done; /* whole epochs, and batches of the next */
    batch_tally tally;          /* of those batches */

    char *checkpoint_path;
    json_t *settings;  /* what a checkpoint is compared with */
    double saved_time; /* of the latest checkpoint of this process, or 0 */
    FILE *log;         /* or NULL */
} training_job;

static inline size_t steps_done(const training_job *job) {
    return job->epoch * job->batches + job->batches_done;
}

/* Takes `seed`, `accumulate` and `has_statistics` from the trainer, which knows the defaults. */
void read_trainer_facts(training_job *job);

/* Fills `training` and `validation`. `held_out` is NULL without --val-data. */
void split_samples(training_job *job, hr_dataset *data, hr_dataset *held_out);
/* Settles `batch`, `batches` and `samples_used`, once the samples are split. */
void cut_batches(training_job *job);

/* Trains until all epochs are done, or --patience has run out. When it is asked to stop, it saves a
 * checkpoint and fails. */
void run_epochs(training_job *job);

/* Restores the checkpoint if --resume asks for it, and opens the log. */
void begin_job(training_job *job);
/* Rank 0 alone writes. */
void save_checkpoint(training_job *job);
/* Takes `record`. */
void write_log(const training_job *job, json_t *record);
/* null if it is not finite. */
json_t *json_figure(double value);

#endif
