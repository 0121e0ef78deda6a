/* Which of Winograd's tiles a convolution takes, and how it is cut into tasks. */
#ifndef HR_KERNELS_SIMD_WINOGRAD_PLAN_H
#define HR_KERNELS_SIMD_WINOGRAD_PLAN_H

#include "kernels/simd/conv.h"

/* A task is a block of tiles and a block of output channels. */
typedef struct hr_winograd_plan {
    const hr_winograd_microkernels *transform; /* NULL where the direct way is quicker */
    hr_weights weights;                        /* of one position */
    int64_t positions, tiles_down, tiles_across, tiles;
    int64_t tile_blocks, block_columns;
    /* With few tiles the tasks share out the weights, and otherwise each has all channels. All
     * inputs are transformed first if this is set, and otherwise by each thread that needs them. */
    bool is_shared;
    /* Weights that change are transformed on each run: where there is one block of tiles, a panel
     * at a time just before its products, and otherwise all at first. */
    bool streams_weights;
    bool is_late; /* the weights are kept as taps: see hr_late_tiles */
    int64_t input_stride, product_stride, weight_stride; /* between positions */
    int64_t input_pitch, input_floats;                   /* of a tile, and of all in a block */
    size_t weight_bytes;
    size_t packed_offset, threads_offset, scratch_bytes; /* after the shared inputs */
    size_t weights_offset, inputs_offset, thread_bytes;  /* after a thread's products */
} hr_winograd_plan;

void hr_plan_winograd(hr_winograd_plan *plan, const hr_filter *filter, int64_t images);

#endif
