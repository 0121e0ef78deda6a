/* Block-quantized weights as f32 panels, for the gradient of their layer's input. */
#include "kernels/simd/microkernels/training/declarations.h"

/* For each lane, of its column's block. Lanes past the last column repeat it. */
HR_INLINE vec by_block(const hr_code_rows *w, const float *numbers, int64_t column) {
    vec spread_out;
    for (int lane = 0; lane < LANES; lane++)
        spread_out[lane] = numbers[hr_min(column + lane, w->columns - 1) / w->block_size * w->rows];
    return spread_out;
}

HR_INLINE vec widened(int bits, uvec words, int index, vec zero, vec scale) {
    const ivec code = (ivec)(words >> bits * index & ((1u << bits) - 1));
    return (__builtin_convertvector(code, vec) - zero) * scale;
}

HR_INLINE void widen_vector(int bits, const hr_code_rows *w, int64_t row, int64_t rows,
                            int64_t column, hr_rows to) {
    const int per_word = 32 / bits;
    const int64_t block = column / w->block_size, end = row + rows;
    const bool is_one_block = (hr_min(column + LANES, w->columns) - 1) / w->block_size == block;
    const float *words = (const float *)w->words + column * (w->rows / per_word),
                *scales = w->scales + block * w->rows,
                *zeros = w->zeros ? w->zeros + block * w->rows : NULL;
    const vec middle = splat((float)(1 << (bits - 1)));
    for (; is_one_block && row + per_word <= end; row += per_word) {
        const uvec word = (uvec)load(words + row / per_word * LANES);
        HR_UNROLL
        for (int i = 0; i < per_word; i++, to.data += to.pitch)
            store(to.data, widened(bits, word, i, zeros ? splat(zeros[row + i]) : middle,
                                   splat(scales[row + i])));
    }
    for (; row < end; row++, to.data += to.pitch)
        store(to.data,
              widened(bits, (uvec)load(words + row / per_word * LANES), (int)(row % per_word),
                      zeros ? by_block(w, w->zeros + row, column) : middle,
                      by_block(w, w->scales + row, column)));
}

void HR_FOR_ISA(widen_code_rows)(const hr_code_rows *w, int64_t row, int64_t rows, int64_t column,
                                 hr_rows to) {
    if (w->bits == 4)
        widen_vector(4, w, row, rows, column, to);
    else
        widen_vector(8, w, row, rows, column, to);
}
