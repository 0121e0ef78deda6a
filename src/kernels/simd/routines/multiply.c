/* The matrix product: a register tile of six rows by two vectors, swept down each panel of b. Where
 * one vector would be left over, the last tile is four rows by three. */
#include "base/integer.h"
#include "kernels/simd/routines/declarations.h"

enum { PANEL = 2 * LANES, MOST_SUMS = 2 * HR_TILE_ROWS, UNROLLED = 4, CACHE_LINE = 64 };

/* One strip of columns of the product. */
typedef struct sweep {
    int64_t column, width;
    const float *b;
    /* The next panel is fetched a little at each turn of the inner loop: large models stream their
     * weights from memory, and each is used by too few tiles to wait for. */
    uintptr_t ahead, ahead_step;
    const float *bias;
    uintptr_t to_residual; /* from the result, in bytes */
} sweep;

typedef struct tile_shape {
    int rows, vectors;
    int64_t last;  /* the number of columns in the last vector */
    bool is_plain; /* `a` is a matrix, whose rows are whole turns of the inner loop */
} tile_shape;

HR_INLINE int64_t columns_in(tile_shape shape, int vector) {
    return vector + 1 < shape.vectors ? LANES : shape.last;
}

HR_INLINE void accumulate(tile_shape shape, vec *sums, const float *const *a, int64_t k,
                          const float *b, int64_t panel_stride) {
    vec columns[3];
    HR_UNROLL
    for (int v = 0; v < shape.vectors; v++)
        columns[v] = load(b + (v < 2 ? v * LANES : panel_stride));
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        vec factor = splat(a[r][k]);
        HR_UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            int i = r * shape.vectors + v;
            sums[i] = add_product(sums[i], factor, columns[v]);
        }
    }
}

/* Where a tile reads and writes. Its rows of `a` start `origin` after `starts`. */
typedef struct place {
    const float *starts[HR_TILE_ROWS];
    int64_t origin;
    float *c;
} place;

HR_INLINE place place_of(tile_shape shape, const hr_product *p, const sweep *s, int64_t row) {
    place at = {.origin = shape.is_plain ? *p->segment_offsets : 0,
                .c = p->c + row * p->c_pitch + s->column};
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        if (!shape.is_plain && p->row_offsets)
            at.starts[r] = p->a + p->row_offsets[row + r];
        else
            at.starts[r] = r ? at.starts[r - 1] + p->a_pitch : p->a + row * p->a_pitch;
        HR_HIDE(at.starts[r]);
    }
    return at;
}

HR_INLINE void sum_tile(tile_shape shape, const hr_product *p, sweep *s, const place *at,
                        vec *sums) {
    /* Few sums cannot hide the latency of a multiply-add, so those alternate with a second set. */
    const int count = shape.rows * shape.vectors;
    const int alternating = count <= MOST_SUMS / 2 ? count : 0;
    vec others[MOST_SUMS] = {0};
    const float *b = s->b;
    uintptr_t ahead = s->ahead;
    const int64_t depth = p->depth, stride = p->panel_stride;
    for (int64_t segment = 0; segment < (shape.is_plain ? 1 : p->segment_count); segment++) {
        int64_t k = shape.is_plain ? at->origin : p->segment_offsets[segment];
        const int64_t end = k + depth, unrolled_end = k + (depth & -UNROLLED);
        if (shape.is_plain && k == unrolled_end) __builtin_unreachable();
        for (; k != unrolled_end; k += UNROLLED, b += UNROLLED * PANEL, ahead += s->ahead_step) {
            /* NOLINTBEGIN(performance-no-int-to-ptr): it may run past the weights. */
            __builtin_prefetch((const void *)ahead, 0, 2);
            if (shape.vectors == 3) __builtin_prefetch((const float *)ahead + stride, 0, 2);
            /* NOLINTEND(performance-no-int-to-ptr) */
            HR_UNROLL
            for (int i = 0; i < UNROLLED; i++)
                accumulate(shape, alternating && i % 2 ? others : sums, at->starts, k + i,
                           b + i * PANEL, stride);
        }
        for (; !shape.is_plain && k != end; k++, b += PANEL)
            accumulate(shape, sums, at->starts, k, b, stride);
    }
    s->ahead = ahead;
    HR_UNROLL
    for (int i = 0; i < alternating; i++) sums[i] += others[i];
}

HR_INLINE float *next_row(float **row, int r, int64_t pitch) {
    if (r) *row += pitch;
    HR_HIDE(*row);
    return *row;
}

HR_INLINE void multiply_tile(tile_shape shape, const hr_product *p, sweep *s, const place *at) {
    const int vectors = shape.vectors;
    vec sums[MOST_SUMS];
    HR_UNROLL
    for (int v = 0; v < vectors; v++) {
        vec bias = load_some(s->bias + v * LANES, columns_in(shape, v));
        HR_UNROLL
        for (int r = 0; r < shape.rows; r++) sums[r * vectors + v] = bias;
    }
    float *rows =
        (float *)((uintptr_t)at->c + s->to_residual); /* NOLINT(performance-no-int-to-ptr) */
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) __builtin_prefetch(next_row(&rows, r, p->c_pitch));

    sum_tile(shape, p, s, at, sums);

    if (p->store.residual) {
        rows = (float *)((uintptr_t)at->c + s->to_residual); /* NOLINT(performance-no-int-to-ptr) */
        HR_UNROLL
        for (int r = 0; r < shape.rows; r++) {
            const float *residual = next_row(&rows, r, p->c_pitch);
            HR_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r * vectors + v] += load_some(residual + v * LANES, columns_in(shape, v));
        }
    }
    clamp_all(sums, shape.rows * vectors, &p->store);
    const int64_t pitch = p->c_pitch;
    rows = at->c;
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        float *c = next_row(&rows, r, pitch);
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            store_some(c + v * LANES, sums[r * vectors + v], columns_in(shape, v));
    }
}

