/* The right operand of a GEMM: as it lies in a tensor, and packed in panels that follow the tile.
 */
#ifndef HR_KERNELS_SIMD_WEIGHTS_H
#define HR_KERNELS_SIMD_WEIGHTS_H

#include "base/integer.h"
#include "kernels/simd/integer/microkernels.h"

enum { HR_VIEW_AXES = HR_MAX_SPATIAL + 1, HR_INNER = HR_VIEW_AXES - 1 };

typedef struct hr_view_axis {
    int64_t size, step;
} hr_view_axis;

/* A matrix whose depth and columns each run over several axes of a tensor, the outermost first. The
 * depth of a convolution's weights is their taps and then their input channels. */
typedef struct hr_weights_view {
    int64_t first;
    hr_view_axis depth[HR_VIEW_AXES], columns[HR_VIEW_AXES];
} hr_weights_view;

static inline hr_weights_view hr_matrix_view(int64_t depth, int64_t depth_step, int64_t columns,
                                             int64_t column_step) {
    return (hr_weights_view){
        0, {{1}, {1}, {1}, {depth, depth_step}}, {{1}, {1}, {1}, {columns, column_step}}};
}

static inline int64_t hr_view_size(const hr_view_axis *axes) {
    return axes[0].size * axes[1].size * axes[2].size * axes[3].size;
}

/* `count` from `first` on of the depth's innermost axis. */
static inline hr_weights_view hr_slice_view(const hr_weights_view *view, int64_t first,
                                            int64_t count) {
    hr_weights_view slice = *view;
    slice.first += first * view->depth[HR_INNER].step;
    slice.depth[HR_INNER].size = count;
    return slice;
}

/* Panels of [step][column], one after the other. The last has only as many vectors as it needs. */
typedef struct hr_weights {
    hr_gemm_format format;
    int64_t depth, columns; /* the depth counts steps */
    int64_t panel;          /* columns */
    const char *data;
    int64_t pitch;                /* of HR_GEMM_F32_OUTER, which has rows in place of panels */
    const hr_integer_panel *runs; /* of HR_GEMM_U8S8_RUNS, by panel, and one more */
    hr_weight_group group;        /* of a format with codes */
} hr_weights;

/* Without data. The panels are those of the quickest tile that leaves at least `fewest_panels`. */
hr_weights hr_describe_weights(const hr_simd *simd, hr_gemm_format format, int64_t depth,
                               int64_t columns, int64_t fewest_panels);

/* That a column of a panel has for so many steps. */
static inline int64_t hr_column_bytes(const hr_weights *w, int64_t steps) {
    if (w->format < HR_GEMM_F16) return steps * HR_STEP_BYTES;
    const int64_t floats =
        w->format < HR_GEMM_Q4 ? 0 : steps / w->group.steps * (1 + w->group.has_zeros);
    return steps * hr_code_bits(w->format) / 8 + floats * (int64_t)sizeof(float);
}

static inline size_t hr_weights_bytes(const hr_simd *simd, const hr_weights *w) {
    return (size_t)(hr_round_up(w->columns, simd->lanes) * hr_column_bytes(w, w->depth));
}

/* Copies `count` columns of f32 from `column` on into rows, with zeros to the end of the last
 * vector. The data need not be aligned. */
void hr_pack_columns(const hr_simd *simd, const hr_weights_view *view, const void *data,
                     int64_t column, int64_t count, hr_rows to);
/* The same as panels, each `panel` wide. */
void hr_pack_panels(const hr_simd *simd, const hr_weights_view *view, const void *data,
                    int64_t column, int64_t count, int64_t panel, float *packed);
/* One panel of a matrix of 16-bit values. */
void hr_pack_halves(const hr_simd *simd, const hr_weights_view *view, const void *data,
                    int64_t column, int64_t count, void *packed);

#endif
