/* The transforms of Winograd's F(2x2, 3x3), on the points 0 and +-1, and F(4x4, 3x3), on 0, +-A and
 * +-B. Each is a one-dimensional transform of the columns and then of the rows. */
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/evenness.h"
#include "kernels/simd/microkernels/winograd_points.h"

enum { WIDEST = 6 };

HR_INLINE void transform_taps(int size, const vec *g, vec *u) {
    if (size == 2) {
        vec ends = g[0] + g[2];
        u[0] = g[0];
        u[1] = (ends + g[1]) * 0.5f;
        u[2] = (ends - g[1]) * 0.5f;
        u[3] = g[2];
        return;
    }
    vec even_at_a = g[0] + g[2] * (A * A), even_at_b = g[0] + g[2] * (B * B);
    u[0] = g[0] * (1 / (A * A * B * B));
    u[1] = (even_at_a + g[1] * A) * SCALE_AT_A;
    u[2] = (even_at_a - g[1] * A) * SCALE_AT_A;
    u[3] = (even_at_b + g[1] * B) * SCALE_AT_B;
    u[4] = (even_at_b - g[1] * B) * SCALE_AT_B;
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
    vec even_at_a = d[4] - d[2] * (B * B), odd_at_a = d[3] - d[1] * (B * B);
    vec even_at_b = d[4] - d[2] * (A * A), odd_at_b = d[3] - d[1] * (A * A);
    v[0] = even_at_a - (d[2] - d[0] * (B * B)) * (A * A);
    v[1] = even_at_a + odd_at_a * A;
    v[2] = even_at_a - odd_at_a * A;
    v[3] = even_at_b + odd_at_b * B;
    v[4] = even_at_b - odd_at_b * B;
    v[5] = d[5] - d[3] * (B * B) - odd_at_a * (A * A);
}

