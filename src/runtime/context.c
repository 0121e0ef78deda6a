#include <inttypes.h>
#include <stdio.h>

#include "base/parallel.h"
#include "ops/math/random.h"
#include "runtime/checked_run.h"
#include "runtime/model.h"

static hr_status prepare(hr_context *context) {
    hr_model *model = context->model;
    HR_TRY(hr_executor_init(&context->executor, model->store, model->plan_budget));
    context->executor.adapts_budget = model->options.cache_bytes < 0;
    context->executor.spares = model->spares;
    int count = model->graph->output_count;
    if (!(context->outputs = hr_alloc(2 * (size_t)count, sizeof(hr_tensor *)))) return HR_NO_MEMORY;
    context->expected = context->outputs + count;
    HR_TRY(hr_runner_create(&context->executor, model->unit, &context->runner));
    context->runner->grows_caches = true;
    if (!model->plain_unit) return HR_OK;
    for (int i = 0; i < count; i++) HR_TRY(hr_tensor_new(&context->expected[i]));
    return hr_runner_create(&context->executor, model->plain_unit, &context->plain_runner);
}

hr_status hr_context_create(hr_model *model, hr_context **out_context) {
    if (!model || !out_context)
        return hr_fail(HR_INVALID, "hr_context_create: an argument is NULL");
    hr_context *context = hr_alloc(1, sizeof *context);
    if (!context) return HR_NO_MEMORY;
    atomic_fetch_add(&model->references, 1);
    context->model = model;
    hr_status status = prepare(context);
    if (status == HR_OK)
        *out_context = context;
    else
        hr_context_release(context);
    return status;
}

hr_status hr_context_of_graph(hr_graph *graph, const hr_options *options,
                              hr_context **out_context) {
    hr_model *model;
    HR_TRY(hr_model_create(graph, options, &model));
    hr_status status = hr_context_create(model, out_context);
    if (status == HR_OK) (*out_context)->runner->grows_caches = false; /* we read the outputs */
    hr_model_release(model);
    return status;
}

void hr_context_release(hr_context *context) {
    if (!context) return;
    hr_runner_destroy(context->runner);
    hr_runner_destroy(context->plain_runner);
    hr_executor_clear(&context->executor);
    for (int i = 0; context->expected && i < context->model->graph->output_count; i++)
        hr_tensor_release(context->expected[i]);
    hr_free(context->outputs);
    hr_model_release(context->model);
    hr_free(context);
}

void hr_context_trim(hr_context *context) {
    if (!context) return;
    hr_runner_trim(context->runner);
    hr_runner_trim(context->plain_runner);
    hr_executor_trim(&context->executor);
    hr_spare_caches_trim(context->model->spares);
    for (int i = 0; context->plain_runner && i < context->model->graph->output_count; i++)
        hr_tensor_clear(context->expected[i]);
    hr_return_free_memory();
}

void hr_context_cancel(hr_context *context) {
    if (context) atomic_store(&context->executor.is_cancelled, true);
}

/* As hr_shape_show, with the file's names for free sizes: "[batch,3,?,?]". */
static hr_shape_text show_declared_shape(const hr_port *port) {
    if (port->shape.rank < 1) return hr_shape_show(&port->shape);
    hr_shape_text shown = {"["};
    for (int axis = 0; axis < port->shape.rank; axis++) {
        char size[24];
        if (port->shape.dims[axis] >= 0)
            snprintf(size, sizeof size, "%" PRId64, port->shape.dims[axis]);
        else
            snprintf(size, sizeof size, "%.20s",
                     port->dim_names[axis] ? port->dim_names[axis] : "?");
        size_t used = strlen(shown.text);
        snprintf(shown.text + used, sizeof shown.text - used, "%s%c", size,
                 axis + 1 < port->shape.rank ? ',' : ']');
    }
    return shown;
}

/* ONNX Runtime does not check an input that is declared without dimensions, and callers rely on
 * that. Where the model reads its shape, that has been folded to a scalar's. */
static bool takes_any_shape(const hr_port *port) {
    if (port->shape.rank != 0) return false;
    for (const hr_use *use = port->value->uses; use; use = use->next)
        if (use->node && (use->node->op->flags & HR_OP_READS_SHAPE_ONLY)) return false;
    return true;
}

static hr_status check_input(const hr_port *port, const hr_tensor *input) {
    if (input->kind == HR_ABSENT && port->is_optional) return HR_OK;
    if (input->kind != port->kind)
        return hr_fail(HR_INVALID, "input '%s' is %s; expected %s", port->name,
                       hr_kind_name(input->kind), hr_kind_name(port->kind));
    if (input->kind == HR_DENSE && input->dtype == HR_NO_DTYPE)
        return hr_fail(HR_INVALID, "input '%s' holds no values", port->name);
    bool has_type = port->dtype == HR_NO_DTYPE || port->dtype == input->dtype ||
                    (input->kind == HR_ARRAY && !input->item_count);
    bool has_shape = input->kind == HR_ARRAY || hr_shape_may_equal(&input->shape, &port->shape) ||
                     takes_any_shape(port);
    if (!has_type || !has_shape)
        return hr_fail(HR_INVALID, "input '%s' is %s%s; expected %s%s", port->name,
                       hr_dtype_name(input->dtype), hr_shape_show(&input->shape).text,
                       port->dtype ? hr_dtype_name(port->dtype) : "",
                       show_declared_shape(port).text);
    if ((size_t)port->lod_levels > (input->lod ? input->lod->item_count : 0))
        return hr_fail(HR_INVALID, "input '%s' needs %d level%s of LoD offsets", port->name,
                       port->lod_levels, port->lod_levels == 1 ? "" : "s");
    return HR_OK;
}

static hr_status run(hr_context *context, const hr_tensor *const *inputs) {
    context->executor.run_count++;
    if (!context->plain_runner) return hr_runner_run(context->runner, inputs, context->outputs);
    return hr_run_beside_reference(context, inputs);
}

hr_status hr_context_run_checked(hr_context *context, hr_tensor *const *inputs,
                                 hr_tensor **outputs) {
    const hr_graph *graph = context->model->graph;
    for (int i = 0; i < graph->input_count; i++) HR_TRY(check_input(graph->inputs[i], inputs[i]));
    hr_status status = HR_OK;
    for (int i = 0; i < graph->output_count; i++) {
        context->outputs[i] = outputs[i];
        if (!outputs[i] && status == HR_OK) status = hr_tensor_new(&context->outputs[i]);
    }
    if (status == HR_OK) {
        hr_thread_scope scope;
        atomic_store_explicit(&context->executor.is_cancelled, false, memory_order_relaxed);
        hr_threads_enter(&scope, context->model->threads, context->model->options.workers_sleep);
        size_t outer_ceiling = hr_memory_set_ceiling(context->model->allocation_ceiling);
        uint64_t outer_position = hr_random_set_position(
            atomic_fetch_add_explicit(&context->model->run_count, 1, memory_order_relaxed));
        status = run(context, (const hr_tensor *const *)inputs);
        hr_random_set_position(outer_position);
        hr_memory_set_ceiling(outer_ceiling);
        hr_threads_leave(&scope);
    }
    for (int i = 0; i < graph->output_count; i++) {
        if (status == HR_OK)
            outputs[i] = context->outputs[i];
        else if (!outputs[i])
            hr_tensor_release(context->outputs[i]);
    }
    return status;
}
