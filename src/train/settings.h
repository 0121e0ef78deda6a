/* The options of hr_trainer_create. */
#ifndef HR_TRAIN_SETTINGS_H
#define HR_TRAIN_SETTINGS_H

#include <jansson.h>

#include "plan/options.h"

enum hr_loss {
    HR_CROSS_ENTROPY,
    HR_SOFT_CROSS_ENTROPY,
    HR_BINARY_CROSS_ENTROPY,
    HR_SQUARED_ERROR,
    HR_CTC,
    HR_CONTRASTIVE,
    HR_NEXT_TOKEN,
    HR_OUTPUT_LOSS,
    HR_CUSTOM_LOSS
};
enum hr_method { HR_ADAM, HR_ADAMW, HR_SGD };
enum hr_schedule { HR_CONSTANT_RATE, HR_STEP_RATE, HR_COSINE_RATE };
enum hr_head { HR_NO_HEAD, HR_FIRST_TOKEN_HEAD, HR_MEAN_HEAD, HR_SPATIAL_HEAD, HR_LINEAR_HEAD };

/* By those numbers, as the options spell them. */
extern const char *const hr_loss_names[], *const hr_method_names[], *const hr_head_names[];

typedef struct hr_train_settings {
    int threads, loss, method, schedule, freezes_batch_norm, head;
    const char *loss_output;   /* NULL for the first */
    const char *class_weights; /* NULL for none */
    double label_smoothing, temperature, rate, momentum, beta1, beta2, epsilon, weight_decay, decay,
        clip_norm, lora_alpha;
    int64_t ignore_label, blank, warmup_steps, total_steps, decay_steps, accumulate, classes, seed,
        replica, lora_rank, patience;
    bool drops_out, keeps_best, trusts_free_batch;
    bool has_rate, has_lora; /* whether `lr`, other than for a pattern, and `lora` were given */
    const hr_names *given;   /* names and values in turn: the lists are read from here */
} hr_train_settings;

/* HR_UNSUPPORTED for a name that is none of them. */
hr_status hr_check_train_option(const char *name, const char *text);

/* The options must outlive the settings. */
hr_status hr_read_train_settings(const hr_options *options, hr_train_settings *out_settings);

/* A new object with the value of each option that has one, or NULL. */
json_t *hr_describe_train_settings(const hr_train_settings *settings);

/* The next value of the option `list`, or NULL. `position` starts as 0. */
const char *hr_train_list_next(const hr_train_settings *settings, const char *list,
                               size_t *position);
/* Whether a pattern of it matches the name, which may be NULL. */
bool hr_train_list_matches(const hr_train_settings *settings, const char *list, const char *name);
/* Whether an entry of it is the name itself. */
bool hr_train_list_has(const hr_train_settings *settings, const char *list, const char *name);

/* Fills an empty tensor with the f32 vector of the option class_weights. */
hr_status hr_parse_class_weights(const char *text, hr_tensor *weights);

/* What the schedule multiplies the rates by, in the update that follows `updates` others. */
double hr_schedule_factor(const hr_train_settings *settings, int64_t updates);

#endif
