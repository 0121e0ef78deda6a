/* The operators of language models, in forms that ONNX Runtime runs and that our passes know
 * again. */
#include "formats/onnx/export/lower.h"
#include "formats/onnx/tensor.h"
#include "graph/constant.h"
#include "ops/nn/attention.h"
#include "ops/shape/cache.h"

void hr_onnx_lower_attention(const onnx_lowering *s) {
    hr_value *inputs[HR_ATTENTION_INPUTS] = {0};
    for (int i = 0; i < s->node->input_count; i++) inputs[i] = s->in[i];
    s->out[0] =
        hr_emit_attention_steps(s->e, inputs, hr_attention_settings_of(s->node), HR_NO_DTYPE)
            .result;
}

/* ONNX wants angles or positions for every entry of the batch. */
void hr_onnx_lower_rotary(const onnx_lowering *s) {
    hr_emitter *e = s->e;
    hr_value *sizes = concat(e, 0, HR_IN(dim_of(e, s->in[0], 0), dim_of(e, s->in[0], 2)));
    if (hr_node_input(s->node, 3))
        s->in[3] = expand(e, hr_emit_cast(e, s->in[3], HR_I64), sizes);
    else
        for (int i = 1; i <= 2; i++)
            s->in[i] = expand(e, s->in[i], concat(e, 0, HR_IN(sizes, HR_INTS(e, 1))));
    hr_onnx_keep_node(s);
}

void hr_onnx_lower_cache_update(const onnx_lowering *s) {
    hr_emitter *e = s->e;
    hr_value *past = s->in[HR_CACHE_PAST], *added = s->in[HR_CACHE_NEW];
    if (!hr_node_input(s->node, HR_CACHE_PLACES)) {
        s->out[0] = concat(e, 2, HR_IN(past, added));
        return;
    }
    hr_value *starts = hr_emit_cache_starts(e, s->node, s->in);
    if (hr_node_input(s->node, HR_CACHE_LENGTH)) {
        hr_value *missing = subtract(e, s->in[HR_CACHE_LENGTH], dim_of(e, past, 2));
        past = hr_emit(
            e, "Pad", HR_IN(past, concat(e, 0, HR_IN(HR_INTS(e, 0), missing)), NULL, HR_INTS(e, 2)),
            HR_NO_ATTRS);
    }
    s->out[0] = hr_emit(e, "TensorScatter", HR_IN(past, added, starts), HR_NO_ATTRS);
    require_opset(s, 24);
}

/* A whole constant is stored in its type of few bits. Rows that were picked from a table of bytes
 * are looked up. */
void hr_onnx_lower_unpack_bits(const onnx_lowering *s) {
    hr_emitter *e = s->e;
    const int bits = (int)hr_attr_int(s->node, "bits", 0), per_byte = 8 / bits;
    if (hr_onnx_is_packed(s->node->outputs[0])) {
        if (bits == 2) require_opset(s, 25);
        hr_onnx_keep_node(s);
        return;
    }
    uint8_t bytes[256];
    for (int i = 0; i < HR_COUNT_OF(bytes); i++) bytes[i] = (uint8_t)i;
    hr_value *table = hr_emit_constant(
        e, "", &(hr_tensor){.data = bytes, .dtype = HR_U8, .shape = {2, {256, 1}}});
    table =
        hr_emit(e, "UnpackBits", HR_IN(table),
                HR_ATTRS(hr_int("bits", bits), hr_int("signed", hr_attr_int(s->node, "signed", 0)),
                         hr_ints("shape", (int64_t[]){per_byte}, 1)));
    hr_value *all = gather(e, table, 0, hr_emit_cast(e, s->in[0], HR_I32));
    all = reshape_to(
        e, all, HR_IN(dims_of(e, s->in[0], 0, -1), times(e, dim_of(e, s->in[0], -1), per_byte)));
    const int64_t *width;
    hr_attr_ints(s->node, "shape", &width);
    s->out[0] = slice(e, all, -1, 0, *width);
}

/* Only constants are packed, and they are stored as they end up. */
void hr_onnx_lower_pack_blocks(const onnx_lowering *s) {
    hr_tensor packed = {0};
    if (s->e->status == HR_OK) s->e->status = hr_constant_load(s->node->outputs[0], false, &packed);
    s->out[0] = hr_emit_constant(s->e, "", &packed);
    hr_tensor_clear(&packed);
}
