/* Operators that carry a state along an axis, as a Scan. */
#include <math.h>

#include "formats/onnx/rules/heads.h"
#include "formats/onnx/translate.h"

static void add_exponentials(hr_emitter *e, const onnx_call *call, hr_value *const *in,
                             hr_value **out) {
    hr_value *gap = hr_emit_unary(e, "Abs", subtract(e, in[0], in[1]));
    /* Equal infinities have no difference. */
    gap = where(e, hr_emit_binary(e, "Equal", in[0], in[1]), hr_emit_scalar_like(e, gap, 0), gap);
    out[0] = out[1] = add(e, hr_emit_binary(e, "Max", in[0], in[1]),
                          hr_emit_unary(e, "Softplus", hr_emit_unary(e, "Neg", gap)));
}

static void log_cum_sum_exp(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = transpose(e, around_axis(e, widen(e, call->in[0]), int_attr(call, "axis", 0)),
                            "102"),
             *results[2];
    hr_value *nothing = expand(e, hr_emit_scalar_like(e, x, -INFINITY), dims_after(e, x, 0));
    hr_onnx_scan(call, HR_IN(nothing, x), add_exponentials, results, 2);
    hr_value *sums = transpose(e, reshape_to(e, results[1], HR_IN(shape_of(e, x))), "102");
    call->out[0] = cast_like(e, reshape_to(e, sums, HR_IN(shape_of(e, call->in[0]))), call->in[0]);
}

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };

/* The state is [batch, heads, key size, value size]. After it come the query, key and value, and
 * then the decay and beta if the node has them, all shaped to broadcast against it. */
static void update_memory(hr_emitter *e, const onnx_call *call, hr_value *const *in,
                          hr_value **out) {
    hr_value *state = in[0], *query = in[1], *key = in[2], *value = in[3], *const *rest = in + 4;
    if (call->in[DECAY]) state = multiply(e, state, *rest++);
    if (call->in[BETA])
        value = multiply(e, *rest, subtract(e, value, matmul(e, transpose(e, key, "0132"), state)));
    out[0] = out[2] = add(e, state, multiply(e, key, value));
    out[1] = matmul(e, query, out[0]);
}

static hr_value *f32_heads(hr_emitter *e, hr_value *x, int64_t heads) {
    return split_heads(e, hr_emit_cast(e, x, HR_F32), heads);
}

static hr_value *time_first(hr_emitter *e, hr_value *x, int64_t new_axis) {
    return unsqueeze(e, transpose(e, x, "2013"), new_axis);
}

static void linear_attention(onnx_call *call) {
    enum { GATED = 1, DELTA = 2 };
    hr_emitter *e = call->e;
    hr_value **in = call->in;
    int rule = (GATED | DELTA) -
               hr_onnx_choice_attr(call, "update_rule", "gated_delta delta gated linear");
    if (e->status == HR_OK && rule != (in[DECAY] ? GATED : 0) + (in[BETA] ? DELTA : 0))
        ONNX_REFUSE(
            call, HR_INVALID,
            "a gated update_rule needs the decay, a delta one needs beta, and others take neither");
    int64_t key_heads = hr_onnx_count_attr(call, "kv_num_heads", 0),
            query_heads = hr_onnx_count_attr(call, "q_num_heads", 0);
    int64_t heads =
        int_attr(call, "v_num_heads", 0) ? hr_onnx_count_attr(call, "v_num_heads", 0) : key_heads;
    hr_value *value = f32_heads(e, in[VALUE], heads),
             *key = repeat_heads(e, f32_heads(e, in[KEY], key_heads), value);
    hr_value *query = f32_heads(e, in[QUERY], query_heads);
    if (query_heads < heads) query = repeat_heads(e, query, value);
    query = transpose(e, scale_for_head(e, query, query, float_attr(call, "scale", 0)), "2013");

    hr_value *state_shape =
        concat(e, 0, HR_IN(dims_of(e, value, 0, 2), dim_of(e, key, 3), dim_of(e, value, 3)));
    hr_value *group = divide(e, dim_of(e, query, 2), HR_INTS(e, heads)), *results[3];
    hr_value *operands[6] = {
        in[PAST_STATE] ? hr_emit_cast(e, in[PAST_STATE], HR_F32)
                       : expand(e, hr_emit_scalar(e, HR_F32, 0), state_shape),
        reshape_to(e, query,
                   HR_IN(dims_of(e, query, 0, 2), HR_INTS(e, heads), group, dim_of(e, query, 3))),
        time_first(e, key, 4), time_first(e, value, 3)};
    int count = 4;
    if (in[DECAY])
        operands[count++] =
            hr_emit_unary(e, "Exp", time_first(e, f32_heads(e, in[DECAY], heads), 4));
    if (in[BETA])
        operands[count++] = time_first(
            e, unsqueeze(e, transpose(e, hr_emit_cast(e, in[BETA], HR_F32), "021"), 3), 4);
    hr_onnx_scan(call, (hr_values){operands, count}, update_memory, results,
                 call->out_count > 2 ? 3 : 2);

    hr_value *read = reshape_to(
        e, results[1],
        HR_IN(dims_of(e, query, 0, 2), multiply(e, dim_of(e, query, 2), dim_of(e, value, 3))));
    hr_value *state_like = in[PAST_STATE] ? in[PAST_STATE] : in[QUERY];
    call->out[0] = cast_like(e, transpose(e, read, "102"), in[QUERY]);
    call->out[1] = cast_like(e, results[0], state_like);
    if (call->out_count > 2)
        call->out[2] = cast_like(
            e,
            transpose(e, reshape_to(e, results[2], HR_IN(dim_of(e, query, 0), state_shape)),
                      "10234"),
            state_like);
}

const onnx_rule hr_onnx_recurrence_rules[] = {
    {"LinearAttention", "xxx???",
     "chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f update_rule:s v_num_heads:i",
     linear_attention},
    {"LogCumSumExp", "x", "axis:i", log_cum_sum_exp},
    {0}};
