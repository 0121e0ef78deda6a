/* The attention operators of the domain com.microsoft. */
#include <math.h>

#include "formats/onnx/rules/heads.h"
#include "formats/onnx/translate.h"

typedef struct operands {
    hr_value *query, *key, *value;       /* [batch, heads, length, size], with any past */
    hr_value *mask, *bias, *past_length; /* may be NULL */
    bool is_square;                      /* there are certainly as many new keys as queries */
} operands;

/* A vector holds where each entry's keys end. If it is twice as long as the batch it goes on with
 * where they start; the rest of a longer one (3 * batch + 2) concerns packed inputs only. */
static hr_value *allowed_by_bounds(hr_emitter *e, hr_value *bounds, hr_value *key) {
    hr_value *batch = dim_of(e, key, 0), *places = range(e, 0, size_of(e, key, 2));
    hr_value *both =
        concat(e, 0, HR_IN(hr_emit_cast(e, bounds, HR_I64), expand(e, HR_INTS(e, 0), batch)));
    hr_value *ends = per_entry(e, slice_between(e, both, 0, HR_INTS(e, 0), batch));
    hr_value *starts = per_entry(e, slice_between(e, both, 0, batch, times(e, batch, 2)));
    hr_value *has_starts = hr_emit_binary(e, "Equal", dim_of(e, bounds, 0), times(e, batch, 2));
    starts = where(e, has_starts, starts, hr_emit_int(e, 0));
    return hr_emit_binary(e, "And", hr_emit_binary(e, "Less", places, ends),
                          hr_emit_binary(e, "GreaterOrEqual", places, starts));
}

static hr_value *allowed_by_mask(onnx_call *call, hr_value *mask, hr_value *key) {
    hr_emitter *e = call->e;
    int rank = mask->tensor.shape.rank;
    if (rank == 1) return allowed_by_bounds(e, mask, key);
    if (rank != 2 && rank != 3)
        return ONNX_REFUSE(call, HR_UNSUPPORTED, "the mask is %s; expected rank 1, 2 or 3",
                           hr_shape_show(&mask->tensor.shape).text);
    hr_value *is_allowed = hr_emit_binary(e, "Greater", mask, hr_emit_scalar_like(e, mask, 0));
    return hr_emit_binary(e, "Unsqueeze", is_allowed, rank == 2 ? HR_INTS(e, 1, 2) : HR_INTS(e, 1));
}

static void attend(onnx_call *call, operands in) {
    hr_emitter *e = call->e;
    if (e->status == HR_OK &&
        (int_attr(call, "do_rotary", 0) || int_attr(call, "past_present_share_buffer", 0)))
        ONNX_REFUSE(call, HR_UNSUPPORTED,
                    "do_rotary and past_present_share_buffer are not supported");
    if (in.mask)
        in.bias = penalize(e, in.bias, allowed_by_mask(call, in.mask, in.key),
                           float_attr(call, "mask_filter_value", -10000), in.query);
    const bool is_causal = int_attr(call, "unidirectional", 0);
    hr_value *past = in.past_length ? in.past_length : hr_emit_int(e, 0);
    /* Query i sees the past and the new keys up to i. But the last query sees all keys, which is
     * more only where new keys outnumber queries. */
    if (is_causal && !in.is_square) {
        hr_value *count = size_of(e, in.query, 2);
        hr_value *is_last =
            hr_emit_binary(e, "Equal", unsqueeze(e, range(e, 0, count), 1), plus(e, count, -1));
        hr_value *is_before =
            hr_emit_binary(e, "LessOrEqual", key_distances(e, in.query, in.key), past);
        in.bias =
            penalize(e, in.bias, hr_emit_binary(e, "Or", is_before, is_last), -INFINITY, in.query);
    }
    const double scale = float_attr(call, "scale", 0);
    if (is_causal || in.past_length) {
        hr_value *inputs[HR_ATTENTION_INPUTS] = {in.query, in.key, in.value, in.bias};
        const hr_attention_settings settings = {scale, 0, -1, is_causal && in.is_square ? 0 : -1,
                                                HR_ZERO_NO_ROWS};
        call->out[0] = merge_heads(e, hr_emit_attention(e, inputs, settings));
        return;
    }
    hr_value *scores = add_any(e, attention_scores(e, in.query, in.key, scale), in.bias);
    call->out[0] = merge_heads(e, matmul(e, hr_emit_unary(e, "Softmax", scores), in.value));
}

