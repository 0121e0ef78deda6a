#include "plan/step.h"

#include "kernels/fallback.h"
#include "tensor/growing.h"

static hr_tensor **tensors_of(const hr_binder *b, const int *slots, int count) {
    hr_tensor **tensors = hr_pool_alloc(b->pool, count, sizeof(hr_tensor *));
    for (int i = 0; tensors && i < count; i++)
        tensors[i] = slots[i] == HR_NO_SLOT ? NULL : &b->plan->tensors[slots[i]];
    return tensors;
}

static hr_status infer_node(const hr_binder *b, const hr_node *node, const int *slots,
                            hr_call *call) {
    hr_tensor **tensors = tensors_of(b, slots, node->input_count + node->output_count);
    if (!tensors) return HR_NO_MEMORY;
    *call = (hr_call){node,
                      (const hr_tensor *const *)tensors,
                      tensors + node->input_count,
                      node->input_count,
                      node->output_count,
                      .workspace = &b->plan->workspace};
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
    plan->views[slot] = (hr_place){HR_IN_ARENA, part.whole,
                                   part.first_channel * (int64_t)hr_dtype_size(tensor->dtype)};
}

static hr_status infer_step(const hr_binder *b, const hr_task *task, hr_binding *binding) {
    const hr_step *step = &task->step;
    binding->in = tensors_of(b, task->port_slots, step->input_count + step->output_count);
    binding->calls = hr_pool_alloc(b->pool, step->node_count, sizeof *binding->calls);
    if (!binding->in || !binding->calls) return HR_NO_MEMORY;
    binding->out = binding->in + step->input_count;
    const int *slots = task->operand_slots;
    for (int n = 0; n < step->node_count; n++) {
        HR_TRY(infer_node(b, step->nodes[n], slots, &binding->calls[n]));
        slots += step->nodes[n]->input_count + step->nodes[n]->output_count;
    }
    if (step->node_count == 0)
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a reorder has its one input. */
        *binding->out[0] = hr_tensor_describe(binding->in[0]->dtype, &binding->in[0]->shape, NULL);
    for (int i = 0; i < step->output_count; i++)
        hr_tensor_set_format(binding->out[i], step->outputs[i].format);
    move_into_whole(b->plan, task->port_slots[step->input_count]);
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

static hr_status reshape_fast(const hr_binder *b, hr_bound_step *bound) {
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
        plan->views[slot] = plan->views[source];
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): a reorder has one output. */
        plan->views[slot].offset += offsets[i];
        if (plan->views[slot].entry == HR_IN_PLAN)
            plan->tensors[slot].data = (char *)plan->tensors[source].data + offsets[i];
    }
}

static bool has_only_empty_results(const hr_binding *binding) {
    for (int i = 0; i < binding->step->output_count; i++)
        if (hr_shape_count(&binding->out[i]->shape) != 0) return false;
    return true;
}

hr_status hr_bind_step(const hr_binder *b, hr_bound_step *bound) {
    const hr_task *task = bound->task;
    hr_plan *plan = b->plan;
    const hr_step *step = &task->step;
    hr_binding *binding = &bound->binding;
    *binding = (hr_binding){step, step->kernel, .pool = b->pool, .store = b->store};
    HR_TRY(infer_step(b, task, binding));
    bound->grows = plan->may_grow && hr_step_grows(task, binding, plan->growth);
    if (bound->grows) hr_tensor_leave_room(binding->out[0]);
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
    return HR_OK;
}
