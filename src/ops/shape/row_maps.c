/* From indices to row numbers. */
#include "ops/shape/rows.h"
#include "tensor/walk.h"

static inline bool is_outside(int64_t index, int64_t size) {
    return index < -size || index >= size;
}

static inline int64_t from_start(int64_t index, int64_t size) {
    return index < 0 ? index + size : index;
}

/* from_start without branches. An index that is outside sets the top bit of `faults`. */
static inline uint64_t place_of(uint64_t index, uint64_t size, uint64_t *faults) {
    const uint64_t place = index + (size & -(index >> 63));
    *faults |= place | (size - 1 - place);
    return place;
}

static hr_status fail_index(int64_t index, int axis, int64_t size) {
    return hr_fail(HR_INVALID, "index %" PRId64 " is out of range for axis %d of size %" PRId64,
                   index, axis, size);
}

hr_status hr_infer_axis_list(hr_call *call, const hr_shape *table, hr_shape *out_list) {
    const hr_shape *indices = &call->in[1]->shape;
    int axis;
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    HR_TRY(hr_axis_of(call, 0, table->rank, &axis));
    hr_reserve_rows(call, hr_shape_count(indices));
    *out_list = (hr_shape){0};
    HR_TRY(hr_shape_append(out_list, table, 0, axis));
    HR_TRY(hr_shape_append(out_list, indices, 0, indices->rank));
    return hr_shape_append(out_list, table, axis + 1, table->rank);
}

hr_status hr_map_axis(const hr_call *call, const hr_shape *table, hr_row_map *out_map) {
    const hr_tensor *indices = call->in[1];
    int axis = hr_checked_axis(call, 0, table->rank);
    hr_lines sizes = hr_lines_along(table, axis);
    int64_t count = hr_shape_count(&indices->shape), *rows = call->scratch;
    *out_map = (hr_row_map){rows, sizes.outer, count, sizes.length, sizes.inner};
    for (int64_t i = 0; i < count; i++) {
        int64_t index = hr_index_at(indices, i);
        if (is_outside(index, sizes.length)) return fail_index(index, axis, sizes.length);
        rows[i] = from_start(index, sizes.length);
    }
    return HR_OK;
}

hr_status hr_infer_element_list(hr_call *call, const hr_shape *table, hr_shape *out_list) {
    int axis;
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    HR_TRY(hr_expect_rank(call, 1, table->rank, table->rank));
    HR_TRY(hr_axis_of(call, 0, table->rank, &axis));
    *out_list = call->in[1]->shape;
    for (int i = 0; i < table->rank; i++)
        if (i != axis && table->dims[i] >= 0 && out_list->dims[i] > table->dims[i])
            return hr_fail(HR_INVALID, "the indices are %s, which exceeds %s along axis %d",
                           hr_shape_show(out_list).text, hr_shape_show(table).text, i);
    hr_reserve_rows(call, hr_shape_count(out_list));
    return HR_OK;
}

typedef struct element_job {
    const hr_tensor *indices;
    int64_t *rows;
    int64_t size, stride;         /* of the table's indexed axis */
    _Atomic int64_t bad_position; /* of an index out of range, or -1 */
} element_job;

/* Operand 0 is the indices, and operand 1 the table at index 0. */
static void map_element_row(void *argument, const hr_walk *walk, const int64_t *offsets,
                            int64_t length) {
    element_job *job = argument;
    int64_t size = job->size, stride = job->stride, step = hr_walk_step(walk, 1);
    int64_t first = offsets[0], base = offsets[1], *restrict rows = job->rows;
    const hr_tensor indices = {.data = job->indices->data, .dtype = job->indices->dtype};
    uint64_t faults = 0;
    for (int64_t i = 0; i < length; i++) {
        const uint64_t place = place_of(hr_index_at(&indices, first + i), size, &faults);
        rows[first + i] = (int64_t)(base + i * step + (stride == 1 ? place : place * stride));
    }
    for (int64_t i = 0; faults >> 63 && i < length; i++)
        if (is_outside(hr_index_at(&indices, first + i), size)) job->bad_position = first + i;
}

