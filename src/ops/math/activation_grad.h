/* ActivationGrad(dy, saved; kind:i, alpha:f, beta:f, from_output:i) is dy times the slope of an
 * hr_activation. `saved` is the forward output if from_output is set, and otherwise the input. */
#ifndef HR_OPS_MATH_ACTIVATION_GRAD_H
#define HR_OPS_MATH_ACTIVATION_GRAD_H

#include "ops/activation.h"
#include "ops/emit.h"

/* The gradient of the input of `forward`, a node that computes this activation. */
hr_value *hr_emit_activation_grad(hr_emitter *e, hr_value *dy, const hr_node *forward,
                                  hr_activation_kind kind, double alpha, double beta);

#endif
