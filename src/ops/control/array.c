/* ONNX's sequences, which are tensor arrays. Nothing is known of their items before a run. */
#include "ops/control/array.h"

#include "ops/shape/common.h"
#include "tensor/copy.h"

static hr_status expect_kind(const hr_call *call, int index, hr_kind kind) {
    const hr_tensor *input = hr_call_input(call, index);
    if (!input || input->kind == kind) return HR_OK;
    return hr_fail(HR_INVALID, "input %d is %s; expected %s", index, hr_kind_name(input->kind),
                   hr_kind_name(kind));
}

/* Input 0 is an array, and input `index`, if given, a position in it. */
static hr_status expect_position(const hr_call *call, int index) {
    HR_TRY(expect_kind(call, 0, HR_ARRAY));
    HR_TRY(expect_kind(call, index, HR_DENSE));
    HR_TRY(hr_expect_type(call, index, HR_INDICES));
    return hr_expect_count(call, index, 1);
}

/* `highest` is also the default. */
static hr_status read_position(const hr_call *call, int index, int64_t highest,
                               int64_t *out_position) {
    const hr_tensor *operand = hr_call_input(call, index);
    int64_t count = (int64_t)call->in[0]->item_count;
    int64_t position = operand ? hr_tensor_int(operand, 0) : highest;
    if (position < -count || position > highest)
        return hr_fail(HR_INVALID,
                       "position %" PRId64 " is out of range for a sequence of %" PRId64, position,
                       count);
    *out_position = position < 0 ? position + count : position;
    return HR_OK;
}

static hr_status set_dynamic_output(hr_call *call, hr_kind kind, hr_dtype dtype) {
    hr_set_output(call, 0, dtype, &(hr_shape){kind == HR_DENSE ? HR_UNKNOWN : 0});
    call->out[0]->kind = kind;
    call->is_dynamic = true;
    return HR_OK;
}

static hr_status infer_empty(hr_call *call) {
    hr_dtype dtype;
    HR_TRY(hr_attr_dtype(call->node, "dtype", HR_F32, HR_ANY_TYPE, &dtype));
    return set_dynamic_output(call, HR_ARRAY, dtype);
}

static hr_status run_empty(const hr_call *call) {
    hr_dtype dtype;
    HR_TRY(hr_attr_dtype(call->node, "dtype", HR_F32, HR_ANY_TYPE, &dtype));
    return hr_tensor_resize_items(call->out[0], HR_ARRAY, dtype, 0);
}

static hr_status infer_construct(hr_call *call) {
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    return set_dynamic_output(call, HR_ARRAY, call->in[0]->dtype);
}

static hr_status run_construct(const hr_call *call) {
    hr_tensor *array = call->out[0];
    HR_TRY(hr_tensor_resize_items(array, HR_ARRAY, call->in[0]->dtype, call->in_count));
    for (int i = 0; i < call->in_count; i++) HR_TRY(hr_tensor_assign(array->items[i], call->in[i]));
    return HR_OK;
}

/* A long array shares its items with the one that it is made from, or a loop that appends would
 * copy a quadratic amount. A short one copies them, so that a repeated run allocates nothing. */
enum { LONGEST_COPIED = 16 };

/* An empty array with room to append `count` items. */
static hr_status start_array(hr_tensor *array, hr_dtype dtype, size_t count) {
    HR_TRY(hr_tensor_resize_items(array, HR_ARRAY, dtype, 0));
    return hr_reserve(&array->items, &array->item_capacity, count, sizeof(hr_tensor *));
}

static hr_status append_copy(hr_tensor *array, const hr_tensor *item) {
    hr_tensor **slot = &array->items[array->item_count], *old = *slot;
    if (!old || old->references > 1 || hr_tensor_is_callers(old)) {
        HR_TRY(hr_tensor_new(slot));
        hr_tensor_release(old);
    }
    array->item_count++;
    return hr_tensor_assign(*slot, item);
}

hr_status hr_array_append(hr_tensor *array, const hr_tensor *item) {
    if (array->item_count && array->items[0]->dtype != item->dtype)
        return hr_fail(HR_INVALID, "an item of %s is appended to a sequence of %s",
                       hr_dtype_name(item->dtype), hr_dtype_name(array->items[0]->dtype));
    HR_TRY(hr_reserve(&array->items, &array->item_capacity, array->item_count + 1,
                      sizeof(hr_tensor *)));
    array->dtype = item->dtype;
    return append_copy(array, item);
}

