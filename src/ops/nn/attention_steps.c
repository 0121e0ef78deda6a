/* Attention in standard operators: for export, for outputs that show the scores, and for the
 * gradient. Types and ranks need not be known. passes/attention.c finds these steps again. */
#include <math.h>

#include "ops/common/gradient.h"
#include "ops/nn/attention.h"

enum { QUERY, KEY, VALUE, MASK, KEY_COUNTS, QUERY_STARTS };

static hr_value *dims_of(hr_emitter *e, hr_value *x, int start, int end) {
    return hr_emit(e, "Shape", HR_IN(x), HR_ATTRS(hr_int("start", start), hr_int("end", end)));
}

static hr_value *reshape_to(hr_emitter *e, hr_value *x, hr_values parts) {
    return hr_emit(e, "Reshape", HR_IN(x, hr_emit(e, "Concat", parts, HR_ATTRS(hr_int("axis", 0)))),
                   HR_ATTRS(hr_int("allowzero", 1)));
}

static hr_value *cast_like(hr_emitter *e, hr_value *x, hr_value *like) {
    return like->tensor.dtype ? hr_emit_cast(e, x, like->tensor.dtype)
                              : hr_emit_binary(e, "CastLike", x, like);
}

static hr_value *transposed(hr_emitter *e, hr_value *x) {
    return hr_emit(e, "Transpose", HR_IN(x), HR_ATTRS(hr_ints("perm", (int64_t[]){0, 1, 3, 2}, 4)));
}

static bool has_heads_of(const hr_value *x, const hr_value *query) {
    const hr_shape *ours = &x->tensor.shape, *theirs = &query->tensor.shape;
    return ours->rank == 4 && theirs->rank == 4 && ours->dims[1] == theirs->dims[1];
}

static hr_value *group_size(hr_emitter *e, hr_value *x, hr_value *query) {
    return hr_emit_binary(e, "Div", dims_of(e, query, 1, 2), dims_of(e, x, 1, 2));
}

hr_value *hr_emit_repeated_heads(hr_emitter *e, hr_value *x, hr_value *query) {
    if (has_heads_of(x, query)) return x;
    hr_value *sizes = hr_emit(e, "Concat", HR_IN(group_size(e, x, query), HR_INTS(e, 1, 1)),
                              HR_ATTRS(hr_int("axis", 0)));
    hr_value *spread =
        hr_emit_binary(e, "Expand", hr_emit_binary(e, "Unsqueeze", x, HR_INTS(e, 2)), sizes);
    return reshape_to(e, spread,
                      HR_IN(dims_of(e, x, 0, 1), dims_of(e, query, 1, 2), dims_of(e, x, 2, 4)));
}

static hr_value *positions_of(hr_emitter *e, hr_value *x) {
    hr_value *count = hr_emit_binary(e, "Gather", hr_emit_unary(e, "Shape", x), hr_emit_int(e, 2));
    return hr_emit(e, "Range", HR_IN(hr_emit_int(e, 0), count, hr_emit_int(e, 1)), HR_NO_ATTRS);
}

static hr_value *per_entry(hr_emitter *e, hr_value *numbers) {
    return hr_emit_binary(e, "Unsqueeze", numbers, HR_INTS(e, 1, 2, 3));
}

static hr_value *combine(hr_emitter *e, const char *op, hr_value *so_far, hr_value *more) {
    return so_far ? hr_emit_binary(e, op, so_far, more) : more;
}

/* Which keys the counts and the windows leave in, or NULL for all. */
static hr_value *keys_in_range(hr_emitter *e, hr_value *const *in, hr_attention_settings settings) {
    hr_value *counts = in[KEY_COUNTS], *starts = in[QUERY_STARTS];
    hr_value *is_seen =
        counts ? hr_emit_binary(e, "Less", positions_of(e, in[KEY]), per_entry(e, counts)) : NULL;
    if (settings.left_window < 0 && settings.right_window < 0) return is_seen;
    if (!starts)
        starts = hr_emit_binary(e, "Sub", counts ? counts : dims_of(e, in[KEY], 2, 3),
                                dims_of(e, in[QUERY], 2, 3));
    hr_value *rows = hr_emit_binary(e, "Unsqueeze", positions_of(e, in[QUERY]), HR_INTS(e, 1));
    hr_value *ahead = hr_emit_binary(e, "Sub", positions_of(e, in[KEY]),
                                     hr_emit_binary(e, "Add", rows, per_entry(e, starts)));
    if (settings.right_window >= 0)
        is_seen =
            combine(e, "And", is_seen,
                    hr_emit_binary(e, "LessOrEqual", ahead, hr_emit_int(e, settings.right_window)));
    if (settings.left_window >= 0)
        is_seen = combine(
            e, "And", is_seen,
            hr_emit_binary(e, "GreaterOrEqual", ahead, hr_emit_int(e, -settings.left_window)));
    return is_seen;
}