HR_INLINE void transform_products(int size, const vec *m, vec *y) {
    vec even_at_a = m[1] + m[2], odd_at_a = m[1] - m[2];
    if (size == 2) {
        y[0] = m[0] + even_at_a;
        y[1] = odd_at_a - m[3];
        return;
    }
    vec even_at_b = m[3] + m[4], odd_at_b = m[3] - m[4];
    y[0] = m[0] + even_at_a + even_at_b;
    y[1] = odd_at_a * A + odd_at_b * B;
    y[2] = even_at_a * (A * A) + even_at_b * (B * B);
    y[3] = m[5] + odd_at_a * (A * A * A) + odd_at_b * (B * B * B);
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

HR_INLINE void recover_taps(int size, const vec *u, vec *g) {
    g[0] = size == 2 ? u[0] : u[0] * (A * A * B * B);
    g[1] = size == 2 ? u[1] - u[2] : (u[1] - u[2]) * (A * (A * A - B * B));
    g[2] = u[size + 1];
}

HR_INLINE void taps(int size, const float *transformed, int64_t position_stride, int64_t count,
                    float *taps) {
    const int side = size + 2;
    for (int64_t i = 0; i < count; i += LANES) {
        vec rows[WIDEST][3], line[WIDEST], g[3][3], noise = splat(0);
        for (int y = 0; y < side; y++) {
            for (int x = 0; x < side; x++)
                line[x] = load(transformed + (y * side + x) * position_stride + i);
            recover_taps(size, line, rows[y]);
        }
        for (int x = 0; x < 3; x++) {
            for (int y = 0; y < side; y++) line[y] = rows[y][x];
            recover_taps(size, line, g[x]);
            for (int y = 0; y < 3; y++) noise += absolute(g[x][y]) * 0x1p-22f;
        }
        for (int t = 0; t < 9; t++)
            store(taps + t * count + i,
                  choose(absolute(g[t % 3][t / 3]) < noise, splat(0), g[t % 3][t / 3]));
    }
}

HR_INLINE bool is_inside(const hr_winograd_tile *tile, int y, int x) {
    return y >= tile->top && y < tile->bottom && x >= tile->left && x < tile->right;
}

/* Adds the squares of each 2x2 pixels to their `energies`. */
HR_INLINE void input_vector(int size, bool is_whole, const hr_winograd_tile *tile, int64_t c,
                            int64_t count, vec energies[][WIDEST / 2]) {
    const int side = size + 2;
    vec columns[WIDEST][WIDEST], line[WIDEST], result[WIDEST];
    const int64_t corner =
        c - (is_whole ? 0 : (tile->top * tile->width + tile->left) * tile->pixel_pitch);
    for (int x = 0; x < side; x++) {
        HR_UNROLL
        for (int y = 0; y < side; y++)
            line[y] =
                is_whole || is_inside(tile, y, x)
                    ? load_some(tile->pixels + (corner + (y * tile->width + x) * tile->pixel_pitch),
                                count)
                    : splat(0);
        HR_UNROLL
        for (int y = 0; y < side; y++) energies[x / 2][y / 2] += line[y] * line[y];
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
    const hr_epilogue_head *head = &tile->head;
    vec bias = head->bias ? load_some(head->bias + c, count) : splat(0);
    for (int x = 0; x < (is_whole ? size : tile->right); x++) {
        HR_UNROLL
        for (int y = 0; y < side; y++) line[y] = rows[y][x];
        transform_products(size, line, result);
        HR_UNROLL
        for (int y = 0; y < size; y++) {
            if (!is_whole && y >= tile->bottom) break;
            int64_t pixel = y * tile->width + x;
            vec value = result[y] + bias;
            if (head->residual)
                value += load_some(head->residual + pixel * head->residual_pitch + c, count);
            store_some(tile->pixels + pixel * tile->pixel_pitch + c,
                       head->clamps ? clamp(value, head->low, head->high) : value, count);
        }
    }
}

/* Each output's window holds one of the 2x2 squares. */
HR_INLINE bool is_even_enough(int size, const hr_winograd_tile *tile, vec energies[][WIDEST / 2]) {
    const int squares = size / 2 + 1;
    vec sum = splat(0);
    HR_UNROLL
    for (int i = 0; i < squares * squares; i++) sum += energies[i / squares][i % squares];
    const float least = least_energy(sum);
    if (!(least < INFINITY)) return false;
    for (int x = tile->left / 2; 2 * x < tile->right; x++)
        for (int y = tile->top / 2; 2 * y < tile->bottom; y++)
            if (!has_energy(energies[x][y], least)) return false;
    return true;
}

HR_INLINE bool input(int size, hr_winograd_tile tile) {
    bool is_whole =
        tile.top == 0 && tile.left == 0 && tile.bottom == size + 2 && tile.right == size + 2;
    vec energies[WIDEST / 2][WIDEST / 2];
    HR_UNROLL
    for (int i = 0; i < WIDEST * WIDEST / 4; i++) energies[i / 3][i % 3] = splat(0);
    int64_t c = 0;
    for (; is_whole && c + LANES <= tile.channels; c += LANES)
        input_vector(size, true, &tile, c, LANES, energies);
    for (; c + LANES <= tile.channels; c += LANES)
        input_vector(size, false, &tile, c, LANES, energies);
    if (c < tile.channels) input_vector(size, false, &tile, c, tile.channels - c, energies);
    return is_even_enough(size, &tile, energies);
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
static void taps_2(const float *transformed, int64_t stride, int64_t count, float *out) {
    taps(2, transformed, stride, count, out);
}
static void taps_4(const float *transformed, int64_t stride, int64_t count, float *out) {
    taps(4, transformed, stride, count, out);
}
static bool input_2(const hr_winograd_tile *tile) {
    return input(2, *tile);
}
static bool input_4(const hr_winograd_tile *tile) {
    return input(4, *tile);
}
static void output_2(const hr_winograd_tile *tile) {
    output(2, *tile);
}
static void output_4(const hr_winograd_tile *tile) {
    output(4, *tile);
}

const hr_winograd_microkernels HR_FOR_ISA(winograd)[2] = {
    {2, weights_2, taps_2, input_2, output_2}, {4, weights_4, taps_4, input_4, output_4}};
