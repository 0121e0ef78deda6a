/* How an input is prepared: the options' values, over those that training has stored. */
#include "common/numbers.h"
#include "options.h"

static const char *set_extent(extent *size, int *count, const char *value) {
    int64_t sides[2];
    *count = parse_integers(value, "x,X", sides, 2);
    bool is_good = *count > 0;
    for (int i = 0; i < *count; i++) is_good &= sides[i] > 0 && sides[i] <= MAX_IMAGE_PIXELS;
    if (!is_good) return "a size in pixels, such as 224 or 240x320";
    *size = (extent){sides[0], sides[*count - 1]};
    return NULL;
}

static const char *set_levels(double *levels, int *count, const char *value) {
    *count = parse_numbers(value, levels, COLOURS);
    if (*count == 1) levels[1] = levels[2] = levels[0];
    return is_channel_count(*count) ? NULL : "one number, or three with commas between";
}

static const char *set_deviation(preparation *how, const char *value) {
    const char *expected = set_levels(how->deviation, &how->deviation_count, value);
    for (int i = 0; i < COLOURS && !expected; i++)
        if (how->deviation[i] <= 0) return "numbers above 0";
    return expected;
}

static bool set_choice(bool *is_first, const char *value, const char *first, const char *second) {
    *is_first = strcmp(value, first) == 0;
    return *is_first || strcmp(value, second) == 0;
}

static const char *set_switch(bool *is_on, const char *value) {
    return set_choice(is_on, value, "on", "off") ? NULL : "on or off";
}

const char *hrd_preparation_set(preparation *how, const char *name, const char *value) {
    if (strcmp(name, "preset") == 0)
        return set_choice(&how->has_preset, value, "imagenet", "none") ? NULL : "imagenet or none";
    if (strcmp(name, "resize") == 0) return set_extent(&how->resize, &how->resize_count, value);
    if (strcmp(name, "crop") == 0) return set_extent(&how->crop, &how->crop_count, value);
    if (strcmp(name, "filter") == 0)
        return set_choice(&how->is_bicubic, value, "bicubic", "bilinear") ? NULL
                                                                          : "bilinear or bicubic";
    if (strcmp(name, "scale") == 0) {
        how->scale_count = parse_numbers(value, &how->scale, 1);
        return how->scale_count == 1 && how->scale > 0 ? NULL : "a number above 0";
    }
    if (strcmp(name, "mean") == 0) return set_levels(how->mean, &how->mean_count, value);
    if (strcmp(name, "std") == 0) return set_deviation(how, value);
    if (strcmp(name, "bgr") == 0) return set_switch(&how->is_bgr, value);
    if (strcmp(name, "grey") == 0) return set_switch(&how->is_grey, value);
    if (strcmp(name, "nhwc") == 0) return set_switch(&how->is_nhwc, value);
    return "";
}

hr_status hrd_parse_description(hr_status status, char *const *text, json_t **out_root) {
    TRY(status);
    *out_root = json_loads(*text, JSON_ALLOW_NUL, NULL);
    hr_text_release(*text);
    return *out_root ? HR_OK : hrd_fail(HR_NO_MEMORY, "out of memory");
}

hr_status hrd_read_metadata(const hr_model *model, const char *key, json_t **out_value) {
    char *text;
    json_t *description;
    TRY(hrd_parse_description(hr_model_describe(model, &text), &text, &description));
    const char *value =
        json_string_value(json_object_get(json_object_get(description, "metadata"), key));
    *out_value = value ? json_loads(value, 0, NULL) : NULL;
    bool is_damaged = value && !*out_value;
    json_decref(description);
    return is_damaged ? hrd_reject("the model's metadata '%s' is not JSON", key) : HR_OK;
}

sample_kind hrd_stored_kind(const json_t *stored, const hr_port *port) {
    const char *kind =
        json_string_value(json_object_get(json_object_get(stored, "inputs"), hr_port_name(port)));
    if (!kind) return SAMPLES_UNKNOWN;
    return strcmp(kind, "pixels") == 0 ? SAMPLES_PIXELS : SAMPLES_NUMBERS;
}

json_t *hrd_merge_preparation(const hr_data_options *options, const json_t *stored) {
    bool uses_stored = json_is_object(stored) && !json_object_get(options->preparation, "preset");
    json_t *merged = uses_stored ? json_deep_copy(stored) : json_object();
    json_object_del(merged, "inputs");
    if (merged && (!options->preparation || json_object_update(merged, options->preparation) == 0))
        return merged;
    json_decref(merged);
    return hrd_fail(NULL, "out of memory");
}

/* The options were checked when they were set, so only what was stored can be wrong. */
static hr_status read_texts(json_t *texts, preparation *how) {
    const char *name;
    json_t *value;
    json_object_foreach(texts, name, value) {
        if (!json_is_string(value) || hrd_preparation_set(how, name, json_string_value(value)))
            return hrd_fail(HR_UNSUPPORTED,
                            "'%s' in the model's metadata " PREPARATION_KEY
                            " is not understood; --preset none sets all of that aside",
                            name);
    }
    return HR_OK;
}

hr_status hrd_settle_preparation(const hr_data_options *options, const json_t *stored,
                                 const hr_port *port, const hr_tensor *array, preparation *out_how,
                                 sample_kind *out_kind) {
    sample_kind kind = hrd_stored_kind(stored, port);
    if (json_object_get(options->preparation, "preset") ||
        (kind == SAMPLES_PIXELS && array && hr_tensor_dtype(array) != HR_U8))
        kind = SAMPLES_UNKNOWN;
    json_t *texts = hrd_merge_preparation(options, !array || kind ? stored : NULL);
    if (!texts) return HR_NO_MEMORY;
    *out_how = (preparation){0};
    *out_kind = kind;
    hr_status status = read_texts(texts, out_how);
    json_decref(texts);
    return status;
}

const char *hrd_image_option(const preparation *how) {
    if (how->has_preset) return "preset";
    if (how->resize_count) return "resize";
    if (how->crop_count) return "crop";
    return how->is_bgr ? "bgr" : NULL;
}
