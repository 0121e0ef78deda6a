/* Gathering chosen samples into tensors. */
#include <math.h>

#include "random.h"
#include "set/dataset.h"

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

static hr_status gather_offsets(const data_column *column, const size_t *samples, size_t count,
                                hr_tensor *batch) {
    int64_t *lod[MAX_LOD_LEVELS] = {0};
    size_t counts[MAX_LOD_LEVELS], depth = lod_depth(column), level = 0;
    for (; level < depth; level++) {
        const int64_t *offsets = hr_tensor_lod(column->sequences, level, &(size_t){0});
        counts[level] = total_length(column, samples, count, level) + 1;
        int64_t *next = lod[level] = hrd_alloc(counts[level], sizeof *next);
        if (!next) break;
        for (size_t i = 0; i < count; i++) {
            index_range range = descend(column, samples[i], level);
            for (size_t item = range.first; item < range.end; item++, next++)
                next[1] = next[0] + offsets[item + 1] - offsets[item];
        }
    }
    hr_status status = level == depth
                           ? hr_tensor_set_lod(batch, depth, (const int64_t *const *)lod, counts)
                           : HR_NO_MEMORY;
    while (level) free(lod[--level]);
    return status;
}

/* A network can swallow an infinity, so the loss alone would not tell. */
static hr_status check_finite(const hr_dataset *data, const data_column *column, size_t first,
                              size_t end) {
    const float *floats = hr_tensor_data(column->array);
    bool is_f32 = hr_tensor_dtype(column->array) == HR_F32;
    /* x - x is 0 only for a finite x. This loop has no branch, so it is vectorised. */
    int suspects = !is_f32;
    for (size_t i = first; is_f32 && i < end; i++) suspects |= floats[i] - floats[i] != 0;
    double values[VALUE_CHUNK];
    for (size_t size; suspects && first < end; first += size) {
        TRY(hrd_read_values(column->array, first, values,
                            end - first < VALUE_CHUNK ? end - first : VALUE_CHUNK, &size));
        for (size_t i = 0; i < size; i++)
            if (!isfinite(values[i]))
                return hrd_fail(
                    HR_NOT_FINITE, "%s holds %s; expected finite values",
                    hrd_show_sample(data, column, hrd_sample_of(column, first + i)).text,
                    isnan(values[i]) ? "NaN" : "an infinity");
    }
    return HR_OK;
}

/* The batch is stored after a failure too. */
static hr_status gather_rows(const hr_dataset *data, const data_column *column,
                             const size_t *samples, size_t count, hr_tensor **batch) {
    size_t depth = lod_depth(column), length = row_length(column->array);
    int64_t dims[MAX_RANK + 1] = {(int64_t)total_length(column, samples, count, depth)};
    memcpy(dims + 1, column->row.dims, (size_t)column->row.rank * sizeof *dims);
    int first_axis = column->kind == COLUMN_STACK;
    hr_dtype dtype = hr_tensor_dtype(column->array);
    TRY(hr_tensor_create(dtype, column->row.rank + 1 - first_axis, dims + first_axis, batch));

    size_t row_size = length * hr_dtype_size(dtype);
    char *next = hr_tensor_data(*batch);
    for (size_t i = 0; i < count; i++) {
        index_range rows = descend(column, samples[i], depth);
        size_t size = (rows.end - rows.first) * row_size;
        if (!size) continue;
        if (is_float(dtype))
            TRY(check_finite(data, column, rows.first * length, rows.end * length));
        memcpy(next, (const char *)hr_tensor_data(column->array) + rows.first * row_size, size);
        next += size;
    }
    const input_target *target = &column->target;
    if (column->is_normalised) {
        TRY(hrd_normalise_array(batch, &target->how, column->holds_pixels));
        TRY(hrd_convert_input(batch, input_dtype(target->port), target->port, column->origin));
    }
    bool is_input = column < data->columns + data->inputs.count;
    return depth && is_input ? gather_offsets(column, samples, count, *batch) : HR_OK;
}

static hr_status gather(hr_dataset *data, const data_column *column, const size_t *samples,
                        size_t count, uint64_t epoch, hr_tensor **tensor) {
    if (!count) return hr_tensor_create(input_dtype(column->target.port), 1, &(int64_t){0}, tensor);
    if (column->kind == COLUMN_ABSENT) return hr_tensor_create_absent(tensor);
    if (holds_images(column)) return hrd_gather_images(data, column, samples, count, epoch, tensor);
    if (column->kind != COLUMN_SHARED) return gather_rows(data, column, samples, count, tensor);
    *tensor = hr_tensor_retain(column->array);
    return HR_OK;
}

hr_status hr_dataset_batch(hr_dataset *data, const size_t *samples, size_t count, uint64_t epoch,
                           hr_tensor **out_tensors) {
    REQUIRE(data && (samples || !count) && out_tensors);
    if (data->trainer_facts && !data->is_attached)
        return hrd_fail(HR_INVALID, "hr_dataset_attach must come before the first batch");
    for (size_t i = 0; i < count; i++)
        if (samples[i] >= data->count)
            return hrd_fail(HR_INVALID, "there is no sample %zu among %zu", samples[i],
                            data->count);
    for (size_t i = 0; i < data->column_count; i++) {
        out_tensors[i] = NULL;
        hr_status status = gather(data, &data->columns[i], samples, count, epoch, &out_tensors[i]);
        if (status == HR_OK) continue;
        for (size_t made = 0; made <= i; made++) hrd_replace(&out_tensors[made], NULL);
        return status;
    }
    return HR_OK;
}

void hr_samples_shuffle(size_t *samples, size_t count, uint64_t seed, uint64_t round) {
    for (uint64_t state = hrd_branch(seed, round); count > 1; count--) {
        size_t chosen = hrd_draw(&state) % count, sample = samples[chosen];
        samples[chosen] = samples[count - 1];
        samples[count - 1] = sample;
    }
}
