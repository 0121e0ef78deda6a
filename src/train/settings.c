#include "train/settings.h"

#include <math.h>

#include "base/integer.h"
#include "base/parse.h"

const char *const hr_loss_names[] = {"cross_entropy",
                                     "soft_cross_entropy",
                                     "binary_cross_entropy",
                                     "mse",
                                     "ctc",
                                     "contrastive",
                                     "next_token",
                                     "output",
                                     "custom",
                                     NULL};
const char *const hr_method_names[] = {"adam", "adamw", "sgd", NULL};
const char *const hr_head_names[] = {"none", "first_token", "mean", "spatial", "linear", NULL};
static const char *const schedule_names[] = {"constant", "step", "cosine", NULL};
static const char *const batch_norm_names[] = {"train", "frozen", NULL};

typedef enum option_type {
    CHOICE,
    SWITCH,
    INTEGER,
    REAL,
    REAL_BY_PATTERN, /* "0.1" for all parameters, or "PATTERN=0.1" */
    TEXT,
    PATTERNS
} option_type;

typedef struct option {
    const char *name;
    option_type type;
    size_t offset;
    const char *fallback; /* the default; NULL leaves zero */
    union {
        const char *const *choices;
        int64_t integers[2]; /* the bounds */
        double reals[2];
    };
} option;

#define AT(field) offsetof(hr_train_settings, field)
#define NEARLY_ONE (1 - 1e-7)
#define LARGE 1e30

static const option table[] = {
    {"loss", CHOICE, AT(loss), "cross_entropy", .choices = hr_loss_names},
    {"loss_output", TEXT, AT(loss_output)},
    {"label_smoothing", REAL, AT(label_smoothing), "0", .reals = {0, 1}},
    {"ignore_label", INTEGER, AT(ignore_label), "-100", .integers = {INT32_MIN, INT32_MAX}},
    {"class_weights", TEXT, AT(class_weights)},
    {"blank", INTEGER, AT(blank), "0", .integers = {0, INT32_MAX}},
    {"temperature", REAL, AT(temperature), "0.05", .reals = {1e-6, LARGE}},
    {"optimizer", CHOICE, AT(method), "adam", .choices = hr_method_names},
    {"lr", REAL_BY_PATTERN, AT(rate), "0.001", .reals = {0, LARGE}},
    {"momentum", REAL, AT(momentum), "0.9", .reals = {0, 1}},
    {"beta1", REAL, AT(beta1), "0.9", .reals = {0, NEARLY_ONE}},
    {"beta2", REAL, AT(beta2), "0.999", .reals = {0, NEARLY_ONE}},
    {"epsilon", REAL, AT(epsilon), "1e-8", .reals = {1e-30, LARGE}},
    {"weight_decay", REAL_BY_PATTERN, AT(weight_decay), "0", .reals = {0, LARGE}},
    {"schedule", CHOICE, AT(schedule), "constant", .choices = schedule_names},
    {"warmup_steps", INTEGER, AT(warmup_steps), "0", .integers = {0, INT64_MAX}},
    {"total_steps", INTEGER, AT(total_steps), NULL, .integers = {0, INT64_MAX}},
    {"decay_steps", INTEGER, AT(decay_steps), NULL, .integers = {0, INT64_MAX}},
    {"decay", REAL, AT(decay), "0.1", .reals = {0, 1}},
    {"clip_norm", REAL, AT(clip_norm), "0", .reals = {0, LARGE}},
    {"accumulate", INTEGER, AT(accumulate), "1", .integers = {1, INT32_MAX}},
    {"keep_best", SWITCH, AT(keeps_best), "off"},
    {"patience", INTEGER, AT(patience), NULL, .integers = {1, INT32_MAX}},
    {"freeze", PATTERNS},
    {"unfreeze", PATTERNS},
    {"reinit", PATTERNS},
    {"keep_tied", PATTERNS},
    {"untie", PATTERNS},
    {"classes", INTEGER, AT(classes), NULL, .integers = {1, INT32_MAX}},
    {"head", CHOICE, AT(head), "none", .choices = hr_head_names},
    {"lora", PATTERNS},
    {"lora_rank", INTEGER, AT(lora_rank), "8", .integers = {1, 4096}},
    {"lora_alpha", REAL, AT(lora_alpha), "8", .reals = {1e-30, LARGE}},
    {"batch_norm", CHOICE, AT(freezes_batch_norm), "train", .choices = batch_norm_names},
    {"dropout", SWITCH, AT(drops_out), "on"},
    {"free_batch", SWITCH, AT(trusts_free_batch), "off"},
    {"seed", INTEGER, AT(seed), "0", .integers = {0, INT64_MAX}},
    {"replica", INTEGER, AT(replica), "0", .integers = {0, INT32_MAX}}};

static const double adamw_weight_decay = 0.01;

static hr_status set(hr_train_settings *s, const option *o, const char *text) {
    void *field = (char *)s + o->offset;
    const char *equals = o->type == REAL_BY_PATTERN ? strrchr(text, '=') : NULL;
    switch (o->type) {
    case CHOICE:
        return hr_parse_choice(text, o->choices, field);
    case SWITCH:
        return hr_parse_switch(text, field);
    case INTEGER:
        return hr_parse_integer(text, o->integers[0], o->integers[1], field);
    case REAL:
    case REAL_BY_PATTERN:
        return hr_parse_real(equals ? equals + 1 : text, o->reals[0], o->reals[1],
                             equals ? &(double){0} : field);
    case TEXT:
        *(const char **)field = text;
        break;
    case PATTERNS:
        break;
    }
    return HR_OK;
}

static const option *find(const char *name) {
    for (int i = 0; i < HR_COUNT_OF(table); i++)
        if (strcmp(name, table[i].name) == 0) return &table[i];
    return NULL;
}