static hr_value *hide_unless(hr_emitter *e, hr_value *is_seen, hr_value *like) {
    return hr_emit_where(e, is_seen, hr_emit_scalar_like(e, like, 0),
                         hr_emit_scalar_like(e, like, -INFINITY));
}

static hr_value *bias_of_mask(hr_emitter *e, hr_value *mask, hr_value *like) {
    hr_dtype dtype = mask->tensor.dtype;
    if (dtype != HR_BOOL && dtype != HR_NO_DTYPE) return cast_like(e, mask, like);
    hr_value *if_bool = hide_unless(e, hr_emit_cast(e, mask, HR_BOOL), like);
    if (dtype == HR_BOOL) return if_bool;
    /* Only a bool turns 2 into 1. */
    hr_value *is_bool = hr_emit_binary(
        e, "Equal", hr_emit_cast(e, hr_emit_scalar_like(e, mask, 2), HR_I64), hr_emit_int(e, 1));
    return hr_emit_where(e, is_bool, if_bool, cast_like(e, mask, like));
}

static hr_value *pad_to_keys(hr_emitter *e, hr_value *bias, hr_value *key) {
    hr_value *missing =
        hr_emit_binary(e, "Sub", dims_of(e, key, 2, 3), dims_of(e, bias, -1, HR_MAX_RANK));
    double known;
    if (hr_value_scalar(missing, &known) && known == 0) return bias;
    hr_value *pads =
        hr_emit(e, "Concat", HR_IN(HR_INTS(e, 0), missing), HR_ATTRS(hr_int("axis", 0)));
    return hr_emit(e, "Pad",
                   HR_IN(bias, pads, hr_emit_scalar_like(e, bias, -INFINITY), HR_INTS(e, -1)),
                   HR_NO_ATTRS);
}

/* `bias` is all that was added to the scores, or NULL. */
static hr_value *guard_weights(hr_emitter *e, hr_value *weights, hr_value *bias,
                               hr_attention_guard guard) {
    if (guard == HR_ZERO_NO_ROWS || (guard == HR_ZERO_MASKED_ROWS && !bias)) return weights;
    hr_value *is_zero;
    if (guard == HR_ZERO_NAN_ROWS) {
        is_zero = hr_emit_unary(e, "IsNaN", weights);
    } else {
        hr_value *best = hr_emit(e, "ReduceMax", HR_IN(bias, HR_INTS(e, -1)), HR_NO_ATTRS);
        is_zero = hr_emit_with_scalar(e, "Equal", best, -INFINITY);
    }
    return hr_emit_where(e, is_zero, hr_emit_scalar_like(e, weights, 0), weights);
}

static hr_value *scale_of(hr_emitter *e, hr_value *query, double scale) {
    if (scale != 0) return hr_emit_scalar_like(e, query, scale);
    hr_value *size =
        hr_emit_binary(e, "Gather", hr_emit_unary(e, "Shape", query), hr_emit_int(e, 3));
    hr_value *root = hr_emit_unary(e, "Sqrt", hr_emit_cast(e, size, HR_F64));
    return cast_like(e, hr_emit_unary(e, "Reciprocal", root), query);
}

