#include "plan/plan.h"

#include "base/counters.h"
#include "kernels/fallback.h"
#include "plan/arena.h"

typedef struct binder {
    hr_plan *plan;
    const hr_options *options;
    hr_cache *store;
} binder;

static void destroy_plan(void *payload) {
    hr_plan *plan = payload;
    for (int i = 0; i < plan->step_count; i++) {
        hr_binding_release(&plan->steps[i].binding);
        if (plan->steps[i].reference) hr_binding_release(plan->steps[i].reference);
    }
    hr_tensor_clear(&plan->workspace);
    hr_pool_free(&plan->pool);
    hr_free(plan);
}

static void describe_known_slots(hr_plan *plan, hr_tensor *const *table) {
    const hr_segment *segment = plan->segment;
    for (size_t i = 0; i < segment->slot_count; i++) {
        const hr_slot *slot = &segment->slots[i];
        plan->places[i] =
            (hr_place){slot->kind == HR_SLOT_COMPUTED ? HR_IN_ARENA : HR_IN_PLAN, (int)i};
        if (slot->kind == HR_SLOT_CONSTANT)
            plan->tensors[i] =
                hr_tensor_borrow(slot->constant ? slot->constant : &slot->value->tensor);
        if (slot->constant) hr_tensor_set_format(&plan->tensors[i], slot->format);
    }
    for (size_t i = 0; i < segment->import_count; i++) {
        hr_link link = segment->imports[i];
        const hr_tensor *entry = table[link.entry];
        hr_tensor *tensor = &plan->tensors[link.slot];
        *tensor = (hr_tensor){.dtype = entry->dtype, .kind = entry->kind, .shape = entry->shape};
        hr_tensor_set_format(tensor, segment->slots[link.slot].format);
        if (segment->slots[link.slot].is_key) hr_plan_import(tensor, entry);
        plan->places[link.slot].entry = link.entry;
    }
}

static hr_tensor **tensors_of(hr_plan *plan, const int *slots, int count) {
    hr_tensor **tensors = hr_pool_alloc(&plan->pool, count, sizeof(hr_tensor *));
    for (int i = 0; tensors && i < count; i++)
        tensors[i] = slots[i] == HR_NO_SLOT ? NULL : &plan->tensors[slots[i]];
    return tensors;
}

static hr_status infer_node(hr_plan *plan, const hr_node *node, const int *slots, hr_call *call) {
    hr_tensor **tensors = tensors_of(plan, slots, node->input_count + node->output_count);
    if (!tensors) return HR_NO_MEMORY;
    *call = (hr_call){node,
                      (const hr_tensor *const *)tensors,
                      tensors + node->input_count,
                      node->input_count,
                      node->output_count,
                      .workspace = &plan->workspace};
    HR_TRY(hr_call_infer(call));
    bool is_as_compiled = call->is_dynamic == node->is_dynamic;
    for (int i = 0; !call->is_dynamic && i < node->output_count; i++) {
        const hr_shape *shape = &call->out[i]->shape, *compiled = &node->outputs[i]->tensor.shape;
        is_as_compiled &= hr_shape_is_known(shape) && hr_shape_may_equal(shape, compiled);
    }
    if (is_as_compiled) return HR_OK;
    return hr_node_fail(node, hr_fail(HR_INVALID, "its result is %s, where the graph implies %s",
                                      hr_shape_show(&call->out[0]->shape).text,
                                      hr_shape_show(&node->outputs[0]->tensor.shape).text));
}

static void move_into_whole(hr_plan *plan, int slot) {
    const hr_part part = plan->segment->slots[slot].part;
    hr_tensor *tensor = &plan->tensors[slot];
    if (!part.all_channels) return;
    const int64_t channels = tensor->shape.dims[1];
    tensor->shape.dims[1] = part.all_channels;
    /* If it does not fit, the concatenation is about to fail. */
    if (hr_shape_fits(&tensor->shape))
        hr_tensor_set_format(tensor, plan->segment->slots[slot].format);
    tensor->shape.dims[1] = channels;
    plan->places[slot] = (hr_place){HR_IN_ARENA, part.whole,
                                    part.first_channel * (int64_t)hr_dtype_size(tensor->dtype)};
}

