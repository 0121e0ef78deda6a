#include "ops/math/formula.h"

#include <tgmath.h>

#include "ops/activation.h"
#include "ops/common/typed.h"

/* The cubic inside the tanh form of GELU: sqrt(2 / pi) (x + 0.044715 x^3). */
static const double gelu_linear = M_2_SQRTPI * M_SQRT1_2, gelu_cubic = 0.044715;

/* The body of a case: y[i] for each element of the strip. */
#define EACH(y, expression)                                                                        \
    HR_INDEPENDENT for (int64_t i = 0; i < length; i++)(y)[i] = (expression);                      \
    break

#define TEMPLATE "ops/math/formula.inc"
#include "ops/common/each_type.inc"

void hr_formula_apply(const hr_strip *strip, hr_dtype dtype) {
    static void (*const by_type[])(const hr_strip *) = HR_BY_TYPE(apply);
    if (strip->formula != HR_FN_COPY)
        by_type[dtype](strip);
    else if (strip->out != strip->a)
        memcpy(strip->out, strip->a, (size_t)strip->length * hr_dtype_size(dtype));
}
