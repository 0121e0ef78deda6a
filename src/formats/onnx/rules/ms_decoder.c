/* The operators of the domain com.microsoft that published language models are made of. */
#include "formats/onnx/rules/heads.h"
#include "formats/onnx/translate.h"
#include "ops/nn/attention.h"

/* Refuses an attribute that is not at its default, or an input that is given. */
static void refuse_if(onnx_call *call, bool is_used, const char *name) {
    if (is_used && call->e->status == HR_OK)
        ONNX_REFUSE(call, HR_UNSUPPORTED, "%s is not supported", name);
}

/* [batch or 1, length]: the positions of `x` from each of `starts` on. */
static hr_value *positions_from(hr_emitter *e, hr_value *starts, hr_value *x) {
    return add(e, unsqueeze(e, hr_emit_cast(e, starts, HR_I64), 1), range(e, 0, size_of(e, x, 2)));
}

static hr_value *rotate(hr_emitter *e, hr_value *x, hr_value *const tables[2], hr_value *positions,
                        int64_t is_interleaved, int64_t turned) {
    return hr_emit(
        e, "RotaryEmbedding",
        HR_IN(x, cast_like(e, tables[0], x), cast_like(e, tables[1], x), positions),
        HR_ATTRS(hr_int("interleaved", is_interleaved), hr_int("rotary_embedding_dim", turned)));
}

/* Twice the width of a table of cosines; 0 where that is not known. */
static int64_t elements_turned(const hr_value *cosines) {
    const hr_shape *shape = &cosines->tensor.shape;
    return shape->rank == 2 && shape->dims[1] > 0 ? 2 * shape->dims[1] : 0;
}

static void rotary_embedding(onnx_call *call) {
    enum { X, POSITIONS, COSINES };
    hr_emitter *e = call->e;
    hr_value **in = call->in, *x = in[X], *positions = in[POSITIONS];
    refuse_if(call, float_attr(call, "scale", 1) != 1, "scale");
    refuse_if(call, int_attr(call, "is_packed_batching", 0), "is_packed_batching");
    const bool is_merged = x->tensor.shape.rank != 4;
    if (is_merged && int_attr(call, "num_heads", 0))
        x = split_heads(e, x, hr_onnx_count_attr(call, "num_heads", 0));
    else if (is_merged)
        x = split_heads_of(e, x, times(e, dim_of(e, in[COSINES], 1), 2));
    if (positions->tensor.shape.rank != 2) {
        /* One number is where the positions start. */
        hr_value *is_start = hr_emit_binary(e, "Less", rank_of(e, positions), hr_emit_int(e, 2));
        hr_value *steps =
            multiply(e, range(e, 0, size_of(e, x, 2)), hr_emit_cast(e, is_start, HR_I64));
        positions = add(e, hr_emit_cast(e, positions, HR_I64), unsqueeze(e, steps, 0));
    }
    int64_t turned = int_attr(call, "rotary_embedding_dim", 0);
    hr_value *tables[2] = {in[COSINES], in[COSINES + 1]};
    for (int i = 0; turned > 0 && elements_turned(in[COSINES]) != turned && i < 2; i++)
        tables[i] = slice(e, tables[i], 1, 0, turned / 2);
    hr_value *y = rotate(e, x, tables, positions, int_attr(call, "interleaved", 0), turned);
    call->out[0] = is_merged ? merge_heads(e, y) : y;
}

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITION_IDS,
    BIAS,
    HEAD_SINK,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_COUNTS
};

static void refuse_rare_features(onnx_call *call) {
    hr_value **in = call->in;
    refuse_if(call, in[HEAD_SINK], "head_sink");
    refuse_if(call, int_attr(call, "smooth_softmax", 0) == 1, "smooth_softmax");
    refuse_if(call, in[QUERY_COUNTS], "query_seqlens");
    refuse_if(call, int_attr(call, "qk_output", 0), "qk_output");
    refuse_if(call, int_attr(call, "sliding_window_cache", 0), "sliding_window_cache");
    refuse_if(call, in[KEY_SCALE] || in[VALUE_SCALE] || int_attr(call, "kv_cache_bit_width", 0),
              "a quantized KV cache");
    hr_onnx_choice_attr(call, "k_quant_type", "NONE");
    hr_onnx_choice_attr(call, "v_quant_type", "NONE");
}

