/* An elementwise step cut into tiles that fit in cache. A tile is several whole rows along the
 * last axis but one of a walk, or part of one row. Operand 0 is the output, and 1 + i is port i. */
#ifndef HR_KERNELS_SIMD_TILING_H
#define HR_KERNELS_SIMD_TILING_H

#include "base/integer.h"
#include "graph/kernel.h"
#include "tensor/walk.h"

typedef struct hr_tiling {
    hr_walk walk;
    int64_t band, length;  /* the sizes of the walk's last two axes */
    int64_t rows, columns; /* of a whole tile */
    int64_t down, across;  /* how many tiles a band has */
} hr_tiling;

typedef struct hr_tile {
    hr_cursor at;
    int64_t rows, columns;
} hr_tile;

/* For `reshape`. A tile has at most `size` elements. */
static inline void hr_tiling_init(hr_tiling *t, const hr_binding *binding, int64_t size) {
    hr_walk_init(&t->walk, binding->out[0]);
    for (int i = 0; i < binding->step->input_count; i++) hr_walk_add(&t->walk, binding->in[i]);
    hr_walk_simplify(&t->walk);
    t->length = hr_walk_length(&t->walk);
    t->band = t->walk.rank > 1 ? t->walk.dims[t->walk.rank - 2] : 1;
    t->columns = hr_min(t->length, size);
    t->rows = hr_min(t->band, size / t->columns);
    t->down = hr_ceil_div(t->band, t->rows);
    t->across = hr_ceil_div(t->length, t->columns);
}

static inline int64_t hr_tile_count(const hr_tiling *t) {
    return hr_walk_rows(&t->walk) / t->band * t->down * t->across;
}

/* The distance between the rows of a tile. */
static inline int64_t hr_tile_pitch(const hr_tiling *t, int operand) {
    return t->walk.rank > 1 ? t->walk.strides[operand][t->walk.rank - 2] : 0;
}

static inline void hr_find_tile(const hr_tiling *t, int64_t index, hr_tile *out_tile) {
    const int64_t strip = index / t->across, row = strip % t->down * t->rows,
                  column = index % t->across * t->columns;
    hr_walk_seek(&t->walk, strip / t->down * t->band + row, &out_tile->at);
    for (int k = 0; k < t->walk.operand_count; k++)
        out_tile->at.offsets[k] += column * hr_walk_step(&t->walk, k);
    out_tile->rows = hr_min(t->rows, t->band - row);
    out_tile->columns = hr_min(t->columns, t->length - column);
}

#endif
