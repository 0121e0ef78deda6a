#include "plan/options.h"

#include "base/cpu.h"
#include "kernels/list.h"

hr_status hr_options_add_name(hr_options *options, hr_names *names, const char *name) {
    HR_TRY(hr_reserve(&names->items, &names->capacity, names->count + 1, sizeof(char *)));
    if (!(names->items[names->count] = hr_pool_text(&options->texts, name, strlen(name))))
        return HR_NO_MEMORY;
    names->count++;
    return HR_OK;
}

static hr_status add_names(hr_options *options, hr_names *names, const hr_names *more) {
    for (size_t i = 0; i < more->count; i++)
        HR_TRY(hr_options_add_name(options, names, more->items[i]));
    return HR_OK;
}

hr_status hr_options_init(hr_options *options, const hr_options *source) {
    if (!source) {
        *options = (hr_options){.layout = HR_CHANNELS_LAST,
                                .providers = HR_PROVIDER_BIT(HR_PROVIDER_ONEDNN) |
                                             HR_PROVIDER_BIT(HR_PROVIDER_SIMD),
                                .fusion = true,
                                .passes = true,
                                .cache_bytes = -1};
        return hr_cpu_check_cap();
    }
    *options = *source;
    options->plain_ops = options->plain_nodes = options->outputs = options->of_tasks =
        (hr_names){0};
    options->texts = (hr_pool){0};
    if (source->weights && !(options->weights = hr_pool_text(&options->texts, source->weights,
                                                             strlen(source->weights))))
        return HR_NO_MEMORY;
    HR_TRY(add_names(options, &options->plain_ops, &source->plain_ops));
    HR_TRY(add_names(options, &options->plain_nodes, &source->plain_nodes));
    HR_TRY(add_names(options, &options->of_tasks, &source->of_tasks));
    return add_names(options, &options->outputs, &source->outputs);
}

void hr_options_clear(hr_options *options) {
    hr_free(options->plain_ops.items);
    hr_free(options->plain_nodes.items);
    hr_free(options->outputs.items);
    hr_free(options->of_tasks.items);
    hr_pool_free(&options->texts);
}

int hr_options_threads(const hr_options *options) {
    return options->threads ? options->threads : hr_cpu_count();
}

bool hr_names_contain(const hr_names *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0) return true;
    return false;
}
