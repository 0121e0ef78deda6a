/* The transforms of Winograd's F(2x2, 3x3), on the points 0, 1, -1, and F(4x4, 3x3), on 0, 1, -1,
 * 2, -2. Each is a one-dimensional transform of the columns and then of the rows. */
#include "kernels/simd/routines/declarations.h"

enum { WIDEST = 6 };

HR_INLINE void transform_taps(int size, const vec *g, vec *u) {
    vec ends = g[0] + g[2];
    if (size == 2) {
        u[0] = g[0];
        u[1] = (ends + g[1]) * 0.5f;
        u[2] = (ends - g[1]) * 0.5f;
        u[3] = g[2];
        return;
    }
    vec even = g[0] * (1.0f / 24) + g[2] * (1.0f / 6);
    u[0] = g[0] * 0.25f;
    u[1] = (ends + g[1]) * (-1.0f / 6);
    u[2] = (ends - g[1]) * (-1.0f / 6);
    u[3] = even + g[1] * (1.0f / 12);
    u[4] = even - g[1] * (1.0f / 12);
    u[5] = g[2];
}

HR_INLINE void transform_pixels(int size, const vec *d, vec *v) {
    if (size == 2) {
        v[0] = d[0] - d[2];
        v[1] = d[1] + d[2];
        v[2] = d[2] - d[1];
        v[3] = d[1] - d[3];
        return;
    }
    vec even_at_1 = d[4] - d[2] * 4.0f, odd_at_1 = d[3] - d[1] * 4.0f, even_at_2 = d[4] - d[2],
        odd_at_2 = d[3] - d[1];
    v[0] = (d[0] - d[2]) * 4.0f + even_at_2;
    v[1] = even_at_1 + odd_at_1;
    v[2] = even_at_1 - odd_at_1;
    v[3] = even_at_2 + odd_at_2 * 2.0f;
    v[4] = even_at_2 - odd_at_2 * 2.0f;
    v[5] = (d[5] - d[3]) - odd_at_2 * 4.0f;
}

HR_INLINE void transform_products(int size, const vec *m, vec *y) {
    vec even_at_1 = m[1] + m[2], odd_at_1 = m[1] - m[2];
    if (size == 2) {
        y[0] = m[0] + even_at_1;
        y[1] = odd_at_1 - m[3];
        return;
    }
    vec even_at_2 = m[3] + m[4], odd_at_2 = m[3] - m[4];
    y[0] = m[0] + even_at_1 + even_at_2;
    y[1] = odd_at_1 + odd_at_2 * 2.0f;
    y[2] = even_at_1 + even_at_2 * 4.0f;
    y[3] = odd_at_1 + odd_at_2 * 8.0f + m[5];
}

HR_INLINE void weights(int size, const float *taps, int64_t count, float *transformed,
                       int64_t position_stride) {
    const int side = size + 2;
    for (int64_t i = 0; i < count; i += LANES) {
        vec columns[3][WIDEST], line[WIDEST];
        for (int x = 0; x < 3; x++) {
            for (int y = 0; y < 3; y++) line[y] = load(taps + (y * 3 + x) * count + i);
            transform_taps(size, line, columns[x]);
        }
        for (int y = 0; y < side; y++) {
            transform_taps(size, (const vec[]){columns[0][y], columns[1][y], columns[2][y]}, line);
            for (int x = 0; x < side; x++)
                store(transformed + (y * side + x) * position_stride + i, line[x]);
        }
    }
}

HR_INLINE bool is_inside(const hr_winograd_tile *tile, int y, int x) {
    return y >= tile->top && y < tile->bottom && x >= tile->left && x < tile->right;
}

