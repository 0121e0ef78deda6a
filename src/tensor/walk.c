#include "tensor/walk.h"

#include <string.h>

#include "base/integer.h"
#include "base/parallel.h"

void hr_walk_init(hr_walk *walk, const hr_tensor *first) {
    walk->rank = first->shape.rank;
    walk->operand_count = 0;
    memcpy(walk->dims, first->shape.dims, sizeof first->shape.dims);
    hr_walk_add(walk, first);
}

void hr_walk_add(hr_walk *walk, const hr_tensor *operand) {
    int64_t *strides = walk->strides[walk->operand_count++];
    for (int axis = 0; axis < walk->rank; axis++) {
        int own = axis - (walk->rank - operand->shape.rank);
        strides[axis] = own < 0 || operand->shape.dims[own] == 1 ? 0 : operand->strides[own];
    }
}

static void swap(int64_t *values, int a, int b) {
    int64_t kept = values[a];
    values[a] = values[b];
    values[b] = kept;
}

static void swap_axes(hr_walk *walk, int a, int b) {
    swap(walk->dims, a, b);
    for (int k = 0; k < walk->operand_count; k++) swap(walk->strides[k], a, b);
}

static bool are_adjacent(const hr_walk *walk, int outer, int inner) {
    for (int k = 0; k < walk->operand_count; k++)
        if (walk->strides[k][outer] != walk->strides[k][inner] * walk->dims[inner]) return false;
    return true;
}

void hr_walk_simplify(hr_walk *walk) {
    int rank = 0;
    for (int axis = 0; axis < walk->rank; axis++) {
        if (walk->dims[axis] == 1) continue;
        swap_axes(walk, rank, axis);
        for (int i = rank++; i > 0 && walk->strides[0][i - 1] < walk->strides[0][i]; i--)
            swap_axes(walk, i - 1, i);
    }
    if (rank == 0) {
        walk->dims[0] = 1;
        for (int k = 0; k < walk->operand_count; k++) walk->strides[k][0] = 1;
    }
    int last = 0;
    for (int axis = 1; axis < rank; axis++) {
        int64_t size = walk->dims[axis];
        if (are_adjacent(walk, last, axis))
            size *= walk->dims[last];
        else
            last++;
        walk->dims[last] = size;
        for (int k = 0; k < walk->operand_count; k++)
            walk->strides[k][last] = walk->strides[k][axis];
    }
    walk->rank = last + 1;
}

int64_t hr_walk_rows(const hr_walk *walk) {
    int64_t rows = 1;
    for (int axis = 0; axis + 1 < walk->rank; axis++) rows *= walk->dims[axis];
    return rows;
}

void hr_walk_seek(const hr_walk *walk, int64_t row, hr_cursor *cursor) {
    *cursor = (hr_cursor){0};
    for (int axis = walk->rank - 2; axis >= 0 && row; axis--) {
        cursor->index[axis] = row % walk->dims[axis];
        row /= walk->dims[axis];
        for (int k = 0; k < walk->operand_count; k++)
            cursor->offsets[k] += cursor->index[axis] * walk->strides[k][axis];
    }
}

typedef struct walk_job {
    const hr_walk *walk;
    hr_row_function *function;
    void *argument;
} walk_job;

static void walk_range(void *argument, int64_t begin, int64_t end, int thread) {
    const walk_job *job = argument;
    const hr_walk *walk = job->walk;
    int64_t length = hr_walk_length(walk), column = begin % length;
    hr_cursor at;
    hr_walk_seek(walk, begin / length, &at);
    while (begin < end) {
        int64_t offsets[HR_WALK_OPERANDS], part = hr_min(length - column, end - begin);
        for (int k = 0; column && k < walk->operand_count; k++)
            offsets[k] = at.offsets[k] + column * hr_walk_step(walk, k);
        job->function(job->argument, walk, column ? offsets : at.offsets, part);
        begin += part;
        column = 0;
        hr_walk_next(walk, &at);
    }
}

void hr_walk_parallel(const hr_walk *walk, int64_t cost_per_element, hr_row_function *function,
                      void *argument) {
    walk_job job = {walk, function, argument};
    hr_parallel_for(hr_walk_rows(walk) * hr_walk_length(walk), cost_per_element, walk_range, &job);
}
