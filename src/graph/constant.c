#include "graph/constant.h"

enum { MOST_WIDENING = 8 }; /* from bytes to f64 */

static _Thread_local size_t largest_constant;

size_t hr_set_largest_constant(size_t bytes) {
    size_t before = largest_constant;
    largest_constant = bytes;
    return before;
}

static hr_status evaluate_into(const hr_node *node, const hr_tensor *const *inputs,
                               hr_tensor **outputs) {
    hr_tensor workspace = {0};
    hr_call call = {
        node, inputs, outputs, node->input_count, node->output_count, .workspace = &workspace};
    HR_TRY(hr_call_infer(&call));
    for (int i = 0; !call.is_dynamic && i < node->output_count; i++)
        HR_TRY(hr_tensor_resize(outputs[i], outputs[i]->dtype, &outputs[i]->shape));
    if (!(call.scratch = hr_alloc_aligned(call.scratch_bytes))) return HR_NO_MEMORY;
    hr_status status = hr_call_run(&call);
    hr_free(call.scratch);
    hr_tensor_clear(&workspace);
    return status;
}

hr_status hr_evaluate(const hr_node *node, const hr_tensor *const *inputs, hr_tensor *outputs) {
    hr_tensor **pointers = hr_alloc(node->output_count, sizeof(hr_tensor *));
    if (!pointers) return HR_NO_MEMORY;
    for (int i = 0; i < node->output_count; i++) pointers[i] = &outputs[i];
    size_t ceiling = largest_constant;
    for (int i = 0; ceiling && i < node->input_count; i++)
        if (inputs[i] && inputs[i]->data) ceiling += MOST_WIDENING * hr_tensor_bytes(inputs[i]);
    size_t outer = ceiling ? hr_memory_set_ceiling(ceiling) : 0;
    hr_status status = evaluate_into(node, inputs, pointers);
    if (ceiling) hr_memory_set_ceiling(outer);
    hr_free(pointers);
    return status;
}

static hr_status compute(const hr_value *constant, hr_tensor *out_tensor) {
    const hr_node *node = constant->producer;
    int count = node->input_count + node->output_count;
    hr_tensor *tensors = hr_alloc(count, sizeof *tensors);
    const hr_tensor **inputs = hr_alloc(node->input_count, sizeof(hr_tensor *));
    hr_status status = tensors && inputs ? HR_OK : HR_NO_MEMORY;
    for (int i = 0; status == HR_OK && i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        inputs[i] = &tensors[i];
        status = hr_constant_load(node->inputs[i], !hr_op_moves_input(node->op, i), &tensors[i]);
    }
    if (status == HR_OK) status = hr_evaluate(node, inputs, tensors + node->input_count);
    for (int i = 0; tensors && i < count; i++) {
        if (status == HR_OK && i >= node->input_count &&
            node->outputs[i - node->input_count] == constant)
            *out_tensor = tensors[i];
        else
            hr_tensor_clear(&tensors[i]);
    }
    hr_free(tensors);
    hr_free(inputs);
    return status;
}

hr_status hr_constant_load(const hr_value *constant, bool must_be_aligned, hr_tensor *out_tensor) {
    const hr_tensor *stored = &constant->tensor;
    *out_tensor = (hr_tensor){0};
    if (!stored->data) return compute(constant, out_tensor);
    if (must_be_aligned && !hr_tensor_is_aligned(stored))
        return hr_tensor_assign(out_tensor, stored);
    *out_tensor = hr_tensor_borrow(stored);
    out_tensor->buffer = hr_buffer_retain(stored->buffer);
    return HR_OK;
}

void hr_constant_drop_pages(const hr_value *constant) {
    const hr_tensor *stored = &constant->tensor;
    if (stored->data) hr_buffer_drop_pages(stored->buffer, stored->data, hr_tensor_bytes(stored));
    for (int i = 0; !stored->data && i < constant->producer->input_count; i++)
        if (constant->producer->inputs[i]) hr_constant_drop_pages(constant->producer->inputs[i]);
}
