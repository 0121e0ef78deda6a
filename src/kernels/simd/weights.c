#include "kernels/simd/weights.h"

#include "tensor/copy.h"

enum { ROWS_AT_ONCE = 128 };

hr_weights hr_describe_weights(const hr_simd *simd, hr_gemm_format format, int64_t depth,
                               int64_t columns, int64_t fewest_panels) {
    const hr_gemm_tile *tiles = simd->tiles[hr_is_widened(format) ? HR_GEMM_F32 : format];
    const int64_t vectors = hr_ceil_div(columns, simd->lanes);
    int64_t best = 1;
    double least = 0;
    for (int64_t width = 1; width <= HR_WIDEST_TILE && tiles[width - 1].rows; width++) {
        const int64_t rest = vectors % width;
        const double time = (double)(vectors - rest) / tiles[width - 1].speed +
                            (rest ? (double)rest / tiles[rest - 1].speed : 0);
        if (width > 1 && (time >= least || hr_ceil_div(vectors, width) < fewest_panels)) continue;
        best = width;
        least = time;
    }
    return (hr_weights){format, depth, columns, best * simd->lanes};
}

/* The offsets of `count` consecutive indices along some axes. */
static void find_offsets(const hr_view_axis *axes, int64_t first, int64_t count, int64_t *offsets) {
    const hr_view_axis inner = axes[HR_INNER];
    for (int64_t done = 0, run; done < count; done += run) {
        int64_t offset = 0, rest = first + done;
        run = hr_min(count - done, inner.size - rest % inner.size);
        for (int i = HR_INNER; rest; rest /= axes[i--].size)
            offset += rest % axes[i].size * axes[i].step;
        for (int64_t i = 0; i < run; i++) offsets[done + i] = offset + i * inner.step;
    }
}

static void copy_rows(const hr_simd *simd, const hr_weights_view *view, const float *data,
                      int64_t count, hr_rows to) {
    int64_t offsets[ROWS_AT_ONCE];
    for (int64_t k = 0, depth = hr_view_size(view->depth); k < depth; k += ROWS_AT_ONCE) {
        const int64_t rows = hr_min(ROWS_AT_ONCE, depth - k);
        find_offsets(view->depth, k, rows, offsets);
        simd->gather_rows((hr_rows){to.data + k * to.pitch, to.pitch}, data, offsets, rows, count);
    }
}

/* Adds a row to the square, which is first written out if the row lies outside it. */
static inline void add_row(const hr_simd *simd, hr_transposition *square, const float *from,
                           float *to) {
    int64_t k = from - square->from;
    if (k < square->depth || k >= simd->lanes) {
        if (square->depth) simd->transpose(square);
        square->from = from;
        square->depth = k = 0;
    }
    while (square->depth < k) square->rows[square->depth++] = NULL;
    square->rows[square->depth++] = to;
}

/* Goes through the depth in the order of memory: by input channel, and then by tap. */
static void transpose_rows(const hr_simd *simd, const hr_weights_view *view, const float *data,
                           hr_transposition *square, hr_rows to) {
    const hr_view_axis inputs = view->depth[HR_INNER];
    const int64_t taps = hr_view_size(view->depth) / inputs.size;
    const hr_view_axis tap_axes[] = {{1}, view->depth[0], view->depth[1], view->depth[2]};
    const bool is_mirrored = tap_axes[1].step < 0 || tap_axes[2].step < 0 || tap_axes[3].step < 0;
    int64_t offsets[ROWS_AT_ONCE] = {0};
    for (int64_t first = 0; first < taps; first += ROWS_AT_ONCE) {
        const int64_t count = hr_min(ROWS_AT_ONCE, taps - first);
        find_offsets(tap_axes, first, count, offsets);
        for (int64_t input = 0; input < inputs.size; input++)
            for (int64_t i = 0; i < count; i++) {
                const int64_t tap = is_mirrored ? count - 1 - i : i;
                add_row(simd, square, data + input * inputs.step + offsets[tap],
                        to.data + ((first + tap) * inputs.size + input) * to.pitch);
            }
    }
    simd->transpose(square);
}

void hr_pack_columns(const hr_simd *simd, const hr_weights_view *view, const void *data,
                     int64_t column, int64_t count, hr_rows to) {
    const float *from = (const float *)data + view->first;
    const hr_view_axis inner = view->columns[HR_INNER];
    if (inner.step == 1 && column + count <= inner.size) {
        copy_rows(simd, view, from + column, count, to);
        return;
    }
    int64_t offsets[HR_WIDEST_PANEL];
    for (int64_t done = 0; done < count; done += HR_WIDEST_PANEL) {
        hr_transposition square = {from, offsets, hr_min(HR_WIDEST_PANEL, count - done)};
        find_offsets(view->columns, column + done, square.columns, offsets);
        transpose_rows(simd, view, from, &square, (hr_rows){to.data + done, to.pitch});
    }
}

void hr_pack_panels(const hr_simd *simd, const hr_weights_view *view, const void *data,
                    int64_t column, int64_t count, int64_t panel, float *packed) {
    for (int64_t done = 0, depth = hr_view_size(view->depth); done < count; done += panel) {
        const int64_t width = hr_min(panel, count - done);
        hr_pack_columns(simd, view, data, column + done, width,
                        (hr_rows){packed + done * depth, hr_round_up(width, simd->lanes)});
    }
}

void hr_pack_halves(const hr_simd *simd, const hr_weights_view *view, const void *data,
                    int64_t column, int64_t count, void *packed) {
    const hr_view_axis depth = view->depth[HR_INNER], columns = view->columns[HR_INNER];
    const int64_t width = hr_round_up(count, simd->lanes);
    const hr_tensor from = {.data = (char *)data + column * columns.step * 2,
                            .dtype = HR_F16,
                            .shape = {2, {depth.size, count}},
                            .strides = {depth.step, columns.step}},
                    to = {.data = packed,
                          .dtype = HR_F16,
                          .shape = from.shape,
                          .strides = {width, 1}};
    if (count < width) memset(packed, 0, (size_t)(depth.size * width) * 2);
    hr_tensor_copy(&to, &from);
}
