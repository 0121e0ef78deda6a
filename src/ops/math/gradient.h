/* The two operators that gradient rules share.
 *
 * ActivationGrad(dy, saved; kind:i, alpha:f, beta:f, from_output:i) is dy times the slope of an
 * hr_activation. `saved` is the forward output if from_output is set, and otherwise the input.
 *
 * Unbroadcast(dy, shape) sums dy over the axes along which that shape was stretched. */
#ifndef HR_OPS_MATH_GRADIENT_H
#define HR_OPS_MATH_GRADIENT_H

#include "ops/activation.h"
#include "ops/emit.h"

/* The gradient of `like`, given that of a value to which it was broadcast. */
hr_value *hr_emit_unbroadcast(hr_emitter *e, hr_value *grad, hr_value *like);

/* Whether the output alone gives the slope: relu, clip, sigmoid, tanh, exp and sqrt, and leaky relu
 * and elu unless alpha is negative. */
bool hr_slope_follows_from_output(hr_activation_kind kind, double alpha);

/* The gradient of the input of `forward`, a node that computes this activation. */
hr_value *hr_emit_activation_grad(hr_emitter *e, hr_value *dy, const hr_node *forward,
                                  hr_activation_kind kind, double alpha, double beta);

#endif
