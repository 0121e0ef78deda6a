#include "kernels/simd/product.h"

#include "base/parallel.h"
#include "tensor/copy.h"
#include "tensor/layout.h"

/* For an L1 cache of 32 KB and an L2 of 512 KB or more. Sizes are in floats. */
enum {
    DEEPEST_PASS = 384,          /* keeps one panel of b in L1 */
    RESIDENT_WEIGHTS = 40 << 10, /* up to which all of b stays in L2 */
    SMALL_BLOCK = 6 << 10,       /* of a, and of c, while b does */
    LARGE_BLOCK = 52 << 10,      /* of a, in L2 while b streams past */
    WIDEST_BLOCK = 256,
    TASKS_PER_THREAD = 4
};

static void pack_part(const hr_tensor *matrix, int64_t first, int64_t panels, int64_t width,
                      int64_t panel, float *packed) {
    int rank = matrix->shape.rank;
    hr_tensor from = {.data = (char *)matrix->data +
                              first * matrix->strides[rank - 1] * (int64_t)sizeof(float),
                      .dtype = HR_F32,
                      .shape = {rank + 1, {panels}},
                      .strides = {panel * matrix->strides[rank - 1]}};
    memcpy(from.shape.dims + 1, matrix->shape.dims, rank * sizeof(int64_t));
    memcpy(from.strides + 1, matrix->strides, rank * sizeof(int64_t));
    from.shape.dims[rank] = panel;
    hr_tensor to = hr_tensor_describe(HR_F32, &from.shape, packed);
    from.shape.dims[rank] = to.shape.dims[rank] = width;
    hr_tensor_copy(&to, &from);
}

void hr_pack_panels(const hr_simd *simd, const hr_tensor *matrix, float *packed) {
    int rank = matrix->shape.rank;
    int64_t panel = hr_panel_width(simd), columns = matrix->shape.dims[rank - 1],
            whole = columns / panel * panel;
    int64_t depth = hr_shape_product(&matrix->shape, 0, rank - 1);
    if (whole) pack_part(matrix, 0, whole / panel, panel, panel, packed);
    if (whole == columns) return;
    memset(packed + whole * depth, 0, (size_t)(depth * panel) * sizeof(float));
    pack_part(matrix, whole, 1, columns - whole, panel, packed + whole * depth);
}

void hr_pack_matrix(const hr_simd *simd, const void *data, int64_t depth, int64_t depth_step,
                    int64_t columns, int64_t column_step, float *packed) {
    hr_tensor matrix = {.data = (void *)data,
                        .dtype = HR_F32,
                        .shape = {2, {depth, columns}},
                        .strides = {depth_step, column_step}};
    hr_pack_panels(simd, &matrix, packed);
}

hr_product hr_plain_product(int64_t rows, int64_t columns, int64_t depth, int64_t panel_width) {
    static const int64_t one_segment[] = {0};
    return (hr_product){.rows = rows,
                        .columns = columns,
                        .depth = depth,
                        .a_pitch = depth,
                        .segment_offsets = one_segment,
                        .segment_count = 1,
                        .panel_stride = depth * panel_width,
                        .c_pitch = columns};
}

void hr_multiply(const hr_simd *simd, const hr_product *product) {
    int64_t depth = product->depth, segments = product->segment_count, total = depth * segments;
    if (total <= DEEPEST_PASS + DEEPEST_PASS / 2 || product->rows <= 2 * (int64_t)HR_TILE_ROWS) {
        simd->multiply(product);
        return;
    }
    /* A pass is part of one long segment, or several short ones. */
    int64_t pass_depth =
        depth > DEEPEST_PASS ? hr_round_up(hr_even_part(depth, DEEPEST_PASS), 16) : depth;
    int64_t pass_segments = depth > DEEPEST_PASS ? 1 : hr_even_part(segments, DEEPEST_PASS / depth);
    hr_product pass = *product;
    for (int64_t done = 0; done < total;) {
        int64_t segment = done / depth, k = done % depth;
        pass.a = product->a + k;
        pass.depth = hr_min(pass_depth, depth - k);
        pass.segment_offsets = product->segment_offsets + segment;
        pass.segment_count = hr_min(pass_segments, segments - segment);
        pass.b = product->b + done * hr_panel_width(simd);
        done += pass.depth * pass.segment_count;
        pass.next_b = done < total ? product->b + done * hr_panel_width(simd) : product->next_b;
        pass.store.clamps = product->store.clamps && done == total;
        simd->multiply(&pass);
        pass.store.bias = NULL;
        pass.store.residual = pass.c;
    }
}

hr_blocking hr_plan_blocks(const hr_simd *simd, int64_t rows, int64_t columns, int64_t depth,
                           int64_t copies) {
    const int64_t panel = hr_panel_width(simd), tile = HR_TILE_ROWS,
                  pass = hr_min(depth, DEEPEST_PASS);
    bool is_resident = depth * columns <= RESIDENT_WEIGHTS;
    int64_t most_rows = is_resident ? SMALL_BLOCK / hr_max(pass, columns) : LARGE_BLOCK / pass;
    hr_blocking b = {
        .rows = rows,
        .columns = columns,
        .block_rows = hr_round_up(
            hr_even_part(rows, hr_clamp(most_rows, 4 * tile, HR_MOST_BLOCK_ROWS) / tile * tile),
            tile),
        .block_columns =
            hr_round_up(hr_even_part(columns, is_resident ? columns : WIDEST_BLOCK), panel),
        .splits_columns = columns > rows};
    int64_t threads = hr_threads_for(hr_cost_of_products(rows * columns * depth * copies));
    for (;;) {
        b.row_blocks = hr_ceil_div(rows, b.block_rows);
        b.column_blocks = hr_ceil_div(columns, b.block_columns);
        if (threads == 1 || hr_task_count(&b) * copies >= TASKS_PER_THREAD * threads) break;
        bool can_narrow = b.block_columns > panel, can_shorten = b.block_rows > 2 * tile;
        if (can_narrow && (!can_shorten || b.block_columns > b.block_rows))
            b.block_columns = hr_round_up(b.block_columns / 2, panel);
        else if (can_shorten)
            b.block_rows = hr_round_up(b.block_rows / 2, tile);
        else
            break;
    }
    /* With few rows, reading the weights is the cost. */
    b.task_cost = hr_cost_of_products(hr_max(hr_min(b.block_rows, rows), 2) *
                                      hr_min(b.block_columns, columns) * depth);
    return b;
}

hr_block hr_block_of(const hr_blocking *b, int64_t task) {
    int64_t row =
        (b->splits_columns ? task % b->row_blocks : task / b->column_blocks) * b->block_rows;
    int64_t column =
        (b->splits_columns ? task / b->row_blocks : task % b->column_blocks) * b->block_columns;
    return (hr_block){row, hr_min(b->block_rows, b->rows - row), column,
                      hr_min(b->block_columns, b->columns - column)};
}

void hr_aim_at_block(const hr_simd *simd, const hr_blocking *blocking, hr_block block,
                     const float *packed, hr_product *product) {
    int64_t panel = hr_panel_width(simd), end = block.column + block.columns;
    bool stays = blocking->splits_columns && block.row + block.rows < blocking->rows;
    product->rows = block.rows;
    product->columns = block.columns;
    product->b = packed + block.column / panel * product->panel_stride;
    product->next_b = stays                     ? product->b
                      : end < blocking->columns ? packed + end / panel * product->panel_stride
                                                : packed;
}
