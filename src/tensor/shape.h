/* Shapes. Before a run, a dimension may be unknown, which is any negative number: HR_UNKNOWN, or a
 * symbol below it. Equal symbols are equal sizes. */
#ifndef HR_TENSOR_SHAPE_H
#define HR_TENSOR_SHAPE_H

#include "base/error.h"

enum { HR_MAX_RANK = 12, HR_UNKNOWN = -1 };

/* No tensor has more elements, nor would it if its zero dimensions were ones. */
#define HR_MAX_ELEMENTS ((int64_t)1 << 42)

typedef struct hr_shape {
    int rank; /* or HR_UNKNOWN */
    int64_t dims[HR_MAX_RANK];
} hr_shape;

/* Fails on a negative dimension, or a rank or size beyond the limits. */
hr_status hr_shape_init(hr_shape *shape, int64_t rank, const int64_t *dims);
/* Whether the known dimensions are within HR_MAX_ELEMENTS. */
bool hr_shape_fits(const hr_shape *shape);

/* The product of dims[begin..end), or HR_UNKNOWN. */
int64_t hr_shape_product(const hr_shape *shape, int begin, int end);
/* The product of all dimensions, or HR_UNKNOWN. */
int64_t hr_shape_count(const hr_shape *shape);
bool hr_shape_is_known(const hr_shape *shape);

/* Certainly equal: the same numbers and symbols. */
bool hr_shape_equal(const hr_shape *a, const hr_shape *b);
/* Not certainly different. */
bool hr_shape_may_equal(const hr_shape *a, const hr_shape *b);
static inline bool hr_dim_may_equal(int64_t a, int64_t b) {
    return a == b || a < 0 || b < 0;
}

/* NumPy's rule. `out_shape` may be either operand. */
hr_status hr_shape_broadcast(const hr_shape *a, const hr_shape *b, hr_shape *out_shape);

/* Checks an axis against [-rank, rank) and counts a negative one from the end. */
hr_status hr_resolve_axis(int64_t axis, int rank, int *out_axis);

typedef struct hr_shape_text {
    char text[HR_MAX_RANK * 21 + 4];
} hr_shape_text;

/* "[1,3,?,?]", for use within one expression: hr_shape_show(&shape).text */
hr_shape_text hr_shape_show(const hr_shape *shape);

#endif
