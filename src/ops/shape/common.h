/* What the operators that move data share. */
#ifndef HR_OPS_SHAPE_COMMON_H
#define HR_OPS_SHAPE_COMMON_H

#include <inttypes.h>

#include "base/integer.h"
#include "ops/common/elements.h"
#include "ops/common/gradient.h"
#include "ops/common/lines.h"
#include "ops/rules.h"

/* Whether the values of a shape operand can be read. One that is left out or empty can. */
static inline bool hr_operand_is_known(const hr_tensor *operand) {
    return !operand || operand->data || hr_shape_count(&operand->shape) == 0;
}

/* Checks that an input, if given, is an i32 or i64 vector (or scalar). */
hr_status hr_expect_index_vector(const hr_call *call, int index);

/* A shape of which at most the rank is known. A negative rank is unknown too. */
hr_status hr_shape_unknown(int64_t rank, hr_shape *out_shape);
/* Appends dims[begin..end) of `from`. */
hr_status hr_shape_append(hr_shape *shape, const hr_shape *from, int begin, int end);
hr_status hr_shape_insert(hr_shape *shape, int axis, int64_t size);
void hr_shape_remove(hr_shape *shape, int axis);
/* The shape that a vector of sizes names, as far as that is known. */
hr_status hr_shape_of_operand(const hr_call *call, int index, hr_shape *out_shape);

/* The part of a tensor that has `index` along `axis`, without that axis. It owns nothing. */
hr_tensor hr_tensor_plane(const hr_tensor *tensor, int axis, int64_t index);
/* The part of a tensor from `first` on along `axis`. It owns nothing. */
hr_tensor hr_tensor_band(const hr_tensor *tensor, int axis, int64_t first, int64_t size);

/* Sets every element, at any strides, to the one at `value`; to zero where that is NULL. */
void hr_tensor_fill(const hr_tensor *tensor, const void *value);

/* The `view_order` of operators that leave the axes where they are. */
void hr_keep_order(const hr_node *node, const int *in_order, int *out_order);
/* The `view_order` that asks for row-major. */
void hr_plain_order(const hr_node *node, const int *in_order, int *out_order);

#endif
