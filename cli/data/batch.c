/* Gathering chosen samples into tensors. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/parts.h"
#include "inputs/normalisation.h"
#include "text.h"
#include "values.h"

typedef struct range {
    size_t first, end;
} index_range;

/* What a sample covers after `levels` levels of offsets; after all of them, its rows. */
static index_range descend(const data_column *column, size_t sample, size_t levels) {
    index_range range = {sample, sample + 1};
    for (size_t level = 0; level < levels; level++) {
        const int64_t *offsets = hr_tensor_lod(column->sequences, level, &(size_t){0});
        range = (index_range){(size_t)offsets[range.first], (size_t)offsets[range.end]};
    }
    return range;
}

static size_t lod_depth(const data_column *column) {
    return column->sequences ? hr_tensor_lod_levels(column->sequences) : 0;
}

static size_t total_length(const data_column *column, const size_t *samples, size_t count,
                           size_t levels) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        index_range range = descend(column, samples[i], levels);
        total += range.end - range.first;
    }
    return total;
}

static void gather_offsets(const data_column *column, const size_t *samples, size_t count,
                           hr_tensor *batch) {
    int64_t *lod[MAX_LOD_LEVELS];
    size_t counts[MAX_LOD_LEVELS], depth = lod_depth(column);
    for (size_t level = 0; level < depth; level++) {
        const int64_t *offsets = hr_tensor_lod(column->sequences, level, &(size_t){0});
        counts[level] = total_length(column, samples, count, level) + 1;
        int64_t *next = lod[level] = allocate(counts[level], sizeof *next);
        for (size_t i = 0; i < count; i++) {
            index_range range = descend(column, samples[i], level);
            for (size_t item = range.first; item < range.end; item++, next++)
                next[1] = next[0] + offsets[item + 1] - offsets[item];
        }
    }
    require(hr_tensor_set_lod(batch, depth, (const int64_t *const *)lod, counts));
    for (size_t level = 0; level < depth; level++) free(lod[level]);
}

/* ReLU and pooling can swallow a NaN, so the loss alone would not tell. */
static void check_finite(const dataset *data, const data_column *column, size_t first, size_t end) {
    const float *floats = hr_tensor_data(column->array);
    bool is_f32 = hr_tensor_dtype(column->array) == HR_F32;
    /* x - x is 0 only for a finite x. This loop has no branch, so it is vectorised. */
    int suspects = !is_f32;
    for (size_t i = first; is_f32 && i < end; i++) suspects |= floats[i] - floats[i] != 0;
    if (!suspects) return;
    double values[VALUE_CHUNK];
    for (size_t size; first < end; first += size) {
        size = read_values(column->array, first, values,
                           end - first < VALUE_CHUNK ? end - first : VALUE_CHUNK);
        for (size_t i = 0; i < size; i++)
            if (!isfinite(values[i]))
                fail("%s holds %s; expected finite values",
                     show_sample(data, column, sample_of(column, first + i)),
                     isnan(values[i]) ? "NaN" : "an infinity");
    }
}

static hr_tensor *gather_rows(const dataset *data, const data_column *column, const size_t *samples,
                              size_t count) {
    size_t depth = lod_depth(column), length = row_length(column->array);
    int64_t dims[MAX_RANK + 1] = {(int64_t)total_length(column, samples, count, depth)};
    memcpy(dims + 1, column->row.dims, (size_t)column->row.rank * sizeof *dims);
    int first_axis = column->kind == COLUMN_STACK;
    hr_dtype dtype = hr_tensor_dtype(column->array);
    hr_tensor *batch;
    require(hr_tensor_create(dtype, column->row.rank + 1 - first_axis, dims + first_axis, &batch));

    size_t row_size = length * hr_dtype_size(dtype);
    char *next = hr_tensor_data(batch);
    for (size_t i = 0; i < count; i++) {
        index_range rows = descend(column, samples[i], depth);
        size_t size = (rows.end - rows.first) * row_size;
        if (!size) continue;
        if (is_float(dtype)) check_finite(data, column, rows.first * length, rows.end * length);
        memcpy(next, (const char *)hr_tensor_data(column->array) + rows.first * row_size, size);
        next += size;
    }
    if (column->is_normalised)
        batch = convert_input(normalise_array(data->args, batch, column->holds_pixels),
                              input_dtype(column->port), column->port, column->origin);
    if (depth && column < data->columns + data->input_count)
        gather_offsets(column, samples, count, batch);
    return batch;
}

static hr_tensor *make_empty(const hr_port *port) {
    hr_tensor *empty;
    require(hr_tensor_create(input_dtype(port), 1, &(int64_t){0}, &empty));
    return empty;
}

hr_tensor **make_batch(const dataset *data, const size_t *samples, size_t count) {
    hr_tensor **batch = allocate(data->column_count, sizeof(hr_tensor *));
    for (size_t i = 0; i < data->column_count; i++) {
        const data_column *column = &data->columns[i];
        if (!count)
            batch[i] = make_empty(column->port);
        else if (column->kind == COLUMN_ABSENT)
            require(hr_tensor_create_absent(&batch[i]));
        else if (column->kind == COLUMN_SHARED)
            batch[i] = hr_tensor_retain(column->array);
        else if (column->kind == COLUMN_FILES || column->kind == COLUMN_PIXELS)
            batch[i] = gather_pictures(data, column, samples, count);
        else
            batch[i] = gather_rows(data, column, samples, count);
    }
    return batch;
}

void free_batch(const dataset *data, hr_tensor **batch) {
    for (size_t i = 0; i < data->column_count; i++) hr_tensor_release(batch[i]);
    free(batch);
}
