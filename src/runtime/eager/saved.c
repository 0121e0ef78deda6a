#include "runtime/eager/saved.h"

void hr_saved_clear(hr_saved *saved) {
    if (!saved) return;
    saved->owner = 0;
    for (int i = 0; i < saved->value_count; i++) {
        hr_saved_value *value = &saved->values[i];
        if (value->is_shared) hr_tensor_clear(value->tensor);
        value->is_present = value->is_shared = false;
    }
    saved->value_count = 0;
}

void hr_saved_release(hr_saved *saved) {
    if (!saved) return;
    for (size_t i = 0; i < saved->value_capacity; i++) hr_tensor_release(saved->values[i].tensor);
    hr_free(saved->values);
    hr_free(saved->trace.kept);
    hr_free(saved);
}

/* All but the data. */
static void describe(hr_saved_value *value, const hr_tensor *source) {
    hr_tensor *tensor = value->tensor;
    hr_tensor_clear(tensor);
    tensor->kind = source->kind;
    tensor->dtype = source->dtype;
    tensor->shape = source->shape;
    hr_tensor_make_row_major(tensor);
    hr_tensor_share_lod(tensor, source->lod);
}

static hr_status keep(hr_saved_value *value, const hr_tensor *source) {
    hr_tensor *tensor = value->tensor;
    if (source->kind != HR_DENSE || !source->buffer || hr_tensor_is_callers(source))
        return hr_tensor_assign(tensor, source);
    describe(value, source);
    tensor->data = source->data;
    tensor->buffer = hr_buffer_retain(source->buffer);
    tensor->block = source->block;
    memcpy(tensor->strides, source->strides, sizeof tensor->strides);
    value->is_shared = true;
    return HR_OK;
}

static hr_status make_room(hr_saved *saved, const hr_trace *trace) {
    int count = trace->operand_count;
    for (int i = 0; i < trace->kept_count; i++) count += trace->kept[i].operand < 0;
    HR_TRY(hr_reserve(&saved->values, &saved->value_capacity, count, sizeof *saved->values));
    HR_TRY(
        hr_reserve(&saved->trace.kept, &saved->kept_capacity, trace->kept_count, sizeof(hr_kept)));
    for (int i = 0; i < count; i++) {
        if (!saved->values[i].tensor) HR_TRY(hr_tensor_new(&saved->values[i].tensor));
        saved->values[i].is_present = true;
    }
    saved->value_count = count;
    hr_kept *kept = saved->trace.kept;
    for (int i = 0; i < trace->kept_count; i++) kept[i] = trace->kept[i];
    saved->trace = *trace;
    saved->trace.kept = kept;
    return HR_OK;
}

hr_status hr_saved_take_operands(hr_saved *saved, hr_compiled_call *compiled,
                                 const hr_eager_call *call) {
    const hr_trace *trace = &compiled->trace;
    HR_TRY(make_room(saved, trace));
    int next = 0;
    for (int i = 0; i < call->operand_count; i++) {
        if (!call->operands[i]) {
            saved->values[i].is_present = false;
        } else if (next < trace->kept_count && trace->kept[next].operand == i) {
            HR_TRY(keep(&saved->values[i], call->operands[i]));
            next++;
        } else {
            describe(&saved->values[i], call->operands[i]);
        }
    }
    hr_tensor **result = compiled->results + compiled->target_count;
    for (int i = call->operand_count; i < saved->value_count; i++)
        if (trace->kept[next++].output < 0) *result++ = saved->values[i].tensor;
    return HR_OK;
}

hr_status hr_saved_take_outputs(hr_saved *saved, const hr_eager_call *call) {
    const hr_trace *trace = &saved->trace;
    hr_saved_value *value = saved->values + trace->operand_count;
    for (int i = 0; i < trace->kept_count; i++) {
        if (trace->kept[i].output >= 0) HR_TRY(keep(value, call->outputs[trace->kept[i].output]));
        value += trace->kept[i].operand < 0;
    }
    return HR_OK;
}
