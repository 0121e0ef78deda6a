/* The inner loops for 8-bit data. They see all bytes as unsigned: flipping the top bit of a signed
 * byte adds 128 to it, and the same is added to its zero point. Sums wrap at 32 bits. */
#ifndef HR_KERNELS_SIMD_INTEGER_MICROKERNELS_H
#define HR_KERNELS_SIMD_INTEGER_MICROKERNELS_H

#include "kernels/simd/microkernels.h"

/* A byte stands for ((byte ^ flip) - zero) * scale. */
typedef struct hr_quantization {
    float scale;
    int zero;
    uint8_t flip;
    int low, high; /* the bounds of a result, before it is flipped */
} hr_quantization;

/* A panel of weights, with four bytes of each column for each step.
 *
 * Where these are 8-bit and the CPU lacks VNNI, the products of a run of steps are added in 16
 * bits. Each run is preceded by the values from which those additions start, which keep them in
 * range. Weights that are too large for that are spread over several steps, which read the same
 * activations. */
typedef struct hr_integer_panel {
    int64_t offset; /* in bytes, among the packed weights */
    int64_t run;    /* 0 for 16-bit weights; with VNNI, 1 for 8-bit ones */
    int64_t steps;
    int64_t sources; /* if it has more steps than the product, the offset of an i32 for each: which
                        of the product's it is part of */
} hr_integer_panel;

/* Joins two rows of pixels into pairs of 16 bits, as [vector of channels][pixel][lane]. Both are
 * readable to the end of the last vector. */
typedef struct hr_pairing {
    const uint8_t *first, *second;
    int64_t first_step, second_step, pixels, channels;
    uint8_t flip;
    int32_t *pairs;
    int64_t vector_pitch;
    uintptr_t ahead; /* from `first` to what is prefetched */
} hr_pairing;

enum { HR_TERMS_AT_ONCE = 3 };

/* A line of a depthwise convolution: a term is a row of pairs times a pair of weights. */
typedef struct hr_depthwise_line {
    const int32_t *const *terms; /* a multiple of HR_TERMS_AT_ONCE */
    int64_t term_count, pixel_step, vector_pitch, pixels, channels;
    const int32_t *weights; /* [vector][term][lane] */
    const int32_t *initial;
    int32_t *sums; /* [pixel][channel] */
    int64_t sums_pitch;
} hr_depthwise_line;

/* Sums that stand for sum * scale + shift. All are readable to a multiple of two vectors. */
typedef struct hr_scaled_sums {
    const int32_t *sums;
    int64_t pitch, rows, columns;
    const float *scales, *shifts;
} hr_scaled_sums;

/* Each of `count` results is the greatest, byte by byte, of `taps` runs of `length`. */
typedef struct hr_byte_maxima {
    const uint8_t *x;
    uint8_t *y;
    int64_t count, x_step, length, taps, tap_step;
    uint8_t flip;
} hr_byte_maxima;

/* Rows of segments, to be copied with each segment starting on a step. */
typedef struct hr_byte_rows {
    const uint8_t *x;
    const int64_t *row_offsets, *segment_offsets;
    int64_t rows, segment_count, length;
    uint8_t flip;
    uint8_t *y;
    int64_t y_pitch;
} hr_byte_rows;

typedef struct hr_extremes {
    float low, high;
} hr_extremes;

struct hr_integer_microkernels {
    const hr_gemm_tile *tiles[HR_GEMM_FORMATS];
    /* Rows of A for a format that takes groups, with codes of so many bits. */
    void (*quantize_groups)(char *y, const float *x, int64_t count, int64_t steps, int bits);
    void (*gather)(const hr_byte_rows *rows); /* with AMX only */
    void (*pair_up)(const hr_pairing *pairing);
    void (*depthwise)(const hr_depthwise_line *line);
    /* The scales and shifts give steps of the grid, whose own scale is not used. Whatever the sums
     * are, those must fit in 32 bits. */
    void (*requantize)(const hr_scaled_sums *block, const hr_quantization *grid, uint8_t *y,
                       int64_t pitch);
    void (*rescale)(const hr_scaled_sums *block, const hr_epilogue_head *head, hr_rows y);
    void (*quantize)(uint8_t *y, const float *x, int64_t count, const hr_quantization *grid);
    void (*dequantize)(float *y, const uint8_t *x, int64_t count, const hr_quantization *grid);
    /* The grids are those of a, b and y. The sums, in steps of y, must fit in 32 bits. */
    void (*add)(uint8_t *y, const uint8_t *a, const uint8_t *b, int64_t count,
                const hr_quantization grids[3]);
    /* Copies unsigned activations, as elements of one or two bytes. */
    void (*stage)(uint8_t *y, const uint8_t *x, int64_t count, uint8_t flip, int64_t element_size);
    /* From up to four planes to pixels. It may write three bytes too many. */
    void (*interleave)(uint8_t *y, const uint8_t *x, int64_t planes, int64_t plane_step,
                       int64_t pixels);
    void (*maxima)(const hr_byte_maxima *maxima);
    /* Of x and 0. The lower is NaN if any is. */
    hr_extremes (*extremes)(const float *x, int64_t count);
};

#endif
