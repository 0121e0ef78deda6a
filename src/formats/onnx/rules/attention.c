/* Attention and RotaryEmbedding. */
#include "ops/nn/attention.h"
#include "formats/onnx/rules/heads.h"
#include "formats/onnx/translate.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* Whether the heads lie side by side in the last of three axes. */
static bool has_merged_heads(const onnx_call *call, const char *heads_attribute) {
    int rank = call->in[0]->tensor.shape.rank;
    return rank < 0 ? int_attr(call, heads_attribute, 0) != 0 : rank == 3;
}

/* The key at which the first query stands, or NULL where the last stands at the last key. */
static hr_value *query_starts(onnx_call *call, hr_value *const *heads) {
    if (!call->in[PAST_KEY]) return call->in[KEY_COUNTS] ? NULL : HR_INTS(call->e, 0);
    const hr_shape *query = &heads[QUERY]->tensor.shape, *key = &heads[KEY]->tensor.shape;
    if (!call->in[KEY_COUNTS] && query->rank == 4 && key->rank == 4 &&
        query->dims[2] == key->dims[2])
        return NULL;
    return dim_of(call->e, call->in[PAST_KEY], 2);
}

static void attention(onnx_call *call) {
    enum { STAGE_COUNT = 4 };
    hr_emitter *e = call->e;
    int64_t shown = int_attr(call, "qk_matmul_output_mode", 0);
    if (shown < 0 || shown >= STAGE_COUNT) {
        ONNX_REFUSE(call, HR_INVALID, "qk_matmul_output_mode is %lld; expected 0 to 3",
                    (long long)shown);
        return;
    }
    bool is_merged = has_merged_heads(call, "q_num_heads");
    hr_value *in[HR_ATTENTION_INPUTS] = {[HR_ATTENTION_MASK] = call->in[MASK]};
    for (int i = QUERY; i <= VALUE; i++)
        in[i] = is_merged ? split_heads(e, call->in[i],
                                        hr_onnx_count_attr(
                                            call, i == QUERY ? "q_num_heads" : "kv_num_heads", 0))
                          : with_rank(e, call->in[i], 4);
    const hr_attention_settings settings = {
        float_attr(call, "scale", 0), float_attr(call, "softcap", 0),
        int_attr(call, "left_window_size", -1),
        int_attr(call, "is_causal", 0) ? 0 : int_attr(call, "right_window_size", -1),
        .pads_mask = call->scope->opsets.standard >= 24};
    if (settings.left_window >= 0 || settings.right_window >= 0)
        in[HR_ATTENTION_QUERY_STARTS] = query_starts(call, in);
    if (call->in[KEY_COUNTS])
        in[HR_ATTENTION_KEY_COUNTS] = hr_emit_cast(e, call->in[KEY_COUNTS], HR_I64);
    call->out[1] = in[KEY] = append_to_past(e, call->in[PAST_KEY], in[KEY]);
    call->out[2] = in[VALUE] = append_to_past(e, call->in[PAST_VALUE], in[VALUE]);

    const bool wants_doubles = hr_onnx_dtype_attr(call, "softmax_precision", HR_F32) == HR_F64;
    hr_value *y;
    if (wants_doubles || call->out_count > 3) {
        const hr_attention_steps s =
            hr_emit_attention_steps(e, in, settings, wants_doubles ? HR_F64 : HR_NO_DTYPE);
        hr_value *const stages[STAGE_COUNT] = {s.scaled, s.capped, s.masked, s.weights};
        call->out[3] = cast_like(e, stages[shown], in[QUERY]);
        y = s.result;
    } else {
        if (in[KEY]->tensor.dtype != in[VALUE]->tensor.dtype)
            in[VALUE] = cast_like(e, in[VALUE], in[KEY]);
        y = hr_emit_attention(e, in, settings);
    }
    call->out[0] = is_merged ? merge_heads(e, y) : y;
}

static void rotary_embedding(onnx_call *call) {
    hr_emitter *e = call->e;
    bool is_merged = has_merged_heads(call, "num_heads");
    hr_value *x = is_merged ? split_heads(e, call->in[0], hr_onnx_count_attr(call, "num_heads", 0))
                            : with_rank(e, call->in[0], 4);
    hr_value *y = hr_onnx_forward_one(call, "RotaryEmbedding",
                                      HR_IN(x, call->in[1], call->in[2], call->in[3]), HR_NO_ATTRS);
    call->out[0] = is_merged ? merge_heads(e, y) : y;
}

const onnx_rule hr_onnx_attention_rules[] = {
    {"Attention", "xxx????",
     "is_causal:i kv_num_heads:i left_window_size:i q_num_heads:i qk_matmul_output_mode:i "
     "right_window_size:i scale:f softcap:f softmax_precision:i",
     attention},
    {"RotaryEmbedding", "xxx?", "num_heads:i ...", rotary_embedding},
    {0}};
