/* AMX's eight tile registers, each of up to 16 rows by 64 bytes. Tests build on a model of
 * them. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_AMX_TILES_H
#define HR_KERNELS_SIMD_MICROKERNELS_AMX_TILES_H

#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"

enum { SIDE = 16, TILE_BYTES = SIDE * HR_STEP_BYTES };

/* The rows of a register, where registers 0, 1 and 4 have the first of `rows`, and 2, 3 and 5 the
 * rest. */
static inline uint8_t height_of(int tile, int64_t rows) {
    const bool is_lower = tile == 2 || tile == 3 || tile == 5;
    return (uint8_t)(tile > 5 ? SIDE : hr_clamp(is_lower ? rows - SIDE : rows, 1, SIDE));
}

#if defined(__AMX_INT8__)
static inline void configure(int64_t rows) {
    _Alignas(64) struct {
        uint8_t palette, unused[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}};
    HR_UNROLL
    for (int tile = 0; tile < 8; tile++) shapes.rows[tile] = height_of(tile, rows);
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes) : "memory");
}
#else
static _Thread_local int32_t model[8][SIDE][SIDE];
static _Thread_local int64_t model_rows;

static inline void multiply_bytes(int c, int a, int b) {
    for (int i = 0; i < SIDE * SIDE * TILE_BYTES; i++) {
        const int row = i / TILE_BYTES / SIDE, column = i / TILE_BYTES % SIDE, k = i % TILE_BYTES;
        const int product =
            ((uint8_t *)model[a][row])[k] * ((int8_t *)&model[b][k / 4][column])[k % 4];
        model[c][row][column] = (int32_t)((uint32_t)model[c][row][column] + (uint32_t)product);
    }
}

static inline void multiply_brain_floats(int c, int a, int b) {
    for (int row = 0; row < SIDE; row++) {
        vec even = splat(0), odd = even;
        for (int k = 0; k < SIDE; k++) {
            const uvec left = spread(&model[a][row][k]), right = (uvec)load((float *)model[b][k]);
            even += (vec)(left << 16) * (vec)(right << 16);
            odd += (vec)(left >> 16 << 16) * (vec)(right >> 16 << 16);
        }
        store((float *)model[c][row], load((float *)model[c][row]) + (even + odd));
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define _tile_loadd(t, from, pitch)                                                                \
    for (int r = 0; r < height_of(t, model_rows); r++)                                             \
    memcpy(model[t][r], (const char *)(from) + r * (pitch), TILE_BYTES)
#define _tile_stored(t, to, pitch)                                                                 \
    for (int r = 0; r < height_of(t, model_rows); r++)                                             \
    memcpy((char *)(to) + r * (pitch), model[t][r], TILE_BYTES)
#define _tile_stream_loadd _tile_loadd
#define _tile_dpbusd multiply_bytes
#define _tile_dpbf16ps multiply_brain_floats
#define _tile_zero(t) memset(model[t], 0, sizeof model[t])
#define _tile_release()
#define configure(rows) (model_rows = (rows))
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

/* The compiler does not know that tiles are loaded from memory and stored to it. */
#define MEMORY_BARRIER() __asm__ volatile("" : : : "memory")

#endif
