/* A stage is a convolution or a pool with its epilogue, which can compute any patch of its result.
 * bands.h runs a chain of them. */
#ifndef HR_KERNELS_SIMD_STAGE_H
#define HR_KERNELS_SIMD_STAGE_H

#include "kernels/simd/epilogue.h"
#include "ops/nn/pool.h"

/* One image, or a ring with some of its lines. */
typedef struct hr_image {
    const float *data;
    int64_t pitch, line_pitch, channel_step; /* between pixels, lines and channels */
    int64_t ring_lines, origin;              /* line r lies at (r - origin) % ring_lines */
} hr_image;

static inline const float *hr_image_line(const hr_image *x, int64_t line) {
    return x->data + (line - x->origin) % x->ring_lines * x->line_pitch;
}

/* Some lines and channels of one image. The channels start at a multiple of a vector. */
typedef struct hr_patch {
    int64_t image, line, lines, channel, channels;
} hr_patch;

typedef struct hr_stage_kind hr_stage_kind;

/* The start of each kind's own struct. */
typedef struct hr_stage {
    const hr_stage_kind *kind;
    hr_bound_eltwise epilogue;
    const hr_bound_eltwise *prologue; /* which makes the input of a pointwise stage; or NULL */
    /* The rest is set by `prepare`. */
    hr_window_axis down, across;
    bool is_channelwise; /* it is given only the patch's channels of its input */
    bool is_pointwise; /* it is given the patch's lines one after the other; otherwise, origin 0 */
    int64_t slice;     /* a patch may start at any multiple of so many channels */
    double cycles;     /* for each element of the result */
    size_t weight_bytes;
    size_t whole_bytes; /* of scratch, for `run` or `start` */
} hr_stage;

struct hr_stage_kind {
    size_t size;
    unsigned abilities; /* of its epilogue */
    /* `x` has the layout of its input. */
    hr_status (*prepare)(hr_binding *binding, hr_stage *stage, const hr_tensor *x);
    /* On the calling thread. `y` starts at the patch, and has a row for each pixel. */
    void (*compute)(const hr_stage *stage, const hr_image *x, hr_patch patch, hr_rows y,
                    void *scratch);
    /* These may be NULL. The scratch that `compute` needs for so many lines; what comes before its
     * first call in a run; and a better way to run the whole stage by itself, on all threads. */
    size_t (*patch_bytes)(const hr_stage *stage, int64_t lines);
    void (*start)(hr_stage *stage, void *scratch);
    void (*run)(const hr_stage *stage, const float *x, float *y, void *scratch);
};

extern const hr_stage_kind hr_gemm_stage, hr_sliding_stage, hr_pool_stage;

/* Whether a Conv or ConvGradInput is quicker as a sliding window than as a GEMM. */
bool hr_suits_sliding(const hr_node *node);
/* Why hr_pool_stage cannot do a pool, or NULL. */
const char *hr_pool_refusal(const hr_node *node);
/* The factors of an average's divisor, by column. Fails if some window has no input. */
hr_status hr_find_divisors(hr_pool *memory, const hr_pooling *pooling, float **out_divisors);

/* The input lines that so many consecutive lines of the result read, with the padding. */
static inline int64_t hr_lines_read(const hr_window_axis *down, int64_t lines) {
    return (lines - 1) * down->stride + (down->kernel - 1) * down->dilation + 1;
}

static inline hr_region hr_region_of(const hr_stage *stage, hr_patch p) {
    return (hr_region){(p.image * stage->down.out + p.line) * stage->across.out,
                       p.lines * stage->across.out, p.channel, p.channels};
}

#endif
