/* Operators whose data decides how much they give: NonZero, Compress and Unique. */
#include <math.h>
#include <stdlib.h>

#include "ops/shape/rows.h"

static hr_status infer_non_zero(hr_call *call) {
    const hr_shape *shape = &call->in[0]->shape;
    call->is_dynamic = true;
    call->scratch_bytes = (size_t)hr_max(hr_shape_count(shape), 0);
    hr_set_output(call, 0, HR_I64, &(hr_shape){2, {shape->rank, HR_UNKNOWN}});
    return HR_OK;
}

/* Writes the coordinates of each flag that is set into a matrix of [rank, found]. */
static void list_coordinates(const uint8_t *flags, const hr_shape *shape, int64_t found,
                             int64_t *coordinates) {
    int last = shape->rank - 1;
    int64_t index[HR_MAX_RANK] = {0}, length = shape->dims[last];
    for (int64_t done = 0; done < found; flags += length) {
        int64_t row_start = done;
        /* Each column is written, and stays only if its flag is set: no branch to mispredict. */
        for (int64_t column = 0; column < length && done < found; column++) {
            coordinates[last * found + done] = column;
            done += flags[column];
        }
        for (int axis = 0; axis < last; axis++)
            for (int64_t i = row_start; i < done; i++) coordinates[axis * found + i] = index[axis];
        for (int axis = last - 1; axis >= 0 && ++index[axis] == shape->dims[axis]; axis--)
            index[axis] = 0;
    }
}

static hr_status run_non_zero(const hr_call *call) {
    const hr_tensor *x = call->in[0];
    int64_t count = hr_shape_count(&x->shape), found = 0;
    uint8_t *flags = call->scratch;
    if (count) hr_convert_parallel(flags, HR_BOOL, x->data, x->dtype, count);
    for (int64_t i = 0; i < count; i++) {
        flags[i] = flags[i] != 0; /* a file's bool may be any byte */
        found += flags[i];
    }
    HR_TRY(hr_tensor_resize(call->out[0], HR_I64, &(hr_shape){2, {x->shape.rank, found}}));
    if (x->shape.rank) list_coordinates(flags, &x->shape, found, call->out[0]->data);
    return HR_OK;
}

/* The input's shape and the axis to choose along. Without that attribute the input is a vector. */
static hr_status read_chosen_axis(const hr_call *call, hr_shape *out_shape, int *out_axis) {
    *out_shape = call->in[0]->shape;
    if (!hr_attrs_find(call->node->attrs, "axis"))
        *out_shape = (hr_shape){1, {hr_shape_count(out_shape)}};
    return hr_axis_of(call, 0, out_shape->rank, out_axis);
}

/* Sets output 0, and gives the number of planes that there are to choose from. */
static hr_status infer_choice(hr_call *call, int64_t *out_planes) {
    hr_shape shape;
    int axis;
    HR_TRY(read_chosen_axis(call, &shape, &axis));
    *out_planes = shape.dims[axis];
    shape.dims[axis] = HR_UNKNOWN;
    hr_set_output(call, 0, call->in[0]->dtype, &shape);
    call->is_dynamic = true;
    return HR_OK;
}

/* Makes output 0 of the chosen planes of input 0. */
static hr_status take_planes(const hr_call *call, hr_shape shape, int axis, int64_t *chosen,
                             int64_t count) {
    hr_lines sizes = hr_lines_along(&shape, axis);
    shape.dims[axis] = count;
    HR_TRY(hr_tensor_resize(call->out[0], call->in[0]->dtype, &shape));
    hr_take_rows(&(hr_row_map){chosen, sizes.outer, count, sizes.length, sizes.inner}, call->out[0],
                 call->in[0]);
    return HR_OK;
}

static hr_status infer_compress(hr_call *call) {
    int64_t planes;
    HR_TRY(hr_expect_type(call, 1, HR_TYPE(HR_BOOL)));
    HR_TRY(hr_expect_rank(call, 1, 1, 1));
    hr_reserve_rows(call, call->in[1]->shape.dims[0]);
    return infer_choice(call, &planes);
}

static hr_status run_compress(const hr_call *call) {
    const uint8_t *condition = call->in[1]->data;
    int64_t *chosen = call->scratch, count = 0;
    hr_shape shape;
    int axis;
    HR_TRY(read_chosen_axis(call, &shape, &axis));
    int64_t length = hr_min(call->in[1]->shape.dims[0], shape.dims[axis]);
    for (int64_t i = 0; i < length; i++) {
        chosen[count] = i;
        count += condition[i] != 0;
    }
    return take_planes(call, shape, axis, chosen, count);
}

enum { FIRST_INDICES = 1, INVERSE_INDICES, COUNTS };
enum { UNIQUE_LISTS = 4 }; /* of one number per plane, in the scratch memory after the keys */

