/* Between sums, floats and bytes. */
#include "kernels/simd/microkernels/integer/bytes.h"

/* Of one panel. */
typedef struct factors {
    vec scales[2], shifts[2];
} factors;

HR_INLINE factors factors_at(const hr_scaled_sums *block, int64_t column) {
    const float *scales = block->scales + column, *shifts = block->shifts + column;
    return (factors){{load(scales), load(scales + LANES)}, {load(shifts), load(shifts + LANES)}};
}

HR_INLINE vec scaled(const factors *f, const int32_t *row, int vector) {
    return to_floats(load_bits(row + vector * LANES)) * f->scales[vector] + f->shifts[vector];
}

/* Two rows, which may be the same, fill a vector of bytes. */
HR_INLINE void round_rows(const factors *f, const int32_t *upper, const int32_t *lower,
                          uvec whole[4]) {
    HR_UNROLL
    for (int i = 0; i < 4; i++) whole[i] = to_whole(scaled(f, i < 2 ? upper : lower, i % 2));
}

HR_INLINE void store_half(uint8_t *to, half_bytes bytes, int64_t width) {
    if (width < PANEL)
        copy_few(to, (const uint8_t *)&bytes, width & (PANEL - 1));
    else
        memcpy(to, &bytes, PANEL);
}

HR_INLINE void store_rows(halves bytes, uint8_t *top, uint8_t *bottom, int64_t width) {
    store_half(top, bytes.parts[0], width);
    store_half(bottom, bytes.parts[1], width);
}

HR_INLINE void requantize_panel(const hr_scaled_sums *block, int64_t column, int64_t width,
                                const rounder *r, uint8_t *y, int64_t pitch) {
    const factors f = factors_at(block, column);
    const int32_t *sums = block->sums + column;
    const int64_t step = block->pitch;
    int64_t left = block->rows;
    uvec whole[4];
    for (y += column; left > 1; left -= 2, sums += 2 * step, y += 2 * pitch) {
        round_rows(&f, sums, sums + step, whole);
        store_rows(to_bytes(whole, r), y, y + pitch, width);
    }
    if (!left) return;
    round_rows(&f, sums, sums, whole);
    store_half(y, to_bytes(whole, r).parts[0], width);
}

void HR_FOR_ISA(requantize)(const hr_scaled_sums *block, const hr_quantization *grid, uint8_t *y,
                            int64_t pitch) {
    const rounder r = rounder_of(grid);
    const int64_t rest = block->columns % PANEL, whole = block->columns - rest;
    for (int64_t column = 0; column < whole; column += PANEL)
        requantize_panel(block, column, PANEL, &r, y, pitch);
    if (rest) requantize_panel(block, whole, rest, &r, y, pitch);
}

HR_INLINE void rescale_panel(const hr_scaled_sums *block, int64_t column, int64_t width,
                             hr_epilogue_head head, hr_rows y) {
    factors f = factors_at(block, column);
    const int32_t *sums = block->sums + column;
    HR_UNROLL
    for (int v = 0; v < 2; v++)
        if (head.bias && v * LANES < width)
            f.shifts[v] += load_some(head.bias + column + v * LANES, width - v * LANES);
    for (int64_t row = 0, rows = block->rows; row < rows; row++, sums += block->pitch) {
        HR_UNROLL
        for (int v = 0; v < 2; v++) {
            const int64_t at = column + v * LANES, count = width - v * LANES;
            if (count <= 0) break;
            vec value = scaled(&f, sums, v);
            if (head.residual)
                value += load_some(head.residual + row * head.residual_pitch + at, count);
            if (head.clamps) value = clamp(value, head.low, head.high);
            store_some(y.data + row * y.pitch + at, value, count);
        }
    }
}

void HR_FOR_ISA(rescale)(const hr_scaled_sums *block, const hr_epilogue_head *head, hr_rows y) {
    const int64_t rest = block->columns % PANEL, whole = block->columns - rest;
    for (int64_t column = 0; column < whole; column += PANEL)
        rescale_panel(block, column, PANEL, *head, y);
    if (rest) rescale_panel(block, whole, rest, *head, y);
}

/* It divides, because a product with the reciprocal can round across a tie. */
HR_INLINE void quantize_vector(uint8_t *y, const float *x, vec scale, const rounder *r) {
    uvec whole[4];
    HR_UNROLL
    for (int i = 0; i < 4; i++)
        whole[i] = to_whole(at_most(load(x + i * LANES) / scale, splat(BEYOND_ANY_GRID)));
    store_rows(to_bytes(whole, r), y, y + PANEL, PANEL);
}

void HR_FOR_ISA(quantize)(uint8_t *y, const float *x, int64_t count, const hr_quantization *grid) {
    const rounder r = rounder_of(grid);
    const vec scale = splat(grid->scale);
    for (; count >= VECTOR_BYTES; count -= VECTOR_BYTES, x += VECTOR_BYTES, y += VECTOR_BYTES)
        quantize_vector(y, x, scale, &r);
    if (!count) return;
    float rest[VECTOR_BYTES];
    uint8_t bytes[VECTOR_BYTES];
    HR_UNROLL
    for (int64_t i = 0; i < VECTOR_BYTES; i += LANES)
        store(rest + i, i < count ? load_some(x + i, count - i) : splat(0));
    quantize_vector(bytes, rest, scale, &r);
    copy_few(y, bytes, count);
}

HR_INLINE vec centred(const uint8_t *x, const hr_quantization *grid) {
    return to_floats((load_widened(x) ^ grid->flip) - (uint32_t)grid->zero);
}

void HR_FOR_ISA(dequantize)(float *y, const uint8_t *x, int64_t count,
                            const hr_quantization *grid) {
    const hr_quantization g = *grid;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store(y + i, centred(x + i, &g) * g.scale);
    for (; i < count; i++) y[i] = (float)((x[i] ^ g.flip) - g.zero) * g.scale;
}

/* The scales of the grids are in steps of the result. */
HR_INLINE void add_vector(uint8_t *y, const uint8_t *a, const uint8_t *b,
                          const hr_quantization grids[2], const rounder *r) {
    uvec whole[4];
    HR_UNROLL
    for (int i = 0; i < 4; i++)
        whole[i] = to_whole(centred(a + i * LANES, &grids[0]) * grids[0].scale +
                            centred(b + i * LANES, &grids[1]) * grids[1].scale);
    store_rows(to_bytes(whole, r), y, y + PANEL, PANEL);
}

void HR_FOR_ISA(add)(uint8_t *y, const uint8_t *a, const uint8_t *b, int64_t count,
                     const hr_quantization grids[3]) {
    const rounder r = rounder_of(&grids[2]);
    hr_quantization terms[2] = {grids[0], grids[1]};
    terms[0].scale /= grids[2].scale;
    terms[1].scale /= grids[2].scale;
    int64_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) add_vector(y + i, a + i, b + i, terms, &r);
    if (i == count) return;
    uint8_t rest[2][VECTOR_BYTES] = {0};
    copy_few(rest[0], a + i, count - i);
    copy_few(rest[1], b + i, count - i);
    add_vector(rest[0], rest[0], rest[1], terms, &r);
    copy_few(y + i, rest[0], count - i);
}
