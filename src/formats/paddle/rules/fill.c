/* Operators that make tensors out of numbers. */
#include <jansson.h>
#include <math.h>

#include "formats/paddle/translation.h"

/* Jansson reads a number the same in every locale. NULL where the text is none. */
static hr_value *parse_number(hr_pd_translation *t, const char *text, hr_dtype dtype) {
    hr_emitter *e = t->e;
    if (strstr(text, "inf")) return hr_emit_scalar(e, dtype, *text == '-' ? -INFINITY : INFINITY);
    json_t *number = json_loads(text, JSON_DECODE_ANY, NULL);
    hr_value *value = NULL;
    /* Since version 2, Paddle reads integers too by way of a double. */
    if (json_is_integer(number) && t->program->version < 2000000)
        value = hr_emit_cast(e, hr_emit_int(e, json_integer_value(number)), dtype);
    else if (json_is_number(number))
        value = hr_emit_scalar(e, dtype, json_number_value(number));
    json_decref(number);
    return value;
}

/* The value as text, where there is one, has more digits than the attribute's f32. */
static hr_value *fill_value(hr_pd_translation *t, hr_dtype dtype) {
    hr_value *value = hr_pd_optional(t, "ValueTensor")
                          ? NULL
                          : parse_number(t, hr_get_text(t->attrs, "str_value", ""), dtype);
    return value ? value : hr_pd_scalar(t, "ValueTensor|value", dtype, 0);
}

static hr_value *fill_shape(hr_pd_translation *t, hr_dtype dtype, hr_value *shape) {
    hr_value *value = fill_value(t, hr_pd_dtype(t, "dtype", dtype));
    return shape ? expand(t->e, value, shape) : value;
}

static hr_value *fill_constant(hr_pd_translation *t, hr_value *unused) {
    return fill_shape(t, HR_F32, hr_pd_vector(t, "ShapeTensor|ShapeTensorList|shape", HR_I64));
}

static hr_value *fill_like(hr_pd_translation *t, hr_value *x) {
    return fill_shape(t, x->tensor.dtype, shape_of(t->e, x));
}

/* The batch of an input with a LoD is its sequences. */
static hr_value *fill_batch(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_int_list sizes = hr_get_ints(t->attrs, "shape");
    int from = hr_pd_axis(t, hr_get_int(t->attrs, "input_dim_idx", 0), hr_pd_rank(t, x));
    int to = hr_pd_axis(t, hr_get_int(t->attrs, "output_dim_idx", 0), sizes.count);
    if (from == 0 && t->lod && t->lod->levels && t->lod_fits)
        x = hr_pd_lengths(t, hr_pd_offsets(t, t->lod, 0));
    hr_pd_set_lod(t, NULL);
    hr_value *after = hr_emit_ints(e, sizes.at + to + 1, (int)hr_max(sizes.count - to - 1, 0));
    return fill_shape(
        t, HR_F32, concat(e, 0, HR_IN(hr_emit_ints(e, sizes.at, to), dim_of(e, x, from), after)));
}

static hr_value *int_array(hr_pd_translation *t, hr_value *unused) {
    hr_dtype dtype = hr_pd_dtype(t, "dtype", HR_I64);
    hr_value *values = hr_pd_vector(
        t, "value|values|fp32_values|fp64_values|int32_values|int64_values|bool_values", dtype);
    return values ? values : filled(t->e, dtype, 0, HR_INTS(t->e, 0));
}

static hr_value *assign_value(hr_pd_translation *t, hr_value *unused) {
    hr_int_list sizes = hr_get_ints(t->attrs, "shape");
    return hr_emit(t->e, "Reshape",
                   HR_IN(int_array(t, unused), hr_emit_ints(t->e, sizes.at, sizes.count)),
                   HR_ATTRS(hr_int("allowzero", 1)));
}

