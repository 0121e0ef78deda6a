/* Operators that pick or replace elements. */
#include "formats/paddle/translation.h"

static bool is_listed(const hr_int_list *list, int64_t item) {
    for (int i = 0; i < list->count; i++)
        if (list->at[i] == item) return true;
    return false;
}

/* x[i] is the slice from i to i + 1, which for -1 ends at 0. Only a computed i comes like that. */
static hr_value *reach_last_item(hr_pd_translation *t, hr_value *starts, hr_value *ends,
                                 const hr_int_list *axes, const hr_int_list *dropped) {
    hr_emitter *e = t->e;
    int64_t last[HR_LONGEST_LIST];
    for (int i = 0; i < axes->count; i++)
        last[i] = is_listed(dropped, axes->at[i]) ? -1 : INT64_MIN;
    hr_value *is_last = hr_emit_binary(e, "Equal", starts, hr_emit_ints(e, last, axes->count));
    return where(e, is_last, hr_emit_int(e, INT64_MAX), ends);
}

/* Where a slice that runs backward ends, in Slice's terms. Paddle 3 does as Python does. In a
 * ProgramDesc -1 stands for the very beginning, and Paddle 2's strided_slice stops short of the
 * first item at any end before it. */
static hr_value *end_backward(hr_pd_translation *t, hr_value *starts, hr_value *ends,
                              hr_value *sizes) {
    hr_emitter *e = t->e;
    hr_value *first = hr_emit_unary(e, "Neg", sizes), *end = hr_emit_binary(e, "Min", ends, sizes);
    if (t->program->is_pir) return where(e, hr_emit_binary(e, "Less", starts, first), sizes, end);
    if (t->program->version >= 2000000 && hr_pd_attr(t, "strides"))
        end = hr_emit_binary(e, "Max", end, first);
    return where(e, with_number(e, "Equal", ends, -1), hr_emit_int(e, INT64_MIN), end);
}

static bool may_run_backward(const hr_value *steps) {
    if (!steps || !steps->tensor.data) return steps != NULL;
    for (int64_t i = 0; i < hr_shape_count(&steps->tensor.shape); i++)
        if (hr_tensor_int(&steps->tensor, i) < 0) return true;
    return false;
}

static hr_value *slice_of(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_int_list axes = hr_get_ints(t->attrs, "axes"),
                dropped = hr_get_ints(t->attrs, "decrease_axis|decrease_axes");
    if (!axes.count) return x;
    hr_value *starts = hr_pd_sizes(t, "StartsTensor|StartsTensorList|starts");
    hr_value *ends = hr_pd_sizes(t, "EndsTensor|EndsTensorList|ends");
    hr_value *steps =
        hr_pd_vector(t, "StridesTensor|StridesTensorList|StepsTensorList|strides|steps", HR_I64);
    if (dropped.count) ends = reach_last_item(t, starts, ends, &axes, &dropped);
    if (may_run_backward(steps)) {
        hr_value *sizes = gather(e, shape_of(e, x), 0, hr_emit_ints(e, axes.at, axes.count));
        ends =
            where(e, with_number(e, "Less", steps, 0), end_backward(t, starts, ends, sizes), ends);
    }
    hr_value *y =
        hr_emit(e, "Slice", HR_IN(x, starts, ends, hr_emit_ints(e, axes.at, axes.count), steps),
                HR_NO_ATTRS);
    return dropped.count
               ? hr_emit_binary(e, "Squeeze", y, hr_emit_ints(e, dropped.at, dropped.count))
               : y;
}

/* x[slice] = values, as a scatter to the positions that the same slice picks. */
static hr_value *set_value(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *shape = shape_of(e, x), *values = hr_pd_optional(t, "ValueTensor");
    hr_value *positions = slice_of(t, reshape(e, count_to(e, hr_emit_unary(e, "Size", x)), shape));
    hr_int_list added = hr_get_ints(t->attrs, "none_axes");
    for (int i = 0; i < added.count; i++) positions = unsqueeze(e, positions, added.at[i]);
    if (!values) {
        values =
            hr_pd_vector(t, "values|fp32_values|fp64_values|int32_values|int64_values|bool_values",
                         x->tensor.dtype);
        if (!values) return HR_REFUSE(t->e, HR_BAD_FILE, "it has no values");
        if (hr_pd_attr(t, "shape")) values = reshape(e, values, hr_pd_sizes(t, "shape"));
    }
    values = expand(e, hr_emit_cast(e, values, x->tensor.dtype), shape_of(e, positions));
    hr_value *flat =
        hr_emit(e, "ScatterElements",
                HR_IN(as_vector(e, x), as_vector(e, positions), as_vector(e, values)), HR_NO_ATTRS);
    return reshape(e, flat, shape);
}

static hr_value *flip_axes(hr_pd_translation *t, hr_value *x) {
    hr_int_list axes = hr_get_ints(t->attrs, "axis");
    for (int i = 0; i < axes.count; i++) x = flip(t->e, x, axes.at[i]);
    return x;
}

static hr_value *roll_axis(hr_pd_translation *t, hr_value *x, int axis, hr_value *shift) {
    hr_emitter *e = t->e;
    hr_value *cut = hr_emit_binary(e, "Mod", hr_emit_unary(e, "Neg", shift), dim_of(e, x, axis));
    hr_value *tail =
        hr_emit(e, "Slice", HR_IN(x, cut, HR_INTS(e, INT64_MAX), HR_INTS(e, axis)), HR_NO_ATTRS);
    hr_value *head =
        hr_emit(e, "Slice", HR_IN(x, HR_INTS(e, 0), cut, HR_INTS(e, axis)), HR_NO_ATTRS);
    return concat(e, axis, HR_IN(tail, head));
}

