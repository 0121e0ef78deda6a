#include "tensor/shape.h"

#include <inttypes.h>
#include <stdio.h>

hr_status hr_shape_init(hr_shape *shape, int64_t rank, const int64_t *dims) {
    if (rank < 0 || rank > HR_MAX_RANK)
        return hr_fail(HR_INVALID, "rank %" PRId64 " is outside 0 to %d", rank, HR_MAX_RANK);
    *shape = (hr_shape){.rank = (int)rank};
    for (int i = 0; i < rank; i++) {
        if (dims[i] < 0)
            return hr_fail(HR_INVALID, "dimension %d is negative: %" PRId64, i, dims[i]);
        shape->dims[i] = dims[i];
    }
    if (!hr_shape_fits(shape))
        return hr_fail(HR_INVALID, "shape %s is too large", hr_shape_show(shape).text);
    return HR_OK;
}

bool hr_shape_fits(const hr_shape *shape) {
    int64_t product = 1;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] > 0 && __builtin_mul_overflow(product, shape->dims[i], &product))
            return false;
    return product <= HR_MAX_ELEMENTS;
}

int64_t hr_shape_product(const hr_shape *shape, int begin, int end) {
    int64_t product = 1;
    for (int i = begin; i < end; i++) {
        if (shape->dims[i] < 0) return HR_UNKNOWN;
        if (__builtin_mul_overflow(product, shape->dims[i], &product)) product = INT64_MAX;
    }
    return product;
}

int64_t hr_shape_count(const hr_shape *shape) {
    return shape->rank < 0 ? HR_UNKNOWN : hr_shape_product(shape, 0, shape->rank);
}

bool hr_shape_is_known(const hr_shape *shape) {
    return hr_shape_count(shape) >= 0;
}

bool hr_shape_equal(const hr_shape *a, const hr_shape *b) {
    if (a->rank != b->rank || a->rank < 0) return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i] || a->dims[i] == HR_UNKNOWN) return false;
    return true;
}

bool hr_shape_may_equal(const hr_shape *a, const hr_shape *b) {
    if (a->rank < 0 || b->rank < 0) return true;
    if (a->rank != b->rank) return false;
    for (int i = 0; i < a->rank; i++)
        if (!hr_dim_may_equal(a->dims[i], b->dims[i])) return false;
    return true;
}

hr_status hr_shape_broadcast(const hr_shape *a, const hr_shape *b, hr_shape *out_shape) {
    hr_shape result = {.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int back = 1; back <= result.rank; back++) {
        int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
        int64_t *dim = &result.dims[result.rank - back];
        if (x == y || y == 1)
            *dim = x;
        else if (x == 1)
            *dim = y;
        else if (x < 0 && y < 0)
            *dim = HR_UNKNOWN; /* either may turn out to be 1 */
        else if (x < 0 || y < 0)
            *dim = x < 0 ? y : x;
        else
            return hr_fail(HR_INVALID, "shapes %s and %s do not broadcast", hr_shape_show(a).text,
                           hr_shape_show(b).text);
    }
    *out_shape = result;
    return HR_OK;
}

hr_status hr_resolve_axis(int64_t axis, int rank, int *out_axis) {
    if (axis < -rank || axis >= rank)
        return hr_fail(HR_INVALID, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *out_axis = (int)(axis < 0 ? axis + rank : axis);
    return HR_OK;
}

hr_shape_text hr_shape_show(const hr_shape *shape) {
    if (shape->rank < 0) return (hr_shape_text){"[...]"};
    hr_shape_text shown = {"["};
    size_t used = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (i) shown.text[used++] = ',';
        if (shape->dims[i] < 0)
            shown.text[used++] = '?';
        else
            used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%" PRId64,
                                     shape->dims[i]);
    }
    shown.text[used] = ']';
    return shown;
}
