/* One instance of TEMPLATE, after the scalar functions that templates share. */

static inline bool TYPED(is_nan)(T x) {
#if IS_FLOAT
    return x != x;
#else
    return false;
#endif
}

/* Both give NaN if either operand is. */
static inline T TYPED(larger)(T a, T b) {
    T ordered = a > b ? a : b;
    return TYPED(is_nan)(a) ? a : ordered;
}

static inline T TYPED(smaller)(T a, T b) {
    T ordered = a < b ? a : b;
    return TYPED(is_nan)(a) ? a : ordered;
}

#include TEMPLATE
#undef T
#undef SUFFIX
