/* Transpose: a view with its axes in another order. */
#include "ops/shape/common.h"

/* Output axis i is input axis perm[i]. */
static hr_status read_permutation(const hr_node *node, int rank, int perm[HR_MAX_RANK]) {
    const int64_t *given;
    int count = hr_attr_ints(node, "perm", &given);
    for (int i = 0; i < rank; i++) perm[i] = rank - 1 - i;
    if (count && count != rank)
        return hr_fail(HR_INVALID, "perm has %d axes; expected %d", count, rank);
    uint32_t seen = 0;
    for (int i = 0; i < count; i++) HR_TRY(hr_resolve_new_axis(given[i], rank, &seen, &perm[i]));
    return HR_OK;
}

static hr_status infer_transpose(hr_call *call) {
    const hr_tensor *x = call->in[0];
    int perm[HR_MAX_RANK];
    HR_TRY(read_permutation(call->node, x->shape.rank, perm));
    hr_set_output(call, 0, x->dtype, &x->shape);
    for (int i = 0; i < x->shape.rank; i++) call->out[0]->shape.dims[i] = x->shape.dims[perm[i]];
    return HR_OK;
}

static int64_t view_transpose(const hr_call *call, int index, hr_tensor *view) {
    int perm[HR_MAX_RANK], rank = view->shape.rank;
    (void)read_permutation(call->node, rank, perm);
    for (int i = 0; i < rank; i++) view->strides[i] = call->in[0]->strides[perm[i]];
    return 0;
}

static void transpose_order(const hr_node *node, const int *in_order, int *out_order) {
    int perm[HR_MAX_RANK], inverse[HR_MAX_RANK] = {0}, rank = node->inputs[0]->tensor.shape.rank;
    (void)read_permutation(node, rank, perm);
    for (int i = 0; i < rank; i++) inverse[perm[i]] = i;
    for (int i = 0; i < rank; i++) out_order[i] = inverse[in_order[i]];
}

static void transpose_gradient(hr_backward *b) {
    const int64_t *given;
    int64_t inverse[HR_MAX_RANK] = {0};
    int perm[HR_MAX_RANK], rank = (int)hr_min(hr_attr_ints(b->node, "perm", &given), HR_MAX_RANK);
    hr_status status = read_permutation(b->node, rank, perm);
    if (status != HR_OK) {
        hr_emit_failure(b->emitter, status);
        return;
    }
    for (int i = 0; i < rank; i++) inverse[perm[i]] = i;
    b->in_grads[0] = hr_emit(b->emitter, "Transpose", HR_IN(b->out_grads[0]),
                             rank ? HR_ATTRS(hr_ints("perm", inverse, rank)) : HR_NO_ATTRS);
}

const hr_op hr_transpose_ops[] = {
    {"Transpose", "perm:I", 1, 1, .flags = HR_OP_MOVES_DATA, .infer = infer_transpose,
     .view = view_transpose, .view_order = transpose_order, .gradient = transpose_gradient,
     .rearranges = true},
    {0},
};