static hr_status infer_step(hr_plan *plan, const hr_task *task, hr_binding *binding) {
    const hr_step *step = &task->step;
    binding->in = tensors_of(plan, task->port_slots, step->input_count + step->output_count);
    binding->calls = hr_pool_alloc(&plan->pool, step->node_count, sizeof *binding->calls);
    if (!binding->in || !binding->calls) return HR_NO_MEMORY;
    binding->out = binding->in + step->input_count;
    const int *slots = task->operand_slots;
    for (int n = 0; n < step->node_count; n++) {
        HR_TRY(infer_node(plan, step->nodes[n], slots, &binding->calls[n]));
        slots += step->nodes[n]->input_count + step->nodes[n]->output_count;
    }
    if (step->node_count == 0)
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a reorder has its one input. */
        *binding->out[0] = hr_tensor_describe(binding->in[0]->dtype, &binding->in[0]->shape, NULL);
    for (int i = 0; i < step->output_count; i++)
        hr_tensor_set_format(binding->out[i], step->outputs[i].format);
    move_into_whole(plan, task->port_slots[step->input_count]);
    return HR_OK;
}

static hr_status reshape_with(const hr_kernel *kernel, hr_binding *binding) {
    binding->kernel = kernel;
    binding->implementation = NULL;
    binding->scratch_bytes = 0;
    binding->view_offsets = NULL;
    binding->state = hr_pool_alloc(binding->pool, kernel->state_size, 1);
    return binding->state ? kernel->reshape(binding) : HR_NO_MEMORY;
}

static bool touches_empty_tensor(const hr_binding *binding) {
    for (int n = 0; n < binding->step->node_count; n++) {
        const hr_call *call = &binding->calls[n];
        for (int i = 0; i < call->in_count; i++)
            if (call->in[i] && !hr_op_is_shape_operand(call->node->op, i) &&
                hr_shape_count(&call->in[i]->shape) == 0)
                return true;
        for (int i = 0; i < call->out_count; i++)
            if (hr_shape_count(&call->out[i]->shape) == 0) return true;
    }
    return false;
}

static hr_status reshape_fast(const binder *b, hr_bound_step *bound) {
    hr_binding *binding = &bound->binding;
    hr_status status = touches_empty_tensor(binding) ? hr_fail(HR_UNSUPPORTED, "a tensor is empty")
                                                     : reshape_with(binding->step->kernel, binding);
    if (status == HR_UNSUPPORTED) {
        if (!(bound->refusal = hr_pool_format(binding->pool, "%s", hr_last_error())))
            return HR_NO_MEMORY;
        hr_binding_release(binding);
        return reshape_with(&hr_fallback_kernel, binding);
    }
    if (status != HR_OK)
        return binding->step->node_count ? hr_node_fail(binding->step->nodes[0], status) : status;
    if (!b->options->check || binding->view_offsets) return HR_OK;
    hr_binding same_step = {binding->step, NULL,           binding->in,
                            binding->out,  binding->calls, .pool = binding->pool};
    if (!(bound->reference = hr_pool_copy(binding->pool, &same_step, 1, sizeof same_step)))
        return HR_NO_MEMORY;
    return reshape_with(&hr_fallback_kernel, bound->reference);
}

static hr_status run_while_binding(hr_binding *binding) {
    for (int i = 0; i < binding->step->output_count; i++)
        if (!(binding->out[i]->data =
                  hr_pool_alloc(binding->pool, hr_tensor_bytes(binding->out[i]), 1)))
            return HR_NO_MEMORY;
    if (binding->scratch_bytes && !(binding->scratch = hr_alloc_aligned(binding->scratch_bytes)))
        return HR_NO_MEMORY;
    hr_status status = binding->kernel->run(binding);
    hr_free(binding->scratch);
    binding->scratch = NULL;
    return status;
}

