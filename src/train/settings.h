/* The options of hr_trainer_create. */
#ifndef HR_TRAIN_SETTINGS_H
#define HR_TRAIN_SETTINGS_H

#include "plan/options.h"

enum hr_loss { HR_CROSS_ENTROPY, HR_BINARY_CROSS_ENTROPY, HR_SQUARED_ERROR, HR_OUTPUT_LOSS };
enum hr_method { HR_ADAM, HR_ADAMW, HR_SGD };
enum hr_schedule { HR_CONSTANT_RATE, HR_STEP_RATE, HR_COSINE_RATE };

/* By those numbers, as the options spell them. */
extern const char *const hr_loss_names[], *const hr_method_names[];

typedef struct hr_train_settings {
    int threads, loss, method, schedule, freezes_batch_norm;
    const char *loss_output; /* NULL for the first */
    double label_smoothing, rate, momentum, beta1, beta2, epsilon, weight_decay, decay, clip_norm;
    int64_t ignore_label, warmup_steps, total_steps, decay_steps, accumulate, classes, seed,
        replica;
    bool drops_out;
    const hr_names *given; /* names and values in turn: the lists are read from here */
} hr_train_settings;

/* HR_UNSUPPORTED for a name that is none of them. */
hr_status hr_check_train_option(const char *name, const char *text);

/* The options must outlive the settings. */
hr_status hr_read_train_settings(const hr_options *options, hr_train_settings *out_settings);

/* Whether a pattern of the list option `list` matches the name. */
bool hr_train_list_matches(const hr_train_settings *settings, const char *list, const char *name);
/* Whether an entry of it is the name itself. */
bool hr_train_list_has(const hr_train_settings *settings, const char *list, const char *name);

/* Of the update that follows `updates` others. */
double hr_learning_rate(const hr_train_settings *settings, int64_t updates);

#endif
