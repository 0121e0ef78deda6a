/* The products of F(4x4, 3x3) with weights that are transformed in registers: see hr_late_tiles.
 * That takes 24 registers for sums. */
#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/winograd_points.h"

enum { SIDE = 6, TILES = HR_LATE_TILES, TAP_STRIDE = HR_LATE_DEPTH * LANES };

/* One row of positions, whose point is `point` unless it is the first or the last. */
HR_INLINE void multiply_row(bool is_edge, int y, float point, const hr_late_tiles *t,
                            const float *taps, int64_t first_input, int64_t first_tile,
                            uintptr_t *ahead, uintptr_t step) {
    static const float scales[SIDE] = {1 / (A * A * B * B), SCALE_AT_A, SCALE_AT_A,
                                       SCALE_AT_B,          SCALE_AT_B, 1};
    const float *inputs[TILES];
    vec sums[SIDE][TILES] = {0};
    HR_UNROLL
    for (int i = 0; i < TILES; i++)
        inputs[i] = t->inputs + hr_min(first_tile + i, t->tiles - 1) * t->input_pitch +
                    y * SIDE * HR_LATE_STRIDE + first_input;
    if (is_edge && y) taps += 6 * TAP_STRIDE;
    for (const float *end = taps + TAP_STRIDE; taps < end; taps += LANES) {
        vec g[3], even = splat(0);
        prefetch(*ahead += step);
        prefetch(*ahead += step);
        HR_UNROLL
        for (int x = 0; x < 3; x++)
            g[x] = is_edge ? load(taps + x * TAP_STRIDE)
                           : (load(taps + (6 + x) * TAP_STRIDE) * point +
                              load(taps + (3 + x) * TAP_STRIDE)) *
                                     point +
                                 load(taps + x * TAP_STRIDE);
        HR_UNROLL
        for (int turn = 0; turn < SIDE; turn++) {
            const int x = turn == 0 ? 0 : turn == 1 ? SIDE - 1 : turn - 1;
            const float across = x == 1 ? A : x == 2 ? -A : x == 3 ? B : -B;
            if (x == 1 || x == 3) even = g[0] + g[2] * (across * across);
            const vec weight = x == 0 ? g[0] : x == SIDE - 1 ? g[2] : even + g[1] * across;
            HR_UNROLL
            for (int i = 0; i < TILES; i++)
                sums[x][i] = add_scaled(sums[x][i], weight, inputs[i] + x * HR_LATE_STRIDE);
        }
        HR_UNROLL
        for (int i = 0; i < TILES; i++) {
            inputs[i]++;
            HR_HIDE(inputs[i]);
        }
    }
    HR_UNROLL
    for (int x = 0; x < SIDE; x++) {
        float *to =
            t->products + (y * SIDE + x) * t->product_stride + first_tile * t->product_pitch;
        HR_UNROLL
        for (int i = 0; i < TILES; i++, to += t->product_pitch)
            store(to, sums[x][i] * (scales[y] * scales[x]) + (first_input ? load(to) : splat(0)));
    }
}

void HR_FOR_ISA(multiply_late)(const hr_late_tiles *shared) {
    static const float points[SIDE] = {0, A, -A, B, -B};
    const hr_late_tiles t = *shared;
    const uintptr_t step =
        (uintptr_t)hr_ceil_div(9 * VECTOR_BYTES, 2 * SIDE * hr_ceil_div(t.tiles, TILES));
    for (int64_t input = 0; input < t.depth; input += HR_LATE_DEPTH) {
        const float *taps = t.taps + input * 9 * LANES;
        uintptr_t ahead = (uintptr_t)(taps + 9 * TAP_STRIDE);
        for (int64_t tile = 0; tile < t.tiles; tile += TILES)
            for (int y = 0; y < SIDE; y++)
                if (y == 0 || y == SIDE - 1)
                    multiply_row(true, y, 0, &t, taps, input, tile, &ahead, step);
                else
                    multiply_row(false, y, points[y], &t, taps, input, tile, &ahead, step);
    }
}
