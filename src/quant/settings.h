/* The options of hr_quantizer_create. */
#ifndef HR_QUANT_SETTINGS_H
#define HR_QUANT_SETTINGS_H

#include "plan/options.h"

typedef enum hr_quant_mode {
    HR_QUANT_AUTO,
    HR_QUANT_STATIC,
    HR_QUANT_DYNAMIC,
    HR_QUANT_BLOCKS
} hr_quant_mode;

typedef struct hr_quant_settings {
    hr_quant_mode mode;
    int bits;                 /* 8 or 4 */
    bool has_integer_options; /* one was set that only the static and dynamic modes have */
    int largest_weight;       /* 63 or 127 */
    bool per_channel;
    double error_budget;   /* negative for none */
    const hr_names *given; /* borrowed: names and values in turn */
} hr_quant_settings;

/* HR_UNSUPPORTED for a name that is none of them. */
hr_status hr_check_quant_option(const char *name, const char *text);

/* `options` must outlive the result. */
hr_quant_settings hr_quant_settings_of(const hr_options *options);

/* The patterns of keep_f32, from 0 on; NULL past the last. */
const char *hr_quant_kept_pattern(const hr_quant_settings *settings, size_t index);

#endif
