#include "tensor/tensor.h"

#include <inttypes.h>
#include <string.h>

#include "api/arguments.h"
#include "base/memory.h"
#include "graph/graph.h"
#include "tensor/copy.h"
#include "tensor/growing.h"
#include "tensor/layout.h"
#include "tensor/lod.h"

/* Stores the tensor, or releases it after a failure. */
static hr_status finish(hr_status status, hr_tensor *tensor, hr_tensor **out_tensor) {
    if (status == HR_OK)
        *out_tensor = tensor;
    else
        hr_tensor_release(tensor);
    return status;
}

static hr_status check_dtype(hr_dtype dtype) {
    return hr_dtype_size(dtype) ? HR_OK
                                : hr_fail(HR_INVALID, "%d is not an element type", (int)dtype);
}

static hr_status check_dense(const hr_tensor *tensor) {
    return tensor->kind == HR_DENSE
               ? HR_OK
               : hr_fail(HR_INVALID, "expected a dense tensor, not %s", hr_kind_name(tensor->kind));
}

hr_status hr_tensor_create(hr_dtype dtype, int rank, const int64_t *dims, hr_tensor **out_tensor) {
    HR_REQUIRE(out_tensor && (dims || rank == 0));
    hr_shape shape;
    hr_tensor *tensor;
    HR_TRY(check_dtype(dtype));
    HR_TRY(hr_shape_init(&shape, rank, dims));
    HR_TRY(hr_tensor_new(&tensor));
    hr_status status = hr_tensor_resize(tensor, dtype, &shape);
    if (status == HR_OK) memset(tensor->data, 0, hr_tensor_bytes(tensor));
    return finish(status, tensor, out_tensor);
}

/* The bytes that a strided tensor reaches before its first element, and in all. */
static hr_status measure(const hr_tensor *tensor, size_t *out_before, size_t *out_size) {
    int64_t before = 0, after = 1;
    for (int i = 0; i < tensor->shape.rank; i++) {
        int64_t reach;
        if (__builtin_mul_overflow(tensor->strides[i], tensor->shape.dims[i] - 1, &reach) ||
            reach > HR_MAX_ELEMENTS || reach < -HR_MAX_ELEMENTS)
            return hr_fail(HR_INVALID, "stride %d is too large: %" PRId64, i, tensor->strides[i]);
        if (reach < 0)
            before -= reach;
        else
            after += reach;
    }
    size_t element = hr_shape_count(&tensor->shape) ? hr_dtype_size(tensor->dtype) : 0;
    *out_before = (size_t)before * element;
    *out_size = (size_t)(before + after) * element;
    return HR_OK;
}

hr_status hr_tensor_wrap_strided(hr_dtype dtype, int rank, const int64_t *dims,
                                 const int64_t *strides, void *data,
                                 void (*on_release)(void *owner), void *owner,
                                 hr_tensor **out_tensor) {
    static int64_t no_elements; /* inside the library, NULL data means unknown values */
    HR_REQUIRE(out_tensor && (dims || rank == 0));
    hr_shape shape;
    HR_TRY(check_dtype(dtype));
    HR_TRY(hr_shape_init(&shape, rank, dims));
    HR_REQUIRE(data || hr_shape_count(&shape) == 0);
    hr_tensor view = hr_tensor_describe(dtype, &shape, data ? data : &no_elements), *tensor;
    for (int i = 0; strides && i < rank; i++)
        if (dims[i] > 1) view.strides[i] = strides[i];
    if (!hr_tensor_is_aligned(&view))
        return hr_fail(HR_INVALID, "%s data must be aligned to %zu bytes", hr_dtype_name(dtype),
                       hr_dtype_size(dtype));
    size_t before, size;
    HR_TRY(measure(&view, &before, &size));
    HR_TRY(hr_tensor_new(&tensor));
    *tensor = view;
    atomic_init(&tensor->references, 1);
    return finish(
        hr_buffer_wrap((char *)view.data - before, size, on_release, owner, &tensor->buffer),
        tensor, out_tensor);
}

