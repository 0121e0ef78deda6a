/* Pieces that many shape rules share. */
#ifndef HR_OPS_RULES_H
#define HR_OPS_RULES_H

#include "graph/graph.h"

/* Sets of types, as bits. */
#define HR_TYPE(dtype) (1u << (dtype))
enum {
    HR_FLOATS = HR_TYPE(HR_F16) | HR_TYPE(HR_BF16) | HR_TYPE(HR_F32) | HR_TYPE(HR_F64),
    HR_INDICES = HR_TYPE(HR_I32) | HR_TYPE(HR_I64),
    HR_INTEGERS = HR_INDICES | HR_TYPE(HR_I8) | HR_TYPE(HR_I16) | HR_TYPE(HR_U8) | HR_TYPE(HR_U16) |
                  HR_TYPE(HR_U32) | HR_TYPE(HR_U64),
    HR_NUMBERS = HR_FLOATS | HR_INTEGERS,
    HR_ANY_TYPE = HR_NUMBERS | HR_TYPE(HR_BOOL)
};

/* Each passes where the input is left out. */
hr_status hr_expect_type(const hr_call *call, int index, unsigned types);
/* Inputs [begin, end) have the type of input `begin`. */
hr_status hr_expect_same_type(const hr_call *call, int begin, int end);
hr_status hr_expect_rank(const hr_call *call, int index, int lowest, int highest);
/* Passes too where the dimensions are not known yet. */
hr_status hr_expect_shape(const hr_call *call, int index, const hr_shape *shape);
/* The input is stretched to `shape`, and never the other way. */
hr_status hr_expect_broadcast(const hr_call *call, int index, const hr_shape *shape);
/* Of any shape. */
hr_status hr_expect_count(const hr_call *call, int index, int64_t count);

/* Does nothing where the node lacks that output. */
static inline void hr_set_output(hr_call *call, int index, hr_dtype dtype, const hr_shape *shape) {
    if (index >= call->out_count) return;
    call->out[index]->dtype = dtype;
    call->out[index]->shape = *shape;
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

/* Resolves one axis of a list and adds its bit to `seen`, which must not have it yet. */
hr_status hr_resolve_new_axis(int64_t axis, int rank, uint32_t *seen, int *out_axis);
/* Reads at most HR_MAX_RANK integers from an operand that has data. */
hr_status hr_read_ints(const hr_tensor *operand, int64_t values[HR_MAX_RANK], int *out_count);
/* Reads distinct axes, negative ones too, from an operand that has data: bit i is axis i. */
hr_status hr_read_axes(const hr_tensor *operand, int rank, uint32_t *out_axes);

/* The axes of a Reduce node, as bits; 0 unless they are listed in a constant. */
uint32_t hr_reduced_axes(const hr_node *node);

/* The index of a string attribute's value among `choices`, which end in NULL. The first is the
 * default. */
hr_status hr_attr_choice(const hr_node *node, const char *name, const char *const *choices,
                         int *out_choice);
/* An attribute that names an element type. Fails unless it, or else `fallback`, is among
 * `types`. */
hr_status hr_attr_dtype(const hr_node *node, const char *name, hr_dtype fallback, unsigned types,
                        hr_dtype *out_dtype);

#endif