/* How many of these items the array has in place from an earlier trip of a loop. */
static int64_t count_shared(const hr_tensor *array, hr_tensor *const *items, int64_t count) {
    enum { BLOCK = 64 };
    hr_tensor *const *slots = array->items + array->item_count;
    int64_t shared = 0;
    while (shared + BLOCK <= count &&
           memcmp((const void *)(slots + shared), (const void *)(items + shared),
                  BLOCK * sizeof(hr_tensor *)) == 0)
        shared += BLOCK;
    return shared;
}

static hr_status append_items(hr_tensor *array, const hr_tensor *from, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) {
        int64_t shared = count_shared(array, from->items + i, end - i);
        array->item_count += shared;
        if ((i += shared) == end) break;
        hr_tensor *item = from->items[i];
        if (from->item_count <= LONGEST_COPIED || !item->buffer || hr_tensor_is_callers(item)) {
            HR_TRY(append_copy(array, item));
            continue;
        }
        hr_tensor **slot = &array->items[array->item_count++];
        if (*slot == item) continue;
        hr_tensor_release(*slot);
        *slot = hr_tensor_retain(item);
    }
    return HR_OK;
}

static hr_status infer_insert(hr_call *call) {
    HR_TRY(expect_position(call, 2));
    HR_TRY(expect_kind(call, 1, HR_DENSE));
    return set_dynamic_output(call, HR_ARRAY, call->in[1]->dtype);
}

/* An empty sequence takes any type: exporters leave SequenceEmpty's at its default. */
static hr_status run_insert(const hr_call *call) {
    const hr_tensor *from = call->in[0];
    hr_tensor *to = call->out[0];
    int64_t count = (int64_t)from->item_count, position;
    HR_TRY(read_position(call, 2, count, &position));
    if (count) HR_TRY(hr_expect_type(call, 1, HR_TYPE(from->items[0]->dtype)));
    HR_TRY(start_array(to, call->in[1]->dtype, count + 1));
    HR_TRY(append_items(to, from, 0, position));
    HR_TRY(append_copy(to, call->in[1]));
    return append_items(to, from, position, count);
}

static hr_status infer_erase(hr_call *call) {
    HR_TRY(expect_position(call, 1));
    return set_dynamic_output(call, HR_ARRAY, call->in[0]->dtype);
}

static hr_status run_erase(const hr_call *call) {
    const hr_tensor *from = call->in[0];
    hr_tensor *to = call->out[0];
    int64_t count = (int64_t)from->item_count - 1, position;
    HR_TRY(read_position(call, 1, count, &position));
    HR_TRY(start_array(to, from->dtype, count));
    HR_TRY(append_items(to, from, 0, position));
    return append_items(to, from, position + 1, count + 1);
}

static hr_status infer_at(hr_call *call) {
    HR_TRY(expect_position(call, 1));
    return set_dynamic_output(call, HR_DENSE, call->in[0]->dtype);
}

static hr_status run_at(const hr_call *call) {
    int64_t position;
    HR_TRY(read_position(call, 1, (int64_t)call->in[0]->item_count - 1, &position));
    return hr_tensor_assign(call->out[0], call->in[0]->items[position]);
}

static hr_status infer_length(hr_call *call) {
    hr_set_output(call, 0, HR_I64, &(hr_shape){0});
    return expect_kind(call, 0, HR_ARRAY);
}

static hr_status run_length(const hr_call *call) {
    *(int64_t *)call->out[0]->data = (int64_t)call->in[0]->item_count;
    return HR_OK;
}

static hr_status infer_join(hr_call *call) {
    HR_TRY(expect_kind(call, 0, HR_ARRAY));
    return set_dynamic_output(call, HR_DENSE, call->in[0]->dtype);
}

static hr_status joined_shape(const hr_call *call, bool is_stack, hr_shape *out_shape,
                              int *out_axis) {
    const hr_tensor *array = call->in[0], *first = array->items[0];
    hr_shape expected = first->shape;
    HR_TRY(hr_axis_of(call, 0, expected.rank + is_stack, out_axis));
    if (!is_stack) expected.dims[*out_axis] = HR_UNKNOWN;
    int64_t size = 0;
    for (size_t i = 0; i < array->item_count; i++) {
        const hr_tensor *item = array->items[i];
        if (item->dtype != first->dtype || !hr_shape_may_equal(&item->shape, &expected))
            return hr_fail(HR_INVALID, "item %zu is %s%s; expected %s%s", i,
                           hr_dtype_name(item->dtype), hr_shape_show(&item->shape).text,
                           hr_dtype_name(first->dtype), hr_shape_show(&expected).text);
        size = hr_min(size + (is_stack ? 1 : item->shape.dims[*out_axis]), HR_MAX_ELEMENTS + 1);
    }
    *out_shape = expected;
    if (!is_stack) hr_shape_remove(out_shape, *out_axis);
    return hr_shape_insert(out_shape, *out_axis, size);
}

