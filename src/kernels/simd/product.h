/* What the kernels that are matrix products share: packing, and blocking for caches and threads. */
#ifndef HR_KERNELS_SIMD_PRODUCT_H
#define HR_KERNELS_SIMD_PRODUCT_H

#include "base/integer.h"
#include "kernels/simd/simd.h"

enum { HR_MOST_BLOCK_ROWS = 240 };

/* The floats of a packed matrix. */
static inline int64_t hr_packed_size(const hr_simd *simd, int64_t depth, int64_t columns) {
    return depth * hr_round_up(columns, hr_panel_width(simd));
}

/* Packs a strided tensor whose last axis is the columns, and whose others together are the depth.
 * It need not be aligned. */
void hr_pack_panels(const hr_simd *simd, const hr_tensor *matrix, float *packed);

/* The same for element (k, n) at data[k * depth_step + n * column_step]. */
void hr_pack_matrix(const hr_simd *simd, const void *data, int64_t depth, int64_t depth_step,
                    int64_t columns, int64_t column_step, float *packed);

/* A product of plain matrices, but for the pointers and the store. */
hr_product hr_plain_product(int64_t rows, int64_t columns, int64_t depth, int64_t panel_width);

/* As the routine, in as many passes over the depth as keep the operands in cache. */
void hr_multiply(const hr_simd *simd, const hr_product *product);

/* A product cut into tasks. */
typedef struct hr_blocking {
    int64_t rows, columns;
    int64_t block_rows, block_columns, row_blocks, column_blocks;
    bool splits_columns; /* neighbouring tasks share columns rather than rows */
    int64_t task_cost;
} hr_blocking;

typedef struct hr_block {
    int64_t row, rows, column, columns;
} hr_block;

/* `copies` such products run in the same parallel loop. */
hr_blocking hr_plan_blocks(const hr_simd *simd, int64_t rows, int64_t columns, int64_t depth,
                           int64_t copies);
static inline int64_t hr_task_count(const hr_blocking *blocking) {
    return blocking->row_blocks * blocking->column_blocks;
}
hr_block hr_block_of(const hr_blocking *blocking, int64_t task);

/* Narrows `product` to a block, given the packed matrix. It leaves a, c and the store to the
 * caller. */
void hr_aim_at_block(const hr_simd *simd, const hr_blocking *blocking, hr_block block,
                     const float *packed, hr_product *product);

/* The cost of multiply-adds, in the units of base/parallel.h. */
static inline int64_t hr_cost_of_products(int64_t count) {
    return count / 4 + 1;
}

#endif