hr_status hr_map_elements(const hr_call *call, const hr_shape *table, hr_row_map *out_map) {
    const hr_tensor *indices = call->in[1];
    int axis = hr_checked_axis(call, 0, table->rank);
    int64_t count = hr_shape_count(&indices->shape);
    *out_map = (hr_row_map){call->scratch, 1, count, hr_shape_count(table), 1};
    if (count == 0) return HR_OK;
    hr_tensor origins = hr_tensor_describe(HR_I64, table, NULL);
    element_job job = {indices, call->scratch, table->dims[axis], origins.strides[axis], -1};
    origins.strides[axis] = 0;
    hr_walk walk;
    hr_walk_init(&walk, indices);
    hr_walk_add(&walk, &origins);
    hr_walk_simplify(&walk);
    hr_walk_parallel(&walk, 4, map_element_row, &job);
    if (job.bad_position < 0) return HR_OK;
    return fail_index(hr_index_at(indices, job.bad_position), axis, job.size);
}

hr_status hr_infer_tuple_list(hr_call *call, const hr_shape *table, hr_shape *out_list) {
    const hr_shape *indices = &call->in[1]->shape;
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    HR_TRY(hr_expect_rank(call, 1, 1, HR_MAX_RANK));
    int64_t batch_rank = hr_attr_int(call->node, "batch_dims", 0);
    int64_t depth = indices->dims[indices->rank - 1];
    bool fits = batch_rank >= 0 && batch_rank < indices->rank && batch_rank <= table->rank &&
                depth <= table->rank - batch_rank;
    for (int i = 0; fits && i < batch_rank; i++)
        fits = hr_dim_may_equal(indices->dims[i], table->dims[i]);
    if (!fits)
        return hr_fail(HR_INVALID,
                       "indices of %s do not suit data of %s with %" PRId64 " batch axes",
                       hr_shape_show(indices).text, hr_shape_show(table).text, batch_rank);
    if (depth < 0) return hr_shape_unknown(HR_UNKNOWN, out_list);
    *out_list = *indices;
    hr_shape_remove(out_list, indices->rank - 1);
    hr_reserve_rows(call, hr_shape_count(out_list));
    return hr_shape_append(out_list, table, (int)(batch_rank + depth), table->rank);
}

hr_status hr_map_tuples(const hr_call *call, const hr_shape *table, hr_row_map *out_map) {
    const hr_tensor *indices = call->in[1];
    int last = indices->shape.rank - 1, first_axis = (int)hr_attr_int(call->node, "batch_dims", 0);
    int end_axis = first_axis + (int)indices->shape.dims[last];
    int64_t batches = hr_shape_product(table, 0, first_axis), *rows = call->scratch, position = 0;
    int64_t per_batch = hr_shape_product(&indices->shape, first_axis, last);
    *out_map = (hr_row_map){rows, 1, batches * per_batch, hr_shape_product(table, 0, end_axis),
                            hr_shape_product(table, end_axis, table->rank)};
    /* Copies, which the stores cannot be taken to change. */
    const hr_tensor own = {.data = indices->data, .dtype = indices->dtype};
    const hr_shape sizes = *table;
    uint64_t faults = 0;
    for (int64_t batch = 0; batch < batches; batch++) {
        for (int64_t i = 0; i < per_batch; i++) {
            uint64_t row = (uint64_t)batch;
            for (int axis = first_axis; axis < end_axis; axis++)
                row = row * sizes.dims[axis] +
                      place_of(hr_index_at(&own, position++), sizes.dims[axis], &faults);
            *rows++ = (int64_t)row;
        }
    }
    for (int64_t i = 0; faults >> 63 && i < position; i++) {
        const int axis = first_axis + (int)(i % (end_axis - first_axis));
        if (is_outside(hr_index_at(indices, i), sizes.dims[axis]))
            return fail_index(hr_index_at(indices, i), axis, sizes.dims[axis]);
    }
    return HR_OK;
}
