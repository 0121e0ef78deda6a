/* Between the LoD of a tensor and offsets as values of a graph. */
#include "ops/lod/offsets.h"

#include <inttypes.h>

#include "tensor/lod.h"

hr_status hr_expect_offsets(const hr_call *call, int index, int64_t *out_sequences) {
    HR_TRY(hr_expect_type(call, index, HR_TYPE(HR_I64)));
    HR_TRY(hr_expect_rank(call, index, 1, 1));
    int64_t count = call->in[index]->shape.dims[0];
    if (count == 0 || count == 1)
        return hr_fail(HR_INVALID, "%" PRId64 " LoD offsets; expected 2 or more", count);
    *out_sequences = count < 0 ? HR_UNKNOWN : count - 1;
    return HR_OK;
}

hr_status hr_check_sequences(const hr_tensor *offsets, const hr_tensor *rows) {
    return hr_check_offsets(offsets->data, offsets->shape.dims[0], rows->shape.dims[0]);
}

int64_t hr_sequence_of_row(const hr_tensor *offsets, int64_t row) {
    const int64_t *starts = offsets->data;
    int64_t low = 0, high = offsets->shape.dims[0] - 1;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (starts[middle] <= row)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static hr_status infer_offsets(hr_call *call) {
    hr_set_output(call, 0, HR_I64, &(hr_shape){1, {HR_UNKNOWN}});
    call->is_dynamic = true;
    return HR_OK;
}

static hr_status run_offsets(const hr_call *call) {
    const hr_tensor *lod = call->in[0]->lod;
    int64_t level = hr_attr_int(call->node, "level", -1);
    int64_t levels = lod ? (int64_t)lod->item_count : 0;
    if (!lod || level < -levels || level >= levels)
        return hr_fail(HR_INVALID,
                       "'%s' has %" PRId64 " levels of LoD, but level %" PRId64 " is needed",
                       call->node->inputs[0]->name, levels, level);
    return hr_tensor_assign(call->out[0], lod->items[level < 0 ? level + levels : level]);
}

static hr_status infer_attach(hr_call *call) {
    HR_TRY(hr_expect_rank(call, 0, 1, HR_MAX_RANK));
    for (int i = 1; i < call->in_count; i++) {
        int64_t sequences;
        if (!call->in[i]) return hr_fail(HR_INVALID, "input %d is missing", i);
        HR_TRY(hr_expect_offsets(call, i, &sequences));
    }
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[0]->shape);
    call->is_dynamic = true;
    return HR_OK;
}

static hr_status copy_levels(hr_tensor *lod, const hr_tensor *const *levels, int count) {
    HR_TRY(hr_tensor_resize_items(lod, HR_ARRAY, HR_I64, count));
    for (int i = 0; i < count; i++) HR_TRY(hr_tensor_assign(lod->items[i], levels[i]));
    return HR_OK;
}

static hr_status run_attach(const hr_call *call) {
    int64_t end = call->in[0]->shape.dims[0];
    for (int i = call->in_count - 1; i > 0; i--) {
        HR_TRY(hr_check_offsets(call->in[i]->data, call->in[i]->shape.dims[0], end));
        end = call->in[i]->shape.dims[0] - 1;
    }
    /* A LoD is shared and never changed, so each run needs a new one. */
    hr_tensor *lod;
    HR_TRY(hr_tensor_new(&lod));
    hr_status status = copy_levels(lod, call->in + 1, call->in_count - 1);
    if (status == HR_OK) status = hr_tensor_assign(call->out[0], call->in[0]);
    if (status == HR_OK) hr_tensor_share_lod(call->out[0], lod);
    hr_tensor_release(lod);
    return status;
}

static void attach_gradient(hr_backward *backward) {
    backward->in_grads[0] = backward->out_grads[0];
}

static hr_status infer_index(hr_call *call) {
    const hr_tensor *rows = hr_call_input(call, 1);
    int64_t sequences;
    HR_TRY(hr_expect_offsets(call, 0, &sequences));
    HR_TRY(hr_expect_rank(call, 1, 1, HR_MAX_RANK));
    hr_set_output(call, 0, HR_I64, &(hr_shape){1, {rows ? rows->shape.dims[0] : HR_UNKNOWN}});
    call->is_dynamic = !rows;
    return HR_OK;
}

static hr_status run_index(const hr_call *call) {
    const int64_t *offsets = call->in[0]->data;
    int64_t count = call->in[0]->shape.dims[0];
    hr_tensor *out = call->out[0];
    HR_TRY(hr_check_offsets(offsets, count,
                            call->is_dynamic ? offsets[count - 1] : out->shape.dims[0]));
    if (call->is_dynamic) {
        hr_shape shape;
        HR_TRY(hr_shape_init(&shape, 1, &offsets[count - 1]));
        HR_TRY(hr_tensor_resize(out, HR_I64, &shape));
    }
    int64_t *index = out->data;
    for (int64_t sequence = 0; sequence < count - 1; sequence++)
        for (int64_t row = offsets[sequence]; row < offsets[sequence + 1]; row++)
            index[row] = sequence;
    return HR_OK;
}

const hr_op hr_lod_offsets_ops[] = {
    {"LodOffsets", "level:i", 1, 1, .flags = HR_OP_NOT_ONNX | HR_OP_READS_LOD | HR_OP_TAKES_HALF,
     .infer = infer_offsets, .run = run_offsets},
    {"LodAttach", "", 2, 1 + HR_MAX_LOD_LEVELS, .flags = HR_OP_NOT_ONNX | HR_OP_TAKES_HALF,
     .infer = infer_attach, .run = run_attach, .gradient = attach_gradient, .rearranges = true},
    /* (offsets, rows): the sequence that each row belongs to. `rows` may be left out; it only
     * tells the output's size ahead of the run. */
    {"SequenceIndex", "", 1, 2, .flags = HR_OP_NOT_ONNX | HR_OP_TAKES_HALF, .infer = infer_index,
     .run = run_index},
    {0},
};
