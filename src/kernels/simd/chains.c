/* The kernels whose step is a chain of stages: one convolution, one pool, or several of either with
 * the elementwise nodes between them. */
#include <stddef.h>

#include "kernels/simd/bands.h"
#include "kernels/simd/conv.h"
#include "kernels/simd/winograd.h"
#include "tensor/layout.h"

enum { NODES_FOR_A_STAGE = 6 }; /* room for its epilogue */

typedef struct params {
    int count;
    bool has_prologue;
    const hr_stage_kind *kinds[HR_MOST_STAGES];
    hr_eltwise programs[HR_MOST_STAGES + 1]; /* the stages' epilogues, and then the prologue */
} params;

typedef struct state {
    hr_bands bands;
    hr_bound_eltwise prologue;
} state;

static bool claim_alone(hr_step *step, const hr_stage_kind *kind) {
    params *p = step->params;
    p->kinds[p->count++] = kind;
    if (hr_node_is(step->nodes[0], "ConvGradInput") &&
        !hr_window_has_only(step->nodes[0], "strides", 1))
        return false;
    return hr_claim_conv(step, kind->abilities, p->programs);
}

static bool accepts_direct(hr_step *step) {
    return claim_alone(step, &hr_gemm_stage);
}

static bool accepts_sliding(hr_step *step) {
    return hr_suits_sliding(step->nodes[0]) && claim_alone(step, &hr_sliding_stage);
}

/* The node is the step's last. */
static void add_stage(hr_step *step, const hr_stage_kind *kind) {
    params *p = step->params;
    p->kinds[p->count] = kind;
    hr_claim_epilogue(step, hr_node_input(step->nodes[step->node_count - 1], 2), 1, kind->abilities,
                      &p->programs[p->count++]);
}

static bool accepts_pool(hr_step *step) {
    const char *refusal = hr_pool_refusal(step->nodes[0]);
    if (!hr_simd_takes_images(step)) return false;
    if (refusal) return hr_step_decline(step, refusal);
    hr_step_add_input(step, step->nodes[0]->inputs[0]);
    add_stage(step, &hr_pool_stage);
    return true;
}

/* The kind of a node that can be a stage of a longer chain, or NULL. */
static const hr_stage_kind *kind_of(const hr_node *node, const hr_value *input) {
    if (!node || node->inputs[0] != input || input->tensor.dtype != HR_F32 ||
        input->tensor.shape.rank != 4)
        return NULL;
    if (hr_node_is(node, "MaxPool") || hr_node_is(node, "AveragePool"))
        return hr_pool_refusal(node) ? NULL : &hr_pool_stage;
    if (!hr_node_is(node, "Conv") || !node->inputs[1]->is_constant || hr_suits_winograd(node) ||
        hr_suits_winograd_1d(node))
        return NULL;
    if (hr_suits_sliding(node)) return &hr_sliding_stage;
    return hr_attr_int(node, "group", 1) == 1 ? &hr_gemm_stage : NULL;
}

static bool is_pointwise(const hr_node *conv) {
    return hr_shape_product(&conv->inputs[1]->tensor.shape, 2, 4) == 1 &&
           hr_window_has_only(conv, "strides", 1) && hr_window_has_only(conv, "pads", 0);
}

static bool accepts_chain(hr_step *step) {
    params *p = step->params;
    hr_node *node = step->nodes[0];
    hr_eltwise *last = &p->programs[HR_MOST_STAGES];
    if (step->preferred_layout != HR_CHANNELS_LAST || node->outputs[0]->tensor.shape.rank != 4 ||
        !node->input_count)
        return false;
    const hr_stage_kind *kind = node->inputs[0] ? kind_of(node, node->inputs[0]) : NULL;
    if (kind) {
        hr_step_add_input(step, node->inputs[0]);
        add_stage(step, kind);
        last = p->programs;
    } else if (!(p->has_prologue = hr_claim_eltwise(step, 0, last))) {
        return false;
    }
    while (p->count < HR_MOST_STAGES && !last->rounds &&
           step->node_count + NODES_FOR_A_STAGE <= HR_STEP_NODES) {
        node = hr_step_follower(step);
        kind = kind_of(node, hr_step_result(step));
        if (!kind || (p->count == 0 && (kind != &hr_gemm_stage || !is_pointwise(node)))) break;
        hr_step_add_node(step, node);
        last = &p->programs[p->count];
        add_stage(step, kind);
    }
    return p->count + p->has_prologue > 1;
}

