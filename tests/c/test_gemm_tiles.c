/* Every GEMM tile, at sizes below, at and above its edges. The operands are small integers, so sums
 * are exact in any order. Sixteen lanes are built on generic vectors, and have the tile shapes of
 * every CPU with 32 registers; the baseline has those of 16. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "kernels/simd/gemm_block.h"

extern const hr_simd hr_microkernels_baseline, hr_microkernels_generic16, hr_microkernels_avx2;
extern const hr_integer_microkernels hr_integer_generic_vnni;
extern const hr_split_gemm hr_split_generic_vnni;

enum { ROWS = 2 * HR_TALLEST_TILE + 3, DEPTH = 7, PITCH = HR_WIDEST_PANEL + 16, UNTOUCHED = 12345 };

typedef struct problem {
    hr_gemm_format format;
    int64_t rows, columns, depth;
} problem;

static int parts_of(hr_gemm_format format) {
    return format == HR_GEMM_U8S8 ? 4 : format == HR_GEMM_S16 ? 2 : 1;
}

static int a_at(int64_t row, int64_t k) {
    return (int)((row * 37 + k * 11) % 251);
}

static int b_at(int64_t k, int64_t column) {
    return (int)((column * 29 + k * 53) % 255) - 127;
}

static void put(const problem *p, void *step, int part, int value) {
    if (parts_of(p->format) == 1)
        memcpy(step, &(float){(float)value}, sizeof(float));
    else if (parts_of(p->format) == 2)
        memcpy((int16_t *)step + part, &(int16_t){(int16_t)value}, sizeof(int16_t));
    else
        ((uint8_t *)step)[part] = (uint8_t)value;
}

static int get(const problem *p, const float *sum) {
    int32_t bits;
    memcpy(&bits, sum, sizeof bits);
    return parts_of(p->format) == 1 ? (int)*sum : bits;
}

static void put_sum(const problem *p, float *sum, int32_t value) {
    *sum = (float)value;
    if (parts_of(p->format) > 1) memcpy(sum, &value, sizeof value);
}

static void check(const hr_simd *simd, const problem *p) {
    static float a[ROWS * ROWS], b[DEPTH * PITCH], c[(ROWS + 1) * PITCH], bias[PITCH],
        residual[ROWS * PITCH];
    const int parts = parts_of(p->format);
    const bool is_outer = p->format == HR_GEMM_F32_OUTER, is_float = parts == 1;
    const int64_t width = hr_round_up(p->columns, simd->lanes), b_pitch = is_outer ? PITCH : width;
    for (int64_t k = 0; k < p->depth * parts; k++) {
        for (int64_t row = 0; row < p->rows; row++)
            put(p, is_outer ? &a[k * ROWS + row] : &a[row * ROWS + k / parts], (int)(k % parts),
                a_at(row, k));
        for (int64_t column = 0; column < width; column++)
            put(p, &b[k / parts * b_pitch + column], (int)(k % parts), b_at(k, column));
    }
    for (int i = 0; i < (ROWS + 1) * PITCH; i++) put_sum(p, &c[i], UNTOUCHED);
    for (int i = 0; i < ROWS * PITCH; i++) residual[i] = (float)(i % 13);
    for (int i = 0; i < PITCH; i++) put_sum(p, &bias[i], i - 9);

    const hr_weights w = {p->format, p->depth,        p->columns,
                          width,     (const char *)b, is_outer ? PITCH * HR_STEP_BYTES : 0};
    hr_gemm_block block = hr_dense_block(&w, a, ROWS, p->rows, c, PITCH);
    block.strip.head = (hr_epilogue_head){bias, residual, PITCH, is_float, -20000, 30000};
    hr_multiply(simd, &block);

    for (int i = 0; i < (ROWS + 1) * PITCH; i++) {
        const int row = i / PITCH, column = i % PITCH;
        int64_t sum = column - 9;
        for (int64_t k = 0; k < p->depth * parts; k++)
            sum += (int64_t)a_at(row, k) * b_at(k, column);
        if (is_float) sum = hr_clamp(sum + i % 13, -20000, 30000);
        if (row >= p->rows || column >= (is_float ? p->columns : width)) sum = UNTOUCHED;
        if (get(p, &c[i]) != sum)
            fail_msg("%s, format %d, %d x %d x %d: at %d, %d", simd->name, p->format, (int)p->rows,
                     (int)p->columns, (int)p->depth, row, column);
    }
}

/* The formats with packings of their own are tested through their operators, further down. */
static void check_tiles(const hr_simd *table, const hr_integer_microkernels *integer) {
    hr_simd_override(table, integer, NULL);
    const hr_simd *simd = hr_cpu_descriptor();
    const int64_t depths[] = {1, 4, DEPTH}, last_lanes[] = {1, simd->lanes - 1, simd->lanes};
    for (hr_gemm_format format = 0; format <= HR_GEMM_F32_OUTER; format++) {
        const hr_gemm_tile *tiles =
            format == HR_GEMM_U8S8_RUNS || format == HR_GEMM_U8S8_AMX ? NULL : simd->tiles[format];
        for (int64_t v = 0; tiles && v < HR_WIDEST_TILE && tiles[v].rows; v++)
            for (int64_t rows = 1; rows <= 2 * tiles[v].rows + 3; rows++)
                for (int i = 0; i < 9; i++)
                    check(simd, &(problem){format, rows, v * simd->lanes + last_lanes[i % 3],
                                           depths[i / 3]});
    }
}