HR_INLINE void input_vector(int size, bool is_whole, const hr_winograd_tile *tile, int64_t c,
                            int64_t count) {
    const int side = size + 2;
    vec columns[WIDEST][WIDEST], line[WIDEST], result[WIDEST];
    const int64_t corner =
        c - (is_whole ? 0 : tile->top * tile->row_pitch + tile->left * tile->channels);
    for (int x = 0; x < side; x++) {
        HR_UNROLL
        for (int y = 0; y < side; y++)
            line[y] =
                is_whole || is_inside(tile, y, x)
                    ? load_some(tile->pixels + (corner + y * tile->row_pitch + x * tile->channels),
                                count)
                    : splat(0);
        transform_pixels(size, line, columns[x]);
    }
    float *to = tile->transformed + c;
    for (int y = 0; y < side; y++) {
        HR_UNROLL
        for (int x = 0; x < side; x++) line[x] = columns[x][y];
        transform_pixels(size, line, result);
        HR_UNROLL
        for (int x = 0; x < side; x++, to += tile->position_stride)
            store_some(to, result[x], count);
    }
}

HR_INLINE void output_vector(int size, bool is_whole, const hr_winograd_tile *tile, int64_t c,
                             int64_t count) {
    const int side = size + 2;
    vec rows[WIDEST][WIDEST], line[WIDEST], result[WIDEST];
    const float *from = tile->transformed + c;
    for (int y = 0; y < side; y++) {
        HR_UNROLL
        for (int x = 0; x < side; x++, from += tile->position_stride)
            line[x] = load_some(from, count);
        transform_products(size, line, rows[y]);
    }
    const hr_store *finish = &tile->store;
    vec bias = finish->bias ? load_some(finish->bias + c, count) : splat(0);
    for (int x = 0; x < (is_whole ? size : tile->right); x++) {
        HR_UNROLL
        for (int y = 0; y < side; y++) line[y] = rows[y][x];
        transform_products(size, line, result);
        HR_UNROLL
        for (int y = 0; y < size; y++) {
            if (!is_whole && y >= tile->bottom) break;
            int64_t at = y * tile->row_pitch + x * tile->channels + c;
            vec value = result[y] + bias;
            if (finish->residual) value += load_some(finish->residual + at, count);
            store_some(tile->pixels + at,
                       finish->clamps ? clamp(value, finish->low, finish->high) : value, count);
        }
    }
}

HR_INLINE void input(int size, hr_winograd_tile tile) {
    bool is_whole =
        tile.top == 0 && tile.left == 0 && tile.bottom == size + 2 && tile.right == size + 2;
    int64_t c = 0;
    for (; is_whole && c + LANES <= tile.channels; c += LANES)
        input_vector(size, true, &tile, c, LANES);
    for (; c + LANES <= tile.channels; c += LANES) input_vector(size, false, &tile, c, LANES);
    if (c < tile.channels) input_vector(size, false, &tile, c, tile.channels - c);
}

HR_INLINE void output(int size, hr_winograd_tile tile) {
    bool is_whole = tile.bottom == size && tile.right == size;
    int64_t c = 0;
    for (; is_whole && c + LANES <= tile.channels; c += LANES)
        output_vector(size, true, &tile, c, LANES);
    for (; c < tile.channels; c += LANES) output_vector(size, false, &tile, c, tile.channels - c);
}

static void weights_2(const float *taps, int64_t count, float *transformed, int64_t stride) {
    weights(2, taps, count, transformed, stride);
}
static void weights_4(const float *taps, int64_t count, float *transformed, int64_t stride) {
    weights(4, taps, count, transformed, stride);
}
static void input_2(const hr_winograd_tile *tile) {
    input(2, *tile);
}
static void input_4(const hr_winograd_tile *tile) {
    input(4, *tile);
}
static void output_2(const hr_winograd_tile *tile) {
    output(2, *tile);
}
static void output_4(const hr_winograd_tile *tile) {
    output(4, *tile);
}

const hr_winograd_routines HR_ROUTINE(winograd)[2] = {{2, weights_2, input_2, output_2},
                                                      {4, weights_4, input_4, output_4}};
