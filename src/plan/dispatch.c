#include "plan/dispatch.h"

#include "kernels/list.h"
#include "kernels/plain.h"
#include "plan/denormals.h"

/* A value that follows from shapes is kept in the plan only if it is this small, or is needed for
 * another shape. A mask is cheaper to compute on each run than to keep for each length. */
enum { LARGEST_BOUND_VALUE = 64 };

typedef struct dispatcher {
    hr_pool *pool;
    const hr_options *options;
    const hr_kernel *kernels[HR_MOST_KERNELS + 1];
    int kernel_count;
    hr_layout preferred_layout;
    /* By node id. */
    bool *feeds_shape, *runs_at_bind, *may_join, *is_claimed;
    hr_task **ending_at;
} dispatcher;

static bool is_folded(const hr_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (!node->outputs[i]->is_constant) return false;
    return true;
}

static void mark_shape_sources(const dispatcher *d, const hr_graph *graph) {
    for (const hr_node *node = graph->last; node; node = node->previous) {
        bool passes_on = d->feeds_shape[node->id] && !(node->op->flags & HR_OP_READS_SHAPE_ONLY);
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && node->inputs[i]->producer &&
                (passes_on || hr_op_is_shape_operand(node->op, i)))
                d->feeds_shape[node->inputs[i]->producer->id] = true;
    }
}

static bool can_run_at_bind(const dispatcher *d, const hr_node *node) {
    if (node->is_dynamic || (node->op->flags & HR_OP_RANDOM)) return false;
    if (node->op->flags & HR_OP_READS_SHAPE_ONLY) return node->inputs[0]->tensor.kind == HR_DENSE;
    for (int i = 0; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        if (input && !input->is_constant &&
            !(input->producer && d->runs_at_bind[input->producer->id]))
            return false;
    }
    for (int i = 0; !d->feeds_shape[node->id] && i < node->output_count; i++) {
        int64_t count = hr_shape_count(&node->outputs[i]->tensor.shape);
        if (count < 0 || count > LARGEST_BOUND_VALUE) return false;
    }
    return true;
}

static bool are_dense_and_typed(hr_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] &&
            (values[i]->tensor.kind != HR_DENSE || !hr_tensor_is_typed(&values[i]->tensor)))
            return false;
    return true;
}

static bool is_forced_plain(const hr_options *options, const hr_node *node) {
    return hr_names_contain(&options->plain_ops, node->op->name) ||
           hr_names_contain(&options->plain_nodes, node->name);
}

static bool may_be_fast(const dispatcher *d, const hr_node *node) {
    return !node->is_dynamic && !d->runs_at_bind[node->id] && !is_folded(node) &&
           !is_forced_plain(d->options, node) &&
           are_dense_and_typed(node->inputs, node->input_count) &&
           are_dense_and_typed(node->outputs, node->output_count);
}

static bool is_asked_of(const hr_kernel *kernel, const hr_node *node) {
    for (const char *const *op = kernel->ops; op && *op; op++)
        if (hr_node_is(node, *op)) return true;
    return !kernel->ops;
}

static hr_status add_refusal(const dispatcher *d, hr_task *task, const hr_kernel *kernel,
                             const char *reason) {
    hr_refusal **end = &task->refusals;
    while (*end) end = &(*end)->next;
    *end = hr_pool_copy(d->pool, &(hr_refusal){kernel, reason}, 1, sizeof **end);
    return *end ? HR_OK : HR_NO_MEMORY;
}

/* Moves an accepted step into its task, and takes its nodes. */
static hr_status keep_step(const dispatcher *d, const hr_step *step, hr_task *task) {
    const hr_node *last = step->nodes[step->node_count - 1];
    hr_step *kept = &task->step;
    *kept = *step;
    kept->nodes = hr_pool_copy(d->pool, step->nodes, step->node_count, sizeof(hr_node *));
    kept->inputs = hr_pool_copy(d->pool, step->inputs, step->input_count, sizeof *step->inputs);
    kept->params = hr_pool_copy(d->pool, step->params, step->kernel->params_size, 1);
    kept->outputs = hr_pool_alloc(d->pool, last->output_count, sizeof *step->outputs);
    kept->output_count = last->output_count;
    kept->may_join = NULL;
    kept->flushes_denormals = hr_step_may_flush_denormals(step);
    if (!kept->nodes || !kept->inputs || !kept->params || !kept->outputs) return HR_NO_MEMORY;
    for (int i = 0; i < last->output_count; i++) kept->outputs[i].value = last->outputs[i];
    for (int i = 0; i < step->node_count; i++) {
        d->is_claimed[step->nodes[i]->id] = true;
        d->may_join[step->nodes[i]->id] = false;
    }
    d->ending_at[last->id] = task;
    return HR_OK;
}

