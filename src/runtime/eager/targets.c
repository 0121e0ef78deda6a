/* Running a compiled call so that each write request is kept, and a failure changes no output. */
#include "runtime/eager/compiled_call.h"

static hr_status check_target(const hr_eager_call *call, int index, const hr_tensor *result) {
    const hr_tensor *output = call->outputs[index];
    if (!output) return HR_OK;
    if (!hr_tensor_is_callers(output) && call->requests[index] != HR_IN_PLACE) return HR_OK;
    if (hr_tensor_is_callers(output) && result->kind != HR_DENSE)
        return hr_fail(HR_INVALID, "output %d is the caller's memory, but the result is %s", index,
                       hr_kind_name(result->kind));
    return hr_expect_like(output, result, "output", index);
}

/* The runner keeps the layout of the caller's memory, so the tensor poses as that. */
static hr_status pin(hr_target *target) {
    const hr_tensor *tensor = target->tensor;
    const hr_buffer *buffer = tensor->buffer;
    if (!buffer || buffer->origin != HR_BUFFER_OWNED || buffer->references != 1) {
        HR_TRY(hr_buffer_create(hr_tensor_bytes(tensor), &target->replacement));
        buffer = target->replacement;
    }
    target->pinned_buffer = (hr_buffer){1, HR_BUFFER_FOREIGN, buffer->data, buffer->size};
    target->pinned = hr_tensor_borrow(tensor);
    target->pinned.data = buffer->data;
    target->pinned.buffer = &target->pinned_buffer;
    return HR_OK;
}

static hr_tensor *destination_of(hr_target *target) {
    return target->pinned.buffer ? &target->pinned : target->tensor;
}

static hr_status open_target(hr_compiled_call *compiled, const hr_eager_call *call, int position) {
    hr_target *target = &compiled->targets[position];
    hr_tensor *output = call->outputs[target->index];
    HR_TRY(check_target(call, target->index,
                        &compiled->unit->graph->outputs[position]->value->tensor));
    target->tensor = output;
    if (!output)
        HR_TRY(hr_tensor_new(&target->tensor));
    else if (call->requests[target->index] != HR_WRITE && output->kind == HR_DENSE &&
             !hr_tensor_is_callers(output))
        HR_TRY(pin(target));
    compiled->results[position] =
        output && compiled->may_fail ? target->staging : destination_of(target);
    return HR_OK;
}

static void close_target(hr_target *target, hr_tensor **output, bool has_result) {
    hr_tensor *tensor = target->tensor;
    if (has_result && target->replacement) {
        hr_buffer_release(tensor->buffer);
        tensor->buffer = target->replacement;
        tensor->data = tensor->buffer->data;
    } else if (target->replacement) {
        hr_buffer_release(target->replacement);
    }
    if (has_result) {
        tensor->constant_id = 0;
        *output = tensor;
    } else if (!*output) {
        hr_tensor_release(tensor);
    }
    hr_tensor_share_lod(&target->pinned, NULL);
    target->tensor = NULL;
    target->pinned.buffer = target->replacement = NULL;
}

static hr_status run(hr_compiled_call *compiled, const hr_eager_call *call) {
    const hr_tensor **feed = compiled->feeds;
    for (int i = 0; i < call->operand_count; i++)
        if (call->operands[i]) *feed++ = call->operands[i];
    for (int i = 0; i < call->output_count; i++)
        if (call->requests[i] == HR_ADD_TO) *feed++ = call->outputs[i];
    for (int i = 0; i < compiled->target_count; i++) HR_TRY(open_target(compiled, call, i));
    compiled->runner->executor->run_count++;
    HR_TRY(hr_runner_run(compiled->runner, compiled->feeds, compiled->results));
    if (!compiled->may_fail) return HR_OK;
    /* Some sizes are known only now. */
    for (int i = 0; i < compiled->target_count; i++)
        HR_TRY(check_target(call, compiled->targets[i].index, compiled->results[i]));
    for (int i = 0; i < compiled->target_count; i++) {
        hr_target *target = &compiled->targets[i];
        if (compiled->results[i] == target->staging)
            HR_TRY(hr_hand_over(destination_of(target), target->staging));
    }
    return HR_OK;
}

hr_status hr_compiled_call_run(hr_compiled_call *compiled, const hr_eager_call *call) {
    hr_status status = run(compiled, call);
    for (int i = 0; i < compiled->target_count; i++) {
        hr_target *target = &compiled->targets[i];
        close_target(target, &call->outputs[target->index], status == HR_OK);
    }
    return status;
}
