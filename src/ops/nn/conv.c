#include "ops/nn/conv.h"

#include <inttypes.h>

#include "ops/emit.h"
#include "ops/rules.h"

static hr_status count_output_channels(const hr_conv_problem *p, int64_t *out_channels) {
    int64_t filters = p->w.dims[0], per_group = p->w.dims[1];
    if (p->groups < 1 || p->groups > INT32_MAX || (filters > 0 && filters % p->groups))
        return hr_fail(HR_INVALID,
                       "attribute 'group' is %" PRId64
                       "; expected a divisor of the first dimension of the weights, %s",
                       p->groups, hr_shape_show(&p->w).text);
    int64_t grouped = HR_UNKNOWN;
    if (per_group >= 0 && __builtin_mul_overflow(per_group, p->groups, &grouped))
        return hr_fail(HR_INVALID, "%" PRId64 " groups of %" PRId64 " channels are too many",
                       p->groups, per_group);
    int64_t expected = p->variant.is_transposed ? filters : grouped;
    if (!hr_dim_may_equal(p->x.dims[1], expected))
        return hr_fail(HR_INVALID,
                       "the input is %s; expected %" PRId64 " channels for weights %s in %" PRId64
                       " group%s",
                       hr_shape_show(&p->x).text, expected, hr_shape_show(&p->w).text, p->groups,
                       p->groups == 1 ? "" : "s");
    *out_channels = p->variant.is_transposed ? grouped : filters;
    return HR_OK;
}

hr_status hr_conv_problem_of(const hr_call *call, hr_conv_problem *out_problem) {
    const hr_node *node = call->node;
    hr_conv_problem *p = out_problem;
    p->variant = *(const hr_conv_variant *)node->op->variant;
    int x = p->variant.pass == HR_CONV_FORWARD ? 0 : 1;
    p->x = call->in[x]->shape;
    p->w = call->in[x + 1]->shape;
    p->groups = hr_attr_int(node, "group", 1);
    HR_TRY(hr_expect_rank(call, x + 1, p->x.rank, p->x.rank));
    HR_TRY((p->variant.is_transposed ? hr_window_of_transposed
                                     : hr_window_of)(node, &p->x, p->w.dims + 2, &p->window));
    int64_t channels = 0;
    HR_TRY(count_output_channels(p, &channels));
    p->y = hr_window_output(&p->window, p->x.dims[0], channels);
    return HR_OK;
}

static hr_status infer(hr_call *call) {
    hr_conv_problem p;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    HR_TRY(hr_conv_problem_of(call, &p));
    hr_dtype dtype = call->in[0]->dtype;
    hr_shape bias = {1, {p.y.dims[1]}};
    if (p.variant.pass == HR_CONV_FORWARD) {
        hr_set_output(call, 0, dtype, &p.y);
        return hr_expect_shape(call, 2, &bias);
    }
    hr_set_output(call, 0, dtype, p.variant.pass == HR_CONV_GRAD_INPUT ? &p.x : &p.w);
    hr_set_output(call, 1, dtype, &bias);
    return hr_expect_shape(call, 0, &p.y);
}

static double flops(const hr_call *call) {
    hr_conv_problem p;
    if (hr_conv_problem_of(call, &p) != HR_OK) return 0;
    return 2.0 * (double)hr_shape_count(p.variant.is_transposed ? &p.x : &p.y) *
           (double)hr_shape_product(&p.w, 1, p.w.rank);
}

/* For where the weights are frozen, so that no kernel of theirs gives it in passing. */
static hr_value *emit_bias_gradient(hr_emitter *e, hr_value *dy, int rank) {
    static const int64_t all_but_channels[HR_MAX_RANK] = {0, 2, 3, 4};
    if (rank <= 0)
        return hr_emit_failure(
            e, hr_fail(HR_UNSUPPORTED, "the gradient of the bias needs weights of a known rank"));
    hr_value *axes = hr_emit_ints(e, all_but_channels, rank - 1);
    return hr_emit(e, "ReduceSum", HR_IN(dy, axes), HR_ATTRS(hr_int("keepdims", 0)));
}

static void gradient(hr_backward *b) {
    const hr_node *node = b->node;
    hr_emitter *e = b->emitter;
    bool is_transposed = ((const hr_conv_variant *)node->op->variant)->is_transposed;
    bool wants_bias = hr_node_input(node, 2) && b->is_wanted[2];
    hr_value *dy = b->out_grads[0];
    hr_values operands = HR_IN(dy, node->inputs[0], node->inputs[1]);
    if (b->is_wanted[1]) {
        hr_emit_many(e, is_transposed ? "ConvTransposeGradWeights" : "ConvGradWeights", operands,
                     node->attrs, b->in_grads + 1, wants_bias ? 2 : 1);
    } else if (wants_bias) {
        b->in_grads[2] = emit_bias_gradient(e, dy, node->inputs[1]->tensor.shape.rank);
    }
    if (b->is_wanted[0])
        b->in_grads[0] = hr_emit(e, is_transposed ? "ConvTransposeGradInput" : "ConvGradInput",
                                 operands, node->attrs);
}

#define ATTRIBUTES "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"
#define TRANSPOSED_ATTRIBUTES ATTRIBUTES " output_padding:I output_shape:I"
#define PASS(pass, is_transposed)                                                                  \
    .variant = &(const hr_conv_variant){pass, is_transposed}, .infer = infer, .run = hr_conv_run,  \
    .flops = flops

const hr_op hr_conv_ops[] = {
    {"Conv", ATTRIBUTES, 2, 3, 1, HR_OP_KEEPS_ROWS | HR_OP_GEMM_LIKE, PASS(HR_CONV_FORWARD, false),
     .gradient = gradient, .roles = "-wb"},
    {"ConvGradInput", ATTRIBUTES, 3, 3, 1, HR_OP_NOT_ONNX | HR_OP_GEMM_LIKE,
     PASS(HR_CONV_GRAD_INPUT, false), .is_gradient = true},
    {"ConvGradWeights", ATTRIBUTES, 3, 3, 2, HR_OP_NOT_ONNX | HR_OP_GEMM_LIKE,
     PASS(HR_CONV_GRAD_WEIGHTS, false), .is_gradient = true},
    {"ConvTranspose", TRANSPOSED_ATTRIBUTES, 2, 3, 1, HR_OP_KEEPS_ROWS | HR_OP_GEMM_LIKE,
     PASS(HR_CONV_FORWARD, true), .gradient = gradient, .roles = "-wb"},
    {"ConvTransposeGradInput", TRANSPOSED_ATTRIBUTES, 3, 3, 1, HR_OP_NOT_ONNX | HR_OP_GEMM_LIKE,
     PASS(HR_CONV_GRAD_INPUT, true), .is_gradient = true},
    {"ConvTransposeGradWeights", TRANSPOSED_ATTRIBUTES, 3, 3, 2, HR_OP_NOT_ONNX | HR_OP_GEMM_LIKE,
     PASS(HR_CONV_GRAD_WEIGHTS, true), .is_gradient = true},
    {0},
};
