/* The numbers that training changes, in parallel arrays of floats. A parameter has one offset in
 * all of them: first the trained ones, then the running statistics.
 *
 * The rows of an embedding are marked, and a row that has never had a gradient is passed over: its
 * moments are zero, so a dense update would not move it either. Its pages are never touched. */
#ifndef HR_TRAIN_ARRAYS_H
#define HR_TRAIN_ARRAYS_H

#include "train/trainee.h"

enum hr_row_mark {
    HR_ROW_HAS_GRADIENT = 1, /* in the latest step; otherwise its gradient is zero */
    HR_ROW_HAS_MOMENTS = 2
};

/* One thread's piece of a trained parameter. */
typedef struct hr_parameter_chunk {
    const hr_parameter *parameter;
    size_t offset;
    int64_t rows, row_length;
    uint8_t *marks; /* by row; NULL where the gradient is dense */
    double squares; /* of its gradient, when last measured */
} hr_parameter_chunk;

enum { HR_MOST_MOMENTS = 2, HR_TALLY_SIZE = 16 };

/* Starts as {0}. */
typedef struct hr_parameter_arrays {
    size_t trained_size, size;
    float *values;
    /* In the place of a running statistic lies its next value. HR_TALLY_SIZE floats follow. */
    float *gradients;
    float *moments[HR_MOST_MOMENTS]; /* NULL where the optimiser has fewer */
    float *accumulated;              /* NULL unless an update takes several batches */
    float *best;     /* the values at the best validation; NULL unless those are kept */
    uint8_t **marks; /* by parameter; NULL where the gradient is dense */
    hr_parameter_chunk *chunks;
    size_t chunk_count, chunk_capacity;
    void *zeroed; /* the memory of all arrays but the values */
    hr_pool pool;
} hr_parameter_arrays;

/* Moves the parameters that change into the arrays. Leaves it to be cleared, even after a
 * failure. */
hr_status hr_arrays_init(hr_parameter_arrays *arrays, hr_trainee *trainee,
                         const hr_train_settings *settings);
/* Call it for each trained parameter. */
hr_status hr_arrays_add_chunks(hr_parameter_arrays *arrays, const hr_trainee *trainee, size_t index,
                               bool is_sparse);
void hr_arrays_clear(hr_parameter_arrays *arrays);

/* Replaces the gradient of a table with the sum of sparse rows, or with zeros if they are NULL. */
void hr_arrays_set_rows(const hr_parameter_arrays *arrays, const hr_trainee *trainee, size_t index,
                        const hr_tensor *rows);
/* For gradients that have been added to densely. */
void hr_arrays_mark_all_rows(const hr_parameter_arrays *arrays);
/* For moments that have been loaded. */
void hr_arrays_find_moments(const hr_parameter_arrays *arrays);

/* Makes `to` a copy of a trained parameter's gradient times `scale`: for a table, the sparse rows
 * that are not zero. */
hr_status hr_arrays_copy_gradient(const hr_parameter_arrays *arrays, const hr_trainee *trainee,
                                  size_t index, float scale, hr_tensor *to);

#endif