hr_status hr_parse_class_weights(const char *text, hr_tensor *weights) {
    hr_shape shape = {1, {1}};
    for (const char *c = text; *c; c++) shape.dims[0] += *c == ',';
    HR_TRY(hr_tensor_resize(weights, HR_F32, &shape));
    for (int64_t i = 0; i < shape.dims[0]; i++) {
        char number[64] = "";
        size_t length = strcspn(text, ",");
        if (length < sizeof number) memcpy(number, text, length);
        double weight;
        HR_TRY(hr_parse_real(number, 0, LARGE, &weight));
        ((float *)weights->data)[i] = (float)weight;
        text += length + 1;
    }
    return HR_OK;
}

hr_status hr_check_train_option(const char *name, const char *text) {
    const option *o = find(name);
    if (!o) return HR_UNSUPPORTED;
    if (o->offset != AT(class_weights)) return set(&(hr_train_settings){0}, o, text);
    hr_tensor weights = {0};
    hr_status status = hr_parse_class_weights(text, &weights);
    hr_tensor_clear(&weights);
    return status;
}

const char *hr_train_list_next(const hr_train_settings *settings, const char *list,
                               size_t *position) {
    const hr_names *given = settings->given;
    for (; *position + 1 < given->count; *position += 2)
        if (strcmp(given->items[*position], list) == 0) return given->items[(*position += 2) - 1];
    return NULL;
}

/* Other than for a pattern. */
static bool is_given(const hr_train_settings *s, const char *name) {
    const char *text;
    for (size_t at = 0; (text = hr_train_list_next(s, name, &at));)
        if (find(name)->type != REAL_BY_PATTERN || !strchr(text, '=')) return true;
    return false;
}

/* An option that would do nothing is a slip. */
static hr_status check_combination(const hr_train_settings *s) {
    bool has_classes = s->loss <= HR_BINARY_CROSS_ENTROPY;
    if (s->schedule == HR_COSINE_RATE && !s->total_steps)
        return hr_fail(HR_INVALID, "the cosine schedule needs the option total_steps");
    if (s->schedule == HR_STEP_RATE && !s->decay_steps)
        return hr_fail(HR_INVALID, "the step schedule needs the option decay_steps");
    if (s->class_weights && !has_classes)
        return hr_fail(HR_INVALID, "option class_weights: the loss %s takes none",
                       hr_loss_names[s->loss]);
    if (s->label_smoothing > 0 && s->loss == HR_CTC)
        return hr_fail(HR_INVALID, "option label_smoothing: the loss ctc has none");
    if (!s->has_lora && (is_given(s, "lora_rank") || is_given(s, "lora_alpha")))
        return hr_fail(HR_INVALID, "lora_rank and lora_alpha need the option lora");
    if (s->head == HR_LINEAR_HEAD && !s->classes)
        return hr_fail(HR_INVALID, "the head linear needs the option classes");
    return HR_OK;
}

hr_status hr_read_train_settings(const hr_options *options, hr_train_settings *out_settings) {
    hr_train_settings s = {.threads = options->threads, .given = &options->of_tasks};
    for (const option *o = table; o < table + HR_COUNT_OF(table); o++) {
        if (o->fallback) HR_TRY(set(&s, o, o->fallback));
        const char *text;
        for (size_t at = 0; (text = hr_train_list_next(&s, o->name, &at));)
            HR_TRY(set(&s, o, text));
    }
    if (s.method == HR_ADAMW && !is_given(&s, "weight_decay")) s.weight_decay = adamw_weight_decay;
    if (s.patience && !is_given(&s, "keep_best")) s.keeps_best = true;
    s.has_rate = is_given(&s, "lr");
    s.has_lora = is_given(&s, "lora");
    *out_settings = s;
    return check_combination(&s);
}

static json_t *describe(const hr_train_settings *s, const option *o) {
    const void *field = (const char *)s + o->offset;
    if (o->type == CHOICE) return json_string(o->choices[*(const int *)field]);
    if (o->type == SWITCH) return json_boolean(*(const bool *)field);
    return o->type == INTEGER ? json_integer(*(const int64_t *)field)
                              : json_real(*(const double *)field);
}

json_t *hr_describe_train_settings(const hr_train_settings *settings) {
    json_t *all = json_object();
    for (const option *o = table; o < table + HR_COUNT_OF(table); o++) {
        if (o->type >= TEXT || json_object_set_new(all, o->name, describe(settings, o)) == 0)
            continue;
        json_decref(all);
        return NULL;
    }
    return all;
}

bool hr_train_list_matches(const hr_train_settings *settings, const char *list, const char *name) {
    const char *pattern;
    for (size_t at = 0; name && (pattern = hr_train_list_next(settings, list, &at));)
        if (hr_pattern_matches(pattern, name)) return true;
    return false;
}

bool hr_train_list_has(const hr_train_settings *settings, const char *list, const char *name) {
    const char *entry;
    for (size_t at = 0; name && (entry = hr_train_list_next(settings, list, &at));)
        if (strcmp(entry, name) == 0) return true;
    return false;
}

double hr_schedule_factor(const hr_train_settings *settings, int64_t updates) {
    const hr_train_settings *s = settings;
    double factor = 1;
    if (s->schedule == HR_STEP_RATE) {
        int64_t decays = updates / s->decay_steps;
        factor = pow(s->decay, (double)decays);
    }
    if (updates < s->warmup_steps) return factor * (double)(updates + 1) / (double)s->warmup_steps;
    if (s->schedule != HR_COSINE_RATE) return factor;
    if (updates >= s->total_steps) return 0;
    return (1 + cos(M_PI * (double)(updates - s->warmup_steps) /
                    (double)(s->total_steps - s->warmup_steps))) /
           2;
}
