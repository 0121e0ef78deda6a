#include "formats/recipes.h"

#include <math.h>

#include "base/integer.h"

static hr_value *bound(hr_emitter *e, hr_value *x, double number) {
    if (isinf(number)) return NULL;
    if (hr_dtype_is_float(x->tensor.dtype) || (number >= 0 && number <= INT8_MAX))
        return hr_emit_scalar_like(e, x, number);
    /* The type may be known only in a run. Of the number held to each integer type's range, the
     * first that does not wrap is taken; all this folds away. */
    static const double limits[][2] = {
        {-INFINITY, INFINITY},  {-0x1p63, 0x1p63}, {INT32_MIN, UINT32_MAX}, {INT16_MIN, INT32_MAX},
        {INT8_MIN, UINT16_MAX}, {0, INT16_MAX},    {0, UINT8_MAX},          {0, INT8_MAX}};
    double held[HR_COUNT_OF(limits)];
    for (int i = 0; i < HR_COUNT_OF(limits); i++)
        held[i] = fmin(fmax(number, limits[i][0]), limits[i][1]);
    hr_value *wide = vector_of(e, HR_F64, held, HR_COUNT_OF(held)), *narrow = cast_like(e, wide, x);
    hr_value *back = hr_emit_cast(e, narrow, HR_F64);
    hr_value *error = hr_emit_unary(e, "Abs", subtract(e, back, wide));
    hr_value *rounding = affine(e, hr_emit_unary(e, "Abs", wide), 0.01, 1);
    hr_value *fits = hr_emit_binary(e, "Or", hr_emit_binary(e, "Less", error, rounding),
                                    hr_emit_unary(e, "IsInf", back));
    return gather(e, narrow, 0,
                  hr_emit(e, "ArgMax", HR_IN(hr_emit_cast(e, fits, HR_I32)),
                          HR_ATTRS(hr_int("keepdims", 0))));
}

hr_value *hr_emit_clip(hr_emitter *e, hr_value *x, double low, double high) {
    return hr_emit(e, "Clip", HR_IN(x, bound(e, x, low), bound(e, x, high)), HR_NO_ATTRS);
}

/* The factor x / (u - 1) cancels the rounding of u = 1 + x. */
hr_value *hr_emit_log1p(hr_emitter *e, hr_value *x) {
    hr_value *wide = hr_emit_cast(e, x, HR_F64), *sum = plus(e, wide, 1);
    hr_value *kept = plus(e, sum, -1), *logarithm = hr_emit_unary(e, "Log", sum);
    hr_value *corrected = where(e, hr_emit_binary(e, "Equal", kept, wide), logarithm,
                                multiply(e, logarithm, divide(e, wide, kept)));
    return cast_like(e, where(e, with_number(e, "Equal", kept, 0), wide, corrected), x);
}

/* tanh(x / 2) * (exp(x) + 1), in which nothing cancels. */
hr_value *hr_emit_expm1(hr_emitter *e, hr_value *x) {
    hr_value *wide = hr_emit_cast(e, x, HR_F64);
    hr_value *slope = hr_emit_unary(e, "Tanh", times(e, wide, 0.5));
    return cast_like(e, multiply(e, slope, plus(e, hr_emit_unary(e, "Exp", wide), 1)), x);
}

hr_value *hr_emit_log_sigmoid(hr_emitter *e, hr_value *x) {
    return hr_emit_unary(e, "Neg", hr_emit_unary(e, "Softplus", hr_emit_unary(e, "Neg", x)));
}

hr_value *hr_emit_round_to_zero(hr_emitter *e, hr_value *x) {
    return multiply(e, hr_emit_unary(e, "Sign", x),
                    hr_emit_unary(e, "Floor", hr_emit_unary(e, "Abs", x)));
}

hr_value *hr_emit_round_away(hr_emitter *e, hr_value *x) {
    hr_value *nearest = hr_emit_unary(e, "Round", x);
    hr_value *is_half =
        with_number(e, "Equal", hr_emit_unary(e, "Abs", subtract(e, x, nearest)), 0.5);
    return where(e, is_half, add(e, x, times(e, hr_emit_unary(e, "Sign", x), 0.5)), nearest);
}

hr_value *hr_emit_floored_remainder(hr_emitter *e, hr_value *x, hr_value *divisor) {
    hr_value *rest = hr_emit(e, "Mod", HR_IN(x, divisor), HR_ATTRS(hr_int("fmod", 1)));
    hr_value *signs_differ =
        with_number(e, "Less", multiply(e, rest, hr_emit_unary(e, "Sign", divisor)), 0);
    return where(e, signs_differ, add(e, rest, divisor), rest);
}

hr_value *hr_emit_repeat(hr_emitter *e, hr_value *x, int64_t axis, int64_t count) {
    hr_value *before = dims_of(e, x, 0, axis), *after = dims_after(e, x, axis);
    hr_value *size = dim_of(e, x, axis), *copies = HR_INTS(e, count);
    bool is_shifted = axis >= 0 && axis < HR_MAX_RANK;
    hr_value *y = expand(e, unsqueeze(e, x, axis + is_shifted),
                         concat(e, 0, HR_IN(before, size, copies, after)));
    return reshape_to(e, y, HR_IN(before, multiply(e, size, copies), after));
}

hr_value *hr_emit_depth_to_space(hr_emitter *e, hr_value *x, int64_t side, hr_depth_order order) {
    x = with_rank(e, x, 4);
    hr_value *batch = dim_of(e, x, 0), *space = dims_after(e, x, 1);
    hr_value *length = HR_INTS(e, side), *square = HR_INTS(e, side, side);
    hr_value *channels = divide(e, dim_of(e, x, 1), multiply(e, length, length));
    x = order == HR_BY_CHANNEL
            ? transpose(e, reshape_to(e, x, HR_IN(batch, channels, square, space)), "014253")
            : transpose(e, reshape_to(e, x, HR_IN(batch, square, channels, space)), "034152");
    return reshape_to(e, x, HR_IN(batch, channels, multiply(e, space, square)));
}

hr_value *hr_emit_space_to_depth(hr_emitter *e, hr_value *x, int64_t side, hr_depth_order order) {
    x = with_rank(e, x, 4);
    hr_value *batch = dim_of(e, x, 0), *channels = dim_of(e, x, 1), *length = HR_INTS(e, side);
    hr_value *height = divide(e, dim_of(e, x, 2), length);
    hr_value *width = divide(e, dim_of(e, x, 3), length);
    x = reshape_to(e, x, HR_IN(batch, channels, height, length, width, length));
    x = transpose(e, x, order == HR_BY_CHANNEL ? "013524" : "035124");
    hr_value *depth = multiply(e, channels, multiply(e, length, length));
    return reshape_to(e, x, HR_IN(batch, depth, height, width));
}

hr_value *hr_emit_idle_dropout(hr_emitter *e, hr_value *x, double ratio) {
    hr_dtype dtype = x->tensor.dtype;
    if (!(ratio > 0 && ratio < 1) || x->is_constant || (dtype && !hr_dtype_is_float(dtype)))
        return x;
    return hr_emit_binary(e, "Dropout", x, hr_emit_scalar(e, HR_F32, ratio));
}