static void make_views(hr_plan *plan, const hr_task *task, const int64_t *offsets) {
    int source = task->port_slots[0];
    for (int i = 0; i < task->step.output_count; i++) {
        int slot = task->port_slots[task->step.input_count + i];
        plan->places[slot] = plan->places[source];
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): a reorder has one output. */
        plan->places[slot].offset += offsets[i];
        if (plan->places[slot].entry == HR_IN_PLAN)
            plan->tensors[slot].data = (char *)plan->tensors[source].data + offsets[i];
    }
}

static bool has_only_empty_results(const hr_binding *binding) {
    for (int i = 0; i < binding->step->output_count; i++)
        if (hr_shape_count(&binding->out[i]->shape) != 0) return false;
    return true;
}

static hr_status bind_step(const binder *b, const hr_task *task, hr_bound_step *bound) {
    hr_plan *plan = b->plan;
    const hr_step *step = &task->step;
    hr_binding *binding = &bound->binding;
    bound->task = task;
    *binding = (hr_binding){step, step->kernel, .pool = &plan->pool, .store = b->store};
    HR_TRY(infer_step(plan, task, binding));
    if (!hr_task_is_dynamic(task) && !task->runs_at_bind) {
        if (has_only_empty_results(binding)) return HR_OK;
        if (step->node_count == 0 && hr_tensor_same_layout(binding->in[0], binding->out[0])) {
            make_views(plan, task, (const int64_t[]){0});
            return HR_OK;
        }
    }
    HR_TRY(step->kernel->provider == HR_PROVIDER_PLAIN ? reshape_with(step->kernel, binding)
                                                       : reshape_fast(b, bound));
    if (task->runs_at_bind) return run_while_binding(binding);
    if (binding->view_offsets) {
        make_views(plan, task, binding->view_offsets);
        return HR_OK;
    }
    bound->runs = true;
    plan->running[plan->running_count++] = bound;
    plan->reorder_count += step->node_count == 0;
    return HR_OK;
}

static hr_status bind(const binder *b, hr_tensor *const *table) {
    hr_plan *plan = b->plan;
    const hr_segment *segment = plan->segment;
    plan->tensors = hr_pool_alloc(&plan->pool, segment->slot_count, sizeof *plan->tensors);
    plan->places = hr_pool_alloc(&plan->pool, segment->slot_count, sizeof *plan->places);
    plan->steps = hr_pool_alloc(&plan->pool, segment->task_count, sizeof *plan->steps);
    plan->running = hr_pool_alloc(&plan->pool, segment->task_count, sizeof(hr_bound_step *));
    if (!plan->tensors || !plan->places || !plan->steps || !plan->running) return HR_NO_MEMORY;
    describe_known_slots(plan, table);
    for (const hr_task *task = segment->first; task; task = task->next)
        HR_TRY(bind_step(b, task, &plan->steps[plan->step_count++]));
    return hr_plan_memory(plan);
}

hr_status hr_plan_bind(const hr_segment *segment, hr_tensor *const *table,
                       const hr_options *options, hr_cache *store, hr_cache_item *out_item) {
    hr_plan *plan = hr_alloc(1, sizeof *plan);
    if (!plan) return HR_NO_MEMORY;
    plan->segment = segment;
    hr_status status = bind(&(binder){plan, options, store}, table);
    if (status != HR_OK) {
        destroy_plan(plan);
        return status;
    }
    size_t bytes = sizeof *plan + plan->pool.bytes;
    for (int i = 0; i < plan->step_count; i++) bytes += plan->steps[i].binding.held_bytes;
    *out_item = (hr_cache_item){plan, bytes, destroy_plan};
    hr_counter_add(HR_COUNTER_PLANS_BOUND, 1);
    return HR_OK;
}
