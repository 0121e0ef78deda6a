/* The two steps that run as attention: the operator, and MatMul, any scaling and masking, Softmax
 * and MatMul. Ports 0 and 1 are the queries and the keys. */
#include <math.h>

#include "kernels/simd/attention.h"

typedef struct params {
    hr_eltwise scores;
    int ports[HR_ATTENTION_INPUTS];
    bool zeroes_nan; /* as PyTorch does, for a query whose keys are all masked */
} params;

typedef struct state {
    hr_attention_job job;
    hr_bound_eltwise scores;
    float scale, softcap;
    const hr_tensor *mask;
} state;

static const hr_tensor *input_of(const hr_binding *binding, int input) {
    const int port = ((const params *)binding->step->params)->ports[input];
    return port == HR_NO_PORT ? NULL : binding->in[port];
}

static hr_status run(const hr_binding *binding) {
    hr_attention_job *job = &((state *)binding->state)->job;
    job->tensors[HR_OF_RESULT] = binding->out[0];
    for (int i = HR_ATTENTION_QUERY; i <= HR_ATTENTION_VALUE; i++)
        job->tensors[HR_OF_QUERIES + i] = input_of(binding, i);
    job->scratch = binding->scratch;
    hr_run_attention(job);
    return HR_OK;
}

static void plan(hr_binding *binding, const hr_tensor *const *tensors, bool are_keys_transposed) {
    state *s = binding->state;
    hr_walk_matrices(&s->job.heads, tensors, HR_ATTENTION_TENSORS);
    for (int i = 0; i < HR_ATTENTION_TENSORS; i++) {
        const int turned = i == HR_OF_KEYS && are_keys_transposed,
                  last = tensors[i]->shape.rank - 1;
        s->job.pitches[i] = tensors[i]->strides[last - 1 + turned];
        s->job.steps[i] =
            tensors[i]->shape.dims[last - turned] > 1 ? tensors[i]->strides[last - turned] : 1;
    }
    s->job.owner = s;
    hr_plan_attention(&s->job);
    binding->scratch_bytes = s->job.scratch_bytes;
}

/* ---- MatMul, Softmax and MatMul ---- */

/* Adds Where(IsNaN(p), 0, p) if that is all that reads the step's result p. */
static bool claim_nan_guard(hr_step *step) {
    const hr_value *weights = hr_step_result(step);
    const hr_use *first = weights->uses, *second = first ? first->next : NULL;
    if (!second || second->next) return false;
    hr_node *test = hr_node_is(first->node, "IsNaN") ? first->node : second->node,
            *where = test == first->node ? second->node : first->node;
    double replacement;
    if (!hr_node_is(test, "IsNaN") || !hr_node_is(where, "Where") ||
        hr_value_sole_user(test->outputs[0]) != where)
        return false;
    if (!hr_value_scalar(where->inputs[1], &replacement) || replacement != 0 ||
        where->inputs[2] != weights)
        return false;
    if (!hr_step_may_join(step, test) || !hr_step_may_join(step, where) ||
        step->node_count + 2 >= HR_STEP_NODES)
        return false;
    hr_step_add_node(step, test);
    hr_step_add_node(step, where);
    return true;
}

/* No softmax can tell a quotient from a product with the reciprocal, which is far quicker. */
static void multiply_for_division(const hr_step *step, hr_eltwise *program) {
    for (hr_instruction *i = program->code; i < program->code + program->length; i++) {
        double divisor;
        if (i->opcode == HR_COMBINE && i->kind == HR_POST_DIV && i->sources[1] < HR_SUMS &&
            hr_value_scalar(step->inputs[program->ports[i->sources[1]]].value, &divisor) &&
            isnormal((float)(1 / divisor)))
            *i = (hr_instruction){HR_ACTIVATE,
                                  {i->sources[0], HR_NO_SOURCE, HR_NO_SOURCE},
                                  .activation = {HR_ACT_LINEAR, (float)(1 / divisor), -0.0f},
                                  .block = i->block};
    }
}

