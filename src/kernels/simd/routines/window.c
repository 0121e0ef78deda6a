/* Depthwise convolution and pooling: a vector of channels at a time, along one output row. */
#include "base/integer.h"
#include "kernels/simd/routines/declarations.h"

enum { RUN = 8 }; /* outputs that share their loads */

HR_INLINE const float *tap_row(const hr_window_row *row, int64_t index) {
    int64_t offset = index * row->row_step;
    return row->x +
           (row->ring_end && offset >= row->ring_end - row->x ? offset - row->ring_size : offset);
}

/* Bit j of `inside` says that column j of those that the run reads is in the input. Each is loaded
 * once per row of taps, and goes to every output that reads it. */
HR_INLINE void convolve_run(int kernel, int stride, uint32_t inside, int64_t outputs,
                            const hr_window_row *row, int64_t out) {
    const int64_t pitch = row->pitch, channels = row->channels, tap_rows = row->tap_rows;
    const int64_t first = (out * stride - row->pad) * pitch;
    const hr_store finish = row->store;
    for (int64_t next = 0; next < channels; next += LANES) {
        int64_t c = hr_min(next, channels - LANES); /* the last vector may repeat some channels */
        vec sums[RUN], bias = finish.bias ? load(finish.bias + c) : splat(0);
        HR_UNROLL
        for (int i = 0; i < RUN; i++) sums[i] = bias;
        const float *weights = row->weights + c;
        for (int64_t r = 0; r < tap_rows; r++) {
            vec taps[7];
            HR_UNROLL
            for (int t = 0; t < kernel; t++, weights += pitch) taps[t] = load(weights);
            const float *x = tap_row(row, r) + c;
            int64_t at = first;
            /* Hides that the mask is the same for every row, or each bit would get a stack slot. */
            if (!__builtin_constant_p(inside)) __asm__ volatile("" : "+r"(inside));
            HR_UNROLL
            for (int j = 0; j < (RUN - 1) * stride + kernel; j++, at += pitch) {
                if (!(inside >> j & 1)) continue;
                vec column = load(x + at);
                HR_UNROLL
                for (int t = 0; t < kernel; t++)
                    if (j >= t && (j - t) % stride == 0 && (j - t) / stride < RUN)
                        sums[(j - t) / stride] += column * taps[t];
            }
        }
        float *y = row->y + out * pitch + c;
        HR_UNROLL
        for (int i = 0; i < RUN; i++)
            if (i < outputs)
                store(y + i * pitch,
                      finish.clamps ? clamp(sums[i], finish.low, finish.high) : sums[i]);
    }
}

HR_INLINE void convolve_row(int kernel, int stride, const hr_window_row *row) {
    const int span = (RUN - 1) * stride + kernel;
    for (int64_t out = 0; out < row->out_width; out += RUN) {
        int64_t outputs = hr_min(RUN, row->out_width - out), start = out * stride - row->pad;
        int64_t begin = hr_clamp(-start, 0, span),
                end = hr_clamp(row->in_width - start, begin, (outputs - 1) * stride + kernel);
        if (begin == 0 && end == span)
            convolve_run(kernel, stride, UINT32_MAX, RUN, row, out);
        else
            convolve_run(kernel, stride, end > begin ? (1u << end) - (1u << begin) : 0, outputs,
                         row, out);
    }
}

typedef enum reduction { WEIGHTED, LARGEST, AVERAGE } reduction;

/* One output pixel, `vectors` vectors of channels from `c` on, of which the last has `last`. */
HR_INLINE void reduce_pixel(reduction kind, int vectors, int64_t last, const hr_window_row *row,
                            int64_t out, int64_t first_tap, int64_t end_tap, int64_t c) {
    vec results[4];
    const int64_t pitch = row->pitch, start = out * row->stride - row->pad;
    HR_UNROLL
    for (int v = 0; v < vectors; v++)
        results[v] = kind == WEIGHTED && row->store.bias
                         ? load_some(row->store.bias + c + v * LANES, last)
                         : splat(kind == LARGEST ? -INFINITY : 0);
    for (int64_t r = 0; r < row->tap_rows; r++) {
        for (int64_t t = first_tap; t < end_tap; t++) {
            const float *x = tap_row(row, r) + (start + t * row->dilation) * pitch + c;
            HR_UNROLL
            for (int v = 0; v < vectors; v++) {
                vec value = load_some(x + v * LANES, last);
                if (kind == WEIGHTED)
                    value *= load_some(row->weights + (r * row->kernel + t) * pitch + c + v * LANES,
                                       last);
                results[v] = kind == LARGEST ? at_least(results[v], value) : results[v] + value;
            }
        }
    }
    HR_UNROLL
    for (int v = 0; v < vectors; v++) {
        if (kind == AVERAGE) results[v] *= row->scales[out];
        if (kind == WEIGHTED && row->store.clamps)
            results[v] = clamp(results[v], row->store.low, row->store.high);
        store_some(row->y + out * pitch + c + v * LANES, results[v], last);
    }
}

HR_INLINE void reduce_row(reduction kind, const hr_window_row *shared) {
    const hr_window_row copy = *shared, *row = &copy; /* which no store can be taken to change */
    for (int64_t out = 0; out < row->out_width; out++) {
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

void HR_ROUTINE(depthwise)(const hr_window_row *row) {
    int64_t kernel = row->dilation == 1 && row->channels >= LANES ? row->kernel : 0;
    if (kernel == 3 && row->stride == 1)
        convolve_row(3, 1, row);
    else if (kernel == 3 && row->stride == 2)
        convolve_row(3, 2, row);
    else if (kernel == 5 && row->stride == 1)
        convolve_row(5, 1, row);
    else if (kernel == 5 && row->stride == 2)
        convolve_row(5, 2, row);
    else if (kernel == 7 && row->stride == 1)
        convolve_row(7, 1, row);
    else
        reduce_row(WEIGHTED, row);
}

void HR_ROUTINE(max_pool)(const hr_window_row *row) {
    reduce_row(LARGEST, row);
}

void HR_ROUTINE(average_pool)(const hr_window_row *row) {
    reduce_row(AVERAGE, row);
}
