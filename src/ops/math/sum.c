/* Sum: scales[0] x0 + scales[1] x1 + ..., of dense tensors, sparse rows or tensor arrays. */
#include <inttypes.h>
#include <math.h>

#include "ops/common/gradient.h"
#include "ops/math/elementwise.h"

enum { IDS, ROWS }; /* the items of sparse rows */

static double scale_of(const hr_node *node, int input) {
    const double *scales;
    return hr_attr_floats(node, "scales", &scales) ? scales[input] : 1;
}

static bool is_empty(const hr_tensor *tensor) {
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (tensor->shape.dims[axis] == 0) return true;
    return false;
}

static hr_status check_scales(const hr_call *call, hr_dtype dtype) {
    const double *scales;
    int count = hr_attr_floats(call->node, "scales", &scales);
    if (count && count != call->in_count)
        return hr_fail(HR_INVALID, "%d scales; expected %d, one per input", count, call->in_count);
    for (int i = 0; hr_dtype_is_integer(dtype) && i < count; i++)
        if (scales[i] != trunc(scales[i]) || fabs(scales[i]) >= 0x1p63)
            return hr_fail(HR_INVALID, "scale %d is %g; expected a whole number for %s", i,
                           scales[i], hr_dtype_name(dtype));
    return HR_OK;
}

/* An array may have no type yet. */
static hr_status infer_type(const hr_call *call, hr_dtype *out_dtype) {
    *out_dtype = HR_NO_DTYPE;
    for (int i = 0; i < call->in_count; i++) {
        if (call->in[i]->dtype == HR_NO_DTYPE) continue;
        HR_TRY(hr_expect_type(call, i, *out_dtype ? HR_TYPE(*out_dtype) : HR_NUMBERS));
        *out_dtype = call->in[i]->dtype;
    }
    return check_scales(call, *out_dtype);
}

static hr_status infer_kind(const hr_call *call, hr_kind *out_kind) {
    bool of_arrays = call->in[0]->kind == HR_ARRAY;
    *out_kind = of_arrays ? HR_ARRAY : HR_SPARSE_ROWS;
    for (int i = 0; i < call->in_count; i++) {
        hr_kind kind = call->in[i]->kind;
        if (kind == HR_ABSENT || (kind == HR_ARRAY) != of_arrays)
            return hr_fail(HR_INVALID, "input %d is %s; expected %s", i, hr_kind_name(kind),
                           of_arrays ? "a tensor array, like input 0"
                                     : "a dense tensor or sparse rows");
        if (kind == HR_DENSE) *out_kind = HR_DENSE;
    }
    return HR_OK;
}

/* The rank stays unknown where no input counts. */
static hr_status broadcast_inputs(const hr_call *call, bool skips_empty, hr_shape *shape) {
    *shape = (hr_shape){.rank = HR_UNKNOWN};
    for (int i = 0; i < call->in_count; i++) {
        const hr_tensor *input = call->in[i];
        if (input->shape.rank < 0 || (skips_empty && is_empty(input))) continue;
        HR_TRY(hr_shape_broadcast(shape->rank < 0 ? &input->shape : shape, &input->shape, shape));
    }
    return HR_OK;
}

/* Inputs without elements are skipped only where they do not broadcast. */
static hr_status infer_shape(const hr_call *call, hr_shape *shape) {
    hr_shape filled;
    HR_TRY(broadcast_inputs(call, true, &filled));
    hr_status status = broadcast_inputs(call, false, shape);
    if (filled.rank < 0) return status;
    if (status != HR_OK) *shape = filled;
    if (hr_shape_is_known(&filled)) return HR_OK;
    /* It may yet turn out either way. */
    for (int back = 1; back <= filled.rank; back++)
        if (shape->dims[shape->rank - back] != filled.dims[filled.rank - back])
            shape->dims[shape->rank - back] = HR_UNKNOWN;
    return HR_OK;
}

static hr_status infer_sum(hr_call *call) {
    hr_tensor *out = call->out[0];
    HR_TRY(infer_kind(call, &out->kind));
    HR_TRY(infer_type(call, &out->dtype));
    call->is_dynamic = out->kind != HR_DENSE;
    if (out->kind == HR_ARRAY) return HR_OK;
    HR_TRY(infer_shape(call, &out->shape));
    for (int i = 0; i < call->in_count; i++)
        if (call->in[i]->kind == HR_SPARSE_ROWS && !is_empty(call->in[i]))
            HR_TRY(hr_expect_shape(call, i, &out->shape));
    if (out->kind == HR_DENSE) call->scratch_bytes = hr_chain_scratch_bytes(call->in_count, out);
    return HR_OK;
}