static bool accepts_products(hr_step *step) {
    params *p = step->params;
    hr_node *node = step->nodes[0];
    int rank = node->outputs[0]->tensor.shape.rank;
    if (node->inputs[0]->tensor.dtype != HR_F32 || node->inputs[1]->is_constant || rank < 2)
        return false;
    if (node->inputs[0]->tensor.shape.rank != rank || node->inputs[1]->tensor.shape.rank != rank)
        return false;
    for (int i = 0; i < 2; i++) p->ports[i] = hr_step_add_input(step, node->inputs[i]);
    hr_claim_epilogue(step, NULL, rank - 1, 0, &p->scores);
    hr_node *softmax = hr_step_follower(step);
    if (!hr_node_is(softmax, "Softmax") || (hr_attr_int(softmax, "axis", -1) + 1) % rank != 0)
        return false;
    hr_step_add_node(step, softmax);
    if (!p->scores.rounds) multiply_for_division(step, &p->scores);
    p->zeroes_nan = claim_nan_guard(step);
    hr_node *mix = hr_step_follower(step);
    if (!hr_node_is(mix, "MatMul") || mix->inputs[0] != hr_step_result(step) ||
        mix->inputs[1]->tensor.shape.rank != rank)
        return hr_step_decline(step, "the softmax does not go into one product alone");
    p->ports[HR_ATTENTION_VALUE] = hr_step_add_input(step, mix->inputs[1]);
    hr_step_add_node(step, mix);
    return true;
}

/* The result takes the format of the queries, which undoes the split into heads for free. */
static void lay_out_products(hr_step *step) {
    const params *p = step->params;
    hr_want_contiguous_rows(&step->inputs[HR_ATTENTION_QUERY]);
    hr_want_unblocked(&step->inputs[HR_ATTENTION_KEY]);
    hr_want_unblocked(&step->inputs[p->ports[HR_ATTENTION_VALUE]]);
    hr_lay_out_eltwise(step, &p->scores, HR_ROW_MAJOR_FORMAT);
    step->outputs[0].format = step->inputs[HR_ATTENTION_QUERY].format;
}

static void run_program(const hr_attention_job *job, int64_t head, hr_rows scores, hr_region r) {
    r.row += head * job->sizes.queries;
    hr_run_epilogue(&((const state *)job->owner)->scores, scores, r);
}

static hr_status reshape_products(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    const hr_shape *scores = &binding->calls[0].out[0]->shape, *out = &binding->out[0]->shape;
    const int last = out->rank - 1;
    const int64_t heads = hr_shape_product(out, 0, last - 1);
    if (heads != hr_shape_product(scores, 0, last - 1))
        return hr_fail(HR_UNSUPPORTED, "the mask or the values broadcast the scores");
    HR_TRY(hr_bind_epilogue(binding, &p->scores, &s->scores));
    s->job.sizes = (hr_attention){
        {.scale = 1, .left_window = -1, .right_window = -1, .guard = HR_ZERO_NO_ROWS},
        .batch = 1,
        .heads = heads,
        .kv_heads = heads,
        .queries = scores->dims[last - 1],
        .keys = scores->dims[last],
        .size = binding->in[0]->shape.dims[last],
        .value_size = out->dims[last],
        .masked_keys = scores->dims[last]};
    s->job.guards_weights = p->zeroes_nan;
    s->job.adjust = run_program;
    plan(binding,
         (const hr_tensor *const[]){binding->out[0], binding->in[0], binding->in[1],
                                    input_of(binding, HR_ATTENTION_VALUE)},
         true);
    return HR_OK;
}

const hr_kernel hr_simd_attention_kernel = {
    .name = "simd_attention",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MatMul", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts_products,
    .lay_out = lay_out_products,
    .reshape = reshape_products,
    .run = run,
};

/* ---- The operator ---- */

static bool accepts_operator(hr_step *step) {
    params *p = step->params;
    const hr_node *node = step->nodes[0];
    const hr_value *mask = hr_node_input(node, HR_ATTENTION_MASK);
    const hr_dtype keys = node->inputs[HR_ATTENTION_KEY]->tensor.dtype;
    if (!hr_simd_takes_type(step)) return false;
    if ((keys != HR_F32 && keys != HR_F16) ||
        (mask && mask->tensor.dtype != HR_F32 && mask->tensor.dtype != HR_BOOL))
        return hr_step_decline(step, "it takes keys of f32 or f16, and a mask of f32 or bool");
    for (int i = 0; i < HR_ATTENTION_INPUTS; i++)
        p->ports[i] =
            hr_node_input(node, i) ? hr_step_add_input(step, node->inputs[i]) : HR_NO_PORT;
    return true;
}

