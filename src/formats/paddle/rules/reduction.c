/* Reductions, sorting and norms. */
#include <math.h>

#include "formats/paddle/translation.h"

static hr_value *reduce_with(hr_pd_translation *t, const char *op, hr_value *x) {
    hr_int_list axes = hr_get_ints(t->attrs, "dim|dims|axis");
    bool is_whole =
        !axes.count || hr_get_int(t->attrs, "reduce_all|asvector", 0) || !hr_pd_rank(t, x);
    return hr_emit(t->e, op, HR_IN(x, is_whole ? NULL : hr_emit_ints(t->e, axes.at, axes.count)),
                   HR_ATTRS(hr_int("keepdims", hr_get_int(t->attrs, "keep_dim|keepdim", 0))));
}

static hr_value *reduction(hr_pd_translation *t, hr_value *x) {
    return reduce_with(t, t->rule->variant, x);
}

/* Sums of narrow integers may be wider, which only the declared result tells in every version. */
static hr_value *sum(hr_pd_translation *t, hr_value *x) {
    hr_pd_vars out = hr_pd_output_vars(t, "Out");
    if (out.count && out.items[0]->dtype != HR_NO_DTYPE)
        x = hr_emit_cast(t->e, x, out.items[0]->dtype);
    return reduce_with(t, "ReduceSum", x);
}

static hr_value *reduce_booleans(hr_pd_translation *t, hr_value *x) {
    hr_value *flags = hr_emit_cast(t->e, hr_emit_cast(t->e, x, HR_BOOL), HR_I32);
    return hr_emit_cast(t->e, reduction(t, flags), HR_BOOL);
}

static hr_value *p_norm(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    double order = hr_get_real(t->attrs, "porder", 2);
    if (order == 2) return hr_emit_unary(e, "Sqrt", reduce_with(t, "ReduceSum", multiply(e, x, x)));
    hr_value *sizes = hr_emit_unary(e, "Abs", x);
    if (isinf(order)) return reduce_with(t, order > 0 ? "ReduceMax" : "ReduceMin", sizes);
    if (order == 0) return reduce_with(t, "ReduceSum", hr_emit_unary(e, "Sign", sizes));
    return with_number(e, "Pow", reduce_with(t, "ReduceSum", with_number(e, "Pow", sizes, order)),
                       1 / order);
}

static hr_value *dot(hr_pd_translation *t, hr_value *a, hr_value *b, int64_t axis) {
    return reduce_along(t->e, "ReduceSum", multiply(t->e, a, b), axis, true);
}

static hr_value *dot_rows(hr_pd_translation *t, hr_value *x) {
    return squeeze(t->e, dot(t, x, hr_pd_input(t, "Y"), -1), -1);
}

static hr_value *l2_normalize(hr_pd_translation *t, hr_value *x) {
    hr_value *squares = dot(t, x, x, hr_get_int(t->attrs, "axis", 1));
    hr_value *norm =
        hr_emit_unary(t->e, "Sqrt", plus(t->e, squares, hr_get_real(t->attrs, "epsilon", 1e-10)));
    hr_pd_set_output(t, "Norm", 0, norm);
    return divide(t->e, x, norm);
}

static hr_value *cosine_similarity(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *a = hr_emit_unary(e, "Flatten", x),
             *b = hr_emit_unary(e, "Flatten", hr_pd_input(t, "Y"));
    hr_value *norms = multiply(e, hr_emit_unary(e, "Sqrt", dot(t, a, a, 1)),
                               hr_emit_unary(e, "Sqrt", dot(t, b, b, 1)));
    return divide(e, dot(t, a, b, 1), norms);
}

static hr_value *arg_extreme(hr_pd_translation *t, hr_value *x) {
    bool is_flat = hr_get_int(t->attrs, "flatten", 0), keeps = hr_get_int(t->attrs, "keepdims", 0);
    hr_value *index =
        hr_emit(t->e, t->rule->variant, HR_IN(is_flat ? as_vector(t->e, x) : x),
                HR_ATTRS(hr_int("axis", is_flat ? 0 : hr_get_int(t->attrs, "axis", -1)),
                         hr_int("keepdims", keeps)));
    if (is_flat && keeps) index = hr_pd_extend(t, index, hr_pd_rank(t, x));
    return hr_emit_cast(t->e, index, hr_pd_dtype(t, "dtype", HR_I64));
}

static hr_value *cumulative_sum(hr_pd_translation *t, hr_value *x) {
    bool is_flat = hr_get_int(t->attrs, "flatten", 0);
    return hr_emit(t->e, "CumSum",
                   HR_IN(is_flat ? as_vector(t->e, x) : x,
                         hr_emit_int(t->e, is_flat ? 0 : hr_get_int(t->attrs, "axis", -1))),
                   HR_ATTRS(hr_int("exclusive", hr_get_int(t->attrs, "exclusive", 0)),
                            hr_int("reverse", hr_get_int(t->attrs, "reverse", 0))));
}

static hr_value *select_top(hr_pd_translation *t, hr_value *x, hr_value *count, bool largest) {
    hr_value *results[2];
    hr_emit_many(
        t->e, "TopK", HR_IN(x, count),
        HR_ATTRS(hr_int("axis", hr_get_int(t->attrs, "axis", -1)), hr_int("largest", largest)),
        results, 2);
    hr_pd_set_output(t, "Indices", 0, results[1]);
    return results[0];
}

static hr_value *top_k(hr_pd_translation *t, hr_value *x) {
    return select_top(t, x, hr_pd_sizes(t, "K|k"), hr_get_int(t->attrs, "largest", 1));
}

static hr_value *argsort(hr_pd_translation *t, hr_value *x) {
    int axis = hr_pd_axis(t, hr_get_int(t->attrs, "axis", -1), hr_pd_rank(t, x));
    return select_top(t, x, dim_of(t->e, x, axis), hr_get_int(t->attrs, "descending", 0));
}

const hr_pd_rule hr_pd_reduction_rules[] = {
    {"reduce_sum", "sum", "X axis", .translate = sum},
    {"reduce_mean mean", "mean mean_all", "X axis", .translate = reduction, "ReduceMean"},
    {"reduce_max reduce_amax", "max amax", "X axis", .translate = reduction, "ReduceMax"},
    {"reduce_min reduce_amin", "min amin", "X axis", .translate = reduction, "ReduceMin"},
    {"reduce_prod", "prod", "X axis", .translate = reduction, "ReduceProd"},
    {"logsumexp", "logsumexp", .translate = reduction, "ReduceLogSumExp"},
    {"reduce_all", "all", .translate = reduce_booleans, "ReduceMin"},
    {"reduce_any", "any", .translate = reduce_booleans, "ReduceMax"},
    {"p_norm", "p_norm", .translate = p_norm},
    {"frobenius_norm", "frobenius_norm", "X axis", .translate = p_norm},
    {"dot", "dot", "X Y", .translate = dot_rows},
    {"norm", "norm", "X", "Out Norm", l2_normalize},
    {"cos_sim", "", .translate = cosine_similarity},
    {"arg_max", "argmax", "X axis", .translate = arg_extreme, "ArgMax"},
    {"arg_min", "argmin", "X axis", .translate = arg_extreme, "ArgMin"},
    {"cumsum", "cumsum", "X axis", .translate = cumulative_sum},
    {"top_k top_k_v2", "topk", "X k", "Out Indices", top_k},
    {"argsort", "argsort", "X", "Out Indices", argsort},
    {0}};
