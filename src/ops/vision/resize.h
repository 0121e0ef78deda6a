/* The geometry of Resize. It is separable: along each axis, an output position is a weighted sum of
 * a fixed number of input positions, its taps. */
#ifndef HR_OPS_VISION_RESIZE_H
#define HR_OPS_VISION_RESIZE_H

#include "graph/graph.h"

#define HR_RESIZE_ATTRIBUTES                                                                       \
    "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i "       \
    "extrapolation_value:f keep_aspect_ratio_policy:s mode:s nearest_mode:s"

typedef enum hr_resize_mode { HR_RESIZE_NEAREST, HR_RESIZE_LINEAR, HR_RESIZE_CUBIC } hr_resize_mode;

typedef struct hr_resize_axis {
    int64_t in, out;
    int taps;         /* 1 for nearest, 2 for linear, 4 for cubic; more with antialiasing */
    bool is_identity; /* the axis is left as it is, with one tap of weight 1 */
    double scale, roi_begin, roi_end;
} hr_resize_axis;

typedef struct hr_resize {
    hr_resize_mode mode;
    int transformation, rounding; /* private to the tables */
    bool antialiases, excludes_outside;
    bool is_double; /* positions are otherwise worked out in f32, as the frameworks do */
    bool crops;     /* only then can a position lie outside, and take `extrapolation` */
    double cubic_a, extrapolation;
    int rank;
    hr_resize_axis axes[HR_MAX_RANK];
} hr_resize;

/* Checks the call and reads it; only the shape of input 0 is used. Before a run, `out` may be
 * unknown. Tables can be asked for once the output is known and not empty. */
hr_status hr_resize_of(const hr_call *call, hr_resize *out_resize);

/* Whether axis 1 changes, as far as can be told before a run: it does in an image that is NHWC. */
static inline bool hr_seems_to_resize_channels(const hr_node *node) {
    const hr_shape *x = &node->inputs[0]->tensor.shape, *y = &node->outputs[0]->tensor.shape;
    const int last = x->rank - 1;
    if (!hr_dim_may_equal(x->dims[1], y->dims[1])) return true;
    return (x->dims[1] < 0 || y->dims[1] < 0) && x->dims[last] > 0 &&
           x->dims[last] == y->dims[last];
}

/* Fills [out][taps] source positions, all within the input, and as many weights, of `weight_dtype`
 * (f32 or f64). `weights` may be NULL. */
void hr_resize_table(const hr_resize *resize, int axis, int32_t *indices, hr_dtype weight_dtype,
                     void *weights);

/* Whether this output position takes the extrapolation value, whatever its table says. */
bool hr_resize_is_outside(const hr_resize *resize, int axis, int64_t position);

#endif