hr_status hr_tensor_wrap(hr_dtype dtype, int rank, const int64_t *dims, void *data,
                         hr_tensor **out_tensor) {
    return hr_tensor_wrap_strided(dtype, rank, dims, NULL, data, NULL, NULL, out_tensor);
}

hr_status hr_tensor_create_array(hr_tensor *const *items, size_t count, hr_tensor **out_tensor) {
    HR_REQUIRE(out_tensor && (items || count == 0));
    for (size_t i = 0; i < count; i++) {
        HR_REQUIRE(items[i]);
        HR_TRY(check_dense(items[i]));
        if (items[i]->dtype != items[0]->dtype)
            return hr_fail(HR_INVALID, "item %zu is %s, but item 0 is %s", i,
                           hr_dtype_name(items[i]->dtype), hr_dtype_name(items[0]->dtype));
    }
    hr_tensor *array;
    HR_TRY(hr_tensor_new(&array));
    array->kind = HR_ARRAY;
    array->dtype = count ? items[0]->dtype : HR_NO_DTYPE;
    hr_status status = hr_reserve(&array->items, &array->item_capacity, count, sizeof(hr_tensor *));
    for (size_t i = 0; status == HR_OK && i < count; i++)
        array->items[array->item_count++] = hr_tensor_retain(items[i]);
    return finish(status, array, out_tensor);
}

/* Makes `to` the row-major values of a dense tensor, in another type. */
static hr_status assign_converted(hr_tensor *to, hr_dtype dtype, const hr_tensor *from) {
    if (dtype == from->dtype) return hr_tensor_assign(to, from);
    hr_tensor plain = {0};
    hr_status status = hr_tensor_is_row_major(from) ? HR_OK : hr_tensor_assign(&plain, from);
    if (status == HR_OK) status = hr_tensor_resize(to, dtype, &from->shape);
    if (status == HR_OK)
        hr_convert(to->data, dtype, plain.data ? plain.data : from->data, from->dtype,
                   hr_shape_count(&from->shape));
    hr_tensor_clear(&plain);
    return status;
}

static hr_status check_row_ids(const hr_tensor *sparse) {
    const hr_tensor *ids = sparse->items[0];
    for (int64_t i = 0; i < hr_shape_count(&ids->shape); i++) {
        int64_t id = ((const int64_t *)ids->data)[i];
        if (id < 0 || id >= sparse->shape.dims[0])
            return hr_fail(HR_INVALID, "row id %" PRId64 " is outside a height of %" PRId64, id,
                           sparse->shape.dims[0]);
    }
    return HR_OK;
}

static hr_status fill_sparse_rows(hr_tensor *sparse, int64_t height, const hr_tensor *ids,
                                  const hr_tensor *rows) {
    hr_shape shape = rows->shape;
    shape.dims[0] = height;
    HR_TRY(hr_tensor_resize_items(sparse, HR_SPARSE_ROWS, rows->dtype, 2));
    HR_TRY(hr_shape_init(&sparse->shape, shape.rank, shape.dims));
    HR_TRY(assign_converted(sparse->items[0], HR_I64, ids));
    HR_TRY(hr_tensor_assign(sparse->items[1], rows));
    return check_row_ids(sparse);
}

hr_status hr_tensor_create_sparse_rows(int64_t height, const hr_tensor *ids, const hr_tensor *rows,
                                       hr_tensor **out_tensor) {
    HR_REQUIRE(ids && rows && out_tensor);
    HR_TRY(check_dense(ids));
    HR_TRY(check_dense(rows));
    if (!hr_dtype_is_integer(ids->dtype) || ids->shape.rank != 1 || rows->shape.rank < 1 ||
        ids->shape.dims[0] != rows->shape.dims[0])
        return hr_fail(HR_INVALID, "the ids are %s%s and the rows %s; expected one integer per row",
                       hr_dtype_name(ids->dtype), hr_shape_show(&ids->shape).text,
                       hr_shape_show(&rows->shape).text);
    hr_tensor *sparse;
    HR_TRY(hr_tensor_new(&sparse));
    return finish(fill_sparse_rows(sparse, height, ids, rows), sparse, out_tensor);
}

