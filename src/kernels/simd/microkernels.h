/* The CPU descriptor: the microkernels of one instruction set, its GEMM tiles and the caches. The
 * files in microkernels/ are written once over vector.h and compiled for each instruction set. They
 * work on the calling thread, and never touch memory outside what they are given. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_H
#define HR_KERNELS_SIMD_MICROKERNELS_H

#include "base/cpu.h"
#include "kernels/post_op.h"
#include "ops/nn/window.h"
#include "tensor/copy.h"

enum {
    HR_TALLEST_TILE = 8, /* rows */
    HR_WIDEST_TILE = 4,  /* vectors */
    HR_WIDEST_PANEL = HR_WIDEST_TILE * 16,
    HR_STEP_BYTES = 4,      /* of a row of A, in each step along a GEMM's depth */
    HR_LONGEST_GROUP = 128, /* of steps that share a scale; others divide it */
    HR_CACHE_LINE = 64
};

/* The start of an epilogue, which is applied while the sums are in registers. */
typedef struct hr_epilogue_head {
    const float *bias;     /* per column, or NULL; of integer sums, their initial i32 values */
    const float *residual; /* may be the result; or NULL */
    int64_t residual_pitch;
    bool clamps;
    float low, high;
} hr_epilogue_head;

/* One that applies the activation, if that is a clamp. */
static inline hr_epilogue_head hr_clamp_of(hr_activation f) {
    if (f.kind == HR_ACT_RELU) return (hr_epilogue_head){.clamps = true, 0, __builtin_inff()};
    return (hr_epilogue_head){.clamps = f.kind == HR_ACT_CLIP, f.alpha, f.beta};
}

/* How a GEMM's operands lie. B is packed in panels of [step][column], unless A is transposed. */
typedef enum hr_gemm_format {
    HR_GEMM_F32,
    HR_GEMM_U8S8,      /* a step is four unsigned bytes of A times four signed ones of B */
    HR_GEMM_U8S8_RUNS, /* the same without VNNI: see hr_integer_panel */
    HR_GEMM_U8S8_AMX,  /* the same with a depth of whole tiles; A and C have room for whole tiles */
    HR_GEMM_S16,       /* two 16-bit values of each */
    HR_GEMM_F32_OUTER, /* A is transposed, and the rows of B are readable to a whole vector */
    HR_GEMM_F64, /* a step is a double of A, and each double of B or C counts as two columns */
    /* A is f32, and B is widened to that. */
    HR_GEMM_F16,
    HR_GEMM_BF16,
    HR_GEMM_Q4, /* codes of 4 bits, in groups */
    HR_GEMM_Q8,
    /* The same B. A row of A has for each group a signed byte a step, and an hr_activation_group.
     * With 4 bits, the even ones of each 8 steps come first. */
    HR_GEMM_Q4_S8,
    HR_GEMM_Q8_S8,
    HR_GEMM_FORMATS
} hr_gemm_format;

static inline bool hr_is_widened(hr_gemm_format format) {
    return format >= HR_GEMM_F16 && format <= HR_GEMM_Q8;
}
static inline bool hr_takes_groups(hr_gemm_format format) {
    return format >= HR_GEMM_Q4_S8;
}
/* Of a weight in a format from HR_GEMM_F16 on. */
static inline int hr_code_bits(hr_gemm_format format) {
    return format < HR_GEMM_Q4 ? 16 : format == HR_GEMM_Q4 || format == HR_GEMM_Q4_S8 ? 4 : 8;
}

/* Steps that share a scale. In a panel they are a row of f32 scales, perhaps one of f32 zero points
 * (by default half the range), and rows of codes: four bytes a column, low bits first. */
typedef struct hr_weight_group {
    int steps;
    bool has_zeros;
    const float *levels; /* if set, the 16 values that codes of 4 bits stand for */
} hr_weight_group;

typedef struct hr_activation_group {
    float scale, sum; /* of the bytes */
    int32_t offset;   /* that sum times minus the default zero point */
} hr_activation_group;

static inline int64_t hr_quantized_row_bytes(int64_t depth, int64_t group_steps) {
    return depth + depth / group_steps * (int64_t)sizeof(hr_activation_group);
}

/* C = A B for one panel of B. A row of A is `segment_count` runs of `depth` steps: one for a
 * matrix, and one per row of taps for a convolution. Offsets in A and B count bytes. */
