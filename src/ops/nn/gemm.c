#include "ops/nn/gemm.h"

#include <string.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "tensor/dtype.h"

enum {
    TILE_ROWS = 4,
    PANEL_BYTES = 32, /* a row of a panel of b: two vectors of the baseline instruction set */
    PANEL_DEPTH = 256,
    BLOCK_ROWS = 128, /* of the part of c that a thread takes at a time */
    BLOCK_COLUMNS = 64,
    THIN_BLOCK_COLUMNS = 256
};

typedef enum method { BY_TILES, BY_ROWS, BY_DOTS } method;
typedef void adder(const hr_gemm *gemm);

#define TEMPLATE "ops/nn/gemm.inc"
#include "ops/common/each_float.inc"

#define T uint32_t
#define TYPED(name) name##_u32
#include TEMPLATE
#undef T
#undef TYPED

#define T uint64_t
#define TYPED(name) name##_u64
#include TEMPLATE

typedef struct blocks {
    const hr_gemm *gemm;
    adder *add;
    int64_t columns, count_down;
} blocks;

static method method_of(const hr_gemm *g) {
    bool has_few_rows = g->m < TILE_ROWS - 1;
    if ((has_few_rows || g->n == 1) && g->a.column_stride == 1 && g->b.row_stride == 1)
        return BY_DOTS;
    return has_few_rows && g->b.column_stride == 1 ? BY_ROWS : BY_TILES;
}

static adder *const *adders_of(hr_dtype dtype) {
    if (hr_dtype_is_float(dtype)) return FOR_FLOAT(dtype, adders);
    return hr_dtype_size(dtype) == sizeof(uint32_t) ? adders_u32 : adders_u64;
}

static void multiply_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const blocks *all = argument;
    const hr_gemm *whole = all->gemm;
    int64_t size = (int64_t)hr_dtype_size(whole->dtype);
    for (int64_t block = begin; block < end; block++) {
        int64_t i = block % all->count_down * BLOCK_ROWS,
                j = block / all->count_down * all->columns;
        hr_gemm part = *whole;
        part.m = hr_min(BLOCK_ROWS, whole->m - i);
        part.n = hr_min(all->columns, whole->n - j);
        part.c = (char *)whole->c + (i * whole->c_stride + j) * size;
        for (int64_t row = 0; !whole->accumulates && row < part.m; row++)
            memset((char *)part.c + row * part.c_stride * size, 0, (size_t)(part.n * size));
        if (whole->k == 0) continue;
        part.a.data = (const char *)whole->a.data + i * whole->a.row_stride * size;
        part.b.data = (const char *)whole->b.data + j * whole->b.column_stride * size;
        all->add(&part);
    }
}

void hr_gemm_run(const hr_gemm *gemm) {
    method way = method_of(gemm);
    blocks all = {gemm, adders_of(gemm->dtype)[way],
                  way == BY_ROWS ? THIN_BLOCK_COLUMNS : BLOCK_COLUMNS,
                  hr_ceil_div(gemm->m, BLOCK_ROWS)};
    int64_t cost = hr_min(gemm->m, BLOCK_ROWS) * hr_min(gemm->n, all.columns) * (gemm->k / 4 + 1);
    hr_parallel_for(all.count_down * hr_ceil_div(gemm->n, all.columns), cost, multiply_blocks,
                    &all);
}
