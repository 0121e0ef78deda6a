/* For the gradients of depthwise convolution and pooling: vectors of channels, along a row. */
#include "kernels/simd/microkernels/training/declarations.h"

HR_INLINE void sum_columns(int vectors, int64_t last, float *sums, hr_rows a, hr_rows b,
                           int64_t rows, int64_t c) {
    vec totals[4] = {0};
    for (int64_t r = 0; r < rows; r++, a.data += a.pitch, b.data += b.pitch) {
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            totals[v] +=
                load_some(a.data + c + v * LANES, last) * load_some(b.data + c + v * LANES, last);
    }
    HR_UNROLL
    for (int v = 0; v < vectors; v++) add_some(sums + c + v * LANES, totals[v], last);
}

void HR_FOR_ISA(add_products)(float *sums, hr_rows a, hr_rows b, int64_t rows, int64_t columns) {
    int64_t c = 0;
    for (; c + 4 * LANES <= columns; c += 4 * LANES) sum_columns(4, LANES, sums, a, b, rows, c);
    for (; c + 2 * LANES <= columns; c += 2 * LANES) sum_columns(2, LANES, sums, a, b, rows, c);
    for (; c < columns; c += LANES) sum_columns(1, columns - c, sums, a, b, rows, c);
}

void HR_FOR_ISA(add_scaled)(hr_rows y, hr_rows x, const float *factors, int64_t rows,
                            int64_t columns) {
    for (int64_t r = 0; r < rows; r++, y.data += y.pitch, x.data += x.pitch) {
        int64_t c = 0;
        for (; c + LANES <= columns; c += LANES)
            add_some(y.data + c, load(x.data + c) * load(factors + c), LANES);
        if (c < columns)
            add_some(y.data + c,
                     load_some(x.data + c, columns - c) * load_some(factors + c, columns - c),
                     columns - c);
    }
}

/* The first maximum wins, or else the last NaN. The window starts at offset `first`. */
HR_INLINE void unpool_vectors(int vectors, int64_t last, const hr_unpooling *u, int64_t first,
                              int64_t taps, const float *dy) {
    const int64_t step = u->row.dilation * u->row.pitch;
    vec largest[2], winner[2], gradient[2], number = splat(0);
    HR_UNROLL
    for (int v = 0; v < vectors; v++) {
        largest[v] = splat(-INFINITY);
        winner[v] = number;
        gradient[v] = load_some(dy + v * LANES, last);
    }
    for (int64_t r = 0; r < u->row.tap_rows; r++) {
        const float *x = u->row.x + first + r * u->row.row_step;
        for (int64_t t = 0; t < taps; t++, x += step, number += 1.0f) {
            HR_UNROLL
            for (int v = 0; v < vectors; v++) {
                vec value = load_some(x + v * LANES, last);
                ivec wins =
                    (value > largest[v]) | (value != value); /* NOLINT(misc-redundant-expression) */
                largest[v] = choose(wins, value, largest[v]);
                winner[v] = at_least(winner[v], where(wins, number));
            }
        }
    }
    number = splat(0);
    for (int64_t r = 0; r < u->row.tap_rows; r++) {
        float *dx = u->dx + first + r * u->row.row_step;
        for (int64_t t = 0; t < taps; t++, dx += step, number += 1.0f) {
            HR_UNROLL
            for (int v = 0; v < vectors; v++)
                add_some(dx + v * LANES, where(winner[v] == number, gradient[v]), last);
        }
    }
}

void HR_FOR_ISA(max_pool_gradient)(const hr_unpooling *shared) {
    const hr_unpooling u = *shared; /* which no store can be taken to change */
    const hr_window_row *row = &u.row;
    for (int64_t out = 0; out < row->out_width; out++) {
        int64_t start = out * row->stride - row->pad, taps = row->kernel, c = 0;
        for (; start < 0; start += row->dilation) taps--;
        while (taps > 0 && start + (taps - 1) * row->dilation >= row->in_width) taps--;
        const float *dy = row->y + out * row->pitch;
        for (; c + 2 * LANES <= row->channels; c += 2 * LANES)
            unpool_vectors(2, LANES, &u, start * row->pitch + c, taps, dy + c);
        for (; c < row->channels; c += LANES)
            unpool_vectors(1, row->channels - c, &u, start * row->pitch + c, taps, dy + c);
    }
}
