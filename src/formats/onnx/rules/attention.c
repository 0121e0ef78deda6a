/* Attention and RotaryEmbedding. */
#include <math.h>

#include "formats/onnx/rules/heads.h"
#include "formats/onnx/translate.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* Whether the heads lie side by side in the last of three axes. */
static bool has_merged_heads(const onnx_call *call, const char *heads_attribute) {
    int rank = call->in[0]->tensor.shape.rank;
    return rank < 0 ? int_attr(call, heads_attribute, 0) != 0 : rank == 3;
}

static hr_value *bias_of_mask(hr_emitter *e, hr_value *mask, hr_value *like) {
    hr_dtype dtype = mask->tensor.dtype;
    if (dtype != HR_BOOL && dtype != HR_NO_DTYPE) return cast_like(e, mask, like);
    hr_value *if_bool = penalize(e, NULL, hr_emit_cast(e, mask, HR_BOOL), -INFINITY, like);
    if (dtype == HR_BOOL) return if_bool;
    /* Only a bool turns 2 into 1. */
    hr_value *is_bool = hr_emit_binary(
        e, "Equal", hr_emit_cast(e, hr_emit_scalar_like(e, mask, 2), HR_I64), hr_emit_int(e, 1));
    return where(e, is_bool, if_bool, cast_like(e, mask, like));
}

/* Since opset 24 a mask may be shorter than the keys, and hides the rest. */
static hr_value *given_bias(onnx_call *call, hr_value *query, hr_value *key) {
    hr_emitter *e = call->e;
    hr_value *bias = bias_of_mask(e, call->in[MASK], query);
    if (call->scope->opsets.standard < 24) return bias;
    hr_value *missing = hr_emit_binary(
        e, "Max", subtract(e, dim_of(e, key, 2), dim_of(e, bias, -1)), HR_INTS(e, 0));
    double known;
    if (hr_value_scalar(missing, &known) && known == 0) return bias;
    hr_value *pads = concat(e, 0, HR_IN(HR_INTS(e, 0), missing));
    return hr_emit(e, "Pad",
                   HR_IN(bias, pads, hr_emit_scalar_like(e, query, -INFINITY), HR_INTS(e, -1)),
                   HR_NO_ATTRS);
}

/* All that is added to the scores, or NULL. */
static hr_value *attention_bias(onnx_call *call, hr_value *query, hr_value *key) {
    hr_emitter *e = call->e;
    hr_value *bias = call->in[MASK] ? given_bias(call, query, key) : NULL;
    hr_value *counts = call->in[KEY_COUNTS] ? per_entry(e, call->in[KEY_COUNTS]) : NULL;
    if (counts)
        bias = penalize(e, bias, hr_emit_binary(e, "Less", range(e, 0, size_of(e, key, 2)), counts),
                        -INFINITY, query);
    int64_t left = int_attr(call, "left_window_size", -1);
    int64_t right = int_attr(call, "is_causal", 0) ? 0 : int_attr(call, "right_window_size", -1);
    if (left < 0 && right < 0) return bias;
    hr_value *ahead = key_distances(e, query, key);
    if (call->in[PAST_KEY])
        ahead = subtract(e, ahead, size_of(e, call->in[PAST_KEY], 2));
    else if (counts)
        ahead = subtract(e, ahead, subtract(e, counts, size_of(e, query, 2)));
    if (right >= 0)
        bias = penalize(e, bias, hr_emit_binary(e, "LessOrEqual", ahead, hr_emit_int(e, right)),
                        -INFINITY, query);
    if (left >= 0)
        bias = penalize(e, bias, hr_emit_binary(e, "GreaterOrEqual", ahead, hr_emit_int(e, -left)),
                        -INFINITY, query);
    return bias;
}

/* A query that may see no key gives zeros. This comes last, to leave the steps before it
 * fusible. */
static hr_value *zero_blind_rows(onnx_call *call, hr_value *rows, hr_value *bias) {
    hr_emitter *e = call->e;
    if (!bias ||
        (!call->in[MASK] && !call->in[KEY_COUNTS] && int_attr(call, "left_window_size", -1) < 0))
        return rows;
    hr_value *best = reduce(e, "ReduceMax", bias, HR_INTS(e, -1), true);
    return where(e, hr_emit_binary(e, "Equal", best, hr_emit_scalar_like(e, best, -INFINITY)),
                 hr_emit_scalar_like(e, rows, 0), rows);
}

