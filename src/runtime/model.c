#include "runtime/model.h"

#include "base/integer.h"
#include "kernels/list.h"
#include "runtime/jitter.h"

enum { PLAN_BUDGET = 64 << 20 };

void hr_graph_count_weights(const hr_graph *graph, int64_t *elements, int64_t *bytes) {
    for (const hr_value *value = graph->newest_value; value; value = value->older) {
        if (!value->is_constant || value->producer || !value->uses) continue;
        *elements += hr_shape_count(&value->tensor.shape);
        *bytes += (int64_t)hr_tensor_bytes(&value->tensor);
    }
    for (const hr_node *node = graph->first; node; node = node->next)
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.items[i].type == HR_ATTR_GRAPH)
                hr_graph_count_weights(node->attrs.items[i].graph, elements, bytes);
}

static bool has_node(const hr_graph *graph, const char *name) {
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (strcmp(node->name, name) == 0) return true;
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.items[i].type == HR_ATTR_GRAPH &&
                has_node(node->attrs.items[i].graph, name))
                return true;
    }
    return false;
}

/* By default the store has room for all packed weights, so that a new context never packs again. */
static hr_status create_store(hr_model *model) {
    int64_t budget = model->options.cache_bytes, elements = 0, weight_bytes = 0;
    hr_graph_count_weights(model->graph, &elements, &weight_bytes);
    if (budget < 0) budget = 2 * (int64_t)PLAN_BUDGET + 4 * weight_bytes;
    /* This stops a tensor whose size only its kernel knows, and leaves room to pack any weight. */
    if (model->options.run_bytes)
        model->allocation_ceiling =
            (size_t)model->options.run_bytes + 8 * (size_t)weight_bytes + PLAN_BUDGET / 4;
    model->plan_budget = (size_t)hr_min(budget / 2, PLAN_BUDGET);
    return hr_cache_create((size_t)budget - model->plan_budget, true, &model->store);
}

static hr_status prepare(hr_model *model, const hr_options *options) {
    HR_TRY(hr_options_init(&model->options, options));
    for (size_t i = 0; i < model->options.plain_nodes.count; i++)
        if (!has_node(model->graph, model->options.plain_nodes.items[i]))
            return hr_fail(HR_INVALID, "option plain_node: the model has no node '%s'",
                           model->options.plain_nodes.items[i]);
    model->threads = hr_options_threads(&model->options);
    HR_TRY(create_store(model));
    HR_TRY(hr_spare_caches_create(&model->spares));
    HR_TRY(hr_unit_create(model->graph, &model->options, &model->unit));
    /* In bf16 the steps are checked, but the outputs are meant to differ from those of f32. */
    if (!model->options.check || hr_model_computes_in_bf16(model)) return HR_OK;
    HR_TRY(hr_options_init(&model->plain_options, NULL));
    model->plain_options.providers = 0;
    model->plain_options.first_kernel = &hr_jitter_kernel;
    model->plain_options.passes = false;
    model->plain_options.run_bytes = model->options.run_bytes;
    return hr_unit_create(model->graph, &model->plain_options, &model->plain_unit);
}

hr_status hr_model_create(hr_graph *graph, const hr_options *options, hr_model **out_model) {
    hr_model *model = hr_alloc(1, sizeof *model);
    if (!model) return HR_NO_MEMORY;
    atomic_init(&model->references, 1);
    model->graph = hr_graph_retain(graph);
    hr_status status = prepare(model, options);
    if (status == HR_OK)
        *out_model = model;
    else
        hr_model_release(model);
    return status;
}

void hr_model_share_store(hr_model *model, const hr_model *source) {
    hr_cache_destroy(model->store);
    model->store = hr_cache_retain(source->store);
}

void hr_model_trim(hr_model *model) {
    if (!model) return;
    hr_cache_trim(model->store, 0);
    hr_spare_caches_trim(model->spares);
    hr_return_free_memory();
}

bool hr_model_computes_in_bf16(const hr_model *model) {
    return model->options.prefers_bf16 && hr_has_half_kernels(model->options.providers, HR_BF16);
}

void hr_model_release(hr_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) != 1) return;
    hr_cache_destroy(model->store);
    hr_spare_caches_close(model->spares);
    hr_unit_destroy(model->unit);
    hr_unit_destroy(model->plain_unit);
    hr_options_clear(&model->options);
    hr_options_clear(&model->plain_options);
    hr_graph_release(model->graph);
    if (model->origin) model->release_origin(model->origin);
    hr_free(model);
}