static hr_status offer(const dispatcher *d, const hr_kernel *kernel, hr_node *node, hr_task *task) {
    hr_node *nodes[HR_STEP_NODES] = {node};
    hr_step step = {kernel,
                    nodes,
                    1,
                    hr_alloc(node->input_count + HR_STEP_EXTRA_INPUTS, sizeof *step.inputs),
                    .params = hr_alloc(kernel->params_size, 1),
                    .preferred_layout = d->preferred_layout,
                    .may_join = d->options->fusion ? d->may_join : NULL};
    hr_status status = step.inputs && step.params ? HR_OK : HR_NO_MEMORY;
    if (status == HR_OK && kernel->accepts(&step))
        status = keep_step(d, &step, task);
    else if (status == HR_OK && step.refusal)
        status = add_refusal(d, task, kernel, step.refusal);
    hr_free(step.inputs);
    hr_free(step.params);
    return status;
}

static hr_status dispatch_node(const dispatcher *d, hr_node *node) {
    hr_task *task = hr_pool_alloc(d->pool, 1, sizeof *task);
    if (!task) return HR_NO_MEMORY;
    task->runs_at_bind = d->runs_at_bind[node->id];
    bool is_open = d->may_join[node->id];
    d->may_join[node->id] = false;
    for (int i = 0; is_open && i < d->kernel_count && !task->step.kernel; i++)
        if (is_asked_of(d->kernels[i], node)) HR_TRY(offer(d, d->kernels[i], node, task));
    return task->step.kernel ? HR_OK : offer(d, &hr_plain_kernel, node, task);
}

static hr_status dispatch_graph(const dispatcher *d, const hr_graph *graph, hr_task **out_first) {
    mark_shape_sources(d, graph);
    for (const hr_node *node = graph->first; node; node = node->next) {
        d->runs_at_bind[node->id] = can_run_at_bind(d, node);
        d->may_join[node->id] = may_be_fast(d, node);
    }
    *out_first = NULL;
    for (hr_node *node = graph->first; node; node = node->next) {
        if (!d->is_claimed[node->id] && !is_folded(node)) HR_TRY(dispatch_node(d, node));
        /* A step runs where its last node stood, when all that it reads is there. */
        if (!d->ending_at[node->id]) continue;
        *out_first = d->ending_at[node->id];
        out_first = &(*out_first)->next;
    }
    return HR_OK;
}

/* A blocked input, such as the result of an earlier eager call, stays blocked. */
static hr_layout preferred_layout(const hr_program *program, const hr_options *options) {
    for (int i = 0; i < program->graph->input_count; i++)
        if (program->input_types[i].format.block)
            return program->input_types[i].format.block == 8 ? HR_BLOCKED_8 : HR_BLOCKED_16;
    return options->layout;
}

hr_status hr_dispatch(hr_program *program, const hr_options *options, hr_task **out_first) {
    size_t count = program->graph->node_count;
    hr_task **room = hr_alloc(count, sizeof(hr_task *) + 4 * sizeof(bool));
    if (!room) return HR_NO_MEMORY;
    bool *flags = (bool *)(room + count);
    dispatcher d = {&program->pool,
                    options,
                    {options->first_kernel},
                    options->first_kernel ? 1 : 0,
                    preferred_layout(program, options),
                    flags,
                    flags + count,
                    flags + 2 * count,
                    flags + 3 * count,
                    room};
    d.kernel_count += hr_list_kernels(options->providers, d.kernels + d.kernel_count);
    hr_status status = dispatch_graph(&d, program->graph, out_first);
    hr_free(room);
    return status;
}
