/* Exporters spell one activation in many ways: factors in any order, halves multiplied or divided,
 * cubes as powers or products. So the spelling is not matched. A group of elementwise nodes that is
 * a function of one value is run on sample points, and compared with each known activation. */
#include <math.h>

#include "base/integer.h"
#include "graph/constant.h"
#include "ops/list.h"
#include "passes/rewrite.h"

enum { MOST_NODES = 14, SAMPLES = 128 };

/* Constants that are rounded to five digits stay within this; the two forms of GELU do not. */
static const float tolerance = 1e-5f;
/* The samples are close together up to here, so a bound beyond it could go unseen. */
static const double largest_bound = 7;

static const char *const smooth_ops[] = {"Add",  "Sub",        "Mul",      "Div",  "Pow",
                                         "Neg",  "Reciprocal", "Exp",      "Log",  "Erf",
                                         "Tanh", "Sigmoid",    "Softplus", "Relu", "HardSigmoid"};
static const char *const bounding_ops[] = {"Clip", "Min", "Max"};

typedef struct candidate {
    const char *op;
    hr_attr attrs[2];
    int attr_count;
} candidate;

static const candidate candidates[] = {
    {"Swish"},
    {"HardSwish"},
    {"Gelu"},
    {"Gelu", {{"approximate", HR_ATTR_TEXT, .text = "tanh"}}, 1},
    {"HardSigmoid",
     {{"alpha", HR_ATTR_FLOAT, .real = 1.0 / 6}, {"beta", HR_ATTR_FLOAT, .real = 0.5}},
     2},
    {"Swish", {{"alpha", HR_ATTR_FLOAT, .real = 1.702}}, 1},
    {"Mish"},
    {"Sigmoid"},
};

typedef struct group {
    const hr_node *nodes[MOST_NODES]; /* from the last to the first */
    int node_count;
    hr_value *sources[2 * MOST_NODES + 2]; /* what they read from outside, constants apart */
    int source_count;
} group;

static bool is_among(const hr_node *node, const char *const *ops, int count) {
    for (int i = 0; i < count; i++)
        if (hr_node_is(node, ops[i])) return true;
    return false;
}

static bool can_join(const hr_node *node) {
    if (!node || node->outputs[0]->tensor.dtype != HR_F32 || node->input_count > 3) return false;
    bool is_bounding = is_among(node, bounding_ops, HR_COUNT_OF(bounding_ops));
    if (!is_bounding && !is_among(node, smooth_ops, HR_COUNT_OF(smooth_ops))) return false;
    for (int i = 0; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        double scalar;
        if (!input) continue;
        if (!input->is_constant) {
            if (input->tensor.shape.rank != node->outputs[0]->tensor.shape.rank ||
                input->tensor.dtype != HR_F32)
                return false;
        } else if (!hr_value_scalar(input, &scalar) ||
                   (is_bounding && fabs(scalar) > largest_bound)) {
            return false;
        }
    }
    return true;
}

static void add_node(group *g, const hr_node *node) {
    g->nodes[g->node_count++] = node;
    for (int i = 0; i < node->input_count; i++) {
        hr_value *input = node->inputs[i];
        bool is_new = input && !input->is_constant;
        for (int k = 0; is_new && k < g->source_count; k++) is_new = g->sources[k] != input;
        if (is_new) g->sources[g->source_count++] = input;
    }
}

static bool is_read_only_by(const group *g, const hr_value *value) {
    for (const hr_use *use = value->uses; use; use = use->next) {
        int n = 0;
        while (n < g->node_count && g->nodes[n] != use->node) n++;
        if (n == g->node_count) return false;
    }
    return true;
}

/* Takes in the producer of a source that nothing outside the group reads. */
static bool grow(group *g) {
    for (int k = 0; g->node_count < MOST_NODES && k < g->source_count; k++) {
        const hr_value *source = g->sources[k];
        if (!can_join(source->producer) || !is_read_only_by(g, source)) continue;
        g->sources[k] = g->sources[--g->source_count];
        add_node(g, source->producer);
        return true;
    }
    return false;
}

static void fill_samples(float *samples) {
    static const float far[] = {9, 12, 17, 25, 40, 1e3f, 1e6f, 0.01f};
    int near = SAMPLES - 2 * HR_COUNT_OF(far);
    for (int i = 0; i < near; i++) samples[i] = 16.0f * ((float)i + 0.37f) / (float)near - 8;
    for (int i = 0; i < 2 * HR_COUNT_OF(far); i++)
        samples[near + i] = i % 2 ? far[i / 2] : -far[i / 2];
}

/* Runs the group on `x`. results[n] is that of nodes[n]. */
static hr_status run_group(const group *g, const hr_tensor *x, hr_tensor *results) {
    for (int n = g->node_count - 1; n >= 0; n--) {
        const hr_node *node = g->nodes[n];
        const hr_tensor *inputs[3] = {0};
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i]) continue;
            inputs[i] = node->inputs[i]->is_constant ? &node->inputs[i]->tensor : x;
            for (int k = n + 1; k < g->node_count; k++)
                if (g->nodes[k]->outputs[0] == node->inputs[i]) inputs[i] = &results[k];
        }
        HR_TRY(hr_evaluate(node, inputs, &results[n]));
    }
    return HR_OK;
}

static hr_status compare(const candidate *known, const hr_tensor *x, const float *got,
                         bool *out_agrees) {
    hr_value *unused = NULL;
    hr_node node = {hr_op_find(known->op), "",
                    .input_count = 1,      .output_count = 1,
                    .outputs = &unused,    .attrs = {known->attrs, known->attr_count}};
    hr_tensor result = {0};
    hr_status status = hr_evaluate(&node, &x, &result);
    const float *expected = result.data;
    *out_agrees = status == HR_OK;
    for (int i = 0; *out_agrees && i < SAMPLES; i++)
        *out_agrees = fabsf(got[i] - expected[i]) <= tolerance * fmaxf(1, fabsf(expected[i]));
    hr_tensor_clear(&result);
    return status;
}

static const candidate *identify(hr_emitter *e, const group *g) {
    float samples[SAMPLES];
    fill_samples(samples);
    hr_tensor x = hr_tensor_describe(HR_F32, &(hr_shape){1, {SAMPLES}}, samples),
              results[MOST_NODES] = {0};
    const candidate *found = NULL;
    hr_status status = run_group(g, &x, results);
    for (int i = 0; status == HR_OK && !found && i < HR_COUNT_OF(candidates); i++) {
        bool agrees;
        status = compare(&candidates[i], &x, results[0].data, &agrees);
        if (agrees) found = &candidates[i];
    }
    for (int n = 0; n < g->node_count; n++) hr_tensor_clear(&results[n]);
    if (status != HR_OK) hr_emit_failure(e, status);
    return found;
}

static bool is_arithmetic(const group *g) {
    enum { ARITHMETIC_OPS = 7 }; /* the first of smooth_ops */
    for (int n = 0; n < g->node_count; n++)
        if (!is_among(g->nodes[n], smooth_ops, ARITHMETIC_OPS)) return false;
    return true;
}

hr_value *hr_recognise_activation(hr_emitter *e, const hr_node *node) {
    if (!can_join(node)) return NULL;
    group g = {0};
    add_node(&g, node);
    while (grow(&g)) {
        const candidate *found = g.source_count == 1 && !is_arithmetic(&g) ? identify(e, &g) : NULL;
        if (found)
            return hr_emit(e, found->op, HR_IN(g.sources[0]),
                           (hr_attrs){found->attrs, found->attr_count});
    }
    return NULL;
}
