/* The geometry of convolution and pooling, with auto_pad and ceil_mode worked out. */
#ifndef HR_OPS_NN_WINDOW_H
#define HR_OPS_NN_WINDOW_H

#include "graph/graph.h"

enum { HR_MAX_SPATIAL = 3 };

/* Along one axis, tap t of output o reads input o * stride + t * dilation - pad_begin. In a
 * transposed convolution the roles are swapped: tap t of input i adds to that output. */
typedef struct hr_window_axis {
    int64_t in, out, kernel, stride, dilation;
    int64_t pad_begin, pad_end; /* as declared: ceil_mode may reach past pad_end */
} hr_window_axis;

typedef struct hr_window {
    int rank; /* of the space: 1 to 3 */
    /* Depth, height and width. The first 3 - rank have size 1, so that one loop nest serves. */
    hr_window_axis axes[HR_MAX_SPATIAL];
} hr_window;

/* For Conv and the pools. `x` is [N, C, space...]; `kernel` has a size per spatial axis, or is NULL
 * for the attribute kernel_shape. What follows from an unknown size is HR_UNKNOWN. */
hr_status hr_window_of(const hr_node *node, const hr_shape *x, const int64_t *kernel,
                       hr_window *out_window);

/* For ConvTranspose, with output_padding and output_shape. */
hr_status hr_window_of_transposed(const hr_node *node, const hr_shape *x, const int64_t *kernel,
                                  hr_window *out_window);

/* [batch, channels, space...] */
hr_shape hr_window_output(const hr_window *window, int64_t batch, int64_t channels);

/* Whether each element of a list attribute is `value`; true of one that is not set. */
bool hr_window_has_only(const hr_node *node, const char *attribute, int64_t value);

/* Reads a list such as "strides" or "pads", of `count` values that are small enough to multiply by
 * a size. Leaves `values` as they are where the attribute is not set. */
hr_status hr_window_setting(const hr_node *node, const char *name, int count, int64_t lowest,
                            int64_t *values);

#endif