/* to = scale from, or to += scale from */
static void write_scaled(const hr_tensor *to, const hr_tensor *from, double scale, bool adds) {
    hr_chain chain;
    hr_chain_begin(&chain, HR_FN_SCALED_ADD, to, NULL);
    if (adds) hr_chain_add(&chain, to, 1);
    hr_chain_add(&chain, from, scale);
    hr_chain_end(&chain);
}

/* Rows [first, first + count) of a row-major tensor, as a vector. */
static hr_tensor rows_of(const hr_tensor *tensor, int64_t first, int64_t count) {
    int64_t width = hr_shape_product(&tensor->shape, 1, tensor->shape.rank);
    char *start = (char *)tensor->data + first * width * hr_dtype_size(tensor->dtype);
    return hr_tensor_describe(tensor->dtype, &(hr_shape){1, {count * width}}, start);
}

/* 0 for an input of another kind. */
static int64_t sparse_row_count(const hr_tensor *input) {
    return input->kind == HR_SPARSE_ROWS && !is_empty(input)
               ? hr_shape_count(&input->items[IDS]->shape)
               : 0;
}

static hr_status check_row_ids(const hr_call *call) {
    for (int i = 0; i < call->in_count; i++) {
        const hr_tensor *input = call->in[i];
        for (int64_t row = 0, count = sparse_row_count(input); row < count; row++) {
            int64_t id = ((const int64_t *)input->items[IDS]->data)[row],
                    height = input->shape.dims[0];
            if (id < 0 || id >= height)
                return hr_fail(HR_INVALID,
                               "input %d has row id %" PRId64 "; expected 0 to %" PRId64, i, id,
                               height - 1);
        }
    }
    return HR_OK;
}

static void add_sparse_rows(const hr_tensor *out, const hr_tensor *input, double scale) {
    for (int64_t row = 0, count = sparse_row_count(input); row < count; row++) {
        int64_t id = ((const int64_t *)input->items[IDS]->data)[row];
        hr_tensor to = rows_of(out, id, 1), from = rows_of(input->items[ROWS], row, 1);
        write_scaled(&to, &from, scale, true);
    }
}

static void sum_to_dense(const hr_call *call) {
    const hr_tensor *out = call->out[0];
    hr_chain chain;
    hr_chain_begin(&chain, HR_FN_SCALED_ADD, out, call->scratch);
    for (int i = 0; i < call->in_count; i++)
        if (call->in[i]->kind == HR_DENSE && !is_empty(call->in[i]))
            hr_chain_add(&chain, call->in[i], scale_of(call->node, i));
    if (chain.job.in_count)
        hr_chain_end(&chain);
    else
        memset(out->data, 0, hr_tensor_bytes(out));
    for (int i = 0; i < call->in_count; i++)
        add_sparse_rows(out, call->in[i], scale_of(call->node, i));
}

/* The rows are joined and not merged: equal ids add up wherever they are read. */
static hr_status sum_sparse_rows(const hr_call *call, hr_dtype dtype, hr_tensor *sum) {
    HR_TRY(hr_tensor_resize_items(sum, HR_SPARSE_ROWS, dtype, 2));
    HR_TRY(infer_shape(call, &sum->shape));
    hr_shape rows_shape = sum->shape;
    rows_shape.dims[0] = 0;
    for (int i = 0; i < call->in_count; i++) rows_shape.dims[0] += sparse_row_count(call->in[i]);
    HR_TRY(hr_tensor_resize(sum->items[IDS], HR_I64, &(hr_shape){1, {rows_shape.dims[0]}}));
    HR_TRY(hr_tensor_resize(sum->items[ROWS], dtype, &rows_shape));
    int64_t done = 0;
    for (int i = 0; i < call->in_count; i++) {
        int64_t count = sparse_row_count(call->in[i]);
        if (!count) continue;
        hr_tensor *const *items = call->in[i]->items;
        memcpy((int64_t *)sum->items[IDS]->data + done, items[IDS]->data, count * sizeof(int64_t));
        hr_tensor to = rows_of(sum->items[ROWS], done, count),
                  from = rows_of(items[ROWS], 0, count);
        write_scaled(&to, &from, scale_of(call->node, i), false);
        done += count;
    }
    return HR_OK;
}

