#include "quant/settings.h"

#include <float.h>

#include "base/parse.h"

static hr_status set_for_integers(hr_quant_settings *settings, const char *name, const char *text) {
    if (strcmp(name, "weight_bits") == 0) {
        int64_t bits = 0;
        HR_TRY(hr_parse_integer(text, 7, 8, &bits));
        settings->largest_weight = bits == 7 ? INT8_MAX / 2 : INT8_MAX;
        return HR_OK;
    }
    if (strcmp(name, "per_channel") == 0) return hr_parse_switch(text, &settings->per_channel);
    if (strcmp(name, "error_budget") == 0)
        return hr_parse_real(text, 0, FLT_MAX, &settings->error_budget);
    return HR_UNSUPPORTED;
}

static hr_status set(hr_quant_settings *settings, const char *name, const char *text) {
    if (strcmp(name, "mode") == 0) {
        int mode = 0;
        HR_TRY(hr_parse_choice(
            text, (const char *const[]){"auto", "static", "dynamic", "blocks", NULL}, &mode));
        settings->mode = (hr_quant_mode)mode;
        return HR_OK;
    }
    if (strcmp(name, "bits") == 0) {
        int index = 0;
        HR_TRY(hr_parse_choice(text, (const char *const[]){"8", "4", NULL}, &index));
        settings->bits = index ? 4 : 8;
        return HR_OK;
    }
    if (strcmp(name, "keep_f32") == 0) return HR_OK;
    const hr_status status = set_for_integers(settings, name, text);
    settings->has_integer_options |= status == HR_OK;
    return status;
}

hr_status hr_check_quant_option(const char *name, const char *text) {
    return set(&(hr_quant_settings){0}, name, text);
}

hr_quant_settings hr_quant_settings_of(const hr_options *options) {
    const hr_names *given = &options->of_tasks;
    hr_quant_settings settings = {.bits = 8,
                                  .largest_weight = INT8_MAX / 2,
                                  .per_channel = true,
                                  .error_budget = -1,
                                  .given = given};
    /* The values were checked when they were set, and the other names are the trainer's. */
    for (size_t i = 0; i + 1 < given->count; i += 2)
        set(&settings, given->items[i], given->items[i + 1]);
    return settings;
}

const char *hr_quant_kept_pattern(const hr_quant_settings *settings, size_t index) {
    const hr_names *given = settings->given;
    for (size_t i = 0; i + 1 < given->count; i += 2)
        if (strcmp(given->items[i], "keep_f32") == 0 && index-- == 0) return given->items[i + 1];
    return NULL;
}
