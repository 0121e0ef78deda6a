#include "ops/quant/centred.h"

#include "ops/rules.h"

enum { TILE_ROWS = 4, TILE_COLUMNS = 2 };
/* So many products of 9-bit values cannot overflow 32 bits. */
enum { SAFE_DEPTH = 1 << 15 };

hr_status hr_expect_byte_operands(const hr_call *call) {
    for (int i = 0; i < 2; i++) {
        HR_TRY(hr_expect_type(call, i, HR_TYPE(HR_U8) | HR_TYPE(HR_I8)));
        HR_TRY(hr_expect_type(call, i + 2, HR_TYPE(call->in[i]->dtype)));
    }
    return HR_OK;
}

/* Flipping the top bit adds 128 to a signed byte, which the difference does not notice. */
void hr_centre(int16_t *restrict to, const hr_tensor *from, int64_t first, int64_t step,
               int64_t count, const hr_tensor *zeros, int64_t zero_index) {
    const uint8_t *bytes = from->data;
    uint8_t flip = from->dtype == HR_I8 ? 0x80 : 0;
    uint8_t zero = (zeros ? ((const uint8_t *)zeros->data)[zero_index] : 0) ^ flip;
    if (step == 1)
        for (int64_t i = 0; i < count; i++) to[i] = (int16_t)((bytes[first + i] ^ flip) - zero);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = (int16_t)((bytes[first + i * step] ^ flip) - zero);
}

static inline void add_dots(const int16_t *const *a, const int16_t *const *b, int64_t begin,
                            int64_t end, uint32_t totals[TILE_ROWS][TILE_COLUMNS]) {
    int32_t sums[TILE_ROWS][TILE_COLUMNS] = {0};
    for (int64_t k = begin; k < end; k++)
        for (int i = 0; i < TILE_ROWS; i++)
            for (int j = 0; j < TILE_COLUMNS; j++) sums[i][j] += a[i][k] * b[j][k];
    for (int i = 0; i < TILE_ROWS; i++)
        for (int j = 0; j < TILE_COLUMNS; j++) totals[i][j] += (uint32_t)sums[i][j];
}

void hr_centred_product(const int16_t *a, int64_t a_count, const int16_t *b, int64_t b_count,
                        int64_t length, uint32_t *out, int64_t out_stride) {
    for (int64_t row = 0; row < a_count; row += TILE_ROWS)
        for (int64_t column = 0; column < b_count; column += TILE_COLUMNS) {
            /* A tile that overhangs repeats its last vector. */
            const int16_t *rows[TILE_ROWS], *columns[TILE_COLUMNS];
            for (int i = 0; i < TILE_ROWS; i++) rows[i] = a + hr_min(row + i, a_count - 1) * length;
            for (int j = 0; j < TILE_COLUMNS; j++)
                columns[j] = b + hr_min(column + j, b_count - 1) * length;
            uint32_t totals[TILE_ROWS][TILE_COLUMNS] = {0};
            for (int64_t k = 0; k < length; k += SAFE_DEPTH)
                add_dots(rows, columns, k, hr_min(k + SAFE_DEPTH, length), totals);
            for (int i = 0; i < TILE_ROWS && row + i < a_count; i++)
                for (int j = 0; j < TILE_COLUMNS && column + j < b_count; j++)
                    out[(row + i) * out_stride + column + j] = totals[i][j];
        }
}
