/* The arithmetic of the elementwise operators, on contiguous elements of one type. */
#ifndef HR_OPS_MATH_FORMULA_H
#define HR_OPS_MATH_FORMULA_H

#include "headrace.h"

/* The inputs are a, b and c, and the parameters p and q. */
typedef enum hr_formula {
    HR_FN_COPY, /* of any type, f16 and bf16 too */

    /* Of any number, and of bool where that has a meaning. */
    HR_FN_ADD,
    HR_FN_SUB,
    HR_FN_MUL,
    HR_FN_DIV,
    HR_FN_MOD,
    HR_FN_FMOD,
    HR_FN_MIN,
    HR_FN_MAX,
    HR_FN_SCALE,      /* p a; for integers, p and q are whole */
    HR_FN_SCALED_ADD, /* p a + q b */
    HR_FN_NEG,
    HR_FN_ABS,
    HR_FN_SIGN,
    HR_FN_RELU,
    HR_FN_PRELU,
    HR_FN_CLIP,
    HR_FN_WHERE, /* a is bool */
    HR_FN_EQUAL,
    HR_FN_LESS,
    HR_FN_LESS_EQUAL,
    HR_FN_GREATER,
    HR_FN_GREATER_EQUAL,

    /* Of integers and bool. */
    HR_FN_NOT,
    HR_FN_INVERT,
    HR_FN_AND,
    HR_FN_OR,
    HR_FN_XOR,
    HR_FN_SHIFT_LEFT,
    HR_FN_SHIFT_RIGHT,

    /* Of floats. */
    HR_FN_IS_NAN,
    HR_FN_IS_INF,
    HR_FN_SQUARE,
    HR_FN_CUBE,
    HR_FN_RECIPROCAL,
    HR_FN_SQRT,
    HR_FN_LEAKY_RELU,
    HR_FN_THRESHOLDED_RELU,
    HR_FN_SHRINK,
    HR_FN_HARD_SIGMOID,
    HR_FN_HARD_SWISH,
    HR_FN_SOFTSIGN,

    /* Of floats, through the maths library. Integers have a power too. */
    HR_FN_POW,
    HR_FN_CEIL,
    HR_FN_FLOOR,
    HR_FN_ROUND,
    HR_FN_EXP,
    HR_FN_LOG,
    HR_FN_ERF,
    HR_FN_SIN,
    HR_FN_COS,
    HR_FN_TAN,
    HR_FN_ASIN,
    HR_FN_ACOS,
    HR_FN_ATAN,
    HR_FN_SINH,
    HR_FN_COSH,
    HR_FN_TANH,
    HR_FN_ASINH,
    HR_FN_ACOSH,
    HR_FN_ATANH,
    HR_FN_ELU,
    HR_FN_SELU,
    HR_FN_CELU,
    HR_FN_SIGMOID,
    HR_FN_SWISH,
    HR_FN_SOFTPLUS,
    HR_FN_MISH,
    HR_FN_GELU_ERF,
    HR_FN_GELU_TANH,

    /* Plus an hr_activation_kind: a times the slope at input b, or at output b. */
    HR_FN_SLOPE_AT_INPUT = 128,
    HR_FN_SLOPE_AT_OUTPUT = 192
} hr_formula;

/* The output may be any of the inputs. It is bool for a comparison or test. */
typedef struct hr_strip {
    hr_formula formula;
    int64_t length;
    void *out;
    const void *a, *b, *c;
    double p, q;
} hr_strip;

void hr_formula_apply(const hr_strip *strip, hr_dtype dtype);

/* Per element, as hr_parallel_for counts. */
static inline int hr_formula_cost(hr_formula formula) {
    return formula >= HR_FN_POW || formula == HR_FN_MOD || formula == HR_FN_FMOD ? 16 : 1;
}

#endif