static void split_operands(onnx_call *call, hr_value **heads) {
    hr_emitter *e = call->e;
    const int64_t all = hr_onnx_count_attr(call, "num_heads", 0),
                  shared = hr_onnx_count_attr(call, "kv_num_heads", 0);
    const int64_t bounds[] = {0, all, all + shared, all + 2 * shared};
    hr_value *packed = call->in[KEY] ? NULL : split_heads(e, call->in[QUERY], bounds[3]);
    for (int i = QUERY; i <= VALUE; i++)
        heads[i] = packed ? slice(e, packed, 1, bounds[i], bounds[i + 1])
                          : split_heads(e, call->in[i], i == QUERY ? all : shared);
    for (int i = QUERY; i <= KEY; i++) {
        const double epsilon = float_attr(call, i == QUERY ? "q_norm_epsilon" : "k_norm_epsilon",
                                          float_attr(call, "qk_norm_epsilon", 1e-6));
        if (call->in[QUERY_NORM + i])
            heads[i] = hr_onnx_rms_normalize(e, heads[i], call->in[QUERY_NORM + i], -1, epsilon);
    }
}

static void group_query_attention(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value **in = call->in, *operands[HR_ATTENTION_INPUTS] = {0};
    const bool rotates = int_attr(call, "do_rotary", 0);
    if (!in[KEY] != !in[VALUE] || !in[PAST_KEY] != !in[PAST_VALUE] ||
        (rotates && (!in[COSINES] || !in[SINES]))) {
        ONNX_REFUSE(call, HR_INVALID,
                    "keys and values, their pasts, and do_rotary with its cosines and sines must "
                    "each be given together");
        return;
    }
    refuse_rare_features(call);
    split_operands(call, operands);
    hr_value *ends = plus(e, as_vector(e, hr_emit_cast(e, in[LAST_KEYS], HR_I64)), 1);
    /* A prompt that is padded on the right has more queries than keys. */
    hr_value *count = dim_of(e, operands[QUERY], 2);
    hr_value *starts = hr_emit_binary(e, "Max", subtract(e, ends, count), HR_INTS(e, 0));
    hr_value *positions =
        in[POSITION_IDS] ? in[POSITION_IDS] : positions_from(e, starts, operands[QUERY]);
    for (int i = QUERY; rotates && i <= KEY; i++)
        operands[i] = rotate(e, operands[i], in + COSINES, positions,
                             int_attr(call, "rotary_interleaved", 0), elements_turned(in[COSINES]));
    hr_value *total = as_vector(e, hr_emit_cast(e, in[TOTAL_LENGTH], HR_I64));
    for (int i = KEY; i <= VALUE; i++) {
        hr_value *past = in[PAST_KEY + i - KEY];
        if (!past) past = slice(e, operands[i], 2, 0, 0);
        call->out[i] = operands[i] =
            hr_emit(e, "CacheUpdate",
                    HR_IN(past, cast_like(e, operands[i], past), ends,
                          hr_emit_binary(e, "Max", dim_of(e, past, 2), total)),
                    HR_ATTRS(hr_int("ends", 1)));
    }
    operands[HR_ATTENTION_MASK] = in[BIAS];
    operands[HR_ATTENTION_KEY_COUNTS] = ends;
    operands[HR_ATTENTION_QUERY_STARTS] = starts;
    const int64_t window = int_attr(call, "local_window_size", -1); /* counts the query's own key */
    refuse_if(call, window == 0, "a local_window_size of 0");
    const hr_attention_settings settings = {
        float_attr(call, "scale", 0), float_attr(call, "softcap", 0), window > 0 ? window - 1 : -1,
        int_attr(call, "causal", 1) ? 0 : -1, .pads_mask = true};
    call->out[0] = merge_heads(e, hr_emit_attention(e, operands, settings));
}

const onnx_rule hr_onnx_ms_decoder_rules[] = {
    {"GroupQueryAttention", "x????xx??????????",
     "causal:i do_rotary:i k_norm_epsilon:f k_quant_type:s kv_cache_bit_width:i kv_num_heads:i! "
     "local_window_size:i num_heads:i! q_norm_epsilon:f qk_norm_epsilon:f qk_output:i "
     "rotary_interleaved:i scale:f sliding_window_cache:i smooth_softmax:i softcap:f "
     "v_quant_type:s",
     group_query_attention},
    {"RotaryEmbedding", "xxxx",
     "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f",
     rotary_embedding},
    {0}};
