/* The formulas of integers. Nothing traps: results wrap, and division by zero gives 0. */

static inline RING TYPED(factor)(double whole) {
    return (RING)(int64_t)whole;
}

static inline T TYPED(magnitude)(T x) {
    return TYPED(is_negative)(x) ? (T)(-(RING)x) : x;
}

static inline bool TYPED(is_minus_one)(T x) {
    return IS_SIGNED && x == (T)-1;
}

static inline T TYPED(quotient)(T a, T b) {
    if (TYPED(is_minus_one)(b)) return (T)(-(RING)a);
    return (T)(b ? a / b : 0);
}

static inline T TYPED(truncated_remainder)(T a, T b) {
    return (T)(b && !TYPED(is_minus_one)(b) ? a % b : 0);
}

static inline T TYPED(floored_remainder)(T a, T b) {
    T rest = TYPED(truncated_remainder)(a, b);
    return (T)(rest && TYPED(is_negative)(rest) != TYPED(is_negative)(b) ? rest + b : rest);
}

/* A negative exponent gives the truncated reciprocal. */
static inline T TYPED(power)(T base, T exponent) {
    if (TYPED(is_negative)(exponent) && base != 1 && !TYPED(is_minus_one)(base)) return 0;
    RING result = 1, square = (RING)base;
    for (RING bits = (RING)exponent; bits; bits >>= 1, square *= square)
        if (bits & 1) result *= square;
    return (T)result;
}

static inline T TYPED(shift_left)(T x, T bits) {
    return (T)((RING)bits < 8 * sizeof(T) ? (RING)x << bits : 0);
}

static inline T TYPED(shift_right)(T x, T bits) {
    return (RING)bits < 8 * sizeof(T) ? (T)(x >> bits) : (T)(-(RING)TYPED(is_negative)(x));
}

static void TYPED(apply_own)(const hr_strip *strip) {
    const T *a = strip->a, *b = strip->b;
    T *y = strip->out;
    int64_t length = strip->length;
    switch (strip->formula) {
    case HR_FN_NOT:
        EACH(y, (T)!a[i]);
    case HR_FN_INVERT:
        EACH(y, (T)~a[i]);
    case HR_FN_AND:
        EACH(y, (T)(a[i] & b[i]));
    case HR_FN_OR:
        EACH(y, (T)(a[i] | b[i]));
    case HR_FN_XOR:
        EACH(y, (T)(a[i] ^ b[i]));
    case HR_FN_SHIFT_LEFT:
        EACH(y, TYPED(shift_left)(a[i], b[i]));
    case HR_FN_SHIFT_RIGHT:
        EACH(y, TYPED(shift_right)(a[i], b[i]));
    case HR_FN_POW:
        EACH(y, TYPED(power)(a[i], b[i]));
    default:
        break;
    }
}