HR_INLINE void multiply_at(tile_shape shape, const hr_product *p, sweep *s, int64_t row) {
    const place at = place_of(shape, p, s, row);
    multiply_tile(shape, p, s, &at);
}

HR_INLINE void sweep_matrix(tile_shape shape, const hr_product *p, sweep *s, int64_t rows) {
    place at = place_of(shape, p, s, 0);
    /* These wait in memory, and leave the registers to the inner loop. */
    volatile int64_t a_step = shape.rows * p->a_pitch, c_step = shape.rows * p->c_pitch,
                     left = rows;
    do {
        multiply_tile(shape, p, s, &at);
        at.origin += a_step;
        at.c += c_step;
    } while ((left -= shape.rows) > 0);
}

__attribute__((noinline)) static void sweep_matrix_full(const hr_product *p, sweep *s,
                                                        int64_t rows) {
    sweep_matrix((tile_shape){HR_TILE_ROWS, 2, LANES, true}, p, s, rows);
}
__attribute__((noinline)) static void sweep_matrix_triple(const hr_product *p, sweep *s,
                                                          int64_t rows) {
    sweep_matrix((tile_shape){4, 3, LANES, true}, p, s, rows);
}

HR_INLINE void sweep_strip(int vectors, int64_t last, const hr_product *p, sweep *s) {
    const int tallest = vectors == 3 ? 4 : HR_TILE_ROWS;
    /* Two middling tiles keep the units busier than a whole one and a sliver. */
    int64_t row = 0, rest = p->rows % tallest;
    int64_t whole =
        p->rows - rest - (p->rows > tallest && rest && rest <= tallest / 3 ? tallest : 0);
    if (whole && vectors > 1 && last == LANES && p->segment_count == 1 && !p->row_offsets &&
        p->depth > 0 && p->depth % UNROLLED == 0)
        (vectors == 2 ? sweep_matrix_full : sweep_matrix_triple)(p, s, row = whole);
    for (; row < whole; row += tallest)
        multiply_at((tile_shape){tallest, vectors, last}, p, s, row);
    for (int64_t rows; row < p->rows; row += rows) {
        rows = p->rows - row > tallest ? tallest / 2 + 1 : p->rows - row;
        if (rows == 1)
            multiply_at((tile_shape){1, vectors, last}, p, s, row);
        else if (rows == 2)
            multiply_at((tile_shape){2, vectors, last}, p, s, row);
        else if (rows == 3 || vectors == 3)
            multiply_at((tile_shape){3, vectors, last}, p, s, row);
        else if (rows == 4)
            multiply_at((tile_shape){4, vectors, last}, p, s, row);
        else
            multiply_at((tile_shape){5, vectors, last}, p, s, row);
    }
}

__attribute__((noinline)) static void sweep_full(const hr_product *p, sweep *s) {
    sweep_strip(2, LANES, p, s);
}
__attribute__((noinline)) static void sweep_triple(const hr_product *p, sweep *s) {
    sweep_strip(3, LANES, p, s);
}
__attribute__((noinline)) static void sweep_wide(const hr_product *p, sweep *s) {
    sweep_strip(2, s->width - LANES, p, s);
}
__attribute__((noinline)) static void sweep_narrow(const hr_product *p, sweep *s) {
    sweep_strip(1, s->width, p, s);
}

void HR_ROUTINE(multiply)(const hr_product *p) {
    int64_t tiles = hr_ceil_div(p->rows, HR_TILE_ROWS);
    int64_t step =
        hr_min(CACHE_LINE, hr_ceil_div((int64_t)sizeof(float) * PANEL * UNROLLED, tiles));
    static const float no_bias[3 * LANES];
    const uintptr_t to_residual =
        p->store.residual ? (uintptr_t)p->store.residual - (uintptr_t)p->c : 0;
    const float *b = p->b;
    for (int64_t column = 0, width; column < p->columns; column += width) {
        int64_t rest = p->columns - column;
        width = rest == 3 * LANES ? rest : hr_min(PANEL, rest);
        const float *next = width < rest ? b + p->panel_stride : p->next_b;
        sweep s = {column,
                   width,
                   b,
                   (uintptr_t)(next ? next : b),
                   next ? (uintptr_t)step : 0,
                   p->store.bias ? p->store.bias + column : no_bias,
                   to_residual};
        if (width == PANEL)
            sweep_full(p, &s);
        else if (width > PANEL)
            sweep_triple(p, &s);
        else if (width > LANES)
            sweep_wide(p, &s);
        else
            sweep_narrow(p, &s);
        b = next;
    }
}
