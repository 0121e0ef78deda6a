#include "passes/normal_form.h"

#include <math.h>

#include "base/integer.h"
#include "ops/activation.h"
#include "tensor/copy.h"

/* Source code has these to five digits or more. Inside a curve that moves the result by less than
 * 1e-5, and f16 by less than 1e-4. A sixth scales the whole result, so it needs six digits. */
static const struct {
    double exact, width;
    bool may_be_f16;
} known_constants[] = {
    {M_SQRT2, 2e-5, true},
    {M_SQRT1_2, 2e-5, true},
    {HR_GELU_LINEAR, 2e-5, true},
    {2 * HR_GELU_LINEAR, 2e-5, true},
    {HR_GELU_CUBIC, 2e-7, true},
    {HR_GELU_LINEAR * HR_GELU_CUBIC, 2e-5, true},
    {2 * HR_GELU_LINEAR * HR_GELU_CUBIC, 2e-5, true},
    {HR_QUICK_GELU, 2e-7, true},
    {1.0 / 6, 2.5e-6, false},
};

/* Factors beyond this could overflow or underflow on the way, which a form does not show. */
static const double largest_factor = 1e3;

static double rounded_to_f16(double value) {
    uint16_t half;
    hr_convert(&half, HR_F16, &value, HR_F64, 1);
    hr_convert(&value, HR_F64, &half, HR_F16, 1);
    return value;
}

hr_form hr_form_of_variable(void) {
    return (hr_form){{{0, 1}}};
}

hr_form hr_form_of_constant(double value) {
    double size = fabs(value);
    for (int i = 0; i < HR_COUNT_OF(known_constants); i++) {
        double exact = known_constants[i].exact;
        if (fabs(size - exact) <= known_constants[i].width * exact ||
            (known_constants[i].may_be_f16 && size == rounded_to_f16(exact)))
            return (hr_form){{{copysign(exact, value)}}, .is_coarse = (float)size != (float)exact};
    }
    return (hr_form){{{value}}};
}

static bool is_single_term(const hr_polynomial *p, int degree) {
    for (int i = 0; i <= HR_HIGHEST_DEGREE; i++)
        if ((p->at[i] != 0) != (i == degree)) return false;
    return true;
}

static bool is_zero(const hr_polynomial *p) {
    return is_single_term(p, -1);
}

static bool is_constant(const hr_form *f) {
    return f->curve == HR_CURVE_NONE && is_single_term(&f->addend, 0);
}

/* Whether it is the curve alone, times a constant. */
static bool is_scaled_curve(const hr_form *f, hr_curve curve) {
    return f->curve == curve && is_zero(&f->addend) && is_single_term(&f->factor, 0);
}

static bool add_terms(hr_polynomial *sum, const hr_polynomial *terms) {
    for (int i = 0; i <= HR_HIGHEST_DEGREE; i++) {
        if (sum->at[i] != 0 && terms->at[i] != 0) return false;
        sum->at[i] += terms->at[i];
    }
    return true;
}

/* Multiplies by scale x^degree. */
static bool scale_terms(hr_polynomial *p, double scale, int degree) {
    hr_polynomial product = {0};
    for (int i = 0; i <= HR_HIGHEST_DEGREE; i++) {
        if (p->at[i] == 0) continue;
        double term = p->at[i] * scale;
        if (i + degree > HR_HIGHEST_DEGREE ||
            !(fabs(term) <= largest_factor && fabs(term) >= 1 / largest_factor))
            return false;
        product.at[i + degree] = term;
    }
    *p = product;
    return true;
}

static bool scale(hr_form *f, double by, int degree) {
    return scale_terms(&f->addend, by, degree) && scale_terms(&f->factor, by, degree);
}

static bool add(hr_form a, hr_form b, hr_form *out) {
    *out = a.curve ? a : b;
    return !(a.curve && b.curve) && add_terms(&out->addend, a.curve ? &b.addend : &a.addend);
}

/* One of the two must be a single power of x. */
static bool multiply(hr_form a, hr_form b, hr_form *out) {
    for (int side = 0; side < 2; side++) {
        const hr_form *single = side ? &a : &b;
        *out = side ? b : a;
        for (int degree = 0; !single->curve && degree <= HR_HIGHEST_DEGREE; degree++)
            if (is_single_term(&single->addend, degree))
                return scale(out, single->addend.at[degree], degree);
    }
    return false;
}

static bool apply(hr_curve curve, hr_form f, hr_form *out) {
    *out = (hr_form){.factor = {{1}}, .argument = f.addend, .curve = curve};
    return !f.curve;
}

