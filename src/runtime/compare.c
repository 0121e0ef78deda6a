#include "runtime/compare.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "ops/common/elements.h"
#include "tensor/layout.h"

enum { CHUNK = 512 };

/* How many times the distance of a jittered result a difference may be. */
static const double sensitivity_factor = 3;

typedef struct chunk {
    int64_t start, count;
    double values[CHUNK];
} chunk;

/* Moves on to the next elements of a row-major tensor. `c` starts as {0}. */
static bool read_next(const hr_tensor *tensor, chunk *c) {
    c->start += c->count;
    c->count = hr_min(CHUNK, hr_shape_count(&tensor->shape) - c->start);
    if (c->count <= 0) return false;
    hr_convert(c->values, HR_F64, hr_element_at(tensor, c->start), tensor->dtype, c->count);
    return true;
}

/* The largest finite magnitude, unless that is an outlier: then a multiple of the lower quartile of
 * those that are not 0, or 1. */
static double usual_size(const hr_tensor *tensor, hr_tolerance tolerance) {
    enum { SPAN = 64 };
    int64_t by_exponent[FLT_MAX_EXP + 1] = {0}, count = 0;
    double largest = 0;
    for (chunk c = {0}; read_next(tensor, &c);) {
        for (int64_t i = 0; i < c.count; i++) {
            double size = fabs(c.values[i]);
            if (!isfinite(size) || size == 0) continue;
            if (size > largest) largest = size;
            by_exponent[hr_clamp((int64_t)ilogb(size * SPAN) + 1, 0, FLT_MAX_EXP)]++;
            count++;
        }
    }
    int exponent = 0;
    for (int64_t below = by_exponent[0]; 4 * below < count; below += by_exponent[exponent])
        exponent++;
    if (!tolerance.is_coarse && exponent < FLT_MAX_EXP) largest = fmin(largest, ldexp(1, exponent));
    return fmax(largest, tolerance.least_size);
}

/* The order of a sum decides between NaN and an infinity, so those count as equal. */
static double distance(double a, double b) {
    if (a == b || (isnan(a) && !isfinite(b)) || (isnan(b) && !isfinite(a))) return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static double bound_for(double expected, double usual, hr_tolerance tolerance) {
    return tolerance.share * (isfinite(expected) ? fmax(fabs(expected), usual) : usual);
}

static hr_status report(const hr_shape *shape, int64_t flat, double got, double expected,
                        double bound) {
    hr_shape index = *shape;
    for (int axis = shape->rank - 1; axis >= 0; flat /= shape->dims[axis--])
        index.dims[axis] = flat % shape->dims[axis];
    return hr_fail(
        HR_MISMATCH,
        "at index %s of %s it gives %.9g, and the reference kernels give %.9g (tolerance %.3g)",
        hr_shape_show(&index).text, hr_shape_show(shape).text, got, expected, bound);
}

/* Both are row-major. */
static hr_status compare_values(const hr_tensor *got, const hr_tensor *expected,
                                hr_tolerance tolerance) {
    double usual = usual_size(expected, tolerance);
    for (chunk ours = {0}, theirs = {0}; read_next(got, &ours) && read_next(expected, &theirs);) {
        for (int64_t i = 0; i < ours.count; i++) {
            double bound = bound_for(theirs.values[i], usual, tolerance);
            if (distance(ours.values[i], theirs.values[i]) > bound)
                return report(&got->shape, ours.start + i, ours.values[i], theirs.values[i], bound);
        }
    }
    return HR_OK;
}

static bool are_alike(const hr_tensor *a, const hr_tensor *b) {
    return a->kind == b->kind && a->item_count == b->item_count && a->dtype == b->dtype &&
           hr_shape_equal(&a->shape, &b->shape);
}

static hr_tolerance for_item(const hr_tensor *item, hr_tolerance tolerance) {
    if (!hr_dtype_is_float(item->dtype)) tolerance.share = 0;
    return tolerance;
}

hr_status hr_compare_tensors(const hr_tensor *got, const hr_tensor *expected,
                             hr_tolerance tolerance) {
    if (!are_alike(got, expected))
        return hr_fail(HR_MISMATCH, "it is %s%s, and the reference kernels give %s%s",
                       hr_dtype_name(got->dtype), hr_shape_show(&got->shape).text,
                       hr_dtype_name(expected->dtype), hr_shape_show(&expected->shape).text);
    for (size_t i = 0; i < got->item_count; i++)
        HR_TRY(hr_compare_tensors(got->items[i], expected->items[i],
                                  for_item(got->items[i], tolerance)));
    if (got->kind != HR_DENSE) return HR_OK;
    if (hr_tensor_is_row_major(got) && hr_tensor_is_row_major(expected))
        return compare_values(got, expected, tolerance);
    hr_tensor ours = {0}, theirs = {0};
    hr_status status = hr_tensor_assign(&ours, got);
    if (status == HR_OK) status = hr_tensor_assign(&theirs, expected);
    if (status == HR_OK) status = compare_values(&ours, &theirs, tolerance);
    hr_tensor_clear(&ours);
    hr_tensor_clear(&theirs);
    return status;
}

static double largest_distance(const hr_tensor *a, const hr_tensor *b) {
    double largest = 0;
    for (chunk of_a = {0}, of_b = {0}; read_next(a, &of_a) && read_next(b, &of_b);)
        for (int64_t i = 0; i < of_a.count; i++)
            largest = fmax(largest, distance(of_a.values[i], of_b.values[i]));
    return largest;
}

static void excuse_values(const hr_tensor *got, const hr_tensor *expected,
                          const hr_tensor *jittered, hr_tolerance tolerance) {
    double usual = usual_size(expected, tolerance),
           least_moved = tolerance.is_coarse ? largest_distance(jittered, expected) : 0;
    chunk ours = {0}, theirs = {0}, other = {0};
    while (read_next(got, &ours) && read_next(expected, &theirs) && read_next(jittered, &other)) {
        for (int64_t i = 0; i < ours.count; i++) {
            double right = theirs.values[i],
                   moved = fmax(least_moved, distance(other.values[i], right));
            /* An index that changes at all may change to any other. */
            if (moved > 0 && tolerance.share == 0) moved = INFINITY;
            /* A result that all but vanishes lay at a pole, where any value may come out. */
            if (!tolerance.is_coarse && fabs(other.values[i]) < fabs(right) / 2) moved = INFINITY;
            if (distance(ours.values[i], right) <=
                bound_for(right, usual, tolerance) + sensitivity_factor * moved)
                memcpy(hr_element_at(got, ours.start + i), hr_element_at(expected, ours.start + i),
                       hr_dtype_size(got->dtype));
        }
    }
}

hr_status hr_excuse(hr_tensor *got, const hr_tensor *expected, const hr_tensor *jittered,
                    hr_tolerance tolerance) {
    if (!are_alike(jittered, expected))
        return are_alike(got, expected) ? HR_OK : hr_tensor_assign(got, expected);
    if (!are_alike(got, expected)) return HR_OK;
    for (size_t i = 0; i < got->item_count; i++)
        HR_TRY(hr_excuse(got->items[i], expected->items[i], jittered->items[i],
                         for_item(got->items[i], tolerance)));
    if (got->kind == HR_DENSE) excuse_values(got, expected, jittered, tolerance);
    return HR_OK;
}