static hr_status infer_unique(hr_call *call) {
    int64_t planes, count = hr_shape_count(&call->in[0]->shape);
    HR_TRY(infer_choice(call, &planes));
    hr_reserve_rows(call, count < 0 ? 0 : count + UNIQUE_LISTS * planes);
    for (int i = FIRST_INDICES; i <= COUNTS; i++)
        hr_set_output(call, i, HR_I64,
                      &(hr_shape){1, {i == INVERSE_INDICES ? planes : HR_UNKNOWN}});
    return HR_OK;
}

/* Integers that sort as the elements do. Both zeros are one key, and so are all NaNs, the last. */
static void make_keys(const hr_tensor *x, int64_t count, int64_t *keys) {
    bool is_float = hr_dtype_is_float(x->dtype);
    if (count) hr_convert(keys, is_float ? HR_F64 : HR_I64, x->data, x->dtype, count);
    for (int64_t i = 0; x->dtype == HR_U64 && i < count; i++) keys[i] ^= INT64_MIN;
    for (int64_t i = 0; is_float && i < count; i++) {
        double value;
        int64_t bits;
        memcpy(&value, &keys[i], sizeof value);
        memcpy(&bits, &value, sizeof bits);
        keys[i] = isnan(value) ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
    }
}

typedef struct plane_keys {
    const int64_t *keys;
    hr_lines sizes;
} plane_keys;

static int compare_planes(const plane_keys *planes, int64_t a, int64_t b) {
    hr_lines sizes = planes->sizes;
    for (int64_t outer = 0; sizes.inner && outer < sizes.outer; outer++) {
        const int64_t *left = planes->keys + (outer * sizes.length + a) * sizes.inner;
        const int64_t *right = planes->keys + (outer * sizes.length + b) * sizes.inner;
        for (int64_t i = 0; i < sizes.inner; i++)
            if (left[i] != right[i]) return left[i] < right[i] ? -1 : 1;
    }
    return 0;
}

static int compare_stably(const void *left, const void *right, void *planes) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    int order = compare_planes(planes, a, b);
    return order ? order : (a > b) - (a < b);
}

/* Sorts the planes into `order`, and gives each plane the first that equals it. */
static void find_leaders(plane_keys *planes, int64_t *order, int64_t *leaders) {
    int64_t count = planes->sizes.length;
    for (int64_t i = 0; i < count; i++) order[i] = i;
    if (count) qsort_r(order, count, sizeof *order, compare_stably, planes);
    for (int64_t i = 0; i < count; i++) {
        bool repeats = i > 0 && compare_planes(planes, order[i - 1], order[i]) == 0;
        leaders[order[i]] = repeats ? leaders[order[i - 1]] : order[i];
    }
}

static hr_status give_list(const hr_call *call, int index, int64_t *values, int64_t count) {
    if (index >= call->out_count) return HR_OK;
    hr_tensor list = hr_tensor_describe(HR_I64, &(hr_shape){1, {count}}, values);
    return hr_tensor_assign(call->out[index], &list);
}

static hr_status run_unique(const hr_call *call) {
    hr_shape shape;
    int axis;
    HR_TRY(read_chosen_axis(call, &shape, &axis));
    int64_t count = hr_shape_count(&shape), planes = shape.dims[axis], distinct = 0;
    int64_t *keys = call->scratch, *order = keys + count, *leaders = order + planes;
    int64_t *inverse = leaders + planes, *firsts = inverse + planes;
    make_keys(call->in[0], count, keys);
    find_leaders(&(plane_keys){keys, hr_lines_along(&shape, axis)}, order, leaders);
    bool is_sorted = hr_attr_int(call->node, "sorted", 1);
    for (int64_t i = 0; i < planes; i++) { /* either order meets a leader before its equals */
        int64_t plane = is_sorted ? order[i] : i;
        if (leaders[plane] == plane) firsts[distinct++] = plane;
        inverse[plane] = leaders[plane] == plane ? distinct - 1 : inverse[leaders[plane]];
    }
    int64_t *counts = order;
    for (int64_t i = 0; i < distinct; i++) counts[i] = 0;
    for (int64_t i = 0; i < planes; i++) counts[inverse[i]]++;
    HR_TRY(give_list(call, FIRST_INDICES, firsts, distinct));
    HR_TRY(give_list(call, INVERSE_INDICES, inverse, planes));
    HR_TRY(give_list(call, COUNTS, counts, distinct));
    return take_planes(call, shape, axis, firsts, distinct);
}

const hr_op hr_filter_ops[] = {
    {"NonZero", "", 1, 1, .flags = HR_OP_TAKES_HALF | HR_OP_DISCONTINUOUS, .infer = infer_non_zero,
     .run = run_non_zero},
    {"Compress", "axis:i", 2, 2, .flags = HR_OP_MOVES_DATA, .infer = infer_compress,
     .run = run_compress},
    {"Unique", "axis:i sorted:i", 1, 1, 4, .flags = HR_OP_TAKES_HALF | HR_OP_DISCONTINUOUS,
     .infer = infer_unique, .run = run_unique},
    {0},
};
