/* Reductions and sorting. Positions come as floats, unless the operator is one of NumPy's. */
#include "formats/mxnet/translation.h"

/* The axes that are not listed. */
static hr_value *other_axes(hr_emitter *e, hr_value *x, const hr_int_list *listed) {
    hr_value *rank = rank_of(e, x), *all = range(e, 0, rank);
    hr_value *excluded = hr_emit_binary(e, "Mod", hr_emit_ints(e, listed->at, listed->count), rank);
    hr_value *matches =
        hr_emit_cast(e, hr_emit_binary(e, "Equal", unsqueeze(e, excluded, 1), all), HR_I64);
    hr_value *is_kept =
        with_number(e, "Equal", reduce(e, "ReduceSum", matches, HR_INTS(e, 0), false), 0);
    return hr_emit_binary(e, "Compress", all, is_kept);
}

static hr_value *reduction(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_int_list listed = hr_get_ints(t->attrs, "axis");
    hr_dtype dtype = hr_mx_dtype(t, "dtype", HR_NO_DTYPE);
    hr_value *axes = NULL;
    /* To NumPy's operators an empty tuple is no axis, and a mean of integers is a float. */
    bool is_numpy = hr_mx_is_numpy(t);
    if (is_numpy && !dtype && strcmp(t->variant, "ReduceMean") == 0)
        x = hr_mx_as_floats(e, x, HR_F32);
    if (listed.count || (is_numpy && hr_mx_attr(t->node, "axis")))
        axes = hr_get_int(t->attrs, "exclude", 0) ? other_axes(e, x, &listed)
                                                  : hr_emit_ints(e, listed.at, listed.count);
    hr_value *y = hr_emit(e, t->variant, HR_IN(dtype ? hr_emit_cast(e, x, dtype) : x, axes),
                          HR_ATTRS(hr_int("keepdims", hr_get_int(t->attrs, "keepdims", 0)),
                                   hr_int("noop_with_empty_axes", axes != NULL)));
    return hr_mx_at_least_vector(t, y);
}

static hr_value *norm(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_dtype dtype = hr_mx_dtype(t, "out_dtype", HR_NO_DTYPE);
    if (dtype) x = hr_emit_cast(e, x, dtype);
    if (hr_get_choice(t->attrs, "ord", "2 1")) return reduction(t, hr_emit_unary(e, "Abs", x));
    return hr_emit_unary(e, "Sqrt", reduction(t, multiply(e, x, x)));
}

static hr_value *position(hr_mx_translation *t, hr_value *x) {
    enum { AXIS_COUNTS_FROM_THE_END = 905 };
    hr_emitter *e = t->e;
    int64_t axis = hr_get_int(t->attrs, "axis", HR_NONE),
            keeps_dims = hr_get_int(t->attrs, "keepdims", 0);
    bool is_whole =
        axis == HR_NONE || (axis == -1 && t->symbol->version < AXIS_COUNTS_FROM_THE_END);
    hr_value *y =
        hr_emit(e, t->variant, HR_IN(is_whole ? reshape(e, x, HR_INTS(e, -1)) : x),
                HR_ATTRS(hr_int("axis", is_whole ? 0 : axis), hr_int("keepdims", keeps_dims)));
    if (is_whole && keeps_dims)
        y = expand(e, y, expand(e, HR_INTS(e, 1), shape_of(e, shape_of(e, x))));
    return hr_mx_is_numpy(t) ? y : cast_like(e, hr_mx_at_least_vector(t, y), x);
}

enum { INDICES, VALUES, BOTH };

/* All are taken unless `count` is positive. */
static hr_value *order(hr_mx_translation *t, hr_value *x, int64_t count, bool ascends, int wanted) {
    hr_emitter *e = t->e;
    int64_t axis = hr_get_int(t->attrs, "axis", -1);
    if (hr_mx_is_none(t->node, "axis")) x = reshape(e, x, HR_INTS(e, -1));
    hr_value *sorted[2];
    hr_emit_many(e, "TopK", HR_IN(x, count > 0 ? HR_INTS(e, count) : dim_of(e, x, axis)),
                 HR_ATTRS(hr_int("axis", axis),
                          hr_int("largest", !hr_get_int(t->attrs, "is_ascend", ascends))),
                 sorted, 2);
    if (wanted == VALUES) return sorted[0];
    sorted[1] = hr_emit_cast(e, sorted[1], hr_mx_dtype(t, "dtype", HR_F32));
    if (wanted == INDICES) return sorted[1];
    hr_value **both = hr_mx_outputs(t, 2);
    if (both) memcpy(both, sorted, sizeof sorted);
    return NULL;
}

static hr_value *top_k(hr_mx_translation *t, hr_value *x) {
    return order(t, x, hr_get_int(t->attrs, "k", 1), false,
                 hr_get_choice(t->attrs, "ret_typ", "indices value both"));
}

static hr_value *sort(hr_mx_translation *t, hr_value *x) {
    return order(t, x, 0, true, t->variant ? INDICES : VALUES);
}

const hr_mx_rule hr_mx_reduction_rules[] = {
    {"sum sum_axis _np_sum _npi_sum", reduction, "ReduceSum"},
    {"mean _npi_mean", reduction, "ReduceMean"},
    {"prod _np_prod _npi_prod", reduction, "ReduceProd"},
    {"max max_axis _np_max _npi_max", reduction, "ReduceMax"},
    {"min min_axis _np_min _npi_min", reduction, "ReduceMin"},
    {"norm", norm, "ReduceSum"},
    {"argmax _npi_argmax", position, "ArgMax"},
    {"argmin _npi_argmin", position, "ArgMin"},
    {"topk _npx_topk", top_k},
    {"sort", sort},
    {"argsort", sort, "indices"},
    {0}};
