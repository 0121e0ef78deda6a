#include "train/names.h"

#include <string.h>

bool hr_name_mentions(const char *name, const char *const *words) {
    while (*words && !strstr(name, *words)) words++;
    return *words;
}

bool hr_name_starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

const char *hr_name_last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool is_number(const char *text) {
    return !text[strspn(text, "0123456789")];
}

bool hr_is_named_as_literal(const char *name) {
    return hr_name_mentions(name, HR_WORDS("Constant", "constant", "scalar_tensor"));
}

bool hr_is_named_by_exporter(const char *name) {
    return is_number(name) || hr_name_starts_with(name, "val_") ||
           hr_name_starts_with(name, "const") || strstr(name, ".tmp_") ||
           (strpbrk(name, "/:") && !strstr(name, "Variable"));
}

bool hr_is_named_as_parameter(const char *name) {
    return !hr_is_named_as_literal(name) &&
           hr_name_mentions(name,
                            HR_WORDS("weight", "bias", "gamma", "beta", ".w_", ".b_", "temperature",
                                     "logit_scale", "layer_scale", "mask_token"));
}

bool hr_is_named_as_learnt_by_loss(const char *name) {
    const char *last = hr_name_last_part(name);
    return strcmp(last, "t") == 0 || hr_name_starts_with(last, "log_") ||
           hr_name_mentions(last, HR_WORDS("temp", "tau", "logit_", "bias", "sigma"));
}

bool hr_is_named_as_buffer(const char *name) {
    return strcmp(hr_name_last_part(name), "eps") == 0 ||
           hr_name_mentions(name, HR_WORDS("running_mean", "running_var", "moving_mean",
                                           "moving_var", "epsilon", "inv_freq", "cos_cache",
                                           "sin_cache", "embed_scale"));
}

bool hr_is_named_as_filter(const char *name) {
    for (const char *const *word = HR_WORDS("filt", "fb", "window", "mel_basis", "mel_filters",
                                            "forward_basis", "inverse_basis");
         *word; word++)
        if (strcmp(hr_name_last_part(name), *word) == 0) return true;
    return false;
}

bool hr_is_named_as_attribute(const char *name) {
    return strchr(name, '.') && !is_number(hr_name_last_part(name)) &&
           !hr_is_named_by_exporter(name);
}