static void attention(onnx_call *call) {
    enum { RAW, CAPPED, BIASED, WEIGHTS, STAGE_COUNT };
    hr_emitter *e = call->e;
    int64_t shown = int_attr(call, "qk_matmul_output_mode", RAW);
    if (shown < 0 || shown >= STAGE_COUNT) {
        ONNX_REFUSE(call, HR_INVALID, "qk_matmul_output_mode is %lld; expected 0 to 3",
                    (long long)shown);
        return;
    }
    bool is_merged = has_merged_heads(call, "q_num_heads");
    hr_value *heads[3], *stages[STAGE_COUNT];
    for (int i = QUERY; i <= VALUE; i++)
        heads[i] = is_merged
                       ? split_heads(e, call->in[i],
                                     hr_onnx_count_attr(
                                         call, i == QUERY ? "q_num_heads" : "kv_num_heads", 0))
                       : with_rank(e, call->in[i], 4);
    call->out[1] = append_to_past(e, call->in[PAST_KEY], heads[KEY]);
    call->out[2] = append_to_past(e, call->in[PAST_VALUE], heads[VALUE]);
    hr_value *query = widen(e, heads[QUERY]), *key = repeat_heads(e, widen(e, call->out[1]), query);
    hr_value *value = repeat_heads(e, cast_like(e, call->out[2], query), query),
             *bias = attention_bias(call, query, key);

    double cap = float_attr(call, "softcap", 0);
    stages[RAW] = stages[CAPPED] = attention_scores(e, query, key, float_attr(call, "scale", 0));
    if (cap > 0)
        stages[CAPPED] = times(e, hr_emit_unary(e, "Tanh", times(e, stages[RAW], 1 / cap)), cap);
    stages[BIASED] = add_any(e, stages[CAPPED], bias);
    bool wants_doubles = hr_onnx_dtype_attr(call, "softmax_precision", HR_F32) == HR_F64;
    stages[WEIGHTS] = hr_emit_unary(
        e, "Softmax", wants_doubles ? hr_emit_cast(e, stages[BIASED], HR_F64) : stages[BIASED]);
    hr_value *mixed =
        matmul(e, wants_doubles ? cast_like(e, stages[WEIGHTS], query) : stages[WEIGHTS], value);
    mixed = cast_like(e, zero_blind_rows(call, mixed, bias), call->in[QUERY]);
    call->out[0] = is_merged ? merge_heads(e, mixed) : mixed;
    if (call->out_count > 3)
        call->out[3] = cast_like(
            e, shown == WEIGHTS ? zero_blind_rows(call, stages[shown], bias) : stages[shown],
            call->in[QUERY]);
}

/* Turns pairs of elements of `x`: neighbours, or else one from each half. */
static hr_value *rotate(hr_emitter *e, hr_value *x, hr_value *cosine, hr_value *sine,
                        bool pairs_neighbours) {
    hr_value *half = divide(e, dim_of(e, x, 3), HR_INTS(e, 2)), *two = HR_INTS(e, 2),
             *outer = dims_of(e, x, 0, 3);
    int64_t axis = pairs_neighbours ? 4 : 3;
    hr_value *pairs =
        reshape_to(e, x, pairs_neighbours ? HR_IN(outer, half, two) : HR_IN(outer, two, half));
    hr_value *first = slice(e, pairs, axis, 0, 1), *second = slice(e, pairs, axis, 1, 2);
    cosine = unsqueeze(e, cosine, axis);
    sine = unsqueeze(e, sine, axis);
    hr_value *real = subtract(e, multiply(e, cosine, first), multiply(e, sine, second));
    hr_value *imaginary = add(e, multiply(e, sine, first), multiply(e, cosine, second));
    return reshape_to(e, concat(e, axis, HR_IN(real, imaginary)), HR_IN(shape_of(e, x)));
}

static void rotary_embedding(onnx_call *call) {
    hr_emitter *e = call->e;
    bool is_merged = has_merged_heads(call, "num_heads");
    hr_value *x = is_merged ? split_heads(e, call->in[0], hr_onnx_count_attr(call, "num_heads", 0))
                            : with_rank(e, call->in[0], 4);
    hr_value *angles[2]; /* cosines and sines, [batch, 1, length, pairs] */
    for (int i = 0; i < 2; i++)
        angles[i] = unsqueeze(
            e, call->in[3] ? gather(e, call->in[1 + i], 0, call->in[3]) : call->in[1 + i], 1);
    int64_t turned = int_attr(call, "rotary_embedding_dim", 0);
    hr_value *y = rotate(e, turned ? slice(e, x, 3, 0, turned) : x, angles[0], angles[1],
                         int_attr(call, "interleaved", 0));
    if (turned) y = concat(e, 3, HR_IN(y, slice(e, x, 3, turned, INT64_MAX)));
    call->out[0] = is_merged ? merge_heads(e, y) : y;
}

const onnx_rule hr_onnx_attention_rules[] = {
    {"Attention", "xxx????",
     "is_causal:i kv_num_heads:i left_window_size:i q_num_heads:i qk_matmul_output_mode:i "
     "right_window_size:i scale:f softcap:f softmax_precision:i",
     attention},
    {"RotaryEmbedding", "xxx?", "interleaved:i num_heads:i rotary_embedding_dim:i",
     rotary_embedding},
    {0}};
