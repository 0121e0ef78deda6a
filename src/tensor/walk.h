/* Walking several strided tensors together, a row at a time:
 *
 *     hr_walk_init(&walk, output), hr_walk_add(&walk, input)..., hr_walk_simplify(&walk);
 *     for (hr_walk_seek(&walk, first, &at); ...; hr_walk_next(&walk, &at))
 *         handle hr_walk_length(&walk) elements from at.offsets[k], hr_walk_step(&walk, k) apart
 */
#ifndef HR_TENSOR_WALK_H
#define HR_TENSOR_WALK_H

#include "tensor/tensor.h"

enum { HR_WALK_OPERANDS = 8, HR_WALK_RANK = HR_MAX_RANK + 1 };

typedef struct hr_walk {
    int rank, operand_count;
    int64_t dims[HR_WALK_RANK];
    int64_t strides[HR_WALK_OPERANDS][HR_WALK_RANK]; /* in elements; 0 where broadcast */
} hr_walk;

typedef struct hr_cursor {
    int64_t offsets[HR_WALK_OPERANDS];
    int64_t index[HR_WALK_RANK];
} hr_cursor;

/* Operand 0 gives the shape, and the order of the walk. No operand is blocked. */
void hr_walk_init(hr_walk *walk, const hr_tensor *first);
/* Adds an operand that broadcasts to that shape. */
void hr_walk_add(hr_walk *walk, const hr_tensor *operand);
/* Sorts the axes as operand 0 has them in memory and merges those it can. The rank ends above 0. */
void hr_walk_simplify(hr_walk *walk);

int64_t hr_walk_rows(const hr_walk *walk);
static inline int64_t hr_walk_length(const hr_walk *walk) {
    return walk->dims[walk->rank - 1];
}
static inline int64_t hr_walk_step(const hr_walk *walk, int operand) {
    return walk->strides[operand][walk->rank - 1];
}

/* `row` is below hr_walk_rows. */
void hr_walk_seek(const hr_walk *walk, int64_t row, hr_cursor *cursor);

static inline void hr_walk_next(const hr_walk *walk, hr_cursor *cursor) {
    for (int axis = walk->rank - 2; axis >= 0; axis--) {
        bool wraps = ++cursor->index[axis] == walk->dims[axis];
        int64_t moved = wraps ? 1 - walk->dims[axis] : 1;
        for (int k = 0; k < walk->operand_count; k++)
            cursor->offsets[k] += moved * walk->strides[k][axis];
        if (!wraps) return;
        cursor->index[axis] = 0;
    }
}

/* Handles `length` elements of one row, which start at offsets[k] in operand k. */
typedef void hr_row_function(void *argument, const hr_walk *walk, const int64_t *offsets,
                             int64_t length);

/* Visits every element of a simplified walk once, on the thread pool. Long rows are split. */
void hr_walk_parallel(const hr_walk *walk, int64_t cost_per_element, hr_row_function *function,
                      void *argument);

#endif
