/* The transposes of F(4x4, 3x3)'s transforms, which carry a gradient back through them. */
#include "kernels/simd/microkernels/training/declarations.h"
#include "kernels/simd/microkernels/winograd_points.h"

enum { SIZE = 4, SIDE = 6 };

HR_INLINE void spread_outputs(const vec *y, vec *m) {
    vec even_at_a = y[0] + y[2] * (A * A), odd_at_a = y[1] + y[3] * (A * A);
    vec even_at_b = y[0] + y[2] * (B * B), odd_at_b = y[1] + y[3] * (B * B);
    m[0] = y[0];
    m[1] = even_at_a + odd_at_a * A;
    m[2] = even_at_a - odd_at_a * A;
    m[3] = even_at_b + odd_at_b * B;
    m[4] = even_at_b - odd_at_b * B;
    m[5] = y[3];
}

HR_INLINE void collect_taps(const vec *u, vec *g) {
    const float at_a = 1 / (2 * A * A * (A * A - B * B)), at_b = 1 / (2 * B * B * (B * B - A * A));
    vec even_at_a = u[1] + u[2], even_at_b = u[3] + u[4];
    g[0] = u[0] * (1 / (A * A * B * B)) + even_at_a * at_a + even_at_b * at_b;
    g[1] = (u[1] - u[2]) * (at_a * A) + (u[3] - u[4]) * (at_b * B);
    g[2] = u[5] + even_at_a * (at_a * A * A) + even_at_b * (at_b * B * B);
}

HR_INLINE void spread_vector(bool is_whole, const hr_winograd_tile *tile, int64_t c,
                             int64_t count) {
    vec columns[SIZE][SIDE], line[SIDE];
    for (int x = 0; x < SIZE; x++) {
        HR_UNROLL
        for (int y = 0; y < SIZE; y++)
            line[y] =
                is_whole || (y < tile->bottom && x < tile->right)
                    ? load_some(tile->pixels + (y * tile->width + x) * tile->pixel_pitch + c, count)
                    : splat(0);
        spread_outputs(line, columns[x]);
    }
    float *to = tile->transformed + c;
    for (int y = 0; y < SIDE; y++) {
        spread_outputs((const vec[]){columns[0][y], columns[1][y], columns[2][y], columns[3][y]},
                       line);
        HR_UNROLL
        for (int x = 0; x < SIDE; x++, to += tile->position_stride) store_some(to, line[x], count);
    }
}

void HR_FOR_ISA(winograd_output_gradient)(const hr_winograd_tile *shared) {
    const hr_winograd_tile tile = *shared;
    int64_t c = 0;
    for (; tile.bottom == SIZE && tile.right == SIZE && c + LANES <= tile.channels; c += LANES)
        spread_vector(true, &tile, c, LANES);
    for (; c < tile.channels; c += LANES) spread_vector(false, &tile, c, tile.channels - c);
}

void HR_FOR_ISA(winograd_weight_gradient)(const float *transformed, int64_t position_stride,
                                          int64_t count, float *taps) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec rows[SIDE][3], line[SIDE], column[3];
        for (int y = 0; y < SIDE; y++) {
            HR_UNROLL
            for (int x = 0; x < SIDE; x++)
                line[x] = load(transformed + (y * SIDE + x) * position_stride + i);
            collect_taps(line, rows[y]);
        }
        for (int x = 0; x < 3; x++) {
            HR_UNROLL
            for (int y = 0; y < SIDE; y++) line[y] = rows[y][x];
            collect_taps(line, column);
            HR_UNROLL
            for (int y = 0; y < 3; y++) store(taps + (y * 3 + x) * count + i, column[y]);
        }
    }
}