hr_attention_steps hr_emit_attention_steps(hr_emitter *e, hr_value *const *in,
                                           hr_attention_settings settings, hr_dtype softmax_dtype) {
    hr_attention_steps s;
    s.query =
        hr_dtype_is_half(in[QUERY]->tensor.dtype) ? hr_emit_cast(e, in[QUERY], HR_F32) : in[QUERY];
    s.key = hr_emit_repeated_heads(e, cast_like(e, in[KEY], s.query), s.query);
    s.value = hr_emit_repeated_heads(e, cast_like(e, in[VALUE], s.query), s.query);
    s.scale = scale_of(e, s.query, settings.scale);
    hr_value *is_seen = keys_in_range(e, in, settings);
    hr_value *bias = in[MASK] ? bias_of_mask(e, in[MASK], s.query) : NULL;
    if (bias && settings.pads_mask) bias = pad_to_keys(e, bias, s.key);
    if (is_seen) bias = combine(e, "Add", bias, hide_unless(e, is_seen, s.query));

    s.capped = s.scaled = hr_emit_binary(
        e, "Mul", hr_emit_binary(e, "MatMul", s.query, transposed(e, s.key)), s.scale);
    if (settings.softcap > 0)
        s.capped = hr_emit_with_scalar(
            e, "Mul",
            hr_emit_unary(e, "Tanh", hr_emit_with_scalar(e, "Div", s.scaled, settings.softcap)),
            settings.softcap);
    s.masked = bias ? hr_emit_binary(e, "Add", s.capped, bias) : s.capped;
    s.weights = hr_emit_unary(e, "Softmax",
                              softmax_dtype ? hr_emit_cast(e, s.masked, softmax_dtype) : s.masked);
    if (softmax_dtype) s.weights = cast_like(e, s.weights, s.query);
    s.weights = guard_weights(e, s.weights, bias, settings.guard);
    s.result = cast_like(e, hr_emit_binary(e, "MatMul", s.weights, s.value), in[QUERY]);
    return s;
}

/* The gradient of keys or values `x`, given that of their repeated heads. */
static hr_value *sum_groups(hr_emitter *e, hr_value *grad, hr_value *x, hr_value *query) {
    if (!has_heads_of(x, query)) {
        hr_value *groups = reshape_to(e, grad,
                                      HR_IN(dims_of(e, grad, 0, 1), dims_of(e, x, 1, 2),
                                            group_size(e, x, query), dims_of(e, x, 2, 4)));
        grad =
            hr_emit(e, "ReduceSum", HR_IN(groups, HR_INTS(e, 2)), HR_ATTRS(hr_int("keepdims", 0)));
    }
    return cast_like(e, hr_emit_unbroadcast(e, grad, x), x);
}

/* The weights are made again, so that the forward pass keeps nothing quadratic. */
void hr_attention_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *in[HR_ATTENTION_INPUTS];
    for (int i = 0; i < HR_ATTENTION_INPUTS; i++) in[i] = hr_node_input(b->node, i);
    const hr_attention_settings settings = hr_attention_settings_of(b->node);
    const hr_attention_steps s = hr_emit_attention_steps(e, in, settings, HR_NO_DTYPE);
    hr_value *dy = cast_like(e, b->out_grads[0], s.query);
    if (b->is_wanted[VALUE])
        b->in_grads[VALUE] = sum_groups(
            e, hr_emit_binary(e, "MatMul", transposed(e, s.weights), dy), in[VALUE], s.query);

    hr_value *result = cast_like(e, b->node->outputs[0], s.query);
    hr_value *mean = hr_emit(
        e, "ReduceSum", HR_IN(hr_emit_binary(e, "Mul", dy, result), HR_INTS(e, 3)), HR_NO_ATTRS);
    hr_value *dweights = hr_emit_binary(e, "MatMul", dy, transposed(e, s.value));
    hr_value *dscores =
        hr_emit_binary(e, "Mul", hr_emit_binary(e, "Sub", dweights, mean), s.weights);
    if (in[MASK] && b->is_wanted[MASK]) {
        hr_value *reached =
            settings.pads_mask
                ? hr_emit(e, "Slice",
                          HR_IN(dscores, HR_INTS(e, 0), dims_of(e, in[MASK], -1, HR_MAX_RANK),
                                HR_INTS(e, 3)),
                          HR_NO_ATTRS)
                : dscores;
        b->in_grads[MASK] = cast_like(e, hr_emit_unbroadcast(e, reached, in[MASK]), in[MASK]);
    }
    if (settings.softcap > 0) {
        hr_value *tanh = hr_emit_with_scalar(e, "Div", s.capped, settings.softcap);
        hr_value *slope = hr_emit_binary(e, "Sub", hr_emit_scalar_like(e, tanh, 1),
                                         hr_emit_binary(e, "Mul", tanh, tanh));
        dscores = hr_emit_binary(e, "Mul", dscores, slope);
    }
    dscores = hr_emit_binary(e, "Mul", dscores, s.scale);
    if (b->is_wanted[QUERY])
        b->in_grads[QUERY] = cast_like(e, hr_emit_binary(e, "MatMul", dscores, s.key), in[QUERY]);
    if (b->is_wanted[KEY])
        b->in_grads[KEY] = sum_groups(
            e, hr_emit_binary(e, "MatMul", transposed(e, dscores), s.query), in[KEY], s.query);
}
