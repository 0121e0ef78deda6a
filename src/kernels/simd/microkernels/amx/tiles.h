/* AMX's eight tile registers, all as squares of 16 rows by 64 bytes. Tests build on a model of
 * them. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_AMX_TILES_H
#define HR_KERNELS_SIMD_MICROKERNELS_AMX_TILES_H

#include "kernels/simd/microkernels/declarations.h"

enum { SIDE = 16, TILE_BYTES = SIDE * HR_STEP_BYTES };

#if defined(__AMX_INT8__)
static inline void configure(void) {
    static const _Alignas(64) struct {
        uint8_t palette, unused[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } eight_squares = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(eight_squares) : "memory");
}
#else
static _Thread_local int32_t model[8][SIDE][SIDE];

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
    for (int r = 0; r < SIDE; r++)                                                                 \
    memcpy(model[t][r], (const char *)(from) + r * (pitch), TILE_BYTES)
#define _tile_stored(t, to, pitch)                                                                 \
    for (int r = 0; r < SIDE; r++) memcpy((char *)(to) + r * (pitch), model[t][r], TILE_BYTES)
#define _tile_dpbusd multiply_bytes
#define _tile_dpbf16ps multiply_brain_floats
#define _tile_zero(t) memset(model[t], 0, sizeof model[t])
#define _tile_release()
#define configure()
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

/* The compiler does not know that tiles are loaded from memory and stored to it. */
#define MEMORY_BARRIER() __asm__ volatile("" : : : "memory")

#endif
