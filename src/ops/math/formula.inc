/* The formulas that floats and integers share. */

static inline bool TYPED(is_negative)(T x) {
#if IS_SIGNED
    return x < 0;
#else
    return false;
#endif
}

static inline T TYPED(where)(uint8_t condition, T chosen, T other) {
    return condition ? chosen : other;
}

#if IS_FLOAT
#include "ops/math/formula_float.inc"
#else
#include "ops/math/formula_integer.inc"
#endif

static inline T TYPED(sign)(T x) {
    return TYPED(is_nan)(x) ? x : (T)((x > 0) - TYPED(is_negative)(x));
}

static void TYPED(apply)(const hr_strip *strip) {
    const T *a = strip->a, *b = strip->b, *c = strip->c;
    const uint8_t *condition = strip->a;
    T *y = strip->out;
    uint8_t *truth = strip->out;
    int64_t length = strip->length;
    RING p = TYPED(factor)(strip->p), q = TYPED(factor)(strip->q);
    switch (strip->formula) {
    case HR_FN_ADD:
        EACH(y, (T)((RING)a[i] + (RING)b[i]));
    case HR_FN_SUB:
        EACH(y, (T)((RING)a[i] - (RING)b[i]));
    case HR_FN_MUL:
        EACH(y, (T)((RING)a[i] * (RING)b[i]));
    case HR_FN_DIV:
        EACH(y, TYPED(quotient)(a[i], b[i]));
    case HR_FN_MOD:
        EACH(y, TYPED(floored_remainder)(a[i], b[i]));
    case HR_FN_FMOD:
        EACH(y, TYPED(truncated_remainder)(a[i], b[i]));
    case HR_FN_MIN:
        EACH(y, TYPED(smaller)(a[i], b[i]));
    case HR_FN_MAX:
        EACH(y, TYPED(larger)(a[i], b[i]));
    case HR_FN_SCALE:
        EACH(y, (T)(p * (RING)a[i]));
    case HR_FN_SCALED_ADD:
        EACH(y, (T)(p * (RING)a[i] + q * (RING)b[i]));
    case HR_FN_NEG:
        EACH(y, (T)(-(RING)a[i]));
    case HR_FN_ABS:
        EACH(y, TYPED(magnitude)(a[i]));
    case HR_FN_SIGN:
        EACH(y, TYPED(sign)(a[i]));
    case HR_FN_RELU:
        EACH(y, TYPED(where)(TYPED(is_negative)(a[i]), 0, a[i]));
    case HR_FN_PRELU:
        EACH(y, TYPED(where)(TYPED(is_negative)(a[i]), (T)((RING)a[i] * (RING)b[i]), a[i]));
    case HR_FN_CLIP:
        EACH(y, TYPED(smaller)(TYPED(larger)(a[i], b[i]), c[i]));
    case HR_FN_WHERE:
        EACH(y, TYPED(where)(condition[i], b[i], c[i]));
    case HR_FN_EQUAL:
        EACH(truth, a[i] == b[i]);
    case HR_FN_LESS:
        EACH(truth, a[i] < b[i]);
    case HR_FN_LESS_EQUAL:
        EACH(truth, a[i] <= b[i]);
    case HR_FN_GREATER:
        EACH(truth, a[i] > b[i]);
    case HR_FN_GREATER_EQUAL:
        EACH(truth, a[i] >= b[i]);
    default:
        TYPED(apply_own)(strip);
    }
}
