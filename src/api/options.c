#include "plan/options.h"

#include "api/arguments.h"
#include "base/parse.h"
#include "kernels/list.h"
#include "ops/list.h"
#include "quant/settings.h"
#include "train/settings.h"

enum { MOST_THREADS = 1024 };

hr_status hr_options_create(hr_options **out_options) {
    HR_REQUIRE(out_options);
    hr_options defaults;
    *out_options = NULL;
    HR_TRY(hr_options_init(&defaults, NULL));
    if (!(*out_options = hr_alloc(1, sizeof defaults))) return HR_NO_MEMORY;
    **out_options = defaults;
    return HR_OK;
}

void hr_options_release(hr_options *options) {
    if (options) hr_options_clear(options);
    hr_free(options);
}

static hr_status set_threads(hr_options *options, const char *text) {
    int64_t threads;
    HR_TRY(hr_parse_integer(text, 0, MOST_THREADS, &threads));
    options->threads = (int)threads;
    return HR_OK;
}

static hr_status set_layout(hr_options *options, const char *text) {
    for (hr_layout layout = HR_CHANNELS_LAST; layout <= HR_BLOCKED_16; layout++) {
        if (strcmp(text, hr_format_show(hr_format_of_layout(layout, 4), 4).text) != 0) continue;
        options->layout = layout;
        return HR_OK;
    }
    return hr_fail(HR_INVALID, "expected channels_last, nChw8c or nChw16c");
}

static hr_status set_kernels(hr_options *options, const char *text) {
    unsigned providers = 0;
    for (hr_provider provider = HR_PROVIDER_PLAIN; provider <= HR_PROVIDER_SIMD; provider++)
        if (strcmp(text, "all") == 0 || strcmp(text, hr_provider_name(provider)) == 0)
            providers |= HR_PROVIDER_BIT(provider);
    if (!providers) return hr_fail(HR_INVALID, "expected all, onednn, simd or plain");
    options->providers = providers & ~HR_PROVIDER_BIT(HR_PROVIDER_PLAIN);
    return HR_OK;
}

static hr_status set_plain_op(hr_options *options, const char *text) {
    if (!hr_op_find(text))
        return hr_fail(HR_INVALID, "expected the name of an operator, such as Conv");
    return hr_options_add_name(options, &options->plain_ops, text);
}

static hr_status set_weights(hr_options *options, const char *text) {
    options->weights = hr_pool_text(&options->texts, text, strlen(text));
    return options->weights ? HR_OK : HR_NO_MEMORY;
}

static hr_status set_precision(hr_options *options, const char *text) {
    int index = 0;
    HR_TRY(hr_parse_choice(text, (const char *const[]){"f32", "bf16", NULL}, &index));
    options->prefers_bf16 = index == 1;
    return HR_OK;
}

static hr_status set_wait(hr_options *options, const char *text) {
    int index = 0;
    HR_TRY(hr_parse_choice(text, (const char *const[]){"spin", "sleep", NULL}, &index));
    options->workers_sleep = index == 1;
    return HR_OK;
}

static hr_status set_for_task(hr_options *options, const char *name, const char *text) {
    hr_status status = hr_check_train_option(name, text);
    if (status == HR_UNSUPPORTED) status = hr_check_quant_option(name, text);
    if (status == HR_UNSUPPORTED) return hr_fail(HR_INVALID, "there is no such option");
    HR_TRY(status);
    HR_TRY(hr_options_add_name(options, &options->of_tasks, name));
    status = hr_options_add_name(options, &options->of_tasks, text);
    if (status != HR_OK) options->of_tasks.count--;
    return status;
}

static hr_status set(hr_options *options, const char *name, const char *text) {
    if (strcmp(name, "threads") == 0) return set_threads(options, text);
    if (strcmp(name, "wait") == 0) return set_wait(options, text);
    if (strcmp(name, "layout") == 0) return set_layout(options, text);
    if (strcmp(name, "kernels") == 0) return set_kernels(options, text);
    if (strcmp(name, "plain_op") == 0) return set_plain_op(options, text);
    if (strcmp(name, "plain_node") == 0)
        return hr_options_add_name(options, &options->plain_nodes, text);
    if (strcmp(name, "fusion") == 0) return hr_parse_switch(text, &options->fusion);
    if (strcmp(name, "passes") == 0) return hr_parse_switch(text, &options->passes);
    if (strcmp(name, "check") == 0) return hr_parse_switch(text, &options->check);
    if (strcmp(name, "profile") == 0) return hr_parse_switch(text, &options->profile);
    if (strcmp(name, "cache_bytes") == 0)
        return hr_parse_integer(text, 0, INT64_MAX, &options->cache_bytes);
    if (strcmp(name, "output") == 0) return hr_options_add_name(options, &options->outputs, text);
    if (strcmp(name, "weights") == 0) return set_weights(options, text);
    if (strcmp(name, "precision") == 0) return set_precision(options, text);
    if (strcmp(name, "run_bytes") == 0)
        return hr_parse_integer(text, 0, INT64_MAX, &options->run_bytes);
    return set_for_task(options, name, text);
}

hr_status hr_options_set(hr_options *options, const char *name, const char *value) {
    HR_REQUIRE(options && name && value);
    hr_status status = set(options, name, value);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "option %s = '%s'", name, value);
}
