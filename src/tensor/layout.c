#include "tensor/layout.h"

#include <stdio.h>
#include <string.h>

#include "base/integer.h"

hr_format hr_format_of_order(const int *order, int rank) {
    hr_format format = {0};
    for (int i = 0; i < rank; i++) {
        format.order[i] = (uint8_t)order[i];
        format.is_permuted |= order[i] != i;
    }
    return format.is_permuted ? format : HR_ROW_MAJOR_FORMAT;
}

hr_format hr_format_of_layout(hr_layout layout, int rank) {
    if (layout == HR_ROW_MAJOR || rank < 2) return HR_ROW_MAJOR_FORMAT;
    if (layout != HR_CHANNELS_LAST) return (hr_format){.block = layout == HR_BLOCKED_8 ? 8 : 16};
    int order[HR_MAX_RANK] = {0};
    for (int i = 1; i < rank; i++) order[i] = i + 1 < rank ? i + 1 : 1;
    return hr_format_of_order(order, rank);
}

hr_format hr_format_for_operand(hr_format format, int rank, int operand_rank) {
    int order[HR_MAX_RANK] = {0}, count = 0;
    for (int position = 0; position < rank; position++) {
        int own = hr_format_axis(format, position) - (rank - operand_rank);
        if (own >= 0) order[count++] = own;
    }
    return hr_format_of_order(order, count);
}

bool hr_format_equal(hr_format a, hr_format b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

bool hr_format_equivalent(hr_format a, hr_format b, const hr_shape *shape) {
    hr_tensor tensor = {.shape = *shape};
    for (int i = 0; i < shape->rank; i++) /* any size above 1 stands for an unknown one */
        if (shape->dims[i] < 0) tensor.shape.dims[i] = 3;
    hr_tensor_set_format(&tensor, a);
    return hr_tensor_has_format(&tensor, b);
}

hr_format_text hr_format_show(hr_format format, int rank) {
    hr_format_text shown = {"row_major"};
    if (format.block) snprintf(shown.text, sizeof shown.text, "nChw%dc", format.block);
    if (!format.is_permuted) return shown;
    if (hr_format_equal(format, hr_format_of_layout(HR_CHANNELS_LAST, rank)))
        return (hr_format_text){"channels_last"};
    int used = snprintf(shown.text, sizeof shown.text, "order(");
    for (int i = 0; i < rank; i++)
        used += snprintf(shown.text + used, sizeof shown.text - used, "%d%c", format.order[i],
                         i + 1 < rank ? ',' : ')');
    return shown;
}

void hr_tensor_set_format(hr_tensor *tensor, hr_format format) {
    int64_t stride = format.block ? format.block : 1;
    tensor->block = format.block;
    for (int position = tensor->shape.rank - 1; position >= 0; position--) {
        int axis = hr_format_axis(format, position);
        int64_t size = hr_max(tensor->shape.dims[axis], 1);
        tensor->strides[axis] = stride;
        stride *= axis == 1 && format.block ? hr_ceil_div(size, format.block) : size;
    }
}

void hr_tensor_make_row_major(hr_tensor *tensor) {
    hr_tensor_set_format(tensor, HR_ROW_MAJOR_FORMAT);
}

bool hr_tensor_same_layout(const hr_tensor *a, const hr_tensor *b) {
    if (a->block != b->block) return false;
    bool is_same = true;
    for (int i = 0; i < a->shape.rank; i++) {
        if (a->shape.dims[i] == 0) return true;
        is_same &= a->shape.dims[i] == 1 || a->strides[i] == b->strides[i];
    }
    return is_same;
}

bool hr_tensor_has_format(const hr_tensor *tensor, hr_format format) {
    /* Only the fields that the two calls read are set, as this is on every run's path. */
    hr_tensor model;
    model.shape = tensor->shape;
    hr_tensor_set_format(&model, format);
    return hr_tensor_same_layout(tensor, &model);
}

bool hr_tensor_is_row_major(const hr_tensor *tensor) {
    return hr_tensor_has_format(tensor, HR_ROW_MAJOR_FORMAT);
}

bool hr_tensor_find_format(const hr_tensor *tensor, hr_format *out_format) {
    int rank = tensor->shape.rank, order[HR_MAX_RANK];
    *out_format = (hr_format){.block = (uint8_t)tensor->block};
    if (hr_tensor_has_format(tensor, *out_format)) return true;
    *out_format = hr_format_of_layout(HR_CHANNELS_LAST, rank);
    if (hr_tensor_has_format(tensor, *out_format)) return true;
    for (int axis = 0; axis < rank; axis++) {
        int position = axis;
        for (; position > 0 && tensor->strides[order[position - 1]] < tensor->strides[axis];
             position--)
            order[position] = order[position - 1];
        order[position] = axis;
    }
    *out_format = hr_format_of_order(order, rank);
    return hr_tensor_has_format(tensor, *out_format);
}
