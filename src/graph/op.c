#include "graph/op.h"

#include "graph/graph.h"
#include "tensor/copy.h"
#include "tensor/layout.h"

bool hr_operand_size(const hr_tensor *operand, int64_t index, int64_t *out_size) {
    if (operand->data) {
        *out_size = hr_tensor_int(operand, index);
        return true;
    }
    int64_t element = operand->symbols ? operand->symbols[index] : HR_SYMBOL_BASE + HR_UNKNOWN;
    bool is_known = !hr_is_encoded_symbol(element);
    *out_size = is_known ? element : element - HR_SYMBOL_BASE;
    return is_known;
}

static bool is_dense_half(const hr_tensor *tensor) {
    return tensor && tensor->kind == HR_DENSE && hr_dtype_is_half(tensor->dtype);
}

static bool needs_widening(const hr_call *call) {
    if (call->node->op->flags &
        (HR_OP_TAKES_HALF | HR_OP_MOVES_DATA | HR_OP_READS_SHAPE_ONLY | HR_OP_HAS_BODIES))
        return false;
    if (call->node->op->view) return false;
    for (int i = 0; i < call->in_count; i++)
        if (is_dense_half(call->in[i])) return true;
    for (int i = 0; !call->is_dynamic && i < call->out_count; i++)
        if (is_dense_half(call->out[i])) return true;
    return false;
}

static size_t widened_bytes(const hr_tensor *tensor) {
    int64_t count = is_dense_half(tensor) ? hr_shape_count(&tensor->shape) : 0;
    return count > 0 ? hr_align((size_t)count * sizeof(float)) : 0;
}

static size_t descriptor_bytes(const hr_call *call) {
    return hr_align((size_t)(call->in_count + call->out_count) *
                    (sizeof(hr_tensor) + sizeof(hr_tensor *)));
}

static hr_status infer(hr_call *call) {
    const hr_op *op = call->node->op;
    for (int i = 0; !(op->flags & (HR_OP_TAKES_ANY_KIND | HR_OP_HAS_BODIES)) && i < call->in_count;
         i++)
        if (call->in[i] && call->in[i]->kind != HR_DENSE)
            return hr_fail(HR_INVALID, "input %d is %s; expected a dense tensor", i,
                           hr_kind_name(call->in[i]->kind));
    call->scratch_bytes = 0;
    call->is_dynamic = op->flags & HR_OP_HAS_BODIES;
    HR_TRY(op->infer(call));
    for (int i = 0; i < call->out_count; i++) {
        hr_tensor *out = call->out[i];
        if (!hr_shape_fits(&out->shape))
            return hr_fail(HR_INVALID, "output %d would be %s, which is too large", i,
                           hr_shape_show(&out->shape).text);
        hr_tensor_make_row_major(out);
    }
    if (!needs_widening(call)) return HR_OK;
    /* The rule sized its scratch for the narrow type. */
    call->scratch_bytes = 2 * call->scratch_bytes + descriptor_bytes(call);
    for (int i = 0; i < call->in_count; i++) call->scratch_bytes += widened_bytes(call->in[i]);
    for (int i = 0; !call->is_dynamic && i < call->out_count; i++)
        call->scratch_bytes += widened_bytes(call->out[i]);
    return HR_OK;
}

hr_status hr_call_infer(hr_call *call) {
    hr_status status = infer(call);
    return status == HR_OK ? HR_OK : hr_node_fail(call->node, status);
}

int64_t hr_call_view(const hr_call *call, int index, hr_tensor *out_view) {
    *out_view = hr_tensor_describe(call->out[index]->dtype, &call->out[index]->shape, NULL);
    int64_t offset =
        call->node->op->view(call, index, out_view) * (int64_t)hr_dtype_size(out_view->dtype);
    if (call->in[0]->data) out_view->data = (char *)call->in[0]->data + offset;
    return offset;
}

static void copy_views(const hr_call *call) {
    for (int i = 0; i < call->out_count; i++) {
        if (hr_shape_count(&call->out[i]->shape) == 0) continue;
        hr_tensor view;
        hr_call_view(call, i, &view);
        hr_tensor_copy(call->out[i], &view);
    }
}

/* Narrows, within its own memory, an output that a dynamic kernel has sized as f32. */
static void narrow_in_place(hr_tensor *tensor, hr_dtype dtype) {
    enum { PART = 64 };
    int64_t count = hr_shape_count(&tensor->shape);
    for (int64_t done = 0; done < count; done += PART) {
        float part[PART];
        int64_t length = count - done < PART ? count - done : PART;
        memcpy(part, (float *)tensor->data + done, length * sizeof(float));
        hr_convert((uint16_t *)tensor->data + done, dtype, part, HR_F32, length);
    }
    tensor->dtype = dtype;
}

/* The scratch holds descriptors, then f32 copies in the same layouts, then the kernel's own. */
static hr_status run_widened(const hr_call *call) {
    int count = call->in_count + call->out_count;
    hr_tensor *wide = call->scratch, **operands = (hr_tensor **)(wide + count);
    char *room = (char *)call->scratch + descriptor_bytes(call);
    for (int i = 0; i < count; i++) {
        bool is_input = i < call->in_count;
        operands[i] = is_input ? (hr_tensor *)call->in[i] : call->out[i - call->in_count];
        const hr_tensor *narrow = operands[i];
        if (!is_dense_half(narrow) || (!is_input && call->is_dynamic)) continue;
        wide[i] = hr_tensor_borrow(narrow);
        wide[i].dtype = HR_F32;
        wide[i].data = room;
        room += widened_bytes(narrow);
        if (is_input)
            hr_convert_parallel(wide[i].data, HR_F32, narrow->data, narrow->dtype,
                                hr_shape_count(&narrow->shape));
        operands[i] = &wide[i];
    }
    hr_call widened = *call;
    widened.in = (const hr_tensor *const *)operands;
    widened.out = operands + call->in_count;
    widened.scratch = room;
    HR_TRY(call->node->op->run(&widened));
    for (int i = 0; i < call->out_count; i++) {
        hr_tensor *out = call->out[i];
        hr_dtype declared = call->node->outputs[i]->tensor.dtype;
        if (widened.out[i] != out)
            hr_convert_parallel(out->data, out->dtype, widened.out[i]->data, HR_F32,
                                hr_shape_count(&out->shape));
        else if (call->is_dynamic && out->kind == HR_DENSE && out->dtype == HR_F32 &&
                 hr_dtype_is_half(declared))
            narrow_in_place(out, declared);
    }
    return HR_OK;
}

hr_status hr_call_run(const hr_call *call) {
    bool has_work = call->is_dynamic;
    for (int i = 0; !has_work && i < call->out_count; i++)
        has_work = hr_shape_count(&call->out[i]->shape) != 0;
    if (!has_work) return HR_OK;
    if (!call->node->op->run) {
        copy_views(call);
        return HR_OK;
    }
    hr_status status = needs_widening(call) ? run_widened(call) : call->node->op->run(call);
    return status == HR_OK ? HR_OK : hr_node_fail(call->node, status);
}
