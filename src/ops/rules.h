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
    HR_NUMBERS = HR_FLOATS | HR_INTEGERS
};

/* Each passes where the input is left out. */
hr_status hr_expect_type(const hr_call *call, int index, unsigned types);
/* Inputs [begin, end) have the type of input `begin`. */
hr_status hr_expect_same_type(const hr_call *call, int begin, int end);
hr_status hr_expect_rank(const hr_call *call, int index, int lowest, int highest);
/* Passes too where the dimensions are not known yet. */
hr_status hr_expect_shape(const hr_call *call, int index, const hr_shape *shape);
/* Of any shape. */
hr_status hr_expect_count(const hr_call *call, int index, int64_t count);

/* Does nothing where the node lacks that output. */
static inline void hr_set_output(hr_call *call, int index, hr_dtype dtype, const hr_shape *shape) {
    if (index >= call->out_count) return;
    call->out[index]->dtype = dtype;
    call->out[index]->shape = *shape;
}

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

#endif
