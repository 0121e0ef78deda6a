/* Exporters spell one activation in many ways: factors in any order, halves multiplied or divided,
 * cubes as powers or products. So a group of elementwise nodes that is a function of one value is
 * brought into a normal form, and that is compared with the form of each known activation. */
#include <math.h>

#include "passes/normal_form.h"
#include "passes/rewrite.h"

enum { MOST_NODES = 14, MOST_INPUTS = 3 };

typedef struct group {
    const hr_node *nodes[MOST_NODES]; /* from the last to the first */
    int node_count;
    hr_value *sources[MOST_INPUTS * MOST_NODES]; /* what they read from outside, constants apart */
    int source_count;
} group;

static bool can_join(const hr_node *node) {
    if (!node || !(node->op->flags & HR_OP_ELEMENTWISE) ||
        node->outputs[0]->tensor.dtype != HR_F32 || node->input_count > MOST_INPUTS)
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        double scalar;
        if (!input) continue;
        if (input->is_constant ? !hr_value_scalar(input, &scalar)
                               : input->tensor.shape.rank != node->outputs[0]->tensor.shape.rank ||
                                     input->tensor.dtype != HR_F32)
            return false;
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

/* The form of the group's result, as a function of its one source. */
static bool form_of_group(const group *g, hr_form *out_form) {
    hr_form results[MOST_NODES];
    for (int n = g->node_count - 1; n >= 0; n--) {
        const hr_node *node = g->nodes[n];
        hr_form inputs[MOST_INPUTS] = {0};
        for (int i = 0; i < node->input_count; i++) {
            double scalar;
            inputs[i] = hr_value_scalar(node->inputs[i], &scalar) ? hr_form_of_constant(scalar)
                                                                  : hr_form_of_variable();
            for (int k = n + 1; k < g->node_count; k++)
                if (g->nodes[k]->outputs[0] == node->inputs[i]) inputs[i] = results[k];
        }
        if (!hr_form_of_node(node, inputs, &results[n])) return false;
    }
    *out_form = results[0];
    return true;
}

/* Forms are worked out in f64, from constants that are exact or have been restored. */
static bool is_equal(double a, double b) {
    return a == b || fabs(a - b) <= 1e-12 * fabs(b);
}

/* A function between 0 and 1, which an activation is, or multiplies x by. */
typedef struct gate {
    hr_curve curve;
    double offset, scale; /* offset + scale curve(argument) */
    hr_polynomial argument;
    double low, high;
    bool is_times_x;
} gate;

static bool find_gate(const hr_form *form, gate *out_gate) {
    int degree = form->factor.at[1] != 0;
    for (int i = 0; i <= HR_HIGHEST_DEGREE; i++)
        if (i != degree && (form->factor.at[i] != 0 || form->addend.at[i] != 0)) return false;
    *out_gate = (gate){form->curve,
                       form->addend.at[degree],
                       form->factor.at[degree],
                       form->argument,
                       form->low,
                       form->high,
                       degree == 1};
    bool is_odd = form->curve == HR_CURVE_ERF || form->curve == HR_CURVE_TANH;
    if (!is_odd || out_gate->scale > 0) return true;
    out_gate->scale = -out_gate->scale;
    for (int i = 0; i <= HR_HIGHEST_DEGREE; i++) out_gate->argument.at[i] *= -1;
    return true;
}

/* Whether it is curve(linear x + cubic x^3), brought between 0 and 1. */
static bool is_gate(const gate *g, hr_curve curve, double linear, double cubic) {
    bool is_odd = curve == HR_CURVE_ERF || curve == HR_CURVE_TANH;
    const double *at = g->argument.at;
    return g->curve == curve && is_equal(g->offset, is_odd ? 0.5 : 0) &&
           is_equal(g->scale, is_odd ? 0.5 : 1) && at[0] == 0 && is_equal(at[1], linear) &&
           at[2] == 0 && is_equal(at[3], cubic);
}

static bool is_hard_gate(const gate *g) {
    const double *at = g->argument.at;
    return g->curve == HR_CURVE_CLIP && is_equal(g->scale * g->low, -g->offset) &&
           is_equal(g->offset + g->scale * g->high, 1) &&
           is_equal(g->offset + g->scale * at[0], 0.5) && is_equal(g->scale * at[1], 1.0 / 6) &&
           at[2] == 0 && at[3] == 0;
}

static hr_value *emit_gated(hr_emitter *e, const gate *g, hr_value *x) {
    const double linear = HR_GELU_LINEAR, cubic = HR_GELU_LINEAR * HR_GELU_CUBIC;
    if (is_gate(g, HR_CURVE_SIGMOID, 1, 0)) return hr_emit_unary(e, "Swish", x);
    if (is_gate(g, HR_CURVE_SIGMOID, HR_QUICK_GELU, 0))
        return hr_emit(e, "Swish", HR_IN(x), HR_ATTRS(hr_float("alpha", HR_QUICK_GELU)));
    if (is_gate(g, HR_CURVE_ERF, M_SQRT1_2, 0)) return hr_emit_unary(e, "Gelu", x);
    if (is_gate(g, HR_CURVE_TANH, linear, cubic) ||
        is_gate(g, HR_CURVE_SIGMOID, 2 * linear, 2 * cubic))
        return hr_emit(e, "Gelu", HR_IN(x), HR_ATTRS(hr_text("approximate", "tanh")));
    if (is_gate(g, HR_CURVE_TANH_OF_SOFTPLUS, 1, 0)) return hr_emit_unary(e, "Mish", x);
    return is_hard_gate(g) ? hr_emit_unary(e, "HardSwish", x) : NULL;
}

static hr_value *emit_activation(hr_emitter *e, const group *g) {
    hr_form form;
    gate found;
    if (!form_of_group(g, &form) || !find_gate(&form, &found)) return NULL;
    hr_value *x = g->sources[0];
    if (found.is_times_x) return emit_gated(e, &found, x);
    /* A gate that stops just short of 1 may be meant to. */
    if (form.is_coarse) return NULL;
    if (is_gate(&found, HR_CURVE_SIGMOID, 1, 0)) return hr_emit_unary(e, "Sigmoid", x);
    if (!is_hard_gate(&found)) return NULL;
    return hr_emit(e, "HardSigmoid", HR_IN(x),
                   HR_ATTRS(hr_float("alpha", 1.0 / 6), hr_float("beta", 0.5)));
}

hr_value *hr_recognise_activation(hr_emitter *e, const hr_node *node) {
    if (!can_join(node)) return NULL;
    group g = {0};
    add_node(&g, node);
    hr_value *found = NULL;
    while (!found && grow(&g))
        if (g.source_count == 1) found = emit_activation(e, &g);
    return found;
}
