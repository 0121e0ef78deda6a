#include "runtime/eager/promotion.h"

static hr_dtype wider(hr_dtype a, hr_dtype b) {
    return hr_dtype_size(a) >= hr_dtype_size(b) ? a : b;
}

/* HR_NO_DTYPE for u64 with a signed integer, which no type holds. */
static hr_dtype common_type(hr_dtype a, hr_dtype b) {
    if (a == b || b == HR_BOOL) return a;
    if (a == HR_BOOL) return b;
    if (hr_dtype_is_float(a) != hr_dtype_is_float(b)) return hr_dtype_is_float(a) ? a : b;
    if (hr_dtype_is_half(a) && hr_dtype_is_half(b)) return HR_F32;
    bool is_signed = hr_dtype_is_signed_integer(a);
    if (is_signed == hr_dtype_is_signed_integer(b)) return wider(a, b);
    hr_dtype with_sign = is_signed ? a : b, without = is_signed ? b : a;
    if (without == HR_U64) return HR_NO_DTYPE;
    return wider(with_sign, without == HR_U8 ? HR_I16 : without == HR_U16 ? HR_I32 : HR_I64);
}

void hr_emit_promotion(hr_emitter *e, hr_promotion promotion, hr_value **inputs, int count) {
    if (promotion == HR_PROMOTE_NONE) return;
    if (promotion == HR_PROMOTE_EACH_FLOAT) {
        for (int i = 0; i < count; i++) hr_emit_promotion(e, HR_PROMOTE_FLOAT, &inputs[i], 1);
        return;
    }
    bool needs_float = promotion != HR_PROMOTE_COMMON;
    for (int i = 0; i < count; i++)
        needs_float |= inputs[i] && hr_dtype_is_float(inputs[i]->tensor.dtype);
    hr_dtype common = HR_BOOL;
    for (int i = 0; i < count; i++) {
        hr_dtype dtype = inputs[i] ? inputs[i]->tensor.dtype : HR_NO_DTYPE;
        if (dtype == HR_NO_DTYPE || (needs_float && !hr_dtype_is_float(dtype))) continue;
        if (common_type(common, dtype) == HR_NO_DTYPE) {
            hr_emit_failure(e, hr_fail(HR_INVALID, "no type holds both %s and %s",
                                       hr_dtype_name(common), hr_dtype_name(dtype)));
            return;
        }
        common = common_type(common, dtype);
    }
    if (needs_float && common == HR_BOOL) common = HR_F32;
    for (int i = 0; i < count; i++)
        if (inputs[i] && inputs[i]->tensor.kind == HR_DENSE)
            inputs[i] = hr_emit_cast(e, inputs[i], common);
}
