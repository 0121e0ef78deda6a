/* The options, and how an input is prepared by them and by the model's metadata. */
#ifndef DATA_OPTIONS_H
#define DATA_OPTIONS_H

#include <headrace_data.h>
#include <jansson.h>

#include "common/ports.h"
#include "image/image.h"

#define PREPARATION_KEY "headrace.preparation"
#define COLUMNS_KEY "headrace.columns"
#define CLASSES_KEY "headrace.classes"

typedef enum header_rule { HEADER_AUTO, HEADER_YES, HEADER_NO } header_rule;

struct hr_data_options {
    json_t *preparation; /* the texts of the first group, by name; may be NULL */
    char *input, *labels;
    bool has_shape;
    input_shape shape;
    header_rule header;
    hrd_texts sources;
    double ignored_label;
    hrd_augmentation augmentation;
    uint64_t seed;
    int64_t threads, samples, batch;
    hr_notice_hook *hook;
    void *user;
};

const hr_data_options *hrd_options_or_defaults(const hr_data_options *options);
/* `copy` is to be cleared even after a failure. */
hr_status hrd_options_copy(const hr_data_options *options, hr_data_options *copy);
void hrd_options_clear(hr_data_options *options);

void hrd_notice(const hr_data_options *options, const char *format, ...) PRINTF(2);

/* A side that is not above 0 is left open. */
typedef struct extent {
    int64_t height, width;
} extent;

/* A count of 0 means that the option is not set. */
typedef struct preparation {
    bool has_preset, is_bicubic, is_bgr, is_grey, is_nhwc;
    int resize_count, crop_count, scale_count, mean_count, deviation_count;
    extent resize, crop;
    double scale, mean[COLOURS], deviation[COLOURS];
} preparation;

/* Returns NULL for a good value, "" for a name of another group, or else what was expected. */
const char *hrd_preparation_set(preparation *how, const char *name, const char *value);

/* What an input was made of in training. */
typedef enum sample_kind { SAMPLES_UNKNOWN, SAMPLES_PIXELS, SAMPLES_NUMBERS } sample_kind;

/* The tree of a description. Takes `text`, if `status` says that there is one. */
hr_status hrd_parse_description(hr_status status, char *const *text, json_t **out_root);
/* The JSON under a key of the model's metadata, or NULL. */
hr_status hrd_read_metadata(const hr_model *model, const char *key, json_t **out_value);

/* `stored` is what the model has under PREPARATION_KEY, or NULL. */
sample_kind hrd_stored_kind(const json_t *stored, const hr_port *port);
/* A new object with the texts of `stored`, and over them those of the options. NULL where memory
 * ran out. */
json_t *hrd_merge_preparation(const hr_data_options *options, const json_t *stored);
/* For an image file if `array` is NULL. An array of floats is taken as prepared already, unless
 * training prepared such arrays too. Stores what training says of the input, or SAMPLES_UNKNOWN
 * where that does not apply. */
hr_status hrd_settle_preparation(const hr_data_options *options, const json_t *stored,
                                 const hr_port *port, const hr_tensor *array, preparation *out_how,
                                 sample_kind *out_kind);

static inline bool asks_to_normalise(const preparation *how) {
    return how->scale_count || how->mean_count || how->deviation_count;
}

/* The name of an option that is set and needs an image, or NULL. */
const char *hrd_image_option(const preparation *how);

#endif
