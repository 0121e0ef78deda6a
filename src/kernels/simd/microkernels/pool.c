/* Pooling: a few vectors of channels at a time, along one output row. */
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/fold.h"

typedef enum reduction { LARGEST, AVERAGE } reduction;

HR_INLINE vec reduced(reduction kind, vec so_far, vec x) {
    return joined(kind == AVERAGE ? HR_FOLD_SUM : HR_FOLD_MAX, so_far, x);
}

/* It divides, so that the mean of equal values is that value. */
HR_INLINE vec result_of(reduction kind, const hr_window_row *row, int64_t out, vec x) {
    return kind == AVERAGE ? x / (row->divisors[out] * row->row_divisor) : x;
}

HR_INLINE const float *tap_row(const hr_window_row *row, int64_t r) {
    return row->x + (r * row->row_step - (r < row->rows_to_wrap ? 0 : row->ring_size));
}

/* One output pixel, `vectors` vectors of channels from `c` on, of which the last has `last`. */
HR_INLINE void reduce_pixel(reduction kind, int vectors, int64_t last, const hr_window_row *row,
                            int64_t out, int64_t first_tap, int64_t end_tap, int64_t c) {
    vec results[4];
    const int64_t pitch = row->pitch, start = out * row->stride - row->pad;
    HR_UNROLL
    for (int v = 0; v < vectors; v++) results[v] = splat(kind == LARGEST ? -INFINITY : 0);
    for (int64_t r = 0; r < row->tap_rows; r++) {
        for (int64_t t = first_tap; t < end_tap; t++) {
            const float *x = tap_row(row, r) + (start + t * row->dilation) * pitch + c;
            HR_UNROLL
            for (int v = 0; v < vectors; v++)
                results[v] = reduced(kind, results[v], load_some(x + v * LANES, last));
        }
    }
    HR_UNROLL
    for (int v = 0; v < vectors; v++)
        store_some(row->y + out * row->y_pitch + c + v * LANES,
                   result_of(kind, row, out, results[v]), last);
}

/* Outputs [first, end), whose square windows lie inside the input, on whole vectors. */
HR_INLINE void reduce_squares(reduction kind, int side, const hr_window_row *row, int64_t first,
                              int64_t end) {
    const int64_t pitch = row->pitch;
    const float *const rows[] = {row->x, tap_row(row, 1), tap_row(row, side - 1)};
    for (int64_t out = first; out < end; out++) {
        const int64_t start = (out * row->stride - row->pad) * pitch;
        for (int64_t c = 0; c < row->channels; c += LANES) {
            vec result = load(rows[0] + start + c);
            HR_UNROLL
            for (int i = 1; i < side * side; i++)
                result = reduced(kind, result, load(rows[i / side] + start + c + i % side * pitch));
            store(row->y + out * row->y_pitch + c, result_of(kind, row, out, result));
        }
    }
}

HR_INLINE void reduce_any(reduction kind, const hr_window_row *row, int64_t first, int64_t end) {
    for (int64_t out = first; out < end; out++) {
        int64_t start = out * row->stride - row->pad, first_tap = 0, end_tap = row->kernel, c = 0;
        if (start < 0) first_tap = hr_ceil_div(-start, row->dilation);
        if (start + (end_tap - 1) * row->dilation >= row->in_width)
            end_tap = hr_ceil_div(hr_max(row->in_width - start, 0), row->dilation);
        for (; c + 4 * LANES <= row->channels; c += 4 * LANES)
            reduce_pixel(kind, 4, LANES, row, out, first_tap, end_tap, c);
        for (; c + 2 * LANES <= row->channels; c += 2 * LANES)
            reduce_pixel(kind, 2, LANES, row, out, first_tap, end_tap, c);
        for (; c < row->channels; c += LANES)
            reduce_pixel(kind, 1, row->channels - c, row, out, first_tap, end_tap, c);
    }
}

HR_INLINE void reduce_row(reduction kind, const hr_window_row *shared) {
    const hr_window_row copy = *shared, *row = &copy; /* which no store can be taken to change */
    const int64_t side = row->kernel;
    int64_t first = 0, end = 0;
    if ((side == 2 || side == 3) && row->tap_rows == side && row->dilation == 1 &&
        row->channels % LANES == 0 && row->in_width >= side) {
        first = hr_min(hr_ceil_div(hr_max(row->pad, 0), row->stride), row->out_width);
        end = hr_min((row->in_width - side + row->pad) / row->stride + 1, row->out_width);
        if (side == 2)
            reduce_squares(kind, 2, row, first, end);
        else
            reduce_squares(kind, 3, row, first, end);
    }
    reduce_any(kind, row, 0, first);
    reduce_any(kind, row, hr_max(first, end), row->out_width);
}

void HR_FOR_ISA(max_pool)(const hr_window_row *row) {
    reduce_row(LARGEST, row);
}

void HR_FOR_ISA(average_pool)(const hr_window_row *row) {
    reduce_row(AVERAGE, row);
}

HR_INLINE void filter_vectors(bool is_largest, int vectors, const hr_line_filter *f,
                              int64_t first) {
    vec sums[8];
    HR_UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = splat(is_largest ? -INFINITY : f->bias);
    for (int64_t t = 0; t < f->taps; t++) {
        const float *x = f->x + f->offsets[t] + first;
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] = is_largest ? reduced(LARGEST, sums[v], load(x + v * LANES))
                                 : sums[v] + load(x + v * LANES) * f->weights[t];
    }
    HR_UNROLL
    for (int v = 0; v < vectors; v++, first += LANES) {
        if (f->divisors)
            sums[v] /=
                load_end(f->divisors + first, hr_min(f->length - first, LANES), 1) * f->row_divisor;
        store_some(f->y + first, sums[v], f->length - first);
    }
}

HR_INLINE void filter_line(bool is_largest, hr_line_filter f) {
    int64_t i = 0;
    for (; i + 7 * LANES < f.length; i += 8 * LANES) filter_vectors(is_largest, 8, &f, i);
    for (; i + 2 * LANES < f.length; i += 3 * LANES) filter_vectors(is_largest, 3, &f, i);
    for (; i < f.length; i += LANES) filter_vectors(is_largest, 1, &f, i);
}

void HR_FOR_ISA(filter_line)(const hr_line_filter *filter) {
    if (filter->weights)
        filter_line(false, *filter);
    else
        filter_line(true, *filter);
}
