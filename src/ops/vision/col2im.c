/* Col2Im: blocks are added back into the image that they could have been cut from. */
#include <inttypes.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/typed.h"
#include "ops/nn/window.h"
#include "ops/rules.h"

enum { BLOCKS, IMAGE_SHAPE, BLOCK_SHAPE };

#define TEMPLATE "ops/vision/col2im.inc"
#include "ops/common/each_type.inc"

typedef void row_adder(void *image_row, int64_t stride, const void *block_row, int64_t count);
static row_adder *const adders[] = HR_BY_TYPE(add_row);

typedef struct job {
    const hr_tensor *blocks, *image;
    hr_shape shape, block, positions;
    hr_window window;
} job;

static hr_status read_sizes(const hr_call *call, int index, int64_t rank, int64_t *sizes) {
    HR_TRY(hr_expect_type(call, index, HR_INDICES));
    HR_TRY(hr_expect_shape(call, index, &(hr_shape){1, {rank}}));
    for (int i = 0; i < rank; i++)
        if (hr_operand_size(call->in[index], i, &sizes[i]) &&
            (sizes[i] < 1 || sizes[i] > HR_MAX_ELEMENTS))
            return hr_fail(HR_INVALID,
                           "input %d holds the size %" PRId64 "; expected 1 to %" PRId64, index,
                           sizes[i], HR_MAX_ELEMENTS);
    return HR_OK;
}

static hr_status read_job(const hr_call *call, job *j) {
    *j = (job){call->in[BLOCKS], call->out[0], {HR_UNKNOWN}};
    int64_t rank = hr_shape_count(&call->in[IMAGE_SHAPE]->shape), rows = j->blocks->shape.dims[1];
    if (rank < 0) return HR_OK;
    if (rank < 1 || rank > HR_MAX_SPATIAL)
        return hr_fail(HR_UNSUPPORTED, "the image has %" PRId64 " axes; expected 1 to %d", rank,
                       HR_MAX_SPATIAL);
    j->shape = (hr_shape){2 + (int)rank, {j->blocks->shape.dims[0], HR_UNKNOWN}};
    j->block.rank = (int)rank;
    HR_TRY(read_sizes(call, IMAGE_SHAPE, rank, j->shape.dims + 2));
    HR_TRY(read_sizes(call, BLOCK_SHAPE, rank, j->block.dims));
    HR_TRY(hr_window_of(call->node, &j->shape, j->block.dims, &j->window));
    j->positions = hr_window_output(&j->window, 1, 1);
    if (!hr_shape_fits(&j->block) || !hr_shape_fits(&j->positions))
        return hr_fail(HR_INVALID, "blocks of %s are too large or too many",
                       hr_shape_show(&j->block).text);
    int64_t taps = hr_shape_count(&j->block);
    if (rows >= 0 && taps > 0) j->shape.dims[1] = rows / taps;
    if (rows >= 0 && taps > 0 && rows % taps)
        return hr_fail(HR_INVALID, "the input is %s; expected a multiple of %" PRId64 " rows",
                       hr_shape_show(&j->blocks->shape).text, taps);
    return hr_expect_shape(call, BLOCKS,
                           &(hr_shape){3, {j->shape.dims[0], rows, hr_shape_count(&j->positions)}});
}

static hr_status infer_col2im(hr_call *call) {
    job j;
    HR_TRY(hr_expect_type(call, BLOCKS, HR_NUMBERS));
    HR_TRY(hr_expect_rank(call, BLOCKS, 3, 3));
    HR_TRY(read_job(call, &j));
    hr_set_output(call, 0, j.blocks->dtype, &j.shape);
    return HR_OK;
}

/* Adds what all blocks hold for one tap. */
static void add_tap(const job *j, char *image, const char *blocks, int64_t tap) {
    const hr_window_axis *axes = j->window.axes;
    int64_t size = (int64_t)hr_dtype_size(j->image->dtype);
    int64_t shift[HR_MAX_SPATIAL], begin[HR_MAX_SPATIAL], end[HR_MAX_SPATIAL];
    for (int a = HR_MAX_SPATIAL - 1; a >= 0; tap /= axes[a--].kernel) {
        shift[a] = tap % axes[a].kernel * axes[a].dilation - axes[a].pad_begin;
        begin[a] = hr_ceil_div(hr_max(-shift[a], 0), axes[a].stride);
        end[a] = hr_min(hr_ceil_div(hr_max(axes[a].in - shift[a], 0), axes[a].stride), axes[a].out);
        if (begin[a] >= end[a]) return;
    }
    for (int64_t d = begin[0]; d < end[0]; d++)
        for (int64_t h = begin[1]; h < end[1]; h++) {
            int64_t row =
                (d * axes[0].stride + shift[0]) * axes[1].in + h * axes[1].stride + shift[1];
            adders[j->image->dtype](
                image + (row * axes[2].in + begin[2] * axes[2].stride + shift[2]) * size,
                axes[2].stride, blocks + ((d * axes[1].out + h) * axes[2].out + begin[2]) * size,
                end[2] - begin[2]);
        }
}

static void fold_channels(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    size_t size = hr_dtype_size(j->image->dtype), row_bytes = j->blocks->shape.dims[2] * size;
    size_t plane_bytes = hr_shape_product(&j->shape, 2, j->shape.rank) * size;
    int64_t taps = hr_shape_count(&j->block);
    for (int64_t channel = begin; channel < end; channel++) {
        char *image = (char *)j->image->data + channel * plane_bytes;
        memset(image, 0, plane_bytes);
        for (int64_t tap = 0; tap < taps; tap++)
            add_tap(j, image, (const char *)j->blocks->data + (channel * taps + tap) * row_bytes,
                    tap);
    }
}

static hr_status run_col2im(const hr_call *call) {
    job j;
    HR_TRY(read_job(call, &j));
    hr_parallel_for(hr_shape_product(&j.shape, 0, 2),
                    hr_shape_count(&j.block) * j.blocks->shape.dims[2], fold_channels, &j);
    return HR_OK;
}

const hr_op hr_col2im_ops[] = {
    {"Col2Im", "dilations:I pads:I strides:I", 3, 3,
     .shape_operands = 1 << IMAGE_SHAPE | 1 << BLOCK_SHAPE, .infer = infer_col2im,
     .run = run_col2im},
    {0},
};