hr_status hr_tensor_create_absent(hr_tensor **out_tensor) {
    HR_REQUIRE(out_tensor);
    HR_TRY(hr_tensor_new(out_tensor));
    (*out_tensor)->kind = HR_ABSENT;
    return HR_OK;
}

hr_status hr_tensor_mark_constant(hr_tensor *tensor) {
    HR_REQUIRE(tensor);
    HR_TRY(check_dense(tensor));
    tensor->constant_id = hr_new_constant_id();
    return HR_OK;
}

hr_kind hr_tensor_kind(const hr_tensor *tensor) {
    return tensor->kind;
}
hr_dtype hr_tensor_dtype(const hr_tensor *tensor) {
    return tensor->dtype;
}
int hr_tensor_rank(const hr_tensor *tensor) {
    return tensor->shape.rank;
}
const int64_t *hr_tensor_dims(const hr_tensor *tensor) {
    return tensor->shape.dims;
}
int64_t hr_tensor_count(const hr_tensor *tensor) {
    return hr_shape_count(&tensor->shape);
}
/* Callers take outputs to be row-major, so a KV cache loses its spare room when they look. */
const int64_t *hr_tensor_strides(const hr_tensor *tensor) {
    hr_tensor_close_gaps((hr_tensor *)tensor);
    return tensor->strides;
}
void *hr_tensor_data(const hr_tensor *tensor) {
    return hr_tensor_close_gaps((hr_tensor *)tensor) == HR_OK ? tensor->data : NULL;
}
size_t hr_tensor_item_count(const hr_tensor *tensor) {
    return tensor->item_count;
}
hr_tensor *hr_tensor_item(const hr_tensor *tensor, size_t index) {
    return index < tensor->item_count ? tensor->items[index] : NULL;
}

hr_layout hr_tensor_layout(const hr_tensor *tensor) {
    if (tensor->kind != HR_DENSE) return HR_ROW_MAJOR;
    hr_tensor_close_gaps((hr_tensor *)tensor);
    hr_layout layout = HR_ROW_MAJOR;
    while (layout != HR_STRIDED &&
           !hr_tensor_has_format(tensor, hr_format_of_layout(layout, tensor->shape.rank)))
        layout++;
    return layout;
}

/* Sums in f64 or i64, whichever holds the rows' own type. */
static hr_status expand_rows(hr_tensor *dense, const hr_tensor *sparse) {
    hr_dtype wide = hr_dtype_is_float(sparse->dtype) ? HR_F64 : HR_I64;
    int64_t width = hr_shape_product(&sparse->shape, 1, sparse->shape.rank);
    const int64_t *ids = sparse->items[0]->data;
    HR_TRY(check_row_ids(sparse));
    HR_TRY(hr_tensor_resize(dense, wide, &sparse->shape));
    memset(dense->data, 0, hr_tensor_bytes(dense));
    for (int64_t i = 0, count = hr_shape_count(&sparse->items[1]->shape); i < count; i++) {
        int64_t at = ids[i / width] * width + i % width;
        if (wide == HR_F64)
            ((double *)dense->data)[at] += hr_tensor_float(sparse->items[1], i);
        else
            ((uint64_t *)dense->data)[at] += (uint64_t)hr_tensor_int(sparse->items[1], i);
    }
    return HR_OK;
}

/* `to` is a dense tensor of the same shape, in any type and layout. */
static hr_status copy_logical(const hr_tensor *to, const hr_tensor *from) {
    hr_tensor expanded = {0}, converted = {0};
    if (hr_tensor_share_growing(&expanded, from)) from = &expanded;
    hr_status status =
        from->kind == HR_SPARSE_ROWS ? expand_rows(&expanded, from) : check_dense(from);
    if (expanded.data) from = &expanded;
    if (status == HR_OK && from->dtype != to->dtype)
        status = assign_converted(&converted, to->dtype, from);
    if (status == HR_OK) hr_tensor_copy(to, converted.data ? &converted : from);
    hr_tensor_clear(&expanded);
    hr_tensor_clear(&converted);
    return status;
}