static hr_value *roll(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_int_list axes = hr_get_ints(t->attrs, "axis|dims");
    hr_value *shifts = hr_pd_sizes(t, "ShiftsTensor|shifts");
    if (!axes.count) return reshape(e, roll_axis(t, as_vector(e, x), 0, shifts), shape_of(e, x));
    for (int i = 0; i < axes.count; i++)
        x = roll_axis(t, x, hr_pd_axis(t, axes.at[i], hr_pd_rank(t, x)),
                      slice(e, shifts, 0, i, i + 1));
    return x;
}

static hr_value *gather_along(hr_pd_translation *t, hr_value *x) {
    hr_value *index = hr_pd_input(t, "Index");
    return gather(t->e, x, hr_get_int(t->attrs, "Axis|axis|dim", 0),
                  hr_pd_rank(t, index) > 1 ? as_vector(t->e, index) : index);
}

static hr_value *gather_nd(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *index = hr_emit_cast(e, hr_pd_input(t, "Index"), HR_I64);
    /* The result's rank follows from the last size, which in a feed is only declared. */
    hr_pd_vars vars = hr_pd_input_vars(t, "Index");
    int rank = hr_pd_rank(t, index);
    if (rank && vars.count && index->tensor.shape.dims[rank - 1] < 0 &&
        vars.items[0]->shape.rank == rank) {
        int64_t sizes[HR_MAX_RANK] = {0};
        sizes[rank - 1] = vars.items[0]->shape.dims[rank - 1];
        index = reshape(e, index, hr_emit_ints(e, sizes, rank));
    }
    return hr_emit_binary(e, "GatherND", x, index);
}

static hr_value *take_along_axis(hr_pd_translation *t, hr_value *x) {
    return hr_emit(t->e, "GatherElements", HR_IN(x, hr_pd_input(t, "Index")),
                   HR_ATTRS(hr_int("axis", hr_get_int(t->attrs, "Axis|axis", 1))));
}

static hr_value *scatter_rows(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *rows = reshape(e, hr_emit_cast(e, hr_pd_input(t, "Ids"), HR_I64), HR_INTS(e, -1, 1));
    hr_value *updates = hr_pd_input(t, "Updates");
    if (hr_get_int(t->attrs, "overwrite", 1))
        return hr_emit(e, "ScatterND", HR_IN(x, rows, updates), HR_NO_ATTRS);
    hr_value *zeros = expand(e, hr_emit_scalar_like(e, x, 0), shape_of(e, updates));
    hr_value *cleared = hr_emit(e, "ScatterND", HR_IN(x, rows, zeros), HR_NO_ATTRS);
    return hr_emit(e, "ScatterND", HR_IN(cleared, rows, updates),
                   HR_ATTRS(hr_text("reduction", "add")));
}

static hr_value *scatter_nd_add(hr_pd_translation *t, hr_value *x) {
    return hr_emit(
        t->e, "ScatterND",
        HR_IN(x, hr_emit_cast(t->e, hr_pd_input(t, "Index"), HR_I64), hr_pd_input(t, "Updates")),
        HR_ATTRS(hr_text("reduction", "add")));
}

static hr_value *nonzero(hr_pd_translation *t, hr_value *condition) {
    return hr_pd_move_axis(t, hr_emit_unary(t->e, "NonZero", condition), 0, 1);
}

static hr_value *masked_select(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *mask = expand(e, hr_pd_input(t, "Mask"), shape_of(e, x));
    x = expand(e, x, shape_of(e, mask));
    return hr_emit_binary(e, "Compress", x, as_vector(e, mask));
}

/* The variant is set for the operators that keep the lower part. */
static hr_value *triangle(hr_pd_translation *t, hr_value *x) {
    return hr_emit(
        t->e, "Trilu", HR_IN(x, hr_pd_scalar(t, "diagonal", HR_I64, 0)),
        HR_ATTRS(hr_int("upper", !hr_get_int(t->attrs, "lower", t->rule->variant != NULL))));
}

const hr_pd_rule hr_pd_index_rules[] = {
    {"slice strided_slice", "slice strided_slice", "Input starts ends strides",
     .translate = slice_of},
    {"set_value", "set_value", "Input starts ends steps", .translate = set_value},
    {"", "set_value_with_tensor", "Input ValueTensor starts ends steps", .translate = set_value},
    {"flip reverse", "flip", .translate = flip_axes},
    {"roll", "roll", "X shifts", .translate = roll},
    {"gather index_select", "gather index_select", "X Index axis", .translate = gather_along},
    {"gather_nd", "gather_nd", "X Index", .translate = gather_nd},
    {"take_along_axis", "take_along_axis", "Input Index", "Result", take_along_axis},
    {"index_sample", "index_sample", "X Index", .translate = take_along_axis},
    {"scatter", "scatter", "X Ids Updates", .translate = scatter_rows},
    {"scatter_nd_add", "scatter_nd_add", "X Index Updates", .translate = scatter_nd_add},
    {"where_index", "nonzero", "Condition", .translate = nonzero},
    {"masked_select", "masked_select", "X Mask", "Y", masked_select},
    {"tril_triu", "triu", .translate = triangle},
    {"", "tril", .translate = triangle, "lower"},
    {0}};
