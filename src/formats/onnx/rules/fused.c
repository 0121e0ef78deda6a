/* What ONNX Runtime's optimiser fuses into the domain com.microsoft, taken apart again. */
#include "formats/onnx/rules/fused.h"

#include "base/integer.h"
#include "formats/compose.h"

/* The node's activation, with its parameters in the order that ONNX Runtime gives them. */
static hr_value *activate(onnx_call *call, hr_value *x, const double *parameters, int count) {
    static const struct {
        const char *op, *parameters[2];
    } activations[] = {{"Relu"},
                       {"Tanh"},
                       {"Sigmoid"},
                       {"HardSwish"},
                       {"Softplus"},
                       {"Softsign"},
                       {"LeakyRelu", {"alpha"}},
                       {"Elu", {"alpha"}},
                       {"ThresholdedRelu", {"alpha"}},
                       {"HardSigmoid", {"alpha", "beta"}},
                       {"Selu", {"alpha", "gamma"}}};
    hr_emitter *e = call->e;
    const char *op = hr_attr_text(&call->own, "activation", "");
    if (!*op || e->status != HR_OK) return x;
    if (strcmp(op, "Clip") == 0 && count == 2)
        return hr_emit(e, op,
                       HR_IN(x, hr_emit_scalar_like(e, x, parameters[0]),
                             hr_emit_scalar_like(e, x, parameters[1])),
                       HR_NO_ATTRS);
    for (int i = 0; i < HR_COUNT_OF(activations); i++) {
        if (strcmp(activations[i].op, op) != 0) continue;
        hr_attr attrs[2];
        int used = 0;
        for (; used < hr_min(count, 2) && activations[i].parameters[used]; used++)
            attrs[used] = hr_float(activations[i].parameters[used], parameters[used]);
        return hr_emit(e, op, HR_IN(x), (hr_attrs){attrs, used});
    }
    return ONNX_REFUSE(call, HR_UNSUPPORTED, "the activation '%s' is not supported", op);
}

void hr_onnx_fused_conv(onnx_call *call) {
    const double *parameters;
    int count = hr_attr_floats(&call->own, "activation_params", &parameters);
    hr_value *y = hr_onnx_forward_one(call, "Conv", (hr_values){call->in, 3}, HR_NO_ATTRS);
    call->out[0] = activate(call, add_any(call->e, y, call->in[3]), parameters, count);
}

static void fused_gemm(onnx_call *call) {
    static const char *const names[] = {"activation_alpha", "activation_beta", "activation_gamma"};
    double parameters[HR_COUNT_OF(names)];
    int count = 0;
    for (int i = 0; i < HR_COUNT_OF(names); i++)
        if (has_attr(call, names[i])) parameters[count++] = float_attr(call, names[i], 0);
    call->out[0] =
        activate(call, hr_onnx_forward_one(call, "Gemm", (hr_values){call->in, 3}, HR_NO_ATTRS),
                 parameters, count);
}

static void fused_matmul(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *a = arrange_matrices(e, call->in[0], int_attr(call, "transBatchA", 0),
                                   int_attr(call, "transA", 0));
    hr_value *b = arrange_matrices(e, call->in[1], int_attr(call, "transBatchB", 0),
                                   int_attr(call, "transB", 0));
    call->out[0] = times(e, matmul(e, a, b), float_attr(call, "alpha", 1));
}

static void gelu(onnx_call *call) {
    hr_value *x = add_any(call->e, call->in[0], call->in[1]);
    call->out[0] =
        hr_emit(call->e, "Gelu", HR_IN(x), HR_ATTRS(hr_text("approximate", call->rule->inner)));
}

static void quick_gelu(onnx_call *call) {
    call->out[0] = hr_emit(call->e, "Swish", HR_IN(call->in[0]),
                           HR_ATTRS(hr_float("alpha", float_attr(call, "alpha", 1.702))));
}

static double epsilon_of(const onnx_call *call) {
    return float_attr(call, "epsilon", 1e-12);
}