typedef struct hr_gemm_strip {
    const char *a;
    int64_t a_pitch;                /* between rows or, if A is transposed, between steps */
    const int64_t *row_offsets;     /* replace a_pitch, if given */
    const int64_t *segment_offsets; /* from the start of a row */
    int64_t segment_count, depth;
    const char *b;
    int64_t b_pitch; /* HR_GEMM_F32_OUTER only */
    int64_t run;     /* HR_GEMM_U8S8_RUNS only */
    hr_weight_group group;
    float *c;
    int64_t c_pitch, last_lanes; /* the columns in the panel's last vector */
    hr_epilogue_head head;
    /* For each HR_PREFETCH_BYTES of B that it reads, a tile prefetches `ahead` and advances that:
     * large models stream their weights from memory, and each is used by too few tiles to wait. */
    uintptr_t ahead, ahead_step;
} hr_gemm_strip;

enum { HR_PREFETCH_BYTES = 256 };

/* Computes `tiles` tiles, one below the other, from `row` on. */
typedef void hr_gemm_microkernel(hr_gemm_strip *strip, int64_t row, int64_t tiles);

/* The register tiles of one width. */
typedef struct hr_gemm_tile {
    int rows;  /* of the tallest; 0 where there is none so wide */
    int speed; /* in percent of the best tile's */
    hr_gemm_microkernel *by_rows[HR_TALLEST_TILE]; /* some heights but the first may be missing */
    hr_gemm_microkernel *any_rows; /* in place of those: it is given the count of rows */
} hr_gemm_tile;

typedef struct hr_split_panel {
    const float *from; /* NULL for none */
    int64_t vectors;
    char *parts;
} hr_split_panel;

/* An f32 GEMM on AMX. Each f32 is cut into three bf16 parts that add up to it exactly, and the six
 * largest of the nine products are summed in f32. The other three are below the rounding of one f32
 * product, so the result is as accurate as one from multiply-adds. Segments are whole vectors,
 * unless there is only one. */
typedef struct hr_split_gemm {
    /* Returns false, and does nothing, unless denormals are being flushed. */
    bool (*split_rows)(const hr_gemm_strip *strip, int64_t rows, char *a_parts);
    void (*split_panel)(const hr_gemm_strip *strip, hr_split_panel panel);
    /* Multiplies by a panel that is split, and splits the next meanwhile. It leaves alone each row
     * that would get a NaN, which is what an infinity's parts make, and says so in `is_left`. */
    void (*multiply)(const hr_gemm_strip *strip, int64_t rows, const char *a_parts,
                     hr_split_panel panel, hr_split_panel next, bool *is_left);
} hr_split_gemm;

enum { HR_SPLIT_SIDE = 32 };

/* Of the parts of so many rows of A, or columns of B. */
static inline size_t hr_split_bytes(int64_t count, int64_t depth) {
    return (size_t)(((count + HR_SPLIT_SIDE - 1) & -HR_SPLIT_SIDE) *
                    ((depth + HR_SPLIT_SIDE - 1) & -HR_SPLIT_SIDE) * 6);
}

/* Copies a square of up to one vector each way, turned round: element k of column n, at
 * from[column_offsets[n] + k], goes to rows[k][n]. A row that is NULL is left out. */
typedef struct hr_transposition {
    const float *from; /* need not be aligned */
    const int64_t *column_offsets;
    int64_t columns, depth; /* there may be any number of columns; zeros fill the last vector */
    float *rows[16];
} hr_transposition;

/* One output row of a pooling, channels-last. */
typedef struct hr_window_row {
    const float *x;             /* column 0 of the first input row that a tap reads */
    int64_t tap_rows, row_step; /* how many rows of taps are inside the input, and their distance */
    int64_t rows_to_wrap, ring_size; /* later rows of taps lie so many floats further back */
    int64_t in_width, out_width, kernel, stride, dilation, pad;
    int64_t channels, pitch, y_pitch; /* to handle, and between pixels */
    float *y;
    const float *divisors; /* of an average: one per output column, times `row_divisor` */
    float row_divisor;
} hr_window_row;

/* A row with its sizes set, for images of `channels` channels. */
static inline hr_window_row hr_window_row_of(const hr_window *window, int64_t channels) {
    const hr_window_axis *across = &window->axes[2];
    return (hr_window_row){.row_step = window->axes[1].dilation * across->in * channels,
                           .in_width = across->in,
                           .out_width = across->out,
                           .kernel = across->kernel,
                           .stride = across->stride,
                           .dilation = across->dilation,
                           .pad = across->pad_begin,
                           .channels = channels,
                           .pitch = channels,
                           .y_pitch = channels};
}

/* A line of one channel. Output i is made from x[offsets[t] + i], which are readable to the end of
 * the vector: their greatest, or else their weighted sum. */
typedef struct hr_line_filter {
    float *y;
    int64_t length;
    const float *x;
    const int64_t *offsets;
    int64_t taps;
    const float *weights, *divisors; /* the second may be NULL, and are as in hr_window_row */
    float bias, row_divisor;
} hr_line_filter;

