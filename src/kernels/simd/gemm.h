/* The GEMM driver: C = A B, for a batch of equal shapes. It owns blocking, packing, indirection,
 * the split over threads and the epilogue. A kernel only describes its problem. */
#ifndef HR_KERNELS_SIMD_GEMM_H
#define HR_KERNELS_SIMD_GEMM_H

#include "kernels/simd/epilogue.h"
#include "kernels/simd/gemm_block.h"
#include "kernels/simd/im2col.h"

enum { HR_GEMM_C, HR_GEMM_A, HR_GEMM_B };

typedef struct hr_gemm hr_gemm;

struct hr_gemm {
    const hr_simd *simd;
    int64_t count, rows;
    hr_walk batch;   /* row i gives the offsets of C, A and B: in floats, but A's in its elements */
    bool is_grouped; /* the batch lies along the epilogue's columns, not its rows */
    hr_gemm_block whole;     /* the weights, the pitches, A's segments, and a head of the owner's */
    hr_weights_view view;    /* of B, unless the owner has packed it */
    const hr_im2col *im2col; /* gives the rows of A or, if A is transposed, those of B; or NULL */
    const hr_bound_eltwise *epilogue; /* or NULL */

    /* If set, this makes rows of A, a pitch apart. */
    void (*prologue)(const hr_gemm *gemm, int64_t row, int64_t rows, void *to);
    /* If set, this makes f32 panels of a part of B, whose first step is a multiple of 32. */
    void (*make_panels)(const hr_gemm *gemm, const void *b, hr_region part, float *to);
    /* If set, this takes each block of sums, in place of C. As much room again follows them. */
    void (*store)(const hr_gemm *gemm, int64_t index, hr_rows sums, hr_region region);
    bool stores_whole_rows;
    const void *owner;

    /* The rest is set by hr_plan_gemm. */
    int64_t element_size; /* of A */
    int64_t tile_rows, row_blocks, column_blocks, depth_parts, block_rows, block_columns;
    int64_t pass;          /* where each task packs its own part of B, so many steps at a time */
    int64_t store_columns; /* in a block of sums */
    bool splits_columns;   /* neighbouring tasks share columns rather than rows */
    size_t a_offset, b_offset, room_offset,
        thread_bytes; /* in a thread's scratch, after the sums */
    size_t packed_offset, partials_offset, threads_offset, scratch_bytes;
};

/* Starts the description of one product of dense f32 matrices. With HR_GEMM_F32_OUTER, A is
 * [depth][row]. */
void hr_describe_gemm(hr_gemm *gemm, hr_gemm_format format, int64_t rows, hr_weights_view view);
/* Makes it a batch whose matrices are evenly spaced, and whose results lie side by side. */
void hr_gemm_groups(hr_gemm *gemm, int64_t count, int64_t a_step, int64_t b_step);
/* Makes row i of the walk give the offsets of matrix i in each tensor. Their leading axes broadcast
 * to those of the first. */
void hr_walk_matrices(hr_walk *walk, const hr_tensor *const *tensors, int count);
/* Takes the rows of A from a convolution's windows. */
void hr_gemm_windows(hr_gemm *gemm, const hr_im2col *im2col);

/* Packs B once for the model. Otherwise each run packs it. */
hr_status hr_pack_constant(hr_binding *binding, hr_gemm *gemm, const hr_value *constant);
void hr_plan_gemm(hr_gemm *gemm);

void hr_run_gemm(const hr_gemm *gemm, const void *a, const void *b, void *c, void *scratch);
/* One region of the first product, on the calling thread, with B packed. `a` is the padded A
 * from byte `a_start` on, and `c` starts at the region. It needs thread_bytes of scratch. */
void hr_run_gemm_region(const hr_gemm *gemm, const char *a, int64_t a_start, hr_rows c,
                        hr_region region, void *scratch);

/* For a plain batch of products that is described, in place of planning and running it. */
bool hr_suits_unpacked(const hr_gemm *gemm);
void hr_run_unpacked(const hr_gemm *gemm, const float *a, const float *b, float *c);

/* A pitch for rows of `length` floats and a vector more. It is an odd number of cache lines, so
 * that a column of them spreads over all the cache's sets. */
static inline int64_t hr_skewed_pitch(int64_t length) {
    return (hr_round_up(length, 16) + 16) | 16;
}

/* For the driver's two files. */
void hr_pack_gemm(const hr_gemm *gemm, const void *b, char *packed);

#endif
