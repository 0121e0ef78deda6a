/* PaddleSlim's simulated quantization, which rounds floats and leaves them floats. */
#include <math.h>

#include "formats/paddle/translation.h"

static double largest_level(hr_pd_translation *t) {
    return exp2(hr_get_real(t->attrs, "bit_length", 8) - 1) - 1;
}

/* A scale for each slice along `quant_axis`, or one for all, lined up with `x`. */
static hr_value *line_up(hr_pd_translation *t, hr_value *scales, hr_value *x) {
    int64_t axis = hr_get_int(t->attrs, "quant_axis", -1);
    int rank = hr_pd_rank(t, x);
    return axis < 0 ? scales : hr_pd_extend(t, scales, rank - hr_pd_axis(t, axis, rank));
}

static hr_value *to_levels(hr_pd_translation *t, hr_value *x, hr_value *scale, int64_t round_type) {
    hr_emitter *e = t->e;
    double top = largest_level(t);
    hr_value *inverse = hr_emit_unary(e, "Reciprocal", with_number(e, "Max", scale, 1e-30));
    hr_value *levels = multiply(e, x, times(e, inverse, top));
    if (round_type == 0) return hr_emit_clip(e, hr_emit_unary(e, "Round", levels), -top - 1, top);
    return hr_emit_round_away(e, hr_emit_clip(e, levels, -top, top));
}

static hr_value *from_levels(hr_pd_translation *t, hr_value *levels, hr_value *scale) {
    return multiply(t->e, hr_emit_cast(t->e, levels, scale->tensor.dtype),
                    with_number(t->e, "Div", scale, largest_level(t)));
}

/* Without a stored scale it is the largest magnitude. The variant is set for one per channel. */
static hr_value *fake_quantize(hr_pd_translation *t, hr_value *x) {
    hr_value *scale = hr_pd_optional(t, "InScale");
    if (!scale) {
        int64_t axes[HR_MAX_RANK],
            kept = t->rule->variant ? hr_get_int(t->attrs, "quant_axis", 0) : -1;
        int count = 0;
        for (int axis = 0; axis < hr_pd_rank(t, x); axis++)
            if (axis != kept) axes[count++] = axis;
        scale = hr_emit(t->e, "ReduceMax",
                        HR_IN(hr_emit_unary(t->e, "Abs", x), hr_emit_ints(t->e, axes, count)),
                        HR_ATTRS(hr_int("noop_with_empty_axes", 1)));
    }
    return from_levels(t, to_levels(t, x, scale, hr_get_int(t->attrs, "round_type", 1)), scale);
}

static hr_value *quantize(hr_pd_translation *t, hr_value *x) {
    if (hr_get_int(t->attrs, "only_observer", 0)) return x;
    return to_levels(t, x, line_up(t, hr_pd_input(t, "Scale"), x),
                     hr_get_int(t->attrs, "round_type", 0));
}

static hr_value *dequantize(hr_pd_translation *t, hr_value *x) {
    return hr_get_int(t->attrs, "only_observer", 0)
               ? x
               : from_levels(t, x, line_up(t, hr_pd_input(t, "Scale"), x));
}

const hr_pd_rule hr_pd_quantization_rules[] = {
    {"fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max", "",
     .translate = fake_quantize},
    {"fake_channel_wise_quantize_dequantize_abs_max", "", .translate = fake_quantize, "channels"},
    {"quantize_linear", "", "X", "Y", quantize},
    {"dequantize_linear", "", "X", "Y", dequantize},
    {0}};
