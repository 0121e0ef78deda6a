#include "train/store.h"

#include "base/integer.h"

enum { BLOCK_FLOATS = 16 << 10, LINE_FLOATS = HR_ALIGNMENT / sizeof(float) };

static void place(hr_store *store, hr_trainee *trainee, bool statistics) {
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        hr_parameter *p = &trainee->parameters[i];
        if (!p->changes || hr_role_is_statistic(p->role) != statistics) continue;
        p->offset = store->size;
        store->size += hr_round_up(hr_shape_count(&p->tensor->shape), LINE_FLOATS);
    }
}

static hr_status move_in(const hr_store *store, hr_parameter *parameter) {
    hr_tensor *old = parameter->tensor;
    float *values = store->values + parameter->offset;
    memcpy(values, old->data, hr_tensor_bytes(old));
    hr_buffer_drop_pages(old->buffer, old->data, hr_tensor_bytes(old));
    hr_tensor *moved;
    HR_TRY(hr_tensor_wrap(HR_F32, old->shape.rank, old->shape.dims, values, &moved));
    parameter->tensor = moved;
    hr_tensor_release(old);
    return HR_OK;
}

hr_status hr_store_init(hr_store *store, hr_trainee *trainee, const hr_train_settings *settings) {
    place(store, trainee, false);
    store->trained_size = store->size;
    place(store, trainee, true);
    int moments = settings->method != HR_SGD ? 2 : settings->momentum > 0;
    size_t exchanged = store->size + HR_TALLY_SIZE, others = moments + (settings->accumulate > 1);
    store->values = hr_alloc_aligned(store->size * sizeof(float));
    store->zeroed = hr_alloc(LINE_FLOATS + exchanged + others * store->trained_size, sizeof(float));
    store->marks = hr_pool_alloc(&store->pool, trainee->parameter_count, sizeof(uint8_t *));
    if (!store->values || !store->zeroed || !store->marks) return HR_NO_MEMORY;
    /* Aligned by hand, because only hr_alloc gives zeros without touching their pages. */
    size_t bytes_to_line = -(uintptr_t)store->zeroed % HR_ALIGNMENT;
    store->gradients = (float *)store->zeroed + bytes_to_line / sizeof(float);
    float *next = store->gradients + exchanged;
    for (int i = 0; i < moments; i++, next += store->trained_size) store->moments[i] = next;
    if (settings->accumulate > 1) store->accumulated = next;
    for (size_t i = 0; i < trainee->parameter_count; i++)
        if (trainee->parameters[i].changes) HR_TRY(move_in(store, &trainee->parameters[i]));
    return HR_OK;
}

hr_status hr_store_add_blocks(hr_store *store, const hr_trainee *trainee, size_t index,
                              bool is_sparse) {
    const hr_parameter *parameter = &trainee->parameters[index];
    const hr_shape *shape = &parameter->tensor->shape;
    int64_t count = hr_shape_count(shape), row = is_sparse ? shape->dims[1] : 1,
            step = hr_round_up(BLOCK_FLOATS, row);
    if (is_sparse && !(store->marks[index] = hr_pool_alloc(&store->pool, shape->dims[0], 1)))
        return HR_NO_MEMORY;
    for (int64_t first = 0; first < count; first += step) {
        int64_t length = hr_min(step, count - first);
        HR_TRY(hr_reserve(&store->blocks, &store->block_capacity, store->block_count + 1,
                          sizeof(hr_block)));
        store->blocks[store->block_count++] =
            is_sparse ? (hr_block){parameter, parameter->offset + first, length / row, row,
                                   store->marks[index] + first / row}
                      : (hr_block){parameter, parameter->offset + first, 1, length};
    }
    return HR_OK;
}

void hr_store_clear(hr_store *store) {
    hr_free(store->values);
    hr_free(store->zeroed);
    hr_free(store->blocks);
    hr_pool_free(&store->pool);
}

void hr_store_set_rows(const hr_store *store, const hr_trainee *trainee, size_t index,
                       const hr_tensor *rows) {
    const hr_parameter *table = &trainee->parameters[index];
    int64_t height = table->tensor->shape.dims[0], width = table->tensor->shape.dims[1];
    float *gradient = store->gradients + table->offset;
    uint8_t *marks = store->marks[index];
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

void hr_store_mark_all_rows(const hr_store *store) {
    for (size_t i = 0; i < store->block_count; i++) {
        const hr_block *block = &store->blocks[i];
        for (int64_t row = 0; block->marks && row < block->rows; row++)
            block->marks[row] |= HR_ROW_HAS_GRADIENT;
    }
}

static bool is_zero(const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 0) return false;
    return true;
}

void hr_store_find_moments(const hr_store *store) {
    for (const hr_block *block = store->blocks; block < store->blocks + store->block_count; block++)
        for (int64_t row = 0; block->marks && row < block->rows; row++)
            for (int i = 0; i < HR_MOST_MOMENTS && store->moments[i]; i++)
                if (!is_zero(store->moments[i] + block->offset + row * block->row_length,
                             block->row_length))
                    block->marks[row] |= HR_ROW_HAS_MOMENTS;
}

static void copy_scaled(float *to, const float *from, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = scale * from[i];
}

hr_status hr_store_copy_gradient(const hr_store *store, const hr_trainee *trainee, size_t index,
                                 float scale, hr_tensor *to) {
    const hr_shape *shape = &trainee->parameters[index].tensor->shape;
    const float *gradient = store->gradients + trainee->parameters[index].offset;
    if (!store->marks[index]) {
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
