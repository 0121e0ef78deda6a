/* The pools, and for each a gradient such as MaxPoolGrad(dy, x) -> dx, with the same attributes. */
#ifndef HR_OPS_NN_POOL_H
#define HR_OPS_NN_POOL_H

#include "ops/nn/window.h"

typedef enum hr_pooling_mode { HR_POOLING_AVERAGE, HR_POOLING_MAX, HR_POOLING_LP } hr_pooling_mode;

typedef struct hr_pooling {
    hr_pooling_mode mode;
    /* Global and adaptive pools have an ordinary window wherever one can express them. A global
     * pool over more than three axes has the leading ones merged. */
    hr_window window;
    bool is_irregular;   /* only the window's `in` and `out` hold */
    bool counts_padding; /* in the divisor of an average */
    int64_t power;       /* of an Lp norm */
} hr_pooling;

/* For any pool or its gradient. */
hr_status hr_pooling_of(const hr_node *node, const hr_shape *x, hr_pooling *out_pooling);

/* What one output reads along one axis: `count` inputs from `first`, a dilation apart. */
typedef struct hr_pooling_span {
    int64_t first, count;
    int64_t divisor; /* this axis's factor of an average's */
} hr_pooling_span;

/* `axis` is an index into the window's axes. */
hr_pooling_span hr_pooling_span_of(const hr_pooling *pooling, int axis, int64_t output);

#endif
