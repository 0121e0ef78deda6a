/* Compositions that many translations share. */
#include "formats/paddle/translation.h"

int hr_pd_rank(hr_pd_translation *t, const hr_value *x) {
    if (x->tensor.shape.rank >= 0) return x->tensor.shape.rank;
    hr_pd_fail(t, HR_UNSUPPORTED, "the rank of '%s' is not known before a run", x->name);
    return 0;
}

int hr_pd_axis(hr_pd_translation *t, int64_t axis, int rank) {
    int resolved = 0;
    if (t->e->status == HR_OK) t->e->status = hr_resolve_axis(axis, rank, &resolved);
    return t->e->status == HR_OK ? resolved : 0;
}

hr_value *hr_pd_with(hr_pd_translation *t, const char *op, hr_value *x, double number) {
    return hr_emit_binary(t->e, op, x, hr_emit_scalar_like(t->e, x, number));
}

hr_value *hr_pd_affine(hr_pd_translation *t, hr_value *x, double factor, double offset) {
    if (factor != 1) x = hr_pd_with(t, "Mul", x, factor);
    return offset != 0 ? hr_pd_with(t, "Add", x, offset) : x;
}

hr_value *hr_pd_clip(hr_pd_translation *t, hr_value *x, double low, double high) {
    return hr_emit(t->e, "Clip",
                   HR_IN(x, hr_emit_scalar_like(t->e, x, low), hr_emit_scalar_like(t->e, x, high)),
                   HR_NO_ATTRS);
}

hr_value *hr_pd_round_away(hr_pd_translation *t, hr_value *x) {
    hr_value *nearest = hr_emit_unary(t->e, "Round", x);
    hr_value *is_half = hr_pd_with(
        t, "Equal", hr_emit_unary(t->e, "Abs", hr_emit_binary(t->e, "Sub", x, nearest)), 0.5);
    hr_value *away =
        hr_emit_binary(t->e, "Add", x, hr_pd_with(t, "Mul", hr_emit_unary(t->e, "Sign", x), 0.5));
    return hr_pd_where(t, is_half, away, nearest);
}

hr_value *hr_pd_where(hr_pd_translation *t, hr_value *condition, hr_value *a, hr_value *b) {
    return hr_emit(t->e, "Where", HR_IN(condition, a, b), HR_NO_ATTRS);
}

hr_value *hr_pd_reals_value(hr_pd_translation *t, const double *values, int count, hr_dtype dtype) {
    hr_tensor vector = {.data = (void *)values, .dtype = HR_F64, .shape = {1, {count}}};
    return hr_emit_cast(t->e, hr_emit_constant(t->e, "", &vector), dtype);
}

hr_value *hr_pd_dims(hr_pd_translation *t, hr_value *x, int begin, int end) {
    return hr_emit(t->e, "Shape", HR_IN(x), HR_ATTRS(hr_int("start", begin), hr_int("end", end)));
}

hr_value *hr_pd_reshape(hr_pd_translation *t, hr_value *x, hr_value *shape) {
    return hr_emit_binary(t->e, "Reshape", x, shape);
}

hr_value *hr_pd_flat(hr_pd_translation *t, hr_value *x) {
    return x->tensor.shape.rank == 1 ? x : hr_pd_reshape(t, x, HR_INTS(t->e, -1));
}

hr_value *hr_pd_fill(hr_pd_translation *t, hr_dtype dtype, double number, hr_value *shape) {
    return hr_emit_binary(t->e, "Expand", hr_emit_scalar(t->e, dtype, number), shape);
}

hr_value *hr_pd_count_to(hr_pd_translation *t, hr_value *count) {
    hr_value *limit = hr_pd_squeeze(t, hr_pd_flat(t, count), 0);
    return hr_emit(t->e, "Range", HR_IN(hr_emit_int(t->e, 0), limit, hr_emit_int(t->e, 1)),
                   HR_NO_ATTRS);
}

hr_value *hr_pd_concat(hr_pd_translation *t, hr_values parts, int64_t axis) {
    if (parts.count == 1) return parts.items[0];
    return hr_emit(t->e, "Concat", parts, HR_ATTRS(hr_int("axis", axis)));
}