static void lay_out_operator(hr_step *step) {
    for (int i = 0; i < step->input_count; i++)
        if (step->inputs[i].value->tensor.shape.rank) hr_want_contiguous_rows(&step->inputs[i]);
    step->outputs[0].format = step->inputs[HR_ATTENTION_QUERY].format;
}

static void cap_and_mask(const hr_attention_job *job, int64_t head, hr_rows scores, hr_region r) {
    const state *s = job->owner;
    const hr_simd *simd = job->simd;
    const float before = s->softcap > 0 ? s->scale / s->softcap : s->scale;
    simd->activate((hr_activation){HR_ACT_LINEAR, before}, scores, scores, r.rows, r.columns);
    if (s->softcap > 0) {
        simd->activate((hr_activation){HR_ACT_TANH}, scores, scores, r.rows, r.columns);
        simd->activate((hr_activation){HR_ACT_LINEAR, s->softcap}, scores, scores, r.rows,
                       r.columns);
    }
    if (!s->mask) return;
    const int64_t pitch = hr_attention_stride(s->mask, 2), step = hr_attention_stride(s->mask, 3),
                  start = head / job->sizes.heads * hr_attention_stride(s->mask, 0) +
                          head % job->sizes.heads * hr_attention_stride(s->mask, 1) +
                          r.row * pitch + r.column * step;
    if (s->mask->dtype == HR_F32)
        simd->combine(HR_POST_ADD, scores, scores,
                      (hr_rows){(float *)s->mask->data + start, pitch, step}, r.rows, r.columns);
    for (int64_t i = 0; s->mask->dtype == HR_BOOL && i < r.rows; i++) {
        const uint8_t *restrict is_seen = (const uint8_t *)s->mask->data + start + i * pitch;
        float *restrict row = scores.data + i * scores.pitch;
        for (int64_t k = 0; k < r.columns; k++) row[k] += is_seen[step ? k : 0] ? 0 : -INFINITY;
    }
}

static hr_status reshape_operator(hr_binding *binding) {
    state *s = binding->state;
    hr_attention *a = &s->job.sizes;
    *a = hr_attention_of(binding->calls);
    a->key_counts = input_of(binding, HR_ATTENTION_KEY_COUNTS);
    a->query_starts = input_of(binding, HR_ATTENTION_QUERY_STARTS);
    s->mask = input_of(binding, HR_ATTENTION_MASK);
    s->scale = (float)a->settings.scale;
    s->softcap = (float)a->settings.softcap;
    if (s->mask || s->softcap > 0 || !(s->scale > 0)) {
        s->job.adjust = cap_and_mask;
        a->settings.scale = 1;
    }
    s->job.has_halves = binding->in[HR_ATTENTION_KEY]->dtype == HR_F16;
    /* The heads become [kv_heads, group], and the keys and values broadcast over the second. */
    hr_tensor split[HR_ATTENTION_TENSORS];
    for (int i = 0; i < HR_ATTENTION_TENSORS; i++) {
        const hr_tensor *whole =
            i == HR_OF_RESULT ? binding->out[0] : binding->in[i - HR_OF_QUERIES];
        const int64_t *dims = whole->shape.dims, *strides = whole->strides,
                      group = dims[1] / a->kv_heads;
        split[i] = (hr_tensor){
            .shape = {5, {dims[0], a->kv_heads, group, dims[2], dims[3]}},
            .strides = {strides[0], group * strides[1], strides[1], strides[2], strides[3]}};
    }
    plan(binding, (const hr_tensor *const[]){split, split + 1, split + 2, split + 3}, false);
    return HR_OK;
}

const hr_kernel hr_simd_attention_operator_kernel = {
    .name = "simd_attention",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){HR_ATTENTION, NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts_operator,
    .lay_out = lay_out_operator,
    .reshape = reshape_operator,
    .run = run,
};
