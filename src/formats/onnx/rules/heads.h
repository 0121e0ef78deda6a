/* The steps that all spellings of attention share. They are those of an exported transformer, so
 * that one kernel can fuse either. */
#ifndef HR_FORMATS_ONNX_RULES_HEADS_H
#define HR_FORMATS_ONNX_RULES_HEADS_H

#include "formats/compose.h"

/* [batch, length, heads * size] to [batch, heads, length, size], and back. */
static inline hr_value *split_heads(hr_emitter *e, hr_value *x, int64_t heads) {
    hr_value *size = divide(e, dim_of(e, x, 2), HR_INTS(e, heads));
    return transpose(
        e, reshape(e, with_rank(e, x, 3), concat(e, 0, HR_IN(HR_INTS(e, 0, 0, heads), size))),
        "0213");
}

static inline hr_value *merge_heads(hr_emitter *e, hr_value *x) {
    hr_value *width = multiply(e, dim_of(e, x, 1), dim_of(e, x, 3));
    return reshape(e, transpose(e, x, "0213"), concat(e, 0, HR_IN(HR_INTS(e, 0, 0), width)));
}

/* Repeats each head of `x` in place until there are as many as `model` has. */
static inline hr_value *repeat_heads(hr_emitter *e, hr_value *x, hr_value *model) {
    const hr_shape *ours = &x->tensor.shape, *theirs = &model->tensor.shape;
    if (ours->rank > 1 && theirs->rank > 1 && ours->dims[1] == theirs->dims[1]) return x;
    hr_value *heads = dim_of(e, model, 1), *repeats = divide(e, heads, dim_of(e, x, 1));
    hr_value *spread =
        expand(e, unsqueeze(e, x, 2), concat(e, 0, HR_IN(repeats, HR_INTS(e, 1, 1))));
    return reshape_to(e, spread, HR_IN(dim_of(e, x, 0), heads, dims_after(e, x, 1)));
}

static inline hr_value *append_to_past(hr_emitter *e, hr_value *past, hr_value *x) {
    return past ? concat(e, 2, HR_IN(past, x)) : x;
}

/* Multiplies by `scale`, or if that is 0 by one over the root of the size of a query's head. */
static inline hr_value *scale_for_head(hr_emitter *e, hr_value *x, hr_value *query, double scale) {
    if (scale != 0) return times(e, x, scale);
    hr_value *root = hr_emit_unary(e, "Sqrt", hr_emit_cast(e, size_of(e, query, 3), HR_F64));
    return multiply(e, x, cast_like(e, hr_emit_unary(e, "Reciprocal", root), query));
}

static inline hr_value *attention_scores(hr_emitter *e, hr_value *query, hr_value *key,
                                         double scale) {
    return scale_for_head(e, matmul(e, query, transpose(e, key, "0132")), query, scale);
}

/* [queries, keys]: how far each key lies after each query, counting both from 0. */
static inline hr_value *key_distances(hr_emitter *e, hr_value *query, hr_value *key) {
    return subtract(e, range(e, 0, size_of(e, key, 2)),
                    unsqueeze(e, range(e, 0, size_of(e, query, 2)), 1));
}

/* A number per entry of the batch, as [batch, 1, 1, 1]. */
static inline hr_value *per_entry(hr_emitter *e, hr_value *numbers) {
    return reshape(e, hr_emit_cast(e, numbers, HR_I64), HR_INTS(e, -1, 1, 1, 1));
}

/* Adds to `bias`, which may be NULL, `penalty` where `is_allowed` is false. */
static inline hr_value *penalize(hr_emitter *e, hr_value *bias, hr_value *is_allowed,
                                 double penalty, hr_value *like) {
    return add_any(e,
                   where(e, is_allowed, hr_emit_scalar_like(e, like, 0),
                         hr_emit_scalar_like(e, like, penalty)),
                   bias);
}

#endif