hr_status hr_tensor_read(const hr_tensor *tensor, hr_dtype dtype, void *buffer, size_t size) {
    HR_REQUIRE(tensor && (buffer || size == 0));
    HR_TRY(check_dtype(dtype));
    hr_tensor target = hr_tensor_describe(dtype, &tensor->shape, buffer);
    if (size < hr_tensor_bytes(&target))
        return hr_fail(HR_INVALID, "%s%s needs %zu bytes, but the buffer has %zu",
                       hr_dtype_name(dtype), hr_shape_show(&tensor->shape).text,
                       hr_tensor_bytes(&target), size);
    return copy_logical(&target, tensor);
}

hr_status hr_tensor_convert(const hr_tensor *tensor, hr_dtype dtype, hr_layout layout,
                            hr_tensor **out_tensor) {
    HR_REQUIRE(tensor && out_tensor);
    HR_TRY(check_dtype(dtype));
    if ((unsigned)layout >= HR_STRIDED)
        return hr_fail(HR_INVALID, "%d is not a layout that can be asked for", (int)layout);
    hr_tensor model = hr_tensor_describe(dtype, &tensor->shape, NULL), *converted;
    hr_tensor_set_format(&model, hr_format_of_layout(layout, model.shape.rank));
    HR_TRY(hr_tensor_new(&converted));
    hr_status status = hr_tensor_resize_like(converted, &model);
    if (status == HR_OK) status = copy_logical(converted, tensor);
    hr_tensor_share_lod(converted, tensor->lod);
    return finish(status, converted, out_tensor);
}

static hr_status fill_lod(hr_tensor *lod, size_t levels, const int64_t *const *offsets,
                          const size_t *counts, int64_t rows) {
    HR_TRY(hr_tensor_resize_items(lod, HR_ARRAY, HR_I64, levels));
    for (size_t i = 0; i < levels; i++) {
        HR_TRY(hr_check_offsets(offsets[i], offsets[i] ? (int64_t)counts[i] : 0,
                                i + 1 < levels ? (int64_t)counts[i + 1] - 1 : rows));
        HR_TRY(hr_tensor_resize(lod->items[i], HR_I64, &(hr_shape){1, {(int64_t)counts[i]}}));
        memcpy(lod->items[i]->data, offsets[i], counts[i] * sizeof(int64_t));
    }
    return HR_OK;
}

hr_status hr_tensor_set_lod(hr_tensor *tensor, size_t levels, const int64_t *const *offsets,
                            const size_t *counts) {
    HR_REQUIRE(tensor && (levels == 0 || (offsets && counts)));
    HR_TRY(check_dense(tensor));
    if (levels > HR_MAX_LOD_LEVELS)
        return hr_fail(HR_INVALID, "%zu levels of LoD; at most %d are supported", levels,
                       HR_MAX_LOD_LEVELS);
    if (levels && tensor->shape.rank == 0)
        return hr_fail(HR_INVALID, "a scalar has no rows for a LoD to cut");
    hr_tensor *lod = NULL;
    if (levels) HR_TRY(hr_tensor_new(&lod));
    hr_status status = lod ? fill_lod(lod, levels, offsets, counts, tensor->shape.dims[0]) : HR_OK;
    if (status == HR_OK) hr_tensor_share_lod(tensor, lod);
    hr_tensor_release(lod);
    return status;
}

size_t hr_tensor_lod_levels(const hr_tensor *tensor) {
    return tensor->lod ? tensor->lod->item_count : 0;
}

const int64_t *hr_tensor_lod(const hr_tensor *tensor, size_t level, size_t *out_count) {
    const hr_tensor *offsets = tensor->lod ? hr_tensor_item(tensor->lod, level) : NULL;
    if (out_count) *out_count = offsets ? (size_t)offsets->shape.dims[0] : 0;
    return offsets ? offsets->data : NULL;
}
