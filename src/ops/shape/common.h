/* What the operators that move data share. */
#ifndef HR_OPS_SHAPE_COMMON_H
#define HR_OPS_SHAPE_COMMON_H

#include <inttypes.h>

#include "base/integer.h"
#include "ops/emit.h"
#include "ops/math/lines.h"
#include "ops/rules.h"

/* Whether the values of a shape operand can be read. One that is left out or empty can. */
static inline bool hr_operand_is_known(const hr_tensor *operand) {
    return !operand || operand->data || hr_shape_count(&operand->shape) == 0;
}

/* Element `index` of aligned i32 or i64 data. */
static inline int64_t hr_index_at(const hr_tensor *indices, int64_t index) {
    return indices->dtype == HR_I64 ? ((const int64_t *)indices->data)[index]
                                    : ((const int32_t *)indices->data)[index];
}

static inline char *hr_element_at(const hr_tensor *tensor, int64_t index) {
    return (char *)tensor->data + index * (int64_t)hr_dtype_size(tensor->dtype);
}

/* The attribute "axis", resolved against `rank`. */
static inline hr_status hr_axis_of(const hr_call *call, int64_t fallback, int rank, int *out_axis) {
    return hr_resolve_axis(hr_attr_int(call->node, "axis", fallback), rank, out_axis);
}

/* For a kernel, whose shape rule has checked the axis. */
static inline int hr_checked_axis(const hr_call *call, int64_t fallback, int rank) {
    int64_t axis = hr_attr_int(call->node, "axis", fallback);
    return (int)(axis < 0 ? axis + rank : axis);
}

/* Checks that an input, if given, is an i32 or i64 vector (or scalar). */
hr_status hr_expect_index_vector(const hr_call *call, int index);

/* The attribute "dtype". */
hr_status hr_dtype_attribute(const hr_node *node, hr_dtype fallback, hr_dtype *out_dtype);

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

/* For gradient rules. */
hr_value *hr_emit_zeros_shaped(hr_emitter *e, hr_value *type_of, hr_value *shape_of);
hr_value *hr_emit_reshape_as(hr_emitter *e, hr_value *x, hr_value *shape_of);
/* For an operator that copies an element to many places: run it on the positions of the elements of
 * `x` to learn where each came from, and then sum the gradient there. */
hr_value *hr_emit_positions(hr_emitter *e, hr_value *x);
hr_value *hr_emit_sum_at_positions(hr_emitter *e, hr_value *grad, hr_value *positions, hr_value *x);

#endif
