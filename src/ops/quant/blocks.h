/* Weights that are quantized in blocks, as MatMulNBits takes them: y = x W^T, where
 *
 *     W[n, k] = (code[n, k] - zero[n, k / block_size]) * scale[n, k / block_size]
 *
 * The attributes are K, N, bits (2, 4 or 8), block_size (any) and accuracy_level. Level 4 lets a
 * kernel round x to 8 bits per row and block; any other means f32.
 *
 * With the attribute quant_type, the node is a MatMulBnb4: W[n, k] = level[code[n, k]] * scale, and
 * the codes have 4 bits and are packed high bits first. */
#ifndef HR_OPS_QUANT_BLOCKS_H
#define HR_OPS_QUANT_BLOCKS_H

#include "graph/graph.h"

enum hr_blocks_input {
    HR_BLOCKS_X,      /* [..., K] */
    HR_BLOCKS_CODES,  /* u8, N * blocks * block_bytes of them; low bits first */
    HR_BLOCKS_SCALES, /* N * blocks floats */
    /* Optional. N * blocks floats, or u8 packed as codes are, with each row starting on a byte.
     * By default 2^(bits - 1). */
    HR_BLOCKS_ZEROS
};

enum { HR_ACCURACY_INT8 = 4 };

typedef struct hr_block_weights {
    int64_t columns, depth;                  /* N and K */
    int64_t block_size, blocks, block_bytes; /* the last block of a row may be partly unused */
    int bits;
    bool allows_int8;
    const float *levels;                     /* of a MatMulBnb4 */
    const hr_tensor *codes, *scales, *zeros; /* row-major and of any alignment; to be set */
} hr_block_weights;

/* By quant_type: bitsandbytes' FP4, and NF4, the quantiles of a normal distribution. */
extern const float hr_bnb_levels[2][16];

/* The attributes of a node that has passed its shape rule. */
hr_block_weights hr_block_weights_of(const hr_node *node);

/* Element `index` of numbers that are packed low bits first. */
static inline int hr_packed_at(const uint8_t *bytes, int bits, int64_t index) {
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

/* The element's bits are still zero. */
static inline void hr_pack_at(uint8_t *bytes, int bits, int64_t index, int number) {
    bytes[index * bits / 8] |= (uint8_t)((number & ((1 << bits) - 1)) << (index * bits % 8));
}

static inline const uint8_t *hr_block_codes(const hr_block_weights *w, int64_t column,
                                            int64_t block) {
    return (const uint8_t *)w->codes->data + (column * w->blocks + block) * w->block_bytes;
}

float hr_block_scale(const hr_block_weights *w, int64_t column, int64_t block);
float hr_block_zero(const hr_block_weights *w, int64_t column, int64_t block);

/* Weight `index` of a block, before its scale. */
static inline float hr_block_level(const hr_block_weights *w, const uint8_t *codes, int64_t index,
                                   float zero) {
    return w->levels ? w->levels[hr_packed_at(codes, 4, index ^ 1)]
                     : (float)hr_packed_at(codes, w->bits, index) - zero;
}

/* Writes the K weights of one column. */
void hr_dequantize_column(const hr_block_weights *w, int64_t column, float *weights);

#endif