/* Each operand has 24 bits against a power of two in the other, so that all parts count. */
static void check_split(const hr_simd *simd, int64_t rows, int64_t columns, int64_t depth) {
    enum { MOST = 66 };
    static float a[MOST * MOST], b[MOST * HR_WIDEST_PANEL], packed[MOST * HR_WIDEST_PANEL],
        c[MOST * PITCH];
    static _Alignas(HR_CACHE_LINE) char room[1 << 17];
    const int64_t width = hr_round_up(columns, simd->lanes);
    for (int side = 0; side < 2; side++) {
        for (int64_t i = 0; i < rows * depth; i++)
            a[i] =
                side ? (float)(i % depth == i / depth * 5 % depth) : (float)(i * 40503 % 16777213);
        for (int64_t i = 0; i < depth * width; i++)
            b[i] =
                side ? (float)(i * 40503 % 16777213) : (float)(i / width == i % width * 7 % depth);
        for (int i = 0; i < MOST * PITCH; i++) c[i] = UNTOUCHED;
        const int64_t panel = side ? simd->lanes : width;
        for (int64_t i = 0; i < depth * width; i++)
            packed[(i % width / panel * depth + i / width) * panel + i % width % panel] = b[i];
        const hr_weights w = {HR_GEMM_F32, depth, columns, panel, (const char *)packed};
        hr_gemm_block block = hr_dense_block(&w, a, depth, rows, c, PITCH);
        block.splits = true;
        block.room = room;
        hr_multiply(simd, &block);
        for (int i = 0; i < MOST * PITCH; i++) {
            const int64_t row = i / PITCH, column = i % PITCH;
            const float expected = row >= rows || column >= columns ? UNTOUCHED
                                   : side ? b[row * 5 % depth * width + column]
                                          : a[row * depth + column * 7 % depth];
            if (c[i] != expected)
                fail_msg("%d x %d x %d: at %d", (int)rows, (int)columns, (int)depth, i);
        }
    }
}

static void f32_in_three_parts_is_exact(void **state) {
    static const int64_t sizes[] = {1, 15, 16, 17, 32, 33, 48, 64};
    hr_simd table = hr_microkernels_generic16;
    table.caches = hr_cpu_caches();
    table.split = &hr_split_generic_vnni;
    for (int i = 0; i < 64; i++)
        check_split(&table, sizes[i / 8], sizes[i % 8], sizes[(i + i / 8) % 8] + i % 2);
}

static void every_tile_is_exact(void **state) {
    const hr_simd native = *hr_cpu_descriptor();
    check_tiles(&native, NULL);
    check_tiles(&hr_microkernels_baseline, NULL);
    check_tiles(&hr_microkernels_generic16, NULL);
    check_tiles(&hr_microkernels_generic16, &hr_integer_generic_vnni);
#if defined(__x86_64__)
    if (hr_cpu_isa() >= HR_ISA_AVX2) check_tiles(&hr_microkernels_avx2, NULL);
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_tile_is_exact),
                                       cmocka_unit_test(f32_in_three_parts_is_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