static void lay_out(hr_step *step) {
    const params *p = step->params;
    const hr_node *node = step->nodes[0];
    hr_step_port *x = &step->inputs[0];
    const hr_format format = step->outputs[0].format = hr_channels_last(step->outputs[0].value);
    for (int i = 0; i + 1 < p->count; i++) hr_lay_out_eltwise(step, &p->programs[i], format);
    hr_lay_out_epilogue(step, &p->programs[p->count - 1], format);
    hr_leave_gaps(step);
    if (p->has_prologue) {
        const hr_eltwise *prologue = &p->programs[HR_MOST_STAGES];
        hr_lay_out_eltwise(step, prologue, format);
        for (int i = 0; i < prologue->operand_count; i++) step->inputs[i].takes_gaps = true;
        return;
    }
    if (p->kinds[0] != &hr_pool_stage && !hr_conv_weights(node)->is_constant)
        step->inputs[1].format = HR_ROW_MAJOR_FORMAT;
    x->takes_gaps = p->kinds[0] != &hr_gemm_stage;
    if (p->kinds[0] == &hr_gemm_stage)
        x->format = hr_format_before_padding(x);
    else if (p->kinds[0] == &hr_pool_stage || hr_attr_int(node, "group", 1) > 1 || x->format.block)
        x->format = format;
}

static hr_tensor channels_last(const hr_shape *shape) {
    hr_tensor tensor = hr_tensor_describe(HR_F32, shape, NULL);
    hr_tensor_set_format(&tensor, hr_format_of_layout(HR_CHANNELS_LAST, shape->rank));
    return tensor;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    hr_bands *bands = &s->bands;
    bands->images = binding->out[0]->shape.dims[0];
    for (; bands->stage_count < p->count; bands->stage_count++) {
        const int i = bands->stage_count;
        const hr_tensor inner = channels_last(&binding->calls[p->programs[i].node].in[0]->shape);
        hr_stage *stage = bands->stages[i] = hr_pool_alloc(binding->pool, 1, p->kinds[i]->size);
        if (!stage) return HR_NO_MEMORY;
        if (hr_shape_count(&inner.shape) == 0)
            return hr_fail(HR_UNSUPPORTED, "a stage has no input");
        stage->kind = p->kinds[i];
        if (i == 0 && p->has_prologue) {
            hr_bind_eltwise(binding, &p->programs[HR_MOST_STAGES], &inner.shape, 1, &s->prologue);
            stage->prologue = &s->prologue;
        }
        HR_TRY(hr_bind_epilogue(binding, &p->programs[i], &stage->epilogue));
        HR_TRY(
            stage->kind->prepare(binding, stage, i || p->has_prologue ? &inner : binding->in[0]));
    }
    hr_plan_bands(bands);
    binding->scratch_bytes = bands->scratch_bytes;
    if (p->count > 1)
        binding->implementation = bands->sweep_count == 1         ? "fused"
                                  : bands->sweep_count < p->count ? "partly fused"
                                                                  : "stage by stage";
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    const state *s = binding->state;
    hr_run_bands(&s->bands, s->bands.stages[0]->prologue ? NULL : binding->in[0],
                 binding->out[0]->data, binding->scratch);
    return HR_OK;
}

#define CHAIN_KERNEL(kernel_name, function, size, ...)                                             \
    {                                                                                              \
        .name = (kernel_name), .provider = HR_PROVIDER_SIMD, .ops = __VA_ARGS__,                   \
        .params_size = (size), .state_size = sizeof(state), .accepts = (function),                 \
        .lay_out = lay_out, .reshape = reshape, .run = run                                         \
    }
#define ONE_STAGE offsetof(params, programs[1])

const hr_kernel hr_simd_bands_kernel =
                    CHAIN_KERNEL("simd_bands", accepts_chain, sizeof(params), NULL),
                hr_simd_conv_kernel =
                    CHAIN_KERNEL("simd_conv", accepts_direct, ONE_STAGE,
                                 (const char *const[]){"Conv", "ConvGradInput", NULL}),
                hr_simd_sliding_kernel =
                    CHAIN_KERNEL("simd_sliding", accepts_sliding, ONE_STAGE,
                                 (const char *const[]){"Conv", "ConvGradInput", NULL}),
                hr_simd_pool_kernel =
                    CHAIN_KERNEL("simd_pool", accepts_pool, ONE_STAGE,
                                 (const char *const[]){"MaxPool", "AveragePool", NULL});