static bool have_same_lod(const hr_tensor *a, const hr_tensor *b) {
    size_t levels = a->lod ? a->lod->item_count : 0;
    if (levels != (b->lod ? b->lod->item_count : 0)) return false;
    for (size_t level = 0; level < levels; level++) {
        const hr_tensor *ours = a->lod->items[level], *theirs = b->lod->items[level];
        if (!hr_shape_equal(&ours->shape, &theirs->shape) ||
            memcmp(ours->data, theirs->data, hr_tensor_bytes(ours)) != 0)
            return false;
    }
    return true;
}

static hr_status add_to_slot(hr_tensor *sum, const hr_tensor *term, double scale) {
    if (term->kind != HR_DENSE)
        return hr_fail(HR_INVALID, "%s; expected a dense tensor", hr_kind_name(term->kind));
    if (is_empty(term)) return HR_OK;
    if (term->dtype != sum->dtype)
        return hr_fail(HR_INVALID, "%s; expected %s", hr_dtype_name(term->dtype),
                       hr_dtype_name(sum->dtype));
    if (is_empty(sum)) {
        HR_TRY(hr_tensor_assign(sum, term));
        write_scaled(sum, sum, scale, false);
        return HR_OK;
    }
    if (!hr_shape_equal(&sum->shape, &term->shape))
        return hr_fail(HR_INVALID, "shape %s; expected %s", hr_shape_show(&term->shape).text,
                       hr_shape_show(&sum->shape).text);
    if (!have_same_lod(sum, term))
        return hr_fail(HR_INVALID, "its LoD differs from that of the earlier inputs");
    write_scaled(sum, term, scale, true);
    return HR_OK;
}

static hr_status sum_arrays(const hr_call *call, hr_dtype dtype, hr_tensor *sum) {
    size_t slots = 0;
    for (int i = 0; i < call->in_count; i++)
        if (call->in[i]->item_count > slots) slots = call->in[i]->item_count;
    HR_TRY(hr_tensor_resize_items(sum, HR_ARRAY, dtype, slots));
    for (size_t slot = 0; slot < slots; slot++) {
        HR_TRY(hr_tensor_resize(sum->items[slot], dtype, &(hr_shape){1, {0}}));
        for (int i = 0; i < call->in_count; i++) {
            if (slot >= call->in[i]->item_count) continue;
            hr_status status =
                add_to_slot(sum->items[slot], call->in[i]->items[slot], scale_of(call->node, i));
            if (status != HR_OK) return hr_fail_in(status, "slot %zu of input %d", slot, i);
        }
    }
    return HR_OK;
}

static hr_status run_sum(const hr_call *call) {
    HR_TRY(check_row_ids(call));
    if (!call->is_dynamic) {
        sum_to_dense(call);
        return HR_OK;
    }
    /* The result is made aside, because the output may be an input, and is kept on failure. */
    hr_dtype dtype;
    HR_TRY(infer_type(call, &dtype));
    HR_TRY((call->in[0]->kind == HR_ARRAY ? sum_arrays : sum_sparse_rows)(call, dtype,
                                                                          call->workspace));
    return hr_tensor_assign(call->out[0], call->workspace);
}

static void sum_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    for (int i = 0; i < node->input_count; i++) {
        if (!backward->is_wanted[i]) continue;
        hr_value *grad = backward->out_grads[0];
        double scale = scale_of(node, i);
        if (node->inputs[i]->tensor.kind == HR_DENSE && grad->tensor.kind == HR_DENSE)
            grad = hr_emit_unbroadcast(e, grad, node->inputs[i]);
        if (scale != 1)
            grad = hr_emit(e, "Sum", HR_IN(grad), HR_ATTRS(hr_floats("scales", &scale, 1)));
        backward->in_grads[i] = grad;
    }
}

const hr_op hr_sum_ops[] = {
    {"Sum", "scales:F", 1, HR_VARIADIC,
     .flags = HR_PER_ELEMENT | HR_OP_KEEPS_COUNTS | HR_OP_TAKES_ANY_KIND, .infer = infer_sum,
     .run = run_sum, .gradient = sum_gradient, .roles = "+"},
    {0},
};
