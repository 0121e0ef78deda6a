/* Stacks of matrices: tensors whose leading axes broadcast. */
#ifndef HR_KERNELS_SIMD_BATCH_H
#define HR_KERNELS_SIMD_BATCH_H

#include "kernels/simd/finish.h"

typedef struct hr_stack {
    hr_broadcast_map map; /* from the number of a matrix of the result to its offset here */
    int64_t rows, columns, row_step, column_step;
} hr_stack;

/* `operand` has rank 2 or more, and its leading axes broadcast to those of `result`. */
static inline void hr_stack_init(hr_stack *stack, const hr_tensor *result,
                                 const hr_tensor *operand) {
    int last = operand->shape.rank - 1;
    hr_tensor matrices = {.shape = result->shape};
    matrices.shape.dims[result->shape.rank - 2] = 1;
    hr_broadcast_map_init(&stack->map, &matrices, result->shape.rank - 1, operand);
    stack->rows = operand->shape.dims[last - 1];
    stack->columns = operand->shape.dims[last];
    stack->row_step = operand->strides[last - 1];
    stack->column_step = operand->strides[last];
}

static inline float *hr_stack_matrix(const hr_stack *stack, const hr_tensor *tensor,
                                     int64_t index) {
    return (float *)tensor->data + hr_broadcast_map_offset(&stack->map, index);
}

/* For `lay_out`: leaves a port's format if its matrices' rows are contiguous. */
static inline void hr_want_contiguous_rows(hr_step_port *port) {
    int last = port->value->tensor.shape.rank - 1;
    port->takes_gaps = true;
    if (port->format.block || hr_format_axis(port->format, last) != last)
        port->format = HR_ROW_MAJOR_FORMAT;
}

/* For `lay_out`: an operand that is packed on each run can have any strides. */
static inline void hr_want_unblocked(hr_step_port *port) {
    port->takes_gaps = true;
    if (port->format.block) port->format = HR_ROW_MAJOR_FORMAT;
}

#endif