static bool is_one_plus_exp(const hr_form *f) {
    return f->curve == HR_CURVE_EXP && is_single_term(&f->addend, 0) && f->addend.at[0] == 1 &&
           is_single_term(&f->factor, 0) && f->factor.at[0] == 1;
}

static bool invert(hr_form f, hr_form *out) {
    if (is_constant(&f)) {
        *out = (hr_form){{{1 / f.addend.at[0]}}};
        return true;
    }
    return is_one_plus_exp(&f) && scale_terms(&f.argument, -1, 0) &&
           apply(HR_CURVE_SIGMOID, (hr_form){f.argument}, out);
}

/* Bounds round a clip only narrow it. */
static bool clip(hr_form f, double low, double high, hr_form *out) {
    if (!f.curve) {
        *out = (hr_form){.factor = {{1}}, f.addend, HR_CURVE_CLIP, low, high};
        return low < high;
    }
    if (!is_scaled_curve(&f, HR_CURVE_CLIP) || f.factor.at[0] < 0 || !(low < high)) return false;
    *out = f;
    out->low = fmax(f.low, low / f.factor.at[0]);
    out->high = fmin(f.high, high / f.factor.at[0]);
    return out->low < out->high;
}

static bool bound(const hr_node *node, const hr_form *in, hr_form *out) {
    double limit;
    int side = hr_value_scalar(node->inputs[1], &limit) ? 0 : 1;
    if (side && !hr_value_scalar(node->inputs[0], &limit)) return false;
    return hr_node_is(node, "Max") ? clip(in[side], limit, INFINITY, out)
                                   : clip(in[side], -INFINITY, limit, out);
}

static bool form_of_binary(const hr_node *node, const hr_form *in, hr_form *out) {
    hr_form second = in[1];
    if (hr_node_is(node, "Add")) return add(in[0], second, out);
    if (hr_node_is(node, "Sub")) return scale(&second, -1, 0) && add(in[0], second, out);
    if (hr_node_is(node, "Mul")) return multiply(in[0], second, out);
    if (hr_node_is(node, "Div")) return invert(in[1], &second) && multiply(in[0], second, out);
    if (hr_node_is(node, "Min") || hr_node_is(node, "Max")) return bound(node, in, out);
    return false;
}

static bool form_of_activation(hr_activation activation, hr_form f, hr_form *out) {
    switch (activation.kind) {
    case HR_ACT_LINEAR:
        return scale(&f, activation.alpha, 0) && add(f, (hr_form){{{activation.beta}}}, out);
    case HR_ACT_SQUARE:
        return multiply(f, f, out);
    case HR_ACT_CUBE:
        return multiply(f, f, out) && multiply(f, *out, out);
    case HR_ACT_RECIPROCAL:
        return invert(f, out);
    case HR_ACT_RELU:
        return clip(f, 0, INFINITY, out);
    case HR_ACT_CLIP:
        return clip(f, activation.alpha, activation.beta, out);
    case HR_ACT_HARD_SIGMOID: {
        hr_form slope = hr_form_of_constant(activation.alpha);
        bool has_form = multiply(f, slope, &f) && add(f, (hr_form){{{activation.beta}}}, &f) &&
                        clip(f, 0, 1, out);
        out->is_coarse = slope.is_coarse;
        return has_form;
    }
    case HR_ACT_LOG:
        return is_one_plus_exp(&f) && apply(HR_CURVE_SOFTPLUS, (hr_form){f.argument}, out);
    case HR_ACT_TANH:
        if (is_scaled_curve(&f, HR_CURVE_SOFTPLUS) && f.factor.at[0] == 1)
            return apply(HR_CURVE_TANH_OF_SOFTPLUS, (hr_form){f.argument}, out);
        return apply(HR_CURVE_TANH, f, out);
    case HR_ACT_ERF:
        return apply(HR_CURVE_ERF, f, out);
    case HR_ACT_SIGMOID:
        return apply(HR_CURVE_SIGMOID, f, out);
    case HR_ACT_EXP:
        return apply(HR_CURVE_EXP, f, out);
    case HR_ACT_SOFTPLUS:
        return apply(HR_CURVE_SOFTPLUS, f, out);
    default:
        return false;
    }
}

bool hr_form_of_node(const hr_node *node, const hr_form *inputs, hr_form *out_form) {
    hr_activation activation;
    *out_form = (hr_form){0};
    bool has_form =
        hr_activation_of(node, &activation)
            ? form_of_activation(activation, inputs[0], out_form)
            : node->input_count == 2 && node->inputs[1] && form_of_binary(node, inputs, out_form);
    for (int i = 0; i < node->input_count; i++) out_form->is_coarse |= inputs[i].is_coarse;
    return has_form;
}
