/* The steps that all spellings of attention share. They are those of an exported transformer, so
 * that one kernel can fuse either. */
#ifndef HR_FORMATS_ONNX_RULES_HEADS_H
#define HR_FORMATS_ONNX_RULES_HEADS_H

#include "formats/compose.h"
#include "ops/nn/attention.h"

/* [batch, length, heads * size] to [batch, heads, length, size], and back. */
static inline hr_value *split_heads(hr_emitter *e, hr_value *x, int64_t heads) {
    hr_value *size = divide(e, dim_of(e, x, 2), HR_INTS(e, heads));
    return transpose(
        e, reshape(e, with_rank(e, x, 3), concat(e, 0, HR_IN(HR_INTS(e, 0, 0, heads), size))),
        "0213");
}

/* The same split, given a vector with the size of a head. */
static inline hr_value *split_heads_of(hr_emitter *e, hr_value *x, hr_value *size) {
    hr_value *heads = divide(e, dim_of(e, x, 2), size);
    return transpose(
        e, reshape(e, with_rank(e, x, 3), concat(e, 0, HR_IN(HR_INTS(e, 0, 0), heads, size))),
        "0213");
}

static inline hr_value *merge_heads(hr_emitter *e, hr_value *x) {
    hr_value *width = multiply(e, dim_of(e, x, 1), dim_of(e, x, 3));
    return reshape(e, transpose(e, x, "0213"), concat(e, 0, HR_IN(HR_INTS(e, 0, 0), width)));
}

static inline hr_value *repeat_heads(hr_emitter *e, hr_value *x, hr_value *model) {
    return hr_emit_repeated_heads(e, x, model);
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