static void skip_layer_normalization(onnx_call *call) {
    enum { INPUT, SKIP, SCALE, SHIFT, BIAS };
    hr_emitter *e = call->e;
    hr_value **in = call->in,
             *sum = call->out[3] = add(e, add_any(e, in[INPUT], in[BIAS]), in[SKIP]);
    hr_attrs attrs = HR_ATTRS(hr_float("epsilon", epsilon_of(call)));
    /* The statistics have a node of their own, which goes when they are only placeholders. */
    if (call->out_count > 1)
        hr_emit_many(e, "LayerNormalization", HR_IN(sum, in[SCALE]), attrs, call->out, 3);
    call->out[0] = hr_emit(e, "LayerNormalization", HR_IN(sum, in[SCALE], in[SHIFT]), attrs);
}

static void skip_rms_normalization(onnx_call *call) {
    enum { INPUT, SKIP, SCALE, BIAS };
    hr_value **in = call->in,
             *sum = call->out[3] = add(call->e, add_any(call->e, in[INPUT], in[BIAS]), in[SKIP]);
    call->out[0] = hr_onnx_rms_normalize(call->e, sum, in[SCALE], -1, epsilon_of(call));
}

enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, NORM_SCALE, NORM_SHIFT, MASK, POSITION_IDS };
/* The quantized form has, in place of POSITION_IDS, a scale and then a zero point per table. */
enum { TO_TABLE_SCALE = 6, TO_TABLE_ZERO = 11 };

static bool has_quantized_tables(const onnx_call *call) {
    return strcmp(call->op, "QEmbedLayerNormalization") == 0;
}

/* Those rows of a table, or with NULL all of it, as floats. */
static hr_value *read_table(onnx_call *call, int table, hr_value *ids) {
    hr_value **in = call->in + table, *rows = ids ? gather(call->e, *in, 0, ids) : *in;
    if (!has_quantized_tables(call)) return rows;
    return hr_emit(call->e, "DequantizeLinear", HR_IN(rows, in[TO_TABLE_SCALE], in[TO_TABLE_ZERO]),
                   HR_NO_ATTRS);
}

static void embed_layer_normalization(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value **in = call->in;
    hr_value *places = in[POSITION_IDS] && !has_quantized_tables(call)
                           ? in[POSITION_IDS]
                           : range(e, 0, size_of(e, in[IDS], 1));
    hr_value *sum = add(e, read_table(call, WORDS, in[IDS]), read_table(call, POSITIONS, places));
    if (in[SEGMENT_IDS] && in[SEGMENTS])
        sum = add(e, sum, read_table(call, SEGMENTS, in[SEGMENT_IDS]));
    call->out[0] =
        hr_emit(e, "LayerNormalization",
                HR_IN(sum, read_table(call, NORM_SCALE, NULL), read_table(call, NORM_SHIFT, NULL)),
                HR_ATTRS(hr_float("epsilon", epsilon_of(call))));
    call->out[1] = in[MASK] ? reduce(e, "ReduceSum", in[MASK], HR_INTS(e, 1), false)
                            : expand(e, hr_emit_scalar(e, HR_I32, 0), dim_of(e, in[IDS], 0));
    call->out[2] = sum;
}

const onnx_rule hr_onnx_fused_rules[] = {
    {"BiasGelu", "xx", "", gelu, .inner = "none"},
    {"EmbedLayerNormalization", "x?xx?xx??", "epsilon:f mask_index_type:i",
     embed_layer_normalization},
    {"FastGelu", "x?", "", gelu, .inner = "tanh"},
    {"FusedConv", "xx??", "activation:s activation_params:F ...", hr_onnx_fused_conv},
    {"FusedGemm", "xx?", "activation:s activation_alpha:f activation_beta:f activation_gamma:f ...",
     fused_gemm},
    {"FusedMatMul", "xx", "alpha:f transA:i transB:i transBatchA:i transBatchB:i", fused_matmul},
    {"Gelu", "x?", "", gelu, .inner = "none"},
    {"QEmbedLayerNormalization", "x?xx?xx?xx?xxxx?xx", "epsilon:f", embed_layer_normalization},
    {"QuickGelu", "x", "alpha:f", quick_gelu},
    {"SkipLayerNormalization", "xxx??", "epsilon:f", skip_layer_normalization},
    {"SkipSimplifiedLayerNormalization", "xxx?", "epsilon:f", skip_rms_normalization},
    {"TransposeMatMul", "xx", "alpha:f transA:i transB:i", fused_matmul},
    {0}};
