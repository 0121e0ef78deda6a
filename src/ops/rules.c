#include "ops/rules.h"

#include <inttypes.h>
#include <stdio.h>

enum { LIST_SIZE = 256 };

static void append_to_list(char list[LIST_SIZE], const char *entry) {
    size_t used = strlen(list);
    snprintf(list + used, LIST_SIZE - used, "%s%s", used ? ", " : "", entry);
}

hr_status hr_expect_type(const hr_call *call, int index, unsigned types) {
    const hr_tensor *input = hr_call_input(call, index);
    if (!input || (types & HR_TYPE(input->dtype))) return HR_OK;
    char expected[LIST_SIZE] = "";
    for (hr_dtype dtype = HR_F32; dtype <= HR_BF16; dtype++)
        if (types & HR_TYPE(dtype)) append_to_list(expected, hr_dtype_name(dtype));
    return hr_fail(HR_INVALID, "input %d is %s; expected %s", index, hr_dtype_name(input->dtype),
                   expected);
}

hr_status hr_expect_same_type(const hr_call *call, int begin, int end) {
    for (int i = begin + 1; i < end; i++)
        HR_TRY(hr_expect_type(call, i, HR_TYPE(call->in[begin]->dtype)));
    return HR_OK;
}

hr_status hr_expect_rank(const hr_call *call, int index, int lowest, int highest) {
    const hr_tensor *input = hr_call_input(call, index);
    if (!input || (input->shape.rank >= lowest && input->shape.rank <= highest)) return HR_OK;
    if (lowest == highest)
        return hr_fail(HR_INVALID, "input %d is %s; expected rank %d", index,
                       hr_shape_show(&input->shape).text, lowest);
    return hr_fail(HR_INVALID, "input %d is %s; expected rank %d to %d", index,
                   hr_shape_show(&input->shape).text, lowest, highest);
}

hr_status hr_expect_shape(const hr_call *call, int index, const hr_shape *shape) {
    const hr_tensor *input = hr_call_input(call, index);
    if (!input || hr_shape_may_equal(&input->shape, shape)) return HR_OK;
    return hr_fail(HR_INVALID, "input %d is %s; expected %s", index,
                   hr_shape_show(&input->shape).text, hr_shape_show(shape).text);
}

hr_status hr_expect_broadcast(const hr_call *call, int index, const hr_shape *shape) {
    const hr_tensor *input = hr_call_input(call, index);
    hr_shape both;
    if (!input || (hr_shape_broadcast(shape, &input->shape, &both) == HR_OK &&
                   hr_shape_may_equal(&both, shape)))
        return HR_OK;
    return hr_fail(HR_INVALID, "input %d is %s; expected a shape that broadcasts to %s", index,
                   hr_shape_show(&input->shape).text, hr_shape_show(shape).text);
}

hr_status hr_expect_count(const hr_call *call, int index, int64_t count) {
    const hr_tensor *input = hr_call_input(call, index);
    if (!input || hr_dim_may_equal(hr_shape_count(&input->shape), count)) return HR_OK;
    return hr_fail(HR_INVALID, "input %d is %s; expected %" PRId64 " element%s", index,
                   hr_shape_show(&input->shape).text, count, count == 1 ? "" : "s");
}

hr_status hr_resolve_new_axis(int64_t axis, int rank, uint32_t *seen, int *out_axis) {
    HR_TRY(hr_resolve_axis(axis, rank, out_axis));
    if (*seen >> *out_axis & 1) return hr_fail(HR_INVALID, "axis %d is named twice", *out_axis);
    *seen |= 1u << *out_axis;
    return HR_OK;
}

hr_status hr_read_ints(const hr_tensor *operand, int64_t values[HR_MAX_RANK], int *out_count) {
    int64_t count = hr_shape_count(&operand->shape);
    if (count > HR_MAX_RANK)
        return hr_fail(HR_INVALID, "%" PRId64 " sizes or axes; at most %d are supported", count,
                       HR_MAX_RANK);
    hr_convert(values, HR_I64, operand->data, operand->dtype, count);
    *out_count = (int)count;
    return HR_OK;
}

hr_status hr_read_axes(const hr_tensor *operand, int rank, uint32_t *out_axes) {
    int64_t values[HR_MAX_RANK];
    int count, axis;
    HR_TRY(hr_read_ints(operand, values, &count));
    *out_axes = 0;
    for (int i = 0; i < count; i++) HR_TRY(hr_resolve_new_axis(values[i], rank, out_axes, &axis));
    return HR_OK;
}

uint32_t hr_reduced_axes(const hr_node *node) {
    const hr_value *axes = hr_node_input(node, 1);
    int rank = node->inputs[0]->tensor.shape.rank;
    uint32_t mask = 0;
    if (!axes || !axes->tensor.data || rank < 0) return 0;
    return hr_read_axes(&axes->tensor, rank, &mask) == HR_OK ? mask : 0;
}

hr_status hr_attr_choice(const hr_node *node, const char *name, const char *const *choices,
                         int *out_choice) {
    const char *value = hr_attr_text(node, name, choices[0]);
    for (*out_choice = 0; choices[*out_choice]; ++*out_choice)
        if (strcmp(value, choices[*out_choice]) == 0) return HR_OK;
    char expected[LIST_SIZE] = "";
    for (int i = 0; choices[i]; i++) append_to_list(expected, choices[i]);
    return hr_fail(HR_UNSUPPORTED, "attribute '%s' is '%s'; expected one of %s", name, value,
                   expected);
}

hr_status hr_attr_dtype(const hr_node *node, const char *name, hr_dtype fallback, unsigned types,
                        hr_dtype *out_dtype) {
    int64_t code = hr_attr_int(node, name, fallback);
    if (code < 0 || code > HR_BF16 || !hr_dtype_size((hr_dtype)code))
        return hr_fail(HR_UNSUPPORTED,
                       "attribute '%s' is type %" PRId64
                       "; expected bool, an integer of 8 bits or more, f16, bf16, f32 or f64",
                       name, code);
    *out_dtype = (hr_dtype)code;
    if (types & HR_TYPE(code)) return HR_OK;
    return hr_fail(HR_INVALID, "attribute '%s' is %s, which this operator cannot give", name,
                   hr_dtype_name(*out_dtype));
}
