/* The inner loops of our own kernels. The files in routines/ are written once over vector.h and
 * compiled for each instruction set; the kernels reach them through this table. All work on f32,
 * on the calling thread, and never touch memory outside what they are given. */
#ifndef HR_KERNELS_SIMD_ROUTINES_H
#define HR_KERNELS_SIMD_ROUTINES_H

#include "kernels/epilogue.h"
#include "ops/nn/window.h"

enum {
    HR_TILE_ROWS = 6,    /* of the matrix product's register tile, which is two vectors wide */
    HR_WIDEST_PANEL = 32 /* two vectors of the widest instruction set */
};

/* What is done to a sum while it is still in registers. */
typedef struct hr_store {
    const float *bias;     /* per column, or NULL */
    const float *residual; /* laid out as the result, and may be it; or NULL */
    bool clamps;
    float low, high;
} hr_store;

/* c = a b. A row of `a` is `segment_count` runs of `depth` elements: one for a matrix, and one per
 * row of taps for a convolution. `b` is packed in panels, [columns / panel][depth
 * of all][panel]. */
typedef struct hr_product {
    int64_t rows, columns, depth;
    const float *a;
    int64_t a_pitch;
    const int64_t *row_offsets;     /* replace a_pitch, if given */
    const int64_t *segment_offsets; /* from the start of a row */
    int64_t segment_count;
    const float *b;
    int64_t panel_stride;
    const float *next_b; /* what the next product will read first, to prefetch; may be NULL */
    float *c;
    int64_t c_pitch;
    hr_store store;
} hr_product;

/* One output row of a pooling, channels-last. */
typedef struct hr_window_row {
    const float *x;             /* column 0 of the first input row that a tap reads */
    int64_t tap_rows, row_step; /* how many rows of taps are inside the input, and their distance */
    int64_t in_width, out_width, kernel, stride, dilation, pad;
    int64_t channels, pitch; /* to handle, and between pixels on both sides */
    float *y;
    const float *scales; /* of an average: one per output column */
} hr_window_row;

/* A row with its sizes set, for pictures of `channels` channels. */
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
                           .pitch = channels};
}

/* What a vector of output channels reads of an input pixel. */
typedef enum hr_slide_source {
    HR_OWN_CHANNELS,   /* each lane its own channel: depthwise */
    HR_GROUPS_OF_FOUR, /* each four lanes their own four channels */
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
    int64_t ring_rows; /* input row r lies in row r % ring_rows; fewer than all only if depthwise */
    float *y;          /* channels-last, from the first line on */
    int64_t y_pitch;
    const float *weights; /* [vector of channels][tap][input of the group][lane] */
    hr_store store;       /* without a residual */
} hr_slide;

/* One Winograd tile of channels-last data. Its transformed form has a row of channels for each
 * position, `position_stride` apart. */
typedef struct hr_winograd_tile {
    float *pixels; /* the first that is inside the picture */
    int64_t row_pitch, channels;
    int top, left, bottom, right; /* the part of the tile that is inside */
    float *transformed;
    int64_t position_stride;
    hr_store store;      /* of an output tile; its residual starts at the same pixel */
    int64_t pixel_pitch; /* of an output tile */
} hr_winograd_tile;

typedef struct hr_winograd_routines {
    int size; /* of an output tile's side */
    /* From [3][3][count] to [position][count], where count is a multiple of the lanes. */
    void (*weights)(const float *taps, int64_t count, float *transformed, int64_t position_stride);
    void (*input)(const hr_winograd_tile *tile);
    void (*output)(const hr_winograd_tile *tile);
} hr_winograd_routines;

/* A matrix operand. A step of 0 repeats one element along each row; otherwise it is 1. */
typedef struct hr_rows {
    float *data;
    int64_t pitch, step;
} hr_rows;

typedef struct hr_integer_routines hr_integer_routines;   /* integer/routines.h */
typedef struct hr_training_routines hr_training_routines; /* training/routines.h */

typedef struct hr_simd {
    const char *name;
    int lanes;
    void (*multiply)(const hr_product *product);
    void (*slide)(const hr_slide *slide);

    void (*max_pool)(const hr_window_row *row);
    void (*average_pool)(const hr_window_row *row);
    const hr_winograd_routines *winograd; /* F(2x2, 3x3), then F(4x4, 3x3) */
    /* The result may be an operand. */
    void (*activate)(hr_activation activation, hr_rows y, hr_rows x, int64_t rows, int64_t columns);
    void (*combine)(hr_post_kind kind, hr_rows y, hr_rows a, hr_rows b, int64_t rows,
                    int64_t columns);
    void (*softmax)(float *y, const float *x, int64_t rows, int64_t length);
    /* `bias` may be NULL. */
    void (*layer_norm)(float *y, const float *x, const float *scale, const float *bias,
                       float epsilon, int64_t rows, int64_t length);
    /* y = scale times the sum of the rows or, given a row of `centres`, of their squared distances
     * from that. */
    void (*sum_rows)(float *y, hr_rows x, const float *centres, int64_t rows, int64_t columns,
                     float scale);
    float (*sum)(const float *x, int64_t length);
    /* y = the sum of weights[i] times sources[i]. */
    void (*blend)(float *y, const float *const *sources, const float *weights, int count,
                  int64_t length);
    /* From the gates' sums, in ONNX's order, to the next state. */
    void (*lstm_cell)(const float *gates, float *cell, float *hidden, int64_t size);
    /* With linear_before_reset: the sums from the input, and those from the state. */
    void (*gru_cell)(const float *from_input, const float *from_state, float *hidden, int64_t size);
    const hr_integer_routines *integer;
    const hr_training_routines *training;
} hr_simd;

/* The table for this CPU. */
const hr_simd *hr_simd_routines(void);
/* For tests, before any model is opened: use this table instead. */
void hr_simd_override(const hr_simd *routines);

static inline int64_t hr_panel_width(const hr_simd *simd) {
    return 2 * (int64_t)simd->lanes;
}

#endif
