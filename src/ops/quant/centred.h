/* Exact products of 8-bit integers. With their zero points taken off they fit in 16 bits, which
 * processors multiply and add in pairs. */
#ifndef HR_OPS_QUANT_CENTRED_H
#define HR_OPS_QUANT_CENTRED_H

#include "base/integer.h"
#include "graph/op.h"

/* Inputs 0 and 1 are u8 or i8, and inputs 2 and 3 are their zero points. */
hr_status hr_expect_byte_operands(const hr_call *call);

/* Takes zero point `zero_index` off `count` values of `from`, from `first` on and `step` apart.
 * `zeros` may be NULL. */
void hr_centre(int16_t *to, const hr_tensor *from, int64_t first, int64_t step, int64_t count,
               const hr_tensor *zeros, int64_t zero_index);

/* Vectors are padded with zeros to this length, so that their products need no scalar tail. */
static inline int64_t hr_centred_length(int64_t depth) {
    return hr_round_up(depth, 8);
}

/* out[i * out_stride + j] is the dot product of vector i of `a` and vector j of `b`. It wraps. */
void hr_centred_product(const int16_t *a, int64_t a_count, const int16_t *b, int64_t b_count,
                        int64_t length, uint32_t *out, int64_t out_stride);

#endif
