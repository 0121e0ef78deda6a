/* Pack and Unpack, as changes of base along the middle axis of i64 [outer, length, inner]. */
#include "formats/compose.h"
#include "formats/onnx/translate.h"

/* A number that is written as `count` digits, the least significant first. */
typedef struct numeral {
    int64_t base, count;
} numeral;

enum { MOST_DIGITS = 63 };

static hr_value *place_values(hr_emitter *e, numeral n) {
    int64_t powers[MOST_DIGITS] = {1};
    for (int i = 1; i < n.count; i++) powers[i] = powers[i - 1] * n.base;
    return unsqueeze(e, hr_emit_ints(e, powers, (int)n.count), 1);
}

static hr_value *join_digits(hr_emitter *e, hr_value *x, numeral n) {
    hr_value *count = HR_INTS(e, n.count), *length = dim_of(e, x, 1);
    hr_value *numbers = divide(e, plus(e, length, (double)n.count - 1), count);
    hr_value *pads =
        concat(e, 0, HR_IN(HR_INTS(e, 0), subtract(e, multiply(e, numbers, count), length)));
    x = hr_emit(e, "Pad", HR_IN(x, pads, NULL, HR_INTS(e, 1)), HR_NO_ATTRS);
    x = reshape_to(e, x, HR_IN(dim_of(e, x, 0), numbers, count, dim_of(e, x, 2)));
    return reduce(e, "ReduceSum", multiply(e, x, place_values(e, n)), HR_INTS(e, 2), false);
}

static hr_value *split_digits(hr_emitter *e, hr_value *x, numeral n) {
    hr_value *digits = hr_emit_binary(e, "Mod", divide(e, unsqueeze(e, x, 2), place_values(e, n)),
                                      hr_emit_int(e, n.base));
    return reshape_to(
        e, digits,
        HR_IN(dim_of(e, x, 0), times(e, dim_of(e, x, 1), (double)n.count), dim_of(e, x, 2)));
}

/* A group of codes, and the bits that hold it. */
static hr_status read_group(onnx_call *call, numeral *codes, numeral *bits) {
    int64_t width = int_attr(call, "bits", 0), values = 1;
    *codes = width >= 1 && width <= 8
                 ? (numeral){1 << width, 1}
                 : (numeral){int_attr(call, "radix", 0), int_attr(call, "group_size", 0)};
    bool is_valid = codes->base >= 2 && codes->base <= 256 && codes->count >= 1 &&
                    has_attr(call, "bits") != has_attr(call, "radix");
    for (int64_t i = 0; is_valid && i < codes->count; i++)
        is_valid = !__builtin_mul_overflow(values, codes->base, &values);
    if (!is_valid)
        return hr_fail(
            HR_INVALID,
            "expected bits from 1 to 8, or a radix from 2 to 256 and a group_size within 63 bits");
    *bits = (numeral){2, 64 - __builtin_clzll((uint64_t)values - 1)};
    return HR_OK;
}

static void repack(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *count = call->in_count > 1 ? call->in[1] : NULL; /* of Unpack */
    hr_dtype storage =
        count ? call->in[0]->tensor.dtype : hr_onnx_dtype_attr(call, "output_type", HR_U8);
    numeral codes = {0}, bits = {0}, word = {2, 8 * (int64_t)hr_dtype_size(storage)};
    if (storage != HR_U8 && storage != HR_U32)
        ONNX_REFUSE(call, HR_UNSUPPORTED, "the words must be known to be u8 or u32");
    if (e->status == HR_OK) e->status = read_group(call, &codes, &bits);
    if (e->status != HR_OK) return;
    int64_t axis = int_attr(call, "axis", -1);
    hr_value *x = around_axis(e, hr_emit_cast(e, call->in[0], HR_I64), axis);
    if (count) {
        x = split_digits(e, join_digits(e, split_digits(e, x, word), bits), codes);
        x = slice_between(e, x, 1, HR_INTS(e, 0), unsqueeze(e, count, 0));
    } else {
        x = join_digits(e, split_digits(e, join_digits(e, x, codes), bits), word);
    }
    x = reshape_to(
        e, x,
        HR_IN(dims_of(e, call->in[0], 0, axis), dim_of(e, x, 1), dims_after(e, call->in[0], axis)));
    call->out[0] = hr_emit_cast(e, x, count ? HR_U8 : storage);
}

const onnx_rule hr_onnx_packing_rules[] = {
    {"Pack", "x", "axis:i bits:i group_size:i output_type:i radix:i", repack},
    {"Unpack", "xx", "axis:i bits:i group_size:i radix:i", repack},
    {0}};
