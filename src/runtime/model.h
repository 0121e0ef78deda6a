/* Models, which threads share, and contexts, which run them. */
#ifndef HR_RUNTIME_MODEL_H
#define HR_RUNTIME_MODEL_H

#include "runtime/executor.h"

struct hr_model {
    atomic_int references;
    hr_graph *graph; /* as imported; it never changes */
    hr_options options;
    int threads;
    size_t plan_budget;
    size_t allocation_ceiling;       /* during a run; 0 for none */
    atomic_uint_least64_t run_count; /* of all its contexts: seeded nodes draw anew in each run */
    hr_cache *store;
    hr_spare_caches *spares;
    hr_unit *unit;
    /* In check mode: the graph without passes, on plain kernels. */
    hr_options plain_options;
    hr_unit *plain_unit;
    /* What the file said of itself. The runtime only releases it. */
    void *origin;
    void (*release_origin)(void *origin);
};

/* Retains the graph and copies the options, which may be NULL. */
hr_status hr_model_create(hr_graph *graph, const hr_options *options, hr_model **out_model);

/* Makes a model that has no context yet use the packed weights of one with the same options. */
void hr_model_share_store(hr_model *model, const hr_model *source);

/* Whether the option precision=bf16 is set, and this CPU can follow it. */
bool hr_model_computes_in_bf16(const hr_model *model);

/* Adds up the stored constants of a graph and its bodies. */
void hr_graph_count_weights(const hr_graph *graph, int64_t *elements, int64_t *bytes);

struct hr_context {
    hr_model *model;
    hr_executor executor;
    hr_runner *runner, *plain_runner;
    hr_tensor **outputs, **expected; /* of the run in progress */
};

/* A new context that alone keeps its model alive. */
hr_status hr_context_of_graph(hr_graph *graph, const hr_options *options, hr_context **out_context);

/* hr_context_run, once its arguments have been checked for NULL and counted. */
hr_status hr_context_run_checked(hr_context *context, hr_tensor *const *inputs,
                                 hr_tensor **outputs);

#endif
