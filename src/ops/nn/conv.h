/* Convolutions, transposed or not, and their gradients:
 *
 *     Conv(x, w, bias) -> y
 *     ConvGradInput(dy, x, w) -> dx            reads only the shape of x
 *     ConvGradWeights(dy, x, w) -> dw, dbias   reads only the shape of w
 *
 * ConvTranspose has the same three. The gradients take the attributes of the forward node. */
#ifndef HR_OPS_NN_CONV_H
#define HR_OPS_NN_CONV_H

#include "ops/nn/window.h"

typedef enum hr_conv_pass {
    HR_CONV_FORWARD,
    HR_CONV_GRAD_INPUT,
    HR_CONV_GRAD_WEIGHTS
} hr_conv_pass;

/* The `variant` of these operators' records. */
typedef struct hr_conv_variant {
    hr_conv_pass pass;
    bool is_transposed;
} hr_conv_variant;

/* The forward problem, whichever the pass. */
typedef struct hr_conv_problem {
    hr_conv_variant variant;
    hr_window window;
    int64_t groups;
    hr_shape x, w, y;
} hr_conv_problem;

hr_status hr_conv_problem_of(const hr_call *call, hr_conv_problem *out_problem);

/* The reference kernel of all six. */
hr_status hr_conv_run(const hr_call *call);

#endif