static hr_status run_join(const hr_call *call) {
    const hr_tensor *array = call->in[0];
    bool is_stack = hr_attr_int(call->node, "new_axis", 0);
    hr_shape shape;
    int axis;
    if (array->item_count == 0) return hr_fail(HR_INVALID, "the sequence is empty");
    HR_TRY(joined_shape(call, is_stack, &shape, &axis));
    HR_TRY(hr_tensor_resize(call->out[0], array->items[0]->dtype, &shape));
    int64_t first = 0;
    for (size_t i = 0; i < array->item_count; i++) {
        int64_t size = is_stack ? 1 : array->items[i]->shape.dims[axis];
        hr_tensor place = is_stack ? hr_tensor_plane(call->out[0], axis, first)
                                   : hr_tensor_band(call->out[0], axis, first, size);
        hr_tensor_copy(&place, array->items[i]);
        first += size;
    }
    return HR_OK;
}

static hr_status infer_split(hr_call *call) {
    int axis;
    HR_TRY(hr_expect_index_vector(call, 1));
    HR_TRY(hr_axis_of(call, 0, call->in[0]->shape.rank, &axis));
    return set_dynamic_output(call, HR_ARRAY, call->in[0]->dtype);
}

/* `split` is NULL, one size for all parts, or a vector with the size of each. */
static hr_status count_parts(const hr_tensor *split, int64_t total, int64_t *out_count) {
    if (!split || split->shape.rank == 0) {
        int64_t size = split ? hr_index_at(split, 0) : 1;
        if (size < 1) return hr_fail(HR_INVALID, "split is %" PRId64 "; expected 1 or more", size);
        *out_count = total / size + (total % size != 0);
        return HR_OK;
    }
    int64_t left = total;
    *out_count = split->shape.dims[0];
    for (int64_t i = 0; left >= 0 && i < *out_count; i++)
        left = hr_index_at(split, i) < 0 ? -1 : left - hr_index_at(split, i);
    if (left == 0) return HR_OK;
    return hr_fail(HR_INVALID, "the parts are not sizes that add up to %" PRId64, total);
}

static hr_status run_split(const hr_call *call) {
    const hr_tensor *x = call->in[0], *split = hr_call_input(call, 1);
    int axis = hr_checked_axis(call, 0, x->shape.rank);
    /* PyTorch's scripted unbind gives a size of 1, and means the axis to go. */
    bool is_unit = !split || (split->shape.rank == 0 && hr_index_at(split, 0) == 1);
    bool keeps_axis = !is_unit || hr_attr_int(call->node, "keepdims", 1);
    int64_t total = x->shape.dims[axis], count, first = 0;
    HR_TRY(count_parts(split, total, &count));
    HR_TRY(hr_tensor_resize_items(call->out[0], HR_ARRAY, x->dtype, count));
    for (int64_t i = 0; i < count; i++) {
        int64_t size =
            split ? hr_min(hr_index_at(split, split->shape.rank ? i : 0), total - first) : 1;
        hr_tensor part =
            keeps_axis ? hr_tensor_band(x, axis, first, size) : hr_tensor_plane(x, axis, first);
        HR_TRY(hr_tensor_assign(call->out[0]->items[i], &part));
        first += size;
    }
    return HR_OK;
}

enum { ON_ARRAYS = HR_OP_TAKES_HALF | HR_OP_TAKES_ANY_KIND };

const hr_op hr_array_ops[] = {
    {"SequenceEmpty", "dtype:i", 0, 0, .infer = infer_empty, .run = run_empty},
    {"SequenceConstruct", "", 1, HR_VARIADIC, .flags = HR_OP_TAKES_HALF, .infer = infer_construct,
     .run = run_construct},
    {"SequenceInsert", "", 2, 3, .flags = ON_ARRAYS, .infer = infer_insert, .run = run_insert},
    {"SequenceErase", "", 1, 2, .flags = ON_ARRAYS, .infer = infer_erase, .run = run_erase},
    {"SequenceAt", "", 2, 2, .flags = ON_ARRAYS, .infer = infer_at, .run = run_at},
    {"SequenceLength", "", 1, 1, .flags = ON_ARRAYS, .infer = infer_length, .run = run_length},
    {"ConcatFromSequence", "axis:i! new_axis:i", 1, 1, .flags = ON_ARRAYS, .infer = infer_join,
     .run = run_join},
    {"SplitToSequence", "axis:i keepdims:i", 1, 2, .flags = HR_OP_TAKES_HALF, .infer = infer_split,
     .run = run_split},
    {0},
};
