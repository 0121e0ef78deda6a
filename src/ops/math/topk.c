/* TopK, with a heap of the best k so far. Of equal elements the earlier wins; NaN is the
 * largest. */
#include <inttypes.h>

#include "base/parallel.h"
#include "ops/common/gradient.h"
#include "ops/common/lines.h"
#include "ops/math/elementwise.h"

typedef struct candidate {
    uint64_t key; /* larger is better */
    int64_t index;
} candidate;

typedef struct selection {
    hr_lines from, to;
    const void *x;
    void *values;
    int64_t *indices; /* may be NULL */
    uint64_t key_flip;
    candidate *heaps; /* k per thread */
} selection;

static inline bool is_worse(candidate a, candidate b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.index > b.index));
}

/* Puts `entry` in the subtree whose root is vacant. The worst candidate is at the top. */
static void sift_down(candidate *heap, int64_t size, int64_t vacant, candidate entry) {
    for (int64_t child = 2 * vacant + 1; child < size; child = 2 * vacant + 1) {
        if (child + 1 < size) child += is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entry)) break;
        heap[vacant] = heap[child];
        vacant = child;
    }
    heap[vacant] = entry;
}

static void make_heap(candidate *heap, int64_t size) {
    for (int64_t i = size / 2 - 1; i >= 0; i--) sift_down(heap, size, i, heap[i]);
}

static void sort_best_first(candidate *heap, int64_t size) {
    while (--size > 0) {
        candidate last = heap[size];
        heap[size] = heap[0];
        sift_down(heap, size, 0, last);
    }
}

#define TEMPLATE "ops/math/topk.inc"
#include "ops/common/each_type.inc"

static hr_status infer_topk(hr_call *call) {
    int axis;
    HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    HR_TRY(hr_expect_count(call, 1, 1));
    HR_TRY(hr_axis_of(call, -1, call->in[0]->shape.rank, &axis));
    hr_shape shape = call->in[0]->shape;
    int64_t k, length = shape.dims[axis];
    if (hr_operand_size(call->in[1], 0, &k) &&
        (k < 0 || k > (length < 0 ? HR_MAX_ELEMENTS : length)))
        return hr_fail(HR_INVALID, "k is %" PRId64 "; expected 0 to the size of axis %d of %s", k,
                       axis, hr_shape_show(&shape).text);
    shape.dims[axis] = k;
    hr_set_output(call, 0, call->in[0]->dtype, &shape);
    hr_set_output(call, 1, HR_I64, &shape);
    if (hr_shape_count(&shape) > 0) call->scratch_bytes = k * hr_thread_count() * sizeof(candidate);
    return HR_OK;
}

static hr_status run_topk(const hr_call *call) {
    static hr_range_function *const by_type[] = HR_BY_TYPE(select_lines);
    const hr_tensor *x = call->in[0], *values = call->out[0], *indices = hr_call_output(call, 1);
    int axis = hr_checked_axis(call, -1, x->shape.rank);
    selection job = {hr_lines_along(&x->shape, axis),
                     hr_lines_along(&values->shape, axis),
                     x->data,
                     values->data,
                     indices ? indices->data : NULL,
                     hr_attr_int(call->node, "largest", 1) ? 0 : UINT64_MAX,
                     call->scratch};
    hr_parallel_for(job.from.outer * job.from.inner, 4 * job.from.length + 64 * job.to.length,
                    by_type[x->dtype], &job);
    return HR_OK;
}

static void topk_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *x = node->inputs[0], *outputs[2];
    if (!backward->out_grads[0]) return;
    if (node->output_count == 2)
        outputs[1] = node->outputs[1];
    else
        hr_emit_many(e, "TopK", HR_IN(x, node->inputs[1]), node->attrs, outputs, 2);
    hr_value *zeros = hr_emit_zeros_shaped(e, x, x);
    backward->in_grads[0] =
        hr_emit(e, "ScatterElements", HR_IN(zeros, outputs[1], backward->out_grads[0]),
                HR_ATTRS(hr_int("axis", hr_attr_int(node, "axis", -1))));
}

const hr_op hr_topk_ops[] = {
    {"TopK", "axis:i largest:i sorted:i", 2, 2, 2, .shape_operands = 1 << 1, .infer = infer_topk,
     .run = run_topk, .gradient = topk_gradient},
    {0},
};