hr_value *hr_pd_slice(hr_pd_translation *t, hr_value *x, int64_t axis, int64_t begin, int64_t end) {
    hr_emitter *e = t->e;
    return hr_emit(e, "Slice", HR_IN(x, HR_INTS(e, begin), HR_INTS(e, end), HR_INTS(e, axis)),
                   HR_NO_ATTRS);
}

hr_value *hr_pd_gather(hr_pd_translation *t, hr_value *x, int64_t axis, hr_value *indices) {
    return hr_emit(t->e, "Gather", HR_IN(x, indices), HR_ATTRS(hr_int("axis", axis)));
}

hr_value *hr_pd_unsqueeze(hr_pd_translation *t, hr_value *x, int64_t axis) {
    return hr_emit_binary(t->e, "Unsqueeze", x, HR_INTS(t->e, axis));
}

hr_value *hr_pd_squeeze(hr_pd_translation *t, hr_value *x, int64_t axis) {
    return hr_emit_binary(t->e, "Squeeze", x, HR_INTS(t->e, axis));
}

hr_value *hr_pd_extend(hr_pd_translation *t, hr_value *x, int rank) {
    int64_t axes[HR_MAX_RANK];
    int count = 0;
    for (int axis = hr_pd_rank(t, x); axis < rank && axis < HR_MAX_RANK; axis++)
        axes[count++] = axis;
    return count ? hr_emit_binary(t->e, "Unsqueeze", x, hr_emit_ints(t->e, axes, count)) : x;
}

hr_value *hr_pd_transpose(hr_pd_translation *t, hr_value *x, const int64_t *order, int rank) {
    return hr_emit(t->e, "Transpose", HR_IN(x), HR_ATTRS(hr_ints("perm", order, rank)));
}

hr_value *hr_pd_move_axis(hr_pd_translation *t, hr_value *x, int from, int to) {
    int rank = hr_pd_rank(t, x);
    from = hr_pd_axis(t, from, rank);
    to = hr_pd_axis(t, to, rank);
    int64_t order[HR_MAX_RANK];
    for (int axis = 0, other = 0; axis < rank; axis++) {
        other += other == from;
        order[axis] = axis == to ? from : other++;
    }
    return from == to ? x : hr_pd_transpose(t, x, order, rank);
}

hr_value *hr_pd_reduce(hr_pd_translation *t, const char *op, hr_value *x, int64_t axis,
                       bool keeps_axis) {
    return hr_emit(t->e, op, HR_IN(x, HR_INTS(t->e, axis)),
                   HR_ATTRS(hr_int("keepdims", keeps_axis)));
}

bool hr_pd_is_channels_last(const hr_pd_translation *t) {
    const char *format = hr_pd_text(t, "data_layout|data_format", "");
    return strlen(format) > 2 && format[strlen(format) - 1] == 'C';
}

hr_value *hr_pd_channels_first(hr_pd_translation *t, hr_value *x) {
    return hr_pd_is_channels_last(t) ? hr_pd_move_axis(t, x, -1, 1) : x;
}

hr_value *hr_pd_channels_back(hr_pd_translation *t, hr_value *y) {
    return hr_pd_is_channels_last(t) ? hr_pd_move_axis(t, y, 1, -1) : y;
}

hr_value *hr_pd_row_owners(hr_pd_translation *t, hr_value *x, hr_value *offsets) {
    return hr_emit_binary(t->e, "SequenceIndex", offsets, x);
}

hr_value *hr_pd_lengths(hr_pd_translation *t, hr_value *offsets) {
    return hr_emit_binary(t->e, "Sub", hr_pd_slice(t, offsets, 0, 1, INT64_MAX),
                          hr_pd_slice(t, offsets, 0, 0, -1));
}

hr_value *hr_pd_offsets_of_lengths(hr_pd_translation *t, hr_value *lengths) {
    hr_value *steps =
        hr_pd_concat(t, HR_IN(HR_INTS(t->e, 0), hr_emit_cast(t->e, lengths, HR_I64)), 0);
    return hr_emit_binary(t->e, "CumSum", steps, hr_emit_int(t->e, 0));
}
