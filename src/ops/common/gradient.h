/* Pieces that many gradient rules share. */
#ifndef HR_OPS_COMMON_GRADIENT_H
#define HR_OPS_COMMON_GRADIENT_H

#include "ops/emit.h"

/* The rule of an operator through which nothing flows back, such as a function of steps. */
void hr_zero_gradient(hr_backward *backward);

static inline hr_value *hr_emit_where(hr_emitter *e, hr_value *condition, hr_value *chosen,
                                      hr_value *other) {
    return hr_emit(e, "Where", HR_IN(condition, chosen, other), HR_NO_ATTRS);
}

/* A binary operator whose second input is a number, in the type of `x`. */
static inline hr_value *hr_emit_with_scalar(hr_emitter *e, const char *op, hr_value *x,
                                            double scalar) {
    return hr_emit_binary(e, op, x, hr_emit_scalar_like(e, x, scalar));
}

/* The gradient of `like`, given that of a value to which it was broadcast. */
hr_value *hr_emit_unbroadcast(hr_emitter *e, hr_value *grad, hr_value *like);
hr_value *hr_emit_zeros_shaped(hr_emitter *e, hr_value *type_of, hr_value *shape_of);
hr_value *hr_emit_reshape_as(hr_emitter *e, hr_value *x, hr_value *shape_of);

/* For an operator that copies an element to many places: run it on the positions of the elements of
 * `x` to learn where each came from, and then sum the gradient there. */
hr_value *hr_emit_positions(hr_emitter *e, hr_value *x);
hr_value *hr_emit_sum_at_positions(hr_emitter *e, hr_value *grad, hr_value *positions, hr_value *x);

#endif
