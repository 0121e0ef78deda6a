#include "train/settings.h"

#include <math.h>

#include "base/integer.h"
#include "base/parse.h"

const char *const hr_loss_names[] = {"cross_entropy", "binary_cross_entropy", "mse", "output",
                                     NULL};
const char *const hr_method_names[] = {"adam", "adamw", "sgd", NULL};

static hr_status set_real(hr_train_settings *s, const char *name, const char *text) {
    const double nearly_one = 1 - 1e-7, huge = 1e30;
    const struct {
        const char *name;
        double *field, lowest, highest;
    } reals[] = {{"label_smoothing", &s->label_smoothing, 0, 1},
                 {"lr", &s->rate, 0, huge},
                 {"momentum", &s->momentum, 0, 1},
                 {"beta1", &s->beta1, 0, nearly_one},
                 {"beta2", &s->beta2, 0, nearly_one},
                 {"epsilon", &s->epsilon, 1e-30, huge},
                 {"weight_decay", &s->weight_decay, 0, huge},
                 {"decay", &s->decay, 0, 1},
                 {"clip_norm", &s->clip_norm, 0, huge}};
    for (int i = 0; i < HR_COUNT_OF(reals); i++)
        if (strcmp(name, reals[i].name) == 0)
            return hr_parse_real(text, reals[i].lowest, reals[i].highest, reals[i].field);
    return HR_UNSUPPORTED;
}

static hr_status set_number(hr_train_settings *s, const char *name, const char *text) {
    const struct {
        const char *name;
        int64_t *field, lowest, highest;
    } integers[] = {{"ignore_label", &s->ignore_label, INT32_MIN, INT32_MAX},
                    {"warmup_steps", &s->warmup_steps, 0, INT64_MAX},
                    {"total_steps", &s->total_steps, 0, INT64_MAX},
                    {"decay_steps", &s->decay_steps, 0, INT64_MAX},
                    {"accumulate", &s->accumulate, 1, INT32_MAX},
                    {"classes", &s->classes, 1, INT32_MAX},
                    {"seed", &s->seed, 0, INT64_MAX},
                    {"replica", &s->replica, 0, INT32_MAX}};
    for (int i = 0; i < HR_COUNT_OF(integers); i++)
        if (strcmp(name, integers[i].name) == 0)
            return hr_parse_integer(text, integers[i].lowest, integers[i].highest,
                                    integers[i].field);
    return set_real(s, name, text);
}

static hr_status set(hr_train_settings *s, const char *name, const char *text) {
    static const char *const lists[] = {"freeze", "unfreeze", "reinit", "keep_tied"};
    for (int i = 0; i < HR_COUNT_OF(lists); i++)
        if (strcmp(name, lists[i]) == 0) return HR_OK;
    if (strcmp(name, "loss") == 0) return hr_parse_choice(text, hr_loss_names, &s->loss);
    if (strcmp(name, "optimizer") == 0) return hr_parse_choice(text, hr_method_names, &s->method);
    if (strcmp(name, "schedule") == 0)
        return hr_parse_choice(text, (const char *const[]){"constant", "step", "cosine", NULL},
                               &s->schedule);
    if (strcmp(name, "batch_norm") == 0)
        return hr_parse_choice(text, (const char *const[]){"train", "frozen", NULL},
                               &s->freezes_batch_norm);
    if (strcmp(name, "dropout") == 0) return hr_parse_switch(text, &s->drops_out);
    if (strcmp(name, "loss_output") != 0) return set_number(s, name, text);
    s->loss_output = text;
    return HR_OK;
}

hr_status hr_check_train_option(const char *name, const char *text) {
    return set(&(hr_train_settings){0}, name, text);
}

hr_status hr_read_train_settings(const hr_options *options, hr_train_settings *out_settings) {
    hr_train_settings s = {.threads = options->threads,
                           .rate = 1e-3,
                           .momentum = 0.9,
                           .beta1 = 0.9,
                           .beta2 = 0.999,
                           .epsilon = 1e-8,
                           .weight_decay = -1,
                           .decay = 0.1,
                           .ignore_label = -100,
                           .accumulate = 1,
                           .drops_out = true,
                           .given = &options->of_tasks};
    for (size_t i = 0; i + 1 < s.given->count; i += 2) {
        hr_status status = set(&s, s.given->items[i], s.given->items[i + 1]);
        if (status != HR_UNSUPPORTED) HR_TRY(status);
    }
    if (s.weight_decay < 0) s.weight_decay = s.method == HR_ADAMW ? 0.01 : 0;
    if (s.schedule == HR_COSINE_RATE && !s.total_steps)
        return hr_fail(HR_INVALID, "the cosine schedule needs the option total_steps");
    if (s.schedule == HR_STEP_RATE && !s.decay_steps)
        return hr_fail(HR_INVALID, "the step schedule needs the option decay_steps");
    *out_settings = s;
    return HR_OK;
}

static bool any_entry(const hr_names *given, const char *list, const char *name,
                      bool (*fits)(const char *entry, const char *name)) {
    for (size_t i = 0; i + 1 < given->count; i += 2)
        if (strcmp(given->items[i], list) == 0 && fits(given->items[i + 1], name)) return true;
    return false;
}

static bool are_equal(const char *entry, const char *name) {
    return strcmp(entry, name) == 0;
}

bool hr_train_list_matches(const hr_train_settings *settings, const char *list, const char *name) {
    return any_entry(settings->given, list, name, hr_pattern_matches);
}

bool hr_train_list_has(const hr_train_settings *settings, const char *list, const char *name) {
    return any_entry(settings->given, list, name, are_equal);
}

double hr_learning_rate(const hr_train_settings *settings, int64_t updates) {
    const hr_train_settings *s = settings;
    double rate = s->rate;
    if (s->schedule == HR_STEP_RATE) {
        int64_t decays = updates / s->decay_steps;
        rate *= pow(s->decay, (double)decays);
    }
    if (updates < s->warmup_steps) return rate * (double)(updates + 1) / (double)s->warmup_steps;
    if (s->schedule != HR_COSINE_RATE) return rate;
    if (updates >= s->total_steps) return 0;
    return rate *
           (1 + cos(M_PI * (double)(updates - s->warmup_steps) /
                    (double)(s->total_steps - s->warmup_steps))) /
           2;
}