/* What a vector of output channels reads of an input pixel. */
typedef enum hr_slide_source {
    HR_OWN_CHANNELS,   /* each lane its own channel: depthwise */
    HR_SMALL_GROUPS,   /* each group of lanes its own channels: 2, 4 or, of 16 lanes, 8 */
    HR_SHARED_CHANNELS /* all lanes the same ones: they are of one group */
} hr_slide_source;

enum { HR_MOST_SLIDE_LINES = 16 };

/* Lines of a convolution in which each output reads few input channels. A run of outputs stays in
 * registers while the window slides along it, so each input is loaded once per row of taps. */
typedef struct hr_slide {
    hr_slide_source source;
    hr_window_axis down, across;
    int64_t group_inputs, group_outputs;
    int64_t first_line, lines, channels; /* to compute; these start at a group or lie inside one */
    const float *x;                      /* the first channel that they read, of row 0 */
    int64_t x_pitch, x_row_pitch, x_channel_step;
    int64_t ring_rows; /* input row r lies in row r % ring_rows */
    float *y;          /* channels-last, from the first line on */
    int64_t y_pitch;
    const float *weights;  /* [vector of channels][tap][input of the group][lane] */
    hr_epilogue_head head; /* without a residual */
} hr_slide;

typedef struct hr_depthwise_tap {
    int64_t x, weights; /* offsets; the first is for the run's first pixel */
} hr_depthwise_tap;

/* Pixels of a channels-last depthwise convolution that have the same taps. */
typedef struct hr_depthwise_run {
    const float *x, *weights; /* the second are readable to a whole vector */
    const hr_depthwise_tap *taps;
    int64_t tap_count, pixels, channels, x_step, y_step;
    float *y;
    hr_epilogue_head head; /* without a residual */
} hr_depthwise_run;

/* One Winograd tile of channels-last data. Its transformed form has a row of channels for each
 * position, `position_stride` apart. */
typedef struct hr_winograd_tile {
    float *pixels;                        /* the first that is inside the image */
    int64_t pixel_pitch, width, channels; /* the width is the image's */
    int top, left, bottom, right;         /* the part of the tile that is inside */
    float *transformed;
    int64_t position_stride;
    hr_epilogue_head head; /* of an output tile; its residual starts at the same pixel */
} hr_winograd_tile;

typedef struct hr_winograd_microkernels {
    int size; /* of an output tile's side */
    /* From [3][3][count] to [position][count], where count is a multiple of the lanes. */
    void (*weights)(const float *taps, int64_t count, float *transformed, int64_t position_stride);
    /* And back. Taps that were 0 are so again, and the others are good to the rounding. */
    void (*taps)(const float *transformed, int64_t position_stride, int64_t count, float *taps);
    /* Returns false if the tile holds a value that would spoil outputs whose windows do not touch
     * it: one that is not finite, or is vastly larger than those in some other part. */
    bool (*input)(const hr_winograd_tile *tile);
    void (*output)(const hr_winograd_tile *tile);
} hr_winograd_microkernels;

enum { HR_LATE_TILES = 4, HR_LATE_DEPTH = 32, HR_LATE_STRIDE = 1040 };

/* The products of a few tiles of F(4x4, 3x3) for one vector of output channels. Reading transformed
 * weights would take longer than using them, so the taps are read, which are a quarter as many. */
typedef struct hr_late_tiles {
    const float *taps;   /* [block of HR_LATE_DEPTH inputs][tap][input][lane] */
    const float *inputs; /* [tile][position], with positions HR_LATE_STRIDE apart */
    int64_t depth, tiles, input_pitch;
    float *products;                       /* with room for a multiple of HR_LATE_TILES */
    int64_t product_stride, product_pitch; /* between positions, and between tiles */
} hr_late_tiles;

enum { HR_LINE_TILE = 4, HR_MOST_POINTS = 8 };

/* The same for Winograd's algorithm along one axis, where a transform is a product with a matrix.
 */
typedef struct hr_line_tile {
    const float (*matrix)[HR_MOST_POINTS];
    int points;                    /* 6, 7 or 8 */
    float *pixels[HR_MOST_POINTS]; /* of outputs, there are HR_LINE_TILE, or NULL ends them */
    int64_t channels;
    float *transformed;
    int64_t position_stride;
    hr_epilogue_head head;
} hr_line_tile;

/* A matrix operand. A step of 0 repeats one element along each row; otherwise it is 1. */
typedef struct hr_rows {
    float *data;
    int64_t pitch, step;
} hr_rows;

typedef enum hr_fold {
    HR_FOLD_SUM,
    HR_FOLD_SQUARES,
    HR_FOLD_MAX,
    HR_FOLD_MIN,
    HR_FOLD_MAX_NUMBER /* may skip a NaN; only inside microkernels */
} hr_fold;