static hr_value *arange(hr_pd_translation *t, hr_value *start) {
    hr_dtype dtype = hr_pd_dtype(t, "dtype", start->tensor.dtype);
    hr_emitter *e = t->e;
    hr_value *first = hr_pd_scalar(t, "Start", dtype, 0), *end = hr_pd_scalar(t, "End", dtype, 0),
             *step = hr_pd_scalar(t, "Step", dtype, 1);
    if (!hr_dtype_is_float(dtype)) return hr_emit(e, "Range", HR_IN(first, end, step), HR_NO_ATTRS);
    /* Paddle counts in the result's type. Range counts in f64, and finds four of 0.1f in 0.3f. */
    hr_value *count = hr_emit_unary(e, "Ceil", divide(e, subtract(e, end, first), step));
    hr_value *steps = hr_emit_cast(e, range(e, 0, hr_emit_cast(e, count, HR_I64)), dtype);
    return add(e, multiply(e, steps, step), first);
}

static hr_value *linspace(hr_pd_translation *t, hr_value *start) {
    hr_emitter *e = t->e;
    hr_value *first = hr_pd_scalar(t, "Start", HR_F64, 0);
    hr_value *span = subtract(e, hr_pd_scalar(t, "Stop", HR_F64, 0), first);
    hr_value *intervals =
        with_number(e, "Max", with_number(e, "Sub", hr_pd_scalar(t, "Num", HR_F64, 1), 1), 1);
    hr_value *steps = hr_emit_cast(e, count_to(e, hr_pd_sizes(t, "Num")), HR_F64);
    hr_value *points = add(e, divide(e, multiply(e, steps, span), intervals), first);
    return hr_emit_cast(e, points, hr_pd_dtype(t, "dtype", start->tensor.dtype));
}

/* The variant is set for the first version, whose ids end in a dimension of 1. */
static hr_value *one_hot(hr_pd_translation *t, hr_value *ids) {
    hr_emitter *e = t->e;
    hr_value *column = hr_emit_cast(e, t->rule->variant ? ids : unsqueeze(e, ids, -1), HR_I64);
    hr_value *classes = count_to(e, hr_pd_sizes(t, "depth_tensor|depth"));
    return hr_emit_cast(e, hr_emit_binary(e, "Equal", column, classes),
                        hr_pd_dtype(t, "dtype", HR_F32));
}

static hr_value *sequence_mask(hr_pd_translation *t, hr_value *lengths) {
    hr_emitter *e = t->e;
    lengths = hr_emit_cast(e, lengths, HR_I64);
    hr_value *longest = hr_pd_scalar(t, "MaxLenTensor|maxlen|max_len", HR_I64, -1);
    double given;
    if (hr_value_scalar(longest, &given) && given < 0)
        longest = reduce_along(e, "ReduceMax", as_vector(e, lengths), 0, true);
    hr_value *mask = hr_emit_binary(e, "Less", count_to(e, longest), unsqueeze(e, lengths, -1));
    return hr_emit_cast(e, mask, hr_pd_dtype(t, "out_dtype", HR_I64));
}

const hr_pd_rule hr_pd_fill_rules[] = {
    {"fill_constant", "full", "", .translate = fill_constant},
    {"", "full_with_tensor", "value shape", .translate = fill_constant},
    {"fill_any_like fill_zeros_like", "full_like", "X value", .translate = fill_like},
    {"fill_constant_batch_size_like", "full_batch_size_like", "Input", .translate = fill_batch},
    {"", "full_int_array", "", .translate = int_array},
    {"assign_value", "assign_value", "", .translate = assign_value},
    {"range", "arange", "Start End Step", .translate = arange},
    {"linspace", "linspace", "Start Stop Num", .translate = linspace},
    {"one_hot", "", .translate = one_hot, "column"},
    {"one_hot_v2", "one_hot", "X depth", .translate = one_hot},
    {"sequence_mask", "sequence_mask", "X max_len", "Y", sequence_mask},
    {0}};
