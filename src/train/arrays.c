#include "train/arrays.h"

#include "base/integer.h"

enum { CHUNK_FLOATS = 16 << 10, LINE_FLOATS = HR_ALIGNMENT / sizeof(float) };

static void place(hr_parameter_arrays *arrays, hr_trainee *trainee, bool statistics) {
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        if (!p->changes || hr_role_is_statistic(p->role) != statistics) continue;
        p->offset = arrays->size;
        arrays->size += hr_round_up(hr_shape_count(&p->tensor->shape), LINE_FLOATS);
    }
}

static hr_status move_in(const hr_parameter_arrays *arrays, hr_parameter *parameter) {
    hr_tensor *old = parameter->tensor;
    float *values = arrays->values + parameter->offset;
    memcpy(values, old->data, hr_tensor_bytes(old));
    hr_buffer_drop_pages(old->buffer, old->data, hr_tensor_bytes(old));
    HR_TRY(hr_parameter_wrap(parameter, arrays->values, &parameter->tensor));
    hr_tensor_release(old);
    return HR_OK;
}

hr_status hr_arrays_init(hr_parameter_arrays *arrays, hr_trainee *trainee,
                         const hr_train_settings *settings) {
    place(arrays, trainee, false);
    arrays->trained_size = arrays->size;
    place(arrays, trainee, true);
    int moments = settings->method != HR_SGD ? 2 : settings->momentum > 0;
    size_t exchanged = arrays->size + HR_TALLY_SIZE, others = moments + (settings->accumulate > 1);
    size_t best_size = settings->keeps_best ? arrays->size : 0;
    arrays->values = hr_alloc_aligned(arrays->size * sizeof(float));
    arrays->zeroed = hr_alloc(LINE_FLOATS + exchanged + best_size + others * arrays->trained_size,
                              sizeof(float));
    arrays->marks = hr_pool_alloc(&arrays->pool, trainee->parameter_count, sizeof(uint8_t *));
    if (!arrays->values || !arrays->zeroed || !arrays->marks) return HR_NO_MEMORY;
    /* Aligned by hand, because only hr_alloc gives zeros without touching their pages. */
    size_t bytes_to_line = -(uintptr_t)arrays->zeroed % HR_ALIGNMENT;
    arrays->gradients = (float *)arrays->zeroed + bytes_to_line / sizeof(float);
    float *next = arrays->gradients + exchanged;
    for (int i = 0; i < moments; i++, next += arrays->trained_size) arrays->moments[i] = next;
    if (settings->keeps_best) arrays->best = next;
    if (settings->accumulate > 1) arrays->accumulated = next + best_size;
    for (size_t i = 0; i < trainee->parameter_count; i++)
        if (trainee->parameters[i].changes) HR_TRY(move_in(arrays, &trainee->parameters[i]));
    return HR_OK;
}

hr_status hr_arrays_add_chunks(hr_parameter_arrays *arrays, const hr_trainee *trainee, size_t index,
                               bool is_sparse) {
    const hr_parameter *parameter = &trainee->parameters[index];
    const hr_shape *shape = &parameter->tensor->shape;
    int64_t count = hr_shape_count(shape), row = is_sparse ? shape->dims[1] : 1,
            step = hr_round_up(CHUNK_FLOATS, row);
    if (is_sparse && !(arrays->marks[index] = hr_pool_alloc(&arrays->pool, shape->dims[0], 1)))
        return HR_NO_MEMORY;
    for (int64_t first = 0; first < count; first += step) {
        int64_t length = hr_min(step, count - first);
        HR_TRY(hr_reserve(&arrays->chunks, &arrays->chunk_capacity, arrays->chunk_count + 1,
                          sizeof(hr_parameter_chunk)));
        arrays->chunks[arrays->chunk_count++] =
            is_sparse ? (hr_parameter_chunk){parameter, parameter->offset + first, length / row,
                                             row, arrays->marks[index] + first / row}
                      : (hr_parameter_chunk){parameter, parameter->offset + first, 1, length};
    }
    return HR_OK;
}