/* Some keys or values of one head. */
typedef struct hr_positions {
    const void *data;
    int64_t pitch, count, size;
    bool is_half;               /* f16, and otherwise f32 */
    int64_t ahead, ahead_lines; /* to prefetch with each, from so many bytes after its start */
} hr_positions;

typedef struct hr_integer_microkernels hr_integer_microkernels;   /* integer/microkernels.h */
typedef struct hr_training_microkernels hr_training_microkernels; /* training/microkernels.h */

typedef struct hr_simd {
    const char *name;
    int lanes;
    hr_caches caches; /* from which the block sizes follow */
    /* By format, and then by vectors less 1. NULL for a format that this CPU does not use. */
    const hr_gemm_tile *tiles[HR_GEMM_FORMATS];
    const hr_split_gemm *split; /* or NULL */
    /* Row i starts at from + offsets[i], which need not be aligned. Zeros fill the last vector. */
    void (*gather_rows)(hr_rows to, const float *from, const int64_t *offsets, int64_t rows,
                        int64_t length);
    void (*transpose)(const hr_transposition *square);
    hr_transposer *transpose_matrix;
    /* To f32: `steps` of a panel of `width` columns. */
    void (*widen)(hr_gemm_format format, hr_weight_group group, float *y, const void *b,
                  int64_t width, int64_t steps);
    void (*slide)(const hr_slide *slide);
    void (*depthwise_run)(const hr_depthwise_run *run);
    void (*max_pool)(const hr_window_row *row);
    void (*average_pool)(const hr_window_row *row);
    void (*filter_line)(const hr_line_filter *filter);
    const hr_winograd_microkernels *winograd; /* F(2x2, 3x3), then F(4x4, 3x3) */
    void (*multiply_late)(const hr_late_tiles *tiles);
    bool (*line_input)(const hr_line_tile *tile); /* returns what a square tile's does */
    void (*line_output)(const hr_line_tile *tile);
    /* The result may be an operand. */
    void (*activate)(hr_activation activation, hr_rows y, hr_rows x, int64_t rows, int64_t columns);
    void (*combine)(hr_post_kind kind, hr_rows y, hr_rows a, hr_rows b, int64_t rows,
                    int64_t columns);
    /* y = a where the condition is not 0, and otherwise b. */
    void (*select)(hr_rows y, hr_rows condition, hr_rows a, hr_rows b, int64_t rows,
                   int64_t columns);
    /* y = exp(scale (x - the row's largest)), and the sum of each row of that. A row that is all
     * minus infinity gives zeros. */
    void (*exponentials)(hr_rows y, hr_rows x, int64_t rows, int64_t length, float scale,
                         float *largest, float *sums);
    void (*log_softmax)(float *y, const float *x, int64_t rows, int64_t length);
    /* `y` has the pitch of `x`, and may be the same. */
    void (*softmax_columns)(bool is_log, float *y, hr_rows x, int64_t rows, int64_t columns);
    void (*score_keys)(float *scores, const float *query, const hr_positions *keys);
    /* Sets y to the sum of weights[i] times value i, or adds that. */
    void (*mix_values)(float *y, bool adds, const float *weights, const hr_positions *values);
    /* `bias` may be NULL. */
    void (*layer_norm)(float *y, const float *x, const float *scale, const float *bias,
                       float epsilon, int64_t rows, int64_t length);
    /* Each column, or each row, to one number over the divisor. Sums are of the distances from
     * `centres`, which has one for each result or is NULL. */
    void (*fold_columns)(hr_fold fold, float *y, hr_rows x, const float *centres, int64_t rows,
                         int64_t columns, float divisor);
    void (*fold_rows)(hr_fold fold, float *y, hr_rows x, const float *centres, int64_t rows,
                      int64_t columns, float divisor);
    /* Row i of y = the sum over t of weights[i * taps + t] times the row of x that `indices` has
     * there. There are 1, 2 or 4 taps, and one has no weight. */
    void (*resample)(hr_rows y, hr_rows x, const int32_t *indices, const float *weights, int taps,
                     int64_t rows, int64_t columns);
    /* y = the sum of weights[i] times sources[i]. */
    void (*blend)(float *y, const float *const *sources, const float *weights, int count,
                  int64_t length);
    const hr_integer_microkernels *integer;
    const hr_training_microkernels *training;
} hr_simd;

const hr_simd *hr_cpu_descriptor(void);
/* Whether the descriptor has tiles for it, and Linux, which this asks once, lets them be used. */
bool hr_may_use_amx(void);
/* For tests, before any model is opened: use these microkernels instead. `integer` and `caches`
 * may be NULL, for the table's own and the machine's. */
void hr_simd_override(const hr_simd *table, const hr_integer_microkernels *integer,
                      const hr_caches *caches);

#endif
