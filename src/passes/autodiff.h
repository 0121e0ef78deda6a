/* Reverse-mode differentiation, as nodes added to the graph that holds the forward ones. */
#ifndef HR_PASSES_AUTODIFF_H
#define HR_PASSES_AUTODIFF_H

#include "ops/emit.h"

/* Only floats have gradients. A type that is not known yet may turn out to be one. */
static inline bool hr_may_have_gradient(const hr_value *value) {
    return value->tensor.dtype == HR_NO_DTYPE || hr_dtype_is_float(value->tensor.dtype);
}

/* Given seeds[i], the gradient of outputs[i] or NULL for none, emits the gradient of each of
 * `wanted`: any values of the graph, or NULL. grads[i] is NULL where that is zero. Only nodes on a
 * path from a wanted value to a seeded output are differentiated; if one of those has no rule, the
 * failure names it and nothing is emitted. */
void hr_emit_gradients(hr_emitter *e, hr_values outputs, hr_value *const *seeds, hr_values wanted,
                       hr_value **grads);

/* A dense tensor of the type and shape of `like`, full of one number. */
hr_value *hr_emit_filled_like(hr_emitter *e, hr_value *like, double number);

#endif