void hr_arrays_clear(hr_parameter_arrays *arrays) {
    hr_free(arrays->values);
    hr_free(arrays->zeroed);
    hr_free(arrays->chunks);
    hr_pool_free(&arrays->pool);
}

void hr_arrays_set_rows(const hr_parameter_arrays *arrays, const hr_trainee *trainee, size_t index,
                        const hr_tensor *rows) {
    const hr_parameter *table = &trainee->parameters[index];
    int64_t height = table->tensor->shape.dims[0], width = table->tensor->shape.dims[1];
    float *gradient = arrays->gradients + table->offset;
    uint8_t *marks = arrays->marks[index];
    for (int64_t row = 0; row < height; row++) {
        if (!(marks[row] & HR_ROW_HAS_GRADIENT)) continue;
        memset(gradient + row * width, 0, width * sizeof(float));
        marks[row] &= ~HR_ROW_HAS_GRADIENT;
    }
    for (int64_t i = 0; rows && i < rows->items[0]->shape.dims[0]; i++) {
        int64_t row = ((const int64_t *)rows->items[0]->data)[i];
        const float *term = (const float *)rows->items[1]->data + i * width;
        for (int64_t k = 0; k < width; k++) gradient[row * width + k] += term[k];
        marks[row] |= HR_ROW_HAS_GRADIENT;
    }
}

void hr_arrays_mark_all_rows(const hr_parameter_arrays *arrays) {
    for (size_t i = 0; i < arrays->chunk_count; i++) {
        const hr_parameter_chunk *chunk = &arrays->chunks[i];
        for (int64_t row = 0; chunk->marks && row < chunk->rows; row++)
            chunk->marks[row] |= HR_ROW_HAS_GRADIENT;
    }
}

static bool is_zero(const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 0) return false;
    return true;
}

void hr_arrays_find_moments(const hr_parameter_arrays *arrays) {
    for (const hr_parameter_chunk *chunk = arrays->chunks;
         chunk < arrays->chunks + arrays->chunk_count; chunk++)
        for (int64_t row = 0; chunk->marks && row < chunk->rows; row++)
            for (int i = 0; i < HR_MOST_MOMENTS && arrays->moments[i]; i++)
                if (!is_zero(arrays->moments[i] + chunk->offset + row * chunk->row_length,
                             chunk->row_length))
                    chunk->marks[row] |= HR_ROW_HAS_MOMENTS;
}

static void copy_scaled(float *to, const float *from, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = scale * from[i];
}

hr_status hr_arrays_copy_gradient(const hr_parameter_arrays *arrays, const hr_trainee *trainee,
                                  size_t index, float scale, hr_tensor *to) {
    const hr_shape *shape = &trainee->parameters[index].tensor->shape;
    const float *gradient = arrays->gradients + trainee->parameters[index].offset;
    if (!arrays->marks[index]) {
        HR_TRY(hr_tensor_resize(to, HR_F32, shape));
        copy_scaled(to->data, gradient, scale, hr_shape_count(shape));
        return HR_OK;
    }
    int64_t width = shape->dims[1], count = 0;
    for (int64_t row = 0; row < shape->dims[0]; row++)
        count += !is_zero(gradient + row * width, width);
    HR_TRY(hr_tensor_resize_items(to, HR_SPARSE_ROWS, HR_F32, 2));
    to->shape = *shape;
    HR_TRY(hr_tensor_resize(to->items[0], HR_I64, &(hr_shape){1, {count}}));
    HR_TRY(hr_tensor_resize(to->items[1], HR_F32, &(hr_shape){2, {count, width}}));
    for (int64_t row = 0, i = 0; i < count; row++) {
        if (is_zero(gradient + row * width, width)) continue;
        ((int64_t *)to->items[0]->data)[i] = row;
        copy_scaled((float *)to->items[1]->data + i++ * width, gradient + row * width, scale,
                    width);
    }
    return HR_OK;
}
