#include "options.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/numbers.h"

static const hr_data_options defaults = {.ignored_label = -100,
                                         .augmentation = {.least_area = 0.08, .jitter = 0.4}};

const hr_data_options *hrd_options_or_defaults(const hr_data_options *options) {
    return options ? options : &defaults;
}

hr_status hr_data_options_create(hr_data_options **out_options) {
    REQUIRE(out_options);
    if (!(*out_options = hrd_alloc(1, sizeof defaults))) return HR_NO_MEMORY;
    **out_options = defaults;
    return HR_OK;
}

void hrd_options_clear(hr_data_options *options) {
    json_decref(options->preparation);
    free(options->input);
    free(options->labels);
    hrd_texts_clear(&options->sources);
}

void hr_data_options_release(hr_data_options *options) {
    if (options) hrd_options_clear(options);
    free(options);
}

static hr_status set_text(char **place, const char *value) {
    char *copy = hrd_format("%s", value);
    if (!copy) return HR_NO_MEMORY;
    free(*place);
    *place = copy;
    return HR_OK;
}

hr_status hrd_options_copy(const hr_data_options *options, hr_data_options *copy) {
    options = hrd_options_or_defaults(options);
    *copy = *options;
    copy->input = copy->labels = NULL;
    copy->sources = (hrd_texts){0};
    copy->preparation = json_deep_copy(options->preparation);
    if (options->preparation && !copy->preparation) return hrd_fail(HR_NO_MEMORY, "out of memory");
    if (options->input) TRY(set_text(&copy->input, options->input));
    if (options->labels) TRY(set_text(&copy->labels, options->labels));
    for (size_t i = 0; i < options->sources.count; i++)
        TRY(hrd_texts_add(&copy->sources, options->sources.items[i]));
    return HR_OK;
}

void hr_data_options_set_notice_hook(hr_data_options *options, hr_notice_hook *hook, void *user) {
    options->hook = hook;
    options->user = user;
}

void hrd_notice(const hr_data_options *options, const char *format, ...) {
    if (!options->hook) return;
    hrd_shown notice;
    va_list values;
    va_start(values, format);
    vsnprintf(notice.text, sizeof notice.text, format, values);
    va_end(values);
    options->hook(options->user, notice.text);
}

/* The setters return NULL for a good value, or else what was expected. */

static const char *set_augmentation(hrd_augmentation *augmentation, const char *value) {
    static const struct {
        const char *word;
        unsigned changes;
    } words[] = {{"crop", AUGMENT_CROP},
                 {"flip", AUGMENT_FLIP},
                 {"color", AUGMENT_COLOUR},
                 {"colour", AUGMENT_COLOUR},
                 {"all", AUGMENT_ALL},
                 {"on", AUGMENT_ALL},
                 {"off", 0}};
    for (size_t length;; value += length + 1) {
        length = strcspn(value, ",");
        size_t i = 0;
        while (i < COUNT_OF(words) &&
               (strlen(words[i].word) != length || strncmp(value, words[i].word, length) != 0))
            i++;
        if (i == COUNT_OF(words)) return "crop, flip, color or all, with commas between";
        augmentation->changes |= words[i].changes;
        if (!value[length]) return NULL;
    }
}

static const char *set_fraction(double *place, const char *value) {
    double number;
    if (parse_numbers(value, &number, 1) != 1 || number <= 0 || number > 1)
        return "a number above 0 and up to 1";
    *place = number;
    return NULL;
}

static const char *set_count(int64_t *place, const char *value) {
    int64_t count;
    if (parse_integers(value, "", &count, 1) != 1 || count > INT32_MAX)
        return "a whole number from 0 to 2147483647";
    *place = count;
    return NULL;
}

static const char *set_header(header_rule *place, const char *value) {
    if (strcmp(value, "yes") == 0 || strcmp(value, "on") == 0)
        *place = HEADER_YES;
    else if (strcmp(value, "no") == 0 || strcmp(value, "off") == 0)
        *place = HEADER_NO;
    else if (strcmp(value, "auto") == 0)
        *place = HEADER_AUTO;
    else
        return "yes, no or auto";
    return NULL;
}

static const char *set_shape(hr_data_options *options, const char *value) {
    options->shape.rank = parse_integers(value, "x,X", options->shape.dims, MAX_RANK);
    options->has_shape = options->shape.rank >= 0;
    return options->has_shape ? NULL : "up to 12 sizes, as in 1x3x224x224";
}

static const char *set_seed(uint64_t *place, const char *value) {
    char *end;
    errno = 0;
    *place = strtoull(value, &end, 10);
    return errno || end == value || *end ? "a whole number" : NULL;
}

/* "" for a name that is no option. */
static const char *set_other(hr_data_options *options, const char *name, const char *value) {
    if (strcmp(name, "shape") == 0) return set_shape(options, value);
    if (strcmp(name, "header") == 0) return set_header(&options->header, value);
    if (strcmp(name, "ignore_label") == 0)
        return parse_numbers(value, &options->ignored_label, 1) == 1 ? NULL : "a number";
    if (strcmp(name, "augment") == 0) return set_augmentation(&options->augmentation, value);
    if (strcmp(name, "crop_area") == 0)
        return set_fraction(&options->augmentation.least_area, value);
    if (strcmp(name, "jitter") == 0) return set_fraction(&options->augmentation.jitter, value);
    if (strcmp(name, "seed") == 0) return set_seed(&options->seed, value);
    if (strcmp(name, "threads") == 0) return set_count(&options->threads, value);
    if (strcmp(name, "samples") == 0) return set_count(&options->samples, value);
    if (strcmp(name, "batch") == 0) return set_count(&options->batch, value);
    return "";
}

hr_status hr_data_options_set(hr_data_options *options, const char *name, const char *value) {
    REQUIRE(options && name && value);
    if (strcmp(name, "input") == 0) return set_text(&options->input, value);
    if (strcmp(name, "labels") == 0) return set_text(&options->labels, value);
    if (strcmp(name, "data") == 0) return hrd_texts_add(&options->sources, value);
    const char *expected = hrd_preparation_set(&(preparation){0}, name, value);
    if (!expected) {
        if (!options->preparation) options->preparation = json_object();
        if (json_object_set_new(options->preparation, name, json_string(value)) == 0) return HR_OK;
        return hrd_fail(HR_NO_MEMORY, "out of memory");
    }
    if (!*expected && !(expected = set_other(options, name, value))) return HR_OK;
    if (!*expected) return hrd_fail(HR_INVALID, "there is no option '%s' for data", name);
    return hrd_fail(HR_INVALID, "--%s was given '%s'; expected %s", name, value, expected);
}