/* The query's, key's or value's part of the last axis. */
static hr_value *part_of(onnx_call *call, hr_value *all, int index) {
    hr_emitter *e = call->e;
    hr_value *sizes = hr_onnx_ints_attr(call, "qkv_hidden_sizes");
    if (!sizes) sizes = expand(e, divide(e, dim_of(e, all, -1), HR_INTS(e, 3)), HR_INTS(e, 3));
    hr_value *end = reduce(e, "ReduceSum", slice(e, sizes, 0, 0, index + 1), NULL, true);
    return slice_between(e, all, -1, subtract(e, end, slice(e, sizes, 0, index, index + 1)), end);
}

/* `past` and the second output stack keys and values. */
static void attend_to_self(onnx_call *call, hr_value **projected, hr_value *mask, hr_value *past,
                           hr_value *bias) {
    hr_emitter *e = call->e;
    for (int i = 0; i < 3; i++) {
        projected[i] = split_heads(e, projected[i], hr_onnx_count_attr(call, "num_heads", 0));
        if (i > 0 && past)
            projected[i] =
                append_to_past(e, gather(e, past, 0, hr_emit_int(e, i - 1)), projected[i]);
    }
    attend(call, (operands){projected[0], projected[1], projected[2], mask, bias,
                            past ? size_of(e, past, 3) : NULL, true});
    if (call->out_count > 1)
        call->out[1] =
            concat(e, 0, HR_IN(unsqueeze(e, projected[1], 0), unsqueeze(e, projected[2], 0)));
}

static void attention(onnx_call *call) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, ATTENTION_BIAS };
    hr_value *projected[3], **in = call->in;
    for (int i = 0; i < 3; i++)
        projected[i] = add_any(call->e, matmul(call->e, in[INPUT], part_of(call, in[WEIGHTS], i)),
                               in[BIAS] ? part_of(call, in[BIAS], i) : NULL);
    attend_to_self(call, projected, in[MASK], in[PAST], in[ATTENTION_BIAS]);
}

static void quantized_attention(onnx_call *call) {
    enum { INPUT, WEIGHTS, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    hr_emitter *e = call->e;
    hr_value *projected[3], **in = call->in;
    hr_value *all =
        scaled_integer_product(e, HR_IN(in[INPUT], in[WEIGHTS], in[INPUT_ZERO], in[WEIGHT_ZERO]),
                               in[INPUT_SCALE], in[WEIGHT_SCALE]);
    all = add(e, all, in[BIAS]);
    for (int i = 0; i < 3; i++) projected[i] = part_of(call, all, i);
    attend_to_self(call, projected, in[MASK], in[PAST], NULL);
}

static void multi_head_attention(onnx_call *call) {
    enum { QUERY, KEY, VALUE, BIAS, MASK, ATTENTION_BIAS, PAST_KEY, PAST_VALUE };
    hr_emitter *e = call->e;
    hr_value *heads[3], **in = call->in;
    /* The value's part of the bias may have a size of its own. */
    hr_value *start = HR_INTS(e, 0);
    for (int i = QUERY; i <= VALUE; i++) {
        heads[i] = in[i];
        if (i != QUERY && in[i]->tensor.shape.rank == 4) continue;
        hr_value *end = add(e, start, dim_of(e, in[i], 2));
        if (in[BIAS]) heads[i] = add(e, in[i], slice_between(e, in[BIAS], 0, start, end));
        heads[i] = split_heads(e, heads[i], hr_onnx_count_attr(call, "num_heads", 0));
        start = end;
    }
    const hr_shape *query = &heads[QUERY]->tensor.shape, *key = &heads[KEY]->tensor.shape;
    const bool is_square = query->rank == 4 && key->rank == 4 && query->dims[2] == key->dims[2];
    call->out[1] = append_to_past(e, in[PAST_KEY], heads[KEY]);
    call->out[2] = append_to_past(e, in[PAST_VALUE], heads[VALUE]);
    attend(call, (operands){heads[QUERY], call->out[1], call->out[2], in[MASK], in[ATTENTION_BIAS],
                            in[PAST_KEY] ? size_of(e, in[PAST_KEY], 2) : NULL, is_square});
}

#define SHARED "mask_filter_value:f num_heads:i! scale:f unidirectional:i "
#define OF_SELF                                                                                    \
    SHARED "do_rotary:i past_present_share_buffer:i qkv_hidden_sizes:I rotary_embedding_dim:i"

const onnx_rule hr_onnx_ms_attention_rules[] = {
    {"Attention", "xx????", OF_SELF, attention},
    {"MultiHeadAttention", "xxx?????", SHARED, multi_head_attention},
    {"QAttention", "xxxxx????", OF_SELF, quantized_attention},
    {0}};
