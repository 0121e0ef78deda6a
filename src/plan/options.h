/* The options, as headrace.h describes them. */
#ifndef HR_PLAN_OPTIONS_H
#define HR_PLAN_OPTIONS_H

#include "graph/kernel.h"

typedef struct hr_names {
    const char **items;
    size_t count, capacity;
} hr_names;

struct hr_options {
    int threads; /* 0 for the default */
    hr_layout layout;
    unsigned providers; /* HR_PROVIDER_BIT of each fast one that may run */
    hr_names plain_ops, plain_nodes, outputs;
    bool fusion, passes, check, profile, prefers_bf16, workers_sleep;
    int64_t run_bytes;   /* 0 for the machine's memory */
    int64_t cache_bytes; /* -1 for the default */
    const char *weights;
    hr_names of_tasks; /* for training and quantizing to read: a name, its value, a name... */

    /* Not public. */
    bool keeps_layouts;            /* outputs stay in their kernel's layout, as in eager calls */
    const hr_kernel *first_kernel; /* asked before all others: how tests plant a wrong one */

    hr_pool texts;
};

/* The defaults, or a deep copy of `source` if that is not NULL. Clear it even after a failure. */
hr_status hr_options_init(hr_options *options, const hr_options *source);
void hr_options_clear(hr_options *options);
/* The option, or its default. */
int hr_options_threads(const hr_options *options);

hr_status hr_options_add_name(hr_options *options, hr_names *names, const char *name);
bool hr_names_contain(const hr_names *names, const char *name);

#endif
